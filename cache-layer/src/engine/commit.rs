//! What is kept of a load's result, here and in the second tier.

use std::sync::Arc;

use super::Engine;
use super::loader::{Ahead, Load, LoadResult, LoadedEntry, LoaderSlot, Marker, NewEntry};
use super::refresh::REFRESH_WEIGHT;
use crate::backend::{Lease, Position, ReleaseReason};
use crate::core::freshness::{adaptive_lead, may_fall_back};
use crate::core::{
    Content, Dependencies, Entry, Key, Lifetimes, Millis, Outcome, SECOND, VaryNames,
};

/// How long a hit-for-miss marker lasts after the last response that could not be shared.
const HIT_FOR_MISS_TTL: Millis = 10 * SECOND;

/// The state of things just before a load calls the origin.
#[derive(Clone, Default)]
pub(super) struct PurgeSnapshot {
    pub(super) id: u64,
    at: Millis,
    pub(super) purge_log: u64,
    log: Position,
    /// What the load went on to read.
    pub(super) dependencies: Dependencies,
}

impl PurgeSnapshot {
    /// For a load that has yet to get its permit.
    pub(super) fn pending(id: u64) -> Self {
        Self { id, ..Self::default() }
    }
}

impl Engine {
    pub(super) fn snapshot(&self, id: u64) -> PurgeSnapshot {
        let log = self.fleet.as_ref().map(|fleet| fleet.position()).unwrap_or_default();
        PurgeSnapshot {
            id,
            at: self.clock.now(),
            purge_log: self.purge_log.head(),
            log,
            dependencies: Dependencies::default(),
        }
    }

    pub(super) async fn commit(
        self: &Arc<Self>,
        load: &Load,
        loader: &mut LoaderSlot,
        result: LoadResult<NewEntry>,
        snapshot: PurgeSnapshot,
        lease: Option<Lease<'_>>,
    ) -> LoadResult {
        let stored = || self.store.peek(load.key.bytes());
        let marker = |why, ttl| {
            let (life, now) = (Lifetimes::fresh_for(ttl), self.clock.now());
            let mut marker =
                Entry::new(snapshot.id, Content::HitForMiss(why), life, now, snapshot.purge_log);
            marker.route = load.route.id;
            Arc::new(marker)
        };
        let alone = Some(ReleaseReason::ALONE);
        let (code, result) = match result {
            LoadResult::Entry(new_entry) => {
                return self.commit_value(load, loader, new_entry, snapshot, lease).await;
            }
            LoadResult::Unshareable(why, Marker::Shared) => {
                // Loads that run alone overlap, and a late one must not undo a value that another stored.
                let is_new_value = |entry: Arc<Entry>| {
                    entry.id != load.seen_id() && !matches!(entry.content, Content::HitForMiss(_))
                };
                if lease.is_some() || !stored().is_some_and(is_new_value) {
                    let marker = marker(why, HIT_FOR_MISS_TTL);
                    self.publish(load, &load.key, &marker, None, &snapshot, lease).await;
                }
                return LoadResult::Unshareable(why, Marker::Shared);
            }
            LoadResult::Unshareable(why, kind @ Marker::Local(ttl)) => {
                self.insert(&load.key, &marker(why, ttl), None);
                (alone, LoadResult::Unshareable(why, kind))
            }
            LoadResult::Unshareable(_, kind @ Marker::Partial(why)) => {
                let is_of_use = |entry: Arc<Entry>| {
                    matches!(entry.content, Content::Varies(..))
                        || (self.purge_log.keeps(&entry) && may_fall_back(&entry, self.clock.now()))
                };
                if !stored().is_some_and(is_of_use) {
                    self.insert(&load.key, &marker(why, HIT_FOR_MISS_TTL), None);
                }
                (alone, LoadResult::Unshareable(why, kind))
            }
            LoadResult::Unshareable(_, Marker::None) => (alone, LoadResult::Again),
            LoadResult::Varies(_) | LoadResult::Again => (None, LoadResult::Again),
            LoadResult::Failed(failure) => (failure.code(), LoadResult::Failed(failure)),
        };
        if let Some(lease) = lease {
            Box::pin(lease.release(code)).await;
        }
        result
    }

