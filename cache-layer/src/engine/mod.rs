//! The engine under every way in. It works on a key, a [`Loader`] and an opaque value, and knows no
//! HTTP.
//!
//! A miss goes from `lookup` to a `waiter`, which joins a `flight`. The flight's `leader` claims the key
//! from the backend, makes its `call` to the origin, and commits the result.

mod ahead;
mod call;
mod flight;
mod leader;
mod load;
mod loader;
mod lookup;
mod observer;
mod purge;
mod refresh;
mod sweep;
mod tasks;
mod waiter;

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

pub(crate) use self::flight::{End, FlightGuard, LoadedEntry, Partial, supersede};
pub(crate) use self::leader::{Snapshot, commit, find};
pub(crate) use self::load::Load;
pub(crate) use self::loader::{LoadContext, LoadResult, Loader, Marker, NewEntry};
pub(crate) use self::observer::Observer;
pub(crate) use self::waiter::{Caller, Event, Waiter};
use crate::backend::{Backend, BackendConfig, Fleet};
use crate::core::{Chain, Clock, Millis, Rules};
use crate::guard::{BreakerConfig, Limit, LimitConfig, Queue, Spawners, TaskLocals};
use crate::purge::{BEHIND, Behind, PurgeLog};
use crate::route::{Route, Routes};
use crate::store::Memory;

#[derive(Clone, Debug)]
pub(crate) struct Settings {
    pub(crate) memory: usize,
    pub(crate) max_body: usize,
    pub(crate) beta: f64,
    pub(crate) jitter: f64,
    pub(crate) backoff: Millis,
    pub(crate) replica_lag: Millis,
    pub(crate) load_timeout: Option<Duration>,
    pub(crate) limit: LimitConfig,
    pub(crate) queue: Queue,
    pub(crate) has_breaker: bool,
    pub(crate) breaker: BreakerConfig,
    pub(crate) task_locals: TaskLocals,
    pub(crate) outcome_extension: bool,
    /// The application has named its version, so other builds may share its entries.
    #[cfg_attr(not(feature = "macros"), allow(dead_code))]
    pub(crate) is_versioned: bool,
    /// Ids, jitter and hashing follow it. It must differ between nodes.
    pub(crate) seed: u64,
}

impl Settings {
    /// The breaker of a route with these rules, if it has one.
    pub(crate) fn breaker(&self, rules: &Rules) -> Option<BreakerConfig> {
        rules.breaker.unwrap_or(self.has_breaker).then(|| BreakerConfig {
            window: rules.breaker_window.map_or(self.breaker.window, usize::from),
            cooldown: rules.breaker_cooldown.map_or(self.breaker.cooldown, |wait| wait.get()),
            source: rules.source,
        })
    }
}

pub(crate) struct Engine {
    pub(crate) settings: Settings,
    pub(crate) clock: Clock,
    pub(crate) purge_log: Arc<PurgeLog>,
    pub(crate) store: Memory,
    pub(crate) fleet: Option<Arc<Fleet>>,
    pub(crate) limit: Arc<Limit>,
    pub(crate) routes: Routes,
    pub(crate) observers: Chain<Arc<dyn Observer>>,
    pub(crate) tasks: tasks::Tasks,
    /// The callers who could not check for purges.
    pub(crate) behind: Behind,
    pub(crate) spawners: Spawners,
    flights: flight::Flights,
    refresh_queue: ahead::RefreshQueue,
    ids: AtomicU64,
}

impl Engine {
    /// Nothing runs until [`start`](Self::start).
    pub(crate) fn new(
        mut settings: Settings,
        backend: Option<(Box<dyn Backend>, BackendConfig)>,
    ) -> Arc<Self> {
        let (clock, purge_log) = (Clock::start(), Arc::<PurgeLog>::default());
        // Under a fleet-wide budget, a node has no permits until it is given its share.
        let limit = Limit::new(settings.limit, settings.queue, clock);
        if backend.as_ref().is_some_and(|(_, terms)| terms.budget.is_some()) {
            limit.set_share(0);
        }
        settings.task_locals.add_outside(limit.clone());
        settings.task_locals.add(&BEHIND);
        let fleet = backend.map(|(remote, terms)| {
            Arc::new(Fleet::new(remote, terms, clock, purge_log.clone(), mix(settings.seed)))
        });
        let engine = Arc::new(Self {
            clock,
            store: Memory::new(settings.memory, settings.max_body, settings.seed),
            fleet,
            purge_log,
            limit,
            routes: Routes::default(),
            observers: Chain::default(),
            tasks: tasks::Tasks::default(),
            spawners: Spawners::default(),
            flights: flight::Flights::default(),
            refresh_queue: ahead::RefreshQueue::default(),
            behind: Behind::default(),
            ids: mix(!settings.seed).into(),
            settings,
        });
        engine.purge_log.set_owner(Arc::<Self>::downgrade(&engine));
        engine
    }

    pub(crate) fn route(&self, name: &str) -> Arc<Route> {
        self.routes.get_or_add(name, self.clock, &self.limit)
    }

    /// Whether a feature has taken the load's route out of use.
    fn is_paused(&self, load: &Load) -> bool {
        self.observers.iter().any(|observer| observer.pauses(load))
    }

    /// A random number that is not zero and that no other node will draw.
    pub(crate) fn next_id(&self) -> u64 {
        mix(self.ids.fetch_add(1, Relaxed)).max(1)
    }
}

fn mix(number: u64) -> u64 {
    xxhash_rust::xxh3::xxh3_64(&number.to_le_bytes())
}
