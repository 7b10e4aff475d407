//! Publishing the counts through the `metrics` facade. A task does it once a second, so a hit pays
//! nothing for it.

mod modes;
mod name;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use foldhash::HashMap;
use metrics::{Key, Label};

use self::name::Name;
use super::Engine;
use super::recorder::{Metric, Sink, with_sink};
use super::route::Route;
use crate::backend::Health;
use crate::core::Outcome;
use crate::origin::Reason;

const EVERY: Duration = Duration::from_secs(1);

/// After this many rounds, a recorder that is still missing is not merely late.
const PATIENCE: u64 = 60;

const REQUESTS: Metric = ("cache_layer_requests_total", "Requests, each with one outcome");
const LOADS: Metric = ("cache_layer_loads_total", "Calls to the origin that have ended");
const FAILED_LOADS: Metric = ("cache_layer_failed_loads_total", "Loads that failed or timed out");
const EXPIRY_WAITS: Metric =
    ("cache_layer_expiry_waits_total", "Requests that waited for a load of an expired entry");
const BREAKER: Metric = ("cache_layer_breaker_open", "1 while the route's breaker is open");
const QUEUED: Metric = ("cache_layer_origin_queued", "Loads and reads that wait for a permit");
const RUNNING: Metric = ("cache_layer_origin_running", "Loads and reads that hold a permit");
const LIMIT: Metric = ("cache_layer_origin_limit", "The origin limit now in force");
const LIMIT_REASON: Metric =
    ("cache_layer_origin_limit_reason", "1 for the reason why the origin limit has its value");
const ENTRIES: Metric = ("cache_layer_entries", "Entries in memory");
const BYTES: Metric = ("cache_layer_memory_bytes", "How much of the memory budget is in use");
const BUDGET: Metric = ("cache_layer_memory_limit_bytes", "The memory budget");
const EVICTIONS: Metric = ("cache_layer_evictions_total", "Entries evicted to make room");
const TIER_UP: Metric = ("cache_layer_second_tier_up", "1 while the second tier is in use");
const TIER_ERRORS: Metric =
    ("cache_layer_second_tier_errors_total", "Calls to the second tier that failed");
const LOCKS_UP: Metric = ("cache_layer_lock_service_up", "1 while ZooKeeper is in use");
const PURGED: Metric = ("cache_layer_purges_total", "Tags purged, by what asked for it");
const TIER_REFUSALS: Metric =
    ("cache_layer_second_tier_refusals_total", "Calls that it turned down, as when it is full");
const LOST_LEASES: Metric =
    ("cache_layer_lost_leases_total", "Leases that vanished, as when a full server evicts them");
const PURGES: Metric =
    ("cache_layer_queued_purges", "Purges that have yet to reach the second tier");
const FOLLOWER_LAG: Metric =
    ("cache_layer_follower_lag_seconds", "The age of the oldest commit that may be unpurged here");
const SLOT_BYTES: Metric =
    ("cache_layer_follower_retained_bytes", "The log that the slot keeps on the database's disk");
const READING: Metric = ("cache_layer_follower_reading", "1 while this node reads the slot");
const FOLLOWED_ROWS: Metric = ("cache_layer_follower_rows_total", "Changed rows that it has read");
const FULL_PURGES: Metric =
    ("cache_layer_follower_full_purges_total", "Purges of every tag that fits a template");
const FOLLOWER_FAULTS: Metric =
    ("cache_layer_follower_faults", "Faults that have arisen in the followed tables");

/// Runs until the cache stops, and publishes once more then.
pub(super) async fn keep_publishing(engine: Arc<Engine>) {
    let mut sent = Sent::default();
    while !engine.aborting.is_cancelled() {
        sent.publish(&engine);
        let _ = tokio::time::timeout(EVERY, engine.aborting.cancelled()).await;
    }
    sent.publish(&engine);
}

/// What one recorder has been told. Counters go out as increments, so those of several caches add up.
#[derive(Default)]
struct Sent {
    /// The recorder's address. One that is installed late is told of all that it missed.
    recorder: usize,
    name: Option<Name>,
    rounds: u64,
    /// How many routes have had all their series published.
    routes: u16,
    totals: HashMap<Key, u64>,
}

