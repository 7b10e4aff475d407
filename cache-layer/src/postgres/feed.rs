//! Which rows feed which tags, and the tags that some changes have named.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::error::{FollowError, Result};
use super::source::Derived;
use crate::core::{Family, Purge, PurgeKind, Tag};
use crate::policy::Template;
use crate::purge::Filter;

/// Past this many tags of one template at once, its whole family is purged in their place.
const MOST_TAGS: usize = 10_000;

#[derive(Clone)]
pub(super) enum Target {
    Tags(PurgeKind),
    KnownIds(Arc<Filter>),
}

/// One template of one table.
pub(super) struct Feed {
    pub(super) table: String,
    pub(super) template: Template,
    pub(super) target: Target,
    /// What stands for every tag that it could name.
    whole: Purge,
}

impl Feed {
    pub(super) fn new(table: String, template: &str, target: Target) -> Result<Self> {
        let template = Template::parse(template).map_err(FollowError::new)?;
        if table.contains('\0') {
            return Err(FollowError::new(format!("{table:?} is not the name of a table")));
        }
        let whole = match &target {
            Target::Tags(kind) => Purge { tag: Family::new(template.literals()).tag, kind: *kind },
            Target::KnownIds(filter) => filter.refill(),
        };
        Ok(Self { table, template, target, whole })
    }

    pub(super) fn family(&self) -> Option<Family> {
        matches!(self.target, Target::Tags(_)).then(|| Family::new(self.template.literals()))
    }

    /// Whether this is the purge that has its filter of known ids filled again.
    pub(super) fn is_refill(&self, purge: Purge) -> bool {
        matches!(self.target, Target::KnownIds(_)) && purge == self.whole
    }

    fn purge(&self, text: &str) -> Purge {
        match &self.target {
            Target::Tags(kind) => Purge { tag: Tag::named(text), kind: *kind },
            Target::KnownIds(filter) => Purge { tag: filter.tag(text), kind: PurgeKind::Added },
        }
    }

    /// Differs between any two feeds that would purge differently.
    pub(super) fn describe(&self) -> String {
        let Self { table, template, whole, .. } = self;
        format!("{table:?} {:?} {} {}", template.text(), whole.tag.0, whole.kind as u8)
    }
}

/// Purges by the index of their feed, in bounded memory. `None` stands for the whole family.
#[derive(Default)]
pub(super) struct Purges {
    of_feeds: HashMap<usize, Option<HashSet<Purge>>>,
    pub(super) derived: Derived,
}

impl Purges {
    pub(super) fn everything(feeds: &[Feed]) -> Self {
        let of_feeds = (0..feeds.len()).map(|index| (index, None)).collect();
        let mut derived = Derived::default();
        derived.add_whole(Derived::EVERYTHING);
        Self { of_feeds, derived }
    }

    pub(super) fn add(&mut self, index: usize, feed: &Feed, text: &str) {
        self.extend(index, [feed.purge(text)]);
    }

    pub(super) fn add_whole(&mut self, index: usize) {
        self.of_feeds.insert(index, None);
    }

    pub(super) fn has_whole(&self, index: usize) -> bool {
        matches!(self.of_feeds.get(&index), Some(None))
    }

    pub(super) fn any_is_whole(&self) -> bool {
        self.of_feeds.values().any(Option::is_none)
    }

    fn extend(&mut self, index: usize, purges: impl IntoIterator<Item = Purge>) {
        let slot = self.of_feeds.entry(index).or_insert_with(|| Some(HashSet::default()));
        if let Some(known) = slot {
            known.extend(purges);
            slot.take_if(|known| known.len() > MOST_TAGS);
        }
    }

    pub(super) fn merge(&mut self, other: Self) {
        self.derived.merge(other.derived);
        for (index, purges) in other.of_feeds {
            match purges {
                Some(purges) => self.extend(index, purges),
                None => self.add_whole(index),
            }
        }
    }

    pub(super) fn len(&self) -> usize {
        let of_feeds = self.of_feeds.values().map(|it| it.as_ref().map_or(1, HashSet::len));
        self.derived.len() + of_feeds.sum::<usize>()
    }

    pub(super) fn into_set(self, feeds: &[Feed]) -> HashSet<Purge> {
        let of_feed = |(index, purges): (usize, Option<HashSet<Purge>>)| {
            purges.unwrap_or_else(|| HashSet::from_iter([feeds[index].whole]))
        };
        self.of_feeds.into_iter().flat_map(of_feed).chain(self.derived.into_purges()).collect()
    }
}
