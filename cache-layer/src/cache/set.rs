//! Writing a value through, in place of a load.
//!
//! A set purges the old value and then stores the new one, so two that interleave would leave
//! neither. On one node, one task writes a key's values in turn and skips those that a later one has
//! replaced. Between nodes, the lease gives the turns.

use std::collections::hash_map::Entry as Slot;
use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::Cache;
use crate::core::{Key, Purge, PurgeSource, Tag};
use crate::engine::{self, End, Engine, FlightGuard, Load, NewEntry, Snapshot};

/// The keys that are being written, each with the set that is to follow.
pub(super) type Sets = Mutex<HashMap<Key, Option<Set>>>;

pub(super) struct Set {
    load: Load,
    purge: Purge,
    new_entry: NewEntry,
    /// Set if the purge has been made.
    snapshot: Option<Snapshot>,
    /// This call is the last. The others are those that it replaced.
    calls: Vec<(FlightGuard, oneshot::Sender<bool>)>,
}

/// Replaces the key's value everywhere, with no gap: from before `purge` ends the old value until
/// the new one is in place, this holds the flight and the lease, so readers wait and none loads.
/// Returns whether the backend, if any, has heard.
pub(crate) async fn set(cache: &Cache, load: Load, purge: Purge, mut new_entry: NewEntry) -> bool {
    let engine = cache.engine();
    engine.start();
    new_entry.tags.push(Tag::SET);
    let (key, (done, delivered)) = (load.key.clone(), oneshot::channel());
    // What it replaces is dropped after the lock is released, since that runs the value's own code.
    let (writer, _replaced) = {
        let mut sets = cache.0.sets.lock();
        let is_first = !sets.contains_key(&key);
        let next = sets.entry(key.clone()).or_default();
        let mut calls = next.as_mut().map(|it| std::mem::take(&mut it.calls)).unwrap_or_default();
        calls.push((engine::supersede(engine, &key), done));
        // With no backend to ask first, it takes its place among the purges at once.
        let snapshot = engine.fleet.is_none().then(|| {
            engine.purge(purge, PurgeSource::Set);
            Snapshot::take(engine)
        });
        let replaced = next.replace(Set { load, purge, new_entry, snapshot, calls });
        let writer =
            || Writer { engine: engine.clone(), sets: cache.0.sets.clone(), key: Some(key) };
        (is_first.then(writer), replaced)
    };
    if let Some(mut writer) = writer {
        engine.tasks.work.spawn(async move {
            while let Some(set) = writer.next() {
                apply(&writer.engine, set).await;
            }
        });
    }
    delivered.await.unwrap_or(false)
}

async fn apply(engine: &Arc<Engine>, set: Set) {
    let Set { load, purge, new_entry, mut snapshot, calls } = set;
    let (mut lease, mut delivered) = (None, true);
    if let Some(fleet) = &engine.fleet {
        let id = engine.next_id();
        if !load.rules.is_local {
            lease = fleet.seize(&load.key, id).await;
        }
        engine.purge(purge, PurgeSource::Set);
        delivered = engine.catch_up().await;
        // A caller who has left may have purged since, on any node, and the snapshot would hide that.
        let is_awaited = |_: &Snapshot| calls.last().is_some_and(|(_, done)| !done.is_closed());
        snapshot = Some(Snapshot { id, ..Snapshot::take(engine) }).filter(is_awaited);
    }
    let end = match snapshot {
        Some(snapshot) => engine::commit(engine, load, new_entry, snapshot, lease).await,
        None => {
            if let Some(lease) = lease {
                lease.release(None).await;
            }
            End::Retry
        }
    };
    for (guard, done) in calls {
        guard.finish(end.clone());
        let _ = done.send(delivered);
    }
}

/// The turn to write a key, which is given up whatever becomes of the task.
struct Writer {
    engine: Arc<Engine>,
    sets: Arc<Sets>,
    key: Option<Key>,
}

impl Writer {
    fn next(&mut self) -> Option<Set> {
        let mut sets = self.sets.lock();
        let Slot::Occupied(mut slot) = sets.entry(self.key.clone()?) else { return None };
        let set = slot.get_mut().take();
        if set.is_none() {
            slot.remove();
            self.key = None;
        }
        set
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        let _unwritten = self.key.take().map(|key| self.sets.lock().remove(&key));
    }
}
