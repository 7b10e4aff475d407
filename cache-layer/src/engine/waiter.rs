//! Waiting for loads: the one loop that responses, values and batches of values all go through.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep_until};

use super::Engine;
use super::loader::{Load, LoadResult, LoadedEntry, Loader, Marker, Partial};
use super::single_flight::Flight;
use crate::core::duration;
use crate::core::freshness::{Decision, Demand, may_fall_back};
use crate::core::{Content, Entry, Failure, Key, Outcome, VaryNames};
use crate::origin::{ActiveCall, Waiters, Waiting};

/// After this many flights that were of no use to it, a caller loads alone.
const MAX_FLIGHTS: usize = 4;
/// How often a caller who has a fallback looks whether the route's calls hang.
const HANG_CHECK: Duration = Duration::from_millis(250);

/// What the loop needs from whoever waits.
pub(crate) trait Caller {
    /// A loader for the waiter with this index.
    fn loader(&mut self, index: usize, load: &Load) -> Box<dyn Loader>;

    fn accepts(&self, entry: &Entry) -> bool;

    /// The key of the caller's own variant, if its values can vary.
    fn variant(&self, _: &VaryNames) -> Option<Key> {
        None
    }

    /// Whether the caller takes a load that cannot be shared back, to ask the origin in its own way.
    fn takes_back(&self, _why: Outcome, _: &Load) -> bool {
        false
    }

    /// Whether the first failure may be due to whoever began that load, so that another is worth it.
    fn retries(&self, _: &Failure, _: &Load) -> bool {
        false
    }

    /// Whether the caller can read a result while it arrives.
    fn streams(&self) -> bool {
        false
    }

    /// Offers it one. Returns whether that has [answered](Self::is_answered) it.
    fn stream(&mut self, _: &Partial, _leads: bool, _: &Load) -> bool {
        false
    }

    /// Whether a load has answered the caller directly.
    fn is_answered(&self) -> bool {
        false
    }

    /// What the flights of one round share, if they are a batch.
    fn batch(&mut self) -> Option<Arc<Waiters>> {
        None
    }

    /// Every waiter of this round has joined a flight.
    fn end_round(&mut self) {}
}

/// One caller's wait for one key.
pub(crate) struct Waiter {
    pub(crate) load: Load,
    /// `Again` for as long as the wait goes on.
    pub(crate) result: LoadResult,
    /// Why the key's loads cannot be shared, if that is known.
    unshareable: Option<Outcome>,
    /// Where the purge log stood when the caller came. Later purges do not send it round again.
    came: u64,
    joined: Option<Joined>,
}

struct Joined {
    flight: Arc<Flight>,
    came: u64,
    leads: bool,
    _waiting: Waiting,
}

impl Waiter {
    pub(crate) fn new(load: Load) -> Self {
        Self { load, result: LoadResult::Again, unshareable: None, came: 0, joined: None }
    }
}

impl Engine {
    /// Waits until each waiter has an entry or a failure, or has been [taken back](Caller::takes_back).
    /// Each load is a task of its own, so a caller who leaves cancels none that has begun.
    pub(crate) async fn wait(self: &Arc<Self>, caller: &mut impl Caller, waiters: &mut [Waiter]) {
        let goes_on = |waiter: &Waiter| matches!(waiter.result, LoadResult::Again);
        let soft_timeout = waiters.first().and_then(|waiter| waiter.load.rules.soft_timeout);
        let deadline = soft_timeout.map(|wait| Instant::now() + Duration::from_millis(wait.into()));
        let mut round = 0;
        while waiters.iter().any(goes_on) && (round == 0 || !caller.is_answered()) {
            round += 1;
            for (index, waiter) in waiters.iter_mut().enumerate().filter(|(_, it)| goes_on(it)) {
                waiter.result = self.begin_round(caller, index, waiter, round);
            }
            caller.end_round();
            for waiter in waiters.iter_mut() {
                let Some(joined) = waiter.joined.take() else { continue };
                if !joined.flight.result.initialized() {
                    let early = self.before_result(caller, &waiter.load, &joined, deadline).await;
                    if let Some(result) = early {
                        waiter.result = result;
                        continue;
                    }
                }
                let result = joined.flight.result.wait().await.clone();
                waiter.result = self.end_round(caller, waiter, &joined, result, round);
            }
        }
    }

