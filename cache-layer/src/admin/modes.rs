//! Modes and verdicts as the page shows them, and a switch that an operator asks for.

use serde::{Deserialize, Serialize};

use super::input::{self, Refusal};
use crate::backend::Health;
use crate::{Cache, Mismatch, MismatchCause, Mode, Reach, Stats};

const LONGEST_NAME: usize = 1024;

#[derive(Serialize)]
pub(super) struct Modes {
    #[serde(flatten)]
    scope: Scope,
    cache: Setting,
    routes: Vec<Setting>,
    mismatches: Vec<Case>,
}

/// How far a switch goes.
#[derive(Serialize)]
struct Scope {
    /// Other nodes can hear of it.
    fleet: bool,
    /// It outlasts a restart.
    lasting: bool,
}

#[derive(Serialize)]
struct Setting {
    /// `None` for the cache as a whole.
    route: Option<String>,
    /// Whether this node has met the route. If not, its name may be misspelt.
    known: bool,
    /// The one in force.
    mode: Mode,
    configured: Mode,
    switched: Option<Mode>,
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
        let switched = cache.modes().switches.switched_routes();
        // So that a switch can be seen and removed on a node that has yet to meet its route.
        let unmet = switched.iter().map(|name| &**name).filter(|name| stats.route(name).is_none());
        let names = stats.routes().iter().map(|route| route.name()).chain(unmet);
        let case = |it: &Mismatch| Case {
            cause: it.cause,
            explanation: it.to_string(),
            times: it.times,
            was_served: it.was_served,
            seconds_ago: it.at.elapsed().unwrap_or_default().as_secs_f64(),
        };
        Self {
            scope: Scope::of(cache),
            cache: Setting::of(cache, None),
            routes: names.map(|name| Setting::of(cache, Some(name))).collect(),
            mismatches: cache.mismatches().iter().map(case).collect(),
        }
    }
}

impl Scope {
    fn of(cache: &Cache) -> Self {
        let lasting = cache.engine().fleet.as_ref().is_some_and(|it| it.health() != Health::Gone);
        Self { fleet: cache.engine().shared_fleet().is_some(), lasting }
    }
}

impl Setting {
    fn of(cache: &Cache, name: Option<&str>) -> Self {
        let (modes, route) =
            (cache.modes(), name.and_then(|name| cache.engine().routes.named(name)));
        let (configured, switched) = match name {
            Some(name) => (
                route.as_ref().map_or(Mode::On, |route| modes.configured(route)),
                modes.switches.route(|| name),
            ),
            None => (modes.settings.mode, modes.switches.cache()),
        };
        let found = route.as_ref().map(|route| modes.verdict(route)).unwrap_or_default();
        Self {
            route: name.map(Into::into),
            known: name.is_none() || route.is_some(),
            mode: switched.unwrap_or(configured).min(cache.mode()),
            configured,
            switched,
            verdict: (found.compared() > 0 || found.shadow_reads > 0).then(|| found.to_string()),
            wrong: found.wrong(),
            predicted_hit_ratio: found.predicted_hit_ratio(),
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
    #[serde(flatten)]
    scope: Scope,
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
        let is_known = |name: &str| cache.engine().routes.named(name).is_some();
        let route = self.route.as_deref().map(|it| if is_known(it) { it } else { input::trim(it) });
        let change = match route {
            Some(name) if !is_known(name) && !(1..=LONGEST_NAME).contains(&name.len()) => {
                return Err(input::refuse("`route` must be a route's name, of 1 to 1,024 bytes"));
            }
            Some(name) => cache.set_route_mode(name, mode),
            None => cache.set_mode(mode),
        };
        let reach = if change.await == Reach::Everywhere { "everywhere" } else { "queued" };
        Ok(Switched { reach, scope: Scope::of(cache), setting: Setting::of(cache, route) })
    }
}
