//! What the leader of a flight does: it asks the store again, then the fleet, the guard and the loader.

use std::sync::Arc;

use tracing::Instrument;

use super::Engine;
use super::commit::PurgeSnapshot;
use super::context::Context;
use super::loader::{
    Load, LoadContext, LoadResult, LoadedEntry, Loader, LoaderSlot, Marker, NewEntry,
};
use super::single_flight::{Flight, LeaderGuard};
use crate::backend::{Decode, Fetched, Lease, Turn, Urgency};
use crate::core::freshness::{Decision, Demand, decide, may_fall_back};
use crate::core::{Content, Entry, Failure, Key, Millis, Outcome, SECOND, Shed, duration, millis};
use crate::origin::{Call, Waiters};

/// On top of the time that two other nodes may take to queue and load, before a waiter gives up.
const LEASE_WAIT_MARGIN: Millis = 5 * SECOND;

impl Engine {
    /// Runs the flight as a task of its own.
    pub(super) fn spawn(
        self: &Arc<Self>,
        leader: LeaderGuard,
        mut load: Load,
        loader: Box<dyn Loader>,
        context: Context,
    ) {
        self.start();
        let background = load.is_refresh();
        let span = tracing::info_span!("cache_load", route = &*load.route.name, background);
        let flight = async move {
            let (engine, mut loader) = (leader.engine.clone(), Some(loader));
            let result = engine.run(&mut load, &mut loader, &leader.flight).await;
            let stale = engine.stale_from_backend(&result).filter(|_| !background);
            leader.finish(result);
            if let Some((entry, mut loader)) = stale.zip(loader) {
                loader.leave_batch();
                load.seen = Some(entry);
                engine.refresh(load, None, |_| loader);
            }
        };
        self.tasks.work.spawn(context.scope(flight).instrument(span.or_current()));
    }

    async fn run(
        self: &Arc<Self>,
        load: &mut Load,
        loader: &mut LoaderSlot,
        flight: &Arc<Flight>,
    ) -> LoadResult {
        // A load that begins after shutdown has nothing to be cut short by.
        let abortable = !self.tasks.aborting.is_cancelled();
        let aborted = async || {
            if !abortable {
                std::future::pending::<()>().await;
            }
            self.tasks.aborting.cancelled().await;
            Failure::Shed(Shed::ShuttingDown)
        };

        if let Some(result) = self.look_again(load, loader) {
            return result;
        }
        let id = self.next_id();
        let mut lease = None;
        if self.is_shared(load) {
            tokio::select! {
                biased;
                claimed = Box::pin(self.claim(load, loader, id)) => match claimed {
                    Err(result) => return result,
                    Ok(granted) => lease = granted,
                },
                failure = aborted() => return LoadResult::Failed(failure),
            }
        }

        let renewing = async {
            match &lease {
                Some(lease) => Box::pin(lease.keep()).await,
                None => std::future::pending().await,
            }
        };
        let mut snapshot = PurgeSnapshot::pending(id);
        let result = tokio::select! {
            biased;
            result = self.load(load, loader, flight, &mut snapshot) => result,
            never = renewing => match never {},
            failure = aborted() => LoadResult::Failed(failure),
        };
        snapshot.dependencies = flight.waiters.dependencies.lock().clone();
        self.commit(load, loader, result, snapshot, lease).await
    }

    /// Whether the load goes through the second tier.
    fn is_shared(&self, load: &Load) -> bool {
        self.fleet.is_some()
            && load.demand.behind.is_none()
            && !(load.alone || load.rules.is_local || self.store.is_crowded(&load.key))
    }

    /// An entry that needs no load: the one seen, or else the second tier's. It joins no flight.
    pub(crate) async fn find(
        self: &Arc<Self>,
        load: &mut Load,
        decode: Decode,
        conform: impl FnOnce(&mut Entry) -> bool,
    ) -> Option<Arc<Entry>> {
        self.start();
        let mut found =
            (load.seen.clone()).and_then(|entry| self.offer(load, entry, 0, Outcome::Hit, false));
        if found.is_none() && self.is_shared(load) {
            let fleet = self.fleet.as_ref()?;
            let mut claimant =
                fleet.inquire(&load.key, self.next_id(), load.seen_id(), Urgency::Read).await?;
            let Turn::Entry(Fetched { mut entry, .. }) = claimant.ask(decode).await else {
                return None;
            };
            conform(&mut entry).then_some(())?;
            found = self.import(load, &mut None, entry, Outcome::SecondTier, false);
        }
        let LoadResult::Entry(LoadedEntry { entry, .. }) = found? else { return None };
        self.note_if_outdated(&entry);
        Some(entry)
    }

