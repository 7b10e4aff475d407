//! What quick_cache is told about entries: their weight, and which ones to pass over.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use quick_cache::{Lifecycle, Weighter};
use smallvec::SmallVec;

use super::credit::Credit;
use super::front::Front;
use crate::core::{Content, Entry, Key};

/// What an entry costs beyond its own fields: its slot in the index, its share of the ghosts of
/// evicted keys, the counts of two `Arc`s, and the allocator's headers.
const BOOKKEEPING: usize = 160;

/// The most entries that one insertion passes over for their credit.
const MAX_SPARED: u64 = 256;

#[derive(Clone)]
pub(super) struct Slot {
    pub(super) entry: Arc<Entry>,
    /// As it was at insertion, since the entry may grow.
    pub(super) weight: u32,
    pub(super) credit: Credit,
}

pub(super) fn weigh(key: &Key, entry: &Entry) -> u64 {
    let content = match &entry.content {
        Content::Value(value) => value.weight(),
        Content::HitForMiss(_) => 0,
        Content::Varies(variants) => {
            let names = variants.names.iter().map(|name| name.len());
            let members = variants.members.iter().map(|key| key.bytes().len());
            names.chain(members).map(|bytes| bytes + 48).sum::<usize>() + size_of_val(&**variants)
        }
    };
    let ahead = entry.ahead.as_deref().map_or(0, |it| size_of_val(it) + it.weight as usize);
    let own = size_of::<Entry>() + size_of_val(&*entry.tags) + ahead;
    (BOOKKEEPING + key.bytes().len() + own + content) as u64
}

#[derive(Clone)]
pub(super) struct ByWeight;

impl Weighter<Key, Slot> for ByWeight {
    fn weight(&self, _: &Key, slot: &Slot) -> u64 {
        slot.weight.into()
    }
}

/// Keeps pinned entries and those with credit from eviction, and takes evicted ones out of the front.
#[derive(Clone)]
pub(super) struct Hooks(pub(super) Arc<Shared>);

pub(super) struct Shared {
    pub(super) front: Front,
    pub(super) pins: Mutex<Pins>,
    /// The weight that one insertion may pass over. It is less than a shard holds, so room is found.
    allowance: u64,
    spared: AtomicU64,
}

impl Hooks {
    pub(super) fn new(shard: u64) -> Self {
        let (front, pins, spared) = Default::default();
        Self(Arc::new(Shared { front, pins, allowance: shard / 2, spared }))
    }

    pub(super) fn begin_insertion(&self) {
        self.0.spared.store(0, Relaxed);
    }

    fn may_spare(&self, slot: &Slot) -> bool {
        let weight = u64::from(slot.weight).max(self.0.allowance / MAX_SPARED);
        self.0.spared.fetch_add(weight, Relaxed) + weight <= self.0.allowance
    }
}

#[derive(Default)]
pub(super) struct Pins {
    pub(super) keys: foldhash::HashMap<Key, u64>,
    pub(super) weight: u64,
    pub(super) warned: bool,
}

impl Pins {
    pub(super) fn release(&mut self, key: &Key) {
        if !self.keys.is_empty() {
            self.weight -= self.keys.remove(key).unwrap_or(0);
        }
    }
}

/// Evicted entries, which are freed after the locks are released.
pub(super) type Evicted = SmallVec<[(Key, Arc<Entry>); 2]>;

impl Lifecycle<Key, Slot> for Hooks {
    type RequestState = Evicted;

    /// Asked once each time that the hand reaches the entry.
    fn is_pinned(&self, key: &Key, slot: &Slot) -> bool {
        let entry = &slot.entry;
        (entry.life.is_pinned() && self.0.pins.lock().keys.contains_key(key))
            || (slot.credit.spend(entry.popularity()) && self.may_spare(slot))
    }

    fn on_evict(&self, evicted: &mut Evicted, key: Key, slot: Slot) {
        self.0.front.remove(&key, &slot.entry);
        evicted.push((key, slot.entry));
    }
}