    pub(super) async fn commit_value(
        self: &Arc<Self>,
        load: &Load,
        loader: &mut LoaderSlot,
        mut new_entry: NewEntry,
        mut snapshot: PurgeSnapshot,
        lease: Option<Lease<'_>>,
    ) -> LoadResult {
        for observer in self.observers.iter() {
            observer.loaded(load, &mut new_entry, &snapshot.dependencies);
        }
        let NewEntry { mut value, mut life, mut tags, variant } = new_entry;
        let now = self.clock.now();
        if load.rules.jitter && !life.is_pinned() {
            let draw = f64::from(snapshot.id as u32) / f64::from(u32::MAX);
            life.fresh -= (life.fresh as f64 * self.settings.jitter * draw) as Millis;
        }
        let (is_outdated, intended) = (snapshot.dependencies.is_outdated, life);
        std::mem::take(&mut snapshot.dependencies).apply(&mut tags, &mut life, now);
        if self.settings.replica_lag > 0 && !load.is_set {
            self.purge_log.allow_for_lag(
                &mut life,
                &tags,
                self.settings.replica_lag,
                snapshot.at,
                now,
            );
        }
        if life != intended {
            value.shorten(&life);
        }
        let mut entry =
            Entry::new(snapshot.id, Content::Value(value), life, now, snapshot.purge_log);
        if is_outdated {
            entry.mark_due();
        }
        self.purge_log.stamp(&mut tags, snapshot.purge_log);
        entry.tags = tags.into();
        entry.cost = u32::try_from(now - snapshot.at).unwrap_or(u32::MAX);
        let refreshes_ahead = self.adopt(load, loader, &mut entry);
        let entry = Arc::new(entry);

        let (vary_names, key) = match &variant {
            Some((vary_names, key)) => (Some(vary_names), key.clone()),
            None => (None, load.key.base()),
        };
        let stored = self.publish(load, &key, &entry, vary_names, &snapshot, lease).await;
        load.route.guard.remember(&entry);
        if stored && refreshes_ahead {
            self.schedule_refresh(load, &key, loader, &entry);
        }
        LoadResult::Entry(LoadedEntry {
            entry,
            variant,
            outcome: Outcome::Loaded,
            stored,
            since: snapshot.purge_log,
        })
    }

    /// Returns whether the entry was stored. A deposed leader's is kept nowhere.
    async fn publish(
        self: &Arc<Self>,
        load: &Load,
        key: &Key,
        entry: &Arc<Entry>,
        vary_names: Option<&VaryNames>,
        snapshot: &PurgeSnapshot,
        lease: Option<Lease<'_>>,
    ) -> bool {
        // Even a purged entry is committed: the log hides it from all but those who waited for it.
        let held = match lease {
            Some(lease) => Box::pin(lease.commit(key, entry, vary_names, snapshot.log)).await,
            None => true,
        };
        held && self.unless_set(load, || self.insert(key, entry, vary_names))
    }

    /// Stores the entry unless it has been purged.
    pub(super) fn insert(
        self: &Arc<Self>,
        key: &Key,
        entry: &Arc<Entry>,
        vary_names: Option<&VaryNames>,
    ) -> bool {
        self.observers.iter().for_each(|observer| observer.stored(entry));
        if !self.purge_log.keeps(entry) {
            return false;
        }
        if key.is_variant() {
            self.store.insert_variant(key, entry.clone(), vary_names);
        } else {
            self.store.insert(key.clone(), entry.clone());
        }
        self.keep_running(&self.tasks.sweeper, Self::sweep);
        if entry.life.is_pinned() {
            self.keep_renewing_pinned();
        }
        true
    }

    /// Fills in what an entry takes from its load and from the entry that it replaces. Returns whether
    /// it is to be refreshed ahead, in which case its weight includes the loader's.
    pub(super) fn adopt(&self, load: &Load, loader: &mut LoaderSlot, entry: &mut Entry) -> bool {
        let previous = load.seen.as_deref();
        (entry.route, entry.revision) = (load.route.id, load.rules.revision);
        entry.heat = previous.map_or(0, |old| old.popularity().div_ceil(2));
        entry.lead = match load.rules.ahead {
            Some(Ahead::By(lead)) => u32::try_from(lead).unwrap_or(u32::MAX),
            Some(Ahead::Adaptive) => adaptive_lead(entry.cost, previous, self.clock.now()),
            None => return false,
        };
        let expires = entry.life.fresh > 0 && !entry.life.is_pinned();
        let weight = loader.as_mut().filter(|_| expires).and_then(|loader| loader.retain());
        entry.refresh_weight = weight.map_or(0, |weight| (weight + REFRESH_WEIGHT) as u32);
        weight.is_some()
    }
}
