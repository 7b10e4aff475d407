//! Single-flight: callers who ask for the same key share one load.

use std::collections::hash_map::Entry as Slot;
use std::num::NonZeroU64;
use std::sync::{Arc, OnceLock};

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::SetOnce;

use super::Engine;
use super::loader::{Load, LoadResult, Partial, Publish};
use crate::core::{Entry, Failure, Key};
use crate::origin::{Waiters, Waiting};

/// A load in progress.
#[derive(Default)]
pub(super) struct Flight {
    pub(super) result: SetOnce<LoadResult>,
    pub(super) partial: SetOnce<Box<Partial>>,
    pub(super) waiters: Arc<Waiters>,
    /// Stands for the callers who left with an old entry, so that the load is not dropped as unwanted.
    pub(super) kept: OnceLock<Waiting>,
    /// Taken as it began, if its leader is behind and so reads no stored value.
    pub(super) ticket: Option<NonZeroU64>,
}

impl Publish for Flight {
    fn publish(&self, partial: Partial) {
        let _ = self.partial.set(Box::new(partial));
    }
}

pub(super) type Flights = Mutex<HashMap<Key, Arc<Flight>>>;

impl Engine {
    /// The flight for the key, and if the caller began it, the duty to end it. The flights of a batch
    /// share their `waiters`.
    pub(super) fn join(
        self: &Arc<Self>,
        load: &mut Load,
        waiters: Option<Arc<Waiters>>,
    ) -> (Arc<Flight>, Option<LeaderGuard>) {
        let (result, partial, kept) = Default::default();
        let ticket = load.demand.behind.and_then(|_| self.ticket());
        let begin = || {
            Arc::new(Flight { result, partial, kept, ticket, waiters: waiters.unwrap_or_default() })
        };
        load.alone |= !load.rules.single_flight;
        let flight = match (!load.alone).then(|| self.flights.lock()).as_mut() {
            Some(flights) => match flights.entry(load.key.clone()) {
                Slot::Occupied(slot) => return (slot.get().clone(), None),
                Slot::Vacant(slot) => slot.insert(begin()).clone(),
            },
            None => begin(),
        };
        (flight.clone(), Some(LeaderGuard::new(self, &load.key, flight)))
    }

    /// Begins a flight that later callers join in place of any that is running.
    pub(super) fn supersede(self: &Arc<Self>, key: &Key) -> LeaderGuard {
        let flight = Arc::<Flight>::default();
        self.flights.lock().insert(key.clone(), flight.clone());
        LeaderGuard::new(self, key, flight)
    }
}

/// Ends the flight whatever becomes of its task, so that no waiter hangs.
pub(super) struct LeaderGuard {
    pub(super) engine: Arc<Engine>,
    key: Key,
    pub(super) flight: Arc<Flight>,
    /// The entry that the flight is to replace, if it is a refresh.
    pub(super) refreshed: Option<Arc<Entry>>,
    result: LoadResult,
}

impl LeaderGuard {
    fn new(engine: &Arc<Engine>, key: &Key, flight: Arc<Flight>) -> Self {
        let result = LoadResult::Failed(Failure::Panic);
        Self { engine: engine.clone(), key: key.clone(), flight, refreshed: None, result }
    }

    pub(super) fn finish(mut self, result: LoadResult) {
        self.result = result;
    }
}

impl Drop for LeaderGuard {
    fn drop(&mut self) {
        let engine = &self.engine;
        let retry_at = || engine.clock.now() + engine.settings.backoff;
        if let LoadResult::Failed(_) = self.result
            && let Some(entry) = engine.store.peek(self.key.bytes())
        {
            entry.back_off_until(retry_at());
        }
        // If the entry is still in the store, its refresh came to nothing.
        if let Some(entry) = &self.refreshed {
            entry.back_off_until(retry_at());
            entry.set_refreshing(false);
        }
        let mut flights = engine.flights.lock();
        if flights.get(&self.key).is_some_and(|current| Arc::ptr_eq(current, &self.flight)) {
            flights.remove(&self.key);
        }
        drop(flights);
        let _ = self.flight.result.set(std::mem::replace(&mut self.result, LoadResult::Again));
    }
}
