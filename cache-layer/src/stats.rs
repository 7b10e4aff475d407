//! A snapshot of the cache's counts.

#[cfg(feature = "postgres")]
mod follower;

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use serde::Serialize;

#[cfg(feature = "postgres")]
pub use self::follower::FollowerStats;
use crate::Cache;
use crate::backend::Health;
use crate::core::{Mode, Outcome};
use crate::modes::{Modes, Verification};
use crate::route::Route;

/// The state of a cache, and what it has done since it was built.
///
/// Its serialized form has a few more figures. It is for logs and people, and may change.
#[derive(Clone, Debug, Serialize)]
pub struct Stats {
    entries: usize,
    bytes: u64,
    evictions: u64,
    origin_limit: Option<usize>,
    origin_limit_reason: &'static str,
    running: usize,
    queued: usize,
    second_tier_up: Option<bool>,
    second_tier_errors: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    lock_service_up: Option<bool>,
    queued_purges: usize,
    #[cfg(feature = "postgres")]
    followers: Vec<FollowerStats>,
    purges: BTreeMap<&'static str, u64>,
    routes: Vec<RouteStats>,
}

/// The counts of one route. Every request has exactly one outcome.
#[derive(Clone, Debug, Serialize)]
pub struct RouteStats {
    name: String,
    outcomes: Vec<Count>,
    loads: u64,
    failed_loads: u64,
    load_seconds: f64,
    pub(crate) expiry_waits: u64,
    /// Of the loads, the reads that passed because the route was not on.
    pub(crate) passed: u64,
    /// The calls to the origin that were not loads.
    pub(crate) bypassed: u64,
    /// Of those that are running, the ones that hold no permit.
    unguarded: usize,
    breaker_open: bool,
    running: usize,
    mode: Mode,
    verification: Verification,
    queued: usize,
}

#[derive(Clone, Debug, Serialize)]
struct Count {
    outcome: &'static str,
    reason: &'static str,
    requests: u64,
}

impl Cache {
    /// Takes a snapshot of the counts.
    pub fn stats(&self) -> Stats {
        Stats::of(self)
    }
}

impl Stats {
    fn of(cache: &Cache) -> Self {
        let (engine, modes) = (cache.engine(), cache.modes());
        let (usage, fleet) = (engine.limit.usage(), engine.fleet.as_ref());
        Self {
            entries: engine.store.len(),
            bytes: engine.store.weight(),
            evictions: engine.store.evictions(),
            origin_limit: Some(usage.permits).filter(|&permits| permits != usize::MAX),
            origin_limit_reason: usage.reason.name(),
            running: usage.running,
            queued: usage.queued,
            second_tier_up: fleet.map(|fleet| fleet.health() == Health::Up),
            second_tier_errors: fleet.map_or(0, |fleet| fleet.errors()),
            lock_service_up: fleet.and_then(|fleet| fleet.has_locks()),
            queued_purges: fleet.map_or(0, |fleet| fleet.undelivered()),
            #[cfg(feature = "postgres")]
            followers: FollowerStats::all(engine),
            purges: engine.purge_log.counts.iter().filter(|(_, count)| *count > 0).collect(),
            routes: engine.routes.iter().map(|route| RouteStats::of(modes, route)).collect(),
        }
    }

    /// The routes, in the order of their first request.
    pub fn routes(&self) -> &[RouteStats] {
        &self.routes
    }

    /// The route with this [name](crate::Policy::name), once it has had a request.
    pub fn route(&self, name: &str) -> Option<&RouteStats> {
        self.routes.iter().find(|route| route.name == name)
    }

    /// The [followers](Cache::follow_postgres), in the order that they were started.
    #[cfg(feature = "postgres")]
    pub fn followers(&self) -> &[FollowerStats] {
        &self.followers
    }

    /// The entries in memory, including expired and purged ones that have yet to be evicted.
    pub fn entries(&self) -> usize {
        self.entries
    }

    /// How much of the memory budget is in use.
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// The entries that were evicted to make room.
    pub fn evictions(&self) -> u64 {
        self.evictions
    }

    /// The origin limit now in force, which under a fleet-wide limit is this node's share.
    pub fn origin_limit(&self) -> Option<usize> {
        self.origin_limit
    }