    /// Waits for the flight's result, unless the caller can leave sooner: with a result that is still
    /// arriving, or with the old entry at its soft timeout.
    async fn before_result(
        &self,
        caller: &mut impl Caller,
        load: &Load,
        joined: &Joined,
        deadline: Option<Instant>,
    ) -> Option<LoadResult> {
        let (flight, mut streams) = (&joined.flight, caller.streams());
        let mut may_leave = load.demand == Demand::default() && load.seen.is_some();
        loop {
            let out_of_patience =
                async move { Box::pin(self.patience(load, may_leave.then_some(deadline)?)).await };
            tokio::select! {
                biased;
                _ = flight.result.wait() => return None,
                _ = flight.partial.wait(), if streams => {
                    if self.offer_partial(caller, load, joined) {
                        return Some(LoadResult::Again);
                    }
                    streams = false;
                }
                Some(()) = out_of_patience => {
                    if let Some(old) = self.fallback(load).filter(|old| caller.accepts(old)) {
                        flight.kept.get_or_init(|| flight.waiters.join(None));
                        let old = LoadedEntry::new(old, Outcome::SoftTimeout, joined.came);
                        return Some(LoadResult::Entry(old));
                    }
                    may_leave = false;
                }
            }
        }
    }

    /// Ends when a caller should take the old entry in place of waiting on: at its soft timeout, once
    /// the route's calls hang, or halfway to the load timeout. `None` if there is no such entry.
    async fn patience(&self, load: &Load, soft_deadline: Option<Instant>) -> Option<()> {
        let usual = duration(self.fallback_for(load)?.cost.into());
        let longest = self.settings.load_timeout.map(|timeout| (timeout / 2).max(2 * usual));
        let halfway = longest.and_then(|longest| Instant::now().checked_add(longest));
        let deadline = soft_deadline.or(halfway);
        while !load.route.guard.is_hung() && deadline.is_none_or(|it| Instant::now() < it) {
            let next_look = Instant::now() + HANG_CHECK;
            sleep_until(deadline.map_or(next_look, |deadline| deadline.min(next_look))).await;
        }
        Some(())
    }

    fn fallback_for(&self, load: &Load) -> Option<Arc<Entry>> {
        let entry = self.store.peek(load.key.bytes())?;
        (self.is_kept(&entry) && may_fall_back(&entry, self.clock.now())).then_some(entry)
    }

    /// Returns whether the caller has taken the flight's partial result.
    fn offer_partial(&self, caller: &mut impl Caller, load: &Load, joined: &Joined) -> bool {
        let Some(partial) = joined.flight.partial.get() else { return false };
        let is_own_variant =
            |(names, key): &(_, Key)| caller.variant(names).is_none_or(|own| own == *key);
        // The body may have data whose tags it has yet to pass up, so any purge at all counts.
        let may_be_purged = partial.since < joined.came;
        let may_share = || {
            caller.streams()
                && !partial.exclusive
                && joined.flight.ticket >= load.demand.behind
                && partial.revision >= load.rules.revision
                && partial.variant.as_ref().is_none_or(is_own_variant)
                && !may_be_purged
        };
        (joined.leads || may_share()) && caller.stream(partial, joined.leads, load)
    }

