//! What a cache has met before, so that a mistake in its set-up is logged once.

use std::hash::{BuildHasher, Hash};

use parking_lot::RwLock;

/// Policies can be made from what clients send, so the set needs a bound.
const CAPACITY: usize = 4096;

#[derive(Default)]
pub(crate) struct Seen {
    hasher: foldhash::quality::RandomState,
    hashes: RwLock<foldhash::HashSet<u64>>,
}

impl Seen {
    pub(crate) fn contains(&self, fact: impl Hash) -> bool {
        self.hashes.read().contains(&self.hasher.hash_one(fact))
    }

    /// Returns whether the fact is new. Once the set is full, none is.
    pub(crate) fn insert(&self, fact: impl Hash) -> bool {
        !self.contains(&fact) && {
            let mut hashes = self.hashes.write();
            hashes.len() < CAPACITY && hashes.insert(self.hasher.hash_one(fact))
        }
    }
}
