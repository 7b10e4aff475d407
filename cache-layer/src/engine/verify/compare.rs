//! Whether an entry that differs from the origin's answer is wrong, or merely about to be purged.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, SystemTime};

use tokio::sync::OnceCell;
use tokio::time::{sleep, timeout};

use super::Replay;
use super::state::Finding;
use crate::core::{
    Entry, Fingerprint, Mismatch, MismatchCause, Purge, PurgeSource, SECOND, Tag, duration,
};
use crate::engine::{Engine, Load, Route};
use crate::purge::FollowerState;

/// How long after its commit a write's purge may come, unless the write passes through this cache.
const GRACE: Duration = Duration::from_secs(1);

/// How long such a write, or a follower of the database, is waited for.
const LONGEST_WRITE: Duration = Duration::from_secs(30);

/// An entry, and the origin's answer to a request that it was or would have been served for.
pub(super) struct Case {
    pub(super) load: Load,
    pub(super) entry: Arc<Entry>,
    pub(super) stored: Fingerprint,
    pub(super) own: Fingerprint,
    /// Where the purge log stood before the origin was asked.
    pub(super) since: u64,
    pub(super) replay: Box<dyn Replay>,
}

impl Engine {
    /// Whether the entry claims to be what the origin would answer. A stale one does not.
    pub(super) fn claims_to_be_current(&self, entry: &Entry) -> bool {
        self.purge_log.clears(entry) && !entry.is_due() && entry.left(self.clock.now()) > 0
    }

    pub(super) async fn compare(self: &Arc<Self>, mut case: Case) {
        let route = case.load.route.clone();
        let counts = &route.comparisons;
        if case.stored == case.own {
            counts.matches.fetch_add(1, Relaxed);
            return;
        }
        let age = duration(case.entry.age(self.clock.now()));
        let Some((cause, header)) = self.explain(&mut case).await else { return counts.skip() };
        let (subject, was_served) = (case.replay.subject(), case.load.shadowed.is_none());
        let mismatch = Mismatch {
            route: route.name.clone(),
            cause,
            header,
            tags: subject.tags,
            age,
            times: 1,
            was_served,
            is_value: subject.is_value,
            at: SystemTime::now(),
        };
        // In shadow mode it stays, as it would without verification, so that each wrong answer counts.
        if was_served && cause != MismatchCause::Noise {
            self.purge_wrong(&case);
        }
        self.report(&route, mismatch);
    }

    pub(super) fn report(&self, route: &Route, mismatch: Mismatch) {
        if !self.verifier.report(mismatch.clone()) {
            tracing::warn!(route = &*route.name, was_served = mismatch.was_served, "{mismatch}");
        }
        route.comparisons.mismatches[mismatch.cause as usize].fetch_add(1, Relaxed);
    }

    /// `None` if nothing can be said, as after a race.
    async fn explain(&self, case: &mut Case) -> Option<Finding> {
        if case.stored.encoding != case.own.encoding || self.has_raced(case.since, &case.entry) {
            return None;
        }
        let known = self.verifier.finding(case.entry.id);
        let finding = match known.get() {
            // Otherwise a busy, noisy route would keep a second's requests waiting here.
            Some(finding @ (MismatchCause::Noise | MismatchCause::Leak, _)) => finding.clone(),
            _ => self.find_cause(case, &known).await?,
        };
        // An entry that was built from a stale value or a lagging replica is given a short life for it.
        let is_provisional = case.entry.life.fresh <= SECOND.max(self.settings.replica_lag);
        (finding.0 != MismatchCause::MissingPurge || !is_provisional).then_some(finding)
    }

    async fn find_cause(&self, case: &mut Case, known: &OnceCell<Finding>) -> Option<Finding> {
        if !self.let_purges_arrive().await || self.has_raced(case.since, &case.entry) {
            return None;
        }
        let route = case.load.route.clone();
        let last = &route.comparisons.last_finding;
        let diagnosed = known.get_or_try_init(async || {
            // Over the limit, the route's last cause is the likeliest.
            let Some(_permit) = self.verifier.admit(self.clock.now()) else {
                return Err(last.lock().clone());
            };
            let finding = self.diagnose(case.stored, case.own, &case.load, &mut *case.replay).await;
            let finding =
                finding.filter(|_| !self.has_raced(case.since, &case.entry)).ok_or(None)?;
            *last.lock() = Some(finding.clone());
            Ok(finding)
        });
        diagnosed.await.map_or_else(|guess| guess, |it| Some(it.clone()))
    }

    /// Whether a purge has come between the entry's load and now, or since the origin was asked.
    fn has_raced(&self, since: u64, entry: &Entry) -> bool {
        !self.purge_log.clears(entry)
            || entry.is_due()
            || self.purge_log.has_touched(&entry.tags, since)
    }

    /// Waits for the purges of writes that the origin's answer may have seen. Returns false if they
    /// may still be missing.
    async fn let_purges_arrive(&self) -> bool {
        let (latest, answered) = (self.verifier.latest_write(), self.clock.now());
        sleep(GRACE + duration(self.settings.replica_lag)).await;
        // A hit that waits for its comparison may itself be a part of the write.
        let is_writing =
            || !self.settings.verify.every_hit && self.verifier.is_writing_up_to(latest);
        let is_behind = |it: &Arc<FollowerState>| it.purged_until.load(Relaxed) < answered;
        let writes = async {
            while is_writing() || self.purge_log.followers().iter().any(is_behind) {
                sleep(GRACE / 10).await;
            }
        };
        timeout(LONGEST_WRITE, writes).await.is_ok()
            && self.catch_up().await
            && self.fleet.as_ref().is_none_or(|fleet| fleet.is_settled())
    }

    /// Purges it on every node. One that was loaded without verification lacks a tag of its own, so
    /// the other entries of its URL go with it.
    fn purge_wrong(self: &Arc<Self>, case: &Case) {
        let (own, wider) = (Tag::of_entry(case.load.key.base_bytes()), case.replay.subject().tag);
        if case.entry.tags.contains(&own) {
            self.purge(Purge::hard(own), PurgeSource::Verification);
            // A CDN has not been told of that tag.
            self.queue_for_hook(Purge::hard(wider));
        } else {
            self.purge(Purge::hard(wider), PurgeSource::Verification);
        }
    }
}
