//! One route's way through the breaker and the limit.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::sync::{Arc, Weak};
use std::task::Poll;

use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};

use super::breaker::{Breaker, BreakerConfig, Role};
use super::history::{History, KeyState};
use super::limit::{Limit, Permit};
use super::permits::{Priority, Rank};
use super::reentry::{ActiveCall, Held, Interest, Wanted};
use super::round::CallResult;
use crate::core::{Clock, Entry, Key, Millis, Shed};

/// Further sources share one breaker.
const MAX_SOURCES: usize = 512;

/// One route's guard.
pub(crate) struct Guard {
    route: u16,
    name: Arc<str>,
    clock: Clock,
    /// By their source.
    breakers: Mutex<BTreeMap<u64, Breaker>>,
    history: Arc<History>,
    shared_limit: Arc<Limit>,
    own_limits: Mutex<BTreeMap<NonZeroUsize, Arc<Limit>>>,
    /// Some of the route's most asked-for entries, for the breaker to probe with.
    popular: Mutex<[Weak<Entry>; 4]>,
}

/// A request to call the origin.
pub(crate) struct Call {
    pub(crate) priority: Priority,
    /// The route's own limit, in place of the cache's.
    pub(crate) limit: Option<NonZeroUsize>,
    pub(crate) breaker: Option<BreakerConfig>,
    /// A hash of what is asked for.
    pub(crate) resource: u64,
    /// A hash of who asks, or zero if that is not known. One client's failures are not another's.
    pub(crate) client: u64,
    /// The store holds a value for it.
    pub(crate) is_stored: bool,
    /// What it loads, so that asking for one of these from within is an error and not a hang.
    pub(crate) keys: Vec<Key>,
    pub(crate) parent: Option<Arc<ActiveCall>>,
    pub(crate) wanted: Arc<dyn Wanted>,
}

impl Guard {
    pub(crate) fn new(
        route: u16,
        name: Arc<str>,
        clock: Clock,
        history: Arc<History>,
        shared_limit: Arc<Limit>,
    ) -> Arc<Self> {
        let (breakers, own_limits, popular) = Default::default();
        Arc::new(Self { route, name, clock, breakers, history, shared_limit, own_limits, popular })
    }

