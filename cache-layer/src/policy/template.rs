//! Text with holes, such as `product:{id}`: the one grammar of tags in policies, files, attributes and
//! followed tables.

use std::borrow::Cow;

use crate::core::{MAX_INHERITED_TAGS, fits, usual_spelling};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct Template(Box<str>);

/// What stands between `{` and `}`: `name`, then `?` or not, then `:lower` or not.
#[derive(Clone, Copy)]
pub(crate) struct Hole<'a> {
    pub(crate) name: &'a str,
    pub(crate) is_optional: bool,
    is_lowercase: bool,
}

impl<'a> Hole<'a> {
    fn parse(text: &'a str) -> Self {
        let (rest, is_lowercase) =
            text.strip_suffix(":lower").map_or((text, false), |it| (it, true));
        let (name, is_optional) = rest.strip_suffix('?').map_or((rest, false), |it| (it, true));
        Self { name, is_optional, is_lowercase }
    }

    fn spell(self, value: &str) -> Cow<'_, str> {
        if self.is_lowercase { value.to_lowercase().into() } else { value.into() }
    }
}

impl TryFrom<String> for Template {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        Self::parse(&text)
    }
}

/// Whether each of `names` is a hole of one of the templates.
pub(crate) fn names_all<'a>(templates: impl Iterator<Item = &'a Template>, names: &[&str]) -> bool {
    let holes = Vec::from_iter(templates.flat_map(Template::names));
    names.iter().all(|name| holes.contains(name))
}

impl Template {
    pub(crate) fn parse(text: &str) -> Result<Self, String> {
        match Self::fault(text) {
            Some(fault) => Err(format!("in the template {text:?}, {fault}")),
            None => Ok(Self(text.into())),
        }
    }

    /// They were checked when the attribute was compiled.
    pub(crate) fn of_attribute(texts: &[&str]) -> Vec<Self> {
        texts.iter().map(|&text| Self(text.into())).collect()
    }

    /// What is wrong with `text`, if anything. It is `const` so that an attribute can fail to compile.
    pub(crate) const fn fault(text: &str) -> Option<&'static str> {
        let (mut rest, mut name_length) = (text.as_bytes(), None);
        while let [byte, tail @ ..] = rest {
            if let ([b':', b'l', b'o', b'w', b'e', b'r', b'}', after @ ..], Some(1..)) =
                (rest, name_length)
            {
                (rest, name_length) = (after, None);
                continue;
            }
            name_length = match (*byte, name_length) {
                (b'{', None) => Some(0),
                (b'}', None) => return Some("a `}` closes nothing"),
                (b'}', Some(0)) => return Some("`{}` needs the name of a path or query parameter"),
                (b'}', Some(_)) | (_, None) => None,
                (b'{' | b'*' | b':' | ..=b' ', Some(_)) => {
                    return Some(
                        "only a parameter's name may stand between `{` and `}`, as in `{id}`, `{id?}` or `{name:lower}`",
                    );
                }
                (_, Some(length)) => Some(length + 1),
            };
            rest = tail;
        }
        match name_length {
            Some(_) => Some("a `{` is never closed"),
            None if text.is_empty() => Some("there is no text"),
            None => None,
        }
    }

    /// The template that a plain tag reads as, if it has holes.
    pub(crate) fn within(tag: &str) -> Option<Self> {
        (tag.contains('{') && Self::fault(tag).is_none()).then(|| Self(tag.into()))
    }

    pub(crate) fn text(&self) -> &str {
        &self.0
    }

    /// Fills each hole with its one value, or gives `None` if a hole has none.
    pub(crate) fn render_with<'a>(
        &self,
        value: impl Fn(&str) -> Option<&'a str>,
    ) -> Option<String> {
        self.pieces().try_fold(String::new(), |text, (literal, hole)| match hole {
            Some(hole) => Some(text + literal + &hole.spell(value(hole.name)?)),
            None => Some(text + literal),
        })
    }

    /// A tag for each choice of the holes' `values`, as they are and in their usual spelling. `None`
    /// if the choices are too many.
    pub(crate) fn tags<'a>(
        &self,
        values: impl Fn(Hole<'_>) -> Vec<&'a str>,
    ) -> Option<Vec<String>> {
        let mut pairs = vec![[String::new(), String::new()]];
        for (literal, hole) in self.pieces() {
            let spelt = |hole| Vec::from_iter(values(hole).into_iter().map(|it| hole.spell(it)));
            let mut endings = hole.map_or_else(|| vec![Cow::default()], spelt);
            endings.sort_unstable();
            endings.dedup();
            if pairs.len().saturating_mul(endings.len()) > MAX_INHERITED_TAGS {
                return None;
            }
            let longer = pairs.iter().flat_map(|[given, usual]| {
                endings.iter().map(move |end| {
                    [
                        [given, literal, end].concat(),
                        [usual, literal, &usual_spelling(end)].concat(),
                    ]
                })
            });
            pairs = longer.collect();
        }
        let mut tags = pairs.into_flattened();
        tags.dedup();
        Some(tags)
    }

    /// Whether some values would fill it to give `tag`.
    pub(crate) fn fits(&self, tag: &str) -> bool {
        fits(&Vec::from_iter(self.literals()), tag)
    }

    /// The text around the holes.
    pub(crate) fn literals(&self) -> impl Iterator<Item = &str> {
        self.pieces().map(|(literal, _)| literal)
    }

    pub(crate) fn holes(&self) -> impl Iterator<Item = Hole<'_>> {
        self.pieces().filter_map(|(_, hole)| hole)
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = &str> {
        self.holes().map(|hole| hole.name)
    }

    /// The names that are not marked optional.
    pub(crate) fn required(&self) -> impl Iterator<Item = &str> {
        self.holes().filter(|hole| !hole.is_optional).map(|hole| hole.name)
    }

    /// Each stretch of text, and the hole after it.
    fn pieces(&self) -> impl Iterator<Item = (&str, Option<Hole<'_>>)> {
        self.0.split('}').map(|piece| match piece.split_once('{') {
            Some((literal, hole)) => (literal, Some(Hole::parse(hole))),
            None => (piece, None),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_parameter_is_inserted_as_text() {
        let value = |name: &str| Some(if name == "id" { "{b}" } else { "é" });
        assert_eq!(Template::parse("{id}:{b}!").unwrap().render_with(value).unwrap(), "{b}:é!");
    }

    #[test]
    fn a_tag_fits_a_template_that_could_have_given_it() {
        let fits = |template, tag| Template::parse(template).unwrap().fits(tag);
        assert!(fits("a:{x}:b:{y}", "a:1:b:") && fits("top", "top") && fits("{x}!", "a!!"));
        assert!(!fits("a:{x}:b:{y}", "a:1:c:2") && !fits("top", "tops") && !fits("ab{x}ba", "aba"));
    }

    #[test]
    fn a_malformed_template_is_told_why() {
        let cases = [
            ("a{", "never closed"),
            ("a}", "closes nothing"),
            ("{}", "needs the name"),
            ("", "no text"),
        ];
        let names =
            ["{{a}}", "{ a }", "{*rest}", "{a:?}"].map(|text| (text, "only a parameter's name"));
        for (text, why) in cases.into_iter().chain(names) {
            assert!(Template::parse(text).unwrap_err().contains(why), "{text}");
        }
    }
}