    /// Joins or begins a flight, unless there is a result without one.
    fn begin_round(
        self: &Arc<Self>,
        caller: &mut impl Caller,
        index: usize,
        waiter: &mut Waiter,
        round: usize,
    ) -> LoadResult {
        let (load, head) = (&mut waiter.load, self.purge_log.head());
        if round == 1 {
            waiter.came = head;
        } else {
            load.seen = self.store.get(load.key.bytes());
            if let Some(entry) = load.seen.clone().filter(|entry| caller.accepts(entry))
                && let decision @ (Decision::Serve | Decision::Refresh) =
                    self.decide(&entry, &load.rules, &load.demand, self.clock.now())
            {
                if decision == Decision::Refresh {
                    self.refresh(load.clone(), caller.batch(), |load| caller.loader(index, load));
                }
                self.note_if_outdated(&entry);
                return LoadResult::Entry(LoadedEntry::new(entry, Outcome::Coalesced, head));
            }
            // The marker sends a caller on to its variant, which the next flight will find.
            load.seen.take_if(|entry| matches!(entry.content, Content::Varies(..)));
        }

        let marked = load.seen.as_ref().and_then(|entry| self.hit_for_miss(load, entry));
        let unshareable = waiter.unshareable.take().or(marked);
        if let Some(why) = unshareable.filter(|&why| caller.takes_back(why, load)) {
            return LoadResult::Unshareable(why, Marker::None);
        }
        // A value that is too large to store can still be streamed to those who wait on this node.
        let is_streamed = unshareable == Some(Outcome::TooLarge) && caller.streams();
        load.rules.is_local |= is_streamed;
        load.alone |= (unshareable.is_some() && !is_streamed) || round > MAX_FLIGHTS;

        let parent = ActiveCall::current();
        let is_cycle = |key| parent.as_ref().is_some_and(|it| it.would_deadlock(key, &self.limit));
        let mut load = load.clone();
        if is_cycle(&waiter.load.key) {
            return LoadResult::Failed(Failure::Cycle);
        }
        let (flight, leader) = self.join(&mut load, caller.batch());
        let (_waiting, leads) = (flight.waiters.join(parent.as_ref()), leader.is_some());
        if let Some(leader) = leader {
            load.parent = parent;
            let loader = caller.loader(index, &load);
            self.spawn(leader, load, loader, self.settings.task_locals.capture());
        } else if is_cycle(&waiter.load.key) {
            // Two loaders have joined each other's flights at the same moment.
            return LoadResult::Failed(Failure::Cycle);
        }
        waiter.joined = Some(Joined { flight, came: waiter.came, leads, _waiting });
        LoadResult::Again
    }

    /// What a flight's result means for one of its waiters.
    fn end_round(
        &self,
        caller: &mut impl Caller,
        waiter: &mut Waiter,
        joined: &Joined,
        result: LoadResult,
        round: usize,
    ) -> LoadResult {
        let load = &mut waiter.load;
        match result {
            LoadResult::Entry(mut loaded) => {
                if !joined.leads && loaded.outcome == Outcome::Loaded {
                    loaded.outcome = Outcome::Coalesced;
                }
                let other_variant = (loaded.variant.as_ref())
                    .and_then(|(names, theirs)| caller.variant(names).filter(|own| own != theirs));
                if self.purge_log.purged_between(&loaded.entry.tags, loaded.since, joined.came)
                    || joined.flight.ticket < load.demand.behind
                {
                    // It was purged before this caller came, or may have been.
                } else if loaded.entry.life.exclusive && loaded.outcome != Outcome::Loaded {
                    waiter.unshareable = Some(Outcome::NoLifetime);
                } else if let Some(key) = other_variant {
                    load.key = key;
                } else if caller.accepts(&loaded.entry) {
                    self.note_if_outdated(&loaded.entry);
                    return LoadResult::Entry(loaded);
                }
            }
            LoadResult::Failed(failure) if round > 1 || !caller.retries(&failure, load) => {
                return LoadResult::Failed(failure);
            }
            LoadResult::Varies(names) => match caller.variant(&names) {
                Some(key) => load.key = key,
                None => load.alone = true,
            },
            // It could not be stored, but it can still be read.
            LoadResult::Unshareable(..) | LoadResult::Again
                if self.offer_partial(caller, load, joined) => {}
            LoadResult::Unshareable(why, _) if load.exempt_from != Some(why) => {
                waiter.unshareable = Some(why);
            }
            LoadResult::Failed(_) | LoadResult::Unshareable(..) | LoadResult::Again => {}
        }
        LoadResult::Again
    }
}