    fn breaker(&self, config: BreakerConfig) -> MappedMutexGuard<'_, Breaker> {
        MutexGuard::map(self.breakers.lock(), |all| {
            let has_place = all.len() < MAX_SOURCES || all.contains_key(&config.source);
            all.entry(if has_place { config.source } else { 0 }).or_default()
        })
    }

    pub(crate) fn is_open(&self) -> bool {
        self.breakers.lock().values().any(|breaker| breaker.is_tripped(self.clock.now()))
    }

    pub(crate) fn running(&self) -> usize {
        self.shared_limit.calls_on(self.route).0 + self.running_apart()
    }

    /// Those under limits of the route's own.
    pub(crate) fn running_apart(&self) -> usize {
        self.own_limits.lock().values().map(|limit| limit.calls_on(self.route).0).sum()
    }

    pub(crate) fn queued(&self) -> usize {
        let own_limits = self.own_limits.lock();
        let limits = own_limits.values().chain([&self.shared_limit]);
        limits.map(|limit| limit.calls_on(self.route).1).sum()
    }

    /// Offers a new entry as one to probe with, in place of the least popular.
    pub(crate) fn remember(&self, entry: &Arc<Entry>) {
        let mut popular = self.popular.lock();
        let least = popular.iter_mut().min_by_key(|known| hits(known, entry.loaded_at));
        least.into_iter().for_each(|least| *least = Arc::downgrade(entry));
    }

    /// Makes the next hit on a popular entry refresh it, so that a route with few misses has a
    /// success to show for itself.
    fn probe_with_popular_entry(&self) {
        let (popular, now) = (self.popular.lock().clone(), self.clock.now());
        let best = popular.iter().filter_map(|entry| Some((hits(entry, now)?, entry.upgrade()?)));
        best.max_by_key(|(hits, _)| *hits).into_iter().for_each(|(_, entry)| entry.mark_due());
    }

    pub(crate) async fn admit(self: &Arc<Self>, call: Call) -> Result<Admission, Shed> {
        let Call { priority, keys, parent, wanted, .. } = call;
        let resource = call.resource.wrapping_add(self.route.into());
        let client = (call.client != 0).then(|| call.client.wrapping_add(self.route.into()));
        // A load is for everyone, but what a bypassed read gets may depend on who asks.
        let subject = resource ^ if priority == Priority::Bypass { call.client } else { 0 };
        let state = match client.map(|client| self.history.state(client, false)) {
            Some(KeyState::Failed) => KeyState::Failed,
            _ => self.history.state(subject, call.is_stored),
        };

        // Work inside work that this breaker admitted is part of it: a probe must be able to finish.
        let is_mine = |call: &ActiveCall| {
            call.route == self.route && Arc::ptr_eq(&call.cache, &self.shared_limit)
        };
        let is_nested = parent.as_ref().is_some_and(|parent| parent.ancestors().any(is_mine));
        let config = call.breaker.filter(|_| !is_nested);
        let now = || self.clock.now();
        if config.is_some_and(|config| self.breaker(config).refuses(state, now)) {
            return Err(Shed::BreakerOpen);
        }

        let limit = match call.limit {
            Some(permits) => (self.own_limits.lock().entry(permits))
                .or_insert_with(|| self.shared_limit.fixed(permits.get()))
                .clone(),
            None => self.shared_limit.clone(),
        };
        let is_known = self.history.state(resource, call.is_stored) == KeyState::Worked;
        let interest = wanted.interest();
        let rank = Rank::new(priority, is_known);
        let at_once = (!interest.may_lend()).then(|| limit.try_acquire(self.route, rank)).flatten();
        let ((held, own), queued) = match at_once {
            Some(permit) => (owned(permit), false),
            None => {
                let arrived = now();
                let mut queue = Box::pin(self.queue(&limit, priority, is_known, interest));
                let (turn, queued) = match futures_util::poll!(&mut queue) {
                    Poll::Ready(turn) => (turn, false),
                    Poll::Pending => (queue.await, true),
                };
                // Calls that hang keep their permits, so too few end for the breaker to count.
                if let (Err(Shed::QueueTimeout), Some(config)) = (&turn, config)
                    && limit.is_hung(self.route)
                {
                    self.tell_breaker(config, state, Some(arrived));
                }
                (turn?, queued)
            }
        };
        let held = Arc::new(Held::new(Some(held)));

        // The breaker may have opened while this call queued.
        let admit = |config| Some((config, self.breaker(config).admit(config, state, now)?));
        let breaker = config.map(|config| admit(config).ok_or(Shed::BreakerOpen)).transpose()?;
        let call = Arc::new(ActiveCall {
            cache: self.shared_limit.clone(),
            route: self.route,
            limit,
            permit: Arc::downgrade(&held),
            keys,
            parent,
            wanted,
            ceded: Default::default(),
            number: Default::default(),
        });
        let guard = self.clone();
        Ok(Admission {
            guard,
            call,
            _held: held,
            own,
            priority,
            queued,
            resource,
            subject,
            client,
            state,
            breaker,
            began: now(),
        })
    }

    /// Whether the route's calls have stopped ending, so that a new one is not worth waiting for.
    pub(crate) fn is_hung(&self) -> bool {
        let own_limits = self.own_limits.lock();
        own_limits.values().chain([&self.shared_limit]).any(|limit| limit.is_hung(self.route))
    }

    /// Tells of a success, or of the failure of a call that began at `failed`.
    fn tell_breaker(&self, config: BreakerConfig, state: KeyState, failed: Option<Millis>) {
        let (mut breaker, now) = (self.breaker(config), self.clock.now());
        let was_open = breaker.is_open();
        match failed {
            Some(began) => breaker.fail(config, state, began, now),
            None => breaker.succeed(now),
        }
        let (is_open, wants_check) = (breaker.is_open(), breaker.wants_check(config, now));
        drop(breaker);
        if wants_check {
            self.probe_with_popular_entry();
        }
        let route = &*self.name;
        match (was_open, is_open) {
            (false, true) => {
                tracing::warn!(route, "the origin keeps failing, so the breaker opened")
            }
            (true, false) => {
                tracing::info!(route, "the origin answers again, so the breaker closed")
            }
            _ => {}
        }
    }

    async fn queue(
        &self,
        limit: &Arc<Limit>,
        mut priority: Priority,
        is_known: bool,
        interest: &Interest,
    ) -> Result<Turn, Shed> {
        loop {
            let is_background = priority == Priority::Background;
            tokio::select! {
                biased;
                loan = interest.borrow(limit) => return Ok((loan, Weak::new())),
                // A refresh that a caller has come to wait for is a miss, and queues as one.
                () = interest.until_empty(false), if is_background => priority = Priority::Miss,
                permit = limit.acquire(self.route, Rank::new(priority, is_known)) => {
                    return permit.map(owned);
                }
                () = interest.until_empty(true), if !is_background => return Err(Shed::Abandoned),
            }
        }
    }
}

