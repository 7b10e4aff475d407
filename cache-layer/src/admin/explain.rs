//! Why a URL is or is not cached. Nothing is sent to the origin to find out.

use std::cmp::Reverse;
use std::sync::Arc;

use http::Uri;
use serde::Serialize;

use super::hottest::{self, State, Summary};
use super::{purge, reasons};
use crate::Cache;
use crate::core::{Entry, Millis, Mode};

#[derive(Serialize)]
pub(super) struct Explanation {
    /// Whether some request for the URL would be answered from memory.
    cached: bool,
    verdict: String,
    /// What else is known, or may be the case.
    hint: Option<&'static str>,
    /// The freshest of its entries: one for each host, variant and user.
    entries: Vec<Summary>,
    entry_count: usize,
    last_uncached: Option<Uncached>,
}

/// The latest request for the URL that the cache did not answer or store.
#[derive(Serialize)]
struct Uncached {
    route: Arc<str>,
    outcome: &'static str,
    reason: &'static str,
    cause: &'static str,
    remedy: &'static str,
    age_ms: Millis,
}

impl Explanation {
    pub(super) async fn of(cache: &Cache, url: &Uri) -> Self {
        let (engine, tag) = (cache.engine(), crate::http::uri_tag(url));
        let freshest = |entry: &Entry| {
            let score = || (Reverse(State::of(engine, entry)), entry.total_hits());
            entry.tags.contains(&tag).then(score)
        };
        let (entries, entry_count) = hottest::rank(cache, freshest).await;
        let last_uncached = cache.notes().and_then(|notes| notes.latest(tag)).map(|note| {
            let (outcome, reason) = (note.outcome.kind(), note.outcome.reason());
            let (cause, remedy) = reasons::explain(reason);
            let age_ms = engine.clock.now() - note.at;
            Uncached { route: note.route, outcome, reason, cause, remedy, age_ms }
        });
        let best = entries.first().map(|entry| entry.state);
        let name = entries.first().and_then(|entry| entry.route.as_ref());
        let route = name.or(last_uncached.as_ref().map(|last| &last.route));
        let route = route.and_then(|name| engine.routes.named(name));
        let mode = route.map_or(cache.mode(), |route| cache.modes().mode_of(&route));
        let (is_on, mut hint) = (mode == Mode::On, None);
        let verdict = match (best, &last_uncached) {
            _ if !is_on => format!(
                "Not served from the cache, because {} is {}.",
                if mode == cache.mode() { "the whole cache" } else { "its route" },
                if mode == Mode::Off { "off" } else { "in shadow mode" },
            ),
            (Some(State::Fresh), _) => format!("Cached, and fresh{}.", audience(&entries)),
            (Some(State::Stale), _) => {
                format!("Cached, and served stale while it is refreshed{}.", audience(&entries))
            }
            (Some(State::Outdated), _) => {
                "Its entry is from before the policies were reloaded. The next request holds it \
                 to the new ones."
                    .into()
            }
            (Some(State::Expired), _) => "Not cached now: its entry has expired.".into(),
            (Some(State::Purged), _) => "Not cached now: its entry was purged.".into(),
            (None, Some(last)) => format!("Not cached, because {}.", last.cause),
            (None, None) => {
                hint = Some(purge::near_miss(cache, url).await.unwrap_or(unknown(cache)));
                "This node has no entry for it, and no record of a request for it.".into()
            }
        };
        let cached = is_on && matches!(best, Some(State::Fresh | State::Stale));
        Self { cached, verdict, hint, entries, entry_count, last_uncached }
    }
}

/// Whom the best entries serve, unless one of them serves everyone.
fn audience(entries: &[Summary]) -> String {
    let best = entries.iter().take_while(|entry| entry.state == entries[0].state);
    let limits: Option<Vec<_>> = best.map(|entry| entry.only_for).collect();
    let first = limits.and_then(|limits| limits.first().copied());
    first.map_or_else(String::new, |whom| format!(", but only for {whom}"))
}

/// The cache cannot see a request that never reaches it, so this gives no cause as certain.
fn unknown(cache: &Cache) -> &'static str {
    let (engine, modes) = (cache.engine(), cache.modes());
    if engine.routes.iter().any(|route| modes.mode_of(route) != Mode::On) {
        "Its route may be among those that are not on, or it was answered outside the cache layer."
    } else if !engine.store.has_lost_entries() {
        "If it was asked for here, it was answered outside the cache layer: by authentication that \
         refused it, say, or by a route that is not cached."
    } else {
        "If it was asked for here, its entry was evicted, or freed after it had expired or been \
         purged. Or it was answered outside the cache layer: by authentication that refused it, say, \
         or by a route that is not cached."
    }
}
