//! A source of purges other than the tags that the application has mapped.

use std::any::Any;
use std::sync::Arc;
use std::time::Duration;

use foldhash::{HashMap, HashSet};
use futures_util::future::BoxFuture;

use super::error::Result;
use super::wire::Address;
use super::wire::pgoutput::{Cell, Column, Oid};
use crate::core::{Purge, Tag};
use crate::engine::Engine;
use crate::purge::FollowerState;

/// Past this many purges for one table at once, the whole table is purged in their place.
const MOST_PURGES: usize = 20_000;

/// It is shown every change in the stream, whichever table it is of.
pub(crate) trait Source: Any + Send + Sync {
    fn change(&self, relation: Oid, change: &Change<'_>, derived: &mut Derived);

    fn truncate(&self, relation: Oid, derived: &mut Derived);

    /// Has the last word on changes that have become visible, just before they are purged.
    fn confirm<'a>(&'a self, derived: &'a mut Derived) -> BoxFuture<'a, Result<()>>;

    /// Purges for the changes that the stream does not carry, such as those to the schema.
    fn refresh(&self) -> BoxFuture<'_, Result<()>>;

    /// Differs once such a change has been made.
    fn version(&self) -> u64;
}

pub(crate) type StartSource = fn(Following) -> BoxFuture<'static, Result<Arc<dyn Source>>>;

/// What a source is told of its follower.
#[derive(Clone)]
pub(crate) struct Following {
    pub(crate) engine: Arc<Engine>,
    pub(crate) state: Arc<FollowerState>,
    pub(crate) primary: Address,
    pub(crate) has_replicas: bool,
    pub(crate) publication: String,
    pub(crate) max_staleness: Duration,
    pub(crate) tick: Duration,
    /// Whether the follower has a source at all.
    pub(crate) tracks: bool,
    /// The functions that are said to read no table.
    pub(crate) pure: Vec<String>,
    /// Each mapped table as it was written, with the tag of a family that it purges.
    pub(crate) families: Vec<(String, Tag)>,
}

/// One row. An insert has no `old`, and a delete no `new`.
pub(crate) struct Change<'a> {
    pub(crate) columns: &'a [Column],
    pub(crate) old: Option<&'a [Cell<'a>]>,
    pub(crate) new: Option<&'a [Cell<'a>]>,
}

/// What a source has made of some changes, in bounded memory.
#[derive(Default)]
pub(crate) struct Derived {
    /// By the tag that stands for all of a group. `None` once that tag has taken their place.
    groups: HashMap<Tag, Option<HashSet<Purge>>>,
    /// The relations, each with the version of it that the source went by.
    pub(crate) assumed: HashSet<(Oid, u64)>,
    /// The stream has described a relation, as it does after the relation has been altered.
    pub(crate) may_be_altered: bool,
}

impl Derived {
    /// The tag of all that a source purges. It is purged for every gap in the stream.
    pub(crate) const EVERYTHING: Tag = Tag(u64::from_be_bytes(*b"derived!"));

    pub(crate) fn add(&mut self, whole: Tag, purges: impl IntoIterator<Item = Purge>) {
        let group = self.groups.entry(whole).or_insert_with(|| Some(HashSet::default()));
        if let Some(known) = group {
            known.extend(purges);
            group.take_if(|known| known.len() > MOST_PURGES);
        }
    }

    pub(crate) fn add_whole(&mut self, whole: Tag) {
        self.groups.insert(whole, None);
    }

    pub(crate) fn has_whole(&self, whole: Tag) -> bool {
        matches!(self.groups.get(&whole), Some(None))
    }

    pub(super) fn merge(&mut self, other: Self) {
        for (whole, purges) in other.groups {
            match purges {
                Some(purges) => self.add(whole, purges),
                None => self.add_whole(whole),
            }
        }
        self.assumed.extend(other.assumed);
        self.may_be_altered |= other.may_be_altered;
    }

    pub(super) fn len(&self) -> usize {
        self.groups.values().map(|purges| purges.as_ref().map_or(1, HashSet::len)).sum()
    }

    pub(super) fn into_purges(self) -> impl Iterator<Item = Purge> {
        let of_group = |(whole, purges): (Tag, Option<HashSet<Purge>>)| {
            purges.unwrap_or_else(|| HashSet::from_iter([Purge::hard(whole)]))
        };
        self.groups.into_iter().flat_map(of_group)
    }
}
