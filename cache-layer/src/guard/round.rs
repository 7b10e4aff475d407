//! One measurement of the origin at one limit, and how two are compared.

use std::collections::BTreeMap;

/// Seconds on the cache's clock.
pub(super) type Seconds = f64;

/// Quicker calls count as this long, so that latencies can be compared as ratios.
const RESOLUTION: Seconds = 1e-4;

/// Fewer calls than this show nothing.
const LEAST_CALLS: usize = 8;

/// A round that has more latencies keeps every other one.
const MOST_CALLS: usize = 1024;

/// The quickest calls, which together take this share of the time, may never touch what is scarce.
const NEGLIGIBLE: f64 = 0.05;

/// How a call that held a permit ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum CallResult {
    Succeeded,
    Failed,
    TimedOut,
    /// It says nothing of the origin, as when another guard took the call over.
    Unknown,
}

/// Only calls that began in a round count for it, since earlier ones met another limit.
#[derive(Default)]
pub(super) struct Round {
    pub(super) began: Seconds,
    /// The most calls that ran at once.
    pub(super) peak: usize,
    /// Whether a call had to wait.
    pub(super) queued: bool,
    /// Whether one did that a higher limit would have let in.
    pub(super) reached: bool,
    successes: usize,
    timeouts: usize,
    /// Of one in every `2^halvings` successes.
    latencies: Vec<Seconds>,
    halvings: u32,
    /// The number of successes at which the latencies are next worth sorting.
    next_look: usize,
    /// For each route: its running calls, and the sum of the moments at which they began.
    running: BTreeMap<u16, (u32, Seconds)>,
    /// The time that the ended calls took.
    spent: Seconds,
}

impl Round {
    pub(super) fn new(now: Seconds) -> Self {
        Self { began: now, ..Self::default() }
    }

    pub(super) fn start(&mut self, route: u16, now: Seconds, running: usize) {
        self.peak = self.peak.max(running);
        let (calls, since) = self.running.entry(route).or_default();
        (*calls, *since) = (*calls + 1, *since + now);
    }

    pub(super) fn end(&mut self, route: u16, began: Seconds, now: Seconds, result: CallResult) {
        let took = (now - began).max(RESOLUTION);
        if let Some((calls, since)) = self.running.get_mut(&route) {
            (*calls, *since) = (*calls - 1, *since - began);
        }
        self.spent += took;
        self.timeouts += usize::from(result == CallResult::TimedOut);
        if result != CallResult::Succeeded {
            return;
        }
        self.successes += 1;
        if self.successes.trailing_zeros() >= self.halvings {
            self.latencies.push(took);
        }
        if self.latencies.len() == MOST_CALLS {
            self.latencies = self.latencies.iter().copied().step_by(2).collect();
            self.halvings += 1;
        }
    }

    pub(super) fn is_timing_out(&self) -> bool {
        self.timeouts >= LEAST_CALLS.max(self.successes)
    }

    /// Whether the calls that have ended can speak for the round. Slow ones end last, so they must
    /// account for most of its time. A route that needs a higher limit does not wait for those that hang.
    pub(super) fn is_mature(&self, now: Seconds, is_stalled: impl Fn(u16) -> bool) -> bool {
        let awaited =
            self.running.iter().filter(|(route, _)| !(self.reached && is_stalled(**route)));
        let unfinished = awaited.map(|(_, &(calls, since))| f64::from(calls) * now - since);
        self.successes >= LEAST_CALLS.max(self.next_look)
            && unfinished.sum::<f64>() <= self.spent * 0.5
    }

    pub(super) fn latencies(&mut self) -> Latencies {
        self.next_look = self.successes * 5 / 4;
        // Calls that time out make each success cost that much more.
        let waste = 1.0 + self.timeouts as f64 / self.successes as f64;
        let mut sorted: Vec<_> = self.latencies.iter().map(|latency| latency * waste).collect();
        sorted.sort_by(f64::total_cmp);
        Latencies { sorted, calls: self.successes }
    }
}

pub(super) struct Latencies {
    sorted: Vec<Seconds>,
    pub(super) calls: usize,
}

impl Latencies {
    /// The 95th percentile.
    pub(super) fn slow(&self) -> Seconds {
        self.sorted[self.sorted.len() * 95 / 100]
    }

    pub(super) fn is_full(&self) -> bool {
        self.calls >= MOST_CALLS
    }

    /// How surely `other` is quicker than these times `factor`, in standard errors. Negative if slower.
    ///
    /// It is the Mann-Whitney test, which goes by rank, so a few very slow calls cannot sway it.
    pub(super) fn compare(&self, other: &Self, factor: f64) -> f64 {
        let mut left = NEGLIGIBLE * self.sorted.iter().sum::<f64>();
        let is_negligible = |latency: &&Seconds| {
            left -= **latency;
            left >= 0.0
        };
        let skipped = self.sorted.iter().take_while(is_negligible).count();
        let ours = &self.sorted[skipped..];
        // A trial ends with more of its slow calls unfinished, so it may have more quick ones.
        let as_many = skipped * other.sorted.len() / self.sorted.len();
        let far_quicker = other.sorted.partition_point(|&latency| latency < ours[0] / 16.0);
        let theirs = &other.sorted[as_many.max(far_quicker).min(other.sorted.len() - 1)..];

        let quicker = |latency: &Seconds| theirs.partition_point(|&its| its < latency * factor);
        let wins = ours.iter().map(quicker).sum::<usize>() as f64;
        let (n, m) = (ours.len() as f64, theirs.len() as f64);
        (wins - n * m / 2.0) / (n * m * (n + m + 1.0) / 12.0).sqrt()
    }
}
