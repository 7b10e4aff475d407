//! The circuit breaker: a state machine that is told the time.
//!
//! Hits and single-flight leave it few good calls to count, so a rate of failures would mostly measure
//! bad keys. It looks instead for the absence of successes: it opens after a run of failures with no
//! success between them, once that has lasted for as long as a like number of successes usually takes.
//! And it refuses only the kinds of key that have been failing.

use super::history::KeyState;
use crate::core::{Millis, SECOND};

/// How quickly the usual rate of successes is forgotten.
const MEMORY: f64 = 10_000.0;

/// Added to the time that the remembered successes took, so that a few do not make a high rate.
const PRIOR: f64 = 100.0;

/// However rare successes are, this long without one is enough.
const LONGEST_SILENCE: Millis = 30 * SECOND;

/// An open breaker that has seen no failure for this long is only waiting for a call to probe with.
const QUIET: Millis = 30 * SECOND;

/// A probe with a key that never worked may well be one client's next bad URL, so such probes go this
/// many times in a cooldown.
const UNSEEN_ROUNDS: Millis = 5;
/// On a route with few successes to miss, the first probes come sooner, and the next several in a row.
const FIRST_ROUND: Millis = 100;
const LONG_ROUNDS: usize = 8;
const PROBES_IN_A_ROUND: usize = 6;
/// A longer pause between two failures counts as this long, unless the call itself took longer.
const LONGEST_GAP: Millis = SECOND;

#[derive(Clone, Copy, Debug)]
pub(crate) struct BreakerConfig {
    /// The failures in a row that open it.
    pub(crate) window: usize,
    pub(crate) cooldown: Millis,
    /// A route has a breaker for each of these, so that unrelated loaders do not fail each other.
    pub(crate) source: u64,
}

/// The role in which a call was let through.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    Ordinary,
    Probe,
}

/// The arrays are indexed by [`KeyState`].
#[derive(Default)]
pub(super) struct Breaker {
    /// Since the last success.
    failures: [usize; 3],
    /// While it is open for such keys: when the next probe may go.
    open: [Option<Millis>; 3],
    /// For how long calls have kept failing, without the time in which there were none.
    failing_for: Millis,
    opened_at: Millis,
    unseen_probes: usize,
    next_check: Millis,
    succeeded_at: Option<Millis>,
    failed_at: Millis,
    /// Recent successes and the time that they took, both fading.
    successes: f64,
    span: f64,
}

impl Breaker {
    pub(super) fn is_open(&self) -> bool {
        self.open.iter().any(Option::is_some)
    }

    /// Whether an operator should see it as open. Only a call can close it, and a quiet route has none.
    pub(super) fn is_tripped(&self, now: Millis) -> bool {
        let is_failing = now - self.failed_at < QUIET;
        self.open.iter().flatten().any(|&next_probe| is_failing || now < next_probe)
    }

    pub(super) fn refuses(&self, key: KeyState, now: impl FnOnce() -> Millis) -> bool {
        self.open[key as usize].is_some_and(|next_probe| now() < next_probe)
    }

    pub(super) fn admit(
        &mut self,
        config: BreakerConfig,
        key: KeyState,
        now: impl FnOnce() -> Millis,
    ) -> Option<Role> {
        let Some(next_probe) = self.open[key as usize] else { return Some(Role::Ordinary) };
        let now = Some(now()).filter(|&now| now >= next_probe)?;
        self.unseen_probes += usize::from(self.is_unproven(key));
        let round_goes_on = self.is_in_doubt(config, key)
            && now - self.opened_at >= config.cooldown / 2
            && !self.unseen_probes.is_multiple_of(PROBES_IN_A_ROUND);
        if !round_goes_on {
            // From the probe's start, so that one that hangs holds up nothing.
            self.pause(config, key, now);
        }
        Some(Role::Probe)
    }

    fn is_unproven(&self, key: KeyState) -> bool {
        key == KeyState::Unseen && self.open[KeyState::Worked as usize].is_none()
    }

    /// Whether a healthy origin with a flood of bad URLs would have looked the same so far.
    fn is_in_doubt(&self, config: BreakerConfig, key: KeyState) -> bool {
        self.is_unproven(key)
            && self.successes < config.window as f64 / 2.0
            && self.unseen_probes < LONG_ROUNDS * PROBES_IN_A_ROUND
    }

    fn pause(&mut self, config: BreakerConfig, key: KeyState, now: Millis) {
        let mut wait = config.cooldown / if self.is_unproven(key) { UNSEEN_ROUNDS } else { 1 };
        if self.is_in_doubt(config, key) {
            wait = wait.min(FIRST_ROUND.max((now - self.opened_at) / 2));
        }
        self.open[key as usize] = Some(now + wait);
    }

    /// A call ended with no verdict. If it was a probe, the next call takes its place.
    pub(super) fn abandon(&mut self, role: Role, key: KeyState) {
        if let (Role::Probe, Some(next_probe)) = (role, &mut self.open[key as usize]) {
            *next_probe = 0;
        }
    }

