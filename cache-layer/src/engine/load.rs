//! What is asked of the engine: a key, and the rules to load it by.

use std::num::{NonZeroI64, NonZeroUsize};
use std::sync::Arc;

use super::Settings;
use super::route::Route;
use crate::core::freshness::Demand;
use crate::core::{Content, Entry, Key, Millis, Mode, Outcome};
use crate::guard::{ActiveCall, Call, Interest, Priority, Wanted};

/// The part of a policy that the engine acts on.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Rules {
    pub(crate) single_flight: bool,
    pub(crate) early_refresh: bool,
    pub(crate) jitter: bool,
    pub(crate) bubbling: bool,
    pub(crate) soft_tracking: bool,
    /// Its values cannot leave the process, so it takes no lease.
    pub(crate) is_local: bool,
    pub(crate) soft_timeout: Option<u32>,
    /// How many load timeouts a load may take.
    pub(crate) patience: u8,
    /// Which of its route's breakers it has.
    pub(crate) source: u64,
    /// Zero until its table is reloaded, and greater after each reload.
    pub(crate) revision: u32,
    pub(crate) mode: Mode,
    /// The share of hits to verify, in place of the cache's.
    pub(crate) verify: Option<f32>,
    /// One of those two is not as by default.
    pub(crate) engages_modes: bool,
    pub(crate) ahead: Option<Ahead>,
    pub(crate) limit: Option<NonZeroUsize>,
    /// These three are `None` where the cache's own settings apply.
    pub(crate) breaker: Option<bool>,
    pub(crate) breaker_window: Option<u16>,
    pub(crate) breaker_cooldown: Option<NonZeroI64>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Ahead {
    By(Millis),
    Adaptive,
}

/// A wish to load one key.
#[derive(Clone)]
pub(crate) struct Load {
    pub(crate) key: Key,
    pub(crate) route: Arc<Route>,
    pub(crate) rules: Rules,
    pub(crate) demand: Demand,
    /// What the store held under the key when the caller looked, usable or not.
    pub(crate) seen: Option<Arc<Entry>>,
    /// Nobody else may join its flight, and it takes no lease.
    pub(crate) alone: bool,
    /// A reason for hit-for-miss that does not hold for this caller.
    pub(crate) exempt_from: Option<Outcome>,
    /// A hash of who asks, or zero if that is not known.
    pub(crate) client: u64,
    /// What it shares with the other keys of one call to the origin.
    pub(crate) batch: Option<Arc<Interest>>,
    /// The value was handed in, not read from the origin.
    pub(crate) is_set: bool,
    pub(super) priority: Priority,
    pub(super) parent: Option<Arc<ActiveCall>>,
}

impl Load {
    pub(crate) fn new(key: Key, route: Arc<Route>, rules: Rules, seen: Option<Arc<Entry>>) -> Self {
        Self {
            key,
            route,
            rules,
            demand: Demand::default(),
            seen,
            alone: false,
            exempt_from: None,
            client: 0,
            batch: None,
            is_set: false,
            priority: Priority::Miss,
            parent: None,
        }
    }

    pub(crate) fn is_refresh(&self) -> bool {
        self.priority == Priority::Background
    }

    pub(super) fn seen_id(&self) -> u64 {
        self.seen.as_ref().map_or(0, |entry| entry.id)
    }

    /// What the guard is to know of a call for `keys`, the first of which is this load's.
    pub(crate) fn call(
        &self,
        settings: &Settings,
        keys: Vec<Key>,
        wanted: Arc<dyn Wanted>,
    ) -> Call {
        let is_value = |entry: &Arc<Entry>| matches!(entry.content, Content::Value(_));
        Call {
            priority: self.priority,
            limit: self.rules.limit,
            breaker: settings.breaker(&self.rules),
            resource: xxhash_rust::xxh3::xxh3_64(self.key.base_bytes()),
            client: self.client,
            is_stored: self.seen.as_ref().is_some_and(is_value),
            keys,
            parent: self.parent.clone(),
            wanted,
        }
    }
}
