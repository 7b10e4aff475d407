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

use super::commit::PurgeSnapshot;
use super::single_flight::LeaderGuard;
use super::{Engine, Load, LoadResult, NewEntry};
use crate::core::{Key, Purge, PurgeSource, Tag};

/// The keys that are being written, each with the set that is to follow.
#[derive(Default)]
pub(super) struct Sets(Mutex<HashMap<Key, Option<Set>>>);

struct Set {
    load: Load,
    purge: Purge,
    new_entry: NewEntry,
    /// Set if the purge has been made.
    snapshot: Option<PurgeSnapshot>,
    /// This call is the last. The others are those that it replaced.
    calls: Vec<(LeaderGuard, oneshot::Sender<bool>)>,
}

impl Engine {
    /// Replaces the key's value everywhere, with no gap: from before `purge` ends the old value until
    /// the new one is in place, this holds the flight and the lease, so readers wait and none loads.
    /// Returns whether the second tier, if any, has heard.
    pub(crate) async fn set(
        self: &Arc<Self>,
        mut load: Load,
        purge: Purge,
        mut new_entry: NewEntry,
    ) -> bool {
        self.start();
        new_entry.tags.push(Tag::SET);
        load.is_set = true;
        let (key, (done, delivered)) = (load.key.clone(), oneshot::channel());
        let writer = {
            let mut sets = self.sets.0.lock();
            let is_first = !sets.contains_key(&key);
            let next = sets.entry(key.clone()).or_default();
            let mut calls = next.take().map(|replaced| replaced.calls).unwrap_or_default();
            calls.push((self.supersede(&key), done));
            // With no tier to ask first, it takes its place among the purges at once.
            let snapshot = self.fleet.is_none().then(|| {
                self.purge(purge, PurgeSource::Set);
                self.snapshot(self.next_id())
            });
            *next = Some(Set { load, purge, new_entry, snapshot, calls });
            is_first.then(|| Writer { engine: self.clone(), key: Some(key) })
        };
        if let Some(mut writer) = writer {
            self.tasks.work.spawn(async move {
                while let Some(set) = writer.next() {
                    writer.engine.apply_set(set).await;
                }
            });
        }
        delivered.await.unwrap_or(false)
    }

    /// Runs `insert`, unless that would replace a value that was set after `load` looked. The set's purge
    /// does not see to that, since a load that was asked for before it may reach the origin after it.
    pub(super) fn unless_set(&self, load: &Load, insert: impl FnOnce() -> bool) -> bool {
        if !load.key.is_of_value() {
            return insert();
        }
        let _no_set_between = self.sets.0.lock();
        let is_newer = self.store.peek(load.key.bytes()).is_some_and(|it| {
            it.id != load.seen_id() && it.tags.contains(&Tag::SET) && self.is_usable(&it)
        });
        (load.is_set || !is_newer) && insert()
    }

    async fn apply_set(self: &Arc<Self>, set: Set) {
        let Set { load, purge, new_entry, mut snapshot, calls } = set;
        let (mut lease, mut delivered) = (None, true);
        if let Some(fleet) = &self.fleet {
            let id = self.next_id();
            if !load.rules.is_local {
                lease = fleet.seize(&load.key, id).await;
            }
            self.purge(purge, PurgeSource::Set);
            delivered = self.catch_up().await;
            // A caller who has left may have purged since, on any node, and the snapshot would hide that.
            let is_awaited =
                |_: &PurgeSnapshot| calls.last().is_some_and(|(_, done)| !done.is_closed());
            snapshot = Some(self.snapshot(id)).filter(is_awaited);
        }
        let result = match snapshot {
            Some(snapshot) => self.commit_value(&load, &mut None, new_entry, snapshot, lease).await,
            None => {
                if let Some(lease) = lease {
                    lease.release(None).await;
                }
                LoadResult::Again
            }
        };
        for (leader, done) in calls {
            leader.finish(result.clone());
            let _ = done.send(delivered);
        }
    }
}

/// The turn to write a key, which is given up whatever becomes of the task.
struct Writer {
    engine: Arc<Engine>,
    key: Option<Key>,
}

impl Writer {
    fn next(&mut self) -> Option<Set> {
        let mut sets = self.engine.sets.0.lock();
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
        let _unwritten = self.key.take().map(|key| self.engine.sets.0.lock().remove(&key));
    }
}