impl Sent {
    fn publish(&mut self, engine: &Engine) {
        with_sink(|sink| {
            if self.recorder != sink.address() {
                *self = Self { recorder: sink.address(), ..Self::default() };
                sink.describe_loads();
            }
            self.rounds += 1;
            if self.rounds == PATIENCE && sink.seems_unset() {
                tracing::warn!(
                    "the cache's metrics seem to go nowhere: install a recorder of `metrics` 0.24 or \
                     0.25, since one of another version is not seen"
                );
            }
            let name = &engine.settings.name;
            let cache = self.name.get_or_insert_with(|| Name::claim(self.recorder, name)).label();
            let mut round =
                Round { sink, cache, routes: &mut self.routes, totals: &mut self.totals };
            round.cache(engine);
            engine.routes.iter().for_each(|route| round.route(route));
            round.modes(engine);
        });
    }
}

struct Round<'a> {
    sink: &'a dyn Sink,
    cache: Option<Label>,
    routes: &'a mut u16,
    totals: &'a mut HashMap<Key, u64>,
}

impl Round<'_> {
    fn cache(&mut self, engine: &Engine) {
        let usage = engine.limit.usage();
        self.gauge(RUNNING, &[], usage.running as f64);
        if usage.permits != usize::MAX {
            self.gauge(LIMIT, &[], usage.permits as f64);
        }
        for reason in Reason::ALL {
            let label = Label::new("reason", reason.name());
            self.gauge(LIMIT_REASON, &[label], (reason == usage.reason).into());
        }
        self.gauge(ENTRIES, &[], engine.store.len() as f64);
        self.gauge(BYTES, &[], engine.store.weight() as f64);
        self.gauge(BUDGET, &[], engine.settings.memory as f64);
        self.counter(EVICTIONS, &[], engine.store.evictions());
        for (source, total) in engine.purge_log.counts.iter() {
            self.counter(PURGED, &[Label::new("source", source)], total);
        }
        if let Some(fleet) = &engine.fleet {
            self.gauge(TIER_UP, &[], (fleet.health() == Health::Up).into());
            self.gauge(PURGES, &[], fleet.undelivered() as f64);
            self.counter(TIER_ERRORS, &[], fleet.errors());
            if let Some(is_up) = fleet.has_locks() {
                self.gauge(LOCKS_UP, &[], is_up.into());
            }
            self.counter(TIER_REFUSALS, &[], fleet.refusals.load(Relaxed));
            self.counter(LOST_LEASES, &[], fleet.lost_leases.load(Relaxed));
        }
        for followed in engine.purge_log.followers() {
            let slot = &[Label::new("slot", followed.name.clone())];
            self.gauge(FOLLOWER_LAG, slot, followed.lag(engine.clock.now()).as_secs_f64());
            self.gauge(SLOT_BYTES, slot, followed.retained_bytes.load(Relaxed) as f64);
            self.gauge(READING, slot, followed.is_reading.load(Relaxed).into());
            self.gauge(FOLLOWER_FAULTS, slot, followed.faults.load(Relaxed) as f64);
            self.counter(FOLLOWED_ROWS, slot, followed.rows.load(Relaxed));
            self.counter(FULL_PURGES, slot, followed.full_purges.load(Relaxed));
        }
    }

    fn route(&mut self, route: &Route) {
        let name = Label::new("route", route.name.clone());
        // A series that begins with its first burst shows no increase for it.
        let is_new = route.id >= *self.routes;
        *self.routes = (*self.routes).max(route.id + 1);
        for &outcome in Outcome::ALL {
            let total = route.total(outcome);
            if total > 0 || is_new {
                let kind = Label::new("outcome", outcome.kind());
                let reason = Label::new("reason", outcome.reason());
                self.counter(REQUESTS, &[name.clone(), kind, reason], total);
            }
        }
        let labels = &[name];
        self.counter(LOADS, labels, route.loads.load(Relaxed));
        self.counter(FAILED_LOADS, labels, route.failed_loads.load(Relaxed));
        self.counter(EXPIRY_WAITS, labels, route.expiry_waits.load(Relaxed));
        self.gauge(BREAKER, labels, route.guard.is_open().into());
        self.gauge(QUEUED, labels, route.guard.queued() as f64);
    }

    fn counter(&mut self, metric: Metric, labels: &[Label], total: u64) {
        let key = Key::from_parts(metric.0, labels.iter());
        let before = self.totals.insert(key.clone(), total);
        if before.is_none() {
            self.sink.describe_counter(metric);
        }
        self.sink.increment(&key, total - before.unwrap_or(0));
    }

    fn gauge(&mut self, metric: Metric, labels: &[Label], value: f64) {
        let labels = Vec::from_iter(labels.iter().chain(&self.cache).cloned());
        let key = Key::from_parts(metric.0, labels);
        self.sink.set(&key, value);
        if self.totals.insert(key, 0).is_none() {
            self.sink.describe_gauge(metric);
        }
    }
}
