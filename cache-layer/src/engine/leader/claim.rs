//! Ways to an entry without a load: another flight's, one from before a reload, or another node's.

use std::sync::Arc;

use super::Leader;
use crate::backend::{Decode, Fetched, Fleet, Lease, Turn, Urgency};
use crate::core::freshness::{Decision, decide};
use crate::core::{Content, Entry, Failure, Lifetimes, Millis, Outcome, SECOND, duration, millis};
use crate::engine::flight::{End, LoadedEntry};
use crate::engine::{Engine, Load};

/// On top of the time that two other nodes may take to queue and load, before a waiter gives up.
const LEASE_WAIT_MARGIN: Millis = 5 * SECOND;

/// What came of asking the backend for a key.
pub(super) enum Claim<'f> {
    /// This node loads for the whole fleet.
    Leased(Lease<'f>),
    /// This node loads for itself, as when the backend is away.
    Unleased,
    /// There is nothing to load.
    Ended(End),
}

/// The entry that was seen, or else the backend's, if it will do. It takes no lease and loads nothing.
pub(crate) async fn find(
    engine: &Arc<Engine>,
    load: &Load,
    decode: Decode,
    mut conform: impl FnMut(&mut Entry) -> bool + Send,
) -> Option<Arc<Entry>> {
    engine.start();
    let mut leader = Leader { engine, load: load.clone(), loader: None };
    let mut end = load.seen.clone().and_then(|entry| leader.offer(entry, 0, Outcome::Hit, false));
    if end.is_none() {
        let (id, seen) = (engine.next_id(), load.seen_id());
        let mut inquiry = leader.fleet()?.inquire(&load.key, id, seen, Urgency::Read).await?;
        let mut conform = |entry: &mut Entry| {
            engine.observers.iter().for_each(|observer| observer.fetched(load, entry));
            conform(entry)
        };
        let Turn::Entry(found) = inquiry.ask(decode, &mut conform).await else { return None };
        end = leader.take_in(found.entry, Outcome::Backend, false);
    }
    let End::Entry(loaded) = end? else { return None };
    engine.note_if_outdated(&loaded.entry);
    Some(loaded.entry)
}

