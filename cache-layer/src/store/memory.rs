//! The memory store, which is bounded by weight. It knows nothing of expiry.

use std::any::Any;
use std::sync::{Arc, Once};

use hashbrown::HashTable;
use parking_lot::Mutex;
use smallvec::SmallVec;

use super::eviction::Evictor;
use super::front::Front;
use super::index::{Index, Slot, displaces, family};
use crate::core::{Budget, Entry, Key, KeyBuf, KeyRef, WriteVaried};

/// The most variants that one base key has at a time.
const MAX_VARIANTS: usize = 32;

/// Pinned entries may take one part in this many of the budget.
const PINNED_SHARE: u64 = 4;

/// What an entry costs beyond its own fields: its slot in the index, its share of the ghosts of
/// evicted keys, the counts of two `Arc`s, and the allocator's headers.
const BOOKKEEPING: usize = 104;

pub(crate) struct Memory {
    /// For the bodies in the store, and those on their way in and out.
    pub(crate) bodies: Budget,
    pub(crate) front: Front,
    index: Index,
    /// Held to change the index.
    books: Mutex<Books>,
    budget: u64,
    /// The greatest weight of an entry.
    largest: u64,
    too_large: Once,
    too_many_pins: Once,
}

#[derive(Default)]
struct Books {
    evictor: Evictor,
    /// The shard and the bucket that are next to be passed. It is unset until the first eviction.
    hand: Option<(usize, usize)>,
    entries: usize,
    weight: u64,
    pinned: u64,
    evictions: u64,
    has_removed: bool,
}

/// Entries that have left, which are freed after the locks are released.
type Gone = SmallVec<[Arc<Entry>; 2]>;

impl Memory {
    pub(crate) fn new(budget: usize, max_body: usize, seed: u64) -> Self {
        let largest = (budget / 8).max(max_body.saturating_mul(4)).max(1 << 20).min(budget);
        Self {
            bodies: Budget::new(budget, max_body),
            front: Front::default(),
            index: Index::new(budget, seed),
            books: Mutex::default(),
            budget: budget as u64,
            largest: (largest as u64 / 10 * 9).min(u32::MAX.into()),
            too_large: Once::new(),
            too_many_pins: Once::new(),
        }
    }

