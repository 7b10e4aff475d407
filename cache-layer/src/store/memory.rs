//! The memory store: bounded by weight, resistant to scans, and partial to what is expensive to load.
//! It knows nothing of expiry.

use std::any::Any;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Once};

use foldhash::fast::FixedState;
use parking_lot::Mutex;
use quick_cache::OptionsBuilder;
use quick_cache::sync::Cache;

use super::credit::TypicalCost;
use super::eviction::{ByWeight, Evicted, Hooks, Slot, weigh};
use super::front::Front;
use crate::core::{Budget, Content, Entry, FOREVER, Key, Lifetimes, VaryNames};

/// The most variants that one base key has at a time.
const MAX_VARIANTS: usize = 32;

/// Pinned entries may take one part in this many of the budget.
const PINNED_SHARE: u64 = 4;

/// A variant and its popularity.
type Member = (Key, u32);

pub(crate) struct Memory {
    /// For the bodies in the store, and those on their way in and out.
    pub(crate) bodies: Budget,
    entries: Cache<Key, Slot, ByWeight, FixedState, Hooks>,
    hooks: Hooks,
    /// Held to change `entries`, so that an entry can be weighed again without undoing its successor.
    writer: Mutex<TypicalCost>,
    /// Makes changes to the lists of variants one at a time.
    variants: Mutex<()>,
    /// The greatest weight that a shard admits.
    largest: u64,
    /// The weight that may be pinned. The cache is not asked, since eviction takes the pins' lock
    /// while it holds a shard's.
    pinnable: u64,
    evictions: AtomicU64,
    has_removed: AtomicBool,
    too_large: Once,
}

impl Memory {
    pub(crate) fn new(budget: usize, largest: usize, seed: u64) -> Self {
        // An entry must fit in one shard, with room to spare.
        let shards = 1 << (budget / largest.saturating_mul(4).max(1 << 20)).clamp(1, 64).ilog2();
        let options = OptionsBuilder::new()
            .shards(shards)
            .weight_capacity(budget as u64)
            .build()
            .expect("a weight capacity is all that is required");
        let hooks = Hooks::new((budget / shards) as u64);
        let entries =
            Cache::with_options(options, ByWeight, FixedState::with_seed(seed), hooks.clone());
        Self {
            bodies: Budget::new(budget, largest),
            largest: (entries.shard_capacity() / 10 * 9).min(u32::MAX.into()),
            pinnable: budget as u64 / PINNED_SHARE,
            entries,
            hooks,
            writer: Mutex::default(),
            variants: Mutex::new(()),
            evictions: 0.into(),
            has_removed: false.into(),
            too_large: Once::new(),
        }
    }

    #[inline]
    pub(crate) fn get(&self, key: &[u8]) -> Option<Arc<Entry>> {
        self.entries.get(key).map(|slot| slot.entry)
    }

    /// Reads without counting as a use.
    pub(crate) fn peek(&self, key: &[u8]) -> Option<Arc<Entry>> {
        self.entries.peek(key).map(|slot| slot.entry)
    }

    pub(crate) fn insert(&self, key: Key, entry: Arc<Entry>) {
        let weight = weigh(&key, &entry);
        if weight > self.largest {
            self.too_large.call_once(|| {
                tracing::warn!(
                    "a value is too large to keep in memory: raise `max_body` and `memory`"
                );
            });
            return self.remove(&key);
        }
        let cost = (entry.cost as f32 + 1.0) / weight as f32;
        let mut evicted = Evicted::new();
        let mut typical = self.writer.lock();
        if let Content::Value(_) = entry.content {
            typical.add(cost);
        }
        let slot =
            Slot { entry: entry.clone(), weight: weight as u32, credit: typical.credit(cost) };
        let has_credit = !slot.credit.is_spent();
        self.put(&key, slot, &mut evicted);
        evicted.iter().filter(|(other, _)| *other == key).for_each(|(_, old)| entry.succeed(old));
        if has_credit {
            // Without a use it would not outlast the short queue of new entries.
            self.entries.get(&key);
        }
    }

    /// Counts what the entry has grown by.
    pub(crate) fn weigh_again(&self, key: &Key, entry: &Arc<Entry>) {
        let mut evicted = Evicted::new();
        let _writer = self.writer.lock();
        if let Some(slot) = self.entries.peek(key).filter(|slot| Arc::ptr_eq(&slot.entry, entry)) {
            let weight = weigh(key, entry).min(self.largest) as u32;
            self.put(key, Slot { weight, ..slot }, &mut evicted);
        }
    }

    fn put(&self, key: &Key, slot: Slot, evicted: &mut Evicted) {
        self.pin(key, &slot);
        self.hooks.begin_insertion();
        self.entries.insert_with_lifecycle(key.clone(), slot, evicted);
        // The entry that this one replaces is among them, and was not evicted.
        let count = evicted.iter().filter(|(other, _)| other != key).count();
        self.evictions.fetch_add(count as u64, Relaxed);
    }

    #[inline]
    pub(crate) fn front(&self) -> &Front {
        &self.hooks.0.front
    }

    /// Puts an entry in this thread's front cache, with the caller's `copy` of it.
    pub(crate) fn seat(&self, key: Key, entry: &Arc<Entry>, copy: Box<dyn Any + Send>) {
        self.front().insert(key.clone(), entry.clone(), copy);
        // It may have left the store just before that.
        if !self.peek(key.bytes()).is_some_and(|stored| Arc::ptr_eq(&stored, entry)) {
            self.front().remove(&key, entry);
        }
    }

