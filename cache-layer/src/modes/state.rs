//! Which mode a request meets, and what all checks share.

use std::any::Any;
use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64, AtomicUsize};
use std::sync::{Arc, LazyLock, OnceLock};

use parking_lot::Mutex;
use quick_cache::sync::Cache;
use tokio::sync::{OnceCell, OwnedSemaphorePermit, Semaphore};
use tokio_util::task::TaskTracker;

use super::fingerprint::Trace;
use super::mismatch::{Finding, Mismatch};
use super::readers::{Reader, Readers};
use super::switches::Switches;
use super::verdict::Verification;
use crate::core::{Content, Dependencies, Entry, Key, Millis, Mode, Rules, SECOND, Tag};
use crate::engine::{Engine, Load, NewEntry, Observer};
use crate::route::{PerRoute, Route};

/// The checks that may call the origin at once.
const MAX_LOADS: usize = 8;

/// The entries whose caller or cause is remembered.
const REMEMBERED: usize = 1024;

#[derive(Clone, Copy, Debug)]
pub(crate) struct ModeSettings {
    pub(crate) mode: Mode,
    /// The share of hits to verify.
    pub(crate) share: f64,
    /// The most loads that checks begin in a second.
    pub(crate) rate: u32,
    /// For tests: every hit waits for its check, and nothing limits those.
    pub(crate) every_hit: bool,
}

impl Default for ModeSettings {
    fn default() -> Self {
        Self { mode: Mode::On, share: 0.0, rate: 50, every_hit: false }
    }
}

pub(crate) struct Modes {
    pub(crate) settings: ModeSettings,
    pub(crate) switches: Arc<Switches>,
    pub(crate) routes: PerRoute<RouteState>,
    /// The checks that are under way.
    pub(crate) checks: TaskTracker,
    /// The latest first.
    pub(crate) mismatches: Mutex<VecDeque<Mismatch>>,
    /// The request that last loaded each key, in a form that only its way in knows.
    pub(crate) callers: LazyLock<Cache<Key, Arc<dyn Any + Send + Sync>>>,
    pub(super) readers: Readers,
    pub(crate) writes: super::writes::Writes,
    /// The cause is looked for once for each entry.
    pub(super) findings: LazyLock<Cache<u64, Arc<OnceCell<Finding>>>>,
    /// Shadow mode takes the answers for one key in turn, as a flight would.
    pub(super) turns: [tokio::sync::Mutex<()>; 64],
    loads: Arc<Semaphore>,
    /// A second on the cache's clock, and the loads begun in it.
    pace: Mutex<(Millis, u32)>,
}

#[derive(Default)]
pub(crate) struct RouteState {
    /// The mode of the policy that it last met on the way to the origin.
    configured: Mutex<Mode>,
    pub(super) verdict: Mutex<Verification>,
    pub(super) last_finding: Mutex<Option<Finding>>,
    /// When it may next be asked without credentials, and whether that changed its answer.
    pub(super) next_credential_check: AtomicI64,
    pub(super) heeds_credentials: AtomicBool,
    tag: OnceLock<Tag>,
    /// This node has stored entries for it.
    pub(super) was_on: AtomicBool,
    /// The origin has answered in its place since it was last switched on here.
    pub(super) has_passed: AtomicBool,
    /// The switch for which its entries have been purged, or zero if one has been stored since.
    pub(super) retired: AtomicU64,
    /// The reads that have ended while it was not on. They count among its loads.
    pub(crate) passed: AtomicU64,
    /// Those that are running.
    pub(crate) unguarded: AtomicUsize,
    /// Writes, and reads whose answers could not be shared.
    pub(crate) bypassed: AtomicU64,
}

impl Modes {
    /// Must come before the engine starts, so that a new node reads the fleet's switches first.
    pub(crate) fn attach(engine: &Engine, settings: ModeSettings) -> Arc<Self> {
        let loads = if settings.every_hit { Semaphore::MAX_PERMITS } else { MAX_LOADS };
        let is_always_engaged = settings.mode != Mode::On
            || settings.share > 0.0
            || settings.every_hit
            || engine.settings.outcome_extension;
        let modes = Arc::new(Self {
            settings,
            switches: Arc::new(Switches::new(is_always_engaged)),
            routes: PerRoute::default(),
            checks: TaskTracker::new(),
            mismatches: Mutex::default(),
            callers: LazyLock::new(|| Cache::new(REMEMBERED)),
            readers: Readers::default(),
            writes: Default::default(),
            findings: LazyLock::new(|| Cache::new(REMEMBERED)),
            turns: std::array::from_fn(|_| Default::default()),
            loads: Semaphore::new(loads).into(),
            pace: Mutex::default(),
        });
        // So that `wait` returns whenever none is under way.
        modes.checks.close();
        engine.fleet.iter().for_each(|fleet| fleet.share_register(modes.switches.clone()));
        engine.observers.push(modes.clone());
        modes
    }