impl<'e> Leader<'e> {
    /// The fleet, if the load goes through its backend.
    pub(super) fn fleet(&self) -> Option<&'e Fleet> {
        let (engine, load) = (self.engine, &self.load);
        engine.fleet.as_deref().filter(|_| {
            let is_crowded = || load.key.is_variant() && engine.store.is_crowded(&load.key);
            load.demand.behind.is_none() && !(load.alone || load.rules.is_local || is_crowded())
        })
    }

    /// Another flight may have ended between the caller's lookup and the start of this one.
    pub(super) fn look_again(&mut self) -> Option<End> {
        let since = self.engine.purge_log.head();
        let entry = self.engine.store.get(&self.load.key).filter(|_| !self.load.alone)?;
        if let Some(revised) = self.revise(&entry) {
            let is_fresh = revised.left(self.engine.clock.now()) > 0 && !revised.is_due();
            return self.take_in(
                revised,
                if is_fresh { Outcome::Hit } else { Outcome::Stale },
                false,
            );
        }
        if self.load.seen.as_ref().is_some_and(|seen| Arc::ptr_eq(seen, &entry)) {
            return None;
        }
        self.load.seen = Some(entry.clone());
        self.offer(entry, since, Outcome::Coalesced, false)
    }

    /// Whether another load has stored a value that will do, while this one queued.
    pub(super) fn has_arrived(&self) -> bool {
        let load = &self.load;
        let is_new = |entry: &Arc<Entry>| load.rules.single_flight && entry.id != load.seen_id();
        let entry = self.engine.store.get(&load.key).filter(is_new);
        matches!(
            entry.and_then(|it| self.offer(it, 0, Outcome::Coalesced, false)),
            Some(End::Entry(_))
        )
    }

    /// An entry from before a reload is treated as if it came from the backend: it is copied, and held
    /// to the present policy. If it cannot be, it is purged.
    fn revise(&self, old: &Entry) -> Option<Entry> {
        // A check marks the entry due or purged and then advances this, so read this first.
        let checked = old.checked();
        let (Content::Value(value), Some(loader)) = (&old.content, &self.loader) else {
            return None;
        };
        if !old.predates(self.load.rules.revision) || !self.engine.purge_log.clears(old) {
            return None;
        }
        let mut bytes = Vec::new();
        value.encode(&mut bytes);
        let content = Content::Value(loader.decoder()(&bytes)?);
        let mut entry = Entry::new(old.id, content, old.life, old.loaded_at, checked);
        (entry.tags, entry.cost) = (old.tags.clone(), old.cost);
        if old.is_due() {
            entry.mark_due();
        }
        if !loader.conform(&mut entry) {
            old.mark_purged();
            return None;
        }
        Some(entry)
    }

    /// Asks the backend for an entry newer than the one seen, or else the lease, and waits while another
    /// node holds it.
    pub(super) async fn claim(&mut self, fleet: &'e Fleet, id: u64) -> Claim<'e> {
        let (engine, key) = (self.engine, self.load.key.clone());
        let Some(decode) = self.loader.as_ref().map(|it| it.decoder()) else {
            return Claim::Unleased;
        };
        let urgency = if self.load.is_refresh() { Urgency::Refresh } else { Urgency::Miss };
        let inquiry = fleet.inquire(&key, id, self.load.seen_id(), urgency).await;
        // A new node learns of the fleet's switches while its first requests wait for the connection.
        let Some(mut inquiry) = inquiry.filter(|_| !engine.is_paused(&self.load)) else {
            return Claim::Unleased;
        };
        let (began, settings) = (engine.clock.now(), &engine.settings);
        let one_load = settings.load_timeout.map(|it| millis(it) + millis(settings.queue.wait));
        let is_overdue = |one_load| engine.clock.now() - began > 2 * one_load + LEASE_WAIT_MARGIN;
        loop {
            let ring = inquiry.listen();
            let (load, loader) = (&self.load, &mut self.loader);
            let mut conform = |entry: &mut Entry| {
                engine.observers.iter().for_each(|observer| observer.fetched(load, entry));
                loader.as_mut().is_some_and(|it| it.conform(entry))
            };
            match inquiry.ask(decode, &mut conform).await {
                Turn::Lease(lease) => return Claim::Leased(lease),
                Turn::Alone => return Claim::Unleased,
                Turn::Failed(code) => return Claim::Ended(End::Failed(Failure::Remote(code))),
                Turn::Busy(_) if one_load.is_some_and(is_overdue) => {
                    return Claim::Ended(End::Failed(Failure::Timeout));
                }
                Turn::Busy(left) => {
                    self.loader.iter_mut().for_each(|loader| loader.leave_batch());
                    let _ = tokio::time::timeout(duration(left + 1), ring).await;
                }
                Turn::Entry(Fetched { entry, awaited }) => {
                    let outcome =
                        if inquiry.has_waited() { Outcome::Coalesced } else { Outcome::Backend };
                    let is_recent = awaited || entry.loaded_at > began;
                    if let Some(end) = self.take_in(entry, outcome, is_recent) {
                        return Claim::Ended(end);
                    }
                }
            }
        }
    }

    /// Stores an entry that was loaded elsewhere. Even one that will not do can be a fallback.
    fn take_in(&mut self, mut entry: Entry, outcome: Outcome, is_recent: bool) -> Option<End> {
        let (engine, key) = (self.engine, self.load.key.clone());
        if let Some(names) = entry.vary_names().cloned() {
            // It only spares the next request this trip, until a variant takes its place.
            (entry.key, entry.life) = (key.base(), Lifetimes::default());
            let marker = Arc::new(entry);
            let is_known = |it: Arc<Entry>| it.vary_names() == Some(&names);
            engine.store.insert(&marker, || engine.store.get(&marker.key).is_some_and(is_known));
            engine.keep_sweeping();
            return self.offer(marker, 0, outcome, is_recent);
        }
        let is_newer =
            |mine: &Arc<Entry>| engine.is_usable(mine) && mine.loaded_at > entry.loaded_at;
        if !is_recent && self.load.seen.as_ref().is_some_and(is_newer) {
            return None;
        }
        if let Content::Value(value) = &mut entry.content
            && !value.reserve(&engine.store.bodies)
        {
            return None;
        }
        let (since, refreshes_ahead) = (entry.checked(), self.adopt(&mut entry, key));
        let entry = Arc::new(entry);
        let end = self.offer(entry.clone(), since, outcome, is_recent);
        if self.insert(&entry) {
            // The loader stays with the flight if it may still be needed.
            let is_served =
                |end| matches!(end, &End::Entry(_)) && self.needs_refresh(end).is_none();
            if refreshes_ahead && end.as_ref().is_some_and(is_served) {
                self.refresh_ahead(&entry);
            }
            self.load.seen = Some(entry);
        }
        end
    }

    /// How the flight ends if `entry` will do in place of a load. `is_recent` vouches for its age.
    fn offer(
        &self,
        entry: Arc<Entry>,
        since: u64,
        outcome: Outcome,
        is_recent: bool,
    ) -> Option<End> {
        let (engine, load) = (self.engine, &self.load);
        if let Some(vary_names) = entry.vary_names() {
            return (!load.key.is_variant()).then(|| End::Varies(vary_names.clone()));
        }
        if let Some(why) = engine.hit_for_miss(load, &entry) {
            return Some(End::Unshareable(why));
        }
        let is_servable = || match decide(&entry, &load.demand, engine.clock.now(), 0.0, || 1.0) {
            Decision::Serve => true,
            Decision::Refresh => !load.is_refresh(),
            Decision::FallBack | Decision::Load => false,
        };
        let is_enough = (is_recent && matches!(entry.content, Content::Value(_)))
            || (engine.is_usable(&entry) && is_servable());
        is_enough.then(|| End::Entry(LoadedEntry::new(entry, outcome, since)))
    }
}
