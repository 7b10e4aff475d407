//! Whether an entry that differs from the origin's answer is wrong, or merely about to be purged.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, SystemTime};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::sync::OnceCell;
use tokio::time::{sleep, timeout};

use super::check::Check;
use super::fingerprint::Fingerprint;
use super::mismatch::{Finding, Mismatch, MismatchCause, fact};
use crate::core::{Entry, Mode, Purge, PurgeSource, SECOND, Tag, duration};
use crate::purge::FollowerState;

/// How long after its commit a write's purge may come, unless the write passes through this cache.
const GRACE: Duration = Duration::from_secs(1);

/// How long such a write, or a follower of the database, is waited for.
const LONGEST_WRITE: Duration = Duration::from_secs(30);

/// An entry, and the origin's answer to a request that it was or would have been served for.
pub(super) struct Pair {
    pub(super) entry: Arc<Entry>,
    pub(super) stored: Fingerprint,
    pub(super) own: Fingerprint,
    /// Where the purge log stood before the origin was asked.
    pub(super) since: u64,
    pub(super) was_served: bool,
}

impl Check {
    /// Compares the entry that a hit has seen with a new answer, in the background. The hit must wait
    /// for the future, if there is one.
    pub(crate) fn verify(self) -> Option<BoxFuture<'static, ()>> {
        let entry = self.load.seen.clone().filter(|entry| self.claims_to_be_current(entry))?;
        let Some(permit) = self.modes.admit(self.engine.clock.now()) else {
            self.skip();
            return None;
        };
        let waits = self.modes.settings.every_hit;
        let done = self.spawn(|mut check| async move {
            let Some(stored) = check.replay.fingerprint(&entry) else { return };
            let since = check.engine.purge_log.head();
            let Some(own) = check.ask_again().await else { return check.skip() };
            drop(permit);
            check.compare(Pair { entry, stored, own, since, was_served: true }).await;
        })?;
        waits.then(|| done.map(drop).boxed())
    }

    /// Whether the entry claims to be what the origin would answer. A stale one does not.
    pub(super) fn claims_to_be_current(&self, entry: &Entry) -> bool {
        let is_fresh = entry.left(self.engine.clock.now()) > 0;
        self.engine.purge_log.clears(entry) && !entry.is_due() && is_fresh
    }

    pub(super) async fn compare(mut self, pair: Pair) {
        if pair.stored == pair.own {
            self.route().verdict.lock().matches += 1;
            return;
        }
        let age = duration(pair.entry.age(self.engine.clock.now()));
        match self.explain(&pair).await {
            Some(finding) => self.report(finding, Some((&pair, age))),
            None => self.skip(),
        }
    }

    /// Counts, lists and logs a mismatch. If an entry of this age was found wrong, it is purged.
    pub(super) fn report(&self, finding: Finding, found: Option<(&Pair, Duration)>) {
        let (Finding { cause, header, evidence }, (pair, age)) = (finding, found.unzip());
        let mut readers = BTreeSet::new();
        if let Some(pair) = pair.filter(|_| cause != MismatchCause::Noise) {
            self.purge_wrong(pair);
            readers = self.blame_readers(pair.was_served);
        }
        let evidence = self.evidence.clone().or(evidence).unwrap_or_default();
        let is_its = |tag: &str| pair.is_some_and(|it| it.entry.tags.contains(&Tag::named(tag)));
        let known = Vec::from_iter(evidence.tags.iter().filter(|it| is_its(it)).cloned());
        let (key, tags) = self.replay.shown(&known);
        let field = pair.and_then(|it| it.own.first_difference(&it.stored));
        let facts = [
            fact("Its key is", &key),
            fact("The first field that differs is", &field),
            evidence.tables_since(pair.map(|it| it.entry.loaded_at - i64::from(it.entry.cost))),
            fact("It was used by", &readers),
        ];
        let mismatch = Mismatch {
            route: self.load.route.name.clone(),
            cause,
            header,
            tags,
            facts: facts.concat(),
            age: age.unwrap_or_default(),
            times: 1,
            was_served: pair.is_some_and(|it| it.was_served),
            is_value: self.value().is_some(),
            at: SystemTime::now(),
        };
        let is_repeated = mismatch.clone().add_to(&mut self.modes.mismatches.lock());
        if !is_repeated {
            tracing::warn!(
                route = &*mismatch.route,
                was_served = mismatch.was_served,
                "{mismatch}"
            );
        }
        self.route().verdict.lock().count(cause);
    }

    /// Counts a wrong value against the other routes that have used it, and names them.
    fn blame_readers(&self, was_served: bool) -> BTreeSet<Arc<str>> {
        let readers = self.value().map(|it| self.modes.readers.of(it, self.reader.clone()));
        let mut names = BTreeSet::new();
        for reader in readers.iter().flatten().filter(|it| it.route != self.load.route.id) {
            let Some(route) = self.engine.routes.by_id(reader.route) else { continue };
            names.insert(route.name.clone());
            if !reader.is_wrong.swap(true, Relaxed) {
                self.modes.tally(route, |verdict| verdict.wrong_values += 1);
                // The trace stays, but not the real entries that were built from its value.
                if !was_served && reader.mode == Mode::On {
                    let built = Purge::hard(Tag::of_entry(self.load.key.base_bytes()));
                    self.engine.purge(built, PurgeSource::Verification);
                }
            }
        }
        names
    }

    /// `None` if nothing can be said, as after a race.
    async fn explain(&mut self, pair: &Pair) -> Option<Finding> {
        if pair.stored.encoding != pair.own.encoding || self.has_raced(pair) {
            return None;
        }
        let new = || Ok::<_, ()>(Arc::default());
        let known = self.modes.findings.get_or_insert_with(&pair.entry.id, new).ok()?;
        let finding = match known.get() {
            // Otherwise a busy, noisy route would keep a second's requests waiting here.
            Some(finding) if finding.cause != MismatchCause::MissingPurge => finding.clone(),
            _ => self.find_cause(pair, &known).await?,
        };
        // An entry that was built from a stale value or a lagging replica is given a short life for it.
        let is_provisional = pair.entry.life.fresh <= SECOND.max(self.engine.settings.replica_lag);
        (finding.cause != MismatchCause::MissingPurge || !is_provisional).then_some(finding)
    }

    async fn find_cause(&mut self, pair: &Pair, known: &OnceCell<Finding>) -> Option<Finding> {
        if !self.let_purges_arrive().await || self.has_raced(pair) {
            return None;
        }
        let diagnosed = known.get_or_try_init(async || {
            // Over the limit, the route's last cause is the likeliest.
            let Some(_permit) = self.modes.admit(self.engine.clock.now()) else {
                return Err(self.route().last_finding.lock().clone());
            };
            let finding = self.diagnose(&pair.stored, &pair.own).await;
            let finding = finding.filter(|_| !self.has_raced(pair)).ok_or(None)?;
            *self.route().last_finding.lock() = Some(finding.clone());
            Ok(Finding { evidence: self.evidence.clone(), ..finding })
        });
        diagnosed.await.map_or_else(|guess| guess, |it| Some(it.clone()))
    }

    /// Whether a purge has come between the entry's load and now, or since the origin was asked.
    fn has_raced(&self, Pair { entry, since, .. }: &Pair) -> bool {
        let log = &self.engine.purge_log;
        !log.clears(entry) || entry.is_due() || log.has_touched(&entry.tags, *since)
    }

    /// Waits for the purges of writes that the origin's answer may have seen. Returns false if they
    /// may still be missing.
    async fn let_purges_arrive(&mut self) -> bool {
        let (engine, every_hit) = (&self.engine, self.modes.settings.every_hit);
        let (latest, answered) = (self.modes.writes.latest(), engine.clock.now());
        sleep(GRACE + duration(engine.settings.replica_lag)).await;
        // A hit that waits for its comparison may itself be a part of the write.
        let is_writing = || !every_hit && self.modes.writes.are_running_up_to(latest);
        let is_behind = |it: &Arc<FollowerState>| it.purged_until.load(Relaxed) < answered;
        let writes = async {
            while is_writing() || engine.purge_log.followers().iter().any(is_behind) {
                sleep(GRACE / 10).await;
            }
        };
        timeout(LONGEST_WRITE, writes).await.is_ok()
            && engine.catch_up().await
            && engine.fleet.as_ref().is_none_or(|fleet| fleet.is_settled())
    }

    /// Purges it on every node. One that was loaded without verification lacks a tag of its own, so
    /// the other entries of its URL go with it.
    fn purge_wrong(&self, Pair { entry, was_served, .. }: &Pair) {
        let own = Tag::of_entry(self.load.key.base_bytes());
        let (wider, source) = (Purge::hard(self.replay.tag()), PurgeSource::Verification);
        if !was_served {
            // The trace stays, as its entry would have, so that each wrong answer counts.
            self.modes.retire(&self.engine, &self.load.route, true);
        } else if entry.tags.contains(&own) {
            self.engine.purge(Purge::hard(own), source);
            // A CDN has not been told of that tag.
            self.engine.announce(wider, source);
        } else {
            self.engine.purge(wider, source);
        }
    }
}