    pub(super) fn succeed(&mut self, now: Millis) {
        let gap = self.succeeded_at.replace(now).map_or(0.0, |at| (now - at) as f64).min(MEMORY);
        let kept = 1.0 / (1.0 + gap / MEMORY);
        (self.successes, self.span) = (self.successes * kept + 1.0, self.span * kept + gap);
        (self.failures, self.open, self.failing_for, self.next_check) = Default::default();
    }

    /// A call that began at `began` has failed.
    pub(super) fn fail(
        &mut self,
        config: BreakerConfig,
        key: KeyState,
        began: Millis,
        now: Millis,
    ) {
        let is_first = self.failures == [0; 3];
        let gap = if is_first { now - began } else { now - self.failed_at };
        self.failing_for += gap.min(LONGEST_GAP.max(now - began));
        self.failures[key as usize] += 1;
        self.failed_at = now;
        // A failure counts against keys of its own kind and of every worse one.
        let mut failures = 0;
        for kind in [KeyState::Worked, KeyState::Unseen, KeyState::Failed] {
            failures += self.failures[kind as usize];
            // Anyone can ask for new keys that fail, and a route that was idle before has shown nothing.
            let longest = if kind == KeyState::Unseen { self.failing_for } else { Millis::MAX };
            let is_silent = self.silence(config, now, longest) >= 1.0;
            if is_silent && failures >= config.window && self.open[kind as usize].is_none() {
                if kind == KeyState::Unseen {
                    (self.opened_at, self.unseen_probes) = (now, 0);
                }
                self.pause(config, kind, now);
            }
        }
    }

    /// Whether a key that has worked should be loaded now, to show whether the origin or the keys are
    /// at fault. It says so once a cooldown, from well before it would open.
    pub(super) fn wants_check(&mut self, config: BreakerConfig, now: Millis) -> bool {
        let wants = now >= self.next_check
            && self.failures.iter().sum::<usize>() > config.window / 4
            && self.silence(config, now, Millis::MAX) >= 0.25;
        if wants {
            self.next_check = now + config.cooldown;
        }
        wants
    }

    /// The time since the last success, up to `longest`, as a share of what a window of them usually takes.
    fn silence(&self, config: BreakerConfig, now: Millis, longest: Millis) -> f64 {
        let usual = config.window as f64 * (self.span + PRIOR) / self.successes;
        let silence =
            |at: Millis| (now - at).min(longest) as f64 / usual.min(LONGEST_SILENCE as f64);
        self.succeeded_at.map_or(f64::INFINITY, silence)
    }
}

#[cfg(test)]
mod tests {
    use super::KeyState::*;
    use super::*;

    const CONFIG: BreakerConfig = BreakerConfig { window: 20, cooldown: 5000, source: 0 };

    fn fail(breaker: &mut Breaker, key: KeyState, times: usize, now: Millis) {
        for _ in 0..times {
            breaker.admit(CONFIG, key, || now).expect("admitted");
            breaker.fail(CONFIG, key, now, now);
        }
    }

    fn refused(breaker: &Breaker, now: Millis) -> [bool; 3] {
        [Worked, Unseen, Failed].map(|key| breaker.refuses(key, || now))
    }

    #[test]
    fn it_refuses_only_the_kinds_of_key_that_have_been_failing() {
        let mut breaker = Breaker::default();
        fail(&mut breaker, Failed, 19, 0);
        assert!(!breaker.is_open());
        fail(&mut breaker, Failed, 1, 0);
        assert_eq!(refused(&breaker, 0), [false, false, true]);
        fail(&mut breaker, Unseen, 20, 0);
        assert_eq!(refused(&breaker, 0), [false, true, true]);
        fail(&mut breaker, Worked, 20, 0);
        assert_eq!(refused(&breaker, 0), [true; 3]);
        breaker.succeed(1);
        assert!(!breaker.is_open());
    }

    #[test]
    fn it_waits_for_as_long_as_a_window_of_successes_takes() {
        let mut breaker = Breaker::default();
        (0..=100).for_each(|tick| breaker.succeed(tick * 100));
        (0..=19).for_each(|tick| fail(&mut breaker, Unseen, 50, 60_000 + tick * 100));
        assert_eq!(refused(&breaker, 61_900), [false, false, true]);
        fail(&mut breaker, Unseen, 1, 62_100);
        assert_eq!(refused(&breaker, 62_100), [false, true, true]);
    }

    #[test]
    fn one_probe_goes_in_each_cooldown_even_if_it_hangs() {
        let mut breaker = Breaker::default();
        fail(&mut breaker, Worked, 20, 1000);
        let mut admit = |now| breaker.admit(CONFIG, Worked, || now);
        let roles = [5999, 6000, 10_999, 11_000].map(&mut admit);
        assert_eq!(roles, [None, Some(Role::Probe), None, Some(Role::Probe)]);
    }

    #[test]
    fn a_dropped_probe_makes_way_for_the_next() {
        let mut breaker = Breaker::default();
        fail(&mut breaker, Worked, 20, 1000);
        let role = breaker.admit(CONFIG, Worked, || 6000).unwrap();
        breaker.abandon(Role::Ordinary, Worked);
        assert!(breaker.refuses(Worked, || 6000));
        breaker.abandon(role, Worked);
        assert_eq!(breaker.admit(CONFIG, Worked, || 6000), Some(Role::Probe));
    }
}
