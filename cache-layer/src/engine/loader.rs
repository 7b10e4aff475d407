//! What the engine needs from a way in: something that calls the origin, and says what came of it.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use tokio::time::Instant;

use super::Engine;
use super::flight::Flight;
use crate::backend::Decode;
use crate::core::{Budget, Entry, Failure, Key, Lifetimes, Millis, Outcome, Tag, Value};

/// A way to call the origin for one key, more than once if need be.
pub(crate) trait Loader: Send + 'static {
    fn load(&mut self, context: LoadContext) -> BoxFuture<'static, LoadResult>;

    fn decoder(&self) -> Decode;

    /// Holds an entry from the backend, or from before a reload, to this loader's policy. Returns false
    /// if it is of no use.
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
    /// The way to those who wait.
    pub(crate) flight: Arc<Flight>,
    /// Where the purge log stands.
    pub(crate) since: u64,
}

impl LoadContext {
    /// For a load that replaces nothing, and has no flight.
    pub(crate) fn alone(engine: &Engine) -> Self {
        let (previous, has_fallback, displaces, deadline, flight) = Default::default();
        let (budget, since) = (engine.store.bodies.clone(), engine.purge_log.head());
        Self { previous, has_fallback, displaces, deadline, budget, flight, since }
    }
}

/// What came of a call to the origin.
#[derive(Debug)]
pub(crate) enum LoadResult<E = NewEntry> {
    Entry(E),
    /// For this reason, only the caller who began the load may have the result.
    Unshareable(Outcome, Marker),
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
    /// For this node and with this reason, which some callers are [exempt from](super::Load::exempt_from).
    /// So it replaces nothing that is still of use.
    Partial(Outcome),
    /// The next load may well be shareable.
    None,
}

pub(crate) struct NewEntry {
    pub(crate) value: Box<dyn Value>,
    pub(crate) life: Lifetimes,
    pub(crate) tags: Vec<Tag>,
    /// Its key, if the load found that the value varies.
    pub(crate) variant: Option<Key>,
}

impl NewEntry {
    /// Whether its value was handed in, not read from the origin.
    pub(crate) fn is_set(&self) -> bool {
        self.tags.contains(&Tag::SET)
    }
}
