//! Why requests for a URL lately went uncached, and which tags were lately stored. Only a cache with an
//! admin router keeps these.

use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use quick_cache::sync::Cache;

use crate::core::{Clock, Entry, Millis, Outcome, Tag};
use crate::engine::Observer;

/// Each URL has a note under its host, and one for every host.
const CAPACITY: usize = 2 * 4096;

const TAG_SLOTS: usize = 1 << 15;

/// A note is filed under the URL's tags, so no URL is kept.
pub(crate) struct Notes {
    clock: Clock,
    latest: Cache<Tag, Note>,
    /// One half of a tag picks its slot, and the other is kept there until a later tag takes it.
    stored: Box<[AtomicU32]>,
}

#[derive(Clone)]
pub(crate) struct Note {
    pub(crate) route: Arc<str>,
    pub(crate) outcome: Outcome,
    pub(crate) at: Millis,
}

impl Notes {
    pub(crate) fn new(clock: Clock) -> Self {
        Self {
            clock,
            latest: Cache::new(CAPACITY),
            stored: (0..TAG_SLOTS).map(|_| AtomicU32::new(0)).collect(),
        }
    }

    fn slot(&self, tag: Tag) -> (&AtomicU32, u32) {
        (&self.stored[tag.0 as usize % TAG_SLOTS], (tag.0 >> 32) as u32)
    }

    pub(crate) fn was_stored(&self, tag: Tag) -> bool {
        let (slot, half) = self.slot(tag);
        slot.load(Relaxed) == half
    }

    pub(crate) fn record(&self, tags: &[Tag], route: &Arc<str>, outcome: Outcome) {
        if outcome.is_uncached() {
            let note = Note { route: route.clone(), outcome, at: self.clock.now() };
            tags.iter().for_each(|&tag| self.latest.insert(tag, note.clone()));
        }
    }

    pub(crate) fn latest(&self, tag: Tag) -> Option<Note> {
        self.latest.get(&tag)
    }
}

impl Observer for Notes {
    fn stored(&self, entry: &Entry) {
        let slots = entry.tags.iter().map(|&tag| self.slot(tag));
        slots.for_each(|(slot, half)| slot.store(half, Relaxed));
    }
}