    /// Another flight may have ended between the caller's lookup and the start of this one.
    fn look_again(
        self: &Arc<Self>,
        load: &mut Load,
        loader: &mut LoaderSlot,
    ) -> Option<LoadResult> {
        let since = self.purge_log.head();
        let entry = self.store.peek(load.key.bytes()).filter(|_| !load.alone)?;
        if let Some((revised, outcome)) = self.revise(load, loader, &entry) {
            return self.import(load, loader, revised, outcome, false);
        }
        if load.seen.as_ref().is_some_and(|seen| Arc::ptr_eq(seen, &entry)) {
            return None;
        }
        load.seen = Some(entry.clone());
        self.offer(load, entry, since, Outcome::Coalesced, false)
    }

    /// How the flight ends if `entry` will do in place of a load. `is_recent` vouches for its age.
    fn offer(
        &self,
        load: &Load,
        entry: Arc<Entry>,
        since: u64,
        outcome: Outcome,
        is_recent: bool,
    ) -> Option<LoadResult> {
        if let Content::Varies(vary_names, _) = &entry.content {
            return Some(LoadResult::Varies(vary_names.clone())).filter(|_| !load.key.is_variant());
        }
        if let Some(why) = self.hit_for_miss(load, &entry) {
            return Some(LoadResult::Unshareable(why, Marker::Shared));
        }
        let is_value = matches!(entry.content, Content::Value(_));
        let is_enough = (is_value && is_recent)
            || self.is_usable(&entry)
                && match decide(&entry, &load.demand, self.clock.now(), 0.0, || 1.0) {
                    Decision::Serve => true,
                    Decision::Refresh => !load.is_refresh(),
                    Decision::FallBack | Decision::Load => false,
                };
        is_enough.then(|| LoadResult::Entry(LoadedEntry::new(entry, outcome, since)))
    }

    /// An entry that was taken in may be good enough to serve and still need refreshing.
    fn stale_from_backend(&self, result: &LoadResult) -> Option<Arc<Entry>> {
        let LoadResult::Entry(LoadedEntry {
            entry,
            outcome: Outcome::SecondTier | Outcome::Stale,
            ..
        }) = result
        else {
            return None;
        };
        let decision = decide(entry, &Demand::default(), self.clock.now(), 0.0, || 1.0);
        (decision == Decision::Refresh).then(|| entry.clone())
    }

