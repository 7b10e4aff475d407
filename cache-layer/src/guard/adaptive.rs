//! The default origin limit, which finds its own value: a state machine that is told the time.
//!
//! While calls have to wait, it measures the origin, tries another limit, and measures again. By
//! Little's law, throughput is concurrency over latency, so the two rounds say what the change was
//! worth. No latency is remembered as normal. A long-run average would drift up under steady overload,
//! and a minimum would starve an origin that has merely become slower.

use super::round::{CallResult, Latencies, Round, Seconds};

/// Where the limit starts.
pub(super) const INITIAL: usize = 32;

/// The factors by which a trial changes the limit.
const LEAST_STEP: f64 = 1.25;
const FIRST_STEP: f64 = 2.0;
const GREATEST_STEP: f64 = 3.0;

/// How much of a change in the limit shows in throughput, from 0 to 1. A higher limit is kept above
/// `WORTHWHILE`, and a lower one below `LITTLE`. Within `NEARLY` of either end, the next step is larger.
const WORTHWHILE: f64 = 0.45;
const LITTLE: f64 = 0.3;
const NEARLY: f64 = 0.2;

/// The standard errors that make a difference real.
const SIGNIFICANT: f64 = 2.3;

/// The same for keeping a higher limit after a long trial. A wrong rise is slow to find out, since it
/// makes every later round longer.
const LIKELY: f64 = 1.0;

/// A round outlasts a pause of the scheduler, and is forgotten before the traffic has changed.
const SHORTEST_ROUND: Seconds = 0.02;
const LONGEST_ROUND: Seconds = 30.0;

/// The pause after a trial that was undone, since each costs some throughput.
const REST: Seconds = 0.5;

/// A limit far above the demand protects nothing, so it falls to twice the peak of this long a time.
const IDLE: Seconds = 30.0;

/// Why the limit last moved.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reason {
    Initial,
    Trial,
    Throughput,
    Latency,
    Timeouts,
    Idle,
    Fixed,
    Fleet,
}

impl Reason {
    #[cfg(feature = "metrics")]
    pub(crate) const ALL: [Self; 8] = {
        use Reason::*;
        [Initial, Trial, Throughput, Latency, Timeouts, Idle, Fixed, Fleet]
    };

    /// These words are public: they appear in stats and metrics.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Initial => "initial",
            Self::Trial => "trial",
            Self::Throughput => "throughput",
            Self::Latency => "latency",
            Self::Timeouts => "timeouts",
            Self::Idle => "idle",
            Self::Fixed => "fixed",
            Self::Fleet => "fleet",
        }
    }
}

/// A call's part in a measurement.
#[derive(Clone, Copy)]
pub(super) struct Sample {
    round: u64,
    route: u16,
    began: Seconds,
}

/// The limit before a trial, and what was measured at it.
struct Baseline {
    limit: usize,
    peak: usize,
    latencies: Latencies,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Verdict {
    Undo,
    /// The origin did less under the higher limit. Go straight on to half of the limit before, and
    /// spare the origin a new baseline, which is slow to measure while it thrashes.
    Reverse,
    /// Undo it, and try the same again.
    Repeat,
    Keep,
    /// Keep it, and take a larger step.
    GoFurther,
}

pub(super) struct Adaptive {
    limit: usize,
    ceiling: usize,
    timeout: Seconds,
    reason: Reason,
    /// The factor of the trial that is running or comes next. Below 1 it lowers the limit.
    step: f64,
    /// Set during a trial.
    baseline: Option<Baseline>,
    round: Round,
    rounds: u64,
    rest_until: Seconds,
    /// The most calls at once since `peak_since`.
    peak: usize,
    peak_since: Seconds,
}

impl Adaptive {
    pub(super) fn new(ceiling: usize, timeout: Seconds) -> Self {
        Self {
            limit: INITIAL.min(ceiling),
            ceiling,
            timeout,
            reason: Reason::Initial,
            step: FIRST_STEP,
            baseline: None,
            round: Round::default(),
            rounds: 0,
            rest_until: 0.0,
            peak: 0,
            peak_since: 0.0,
        }
    }

    pub(super) fn limit(&self) -> usize {
        self.limit
    }

    pub(super) fn reason(&self) -> Reason {
        self.reason
    }

    /// Whether it is trying a much higher limit, with no sign so far that the origin has none to give.
    pub(super) fn is_climbing(&self) -> bool {
        self.baseline.is_some() && self.step >= FIRST_STEP
    }

    /// A call has to wait: for the limit, or else only because its route has stalled.
    pub(super) fn queue(&mut self, for_limit: bool) {
        self.round.queued = true;
        self.round.reached |= for_limit;
    }

    /// Forgets what has grown too old to act on.
    pub(super) fn expire(&mut self, now: Seconds) {
        if now - self.peak_since >= IDLE {
            let was_quiet = now - self.peak_since >= 2.0 * IDLE;
            let needed = INITIAL.max(if was_quiet { 0 } else { 2 * self.peak });
            (self.peak, self.peak_since) = (0, now);
            if needed < self.limit {
                self.start_over(needed, Reason::Idle, now);
            }
        }
        if now - self.round.began >= LONGEST_ROUND {
            match &self.baseline {
                Some(baseline) => self.start_over(baseline.limit, Reason::Idle, now),
                None => self.start_over(self.limit, self.reason, now),
            }
        }
    }

    /// A call begins, as one of `running`.
    pub(super) fn start(&mut self, route: u16, now: Seconds, running: usize) -> Sample {
        self.peak = self.peak.max(running);
        self.round.start(route, now, running);
        Sample { round: self.rounds, route, began: now }
    }

