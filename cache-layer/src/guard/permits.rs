//! Who gets the next permit: a state machine that is told the time.
//!
//! A permit cannot be taken back, so fairness between routes is settled as each is handed out.

use std::collections::BTreeMap;

use super::adaptive::{Adaptive, INITIAL, Reason, Sample};
use super::round::{CallResult, Seconds};

/// A route is stalled when none of its calls has ended for this long, nor for twice their latency.
pub(super) const STALL: Seconds = 1.0;

const A_FEW: usize = 4;
/// How long a route's peak demand is remembered: between one and two of these.
const PEAK_WINDOW: Seconds = 10.0;

/// For this long after a call has left the queue unserved, the newest goes first. In a queue that is
/// losing calls, the oldest is the one whose client is about to give up.
const NEWEST_FIRST: Seconds = 1.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Priority {
    Miss,
    Bypass,
    /// Takes at most half of the permits.
    Background,
}

/// A call's rank within its route's queue. The least goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Rank {
    background: bool,
    unknown: bool,
    priority: Priority,
}

impl Rank {
    /// `known` says that the key has been served before.
    pub(super) fn new(priority: Priority, known: bool) -> Self {
        Self { background: priority == Priority::Background, unknown: !known, priority }
    }
}

/// A rank and an arrival number.
pub(super) type Place = (Rank, u64);

/// What the limit is set to.
#[derive(Clone, Copy, Debug)]
pub(crate) struct LimitConfig {
    /// The limit itself, or the ceiling of an adaptive one.
    pub(crate) most: usize,
    /// For an adaptive one, the load timeout.
    pub(crate) adaptive: Option<Seconds>,
}

/// A permit that has been handed out.
#[derive(Clone, Copy)]
pub(super) struct Grant {
    route: u16,
    background: bool,
    /// It is beyond the limit.
    extra: bool,
    began: Seconds,
    sample: Option<Sample>,
}

#[derive(Clone, Copy)]
pub(crate) struct Usage {
    pub(crate) permits: usize,
    pub(crate) reason: Reason,
    pub(crate) running: usize,
    pub(crate) queued: usize,
}

struct Route<W> {
    running: usize,
    /// Those of `running` that have timed out.
    abandoned: usize,
    has_extra: bool,
    /// A call has ended, so `latency` is known.
    has_answered: bool,
    waiting: BTreeMap<Place, W>,
    progress_at: Seconds,
    latency: Seconds,
    /// In this window and the one before.
    peaks: [usize; 2],
    window: u64,
}

impl<W> Route<W> {
    fn new() -> Self {
        Self {
            running: 0,
            abandoned: 0,
            has_extra: false,
            has_answered: false,
            waiting: BTreeMap::new(),
            progress_at: 0.0,
            latency: 0.0,
            peaks: [0; 2],
            window: 0,
        }
    }

    fn is_stalled(&self, now: Seconds) -> bool {
        self.running > 0 && now - self.progress_at >= STALL.max(2.0 * self.latency)
    }

    /// Its calls that seem to hang. Those that timed out are merely slow, unless later ones are quick.
    fn hung(&self, now: Seconds) -> usize {
        match self.is_stalled(now) {
            true => self.running,
            false if self.latency < STALL => self.abandoned,
            false => 0,
        }
    }

    fn peaks(&self, now: Seconds) -> [usize; 2] {
        match ((now / PEAK_WINDOW) as u64).saturating_sub(self.window) {
            0 => self.peaks,
            1 => [0, self.peaks[0]],
            _ => [0, 0],
        }
    }

    /// How many more permits it may soon want.
    fn headroom(&self, now: Seconds) -> usize {
        let [current, previous] = self.peaks(now);
        current.max(previous).max(1).saturating_sub(self.running)
    }
}

/// `W` is how a waiting call is woken.
pub(super) struct Permits<W> {
    most: usize,
    adaptive: Option<Adaptive>,
    /// This node's part of a fleet-wide limit.
    share: usize,
    routes: BTreeMap<u16, Route<W>>,
    running: usize,
    in_background: usize,
    queued: usize,
    arrivals: u64,
    newest_first_until: Seconds,
    peak_demand: usize,
}

impl<W> Permits<W> {
    pub(super) fn new(config: LimitConfig) -> Self {
        Self {
            most: config.most,
            adaptive: config.adaptive.map(|timeout| Adaptive::new(config.most, timeout)),
            share: usize::MAX,
            routes: BTreeMap::new(),
            running: 0,
            in_background: 0,
            queued: 0,
            arrivals: 0,
            newest_first_until: 0.0,
            peak_demand: 0,
        }
    }

