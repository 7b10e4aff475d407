//! Single-flight: callers who ask for the same key share one load.

use std::any::Any;
use std::collections::hash_map::Entry as Slot;
use std::num::NonZeroU64;
use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::Engine;
use super::load::Load;
use crate::core::{Entry, Failure, Key, Outcome, VaryNames};
use crate::guard::{Interest, Wanted};

/// A load in progress. All that its waiters learn, they learn from `progress`.
#[derive(Default)]
pub(crate) struct Flight {
    pub(super) progress: Mutex<Progress>,
    pub(super) changed: Notify,
    /// Taken as it began, if its leader is behind and so reads no stored value.
    pub(super) ticket: Option<NonZeroU64>,
    interest: Interest,
    /// In place of `interest`, for one key of a batch.
    batch: Option<Arc<Interest>>,
}

#[derive(Default)]
pub(super) struct Progress {
    /// What is only for the caller who began the flight.
    pub(super) own: Option<Box<dyn Any + Send>>,
    pub(super) partial: Option<Arc<Partial>>,
    pub(super) end: Option<End>,
}

/// A result that can be read before it is whole, with what decides who may have it.
pub(crate) struct Partial {
    pub(crate) value: Box<dyn Any + Send + Sync>,
    pub(crate) variant: Option<Key>,
    /// It is only for the caller who began the load.
    pub(crate) exclusive: bool,
    pub(crate) since: u64,
    /// That of the policy which tagged it.
    pub(crate) revision: u32,
}

/// How a flight ended. Each variant says what its waiters do next.
#[derive(Clone)]
pub(crate) enum End {
    /// They take the entry.
    Entry(LoadedEntry),
    /// Each asks for its own variant.
    Varies(VaryNames),
    /// Each asks the origin for itself, for this reason.
    Unshareable(Outcome),
    /// They begin another flight.
    Retry,
    /// They fall back on an old entry, or fail.
    Failed(Failure),
}

#[derive(Clone)]
pub(crate) struct LoadedEntry {
    pub(crate) entry: Arc<Entry>,
    pub(crate) outcome: Outcome,
    pub(crate) stored: bool,
    /// It is only for the caller who began the load.
    pub(super) is_private: bool,
    /// The entry has seen every purge up to this position of the purge log.
    pub(super) since: u64,
}

impl LoadedEntry {
    pub(super) fn new(entry: Arc<Entry>, outcome: Outcome, since: u64) -> Self {
        Self { stored: !entry.is_purged(), is_private: false, entry, outcome, since }
    }
}

impl Flight {
    pub(crate) fn tell_starter(&self, own: Box<dyn Any + Send>) {
        self.update(|progress| progress.own = Some(own));
    }

    pub(crate) fn publish(&self, partial: Partial) {
        self.update(|progress| _ = progress.partial.get_or_insert(Arc::new(partial)));
    }

    fn update(&self, change: impl FnOnce(&mut Progress)) {
        change(&mut self.progress.lock());
        self.changed.notify_waiters();
    }
}

impl Wanted for Flight {
    fn interest(&self) -> &Interest {
        self.batch.as_deref().unwrap_or(&self.interest)
    }
}

/// The flights that a caller can join.
#[derive(Default)]
pub(super) struct Flights(Mutex<HashMap<Key, Arc<Flight>>>);

/// The flight for the key, and if the caller began it, the duty to end it.
pub(super) fn find_or_begin(
    engine: &Arc<Engine>,
    load: &Load,
) -> (Arc<Flight>, Option<FlightGuard>) {
    let ticket = load.demand.behind.and_then(|_| engine.behind.ticket());
    let begin = || Arc::new(Flight { ticket, batch: load.batch.clone(), ..Flight::default() });
    let flight = if load.alone {
        begin()
    } else {
        match engine.flights.0.lock().entry(load.key.clone()) {
            Slot::Occupied(slot) => return (slot.get().clone(), None),
            Slot::Vacant(slot) => slot.insert(begin()).clone(),
        }
    };
    (flight.clone(), Some(FlightGuard::new(engine, &load.key, flight)))
}

/// Begins a flight that later callers join in place of any that is running.
pub(crate) fn supersede(engine: &Arc<Engine>, key: &Key) -> FlightGuard {
    let flight = Arc::<Flight>::default();
    let _superseded = engine.flights.0.lock().insert(key.clone(), flight.clone());
    FlightGuard::new(engine, key, flight)
}

/// Ends the flight whatever becomes of its task, so that no waiter hangs.
pub(crate) struct FlightGuard {
    pub(super) engine: Arc<Engine>,
    key: Key,
    pub(super) flight: Arc<Flight>,
    /// The entry that the flight is to replace, if it is a refresh.
    pub(super) refreshed: Option<Arc<Entry>>,
    end: Option<End>,
}

impl FlightGuard {
    fn new(engine: &Arc<Engine>, key: &Key, flight: Arc<Flight>) -> Self {
        Self { engine: engine.clone(), key: key.clone(), flight, refreshed: None, end: None }
    }

    pub(crate) fn finish(mut self, end: End) {
        self.end = Some(end);
    }
}

impl Drop for FlightGuard {
    fn drop(&mut self) {
        let (engine, end) = (&self.engine, self.end.take().unwrap_or(End::Failed(Failure::Panic)));
        let retry_at = || engine.clock.now() + engine.settings.backoff;
        if let End::Failed(_) = end
            && let Some(entry) = engine.store.get(&self.key)
        {
            entry.back_off_until(retry_at());
        }
        // If the entry is still in the store, its refresh came to nothing.
        if let Some(entry) = &self.refreshed {
            entry.back_off_until(retry_at());
            entry.set_refreshing(false);
        }
        if let Slot::Occupied(slot) = engine.flights.0.lock().entry(self.key.clone())
            && Arc::ptr_eq(slot.get(), &self.flight)
        {
            slot.remove();
        }
        self.flight.update(|progress| progress.end = Some(end));
    }
}