    /// Stores a variant and lists it under its base. When the list is full, the least popular makes
    /// room. `vary_names` are needed unless the base already has them.
    pub(crate) fn insert_variant(
        &self,
        key: &Key,
        entry: Arc<Entry>,
        vary_names: Option<&VaryNames>,
    ) {
        let _one_at_a_time = self.variants.lock();
        let (known, mut members) = self.variants_of(key).unzip();
        let Some(vary_names) = vary_names.or(known.as_ref()) else { return };
        let members = members.get_or_insert_default();
        members.retain(|(member, _)| member != key);
        if members.len() >= MAX_VARIANTS
            && let Some(coldest) = (0..members.len()).min_by_key(|&index| members[index].1)
        {
            self.remove(&members.remove(coldest).0);
        }
        members.push((key.clone(), 0));
        self.insert(key.clone(), entry);
        self.list(key, vary_names, members);
    }

    /// Notes that the values of `key`'s base vary.
    pub(crate) fn note_varies(&self, key: &Key, vary_names: &VaryNames) {
        let _one_at_a_time = self.variants.lock();
        self.list(key, vary_names, &self.variants_of(key).unzip().1.unwrap_or_default());
    }

    fn list(&self, key: &Key, vary_names: &VaryNames, members: &[Member]) {
        let stored = Vec::from_iter(members.iter().filter_map(|(key, _)| self.peek(key.bytes())));
        // A variant can be found only while its marker is there, so that must last as long.
        let is_pinned = stored.iter().any(|entry| entry.life.is_pinned());
        let life = Lifetimes::fresh_for(if is_pinned { FOREVER } else { 0 });
        let members = members.iter().map(|(member, _)| member.clone()).collect();
        let mut marker = Entry::new(0, Content::varies(vary_names.clone(), members), life, 0, 0);
        marker.cost = stored.iter().map(|entry| entry.cost).max().unwrap_or(0);
        self.insert(key.base(), Arc::new(marker));
    }

    /// Removes the marker under `base` if none of its variants is left.
    pub(crate) fn remove_if_no_variants(&self, base: &Key) {
        let _one_at_a_time = self.variants.lock();
        if self.variants_of(base).is_some_and(|(_, members)| members.is_empty()) {
            self.remove(base);
        }
    }

    /// Whether storing `key` would push another variant out.
    pub(crate) fn is_crowded(&self, key: &Key) -> bool {
        key.is_variant()
            && !self.entries.contains_key(key)
            && self.variants_of(key).is_some_and(|(_, members)| members.len() >= MAX_VARIANTS)
    }

    /// What `key`'s base varies by, and its stored variants, oldest first.
    fn variants_of(&self, key: &Key) -> Option<(VaryNames, Vec<Member>)> {
        let marker = self.peek(key.base_bytes())?;
        let Content::Varies(variants) = &marker.content else { return None };
        let stored = |member: &Key| Some((member.clone(), self.peek(member.bytes())?.popularity()));
        Some((variants.names.clone(), variants.members.iter().filter_map(stored).collect()))
    }

    fn remove(&self, key: &Key) {
        self.peek(key.bytes()).inspect(|entry| self.remove_entry(key, entry));
    }

    /// Removes the entry unless another has replaced it.
    pub(crate) fn remove_entry(&self, key: &Key, entry: &Arc<Entry>) {
        let _writer = self.writer.lock();
        if self.entries.remove_if(key, |slot| Arc::ptr_eq(&slot.entry, entry)).is_some() {
            self.hooks.0.pins.lock().release(key);
            self.front().remove(key, entry);
            self.has_removed.store(true, Relaxed);
        }
    }

    fn pin(&self, key: &Key, slot: &Slot) {
        let mut pins = self.hooks.0.pins.lock();
        pins.release(key);
        if !slot.entry.life.is_pinned() {
            return;
        }
        let weight = u64::from(slot.weight);
        if pins.weight + weight <= self.pinnable {
            pins.weight += weight;
            pins.keys.insert(key.clone(), weight);
        } else if !std::mem::replace(&mut pins.warned, true) {
            tracing::warn!(
                "pinned entries fill their quarter of the cache's memory, so further ones can be evicted"
            );
        }
    }

    #[cfg(feature = "toml")]
    pub(crate) fn remove_pinned(&self, picks: impl Fn(&Entry) -> bool) {
        let keys = Vec::from_iter(self.hooks.0.pins.lock().keys.keys().cloned());
        for key in keys {
            self.peek(key.bytes()).filter(|it| picks(it)).inspect(|it| self.remove_entry(&key, it));
        }
    }

    /// Every entry, with its hits counted in full.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (Key, Arc<Entry>)> {
        self.front().report_hits();
        self.entries.iter().map(|(key, slot)| (key, slot.entry))
    }

    pub(crate) fn len(&self) -> usize {
        self.entries.len()
    }

    pub(crate) fn weight(&self) -> u64 {
        self.entries.weight()
    }

    /// Whether any entry has left without a successor.
    #[cfg(feature = "admin")]
    pub(crate) fn has_lost_entries(&self) -> bool {
        self.evictions() > 0 || self.has_removed.load(Relaxed)
    }

    pub(crate) fn evictions(&self) -> u64 {
        self.evictions.load(Relaxed)
    }
}