    /// Asks the fleet for an entry newer than the one seen, or else the lease, waiting while another
    /// node holds it. The error is the flight's result, if there is one without a load.
    async fn claim(
        self: &Arc<Self>,
        load: &mut Load,
        loader: &mut LoaderSlot,
        id: u64,
    ) -> Result<Option<Lease<'_>>, LoadResult> {
        let (Some(fleet), Some(decode)) =
            (&self.fleet, loader.as_ref().map(|loader| loader.decoder()))
        else {
            return Ok(None);
        };
        let urgency = if load.is_refresh() { Urgency::Refresh } else { Urgency::Miss };
        let Some(mut inquiry) = fleet.inquire(&load.key, id, load.seen_id(), urgency).await else {
            return Ok(None);
        };
        // A new node learns of the fleet's switches while its first requests wait for the connection.
        if self.observers.iter().any(|observer| observer.pauses(load)) {
            return Ok(None);
        }
        let began = self.clock.now();
        let one_load = self
            .settings
            .load_timeout
            .map(|timeout| millis(timeout) + millis(self.settings.queue.wait));
        loop {
            let ring = inquiry.listen();
            match inquiry.ask(decode).await {
                Turn::Lease(lease) => return Ok(Some(lease)),
                Turn::Alone => return Ok(None),
                Turn::Failed(code) => {
                    return Err(LoadResult::Failed(Failure::Remote(code)));
                }
                Turn::Busy(_)
                    if one_load.is_some_and(|one| {
                        self.clock.now() - began > 2 * one + LEASE_WAIT_MARGIN
                    }) =>
                {
                    return Err(LoadResult::Failed(Failure::Timeout));
                }
                Turn::Busy(left) => {
                    loader.iter_mut().for_each(|loader| loader.leave_batch());
                    let _ = tokio::time::timeout(duration(left + 1), ring).await;
                }
                Turn::Entry(Fetched { mut entry, awaited }) => {
                    if loader.as_ref().is_some_and(|loader| !loader.conform(&mut entry)) {
                        continue;
                    }
                    let outcome =
                        if inquiry.has_waited() { Outcome::Coalesced } else { Outcome::SecondTier };
                    let is_recent = awaited || entry.loaded_at > began;
                    if let Some(result) = self.import(load, loader, entry, outcome, is_recent) {
                        return Err(result);
                    }
                }
            }
        }
    }

    /// Takes in an entry from the second tier, or a revised one. Even one that will not do can be a fallback.
    fn import(
        self: &Arc<Self>,
        load: &mut Load,
        loader: &mut LoaderSlot,
        mut entry: Entry,
        outcome: Outcome,
        is_recent: bool,
    ) -> Option<LoadResult> {
        if let Content::Varies(vary_names, _) = &entry.content {
            self.store.note_varies(&load.key, vary_names);
            return self.offer(load, Arc::new(entry), 0, outcome, is_recent);
        }
        let is_newer = |mine: &Arc<Entry>| self.is_usable(mine) && mine.loaded_at > entry.loaded_at;
        if !is_recent && load.seen.as_ref().is_some_and(is_newer) {
            return None;
        }
        if let Content::Value(value) = &mut entry.content
            && !value.reserve(&self.store.bodies)
        {
            return None;
        }
        let since = entry.checked();
        let refreshes_ahead = self.adopt(load, loader, &mut entry);
        let entry = Arc::new(entry);
        let result = self.offer(load, entry.clone(), since, outcome, is_recent);
        if self.insert(&load.key, &entry, None) {
            // The loader stays with the flight if it may still be needed.
            let is_served = |result| {
                matches!(result, &LoadResult::Entry(_)) && self.stale_from_backend(result).is_none()
            };
            if refreshes_ahead && result.as_ref().is_some_and(is_served) {
                self.schedule_refresh(load, &load.key, loader, &entry);
            }
            load.seen = Some(entry);
        }
        result
    }

    /// Gets a permit and calls the loader.
    async fn load(
        &self,
        load: &Load,
        loader: &mut LoaderSlot,
        flight: &Arc<Flight>,
        snapshot: &mut PurgeSnapshot,
    ) -> LoadResult<NewEntry> {
        let Some(loader) = loader else { return LoadResult::Failed(Failure::Panic) };
        let (is_batched, waiters) = (loader.is_batched(), &flight.waiters);
        self.prepare_dependencies(load, waiters);
        let mut start = |deadline| {
            *snapshot = self.snapshot(snapshot.id);
            let previous = load.seen.clone().filter(|entry| self.is_kept(entry));
            let has_fallback =
                previous.as_ref().is_some_and(|it| may_fall_back(it, self.clock.now()));
            loader.load(LoadContext {
                previous,
                has_fallback,
                displaces: has_fallback || load.key.is_variant(),
                deadline,
                budget: self.store.bodies.clone(),
                flight: flight.clone(),
                since: snapshot.purge_log,
            })
        };
        let result = if is_batched {
            start(None).await
        } else {
            let call = self.call_for(load, vec![load.key.clone()], waiters.clone());
            let is_success = |result: &LoadResult<_>| !matches!(result, LoadResult::Failed(_));
            match load.route.guard.admit(call).await {
                Ok(admission) if admission.queued && self.has_arrived(load) => LoadResult::Again,
                Ok(admission) => (self
                    .call_origin(&load.route, admission, load.rules.patience, start, is_success)
                    .await)
                    .unwrap_or_else(LoadResult::Failed),
                Err(shed) => LoadResult::Failed(Failure::Shed(shed)),
            }
        };
        // Whoever joins while a load that nobody waited for gives up its lease has yet to try the queue.
        match result {
            LoadResult::Failed(Failure::Shed(Shed::Abandoned)) => LoadResult::Again,
            LoadResult::Failed(Failure::Shed(Shed::QueueFull | Shed::QueueTimeout))
                if waiters.is_empty() =>
            {
                LoadResult::Again
            }
            result => result,
        }
    }

    /// Whether another load has stored a value that will do, while this one queued.
    fn has_arrived(&self, load: &Load) -> bool {
        let is_new = |entry: &Arc<Entry>| load.rules.single_flight && entry.id != load.seen_id();
        let entry = self.store.peek(load.key.bytes()).filter(is_new);
        let offered = entry.and_then(|entry| self.offer(load, entry, 0, Outcome::Coalesced, false));
        matches!(offered, Some(LoadResult::Entry(_)))
    }

    /// What the guard is to know of a load of `keys`, the first of which is the load's own.
    pub(crate) fn call_for(&self, load: &Load, keys: Vec<Key>, waiters: Arc<Waiters>) -> Call {
        let is_value = |entry: &Arc<Entry>| matches!(entry.content, Content::Value(_));
        Call {
            priority: load.priority,
            limit: load.rules.limit,
            breaker: self.settings.breaker(&load.rules),
            resource: xxhash_rust::xxh3::xxh3_64(load.key.base_bytes()),
            client: load.client,
            is_stored: load.seen.as_ref().is_some_and(is_value),
            keys,
            parent: load.parent.clone(),
            waiters,
        }
    }
}
