//! One caller's wait for one key.
//!
//! The caller asks for the [next](Waiter::next) event until one answers it. Each load is a task of its
//! own, so a caller who leaves cancels none that has begun.

use std::any::Any;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep_until};

use super::Engine;
use super::flight::{self, End, Flight, LoadedEntry, Partial};
use super::leader::Leader;
use super::load::Load;
use super::loader::Loader;
use crate::core::freshness::{Decision, Demand};
use crate::core::{Content, Entry, Failure, Outcome, VaryNames, duration};
use crate::guard::{ActiveCall, InterestGuard, Wanted};

/// After this many flights that were of no use to it, a caller loads alone.
const MAX_FLIGHTS: usize = 4;
/// How often a caller who has a fallback looks whether the route's calls hang.
const HANG_CHECK: Duration = Duration::from_millis(250);

/// Whoever waits.
pub(crate) trait Caller: Send {
    fn loader(&mut self, load: &Load) -> Box<dyn Loader>;

    fn accepts(&self, entry: &Entry) -> bool;
}

/// What a caller is told. If it asks for the next event, the wait goes on.
pub(crate) enum Event {
    /// If it is of a flight, it may be another variant, or one that the caller does not accept.
    Entry(LoadedEntry),
    Failed(Failure),
    /// The key's values vary, so the caller should change its key to that of its own variant.
    Varies(VaryNames),
    /// The key's results cannot be shared. The caller may ask the origin in its own way, or else will
    /// load alone.
    Unshareable(Outcome),
    /// The flight had nothing for this caller.
    Retry,
    /// What the loader left for the caller who began the flight, which goes on.
    Own(Box<dyn Any + Send>),
    /// The result of the flight, which goes on, can be read while it arrives.
    Arriving {
        partial: Arc<Partial>,
        is_starter: bool,
    },
}

pub(crate) struct Waiter<'e> {
    engine: &'e Arc<Engine>,
    pub(crate) load: Load,
    /// The caller can read a result while it arrives.
    pub(crate) streams: bool,
    /// How many flights it has tried to join.
    pub(crate) rounds: usize,
    /// Where the purge log stood when the caller came. Later purges do not send it round again.
    came: u64,
    soft_deadline: Option<Instant>,
    state: State,
}

enum State {
    /// In no flight. It may know why the last one's result could not be shared.
    Apart(Option<Outcome>),
    /// The caller has been told that, and has asked to go on.
    Insisting(Outcome),
    Joined(Joined),
}

struct Joined {
    flight: Arc<Flight>,
    is_starter: bool,
    has_seen_partial: bool,
    /// It may give up on the flight for an old entry.
    may_leave: bool,
    _interest: InterestGuard,
}

impl<'e> Waiter<'e> {
    pub(crate) fn new(engine: &'e Arc<Engine>, load: Load) -> Self {
        let soft_deadline = load.rules.soft_timeout.map(|it| Instant::now() + duration(it.into()));
        let (came, state) = (engine.purge_log.head(), State::Apart(None));
        Self { engine, load, streams: false, rounds: 0, came, soft_deadline, state }
    }

    /// Joins the key's flight or begins one, unless there is an event without one.
    pub(crate) fn join(&mut self, caller: &mut dyn Caller) -> Option<Event> {
        match self.state {
            State::Joined(_) => return None,
            State::Apart(unshareable) => {
                (self.rounds, self.state) = (self.rounds + 1, State::Apart(None));
                if let Some(found) = (self.rounds > 1).then(|| self.look_again(caller)).flatten() {
                    return Some(Event::Entry(found));
                }
                let marked = || self.engine.hit_for_miss(&self.load, self.load.seen.as_ref()?);
                if let Some(why) = unshareable.or_else(marked) {
                    self.state = State::Insisting(why);
                    return Some(Event::Unshareable(why));
                }
            }
            // A value that is too large to store can still be streamed to those who wait on this node.
            State::Insisting(Outcome::TooLarge) if self.streams => self.load.rules.is_local = true,
            State::Insisting(_) => self.load.alone = true,
        }
        self.load.alone |= self.rounds > MAX_FLIGHTS || !self.load.rules.single_flight;
        self.enter_flight(caller)
    }

    /// The flight before may have stored what the caller needs.
    fn look_again(&mut self, caller: &mut dyn Caller) -> Option<LoadedEntry> {
        let (engine, load, head) = (self.engine, &mut self.load, self.engine.purge_log.head());
        // A marker sends a caller on to its variant, which the next flight will find.
        let is_marker = |entry: &Entry| matches!(entry.content, Content::Varies(..));
        load.seen = engine.store.get(&load.key).filter(|entry| !is_marker(entry));
        let entry = load.seen.clone().filter(|entry| caller.accepts(entry))?;
        match engine.decide(&entry, &load.rules, &load.demand, engine.clock.now()) {
            Decision::Serve => {}
            Decision::Refresh => engine.refresh(load.clone(), |load| caller.loader(load)),
            Decision::FallBack | Decision::Load => return None,
        }
        engine.note_if_outdated(&entry);
        Some(LoadedEntry::new(entry, Outcome::Coalesced, head))
    }

