//! What a caller hands the engine, and what its loader hands back.

use std::any::Any;
use std::num::{NonZeroI64, NonZeroUsize};
use std::sync::Arc;

use futures_util::future::BoxFuture;
use tokio::time::Instant;

use super::Route;
use crate::backend::Decode;
use crate::core::freshness::Demand;
use crate::core::{
    Budget, Entry, Failure, Key, Lifetimes, Millis, Mode, Outcome, Tag, Value, VaryNames,
};
use crate::origin::{ActiveCall, Priority};

/// The part of a policy that the engine acts on.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Rules {
    pub(crate) single_flight: bool,
    pub(crate) early_refresh: bool,
    pub(crate) jitter: bool,
    pub(crate) bubbling: bool,
    /// Its values cannot leave the process, so it takes no lease.
    pub(crate) is_local: bool,
    pub(crate) soft_timeout: Option<u32>,
    /// How many load timeouts a load may take.
    pub(crate) patience: u8,
    /// Which of its route's breakers it has.
    pub(crate) source: u64,
    /// Zero until its table is reloaded, and greater after each reload.
    pub(crate) revision: u32,
    pub(crate) mode: Mode,
    /// The share of hits to verify, in place of the cache's.
    pub(crate) verify: Option<f32>,
    /// One of those two is not as by default.
    pub(crate) engages_modes: bool,
    pub(crate) ahead: Option<Ahead>,
    pub(crate) limit: Option<NonZeroUsize>,
    /// These three are `None` where the cache's own settings apply.
    pub(crate) breaker: Option<bool>,
    pub(crate) breaker_window: Option<u16>,
    pub(crate) breaker_cooldown: Option<NonZeroI64>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Ahead {
    By(Millis),
    Adaptive,
}

/// A wish to load one key.
#[derive(Clone)]
pub(crate) struct Load {
    pub(crate) key: Key,
    pub(crate) route: Arc<Route>,
    pub(crate) rules: Rules,
    pub(crate) demand: Demand,
    /// What the store held under the key when the caller looked, usable or not.
    pub(crate) seen: Option<Arc<Entry>>,
    /// Load without a flight or a lease.
    pub(crate) alone: bool,
    /// A reason for hit-for-miss that does not hold for this caller.
    pub(crate) exempt_from: Option<Outcome>,
    /// A hash of who asks, or zero if that is not known.
    pub(crate) client: u64,
    /// The value was handed in, not read from the origin.
    pub(super) is_set: bool,
    pub(super) priority: Priority,
    pub(super) parent: Option<Arc<ActiveCall>>,
}

impl Load {
    pub(crate) fn new(key: Key, route: Arc<Route>, rules: Rules, seen: Option<Arc<Entry>>) -> Self {
        Self {
            key,
            route,
            rules,
            demand: Demand::default(),
            seen,
            alone: false,
            exempt_from: None,
            client: 0,
            is_set: false,
            priority: Priority::Miss,
            parent: None,
        }
    }

    pub(crate) fn is_refresh(&self) -> bool {
        self.priority == Priority::Background
    }

    pub(super) fn seen_id(&self) -> u64 {
        self.seen.as_ref().map_or(0, |entry| entry.id)
    }
}

/// A way to call the origin for one key, more than once if need be.
pub(crate) trait Loader: Send + 'static {
    fn load(&mut self, context: LoadContext) -> BoxFuture<'static, LoadResult<NewEntry>>;

    fn decoder(&self) -> Decode;

    /// Holds an entry that another policy may have stored to this one's. Returns false if it is of no
    /// use.
    fn conform(&self, entry: &mut Entry) -> bool;

    /// Prepares to be kept for refreshing ahead, and returns its weight. `None` forbids that.
    fn retain(&mut self) -> Option<usize>;

    /// Whether it is part of a batch, which takes one permit for all its keys.
    fn is_batched(&self) -> bool {
        false
    }

    /// Its value is coming from elsewhere, so its batch need not wait for it.
    fn leave_batch(&mut self) {}
}

/// The loader, until an entry keeps it for refreshing ahead.
pub(super) type LoaderSlot = Option<Box<dyn Loader>>;

/// What a loader is told as it begins.
pub(crate) struct LoadContext {
    /// The entry being replaced, unless it was purged.
    pub(crate) previous: Option<Arc<Entry>>,
    /// That entry may stand in if the load fails.
    pub(crate) has_fallback: bool,
    /// A result could displace what may still be served: that entry, or the key's other variants.
    pub(crate) displaces: bool,
    pub(crate) deadline: Option<Instant>,
    pub(crate) budget: Budget,
    pub(crate) flight: Arc<dyn Publish>,
    /// Where the purge log stands.
    pub(crate) since: u64,
}

/// The way to those who wait, for a result that can be read before it is whole.
pub(crate) trait Publish: Send + Sync {
    fn publish(&self, partial: Partial);
}

/// Such a result, with what decides who may have it.
pub(crate) struct Partial {
    pub(crate) value: Box<dyn Any + Send + Sync>,
    pub(crate) variant: Option<(VaryNames, Key)>,
    /// It is only for the caller who began the load.
    pub(crate) exclusive: bool,
    pub(crate) since: u64,
    /// That of the policy which tagged it.
    pub(crate) revision: u32,
}

/// How a load ended. A loader gives a [`NewEntry`], and those who waited get a [`LoadedEntry`].
#[derive(Clone, Debug)]
pub(crate) enum LoadResult<E = LoadedEntry> {
    Entry(E),
    /// The key's values vary, so each caller must ask for its own variant.
    Varies(VaryNames),
    /// For this reason, only the caller who began the load got the result.
    Unshareable(Outcome, Marker),
    /// There is nothing for this caller, who should ask again.
    Again,
    Failed(Failure),
}

/// The hit-for-miss marker that an unshareable result leaves, so that later callers do not wait for
/// each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Marker {
    /// For every node.
    Shared,
    /// For this node, and for this long.
    Local(Millis),
    /// For this node and with this reason, which some callers are [exempt from](Load::exempt_from). So
    /// it replaces nothing that is still of use.
    Partial(Outcome),
    /// The next load may well be shareable.
    None,
}

#[derive(Clone)]
pub(crate) struct LoadedEntry {
    pub(crate) entry: Arc<Entry>,
    /// If the load found that the value varies: by what, and which variant this is.
    pub(crate) variant: Option<(VaryNames, Key)>,
    pub(crate) outcome: Outcome,
    pub(crate) stored: bool,
    /// The entry has seen every purge up to this position of the purge log.
    pub(super) since: u64,
}

impl LoadedEntry {
    pub(super) fn new(entry: Arc<Entry>, outcome: Outcome, since: u64) -> Self {
        Self { stored: !entry.is_purged(), entry, variant: None, outcome, since }
    }
}

pub(crate) struct NewEntry {
    pub(crate) value: Box<dyn Value>,
    pub(crate) life: Lifetimes,
    pub(crate) tags: Vec<Tag>,
    /// What the value varies by, and the variant that it is.
    pub(crate) variant: Option<(VaryNames, Key)>,
}
