//! What is asked of the engine: a key, and the rules to load it by.

use std::sync::Arc;

use super::{Engine, Settings};
use crate::core::freshness::Demand;
use crate::core::{Content, Dependencies, Entry, Key, Millis, Outcome, Rules};
use crate::guard::{ActiveCall, Call, Interest, Priority, Wanted};
use crate::route::Route;

/// Nodes differ by a round trip in when they take an entry to expire.
const EXPIRY_SLACK: Millis = 100;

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

    /// Tells the code inside the load what it needs to know before it reads a value.
    pub(crate) fn prepare(&self, engine: &Engine, dependencies: &mut Dependencies) {
        dependencies.families = Some(engine.purge_log.families.clone());
        dependencies.is_opted_out |= !self.rules.bubbling;
        if engine.limit.running.is_kept() {
            dependencies.began = Some(engine.moment());
            dependencies.lags = self.rules.soft_tracking;
            dependencies.route = Some(self.route.name.clone());
            dependencies.replaces = self.seen.as_ref().map(Arc::downgrade).unwrap_or_default();
        }
        if let Some(old) = self.seen.as_ref().filter(|_| self.rules.bubbling && self.is_refresh())
            && !(old.is_due() || old.life.is_pinned())
        {
            let now = engine.clock.now();
            let moment = Some(now + old.left(now).max(0) + EXPIRY_SLACK);
            dependencies.must_outlast = dependencies.must_outlast.max(moment);
        }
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
