//! A limit on concurrent calls, with a bounded queue.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};

use super::permits::{Grant, LimitConfig, Permits, Place, Rank, STALL, Usage};
use super::round::{CallResult, Seconds};
use super::running::Running;
use crate::core::{Clock, Shed};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Queue {
    pub(crate) length: usize,
    pub(crate) wait: Duration,
    /// How much longer a call waits while an adaptive limit is on its way up.
    pub(crate) grace: Duration,
}

type State = Permits<oneshot::Sender<Permit>>;

pub(crate) struct Limit {
    clock: Clock,
    queue: Queue,
    state: Mutex<State>,
    /// Only a cache's shared limit, which every call knows, has any.
    pub(crate) running: Running,
}

impl Limit {
    pub(crate) fn new(config: LimitConfig, queue: Queue, clock: Clock) -> Arc<Self> {
        let state = Mutex::new(Permits::new(config));
        Arc::new(Self { clock, queue, state, running: Running::default() })
    }

    /// A limit of `permits` that queues as this one does.
    pub(super) fn fixed(&self, permits: usize) -> Arc<Self> {
        Self::new(LimitConfig { most: permits, adaptive: None }, self.queue, self.clock)
    }

    /// A permit, if there is one for the call and nobody waits.
    pub(super) fn try_acquire(self: &Arc<Self>, route: u16, rank: Rank) -> Option<Permit> {
        Some(self.permit(self.update(|state, now| state.arrive(route, rank, now))?))
    }

    pub(super) async fn acquire(self: &Arc<Self>, route: u16, rank: Rank) -> Result<Permit, Shed> {
        let arrived = self.update(|state, now| {
            state.arrive(route, rank, now).ok_or_else(|| {
                let (sender, turn) = oneshot::channel();
                (state.enqueue(route, rank, sender), turn)
            })
        });
        let (place, mut turn) = match arrived {
            Ok(grant) => return Ok(self.permit(grant)),
            Err(queued) => queued,
        };
        let _queued = Queued { limit: self, route, place };
        // A route stalls with no event to say so.
        let watch_for_stalls = async {
            loop {
                sleep(Duration::from_secs_f64(STALL)).await;
                self.update(|_, _| ());
            }
        };
        let is_catching_up = || self.state.lock().is_catching_up(route, self.clock.seconds());
        let waiting = async {
            match timeout(self.queue.wait, &mut turn).await {
                Err(_) if is_catching_up() => timeout(self.queue.grace, turn).await,
                waited => waited,
            }
        };
        tokio::select! {
            biased;
            turn = waiting => {
                turn.map_err(|_| Shed::QueueTimeout)?.map_err(|_| Shed::QueueFull)
            }
            never = watch_for_stalls => never,
        }
    }

    /// Holds the limit to this node's part of a fleet-wide one.
    pub(crate) fn set_share(self: &Arc<Self>, share: usize) {
        self.update(|state, _| state.set_share(share));
    }

    pub(crate) fn usage(self: &Arc<Self>) -> Usage {
        self.update(|state, _| state.usage())
    }

    pub(super) fn is_hung(&self, route: u16) -> bool {
        self.state.lock().is_hung(route, self.clock.seconds())
    }

    pub(super) fn calls_on(&self, route: u16) -> (usize, usize) {
        self.state.lock().calls_on(route)
    }

    /// The most permits that could have been used at once since the last call.
    pub(crate) fn take_peak_demand(&self) -> usize {
        self.state.lock().take_peak_demand()
    }

    /// Applies `change`, then hands out whatever permits are free.
    fn update<T>(self: &Arc<Self>, change: impl FnOnce(&mut State, Seconds) -> T) -> T {
        let mut state = self.state.lock();
        let now = self.clock.seconds();
        state.expire(now);
        let result = change(&mut state, now);
        let served: Vec<_> = std::iter::from_fn(|| state.next(now)).collect();
        state.shed_beyond(self.queue.length, now);
        // A permit whose waiter has just left is dropped, which takes the lock.
        drop(state);
        for (waiter, grant) in served {
            let _ = waiter.send(self.permit(grant));
        }
        result
    }

    fn permit(self: &Arc<Self>, grant: Grant) -> Permit {
        Permit { limit: self.clone(), grant, result: OnceLock::new() }
    }
}

/// Leaves the queue when the caller does.
struct Queued<'a> {
    limit: &'a Limit,
    route: u16,
    place: Place,
}

impl Drop for Queued<'_> {
    fn drop(&mut self) {
        self.limit.state.lock().leave(self.route, self.place, self.limit.clock.seconds());
    }
}

pub(super) struct Permit {
    limit: Arc<Limit>,
    grant: Grant,
    result: OnceLock<CallResult>,
}

impl Permit {
    /// Says how the call went. The limit hears of it as the permit is given back, or at once if the
    /// call timed out and so keeps the permit.
    pub(super) fn report(&self, result: CallResult) {
        if self.result.set(result).is_ok() && result == CallResult::TimedOut {
            self.limit.update(|state, now| state.report(self.grant, result, now));
        }
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let result = self.result.take().unwrap_or(CallResult::Unknown);
        self.limit.update(|state, now| {
            if result != CallResult::TimedOut {
                state.report(self.grant, result, now);
            }
            state.release(self.grant, result);
        });
    }
}
