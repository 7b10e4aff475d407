//! A limit on concurrent loads, with a bounded queue that is served by priority.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::model::Shed;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Priority {
    Miss,
    Bypass,
    /// Takes at most half of the permits.
    Background,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Queue {
    pub(crate) length: usize,
    pub(crate) wait: Duration,
}

/// Orders the queue: by priority, then by arrival.
type Place = (Priority, u64);

pub(crate) struct Limit {
    queue: Queue,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    permits: usize,
    running: usize,
    in_background: usize,
    arrivals: u64,
    waiting: BTreeMap<Place, oneshot::Sender<Permit>>,
    peak_demand: usize,
}

impl State {
    fn take(&mut self, priority: Priority) -> bool {
        let background = priority == Priority::Background;
        let free = self.running < self.permits
            && !(background && self.in_background >= (self.permits / 2).max(1));
        self.running += usize::from(free);
        self.in_background += usize::from(free && background);
        free
    }

    fn demand(&self) -> usize {
        self.running + self.waiting.len()
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Usage {
    pub(crate) permits: usize,
    pub(crate) running: usize,
    pub(crate) queued: usize,
}

impl Limit {
    pub(crate) fn new(permits: usize, queue: Queue) -> Arc<Self> {
        Arc::new(Self { queue, state: Mutex::new(State { permits, ..State::default() }) })
    }

    pub(crate) async fn acquire(self: &Arc<Self>, priority: Priority) -> Result<Permit, Shed> {
        let (place, turn) = {
            let mut state = self.state.lock();
            state.peak_demand = state.peak_demand.max(state.demand() + 1);
            if state.take(priority) {
                return Ok(Permit { limit: self.clone(), priority });
            }
            state.arrivals += 1;
            let place = (priority, state.arrivals);
            let (sender, turn) = oneshot::channel();
            state.waiting.insert(place, sender);
            if state.waiting.len() > self.queue.length {
                // The least urgent gives way, which is often the newcomer.
                state.waiting.pop_last();
            }
            (place, turn)
        };
        let _waiting = Waiting { limit: self, place };
        let turn = tokio::time::timeout(self.queue.wait, turn).await;
        turn.map_err(|_| Shed::QueueTimeout)?.map_err(|_| Shed::QueueFull)
    }

    pub(crate) fn resize(self: &Arc<Self>, permits: usize) {
        self.update(|state| state.permits = permits);
    }

    pub(crate) fn usage(&self) -> Usage {
        let state = self.state.lock();
        Usage { permits: state.permits, running: state.running, queued: state.waiting.len() }
    }

    /// The most loads that ran or waited at once since the last call.
    pub(crate) fn take_peak_demand(&self) -> usize {
        let mut state = self.state.lock();
        let demand = state.demand();
        std::mem::replace(&mut state.peak_demand, demand)
    }

    /// Applies `change`, then hands out whatever permits it freed.
    fn update(self: &Arc<Self>, change: impl FnOnce(&mut State)) {
        let mut served = Vec::new();
        let mut state = self.state.lock();
        change(&mut state);
        while let Some(&(priority, _)) = state.waiting.keys().next()
            && state.take(priority)
        {
            served.extend(state.waiting.pop_first());
        }
        // A permit whose waiter has just left is dropped, which takes the lock.
        drop(state);
        for ((priority, _), waiter) in served {
            let _ = waiter.send(Permit { limit: self.clone(), priority });
        }
    }
}

/// Leaves the queue when the waiter does.
struct Waiting<'a> {
    limit: &'a Limit,
    place: Place,
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.limit.state.lock().waiting.remove(&self.place);
    }
}

pub(crate) struct Permit {
    limit: Arc<Limit>,
    priority: Priority,
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.limit.update(|state| {
            state.running -= 1;
            state.in_background -= usize::from(self.priority == Priority::Background);
        });
    }
}
