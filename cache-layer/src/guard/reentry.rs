//! Calls that ask the cache for something themselves.
//!
//! Such a call is idle while it waits, so the load that it waits for may borrow its permit, and a full
//! limit cannot deadlock. One borrows at a time: the origin sees no more calls than there are permits.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock, Weak};

use futures_util::FutureExt;
use futures_util::future::select_all;
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::{Notify, SetOnce};

use super::limit::Limit;
use super::outside::Read;
use super::running::HasDependencies;
use crate::core::{Dependencies, Key};

/// A permit, own or borrowed. It is given back when its holder and its borrower have both ended.
pub(super) type Held = tokio::sync::Mutex<Option<Arc<dyn Send + Sync>>>;

tokio::task_local! {
    static CURRENT: Arc<ActiveCall>;
}

/// A call to the origin, as the code inside it sees it.
pub(crate) struct ActiveCall {
    /// The cache's limit, which also tells one cache from another.
    pub(super) cache: Arc<Limit>,
    pub(super) route: u16,
    /// The limit that its permit is from.
    pub(super) limit: Arc<Limit>,
    pub(super) permit: Weak<Held>,
    pub(super) keys: Vec<Key>,
    /// The call inside which this one began.
    pub(super) parent: Option<Arc<ActiveCall>>,
    pub(super) wanted: Arc<dyn Wanted>,
    pub(super) ceded: SetOnce<()>,
    /// Its place among its cache's running loads, if those are listed.
    pub(crate) number: OnceLock<u64>,
}

impl ActiveCall {
    /// A load that takes no permit. What it waits for may borrow its parent's.
    pub(crate) fn unguarded(
        cache: &Arc<Limit>,
        key: Key,
        parent: Option<Arc<Self>>,
        wanted: Arc<dyn Wanted>,
    ) -> Arc<Self> {
        Arc::new(Self {
            cache: cache.clone(),
            route: u16::MAX,
            limit: parent.as_ref().map_or(cache, |parent| &parent.limit).clone(),
            permit: parent.as_ref().map_or_else(Weak::new, |parent| parent.permit.clone()),
            keys: vec![key],
            parent,
            wanted,
            ceded: SetOnce::new(),
            number: OnceLock::new(),
        })
    }

    #[inline]
    pub(crate) fn current() -> Option<Arc<Self>> {
        let call = CURRENT.try_with(Arc::clone).ok()?;
        if call.ceded.initialized() { call.parent.clone() } else { Some(call) }
    }

    /// The nearest call whose result may be stored. A bypassed read is a part of the load around it.
    #[inline]
    pub(crate) fn current_load() -> Option<Arc<Self>> {
        Self::current()?.nearest_load()
    }

    #[inline]
    pub(super) fn nearest_load(self: Arc<Self>) -> Option<Arc<Self>> {
        let mut calls = std::iter::successors(Some(self), |call| call.parent.clone());
        calls.find(|call| !call.keys.is_empty())
    }

    pub(crate) fn dependencies(&self) -> MutexGuard<'_, Dependencies> {
        self.wanted.interest().dependencies.lock()
    }

    /// Its route's id and its first key, unless it is unguarded.
    pub(crate) fn subject(&self) -> Option<(u16, Option<&Key>)> {
        (self.route != u16::MAX).then(|| (self.route, self.keys.first()))
    }

    /// Whether it belongs to the cache that has this limit.
    pub(crate) fn is_in(&self, cache: &Arc<Limit>) -> bool {
        Arc::ptr_eq(&self.cache, cache)
    }

    /// Says that the current call has reached another guard, which answers for it from here on.
    pub(crate) fn cede() {
        let Ok(call) = CURRENT.try_with(Arc::clone) else { return };
        // At once, since that guard may need this very permit.
        if let Some(permit) = call.permit.upgrade()
            && let Ok(mut permit) = permit.try_lock()
        {
            *permit = None;
        }
        let _ = call.ceded.set(());
        // What it has read so far, it read in middleware between the two layers.
        if let Some(request) = call.cache.running.request() {
            let read = call.dependencies().clone();
            let Some(since) = read.began.map(|began| began.or_earlier(read.since)) else { return };
            let read: Read = Arc::new(move |load, _| load.inherit(&read));
            request.earlier.lock().add(since, [read]);
        }
    }

    /// Says that the current load makes a response, which may hold whatever its request has read.
    /// Returns where the purge log stood before that.
    pub(crate) fn respond(is_per_user: bool, is_for_all: bool) -> Option<u64> {
        let load = Self::current_load().filter(|load| load.cache.running.is_kept())?;
        let mut dependencies = load.dependencies();
        dependencies.is_per_user = is_per_user;
        load.cache.running.hand_over(&mut dependencies, is_for_all);
        dependencies.since.map(|since| since.purge_log)
    }

    /// Whether the current load may yet turn out to be for its own caller alone.
    pub(crate) fn may_be_private() -> bool {
        Self::current_load().is_some_and(|load| {
            let dependencies = load.dependencies();
            dependencies.is_private
                || !dependencies.is_per_user && load.cache.running.sessions_vary.load(Relaxed)
        })
    }

    /// Says that the current call, if any, was given a result that nobody else may have.
    #[cold]
    pub(crate) fn note_private() {
        Self::current_load().inspect(|load| load.dependencies().keep_private());
    }

    /// Says that the current call, if any, was given an entry that a soft purge has outdated.
    #[cold]
    pub(crate) fn note_outdated() {
        Self::current_load().inspect(|load| load.dependencies().is_outdated = true);
    }

    pub(crate) fn holds_permit(&self) -> bool {
        self.permit.strong_count() > 0 && !self.ceded.initialized()
    }

    pub(crate) fn is_unwanted(&self) -> bool {
        self.wanted.interest().is_empty()
    }

    /// A load is running for as long as the first work that it is given.
    pub(crate) fn scope<F: Future>(self: Arc<Self>, work: F) -> impl Future<Output = F::Output> {
        let is_listed = self.cache.running.is_kept() && !self.keys.is_empty();
        let listed = (is_listed && self.number.get().is_none()).then(|| {
            let outer = self.ancestors().filter(|call| call.is_in(&self.cache));
            let inside = outer.filter_map(|call| call.number.get().copied()).collect();
            let number = self.cache.running.add(self.clone(), inside);
            let _ = self.number.set(number);
            scopeguard::guard(self.cache.clone(), move |cache| cache.running.remove(number))
        });
        CURRENT.scope(self, work).inspect(|_| drop(listed))
    }

    /// This call and those that it began in.
    pub(crate) fn ancestors(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |call| call.parent.as_deref())
    }

    /// Whether waiting for `key`, in the cache that has this limit, would mean waiting for itself.
    pub(crate) fn would_deadlock(self: &Arc<Self>, key: &Key, cache: &Arc<Limit>) -> bool {
        let (mut blocked, mut next) = (vec![self.clone()], 0);
        while let Some(call) = blocked.get(next).cloned() {
            if call.is_in(cache) && call.keys.contains(key) {
                return true;
            }
            for waiter in call.wanted.interest().calls() {
                if !blocked.iter().any(|known| Arc::ptr_eq(known, &waiter)) {
                    blocked.push(waiter);
                }
            }
            next += 1;
        }
        false
    }
}