/// A permit, and a way to report on it unless it is borrowed.
type Turn = (Arc<dyn Send + Sync>, Weak<Permit>);

fn owned(permit: Permit) -> Turn {
    let permit = Arc::new(permit);
    let own = Arc::downgrade(&permit);
    (permit, own)
}

/// How often a fresh entry has been asked for.
fn hits(entry: &Weak<Entry>, now: Millis) -> Option<u32> {
    let entry = entry.upgrade()?;
    (entry.left(now) > 0 && !entry.is_due() && !entry.is_purged()).then(|| entry.popularity())
}

/// Leave to call the origin. Dropping it gives the permit back.
pub(crate) struct Admission {
    guard: Arc<Guard>,
    pub(crate) call: Arc<ActiveCall>,
    _held: Arc<Held>,
    own: Weak<Permit>,
    pub(crate) priority: Priority,
    /// It had to wait for its permit.
    pub(crate) queued: bool,
    resource: u64,
    subject: u64,
    client: Option<u64>,
    state: KeyState,
    /// Until the breaker has been told the result.
    breaker: Option<(BreakerConfig, Role)>,
    began: Millis,
}

impl Admission {
    /// Runs `work` as the holder of the permit, so that it can lend it.
    pub(crate) fn scope<F: Future>(&self, work: F) -> impl Future<Output = F::Output> + use<F> {
        self.call.clone().scope(work)
    }

    /// Waits until the call has been [ceded](ActiveCall::cede), which may be never.
    pub(crate) async fn ceded(&self) {
        self.call.ceded.wait().await;
    }

    pub(crate) fn is_ceded(&self) -> bool {
        self.call.ceded.initialized()
    }

    /// Gives the permit back while the call goes on, because it was ceded or has taken too long.
    pub(crate) fn give_up(self) {
        let permit = self.own.upgrade().filter(|_| !self.is_ceded());
        permit.inspect(|permit| permit.report(CallResult::TimedOut));
    }

    pub(crate) fn report(&mut self, result: CallResult) {
        self.own.upgrade().inspect(|permit| permit.report(result));
        let (guard, succeeded) = (&self.guard, result == CallResult::Succeeded);
        guard.history.record(self.subject, succeeded);
        self.client.inspect(|&client| guard.history.record(client, succeeded));
        if succeeded && self.resource != self.subject {
            guard.history.record(self.resource, true);
        }

        if let Some((config, _)) = self.breaker.take() {
            guard.tell_breaker(config, self.state, (!succeeded).then_some(self.began));
        }
    }
}

impl Drop for Admission {
    fn drop(&mut self) {
        if let Some((config, role)) = self.breaker {
            self.guard.breaker(config).abandon(role, self.state);
        }
    }
}
