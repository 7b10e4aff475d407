//! Modes and verdicts as the page shows them, and a switch that an operator asks for.

use serde::{Deserialize, Serialize};

use super::input::{self, Refusal};
use crate::{Cache, Mismatch, MismatchCause, Mode, Reach, Stats};

const LONGEST_NAME: usize = 1024;

#[derive(Serialize)]
pub(super) struct Modes {
    cache: Setting,
    routes: Vec<Verdict>,
    mismatches: Vec<Case>,
}

#[derive(Serialize)]
struct Setting {
    /// `None` for the cache as a whole.
    route: Option<String>,
    /// The one in force.
    mode: Mode,
    configured: Mode,
    switched: Option<Mode>,
}

#[derive(Serialize)]
struct Verdict {
    #[serde(flatten)]
    setting: Setting,
    /// `None` until something has been compared or predicted.
    verdict: Option<String>,
    wrong: u64,
    predicted_hit_ratio: Option<f64>,
}

#[derive(Serialize)]
struct Case {
    cause: MismatchCause,
    explanation: String,
    times: u64,
    was_served: bool,
    seconds_ago: f64,
}

impl Modes {
    pub(super) fn of(cache: &Cache, stats: &Stats) -> Self {
        let switches = cache.modes().switches.table();
        let met = stats.routes().iter().map(|route| {
            let found = route.verification();
            let has_verdict = found.compared() > 0 || found.shadow_reads() > 0;
            Verdict {
                setting: Setting::of(cache, Some(route.name())),
                verdict: has_verdict.then(|| found.to_string()),
                wrong: found.wrong(),
                predicted_hit_ratio: found.predicted_hit_ratio(),
            }
        });
        // So that a switch can be seen and removed on a node that has yet to meet its route.
        let unmet = switches.routes().filter(|(name, _)| stats.route(name).is_none());
        let unmet = unmet.map(|(name, _)| Verdict {
            setting: Setting::of(cache, Some(name)),
            verdict: None,
            wrong: 0,
            predicted_hit_ratio: None,
        });
        Self {
            cache: Setting::of(cache, None),
            routes: met.chain(unmet).collect(),
            mismatches: cache.mismatches().iter().map(Case::of).collect(),
        }
    }
}

impl Setting {
    fn of(cache: &Cache, route: Option<&str>) -> Self {
        let (engine, modes) = (cache.engine(), cache.modes());
        let Some(name) = route else {
            let (configured, switched) = (modes.settings.mode, modes.switches.cache());
            return Self { route: None, mode: cache.mode(), configured, switched };
        };
        let configured = engine.routes.named(name).map_or(Mode::On, |it| modes.configured(&it));
        let (mode, switched) = (modes.mode(configured, || name), modes.switches.route(|| name));
        Self { route: Some(name.into()), mode, configured, switched }
    }
}

impl Case {
    fn of(mismatch: &Mismatch) -> Self {
        Self {
            cause: mismatch.cause(),
            explanation: mismatch.to_string(),
            times: mismatch.times(),
            was_served: mismatch.was_served(),
            seconds_ago: mismatch.found_at().elapsed().unwrap_or_default().as_secs_f64(),
        }
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Switch {
    route: Option<String>,
    mode: String,
}

#[derive(Serialize)]
pub(super) struct Switched {
    reach: &'static str,
    /// Whether other nodes can hear of it.
    fleet: bool,
    /// Whether this node has met the route. If not, its name may be misspelt.
    known: bool,
    #[serde(flatten)]
    setting: Setting,
}

impl Switch {
    pub(super) async fn carry_out(self, cache: &Cache) -> Result<Switched, Refusal> {
        let mode = match &*self.mode {
            "off" => Some(Mode::Off),
            "shadow" => Some(Mode::Shadow),
            "on" => Some(Mode::On),
            "configured" => None,
            _ => return Err(input::refuse("`mode` must be off, shadow, on or configured")),
        };
        let engine = cache.engine();
        let is_known = |name: &str| engine.routes.named(name).is_some();
        let route = self.route.as_deref().map(|it| if is_known(it) { it } else { input::trim(it) });
        let change = match route {
            Some(name) if !is_known(name) && !(1..=LONGEST_NAME).contains(&name.len()) => {
                return Err(input::refuse("`route` must be a route's name, of 1 to 1,024 bytes"));
            }
            Some(name) => cache.set_route_mode(name, mode),
            None => cache.set_mode(mode),
        };
        Ok(Switched {
            reach: if change.await == Reach::Everywhere { "everywhere" } else { "queued" },
            fleet: engine.fleet.as_ref().is_some_and(|fleet| fleet.reaches_others()),
            known: route.is_none_or(is_known),
            setting: Setting::of(cache, route),
        })
    }
}
