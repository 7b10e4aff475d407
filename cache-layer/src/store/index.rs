//! From a key to its entry.
//!
//! A key is hashed without its variant, so the variants of one base lie together, and any of them
//! shows what they all vary by. A base has either one entry, or variants that vary by the same names.

use std::hash::{BuildHasher, Hasher};
use std::sync::Arc;

use foldhash::quality::FixedState;
use hashbrown::HashTable;
use parking_lot::RwLock;

use super::eviction::Usage;
use crate::core::{Entry, Key, KeyBuf, KeyRef, WriteVaried};

pub(super) struct Slot {
    pub(super) entry: Arc<Entry>,
    /// As it was last counted, since the entry may grow.
    pub(super) weight: u32,
    /// `None` if it is pinned.
    pub(super) usage: Option<Usage>,
}

#[derive(Default)]
#[repr(align(64))]
pub(super) struct Shard(pub(super) RwLock<HashTable<Slot>>);

pub(super) struct Index {
    pub(super) shards: Box<[Shard]>,
    hasher: FixedState,
}

impl Index {
    /// A shard to about each MiB, so that nothing done to a whole shard takes long.
    pub(super) fn new(budget: usize, seed: u64) -> Self {
        let shards = (budget >> 20).clamp(1, 1024).next_power_of_two();
        let shards = (0..shards).map(|_| Shard::default()).collect();
        Self { shards, hasher: FixedState::with_seed(seed) }
    }

    #[inline(always)]
    pub(super) fn hash(&self, base: &[u8]) -> u64 {
        let mut hasher = self.hasher.build_hasher();
        hasher.write(base);
        hasher.finish()
    }

    pub(super) fn hash_of(&self, slot: &Slot) -> u64 {
        self.hash(slot.entry.key.base_bytes())
    }

    /// By bits that the tables themselves do not use.
    #[inline(always)]
    pub(super) fn shard(&self, hash: u64) -> &RwLock<HashTable<Slot>> {
        &self.shards[(hash >> 32) as usize & (self.shards.len() - 1)].0
    }

    /// The key's entry. A base that has variants gets a marker which says so.
    #[inline]
    pub(super) fn get(&self, key: KeyRef<'_>) -> Option<Arc<Entry>> {
        let (hash, is_base) = (self.hash(key.base), key.base.len() == key.whole.len());
        let is_it = |its: &Key| if is_base { its.base_bytes() } else { its.bytes() } == key.whole;
        let shard = self.shard(hash).read();
        let entry = &shard.find(hash, |slot| is_it(&slot.entry.key))?.entry;
        Some(if is_base && entry.key.is_variant() { entry.marker() } else { entry.clone() })
    }

    /// The entry for a request. If its base varies, `key` becomes that of the request's variant.
    #[inline(always)]
    pub(super) fn find(&self, key: &mut KeyBuf, write: &impl WriteVaried) -> Option<Arc<Entry>> {
        key.cut_to_base();
        let hash = self.hash(key.bytes());
        let shard = self.shard(hash).read();
        let any = &shard.find(hash, |slot| slot.entry.key.base_bytes() == key.bytes())?.entry;
        if any.key.is_variant() {
            key.vary(any.key.vary_names(), write);
            let own = shard.find(hash, |slot| slot.entry.key.bytes() == key.bytes())?;
            return Some(own.entry.clone());
        }
        let Some(names) = any.vary_names() else { return Some(any.clone()) };
        key.vary(names.iter().map(|name| &**name), write);
        None
    }
}

/// The slots of the keys that have this base.
pub(super) fn family<'a>(
    shard: &'a HashTable<Slot>,
    hash: u64,
    base: &[u8],
) -> impl Iterator<Item = &'a Slot> {
    shard.iter_hash(hash).filter(move |slot| slot.entry.key.base_bytes() == base)
}

/// Whether the two keys cannot both be in the index.
pub(super) fn displaces(new: &Key, old: &Key) -> bool {
    new.base_bytes() == old.base_bytes() && (new == old || !new.vary_names().eq(old.vary_names()))
}
