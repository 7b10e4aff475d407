//! The purges that some changes call for, in bounded memory.

use foldhash::{HashMap, HashSet};

use super::wire::pgoutput::Oid;
use crate::core::{Purge, Tag};

/// Past this many purges in one group, the group's own purge takes their place.
const MOST_IN_GROUP: usize = 20_000;

#[derive(Default)]
pub(crate) struct Purges {
    /// By the purge that stands for a whole group, such as a template's tags or a table's rows. `None`
    /// once it has taken their place.
    groups: HashMap<Purge, Option<HashSet<Purge>>>,
    /// The relations, each with the version of it that a source went by.
    pub(crate) assumed: HashSet<(Oid, u64)>,
    /// The stream has described a relation, as it does after the relation has been altered.
    pub(crate) may_be_altered: bool,
}

impl Purges {
    /// The tag of all that a source purges. It is purged for every gap in the stream.
    pub(crate) const EVERYTHING: Tag = Tag(u64::from_be_bytes(*b"derived!"));

    pub(crate) fn add(&mut self, whole: Purge, purges: impl IntoIterator<Item = Purge>) {
        let group = self.groups.entry(whole).or_insert_with(|| Some(HashSet::default()));
        if let Some(known) = group {
            known.extend(purges);
            group.take_if(|known| known.len() > MOST_IN_GROUP);
        }
    }

    pub(crate) fn add_whole(&mut self, whole: Purge) {
        self.groups.insert(whole, None);
    }

    pub(crate) fn has_whole(&self, whole: Purge) -> bool {
        matches!(self.groups.get(&whole), Some(None))
    }

    pub(super) fn any_is_whole(&self) -> bool {
        self.groups.values().any(Option::is_none)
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

    pub(super) fn into_set(self) -> HashSet<Purge> {
        let of_group = |(whole, purges): (Purge, Option<HashSet<Purge>>)| {
            purges.unwrap_or_else(|| HashSet::from_iter([whole]))
        };
        self.groups.into_iter().flat_map(of_group).collect()
    }
}
