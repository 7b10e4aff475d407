//! The engine under every way in. It works on a key, a [`Loader`] and an opaque value, and knows no
//! HTTP.
//!
//! A miss goes from `lookup` to `waiter`, which joins a flight. The flight's `leader` asks the fleet,
//! makes its `call` to the origin, and hands the result to `commit`.

mod bubble;
mod call;
mod cancel;
mod catch_up;
mod commit;
mod context;
mod leader;
mod loader;
mod lookup;
#[cfg(feature = "metrics")]
mod metrics;
mod mode;
#[cfg_attr(not(feature = "admin"), allow(dead_code))]
mod notes;
mod purge;
mod purge_hook;
#[cfg(feature = "metrics")]
mod recorder;
mod refresh;
mod revise;
mod route;
mod set;
mod single_flight;
mod sweep;
mod verify;
mod waiter;
mod write;

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Once, OnceLock};
use std::time::Duration;

use futures_util::FutureExt;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub(crate) use self::context::TaskLocals;
pub(crate) use self::loader::{
    Ahead, Load, LoadContext, LoadResult, LoadedEntry, Loader, Marker, NewEntry, Partial, Rules,
};
pub(crate) use self::mode::Watched;
pub(crate) use self::notes::Notes;
pub use self::purge_hook::CdnPurge;
pub(crate) use self::purge_hook::PurgeHook;
use self::route::Routes;
pub(crate) use self::route::{OutcomeGuard, Route};
use self::single_flight::Flights;
pub(crate) use self::verify::{
    Asking, Counts, KeptCaller, Replay, Shadowed, Subject, Trace, VerifyConfig,
};
pub(crate) use self::waiter::{Caller, Waiter};
use crate::backend::{Backend, BackendConfig, Fleet};
use crate::core::{Clock, Millis, Mode, Switches};
use crate::origin::{BreakerConfig, History, Limit, LimitConfig, Queue};
use crate::purge::PurgeLog;
use crate::store::Memory;

/// How long `shutdown` waits for loads that have no timeout of their own.
const SHUTDOWN_DEADLINE: Duration = Duration::from_secs(10);

#[derive(Clone, Debug)]
pub(crate) struct Settings {
    /// For the `cache` label of its gauges.
    #[cfg(feature = "metrics")]
    pub(crate) name: Box<str>,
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
    pub(crate) purge_hook: Option<PurgeHook>,
    pub(crate) mode: Mode,
    pub(crate) verify: VerifyConfig,
    pub(crate) outcome_extension: bool,
    /// Ids, jitter and hashing follow it. It must differ between nodes.
    pub(crate) seed: u64,
}