    /// Why the origin limit has its present value. One that adapts is `initial` at first, and then on
    /// `trial`, raised for `throughput`, lowered for `latency`, cut after `timeouts`, or `idle`. Others
    /// are `fixed`, or this node's share of the `fleet`'s.
    pub fn origin_limit_reason(&self) -> &'static str {
        self.origin_limit_reason
    }

    /// The loads and bypassed reads that hold a permit of the cache's origin limit, including those
    /// that have timed out and still run.
    pub fn running(&self) -> usize {
        self.running
    }

    /// Those that wait for one.
    pub fn queued(&self) -> usize {
        self.queued
    }

    /// Whether the backend is in use right now. `None` if the cache has none.
    pub fn second_tier_up(&self) -> Option<bool> {
        self.second_tier_up
    }

    /// Whether loads are taking their locks from ZooKeeper. `None` if the cache was built without it.
    pub fn lock_service_up(&self) -> Option<bool> {
        self.lock_service_up
    }

    /// The calls to the backend that failed, including probes.
    pub fn second_tier_errors(&self) -> u64 {
        self.second_tier_errors
    }

    /// The purges that have yet to reach the backend.
    pub fn queued_purges(&self) -> usize {
        self.queued_purges
    }

    /// Each source that has purged, and how many tags: the `application`, an `attribute`, a `write`
    /// through the layer, `set`, the `admin` router, the `database`'s log, `verification`, a change of
    /// `mode`, or other nodes of the `fleet`. Later releases may add sources.
    pub fn purges(&self) -> impl Iterator<Item = (&'static str, u64)> {
        self.purges.iter().map(|(source, count)| (*source, *count))
    }
}

impl RouteStats {
    fn of(modes: &Modes, route: &Route) -> Self {
        let count = |&outcome: &Outcome| Count {
            outcome: outcome.kind(),
            reason: outcome.reason(),
            requests: route.total(outcome),
        };
        let calls = modes.routes.of(route);
        let unguarded = calls.unguarded.load(Relaxed);
        Self {
            name: route.name.to_string(),
            passed: calls.passed.load(Relaxed),
            bypassed: calls.bypassed.load(Relaxed),
            unguarded,
            outcomes: Outcome::ALL.iter().map(count).filter(|count| count.requests > 0).collect(),
            loads: route.loads.load(Relaxed),
            failed_loads: route.failed_loads.load(Relaxed),
            load_seconds: route.load_micros.load(Relaxed) as f64 / 1e6,
            expiry_waits: route.expiry_waits.load(Relaxed),
            mode: modes.mode_of(route),
            verification: modes.verdict(route),
            breaker_open: route.guard.is_open(),
            running: route.guard.running() + unguarded,
            queued: route.guard.queued(),
        }
    }

    /// The route's [name](crate::Policy::name).
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The mode that the route is in: the lesser of its own and the cache's.
    pub fn mode(&self) -> Mode {
        self.mode
    }

    /// What verification and shadow mode have found.
    pub fn verification(&self) -> &Verification {
        &self.verification
    }

    /// All requests that have ended.
    pub fn requests(&self) -> u64 {
        self.outcomes.iter().map(|count| count.requests).sum()
    }

    /// Each outcome that has occurred, as `(outcome, reason, requests)`. An outcome is the name of an
    /// [`OutcomeKind`](crate::OutcomeKind) in lower case, or `cancelled` if the caller left. Later
    /// releases may add outcomes and reasons.
    pub fn outcomes(&self) -> impl Iterator<Item = (&'static str, &'static str, u64)> {
        self.outcomes.iter().map(|count| (count.outcome, count.reason, count.requests))
    }

    /// The requests with one of the [`outcomes`](Self::outcomes), whatever the reason.
    pub fn count(&self, outcome: &str) -> u64 {
        self.outcomes
            .iter()
            .filter(|count| count.outcome == outcome)
            .map(|count| count.requests)
            .sum()
    }

    /// The loads that have ended, in the foreground or the background. While the route is not on, each
    /// of its reads is one.
    pub fn loads(&self) -> u64 {
        self.loads
    }

    /// Those of the [`loads`](Self::loads) that failed.
    pub fn failed_loads(&self) -> u64 {
        self.failed_loads
    }

    /// The time that all [`loads`](Self::loads) took together.
    pub fn load_time(&self) -> Duration {
        Duration::from_secs_f64(self.load_seconds)
    }

    /// Whether the route's circuit breaker is open. On a quiet route that ends 30 s after the last
    /// failure, provided that the next call would be let through.
    pub fn breaker_open(&self) -> bool {
        self.breaker_open
    }

    /// The route's loads and bypassed reads that are running, in any mode.
    pub fn running(&self) -> usize {
        self.running
    }

    /// The route's loads and bypassed reads that wait for a permit.
    pub fn queued(&self) -> usize {
        self.queued
    }
}
