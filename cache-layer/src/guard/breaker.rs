//! The circuit breaker: a plain state machine that is told the time.

use std::collections::VecDeque;

use crate::model::Millis;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Sensitivity {
    /// It opens when half of this many latest loads failed.
    pub(crate) window: usize,
    pub(crate) cooldown: Millis,
}

/// The role in which a load was let through.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    Ordinary,
    Probe,
}

struct Open {
    until: Millis,
    probing: bool,
    /// The key that alone failed, if so. It says nothing about the others, which may still load.
    culprit: Option<u64>,
}

pub(super) struct Breaker {
    sensitivity: Sensitivity,
    /// The latest loads: the key of each that failed.
    recent: VecDeque<Option<u64>>,
    succeeded_at: Option<Millis>,
    open: Option<Open>,
}

impl Breaker {
    pub(super) fn new(sensitivity: Sensitivity) -> Self {
        Self { sensitivity, recent: VecDeque::new(), succeeded_at: None, open: None }
    }

    pub(super) fn is_open(&self) -> bool {
        self.open.is_some()
    }

    pub(super) fn refuses(&self, key: u64, now: impl FnOnce() -> Millis) -> bool {
        self.open.as_ref().is_some_and(|open| {
            open.culprit.is_none_or(|culprit| culprit == key)
                && (open.probing || now() < open.until)
        })
    }

    pub(super) fn admit(&mut self, key: u64, now: impl FnOnce() -> Millis) -> Option<Role> {
        if self.refuses(key, now) {
            return None;
        }
        let Some(open) = &mut self.open else { return Some(Role::Ordinary) };
        open.probing = true;
        Some(Role::Probe)
    }

    /// A load ended with no verdict. If it was the probe, the next load takes its place.
    pub(super) fn abandon(&mut self, role: Role) {
        if let (Role::Probe, Some(open)) = (role, &mut self.open) {
            open.probing = false;
        }
    }

    pub(super) fn record(&mut self, role: Role, key: u64, succeeded: bool, now: Millis) {
        if succeeded {
            self.succeeded_at = Some(now);
        }
        match (&self.open, role) {
            (None, _) => self.count(key, succeeded, now),
            (Some(_), Role::Probe) if succeeded => self.open = None,
            (Some(open), Role::Probe) => {
                self.trip(open.culprit.filter(|&culprit| culprit == key), now)
            }
            // It began before the breaker opened, and is no news.
            (Some(_), Role::Ordinary) => {}
        }
    }

    fn count(&mut self, key: u64, succeeded: bool, now: Millis) {
        let Sensitivity { window, cooldown } = self.sensitivity;
        let others_succeed = self.succeeded_at.is_some_and(|at| now - at < cooldown);
        if !succeeded && others_succeed && self.recent.contains(&Some(key)) {
            return;
        }
        if self.recent.len() == window {
            self.recent.pop_front();
        }
        self.recent.push_back((!succeeded).then_some(key));
        let failures = || self.recent.iter().flatten();
        if failures().count() * 2 >= window {
            self.trip(failures().all(|&failed| failed == key).then_some(key), now);
        }
    }

    fn trip(&mut self, culprit: Option<u64>, now: Millis) {
        self.recent.clear();
        self.open = Some(Open { until: now + self.sensitivity.cooldown, probing: false, culprit });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn breaker() -> Breaker {
        Breaker::new(Sensitivity { window: 20, cooldown: 5000 })
    }

    fn load(breaker: &mut Breaker, key: u64, succeeded: bool, now: Millis) {
        let role = breaker.admit(key, || now).expect("admitted");
        breaker.record(role, key, succeeded, now);
    }

    fn opened() -> Breaker {
        let mut breaker = breaker();
        (0..10).for_each(|key| load(&mut breaker, key, false, 1000));
        breaker
    }

    #[test]
    fn it_opens_when_half_of_the_window_failed() {
        let mut breaker = breaker();
        (0..9).for_each(|key| load(&mut breaker, key, false, 0));
        (0..11).for_each(|key| load(&mut breaker, key, true, 0));
        (100..109).for_each(|key| load(&mut breaker, key, false, 0));
        assert!(!breaker.is_open());
        load(&mut breaker, 109, false, 0);
        assert!(breaker.is_open() && breaker.refuses(500, || 0));
    }

    #[test]
    fn one_probe_decides_after_the_cooldown() {
        let mut breaker = opened();
        breaker.record(Role::Ordinary, 1, true, 2000);
        assert_eq!(breaker.admit(1, || 5999), None);
        assert_eq!(
            [breaker.admit(1, || 6000), breaker.admit(2, || 6000)],
            [Some(Role::Probe), None]
        );
        breaker.record(Role::Probe, 1, false, 6000);
        assert_eq!([breaker.admit(1, || 10_999), breaker.admit(2, || 10_999)], [None, None]);
        load(&mut breaker, 1, true, 11_000);
        load(&mut breaker, 2, false, 11_000);
        assert!(!breaker.is_open());
    }

    #[test]
    fn a_dropped_probe_makes_way_for_the_next() {
        let mut breaker = opened();
        let role = breaker.admit(1, || 6000).unwrap();
        breaker.abandon(Role::Ordinary);
        assert!(breaker.refuses(2, || 6000));
        breaker.abandon(role);
        assert_eq!(breaker.admit(2, || 6000), Some(Role::Probe));
    }

    #[test]
    fn one_bad_key_counts_once_while_others_succeed() {
        let mut breaker = breaker();
        load(&mut breaker, 1, true, 1000);
        (0..100).for_each(|_| load(&mut breaker, 2, false, 5999));
        assert!(!breaker.is_open());
        (0..9).for_each(|_| load(&mut breaker, 2, false, 6000));
        assert!(breaker.refuses(2, || 6000));
    }

    #[test]
    fn one_bad_key_never_locks_out_the_others() {
        let mut breaker = breaker();
        (0..10).for_each(|_| load(&mut breaker, 2, false, 0));
        load(&mut breaker, 2, false, 5000);
        assert!(breaker.refuses(2, || 5001) && !breaker.refuses(1, || 5001));
        load(&mut breaker, 1, false, 5001);
        assert!(breaker.refuses(3, || 5002));
    }
}