    /// The key's entry. A base that has variants gets a marker which says so.
    #[inline]
    pub(crate) fn get<'k>(&self, key: impl Into<KeyRef<'k>>) -> Option<Arc<Entry>> {
        self.index.get(key.into())
    }

    /// The entry for a request. If its base varies, `key` becomes that of the request's variant.
    #[inline(always)]
    pub(crate) fn find(&self, key: &mut KeyBuf, write: &impl WriteVaried) -> Option<Arc<Entry>> {
        self.index.find(key, write)
    }

    pub(crate) fn holds(&self, entry: &Arc<Entry>) -> bool {
        self.get(&entry.key).is_some_and(|stored| Arc::ptr_eq(&stored, entry))
    }

    /// Stores the entry under its key, unless `must_not` says so. Nothing else changes in between.
    pub(crate) fn insert(&self, entry: &Arc<Entry>, must_not: impl FnOnce() -> bool) -> bool {
        let (key, weight, mut gone) = (&entry.key, weigh(entry), Gone::new());
        if weight > self.largest {
            self.too_large.call_once(|| {
                tracing::warn!(
                    "a value is too large to keep in memory: raise `max_body` and `memory`"
                );
            });
            self.get(key).inspect(|old| self.remove(old));
            return false;
        }
        let mut locked = self.books.lock();
        let books = &mut *locked;
        if must_not() {
            return false;
        }
        let hash = self.index.hash(key.base_bytes());
        let (mut shard, mut usage) = (self.index.shard(hash).write(), None);
        while let Some(old) = take(&mut shard, hash, |old| displaces(key, &old.key)) {
            // First, since the front has hits that the entry has yet to be told of.
            self.write_off(books, &old, &mut gone);
            if old.entry.key == *key {
                entry.succeed(&old.entry);
                usage = old.usage;
            }
        }
        if let Some(coldest) = crowded_out(&shard, hash, key).cloned()
            && let Some(old) = take(&mut shard, hash, |it| Arc::ptr_eq(it, &coldest))
        {
            books.has_removed = true;
            self.write_off(books, &old, &mut gone);
        }
        let is_pinned = entry.life.is_pinned() && self.pin(books, weight);
        let usage = (!is_pinned).then(|| usage.unwrap_or_else(|| books.evictor.arrive(hash)));
        let slot = Slot { entry: entry.clone(), weight: weight as u32, usage };
        shard.insert_unique(hash, slot, |slot| self.index.hash_of(slot));
        drop(shard);
        (books.entries, books.weight) = (books.entries + 1, books.weight + weight);
        self.make_room(books, entry, weight * u64::from(!is_pinned), &mut gone);
        drop(locked);
        self.warn_if_unpinned(entry, is_pinned);
        true
    }

    /// Counts what the entry has grown by.
    pub(crate) fn weigh_again(&self, entry: &Arc<Entry>) {
        let (weight, mut gone) = (weigh(entry).min(self.largest), Gone::new());
        let (mut books, hash) = (self.books.lock(), self.index.hash(entry.key.base_bytes()));
        let mut shard = self.index.shard(hash).write();
        let Some(slot) = shard.find_mut(hash, |it| Arc::ptr_eq(&it.entry, entry)) else { return };
        let before = u64::from(std::mem::replace(&mut slot.weight, weight as u32));
        books.weight = books.weight - before + weight;
        if slot.usage.is_none() {
            books.pinned -= before;
            slot.usage = (!self.pin(&mut books, weight)).then(|| books.evictor.arrive(hash));
        }
        let is_pinned = slot.usage.is_none();
        drop(shard);
        self.make_room(&mut books, entry, weight * u64::from(!is_pinned), &mut gone);
        drop(books);
        self.warn_if_unpinned(entry, is_pinned);
    }

    /// Removes the entry unless another has replaced it.
    pub(crate) fn remove(&self, entry: &Arc<Entry>) {
        let (hash, mut gone) = (self.index.hash(entry.key.base_bytes()), Gone::new());
        let books = &mut *self.books.lock();
        let old = take(&mut self.index.shard(hash).write(), hash, |it| Arc::ptr_eq(it, entry));
        if let Some(old) = old {
            books.has_removed = true;
            old.usage.inspect(|usage| books.evictor.leave(hash, *usage));
            self.write_off(books, &old, &mut gone);
        }
    }

    fn write_off(&self, books: &mut Books, slot: &Slot, gone: &mut Gone) {
        books.entries -= 1;
        books.weight -= u64::from(slot.weight);
        books.pinned -= u64::from(slot.weight) * u64::from(slot.usage.is_none());
        self.front.remove(&slot.entry);
        gone.push(slot.entry.clone());
    }

    /// Whether there is room for this much more that is pinned. If so, it is counted.
    fn pin(&self, books: &mut Books, weight: u64) -> bool {
        let fits = books.pinned + weight <= self.budget / PINNED_SHARE;
        books.pinned += weight * u64::from(fits);
        fits
    }

    fn warn_if_unpinned(&self, entry: &Entry, is_pinned: bool) {
        if entry.life.is_pinned() && !is_pinned {
            self.too_many_pins.call_once(|| {
                tracing::warn!(
                    "pinned entries fill their quarter of the cache's memory, so further ones can be evicted"
                );
            });
        }
    }

    /// Evicts until the budget holds. `newest` stays, and weighs `unpinned` unless it is pinned.
    fn make_room(&self, books: &mut Books, newest: &Arc<Entry>, unpinned: u64, gone: &mut Gone) {
        let most = self.budget.max(books.pinned + unpinned);
        while books.weight > most {
            let hand = books.hand.filter(|&(number, _)| number < self.index.shards.len());
            let (number, mut bucket) = hand.unwrap_or_else(|| {
                self.front.report_hits();
                books.evictor.begin_lap(books.entries);
                (0, 0)
            });
            let mut shard = self.index.shards[number].0.write();
            if bucket == 0 && shard.len() < shard.capacity() / 8 {
                shard.shrink_to_fit(|slot| self.index.hash_of(slot));
            }
            while books.weight > most && bucket < shard.num_buckets() {
                if let Ok(mut place) = shard.get_bucket_entry(bucket)
                    && !Arc::ptr_eq(&place.get().entry, newest)
                    && let Slot { entry, weight, usage: Some(usage) } = place.get_mut()
                {
                    let cost = (entry.cost as f32 + 1.0) / *weight as f32;
                    let hits = entry.take_recent_hits();
                    if entry.is_purged() || !books.evictor.spares(usage, hits, cost) {
                        books.evictor.leave(self.index.hash(entry.key.base_bytes()), *usage);
                        books.evictions += 1;
                        self.write_off(books, &place.remove().0, gone);
                    }
                }
                bucket += 1;
            }
            let is_done = bucket >= shard.num_buckets();
            books.hand = Some(if is_done { (number + 1, 0) } else { (number, bucket) });
        }
    }

    /// Puts an entry in this thread's front cache, with the caller's `copy` of it.
    pub(crate) fn seat(&self, entry: &Arc<Entry>, copy: Box<dyn Any + Send>) {
        self.front.insert(entry.clone(), copy);
        // It may have left the store just before that.
        if !self.holds(entry) {
            self.front.remove(entry);
        }
    }

    /// Whether storing `key` would push another variant out.
    pub(crate) fn is_crowded(&self, key: &Key) -> bool {
        let hash = self.index.hash(key.base_bytes());
        crowded_out(&self.index.shard(hash).read(), hash, key).is_some()
    }

    /// Every entry that is there throughout, with its hits counted in full.
    pub(crate) fn iter(&self) -> impl Iterator<Item = Arc<Entry>> {
        self.front.report_hits();
        let entries =
            |shard: &HashTable<Slot>| Vec::from_iter(shard.iter().map(|it| it.entry.clone()));
        self.index.shards.iter().flat_map(move |shard| entries(&shard.0.read()))
    }

    pub(crate) fn len(&self) -> usize {
        self.books.lock().entries
    }

    pub(crate) fn weight(&self) -> u64 {
        self.books.lock().weight
    }

    /// Whether any entry has left without a successor.
    #[cfg(feature = "admin")]
    pub(crate) fn has_lost_entries(&self) -> bool {
        let books = self.books.lock();
        books.evictions > 0 || books.has_removed
    }

    pub(crate) fn evictions(&self) -> u64 {
        self.books.lock().evictions
    }
}

fn weigh(entry: &Entry) -> u64 {
    (BOOKKEEPING + entry.weight()) as u64
}

fn take(
    shard: &mut HashTable<Slot>,
    hash: u64,
    picks: impl Fn(&Arc<Entry>) -> bool,
) -> Option<Slot> {
    Some(shard.find_entry(hash, |slot| picks(&slot.entry)).ok()?.remove().0)
}

/// The least popular variant, if `key` is a new one and its base has all that it may.
fn crowded_out<'a>(shard: &'a HashTable<Slot>, hash: u64, key: &Key) -> Option<&'a Arc<Entry>> {
    let variants = || family(shard, hash, key.base_bytes()).map(|slot| &slot.entry);
    let is_full =
        key.is_variant() && variants().filter(|it| it.key != *key).count() >= MAX_VARIANTS;
    is_full.then(|| variants().min_by_key(|it| (it.popularity(), it.loaded_at)))?
}