impl Settings {
    /// The breaker of a route with these rules, if it has one.
    pub(crate) fn breaker(&self, rules: &Rules) -> Option<BreakerConfig> {
        rules.breaker.unwrap_or(self.has_breaker).then(|| BreakerConfig {
            window: rules.breaker_window.map_or(self.breaker.window, usize::from),
            cooldown: rules.breaker_cooldown.map_or(self.breaker.cooldown, |wait| wait.get()),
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
    pub(crate) switches: Arc<Switches>,
    pub(crate) verifier: verify::Verifier,
    /// Set once there is an admin router.
    pub(crate) notes: OnceLock<Arc<Notes>>,
    history: Arc<History>,
    flights: Flights,
    sets: set::Sets,
    refresh_queue: refresh::RefreshQueue,
    hook_queue: purge_hook::HookQueue,
    /// Locked by the task that sweeps the store.
    sweeper: Arc<tokio::sync::Mutex<()>>,
    /// A permit for each write that may run without its caller.
    detached_writes: Arc<Semaphore>,
    /// The callers who could not check for purges.
    behind: catch_up::Behind,
    ids: AtomicU64,
    started: Once,
    tasks: TaskTracker,
    supervisor: TaskTracker,
    /// Ends background work.
    stopping: CancellationToken,
    /// Ends the loads that are running.
    aborting: CancellationToken,
}

impl Engine {
    pub(crate) fn new(
        mut settings: Settings,
        tier: Option<(Box<dyn Backend>, BackendConfig)>,
    ) -> Arc<Self> {
        let (clock, purge_log) = (Clock::start(), Arc::<PurgeLog>::default());
        // Under a fleet-wide budget, a node has no permits until it is given its share.
        let limit = Limit::new(settings.limit, settings.queue, clock);
        if tier.as_ref().is_some_and(|(_, terms)| terms.budget.is_some()) {
            limit.set_share(0);
        }
        settings.task_locals.add(&crate::origin::OUTSIDE);
        settings.task_locals.add(&catch_up::BEHIND);
        let fleet = tier.map(|(remote, terms)| {
            Arc::new(Fleet::new(remote, terms, clock, purge_log.clone(), mix(settings.seed)))
        });
        let switches = fleet.as_ref().map(|fleet| fleet.switches.clone()).unwrap_or_default();
        let verifies = settings.verify.share > 0.0 || settings.verify.every_hit;
        if settings.mode != Mode::On || verifies || settings.outcome_extension {
            switches.never_rest();
        }
        let engine = Arc::new(Self {
            clock,
            store: Memory::new(settings.memory, settings.max_body, settings.seed),
            fleet,
            switches,
            verifier: verify::Verifier::new(settings.verify),
            purge_log,
            limit,
            routes: Routes::new(),
            notes: OnceLock::new(),
            history: Arc::default(),
            flights: Flights::default(),
            sets: set::Sets::default(),
            refresh_queue: refresh::RefreshQueue::default(),
            hook_queue: purge_hook::HookQueue::default(),
            sweeper: Arc::default(),
            detached_writes: Semaphore::new(write::MAX_DETACHED).into(),
            behind: catch_up::Behind::default(),
            ids: mix(!settings.seed).into(),
            started: Once::new(),
            tasks: TaskTracker::new(),
            supervisor: TaskTracker::new(),
            stopping: CancellationToken::new(),
            aborting: CancellationToken::new(),
            settings,
        });
        engine.purge_log.set_owner(Arc::<Self>::downgrade(&engine));
        engine.start();
        engine
    }

    /// Starts the background work. A cache built outside a runtime starts on its first use.
    pub(crate) fn start(self: &Arc<Self>) {
        self.start_fleet();
        self.start_hook();
        if self.started.is_completed() || tokio::runtime::Handle::try_current().is_err() {
            return;
        }
        self.started.call_once(|| {
            #[cfg(feature = "metrics")]
            self.supervisor.spawn(metrics::keep_publishing(self.clone()));
        });
    }

    /// Runs `work` until it ends or the cache stops.
    pub(crate) fn spawn_background(&self, work: impl Future<Output = ()> + Send + 'static) {
        let stopping = self.stopping.clone();
        self.tasks.spawn(async move {
            tokio::select! {
                biased;
                () = stopping.cancelled() => {}
                () = work => {}
            }
        });
    }

    /// Runs what `work` makes of the signal to stop. A shutdown waits for it as for a load.
    #[cfg(feature = "axum")]
    pub(crate) fn spawn_graceful<F>(&self, work: impl FnOnce(CancellationToken) -> F)
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let work = work(self.stopping.clone());
        self.tasks.spawn(self.aborting.clone().run_until_cancelled_owned(work));
    }

    /// Starts `task` unless it is running, which its `lock` tells.
    fn keep_running<F: Future<Output = ()> + Send + 'static>(
        self: &Arc<Self>,
        lock: &Arc<tokio::sync::Mutex<()>>,
        task: fn(Arc<Self>) -> F,
    ) {
        let Ok(running) = lock.clone().try_lock_owned() else { return };
        self.spawn_background(task(self.clone()).map(|()| drop(running)));
    }

    /// A random number that is not zero and that no other node will draw.
    pub(crate) fn next_id(&self) -> u64 {
        mix(self.ids.fetch_add(1, Relaxed)).max(1)
    }

    pub(crate) async fn shutdown(self: &Arc<Self>) {
        self.stopping.cancel();
        self.tasks.close();
        let deadline = self.settings.load_timeout.unwrap_or(SHUTDOWN_DEADLINE);
        let _ = tokio::time::timeout(deadline, self.tasks.wait()).await;
        self.aborting.cancel();
        // Loads that were cut short only have their leases left to release.
        let _ = tokio::time::timeout(deadline, self.tasks.wait()).await;
        self.start_hook();
        let _ = tokio::time::timeout(deadline, self.hook_queue.drained()).await;
        self.stop();
        self.supervisor.close();
        self.supervisor.wait().await;
    }

    /// Tells every task to end, without waiting for it.
    pub(crate) fn stop(&self) {
        self.stopping.cancel();
        self.aborting.cancel();
        self.refresh_queue.clear();
        self.hook_queue.close();
        self.verifier.forget_callers();
        if let Some(fleet) = &self.fleet {
            fleet.close();
        }
    }
}

fn mix(number: u64) -> u64 {
    xxhash_rust::xxh3::xxh3_64(&number.to_le_bytes())
}
