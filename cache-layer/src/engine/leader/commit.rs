//! What is kept of a load's result, here and in the backend.

use std::sync::Arc;

use super::Leader;
use crate::backend::{Lease, ReleaseReason};
use crate::core::freshness::{adaptive_lead, may_fall_back};
use crate::core::{
    Ahead, Content, Dependencies, Entry, Key, Lifetimes, Millis, Moment, Outcome, RefreshAhead,
    SECOND, Tag,
};
use crate::engine::ahead::{self, REFRESH_WEIGHT};
use crate::engine::flight::{End, LoadedEntry};
use crate::engine::loader::{LoadResult, Marker, NewEntry};
use crate::engine::{Engine, Load};

/// How long a hit-for-miss marker lasts after the last response that could not be shared.
const HIT_FOR_MISS_TTL: Millis = 10 * SECOND;

/// What a result's entry needs to know of its load.
#[derive(Clone, Default)]
pub(crate) struct Snapshot {
    pub(crate) id: u64,
    /// Just before it called the origin.
    pub(crate) began: Moment,
    /// What it went on to read.
    pub(crate) dependencies: Dependencies,
}

impl Snapshot {
    pub(crate) fn take(engine: &Engine) -> Self {
        Self { id: engine.next_id(), began: engine.moment(), ..Self::default() }
    }
}

/// Stores a result that no flight of its own has brought, unless it was purged after `snapshot`.
pub(crate) async fn commit(
    engine: &Arc<Engine>,
    load: Load,
    new: NewEntry,
    snapshot: Snapshot,
    lease: Option<Lease<'_>>,
) -> End {
    Leader { engine, load, loader: None }.commit_entry(new, snapshot, lease).await
}