    fn own_limit(&self) -> usize {
        self.adaptive.as_ref().map_or(self.most, Adaptive::limit)
    }

    pub(super) fn usage(&self) -> Usage {
        let own = self.adaptive.as_ref().map_or(Reason::Fixed, Adaptive::reason);
        Usage {
            permits: self.own_limit().min(self.share),
            reason: if self.share < self.own_limit() { Reason::Fleet } else { own },
            running: self.running,
            queued: self.queued,
        }
    }

    /// How many of the route's calls run, and how many wait.
    pub(super) fn calls_on(&self, route: u16) -> (usize, usize) {
        self.routes.get(&route).map_or((0, 0), |route| (route.running, route.waiting.len()))
    }

    /// Whether the route has stalled with calls that have timed out, or with more than a few. A single
    /// slow call says nothing yet.
    pub(super) fn is_hung(&self, route: u16, now: Seconds) -> bool {
        self.routes.get(&route).is_some_and(|route| {
            route.is_stalled(now)
                && route.has_answered
                && (route.abandoned > 0 || route.running + route.waiting.len() > A_FEW)
        })
    }

    /// Whether the route's calls wait only because they are too slow for the limit to have risen yet.
    pub(super) fn is_catching_up(&self, route: u16, now: Seconds) -> bool {
        let is_slow = |route: &Route<W>| route.latency >= STALL && !route.is_stalled(now);
        self.adaptive.as_ref().is_some_and(|it| it.is_climbing() && it.limit() < self.share)
            && self.routes.get(&route).is_some_and(is_slow)
    }

    pub(super) fn set_share(&mut self, share: usize) {
        self.share = share;
    }

    /// The most permits that could have been used at once since the last call.
    pub(super) fn take_peak_demand(&mut self) -> usize {
        std::mem::replace(&mut self.peak_demand, self.running + self.queued).min(self.own_limit())
    }

    pub(super) fn expire(&mut self, now: Seconds) {
        self.adaptive.iter_mut().for_each(|adaptive| adaptive.expire(now));
    }

    /// A call arrives. It gets a permit if there is one for it and nobody waits.
    pub(super) fn arrive(&mut self, id: u16, rank: Rank, now: Seconds) -> Option<Grant> {
        self.peak_demand = self.peak_demand.max(self.running + self.queued + 1);
        let route = self.routes.entry(id).or_insert_with(Route::new);
        (route.peaks, route.window) = (route.peaks(now), (now / PEAK_WINDOW) as u64);
        route.peaks[0] = route.peaks[0].max(route.running + route.waiting.len() + 1);
        let extra = (self.queued == 0).then(|| self.room_for(id, rank, now))??;
        Some(self.grant(id, rank, extra, now))
    }

    pub(super) fn enqueue(&mut self, id: u16, rank: Rank, waiter: W) -> Place {
        self.arrivals += 1;
        self.queued += 1;
        let place = (rank, self.arrivals);
        self.routes.entry(id).or_insert_with(Route::new).waiting.insert(place, waiter);
        place
    }

    /// Takes a call out of the queue unserved, if it is still there.
    pub(super) fn leave(&mut self, id: u16, place: Place, now: Seconds) {
        if self.routes.get_mut(&id).and_then(|route| route.waiting.remove(&place)).is_some() {
            self.queued -= 1;
            if !place.0.background {
                self.newest_first_until = now + NEWEST_FIRST;
            }
        }
    }

    /// Drops calls until `length` are left: the least urgent of the route with the longest queue.
    pub(super) fn shed_beyond(&mut self, length: usize, now: Seconds) {
        while self.queued > length {
            let last = self.routes.iter().filter_map(|(&id, route)| {
                let &place = route.waiting.last_key_value()?.0;
                Some((place.0.background, route.waiting.len(), place, id))
            });
            let Some((.., place, id)) = last.max() else { return };
            self.leave(id, place, now);
        }
    }

