//! Families: all the tags that fit one template, such as `product:{id}`.
//!
//! A tag is only a hash, so an entry also carries a tag for each family that one of its own belongs
//! to, and a purge of that one ends them all.

use parking_lot::RwLock;

use super::Tag;

/// The families that one cache can purge.
#[derive(Default)]
pub(crate) struct Families(RwLock<Vec<Family>>);

pub(crate) struct Family {
    pub(crate) tag: Tag,
    /// The text around the holes.
    literals: Vec<Box<str>>,
}

#[cfg_attr(not(feature = "postgres"), allow(dead_code))]
impl Family {
    pub(crate) fn new<'a>(literals: impl Iterator<Item = &'a str>) -> Self {
        let literals: Vec<Box<str>> = literals.map(Box::from).collect();
        let tag = match &*literals {
            [plain] => Tag::named(plain),
            _ => Tag::derive("family", &Vec::from_iter(literals.iter().map(|it| it.as_bytes()))),
        };
        Self { tag, literals }
    }
}

impl Families {
    /// Entries that are tagged from now on carry its tag.
    #[cfg_attr(not(feature = "postgres"), allow(dead_code))]
    pub(crate) fn add(&self, family: Family) {
        let mut known = self.0.write();
        if family.literals.len() > 1 && known.iter().all(|it| it.tag != family.tag) {
            known.push(family);
        }
    }

    /// What an entry carries for tags that the application chose: each one, and their families.
    pub(crate) fn entry_tags(&self, names: impl IntoIterator<Item: AsRef<str>>) -> Vec<Tag> {
        let (mut tags, mut families) = (Vec::new(), Vec::new());
        for name in names {
            let name = name.as_ref();
            super::tag_names::note(name);
            tags.push(Tag::named(name));
            for family in self.0.read().iter() {
                if !families.contains(&family.tag) && fits(&family.literals, name) {
                    families.push(family.tag);
                }
            }
        }
        tags.append(&mut families);
        tags
    }
}

/// Whether `name` is these literals with any text between them.
pub(crate) fn fits(literals: &[impl AsRef<str>], name: &str) -> bool {
    let [first, between @ .., last] = literals else {
        return literals.iter().any(|only| only.as_ref() == name);
    };
    let inner = name.strip_prefix(first.as_ref()).and_then(|rest| rest.strip_suffix(last.as_ref()));
    let after = |rest, literal: &str| Some(str::split_once(rest, literal)?.1);
    inner.and_then(|inner| between.iter().map(AsRef::as_ref).try_fold(inner, after)).is_some()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_family_has_whatever_its_template_could_name() {
        let has = |template: &str, name| fits(&Vec::from_iter(template.split("{}")), name);
        assert!(has("a:{}", "a:7") && has("a:{}", "a:") && has("{}", "b") && has("{}{}", ""));
        assert!(has("a:{}:b:{}!", "a:1:b:2:b:!") && !has("a:{}:b:{}!", "a:1:c:2!"));
        assert!(!has("a:{}", "ab:7") && !has("ab{}ba", "aba"));
    }
}
