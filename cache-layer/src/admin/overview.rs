//! What the page shows each second.

use serde::Serialize;

use super::advice::{self, Advice};
use super::modes::Modes;
use super::{Action, Admin};
use crate::core::{Millis, Tag};
use crate::{Cache, RouteStats, Stats};

#[derive(Serialize)]
pub(super) struct Overview {
    /// Differs between processes, so that the page notices a restart.
    node: String,
    uptime_ms: Millis,
    memory_limit: usize,
    /// The calls that run under a route's own limit, and so outside the cache's.
    running_apart: usize,
    stats: Stats,
    /// One for each of the routes in `stats`.
    savings: Vec<Saving>,
    advice: Vec<Advice>,
    modes: Modes,
    #[cfg(all(feature = "sqlx", unix))]
    tracked: Vec<crate::TrackedRoute>,
    actions: Vec<Action>,
}

#[derive(Serialize)]
struct Saving {
    requests: u64,
    /// The requests that were answered from an entry, with no wait for the origin.
    hits: u64,
    /// The calls to the origin: loads, and the requests that went round the cache.
    origin_calls: u64,
    /// The loads that were spared, at the route's median load time.
    saved_seconds: f64,
}

impl Overview {
    pub(super) fn of(Admin { cache, actions, .. }: &Admin) -> Self {
        let (engine, stats) = (cache.engine(), cache.stats());
        Self {
            node: Tag::derive("node", &[&engine.settings.seed.to_le_bytes()]).cdn_key(),
            uptime_ms: engine.clock.now(),
            memory_limit: engine.settings.memory,
            running_apart: engine.routes.iter().map(|route| route.guard.running_apart()).sum(),
            savings: stats.routes().iter().map(|route| Saving::of(cache, route)).collect(),
            advice: advice::give(cache, &stats),
            modes: Modes::of(cache, &stats),
            #[cfg(all(feature = "sqlx", unix))]
            tracked: cache.tracked(),
            actions: actions.clone(),
            stats,
        }
    }
}

impl Saving {
    fn of(cache: &Cache, route: &RouteStats) -> Self {
        let hits = route.count("hit") + route.count("stale");
        let answered = hits + route.count("coalesced") + route.count("miss");
        let spared = answered.saturating_sub(route.loads().saturating_sub(route.passed));
        Self {
            requests: route.requests(),
            hits,
            origin_calls: route.loads() + route.bypassed,
            saved_seconds: spared as f64 * advice::Route::of(cache, route).load.as_secs_f64(),
        }
    }
}