    fn enter_flight(&mut self, caller: &mut dyn Caller) -> Option<Event> {
        let (engine, load, parent) = (self.engine, &self.load, ActiveCall::current());
        let is_cycle =
            || parent.as_ref().is_some_and(|it| it.would_deadlock(&load.key, &engine.limit));
        if is_cycle() {
            return Some(Event::Failed(Failure::Cycle));
        }
        let (flight, guard) = flight::find_or_begin(engine, load);
        let _interest = InterestGuard::new(flight.clone(), parent.as_ref());
        let is_starter = guard.is_some();
        if let Some(guard) = guard {
            let load = Load { parent, ..load.clone() };
            let loader = caller.loader(&load);
            Leader::spawn(guard, load, loader, engine.settings.task_locals.capture());
        } else if is_cycle() {
            // Two loaders have joined each other's flights at the same moment.
            return Some(Event::Failed(Failure::Cycle));
        }
        let may_leave = load.demand == Demand::default() && load.seen.is_some();
        self.state = State::Joined(Joined {
            flight,
            is_starter,
            has_seen_partial: false,
            may_leave,
            _interest,
        });
        None
    }

    pub(crate) async fn next(&mut self, caller: &mut dyn Caller) -> Event {
        if let Some(event) = self.join(caller) {
            return event;
        }
        let State::Joined(Joined { flight, .. }) = &self.state else { return Event::Retry };
        let flight = flight.clone();
        loop {
            let changed = flight.changed.notified();
            if let Some(event) = self.news() {
                return event;
            }
            if !matches!(self.state, State::Joined(Joined { may_leave: true, .. })) {
                changed.await;
                continue;
            }
            tokio::select! {
                biased;
                () = changed => {}
                () = Box::pin(self.patience()) => if let Some(old) = self.leave(caller) {
                    return Event::Entry(old);
                }
            }
        }
    }

    /// What has happened in the flight that the caller has yet to be told.
    fn news(&mut self) -> Option<Event> {
        let State::Joined(joined) = &mut self.state else { return Some(Event::Retry) };
        let (is_starter, ticket) = (joined.is_starter, joined.flight.ticket);
        let mut progress = joined.flight.progress.lock();
        if let Some(own) = progress.own.take_if(|_| is_starter) {
            return Some(Event::Own(own));
        }
        let is_worth_reading = match progress.end {
            None => self.streams,
            // It could not be stored, but it can still be read.
            Some(End::Unshareable(_) | End::Retry) => self.streams || is_starter,
            Some(_) => false,
        };
        if let Some(partial) = progress.partial.as_ref().filter(|_| is_worth_reading)
            && !std::mem::replace(&mut joined.has_seen_partial, true)
        {
            let may_share = !partial.exclusive
                && ticket >= self.load.demand.behind
                && partial.revision >= self.load.rules.revision
                // It may have data whose tags it has yet to pass up, so any purge at all counts.
                && partial.since >= self.came;
            if is_starter || may_share {
                return Some(Event::Arriving { partial: partial.clone(), is_starter });
            }
        }
        let end = progress.end.clone()?;
        drop(progress);
        self.state = State::Apart(None);
        Some(match end {
            // The caller may have missed a purge that came after the flight began.
            End::Entry(_) if ticket < self.load.demand.behind => Event::Retry,
            End::Entry(loaded) => self.deliver(loaded, is_starter),
            End::Failed(failure) => Event::Failed(failure),
            End::Varies(names) => Event::Varies(names),
            End::Unshareable(why) if self.load.exempt_from != Some(why) => self.retry_knowing(why),
            End::Unshareable(_) | End::Retry => Event::Retry,
        })
    }

    fn deliver(&mut self, mut loaded: LoadedEntry, is_starter: bool) -> Event {
        if !is_starter && loaded.outcome == Outcome::Loaded {
            loaded.outcome = Outcome::Coalesced;
        }
        // Its starter would bring the same earlier reads to another load.
        if loaded.outcome != Outcome::Loaded
            && self.engine.purge_log.purged_between(&loaded.entry.tags, loaded.since, self.came)
        {
            return Event::Retry;
        }
        if (loaded.entry.life.exclusive || loaded.is_private) && loaded.outcome != Outcome::Loaded {
            return self.retry_knowing(Outcome::NoLifetime);
        }
        if loaded.is_private {
            ActiveCall::note_private();
        }
        self.engine.note_if_outdated(&loaded.entry);
        Event::Entry(loaded)
    }

    fn retry_knowing(&mut self, unshareable: Outcome) -> Event {
        self.state = State::Apart(Some(unshareable));
        Event::Retry
    }

    /// Ends when the caller should take the old entry in place of waiting on: at its soft timeout, once
    /// the route's calls hang, or halfway to the load timeout.
    async fn patience(&self) {
        let Some(old) = self.engine.stand_in(&self.load, None) else { return };
        let usual = duration(old.cost.into());
        let longest = self.engine.settings.load_timeout.map(|timeout| (timeout / 2).max(2 * usual));
        let deadline = self.soft_deadline.or_else(|| Instant::now().checked_add(longest?));
        while !self.load.route.guard.is_hung() && deadline.is_none_or(|it| Instant::now() < it) {
            let next_look = Instant::now() + HANG_CHECK;
            sleep_until(deadline.map_or(next_look, |deadline| deadline.min(next_look))).await;
        }
    }

    /// Leaves the flight with the old entry, if there is one. The load goes on.
    fn leave(&mut self, caller: &dyn Caller) -> Option<LoadedEntry> {
        let State::Joined(joined) = &mut self.state else { return None };
        joined.may_leave = false;
        let old = self.engine.fallback(&self.load, None).filter(|old| caller.accepts(old))?;
        joined.flight.interest().keep();
        self.state = State::Apart(None);
        Some(LoadedEntry::new(old, Outcome::SoftTimeout, self.came))
    }
}