/// Something whose result callers wait for.
pub(crate) trait Wanted: Send + Sync {
    fn interest(&self) -> &Interest;
}

impl Wanted for Interest {
    fn interest(&self) -> &Interest {
        self
    }
}

impl HasDependencies for ActiveCall {
    fn lock_dependencies(&self) -> MutexGuard<'_, Dependencies> {
        self.dependencies()
    }
}

/// Who is waiting for one call.
#[derive(Default)]
pub(crate) struct Interest {
    state: Mutex<State>,
    changed: Notify,
    /// Those of the result that they wait for.
    pub(crate) dependencies: Mutex<Dependencies>,
}

#[derive(Default)]
struct State {
    count: usize,
    /// Those that are calls to the origin themselves.
    calls: Vec<Weak<ActiveCall>>,
}

/// Counts as a waiter until it is dropped.
pub(crate) struct InterestGuard {
    wanted: Arc<dyn Wanted>,
    call: Option<Weak<ActiveCall>>,
}

impl InterestGuard {
    /// `call` is the waiter, if that is a call to the origin itself.
    pub(crate) fn new(wanted: Arc<dyn Wanted>, call: Option<&Arc<ActiveCall>>) -> Self {
        let call = call.map(Arc::downgrade);
        wanted.interest().add(call.clone());
        Self { wanted, call }
    }
}

impl Interest {
    /// Counts a waiter who never leaves, so that the call is not dropped as unwanted.
    pub(crate) fn keep(&self) {
        self.add(None);
    }

    fn add(&self, call: Option<Weak<ActiveCall>>) {
        let mut state = self.state.lock();
        state.count += 1;
        if state.count == 1 || call.is_some() {
            self.changed.notify_waiters();
        }
        state.calls.extend(call);
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.state.lock().count == 0
    }

    /// Waits until there is no waiter, or until there is one.
    pub(super) async fn until_empty(&self, is_empty: bool) {
        loop {
            let changed = self.changed.notified();
            if self.is_empty() == is_empty {
                return;
            }
            changed.await;
        }
    }

    /// Whether a waiter is itself a call, and so may have a permit to lend.
    pub(super) fn may_lend(&self) -> bool {
        !self.state.lock().calls.is_empty()
    }

    fn calls(&self) -> Vec<Arc<ActiveCall>> {
        let calls = self.state.lock().calls.clone();
        calls.iter().filter_map(Weak::upgrade).collect()
    }

    /// Waits until a permit of `limit` can be borrowed, which may be never.
    pub(super) async fn borrow(&self, limit: &Arc<Limit>) -> Arc<dyn Send + Sync> {
        loop {
            let changed = self.changed.notified();
            let offers: Vec<_> = (self.calls().into_iter())
                .filter(|call| Arc::ptr_eq(&call.limit, limit))
                .filter_map(|call| Some(Box::pin(call.permit.upgrade()?.lock_owned())))
                .collect();
            if offers.is_empty() {
                changed.await;
                continue;
            }
            tokio::select! {
                biased;
                (loan, ..) = select_all(offers) => return Arc::new(loan),
                () = changed => {}
            }
        }
    }
}

impl Drop for InterestGuard {
    fn drop(&mut self) {
        let mut state = self.wanted.interest().state.lock();
        state.count -= 1;
        if let Some(call) = &self.call
            && let Some(index) = state.calls.iter().rposition(|known| known.ptr_eq(call))
        {
            state.calls.swap_remove(index);
        }
        if state.count == 0 {
            self.wanted.interest().changed.notify_waiters();
        }
    }
}
