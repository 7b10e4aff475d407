//! Every series, and where its value comes from.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use crate::backend::Health;
use crate::core::{Mode, Outcome};
use crate::engine::Engine;
use crate::guard::Reason;
use crate::modes::{MismatchCause, Modes};
use crate::route::Route;

/// A metric's name and description.
type Metric = (&'static str, &'static str);

type Label = (&'static str, Arc<str>);

pub(super) const LOAD_DURATION: Metric =
    ("cache_layer_load_duration_seconds", "How long loads took, without their wait for a permit");

pub(crate) type Samples = BTreeMap<(Metric, Vec<Label>), Amount>;

#[derive(Clone, Copy)]
pub(crate) enum Amount {
    /// A counter's.
    Total(u64),
    /// A gauge's.
    Level(f64),
}

struct Round {
    cache: Option<Label>,
    samples: Samples,
}

impl Round {
    /// Followers of two databases may have slots of one name. Their counts add up, and the worse level shows.
    fn add(&mut self, metric: Metric, labels: &[Label], amount: Amount) {
        let cache = self.cache.iter().filter(|_| matches!(amount, Amount::Level(_)));
        let labels = labels.iter().chain(cache).cloned().collect();
        let merge = |known: &mut Amount| match (known, amount) {
            (Amount::Total(known), Amount::Total(total)) => *known += total,
            (Amount::Level(known), Amount::Level(level)) => *known = known.max(level),
            _ => {}
        };
        self.samples.entry((metric, labels)).and_modify(merge).or_insert(amount);
    }
}

/// Adds a sample for each line of `name "description" = amount;`.
macro_rules! add {
    ($round:ident, $labels:expr; $($name:ident $text:literal = $amount:expr;)*) => {$(
        $round.add((concat!("cache_layer_", stringify!($name)), $text), &$labels, $amount);
    )*};
}

/// Zeroes too, since a series that begins with its first burst shows no increase for it.
pub(super) fn sample(engine: &Engine, modes: &Modes, name: &Arc<str>) -> Samples {
    // To Prometheus, an empty label is an absent one.
    let cache = (!name.is_empty()).then(|| ("cache", name.clone()));
    let mut round = Round { cache, samples: Samples::new() };
    of_cache(&mut round, engine);
    engine.routes.iter().for_each(|route| of_route(&mut round, route, modes));
    round.samples
}

fn label(key: &'static str, value: impl Into<Arc<str>>) -> Label {
    (key, value.into())
}

fn flag(is_so: bool) -> Amount {
    Amount::Level(is_so.into())
}

fn of_cache(round: &mut Round, engine: &Engine) {
    use Amount::{Level, Total};
    let usage = engine.limit.usage();
    add! { round, [];
        origin_running "Loads and reads that hold a permit" = Level(usage.running as f64);
        entries "Entries in memory" = Level(engine.store.len() as f64);
        memory_bytes "How much of the memory budget is in use" = Level(engine.store.weight() as f64);
        memory_limit_bytes "The memory budget" = Level(engine.settings.memory as f64);
        evictions_total "Entries evicted to make room" = Total(engine.store.evictions());
    }
    if usage.permits != usize::MAX {
        add! { round, []; origin_limit "The origin limit now in force" = Level(usage.permits as f64); }
    }
    for reason in Reason::ALL {
        add! { round, [label("reason", reason.name())];
            origin_limit_reason "1 for why the limit has its value" = flag(reason == usage.reason);
        }
    }
    for (source, total) in engine.purge_log.counts.iter() {
        add! { round, [label("source", source)]; purges_total "Tags purged" = Total(total); }
    }
    if let Some(fleet) = &engine.fleet {
        add! { round, [];
            second_tier_up "1 while the backend is in use" = flag(fleet.health() == Health::Up);
            second_tier_errors_total "Calls to the backend that failed" = Total(fleet.errors());
            second_tier_refusals_total "Calls that it turned down" = Total(fleet.refusals.load(Relaxed));
            lost_leases_total "Leases that vanished from it" = Total(fleet.lost_leases.load(Relaxed));
            queued_purges "Purges that have yet to reach it" = Level(fleet.undelivered() as f64);
        }
        if let Some(is_up) = fleet.has_locks() {
            add! { round, []; lock_service_up "1 while ZooKeeper is in use" = flag(is_up); }
        }
    }
    for it in engine.purge_log.followers() {
        let (lag, retained) = (it.lag(engine.clock.now()), it.retained_bytes.load(Relaxed));
        add! { round, [label("slot", it.name.clone())];
            follower_lag_seconds "The age of the oldest unpurged commit" = Level(lag.as_secs_f64());
            follower_retained_bytes "The log that the slot keeps" = Level(retained as f64);
            follower_reading "1 while this node reads the slot" = flag(it.is_reading.load(Relaxed));
            follower_faults "Faults in the followed tables" = Level(it.faults.load(Relaxed) as f64);
            follower_rows_total "Changed rows that this node has read" = Total(it.rows.load(Relaxed));
            follower_full_purges_total "Purges of a whole template" = Total(it.full_purges.load(Relaxed));
        }
    }
}

fn of_route(round: &mut Round, route: &Route, modes: &Modes) {
    use Amount::{Level, Total};
    let (name, verdict) = (label("route", route.name.clone()), modes.verdict(route));
    let unguarded = modes.routes.of(route).unguarded.load(Relaxed);
    for &it in Outcome::ALL {
        add! { round, [name.clone(), label("outcome", it.kind()), label("reason", it.reason())];
            requests_total "Requests, each with one outcome" = Total(route.total(it));
        }
    }
    for mode in [Mode::Off, Mode::Shadow, Mode::On] {
        add! { round, [name.clone(), label("mode", mode.to_string())];
            mode "1 for the mode that the route is in" = flag(mode == modes.mode_of(route));
        }
    }
    for (result, count) in [
        ("match", verdict.matches),
        ("missing-purge", verdict.mismatches(MismatchCause::MissingPurge)),
        ("leak", verdict.mismatches(MismatchCause::Leak)),
        ("noise", verdict.mismatches(MismatchCause::Noise)),
        ("wrong-value", verdict.wrong_values),
        ("skipped", verdict.skipped()),
    ] {
        add! { round, [name.clone(), label("result", result)];
            comparisons_total "Comparisons of an entry with the origin" = Total(count);
        }
    }
    let labels = [name];
    add! { round, labels;
        loads_total "Loads that have ended" = Total(route.loads.load(Relaxed));
        failed_loads_total "Loads that failed or timed out" = Total(route.failed_loads.load(Relaxed));
        expiry_waits_total "Requests that waited at expiry" = Total(route.expiry_waits.load(Relaxed));
        breaker_open "1 while the route's breaker is open" = flag(route.guard.is_open());
        origin_queued "Loads and reads that wait for a permit" = Level(route.guard.queued() as f64);
        origin_unguarded "Reads that run while the route is not on" = Level(unguarded as f64);
        shadow_reads_total "Reads judged in shadow mode" = Total(verdict.shadow_reads);
        shadow_hits_total "Those that the cache would have answered" = Total(verdict.shadow_hits);
    }
}
