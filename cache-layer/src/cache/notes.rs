//! What only the admin router asks for: why a URL lately went uncached, and what each route's loads are
//! like. Only a cache that has such a router keeps these.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use quick_cache::sync::Cache;
use xxhash_rust::xxh3::xxh3_64;

use super::recent::Recent;
use crate::core::{Clock, Dependencies, Millis, Mode, Outcome, Tag};
use crate::engine::{Load, NewEntry, Observer};
use crate::modes::Modes;
use crate::route::{PerRoute, Route};

/// Each URL has a note under its host, and one for every host.
const CAPACITY: usize = 2 * 4096;

/// A note is filed under the URL's tags, so no URL is kept.
pub(crate) struct Notes {
    clock: Clock,
    modes: Arc<Modes>,
    latest: Cache<Tag, Note>,
    keys: Recent,
    loads: PerRoute<Mutex<Loads>>,
}

#[derive(Clone)]
pub(crate) struct Note {
    pub(crate) route: Arc<str>,
    pub(crate) outcome: Outcome,
    pub(crate) at: Millis,
}

/// The loads that a route made while it was on.
#[derive(Clone, Default)]
pub(crate) struct Loads {
    /// Those that a client waited for: of a key that is new, and of one that was loaded before.
    pub(crate) first: u64,
    pub(crate) repeated: u64,
    /// Their number and their time, by the bits in a load's microseconds.
    by_time: [(u64, Duration); 32],
}

impl Loads {
    /// Unlike the mean, it does not grow with a few loads that waited behind a stampede.
    pub(crate) fn median(&self) -> Option<Duration> {
        let mut before =
            self.by_time.iter().map(|(loads, _)| loads).sum::<u64>().checked_sub(1)? / 2;
        self.by_time.iter().find_map(|&(loads, time)| {
            let is_middle = before < loads;
            before = before.saturating_sub(loads);
            is_middle.then(|| time.div_f64(loads as f64))
        })
    }
}

impl Notes {
    pub(crate) fn new(clock: Clock, modes: Arc<Modes>) -> Self {
        let (keys, loads) = Default::default();
        Self { clock, modes, latest: Cache::new(CAPACITY), keys, loads }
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

    pub(crate) fn loads(&self, route: &Route) -> Loads {
        self.loads.of(route).lock().clone()
    }
}

impl Observer for Notes {
    fn called(&self, route: &Route, took: Duration) {
        if self.modes.mode_of(route) == Mode::On {
            let bits = took.as_micros().max(1).ilog2().min(31);
            let (loads, time) = &mut self.loads.of(route).lock().by_time[bits as usize];
            (*loads, *time) = (*loads + 1, *time + took);
        }
    }

    fn loaded(&self, load: &Load, new: &mut NewEntry, _: &Dependencies) {
        let key = xxh3_64(load.key.bytes());
        if !load.is_refresh() && !new.is_set() && !self.modes.pauses(load) {
            let loads = &mut *self.loads.of(&load.route).lock();
            *if self.keys.contains(key) { &mut loads.repeated } else { &mut loads.first } += 1;
        }
        self.keys.insert(key);
    }
}