    pub(super) fn end(
        &mut self,
        sample: Sample,
        now: Seconds,
        result: CallResult,
        is_stalled: impl Fn(u16) -> bool,
    ) {
        if sample.round != self.rounds {
            return;
        }
        self.round.end(sample.route, sample.began, now, result);
        if self.round.queued && self.round.is_timing_out() {
            let before = self.baseline.as_ref().map_or(self.limit, |it| it.limit.min(self.limit));
            self.start_over((before / 2).clamp(1, INITIAL), Reason::Timeouts, now);
            self.step = FIRST_STEP.recip();
            return;
        }
        let earliest = self.rest_until.max(self.round.began + SHORTEST_ROUND);
        if now < earliest || !self.round.is_mature(now, is_stalled) {
            return;
        }
        // A limit that is not reached teaches nothing.
        if !self.round.reached && self.baseline.is_none() {
            return self.start_over(self.limit, self.reason, now);
        }
        let latencies = self.round.latencies();
        if self.conclude_trial(&latencies, now) && self.round.reached {
            self.begin_trial(latencies, now);
        }
    }

    /// Returns whether this round is free to be the baseline of the next trial.
    fn conclude_trial(&mut self, latencies: &Latencies, now: Seconds) -> bool {
        let Some(baseline) = &self.baseline else { return true };
        let Some(verdict) = self.judge(baseline, latencies) else { return false };
        let (before, was_higher) = (baseline.limit, self.limit > baseline.limit);
        let is_kept = matches!(verdict, Verdict::Keep | Verdict::GoFurther);
        if verdict == Verdict::Reverse {
            self.step = FIRST_STEP.recip();
            self.set(before.div_ceil(2), now);
            return false;
        }
        self.baseline = None;
        self.reason = if is_kept == was_higher { Reason::Throughput } else { Reason::Latency };
        match verdict {
            Verdict::Undo => {
                let smaller = self.step_size().sqrt().max(LEAST_STEP);
                self.step = if was_higher { smaller.recip() } else { smaller };
                self.rest_until = now + REST;
            }
            Verdict::GoFurther => {
                self.step = self.step.powi(2).clamp(FIRST_STEP.recip(), GREATEST_STEP);
            }
            Verdict::Reverse | Verdict::Repeat | Verdict::Keep => {}
        }
        if !is_kept {
            self.set(before, now);
        }
        is_kept
    }

    /// `None` until the trial's result is clear, or it has been measured for long enough.
    fn judge(&self, baseline: &Baseline, latencies: &Latencies) -> Option<Verdict> {
        let intended = self.limit as f64 / baseline.limit as f64;
        // Demand may not have filled the new limit.
        let filled = (self.round.peak as f64 / baseline.peak as f64).log(intended);
        let change = intended.powf(filled.clamp(0.5, 1.0));
        // Latency takes whatever part of the change throughput does not.
        let beats = |gain: f64| baseline.latencies.compare(latencies, change.powf(1.0 - gain));

        let (needed, ideal) =
            if change > 1.0 { (WORTHWHILE, 1.0 - NEARLY) } else { (LITTLE, NEARLY) };
        let has_fallen = self.step >= FIRST_STEP
            && baseline.limit > 1
            && baseline.latencies.compare(latencies, intended) < 0.0;
        match beats(needed) {
            evidence if evidence <= -SIGNIFICANT && has_fallen => Some(Verdict::Reverse),
            evidence if evidence <= -SIGNIFICANT => Some(Verdict::Undo),
            SIGNIFICANT.. if beats(ideal) > 0.0 => Some(Verdict::GoFurther),
            SIGNIFICANT.. => Some(Verdict::Keep),
            _ if latencies.calls < 2 * baseline.latencies.calls => None,
            evidence if evidence <= if change > 1.0 { LIKELY } else { 0.0 } => {
                Some(Verdict::Repeat)
            }
            _ => Some(Verdict::Keep),
        }
    }

    fn begin_trial(&mut self, latencies: Latencies, now: Seconds) {
        // The baseline must be able to show half of the change that the trial makes.
        let half = self.step_size().min(FIRST_STEP).sqrt();
        if !latencies.is_full() && latencies.compare(&latencies, half) < 2.0 {
            return;
        }
        // The slowest of these calls would time out under a higher limit, and then run on.
        if self.step == FIRST_STEP && self.limit == INITIAL && latencies.slow() > self.timeout / 3.0
        {
            self.step = FIRST_STEP.recip();
        }
        if self.limit == 1 {
            self.step = self.step.max(LEAST_STEP);
        } else if self.limit == self.ceiling {
            self.step = self.step.min(LEAST_STEP.recip());
        }
        let baseline = Baseline { limit: self.limit, peak: self.round.peak, latencies };
        let wanted = self.limit as f64 * self.step;
        let limit = if self.step > 1.0 { wanted.ceil() } else { wanted.floor() } as usize;
        self.set(limit.clamp(1, self.ceiling), now);
        if self.limit != baseline.limit {
            (self.baseline, self.reason) = (Some(baseline), Reason::Trial);
        }
    }

    fn step_size(&self) -> f64 {
        self.step.max(self.step.recip())
    }

    fn start_over(&mut self, limit: usize, reason: Reason, now: Seconds) {
        (self.baseline, self.reason, self.step) = (None, reason, FIRST_STEP);
        self.set(limit, now);
    }

    fn set(&mut self, limit: usize, now: Seconds) {
        self.limit = limit;
        self.round = Round::new(now);
        self.rounds += 1;
    }
}
