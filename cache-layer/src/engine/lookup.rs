//! The hit path: no await, no allocation, and usually one atomic load for purges.

use std::sync::Arc;

use super::Engine;
use super::load::Load;
use crate::core::freshness::{Decision, Demand, decide, may_fall_back};
use crate::core::{Content, Entry, Millis, Outcome, Rules};
use crate::guard::ActiveCall;

impl Engine {
    #[inline(always)]
    pub(crate) fn decide(
        &self,
        entry: &Entry,
        rules: &Rules,
        demand: &Demand,
        now: Millis,
    ) -> Decision {
        if !self.is_usable(entry) || entry.predates(rules.revision) {
            return self.decide_if_doubted(entry, rules, demand, now);
        }
        let beta = if rules.early_refresh { self.settings.beta } else { 0.0 };
        decide(entry, demand, now, beta, || 1.0 - fastrand::f64())
    }

    /// A doubted entry is like one past its window for revalidating.
    #[cold]
    fn decide_if_doubted(
        &self,
        entry: &Entry,
        rules: &Rules,
        demand: &Demand,
        now: Millis,
    ) -> Decision {
        let is_spared = entry.is_backing_off(now)
            && *demand == Demand::default()
            && !entry.predates(rules.revision)
            && self.is_kept(entry)
            && may_fall_back(entry, now);
        if is_spared { Decision::FallBack } else { Decision::Load }
    }

    /// Counts an answer from the store, and says which kind it was.
    #[inline]
    pub(crate) fn count_hit(&self, entry: &Entry, decision: Decision, now: Millis) -> Outcome {
        let outcome = match decision {
            Decision::FallBack => Outcome::StaleIfError,
            _ if entry.left(now) <= 0 || entry.is_due() => Outcome::Stale,
            _ => Outcome::Hit,
        };
        if entry.is_due() || entry.is_doubted() {
            ActiveCall::note_outdated();
        }
        entry.touch(1);
        self.count(entry, outcome);
        outcome
    }

    /// Whether the entry can be served with nothing more to do or say. If so, that is counted.
    #[inline(always)]
    pub(crate) fn count_if_fresh(&self, entry: &Entry, rules: &Rules, now: Millis) -> bool {
        let is_plain = self.decide(entry, rules, &Demand::default(), now) == Decision::Serve
            && entry.left(now) > 0
            && !entry.is_due();
        if is_plain {
            self.count(entry, Outcome::Hit);
        }
        is_plain
    }

    #[inline(always)]
    fn count(&self, entry: &Entry, outcome: Outcome) {
        if let Some(route) = self.routes.by_id(entry.route) {
            route.count(outcome);
        }
    }

    /// Takes the entry that stands in for a load that failed. The caller may accept one that is up to
    /// `stale` past its expiry.
    pub(crate) fn fallback(&self, load: &Load, stale: Option<Millis>) -> Option<Arc<Entry>> {
        self.stand_in(load, stale).inspect(|entry| self.note_if_outdated(entry))
    }

    /// The same entry, for a caller who may not serve it.
    pub(crate) fn stand_in(&self, load: &Load, stale: Option<Millis>) -> Option<Arc<Entry>> {
        let entry = self.store.get(&load.key).filter(|_| load.demand.behind.is_none())?;
        let now = self.clock.now();
        let is_accepted = !entry.life.never_stale && Some(-entry.left(now)) < stale;
        (self.is_kept(&entry) && (is_accepted || may_fall_back(&entry, now))).then_some(entry)
    }

    /// What is built from an entry that a soft purge has outdated is outdated too.
    pub(super) fn note_if_outdated(&self, entry: &Entry) {
        if self.purge_log.keeps(entry) && (entry.is_due() || entry.is_doubted()) {
            ActiveCall::note_outdated();
        }
    }

    /// Why loads of this entry's key are not worth the caller's wait, if so.
    pub(crate) fn hit_for_miss(&self, load: &Load, entry: &Entry) -> Option<Outcome> {
        let reason = match entry.content {
            Content::HitForMiss(why) if load.exempt_from == Some(why) => return None,
            Content::HitForMiss(why) if entry.left(self.clock.now()) > 0 => why,
            Content::Value(_) if entry.life.exclusive => Outcome::NoLifetime,
            _ => return None,
        };
        self.purge_log.clears(entry).then_some(reason)
    }

    /// Whether it is usable, or only doubted.
    pub(super) fn is_kept(&self, entry: &Entry) -> bool {
        matches!(entry.content, Content::Value(_)) && self.purge_log.keeps(entry)
    }

    #[inline]
    pub(super) fn is_usable(&self, entry: &Entry) -> bool {
        matches!(entry.content, Content::Value(_)) && self.purge_log.clears(entry)
    }
}
