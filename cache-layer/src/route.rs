//! What the cache keeps for each route: its guard and its counts.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use parking_lot::RwLock;

use crate::core::{Clock, Content, Entry, Outcome, thread_number};
use crate::guard::{Guard, History, Limit};

/// Further names share one route, which bounds memory and metric labels.
const MAX_ROUTES: usize = 512;
const OVERFLOW: &str = "other";

/// Threads count on different cache lines, so that hits do not slow each other.
const STRIPES: usize = 8;

#[repr(align(128))]
struct Stripe([AtomicU64; Outcome::ALL.len()]);

pub(crate) struct Route {
    pub(crate) id: u16,
    pub(crate) name: Arc<str>,
    pub(crate) guard: Arc<Guard>,
    /// The revision of the last reload that concerned it.
    #[cfg_attr(not(any(feature = "admin", feature = "toml")), allow(dead_code))]
    pub(crate) revision: std::sync::atomic::AtomicU32,
    pub(crate) loads: AtomicU64,
    pub(crate) failed_loads: AtomicU64,
    pub(crate) load_micros: AtomicU64,
    pub(crate) expiry_waits: AtomicU64,
    outcomes: [Stripe; STRIPES],
}

impl Route {
    #[inline]
    pub(crate) fn count(&self, outcome: Outcome) {
        self.outcomes[thread_number() % STRIPES].0[outcome as usize].fetch_add(1, Relaxed);
    }

    pub(crate) fn total(&self, outcome: Outcome) -> u64 {
        self.outcomes.iter().map(|stripe| stripe.0[outcome as usize].load(Relaxed)).sum()
    }
}

type Watch = Box<dyn Fn(&Route, Outcome) + Send + Sync>;

/// Counts one request when dropped, so that each has exactly one outcome even if its caller leaves.
pub(crate) struct OutcomeGuard {
    pub(crate) route: Arc<Route>,
    outcome: Option<Outcome>,
    /// Also told of the outcome.
    pub(crate) watch: Option<Watch>,
    found_expired: bool,
}

impl OutcomeGuard {
    pub(crate) fn new(route: Arc<Route>) -> Self {
        Self { route, outcome: Some(Outcome::Cancelled), watch: None, found_expired: false }
    }

    /// `None` is for a request that is counted elsewhere.
    pub(crate) fn set(&mut self, outcome: Option<Outcome>) {
        self.outcome = outcome;
    }

    /// For a request that the store could not answer.
    pub(crate) fn of_miss(route: &Arc<Route>, seen: Option<&Entry>) -> Self {
        let has_expired = |entry: &Entry| {
            matches!(entry.content, Content::Value(_))
                && !entry.is_purged()
                && !entry.life.exclusive
        };
        let mut recorder = Self::new(route.clone());
        recorder.found_expired = seen.is_some_and(has_expired);
        recorder
    }
}

impl Drop for OutcomeGuard {
    fn drop(&mut self) {
        let Some(outcome) = self.outcome else { return };
        self.route.count(outcome);
        if self.found_expired && matches!(outcome, Outcome::Loaded | Outcome::Coalesced) {
            self.route.expiry_waits.fetch_add(1, Relaxed);
        }
        if let Some(watch) = &self.watch {
            watch(&self.route, outcome);
        }
    }
}

/// Something for each route, made when it is first needed.
pub(crate) struct PerRoute<T>(Box<[OnceLock<Box<T>>]>);

impl<T> Default for PerRoute<T> {
    fn default() -> Self {
        Self((0..=MAX_ROUTES).map(|_| OnceLock::new()).collect())
    }
}

impl<T> PerRoute<T> {
    pub(crate) fn get_or_init(&self, route: &Route, make: impl FnOnce() -> T) -> &T {
        self.0[usize::from(route.id)].get_or_init(|| Box::new(make()))
    }

    pub(crate) fn of(&self, route: &Route) -> &T
    where
        T: Default,
    {
        self.get_or_init(route, T::default)
    }
}

pub(crate) struct Routes {
    by_name: RwLock<foldhash::HashMap<Arc<str>, Arc<Route>>>,
    by_id: Box<[OnceLock<Arc<Route>>]>,
    history: Arc<History>,
}

impl Default for Routes {
    fn default() -> Self {
        let by_id = (0..=MAX_ROUTES).map(|_| OnceLock::new()).collect();
        Self { by_name: RwLock::default(), by_id, history: Arc::default() }
    }
}

impl Routes {
    #[inline]
    pub(crate) fn by_id(&self, id: u16) -> Option<&Arc<Route>> {
        self.by_id.get(usize::from(id))?.get()
    }

    #[cfg(feature = "admin")]
    pub(crate) fn named(&self, name: &str) -> Option<Arc<Route>> {
        self.by_name.read().get(name).cloned()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &Arc<Route>> {
        self.by_id.iter().map_while(OnceLock::get)
    }

    pub(crate) fn get_or_add(&self, name: &str, clock: Clock, limit: &Arc<Limit>) -> Arc<Route> {
        if let Some(route) = self.by_name.read().get(name) {
            return route.clone();
        }
        let mut by_name = self.by_name.write();
        let id = by_name.len();
        let name: Arc<str> =
            if id < MAX_ROUTES || by_name.contains_key(name) { name } else { OVERFLOW }.into();
        let add = || {
            let route = Arc::new(Route {
                id: id as u16,
                guard: Guard::new(
                    id as u16,
                    name.clone(),
                    clock,
                    self.history.clone(),
                    limit.clone(),
                ),
                name: name.clone(),
                revision: 0.into(),
                loads: 0.into(),
                failed_loads: 0.into(),
                load_micros: 0.into(),
                expiry_waits: 0.into(),
                outcomes: std::array::from_fn(|_| Stripe(std::array::from_fn(|_| 0.into()))),
            });
            self.by_id[id].get_or_init(|| route).clone()
        };
        by_name.entry(name.clone()).or_insert_with(add).clone()
    }
}
