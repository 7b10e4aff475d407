//! The last line of defence: a limit on loads and a circuit breaker. Hits never come here.

mod breaker;
mod limit;
mod loan;

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::sync::Arc;

use parking_lot::Mutex;

pub(crate) use self::breaker::Sensitivity;
use self::breaker::{Breaker, Role};
pub(crate) use self::limit::{Limit, Priority, Queue};
use self::loan::Held;
pub(crate) use self::loan::{Holder, Lenders};
use crate::model::{Clock, Key, Shed};

/// One route's guard.
pub(crate) struct Guard {
    route: Arc<str>,
    clock: Clock,
    breaker: Option<Mutex<Breaker>>,
    queue: Queue,
    shared_limit: Arc<Limit>,
    own_limits: Mutex<BTreeMap<NonZeroUsize, Arc<Limit>>>,
    /// Each call that waits for a permit holds a clone.
    queuers: Arc<()>,
}

/// A request to call the origin.
pub(crate) struct Call<'a> {
    pub(crate) priority: Priority,
    /// The route's own limit, in place of the cache's.
    pub(crate) limit: Option<NonZeroUsize>,
    /// Tells one key's failures from another's.
    pub(crate) subject: u64,
    /// What it loads, so that asking for one of these from within is an error and not a hang.
    pub(crate) keys: Vec<Key>,
    pub(crate) parent: Option<Arc<Holder>>,
    pub(crate) lenders: &'a Lenders,
}

impl Guard {
    pub(crate) fn new(
        route: Arc<str>,
        clock: Clock,
        breaker: Option<Sensitivity>,
        queue: Queue,
        shared_limit: Arc<Limit>,
    ) -> Arc<Self> {
        let breaker = breaker.map(|sensitivity| Mutex::new(Breaker::new(sensitivity)));
        Arc::new(Self {
            route,
            clock,
            breaker,
            queue,
            shared_limit,
            own_limits: Mutex::default(),
            queuers: Arc::new(()),
        })
    }

    pub(crate) fn is_open(&self) -> bool {
        self.breaker.as_ref().is_some_and(|breaker| breaker.lock().is_open())
    }

    pub(crate) fn queued(&self) -> usize {
        Arc::strong_count(&self.queuers) - 1
    }

    pub(crate) async fn admit(self: &Arc<Self>, call: Call<'_>) -> Result<Admission, Shed> {
        let Call { priority, subject, keys, parent, lenders, .. } = call;
        // Work inside work that this breaker admitted is part of it: a probe must be able to finish.
        let is_mine = |holder: &Holder| Arc::ptr_eq(&holder.guard, self);
        let nested = parent.as_ref().is_some_and(|parent| parent.lineage().any(is_mine));
        let breaker = self.breaker.as_ref().filter(|_| !nested);
        let now = || self.clock.now();
        if breaker.is_some_and(|breaker| breaker.lock().refuses(subject, now)) {
            return Err(Shed::BreakerOpen);
        }

        let own_limit = call.limit.map(|permits| {
            let mut limits = self.own_limits.lock();
            limits.entry(permits).or_insert_with(|| Limit::new(permits.get(), self.queue)).clone()
        });
        let limit = own_limit.as_ref().unwrap_or(&self.shared_limit);
        let queuer = self.queuers.clone();
        let own = async {
            if priority != Priority::Background {
                return limit.acquire(priority).await;
            }
            // A refresh that a caller has come to wait for is a miss, and queues as one.
            tokio::select! {
                biased;
                _ = lenders.awaited.wait() => {}
                permit = limit.acquire(priority) => return permit,
            }
            limit.acquire(Priority::Miss).await
        };
        let permit: Box<dyn Send> = tokio::select! {
            biased;
            loan = lenders.borrow(limit) => loan,
            permit = own => Box::new(permit?),
        };
        drop(queuer);

        // The breaker may have opened while this call queued.
        let role = breaker.map(|breaker| breaker.lock().admit(subject, now));
        let role = role.map(|role| role.ok_or(Shed::BreakerOpen)).transpose()?;
        let permit = Arc::new(Held::new(permit));
        let holder = Holder {
            guard: self.clone(),
            limit: limit.clone(),
            permit: Arc::downgrade(&permit),
            keys,
            parent,
            ceded: Default::default(),
        };
        Ok(Admission { holder: Arc::new(holder), _permit: permit, subject, role })
    }
}

/// Leave to call the origin. Dropping it gives the permit back and tells the breaker nothing.
pub(crate) struct Admission {
    holder: Arc<Holder>,
    _permit: Arc<Held>,
    subject: u64,
    role: Option<Role>,
}

impl Admission {
    /// Runs `work` as the holder of the permit, so that it can lend it.
    pub(crate) fn scope<F: Future>(&self, work: F) -> impl Future<Output = F::Output> + use<F> {
        self.holder.clone().scope(work)
    }

    /// The result of `work`, or `None` as soon as it has been [ceded](Holder::cede). A result that is
    /// ready by then is returned, and `is_ceded` tells.
    pub(crate) async fn until_ceded<F: Future>(&self, work: F) -> Option<F::Output> {
        tokio::select! {
            biased;
            result = work => Some(result),
            _ = self.holder.ceded.wait() => None,
        }
    }

    pub(crate) fn is_ceded(&self) -> bool {
        self.holder.ceded.initialized()
    }

    pub(crate) fn finish(mut self, succeeded: bool) {
        if self.is_ceded() {
            return;
        }
        let guard = &self.holder.guard;
        let (Some(role), Some(breaker)) = (self.role.take(), &guard.breaker) else { return };
        let mut breaker = breaker.lock();
        let was_open = breaker.is_open();
        breaker.record(role, self.subject, succeeded, guard.clock.now());
        let change = (was_open, breaker.is_open());
        drop(breaker);
        match change {
            (false, true) => tracing::warn!(
                route = &*guard.route,
                "the origin keeps failing, so the breaker opened"
            ),
            (true, false) => tracing::info!(
                route = &*guard.route,
                "the origin answers again, so the breaker closed"
            ),
            _ => {}
        }
    }
}

impl Drop for Admission {
    fn drop(&mut self) {
        if let (Some(role), Some(breaker)) = (self.role, &self.holder.guard.breaker) {
            breaker.lock().abandon(role);
        }
    }
}
