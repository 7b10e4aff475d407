//! Which tags this node has used, so that the admin router can point out a purge that matches nothing.

use std::collections::{BTreeMap, BTreeSet};

use parking_lot::{Mutex, RwLock};

use super::recent::Recent;
use crate::Cache;
use crate::core::{Entry, Tag};
use crate::engine::Observer;
use crate::policy::{Spec, Template};

/// Tags can be made from what clients send, so each set needs a bound.
const CAPACITY: usize = 512;
const MAX_PREFIX: usize = 64;

#[derive(Default)]
pub(crate) struct TagUse {
    of_policies: RwLock<OfPolicies>,
    /// By prefix. `None` once a purge with that prefix has matched.
    purged: Mutex<BTreeMap<Box<str>, Option<Unmatched>>>,
    stored: Recent,
    /// The templates of followed tables that no entry has fitted yet.
    mapped: RwLock<Vec<Mapped>>,
}

#[derive(Clone)]
pub(crate) struct Mapped {
    pub(crate) table: String,
    pub(crate) template: Template,
    /// What an entry carries if one of its tags fits.
    family: Tag,
}

impl Observer for TagUse {
    fn stored(&self, entry: &Entry) {
        entry.tags.iter().for_each(|tag| self.stored.insert(tag.0));
        let fits = |mapped: &Mapped| entry.tags.contains(&mapped.family);
        if self.mapped.read().iter().any(fits) {
            self.mapped.write().retain(|mapped| !fits(mapped));
        }
    }
}

#[derive(Default)]
struct OfPolicies {
    plain: BTreeSet<Box<str>>,
    templates: BTreeSet<Template>,
}

struct Unmatched {
    purges: u64,
    latest: Box<str>,
}

impl TagUse {
    pub(crate) fn learn(&self, spec: &Spec) {
        let templates = || spec.tag_templates();
        let known = self.of_policies.read();
        let is_known = spec.tags.iter().all(|tag| known.plain.contains(tag))
            && templates().all(|template| known.templates.contains(template));
        if is_known || known.plain.len() + known.templates.len() >= CAPACITY {
            return;
        }
        drop(known);
        let mut known = self.of_policies.write();
        known.plain.extend(spec.tags.iter().cloned());
        known.templates.extend(templates().cloned());
    }

    #[cfg(feature = "postgres")]
    pub(crate) fn expect(&self, table: &str, template: &Template, family: Tag) {
        self.mapped.write().push(Mapped {
            table: table.into(),
            template: template.clone(),
            family,
        });
    }

    /// The templates of followed tables that no policy and no entry has a tag for.
    pub(crate) fn unmatched_mappings(&self) -> Vec<Mapped> {
        let known = self.of_policies.read();
        let is_known = |Mapped { template, .. }: &Mapped| {
            known.plain.iter().any(|tag| template.fits(tag))
                || known.templates.iter().any(|it| it.literals().eq(template.literals()))
        };
        self.mapped.read().iter().filter(|it| !is_known(it)).cloned().collect()
    }

    /// The tag as a policy has it: itself, or the most exact template that could have given it.
    pub(crate) fn as_written(&self, tag: &str) -> Option<Box<str>> {
        let known = self.of_policies.read();
        let fitting = known.templates.iter().filter(|template| template.fits(tag));
        let template = || {
            Some(fitting.max_by_key(|it| it.literals().map(str::len).sum::<usize>())?.text().into())
        };
        known.plain.get(tag).cloned().or_else(template)
    }
}

/// What stands before a tag's id, as in `product:` of `product:7`.
fn prefix(tag: &str) -> &str {
    let end = tag.find(|c: char| c == ':' || c.is_ascii_digit()).unwrap_or(tag.len());
    let end = end + usize::from(tag[end..].starts_with(':'));
    &tag[..tag.floor_char_boundary(end.min(MAX_PREFIX))]
}

impl Cache {
    /// Whether a policy has the tag, or an entry that was stored lately.
    pub(crate) fn has_used(&self, tag: &str) -> bool {
        self.tag_use().stored.contains(Tag::named(tag).0)
            || self.tag_use().as_written(tag).is_some()
    }

    pub(super) fn note_purge(&self, tag: &str) {
        if self.notes().is_none() {
            return;
        }
        let (prefix, mut purged) = (prefix(tag), self.tag_use().purged.lock());
        let purges = match purged.get(prefix) {
            Some(Some(unmatched)) => unmatched.purges + 1,
            None if purged.len() < CAPACITY && tag.len() <= 4 * MAX_PREFIX => 1,
            _ => return,
        };
        let latest = tag[..tag.floor_char_boundary(4 * MAX_PREFIX)].into();
        purged.insert(prefix.into(), (!self.has_used(tag)).then_some(Unmatched { purges, latest }));
    }

    /// The prefixes whose purges have never matched, each with its count. Most purges of a rightly
    /// spelt tag match nothing too, but sooner or later one does.
    pub(crate) fn unmatched_purges(&self) -> Vec<(Box<str>, u64)> {
        let mut purged = self.tag_use().purged.lock();
        let still = purged.iter_mut().filter_map(|(prefix, unmatched)| {
            unmatched.take_if(|it| self.has_used(&it.latest));
            Some((prefix.clone(), unmatched.as_ref()?.purges))
        });
        still.collect()
    }
}
