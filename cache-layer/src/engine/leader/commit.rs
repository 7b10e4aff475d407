//! What is kept of a load's result, here and in the backend.

use std::sync::Arc;

use super::Leader;
use crate::backend::{Lease, Position, ReleaseReason};
use crate::core::freshness::{adaptive_lead, may_fall_back};
use crate::core::{
    Content, Dependencies, Entry, Key, Lifetimes, Millis, Outcome, RefreshAhead, SECOND, Tag,
    VaryNames,
};
use crate::engine::Engine;
use crate::engine::ahead::{self, REFRESH_WEIGHT};
use crate::engine::flight::{End, LoadedEntry};
use crate::engine::load::Ahead;
use crate::engine::loader::{LoadResult, Marker, NewEntry};

/// How long a hit-for-miss marker lasts after the last response that could not be shared.
const HIT_FOR_MISS_TTL: Millis = 10 * SECOND;

/// The state of things just before a load calls the origin.
#[derive(Clone, Default)]
pub(in crate::engine) struct Snapshot {
    pub(in crate::engine) id: u64,
    at: Millis,
    pub(in crate::engine) purge_log: u64,
    fleet_log: Position,
    /// What the load went on to read.
    pub(in crate::engine) dependencies: Dependencies,
}

impl Snapshot {
    /// For a load that has yet to get its permit.
    pub(super) fn pending(id: u64) -> Self {
        Self { id, ..Self::default() }
    }

    pub(in crate::engine) fn take(engine: &Engine, id: u64) -> Self {
        let fleet_log = engine.fleet.as_ref().map(|fleet| fleet.position()).unwrap_or_default();
        let (at, purge_log) = (engine.clock.now(), engine.purge_log.head());
        Self { id, at, purge_log, fleet_log, dependencies: Dependencies::default() }
    }

    /// Counts purges from before the load, if its result holds what was read then.
    fn reach_back(&mut self) {
        let Some(since) = self.dependencies.since else { return };
        let (epoch, number) = since.fleet_log;
        (self.purge_log, self.fleet_log) =
            (since.purge_log.min(self.purge_log), Position { epoch, number });
    }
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

    pub(in crate::engine) async fn commit_entry(
        &mut self,
        mut new: NewEntry,
        mut snapshot: Snapshot,
        lease: Option<Lease<'_>>,
    ) -> End {
        snapshot.reach_back();
        for observer in self.engine.observers.iter() {
            observer.loaded(&self.load, &mut new, &snapshot.dependencies);
        }
        let (variant, is_private) = (new.variant.take(), snapshot.dependencies.is_private);
        let mut entry = self.entry_of(new, &mut snapshot);
        let key = variant.as_ref().map_or_else(|| self.load.key.base(), |(_, key)| key.clone());
        let refreshes_ahead = self.adopt(&mut entry, key);
        let (entry, names) = (Arc::new(entry), variant.as_ref().map(|(names, _)| names));
        let stored = match lease {
            lease if !is_private => self.publish(&entry, names, snapshot.fleet_log, lease).await,
            Some(lease) => {
                Box::pin(lease.release(Some(ReleaseReason::ALONE))).await;
                false
            }
            None => false,
        };
        self.load.route.guard.remember(&entry);
        if stored && refreshes_ahead {
            self.refresh_ahead(&entry);
        }
        let (outcome, since) = (Outcome::Loaded, snapshot.purge_log);
        End::Entry(LoadedEntry { entry, variant, outcome, stored, is_private, since })
    }

    /// Gives a result its final lifetimes and tags.
    fn entry_of(&self, new: NewEntry, snapshot: &mut Snapshot) -> Entry {
        let NewEntry { mut value, mut life, mut tags, .. } = new;
        let Engine { settings, purge_log, clock, .. } = &**self.engine;
        let now = clock.now();
        if self.load.rules.jitter && !life.is_pinned() {
            let draw = f64::from(snapshot.id as u32) / f64::from(u32::MAX);
            life.fresh -= (life.fresh as f64 * settings.jitter * draw) as Millis;
        }
        let (is_outdated, intended) = (snapshot.dependencies.is_outdated, life);
        let read_at = snapshot.dependencies.since.map_or(snapshot.at, |since| since.at);
        std::mem::take(&mut snapshot.dependencies).apply(&mut tags, &mut life, now);
        if settings.replica_lag > 0 && !self.load.is_set {
            purge_log.allow_for_lag(&mut life, &tags, settings.replica_lag, read_at, now);
        }
        if life != intended {
            value.shorten(&life);
        }
        let mut entry =
            Entry::new(snapshot.id, Content::Value(value), life, now, snapshot.purge_log);
        if is_outdated {
            entry.mark_due();
        }
        purge_log.stamp(&mut tags, snapshot.purge_log);
        entry.tags = tags[..].into();
        entry.cost = u32::try_from(now - snapshot.at).unwrap_or(u32::MAX);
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
            self.publish(&marker, None, snapshot.fleet_log, lease).await;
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
        let mut marker =
            Entry::new(snapshot.id, content, life, self.engine.clock.now(), snapshot.purge_log);
        (marker.key, marker.route) = (self.load.key.clone(), self.load.route.id);
        Arc::new(marker)
    }

    /// Returns whether the entry was stored. That of a leader who has lost the lease is kept nowhere.
    async fn publish(
        &mut self,
        entry: &Arc<Entry>,
        vary_names: Option<&VaryNames>,
        since: Position,
        lease: Option<Lease<'_>>,
    ) -> bool {
        // Even a purged entry is committed: the log hides it from all but those who waited for it.
        if let Some(lease) = lease
            && !Box::pin(lease.commit(&entry.key, entry, vary_names, since)).await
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

    /// Stores the entry unless it has been purged.
    pub(super) fn insert(&self, entry: &Arc<Entry>) -> bool {
        let engine = self.engine;
        engine.observers.iter().for_each(|observer| observer.stored(entry));
        let is_stored = engine.purge_log.keeps(entry)
            && engine.store.insert(entry, || self.is_outdone_by_set(entry));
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