    /// Whether anything here may concern a request under these rules. It is all that a hit asks.
    #[inline(always)]
    pub(crate) fn are_engaged(&self, rules: &Rules) -> bool {
        self.switches.are_engaged() | rules.engages_modes
    }

    /// The same for a value, which may also be read for a route that is being checked.
    #[inline(always)]
    pub(crate) fn concern_value(&self, rules: &Rules) -> bool {
        self.switches.concern_values() | rules.engages_modes
    }

    /// Notes who reads the value under `key`, and draws whether to verify a hit on it.
    #[cold]
    pub(crate) fn note_read(&self, engine: &Engine, key: &[u8], rules: &Rules) -> bool {
        let note = |reader| self.readers.note(Tag::of_value(key), reader, engine.clock.now());
        let is_needed = Reader::current(engine).is_some_and(note) && rules.verify != Some(0.0);
        is_needed || self.samples(rules)
    }

    /// Every entry of the route has it, and no trace.
    pub(super) fn tag_of(&self, route: &Route) -> Tag {
        *self.routes.of(route).tag.get_or_init(|| Tag::derive("route", &[route.name.as_bytes()]))
    }

    pub(crate) fn cache_mode(&self) -> Mode {
        self.switches.cache().unwrap_or(self.settings.mode)
    }

    /// The mode of a route whose policy says `configured`.
    pub(crate) fn mode<'a>(&self, configured: Mode, name: impl FnOnce() -> &'a str) -> Mode {
        self.switches.route(name).unwrap_or(configured).min(self.cache_mode())
    }

    pub(crate) fn mode_of(&self, route: &Route) -> Mode {
        self.mode(self.configured(route), || &route.name)
    }

    pub(crate) fn configured(&self, route: &Route) -> Mode {
        *self.routes.of(route).configured.lock()
    }

    pub(crate) fn note_configured(&self, route: &Route, mode: Mode) {
        *self.routes.of(route).configured.lock() = mode;
    }

    pub(crate) fn verdict(&self, route: &Route) -> Verification {
        self.routes.of(route).verdict.lock().clone()
    }

    pub(crate) fn tally(&self, route: &Route, change: impl FnOnce(&mut Verification)) {
        change(&mut self.routes.of(route).verdict.lock());
    }

    /// The share of hits to verify.
    pub(crate) fn share(&self, rules: &Rules) -> f64 {
        if self.settings.every_hit {
            1.0
        } else {
            rules.verify.map_or(self.settings.share, f64::from)
        }
    }

    /// Draws whether to verify one hit.
    pub(crate) fn samples(&self, rules: &Rules) -> bool {
        let share = self.share(rules);
        share > 0.0 && fastrand::f64() < share
    }

    /// Leave to call the origin, if the limits allow it now.
    pub(super) fn admit(&self, now: Millis) -> Option<OwnedSemaphorePermit> {
        let permit = self.loads.clone().try_acquire_owned().ok()?;
        (self.charge(now) <= self.settings.rate || self.settings.every_hit).then_some(permit)
    }

    /// Counts a load, and returns how many this second has had.
    pub(super) fn charge(&self, now: Millis) -> u32 {
        let mut pace = self.pace.lock();
        let before = if pace.0 == now / SECOND { pace.1 } else { 0 };
        *pace = (now / SECOND, before.saturating_add(1));
        pace.1
    }
}

impl Observer for Modes {
    fn bypassed(&self, route: &Route) {
        self.routes.of(route).bypassed.fetch_add(1, Relaxed);
    }

    fn loaded(&self, load: &Load, new_entry: &mut NewEntry, _: &Dependencies) {
        if (&*new_entry.value as &dyn Any).is::<Trace>() || load.key.is_lasting() {
            return;
        }
        let state = self.routes.of(&load.route);
        *state.configured.lock() = load.rules.mode;
        if !new_entry.is_set() {
            state.was_on.store(true, Relaxed);
            state.retired.store(0, Relaxed);
        }
        new_entry.tags.push(self.tag_of(&load.route));
        if self.share(&load.rules) > 0.0 {
            new_entry.tags.push(Tag::of_entry(load.key.base_bytes()));
        }
    }

    /// An earlier release, or another route, may have stored it.
    fn fetched(&self, load: &Load, entry: &mut Entry) {
        let tag = self.tag_of(&load.route);
        if matches!(entry.content, Content::Value(_))
            && !(entry.tags.contains(&tag)
                || entry.value::<Trace>().is_some()
                || load.key.is_lasting())
        {
            entry.tags = [&entry.tags[..], &[tag]].concat().into();
        }
    }

    fn pauses(&self, load: &Load) -> bool {
        self.mode(load.rules.mode, || &load.route.name) != Mode::On
    }

    /// A request's extensions may hold the cache that holds them.
    fn stopped(&self) {
        self.callers.clear();
    }
}