    /// The next waiting call that can have a permit: from the route that holds the fewest.
    pub(super) fn next(&mut self, now: Seconds) -> Option<(W, Grant)> {
        if self.queued == 0 {
            return None;
        }
        let candidates = self.routes.iter().filter_map(|(&id, route)| {
            let &first = route.waiting.first_key_value()?.0;
            let extra = self.room_for(id, first.0, now)?;
            Some((first.0.background, route.running, first, id, extra))
        });
        let Some((.., (rank, mut arrival), id, extra)) = candidates.min() else {
            let binds = |adaptive: &&mut Adaptive| adaptive.limit() <= self.share;
            let wants_more = |route: &Route<W>| !route.waiting.is_empty() && !route.is_stalled(now);
            let for_limit = self.routes.values().any(wants_more);
            self.adaptive.iter_mut().filter(binds).for_each(|adaptive| adaptive.queue(for_limit));
            return None;
        };
        // A stalled route may be waiting for its own newest calls, as loaders that spawn others do.
        if extra {
            self.newest_first_until = now + NEWEST_FIRST;
        }
        let waiting = &mut self.routes.get_mut(&id)?.waiting;
        if now < self.newest_first_until {
            arrival = waiting.range(..=(rank, u64::MAX)).next_back()?.0.1;
        }
        let waiter = waiting.remove(&(rank, arrival))?;
        self.queued -= 1;
        Some((waiter, self.grant(id, rank, extra, now)))
    }

    /// Whether the route may have a permit, and if so whether that is one beyond the limit.
    fn room_for(&self, id: u16, rank: Rank, now: Seconds) -> Option<bool> {
        let (route, limit) = (self.routes.get(&id)?, self.own_limit().min(self.share));
        if self.running >= self.most.min(self.share)
            || (rank.background && self.in_background >= (limit / 2).max(1))
        {
            return None;
        }
        let is_adaptive = self.adaptive.is_some();
        let is_stalled = is_adaptive && route.is_stalled(now);
        let most_reserved = (limit / 4).max(1);
        if !is_stalled && self.running + most_reserved < limit {
            return Some(false);
        }

        // The last permits are kept for the routes that hold fewer.
        let smaller = self.routes.values().filter(|other| other.running < route.running);
        let reserved = smaller.map(|other| other.headroom(now)).max().unwrap_or(0);
        let wanted = self.running + reserved.min(most_reserved);

        // Nobody chose an adaptive limit, so calls that hang may not hold the others to it.
        let slack = if is_adaptive { limit.max(INITIAL) } else { 0 };
        let is_within = if is_stalled {
            wanted < limit && route.running < INITIAL
        } else {
            wanted < limit + self.routes.values().map(|it| it.hung(now)).sum::<usize>().min(slack)
        };
        // One more call at a time finds out whether the origin is back.
        let may_have_extra = (is_stalled || route.abandoned > 0)
            && !(route.has_extra || rank.background)
            && self.running < limit + slack
            && is_adaptive;
        (is_within || may_have_extra).then_some(!is_within)
    }

    fn grant(&mut self, id: u16, rank: Rank, extra: bool, now: Seconds) -> Grant {
        let route = self.routes.entry(id).or_insert_with(Route::new);
        // A call that is likely to hang would hold up the measurement for the other routes.
        let adaptive = self.adaptive.as_mut().filter(|_| !(extra && route.is_stalled(now)));
        if route.running == 0 {
            route.progress_at = now;
        }
        route.running += 1;
        route.has_extra |= extra;
        self.running += 1;
        self.in_background += usize::from(rank.background);
        let sample = adaptive.map(|adaptive| adaptive.start(id, now, self.running));
        Grant { route: id, background: rank.background, extra, began: now, sample }
    }

    /// The call has its result, though it may run on.
    pub(super) fn report(&mut self, grant: Grant, result: CallResult, now: Seconds) {
        let Some(route) = self.routes.get_mut(&grant.route) else { return };
        route.has_extra &= !grant.extra;
        match result {
            CallResult::Succeeded | CallResult::Failed => {
                (route.progress_at, route.has_answered) = (now, true);
                route.latency = (now - grant.began).max(route.latency * 0.9);
            }
            CallResult::TimedOut => route.abandoned += 1,
            CallResult::Unknown => {}
        }
        if let (Some(adaptive), Some(sample)) = (&mut self.adaptive, grant.sample) {
            let is_stalled = |id| self.routes.get(&id).is_some_and(|route| route.is_stalled(now));
            adaptive.end(sample, now, result, is_stalled);
        }
    }

    /// The call, which was [reported](Self::report) with `result`, no longer runs.
    pub(super) fn release(&mut self, grant: Grant, result: CallResult) {
        self.running -= 1;
        self.in_background -= usize::from(grant.background);
        if let Some(route) = self.routes.get_mut(&grant.route) {
            route.running -= 1;
            route.abandoned -= usize::from(result == CallResult::TimedOut);
        }
    }
}
