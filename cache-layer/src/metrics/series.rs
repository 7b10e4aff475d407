//! Every series, and where its value comes from.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use crate::backend::Health;
use crate::core::{Mode, Outcome};
use crate::engine::{Engine, Route};
use crate::modes::{MismatchCause, Modes};
use crate::origin::Reason;

/// A metric's name and description.
type Metric = (&'static str, &'static str);

type Label = (&'static str, Arc<str>);

pub(super) const LOAD_DURATION: Metric =
    ("cache_layer_load_duration_seconds", "How long loads took, without their wait for a permit");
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
const MODE: Metric = ("cache_layer_mode", "1 for the mode that the route is in");
const COMPARISONS: Metric =
    ("cache_layer_comparisons_total", "Comparisons of an entry with the origin, by result");
const SHADOW_READS: Metric = ("cache_layer_shadow_reads_total", "Reads judged in shadow mode");
const SHADOW_HITS: Metric =
    ("cache_layer_shadow_hits_total", "Reads in shadow mode that the cache would have answered");

pub(crate) struct Sample {
    pub(super) metric: Metric,
    pub(super) labels: Vec<Label>,
    pub(super) amount: Amount,
}

pub(super) enum Amount {
    /// A counter's.
    Total(u64),
    /// A gauge's.
    Level(f64),
}

/// Zeroes too, since a series that begins with its first burst shows no increase for it.
pub(super) fn sample(engine: &Engine, modes: &Modes, name: &Arc<str>) -> Vec<Sample> {
    // To Prometheus, an empty label is an absent one.
    let cache = (!name.is_empty()).then(|| ("cache", name.clone()));
    let mut round = Round { cache, samples: Vec::new() };
    round.cache(engine);
    for route in engine.routes.iter() {
        round.route(route);
        round.modes(route, modes);
    }
    round.samples
}

fn label(key: &'static str, value: impl Into<Arc<str>>) -> Label {
    (key, value.into())
}

struct Round {
    cache: Option<Label>,
    samples: Vec<Sample>,
}

impl Round {
    fn cache(&mut self, engine: &Engine) {
        let usage = engine.limit.usage();
        self.gauge(RUNNING, &[], usage.running as f64);
        if usage.permits != usize::MAX {
            self.gauge(LIMIT, &[], usage.permits as f64);
        }
        for reason in Reason::ALL {
            let labels = [label("reason", reason.name())];
            self.gauge(LIMIT_REASON, &labels, (reason == usage.reason).into());
        }
        self.gauge(ENTRIES, &[], engine.store.len() as f64);
        self.gauge(BYTES, &[], engine.store.weight() as f64);
        self.gauge(BUDGET, &[], engine.settings.memory as f64);
        self.counter(EVICTIONS, &[], engine.store.evictions());
        for (source, total) in engine.purge_log.counts.iter() {
            self.counter(PURGED, &[label("source", source)], total);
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
            let slot = &[label("slot", followed.name.clone())];
            self.gauge(FOLLOWER_LAG, slot, followed.lag(engine.clock.now()).as_secs_f64());
            self.gauge(SLOT_BYTES, slot, followed.retained_bytes.load(Relaxed) as f64);
            self.gauge(READING, slot, followed.is_reading.load(Relaxed).into());
            self.gauge(FOLLOWER_FAULTS, slot, followed.faults.load(Relaxed) as f64);
            self.counter(FOLLOWED_ROWS, slot, followed.rows.load(Relaxed));
            self.counter(FULL_PURGES, slot, followed.full_purges.load(Relaxed));
        }
    }

    fn route(&mut self, route: &Route) {
        let name = label("route", route.name.clone());
        for &outcome in Outcome::ALL {
            let (kind, reason) =
                (label("outcome", outcome.kind()), label("reason", outcome.reason()));
            self.counter(REQUESTS, &[name.clone(), kind, reason], route.total(outcome));
        }
        let labels = &[name];
        self.counter(LOADS, labels, route.loads.load(Relaxed));
        self.counter(FAILED_LOADS, labels, route.failed_loads.load(Relaxed));
        self.counter(EXPIRY_WAITS, labels, route.expiry_waits.load(Relaxed));
        self.gauge(BREAKER, labels, route.guard.is_open().into());
        self.gauge(QUEUED, labels, route.guard.queued() as f64);
    }

    fn modes(&mut self, route: &Route, modes: &Modes) {
        let (name, verdict) = (label("route", route.name.clone()), modes.verdict(route));
        for mode in [Mode::Off, Mode::Shadow, Mode::On] {
            let labels = [name.clone(), label("mode", mode.to_string())];
            self.gauge(MODE, &labels, (mode == modes.mode_of(route)).into());
        }
        let causes = MismatchCause::ALL.map(|cause| (cause.name(), verdict.mismatches(cause)));
        let others = [("match", verdict.matches), ("skipped", verdict.skipped())];
        for (result, count) in causes.into_iter().chain(others) {
            self.counter(COMPARISONS, &[name.clone(), label("result", result)], count);
        }
        let labels = &[name];
        self.counter(SHADOW_READS, labels, verdict.shadow_reads());
        self.counter(SHADOW_HITS, labels, verdict.shadow_hits);
    }

    fn counter(&mut self, metric: Metric, labels: &[Label], total: u64) {
        self.samples.push(Sample { metric, labels: labels.into(), amount: Amount::Total(total) });
    }

    fn gauge(&mut self, metric: Metric, labels: &[Label], level: f64) {
        let labels = labels.iter().chain(&self.cache).cloned().collect();
        self.samples.push(Sample { metric, labels, amount: Amount::Level(level) });
    }
}
