//! Advice from what was measured: pure rules over a snapshot of the counts.

use std::time::Duration;

use serde::Serialize;

use super::reasons;
use crate::{Cache, MismatchCause, Mode, RouteStats, Stats};

/// Fewer requests than this say nothing about a route.
const ENOUGH: u64 = 20;

/// A load that is quicker than this is not worth a stale window.
const SLOW_LOAD: Duration = Duration::from_millis(20);

const CHECK_SPELLING: &str = "Check the spelling where they are purged, and where they are given.";

#[derive(Serialize)]
pub(super) struct Advice {
    level: Level,
    /// `None` for the cache as a whole.
    route: Option<String>,
    finding: String,
    remedy: &'static str,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
enum Level {
    /// Clients or the origin suffer from it.
    Alarm,
    Hint,
}

type Finding = Option<(Level, String, &'static str)>;

/// The most urgent first.
pub(super) fn give(cache: &Cache, stats: &Stats) -> Vec<Advice> {
    let mut all = Vec::new();
    let mut advise = |route: Option<&str>, finding: Finding| {
        let route = route.map(Into::into);
        all.extend(finding.map(|(level, finding, remedy)| Advice {
            level,
            route,
            finding,
            remedy,
        }));
    };
    let is_off = cache.mode() == Mode::Off;
    advise(None, is_off.then(|| switched_off(Level::Alarm, "The cache")));
    advise(None, backend_is_away(stats));
    #[cfg(feature = "postgres")]
    stats.followers().iter().for_each(|follower| advise(None, follower_fails(follower)));
    advise(None, memory_is_short(stats));
    for stats in stats.routes() {
        let (route, name) = (Route::of(cache, stats), Some(stats.name()));
        advise(name, is_wrong(&route).or_else(|| is_noisy(&route)));
        let rules: &[fn(&Route<'_>) -> Finding] = match stats.mode() {
            Mode::Off if is_off => &[],
            Mode::Off => &[|_| Some(switched_off(Level::Hint, "It"))],
            Mode::Shadow => &[is_ready],
            Mode::On => &[
                breaker_is_open,
                clients_wait,
                goes_uncached,
                is_turned_away,
                clients_give_up,
                rarely_hits,
            ],
        };
        rules.iter().for_each(|rule| advise(name, rule(&route)));
    }
    // A cache that is off stores nothing that a purge could match.
    if !is_off {
        purges_miss(cache, stats).into_iter().for_each(|finding| advise(None, finding));
    }
    all.sort_by_key(|advice| advice.level);
    all
}

/// What a route did while it was on.
pub(super) struct Route<'a> {
    stats: &'a RouteStats,
    requests: u64,
    /// The median.
    pub(super) load: Duration,
    /// Whether most misses were for keys that had been loaded before.
    keys_repeat: bool,
}

impl<'a> Route<'a> {
    pub(super) fn of(cache: &Cache, stats: &'a RouteStats) -> Self {
        let route = cache.engine().routes.named(stats.name());
        let loads =
            cache.notes().zip(route).map(|(notes, it)| notes.loads(&it)).unwrap_or_default();
        // The router may be younger than the route's only load.
        let mean =
            || (stats.passed == 0).then(|| stats.load_time().div_f64(stats.loads().max(1) as f64));
        let on = stats.outcomes().filter(|(_, reason, _)| !matches!(*reason, "off" | "shadow"));
        Self {
            stats,
            requests: on.map(|(.., requests)| requests).sum(),
            load: loads.median().or_else(mean).unwrap_or_default(),
            keys_repeat: loads.repeated > loads.first,
        }
    }

    /// `part` as a percentage of the requests, once there are enough of them.
    fn percent(&self, part: u64) -> Option<u64> {
        (self.requests >= ENOUGH).then(|| part * 100 / self.requests)
    }

    /// The most frequent reason among these outcomes, with its percentage of all requests.
    fn commonest(&self, outcomes: [&str; 2]) -> Option<(&'static str, &'static str, u64)> {
        // Writes are meant to bypass the cache.
        let counts = self.stats.outcomes().filter(|(outcome, reason, _)| {
            outcomes.contains(outcome) && !matches!(*reason, "method" | "off" | "shadow")
        });
        let (outcome, reason, count) = counts.max_by_key(|&(.., count)| count)?;
        Some((outcome, reason, self.percent(count)?))
    }
}

fn switched_off(level: Level, subject: &str) -> (Level, String, &'static str) {
    let finding = format!("{subject} is off, so the origin gets every request, with no guard.");
    (level, finding, "Switch it on once that is safe.")
}

fn backend_is_away(stats: &Stats) -> Finding {
    (stats.second_tier_up() == Some(false) && stats.second_tier_errors() > 0).then(|| {
        let remedy = "Until it is back this node caches for itself. The log has the cause.";
        (Level::Alarm, "The backend is not in use.".into(), remedy)
    })
}

#[cfg(feature = "postgres")]
fn follower_fails(follower: &crate::FollowerStats) -> Finding {
    let finding = match follower.lag().as_secs() {
        lag @ 10.. => format!("This node is {lag} s behind the database's log."),
        _ if follower.faults() > 0 => "A followed table no longer fits its tags.".into(),
        _ => return None,
    };
    Some((Level::Alarm, finding, "Until that is mended, less is cached. The log has the cause."))
}

fn memory_is_short(stats: &Stats) -> Finding {
    let evictions = stats.evictions();
    (evictions >= ENOUGH && evictions > stats.entries() as u64).then(|| {
        let finding = format!("{evictions} entries were evicted, more than the memory now holds.");
        (Level::Hint, finding, "If the hit ratio is low, raise `.memory(bytes)`.")
    })
}

fn purges_miss(cache: &Cache, stats: &Stats) -> Vec<Finding> {
    let mut unmatched = cache.unmatched_purges();
    unmatched.sort_by_key(|&(_, purges)| std::cmp::Reverse(purges));
    let in_code = unmatched.into_iter().take(3).map(|(prefix, purges)| {
        let prefix = prefix.replace('`', "'");
        format!("Purges of tags that begin `{prefix}` have matched no policy or entry on this node: {purges} so far.")
    });
    let has_loaded = stats.routes().iter().any(|route| route.loads() > 0) || stats.entries() > 0;
    let mappings = cache.tag_use().unmatched_mappings().into_iter().filter(|_| has_loaded);
    let in_mappings = mappings.map(|it| {
        let (table, template) = (it.table, it.template.text());
        format!("Writes to `{table}` purge `{template}`, which has matched no policy or entry on this node.")
    });
    in_code.chain(in_mappings).map(|finding| Some((Level::Hint, finding, CHECK_SPELLING))).collect()
}

fn is_wrong(route: &Route<'_>) -> Finding {
    let verdict = route.stats.verification();
    let remedy = match route.stats.mode() {
        Mode::On => "Mend the cause, which is listed under the verdicts, or switch the route off.",
        _ => "Mend the cause, which is listed under the verdicts, before you switch the route on.",
    };
    let (wrong, compared) = (verdict.wrong(), verdict.compared());
    (wrong > 0).then(|| {
        (Level::Alarm, format!("Wrong answers so far: {wrong} of {compared} compared."), remedy)
    })
}

fn is_noisy(route: &Route<'_>) -> Finding {
    let noise = route.stats.verification().mismatches(MismatchCause::Noise);
    (noise > 0).then(|| {
        let finding = format!(
            "Comparisons that proved nothing, since the origin differs from itself: {noise}."
        );
        (Level::Hint, finding, "Leave that part out with `.compare_ignoring(field)`.")
    })
}

fn is_ready(route: &Route<'_>) -> Finding {
    let verdict = route.stats.verification();
    let remedy = match verdict.compared() {
        _ if verdict.wrong() > 0 || is_noisy(route).is_some() => return None,
        ..ENOUGH => "Too little has been compared for a verdict.",
        _ => "None was wrong. If that covers its writes too, switch it on.",
    };
    let finding = format!(
        "It is in shadow mode, with no guard, and {} answers were compared.",
        verdict.compared()
    );
    Some((Level::Hint, finding, remedy))
}

fn breaker_is_open(route: &Route<'_>) -> Finding {
    route.stats.breaker_open().then(|| {
        let remedy =
            "Check the origin. With `.stale_if_error(d)`, clients get old entries meanwhile.";
        (Level::Alarm, "The breaker is open: the origin keeps failing.".into(), remedy)
    })
}

fn clients_wait(&Route { stats, load, .. }: &Route<'_>) -> Finding {
    let waits = stats.expiry_waits;
    // Where most already get a stale entry, the rest came after the window had closed.
    (waits >= ENOUGH && waits > stats.count("stale") && load >= SLOW_LOAD).then(|| {
        let load = load.as_millis();
        let finding = format!("Clients wait at expiry: {waits} so far, for loads of {load} ms.");
        (Level::Hint, finding, "Add a stale window with `.stale_while_revalidate(d)`.")
    })
}

fn goes_uncached(route: &Route<'_>) -> Finding {
    let (outcome, reason, percent) = route.commonest(["bypass", "pass"])?;
    let (cause, remedy) = reasons::explain(reason);
    let what = if outcome == "bypass" { "bypassed the cache" } else { "could not be shared" };
    (percent >= 25).then(|| (Level::Hint, format!("{percent}% {what} because {cause}."), remedy))
}

fn is_turned_away(route: &Route<'_>) -> Finding {
    let (_, reason, percent) = route.commonest(["shed", "failed"])?;
    let (cause, remedy) = reasons::explain(reason);
    (percent >= 1)
        .then(|| (Level::Hint, format!("{percent}% got an error because {cause}."), remedy))
}

fn clients_give_up(route: &Route<'_>) -> Finding {
    let percent = route.percent(route.stats.count("cancelled"))?;
    (percent >= 10).then(|| {
        let remedy =
            "The origin is too slow for them. Keep single-flight on, and add a stale window.";
        (Level::Hint, format!("{percent}% hung up or timed out before their answer."), remedy)
    })
}

fn rarely_hits(route: &Route<'_>) -> Finding {
    let percent =
        route.percent(route.stats.count("miss").saturating_sub(route.stats.expiry_waits))?;
    let (what, remedy) = match route.keys_repeat {
        true => (
            "found no entry, mostly because it had been purged or dropped since its last load",
            "Purge narrower tags or softly, cache the parts that change less as values, or do not \
             cache this route.",
        ),
        false => (
            "asked for a key that had no entry, mostly for the first time",
            "If a query parameter makes the keys differ, leave it out with `.ignore_query(name)`. \
             Turn away absent ids with `.only_known(..)`, or do not cache this route.",
        ),
    };
    (percent >= 80 && route.requests >= 10 * ENOUGH)
        .then(|| (Level::Hint, format!("{percent}% {what}."), remedy))
}