impl Leader<'_> {
    /// Keeps what can be kept of `result`, which is `None` if the origin was not called, and ends the lease.
    pub(super) async fn commit(
        &mut self,
        result: Option<LoadResult>,
        snapshot: Snapshot,
        lease: Option<Lease<'_>>,
    ) -> End {
        let (reason, end) = match result {
            Some(LoadResult::Entry(new)) => return self.commit_entry(new, snapshot, lease).await,
            Some(LoadResult::Unshareable(why, Marker::Shared)) => {
                Box::pin(self.commit_marker(why, snapshot, lease)).await;
                return End::Unshareable(why);
            }
            Some(LoadResult::Unshareable(why, Marker::Local(ttl))) => {
                self.insert(&self.marker(why, ttl, &snapshot));
                (Some(ReleaseReason::ALONE), End::Unshareable(why))
            }
            Some(LoadResult::Unshareable(_, Marker::Partial(why))) => {
                if !self.has_entry_of_use() {
                    self.insert(&self.marker(why, HIT_FOR_MISS_TTL, &snapshot));
                }
                (Some(ReleaseReason::ALONE), End::Unshareable(why))
            }
            Some(LoadResult::Unshareable(_, Marker::None)) => {
                (Some(ReleaseReason::ALONE), End::Retry)
            }
            Some(LoadResult::Failed(failure)) => (failure.code(), End::Failed(failure)),
            None => (None, End::Retry),
        };
        if let Some(lease) = lease {
            Box::pin(lease.release(reason)).await;
        }
        end
    }

    async fn commit_entry(
        &mut self,
        mut new: NewEntry,
        snapshot: Snapshot,
        lease: Option<Lease<'_>>,
    ) -> End {
        for observer in self.engine.observers.iter() {
            observer.loaded(&self.load, &mut new, &snapshot.dependencies);
        }
        let key = new.variant.take().unwrap_or_else(|| self.load.key.base());
        let is_private = snapshot.dependencies.is_private;
        // Its result may hold what its request read before it began.
        let since = snapshot.began.or_earlier(snapshot.dependencies.since);
        let mut entry = self.entry_of(new, snapshot, since);
        let refreshes_ahead = self.adopt(&mut entry, key);
        let entry = Arc::new(entry);
        let lease = match lease {
            Some(lease) if is_private => {
                Box::pin(lease.release(Some(ReleaseReason::ALONE))).await;
                None
            }
            lease => lease,
        };
        let stored = !is_private && self.publish(&entry, since, lease).await;
        self.load.route.guard.remember(&entry);
        if stored && refreshes_ahead {
            self.refresh_ahead(&entry);
        }
        let (outcome, since) = (Outcome::Loaded, since.purge_log);
        End::Entry(LoadedEntry { entry, outcome, stored, is_private, since })
    }

    /// Gives a result its final lifetimes and tags.
    fn entry_of(&self, new: NewEntry, snapshot: Snapshot, since: Moment) -> Entry {
        let NewEntry { mut value, mut life, mut tags, .. } = new;
        let Engine { settings, purge_log, clock, .. } = &**self.engine;
        let now = clock.now();
        if self.load.rules.jitter && !life.is_pinned() {
            let draw = f64::from(snapshot.id as u32) / f64::from(u32::MAX);
            life.fresh -= (life.fresh as f64 * settings.jitter * draw) as Millis;
        }
        let (is_outdated, intended) = (snapshot.dependencies.is_outdated, life);
        snapshot.dependencies.apply(&mut tags, &mut life, now);
        if settings.replica_lag > 0 && !tags.contains(&Tag::SET) {
            purge_log.allow_for_lag(&mut life, &tags, settings.replica_lag, since.at, now);
        }
        if life != intended {
            value.shorten(&life);
        }
        let mut entry = Entry::new(snapshot.id, Content::Value(value), life, now, since.purge_log);
        if is_outdated {
            entry.mark_due();
        }
        purge_log.stamp(&mut tags, since.purge_log);
        entry.tags = tags[..].into();
        entry.cost = u32::try_from(now - snapshot.began.at).unwrap_or(u32::MAX);
        entry
    }

    /// Leaves a hit-for-miss marker for every node.
    async fn commit_marker(&mut self, why: Outcome, snapshot: Snapshot, lease: Option<Lease<'_>>) {
        // Loads that run alone overlap, and a late one must not undo a value that another stored.
        let is_new_value = |entry: Arc<Entry>| {
            entry.id != self.load.seen_id() && !matches!(entry.content, Content::HitForMiss(_))
        };
        if lease.is_some() || !self.engine.store.get(&self.load.key).is_some_and(is_new_value) {
            let marker = self.marker(why, HIT_FOR_MISS_TTL, &snapshot);
            self.publish(&marker, snapshot.began, lease).await;
        }
    }

    fn has_entry_of_use(&self) -> bool {
        let engine = self.engine;
        engine.store.get(&self.load.key).is_some_and(|entry| {
            entry.vary_names().is_some()
                || (engine.purge_log.keeps(&entry) && may_fall_back(&entry, engine.clock.now()))
        })
    }

    fn marker(&self, why: Outcome, ttl: Millis, snapshot: &Snapshot) -> Arc<Entry> {
        let (content, life) = (Content::HitForMiss(why), Lifetimes::fresh_for(ttl));
        let mut marker = Entry::new(
            snapshot.id,
            content,
            life,
            self.engine.clock.now(),
            snapshot.began.purge_log,
        );
        (marker.key, marker.route) = (self.load.key.clone(), self.load.route.id);
        Arc::new(marker)
    }

    /// Returns whether the entry was stored. That of a leader who has lost the lease is kept nowhere.
    async fn publish(
        &mut self,
        entry: &Arc<Entry>,
        since: Moment,
        lease: Option<Lease<'_>>,
    ) -> bool {
        // Even a purged entry is committed: the log hides it from all but those who waited for it.
        if let Some(lease) = lease
            && !Box::pin(lease.commit(entry, since.fleet_log)).await
        {
            return false;
        }
        self.insert(entry)
    }

    /// Whether a value was set after the load looked. The set's purge does not see to that, since a load
    /// that was asked for before it may reach the origin after it.
    fn is_outdone_by_set(&self, entry: &Entry) -> bool {
        let (engine, load) = (self.engine, &self.load);
        let was_set = |it: Arc<Entry>| {
            it.id != load.seen_id() && it.tags.contains(&Tag::SET) && engine.is_usable(&it)
        };
        load.key.is_of_value()
            && !entry.tags.contains(&Tag::SET)
            && engine.store.get(&load.key).is_some_and(was_set)
    }

    /// Whether it is a variant's hit-for-miss marker, and the URL has since stopped varying that way.
    fn is_outdone_by_vary(&self, entry: &Entry) -> bool {
        let agrees = |base: Arc<Entry>| {
            base.vary_names()
                .is_some_and(|it| it.iter().map(|name| &**name).eq(entry.key.vary_names()))
        };
        matches!(entry.content, Content::HitForMiss(_))
            && entry.key.is_variant()
            && !self.engine.store.get(&entry.key.base()).is_none_or(agrees)
    }

    /// Stores the entry, unless it has been purged or something newer stands in its way.
    pub(super) fn insert(&self, entry: &Arc<Entry>) -> bool {
        let engine = self.engine;
        engine.observers.iter().for_each(|observer| observer.stored(entry));
        let is_stored = engine.purge_log.keeps(entry)
            && engine
                .store
                .insert(entry, || self.is_outdone_by_set(entry) || self.is_outdone_by_vary(entry));
        engine.keep_sweeping();
        is_stored
    }

    /// Fills in what an entry takes from its load and from the entry that it replaces. Returns whether
    /// it is to be refreshed ahead, in which case its weight includes the loader's.
    pub(super) fn adopt(&mut self, entry: &mut Entry, key: Key) -> bool {
        let (load, previous) = (&self.load, self.load.seen.as_deref());
        (entry.key, entry.route, entry.revision) = (key, load.route.id, load.rules.revision);
        entry.heat = previous.map_or(0, |old| old.popularity().div_ceil(2));
        let lead = match load.rules.ahead {
            Some(Ahead::By(lead)) => u32::try_from(lead).unwrap_or(u32::MAX),
            Some(Ahead::Adaptive) => adaptive_lead(entry.cost, previous, self.engine.clock.now()),
            None => return false,
        };
        let expires = entry.life.fresh > 0 && !entry.life.is_pinned();
        let weight = self.loader.as_mut().filter(|_| expires).and_then(|loader| loader.retain());
        let (is_kept, weight) =
            (weight.is_some(), weight.map_or(0, |it| it + REFRESH_WEIGHT) as u32);
        entry.ahead = Some(Box::new(RefreshAhead { lead, weight, ..RefreshAhead::default() }));
        is_kept
    }

    pub(super) fn refresh_ahead(&mut self, entry: &Arc<Entry>) {
        if let Some(loader) = self.loader.take() {
            ahead::schedule(self.engine, &self.load, loader, entry);
        }
    }
}
