//! The fleet's modes: one entry in the second tier, which every node merges with its own table.
//!
//! A purge of a reserved tag tells the others to read it, so a fleet that switches nothing reads it
//! only on connecting. A node that knows of a switch looks once a second, and writes back what the
//! entry lacks. That mends a lost write and a lost entry alike.

use std::convert::Infallible;
use std::time::Duration;

use tokio::time::timeout;

use super::deadline::within;
use super::{Claim, Claimed, Fence, Fleet, Health, Slot, Urgency, codec};
use crate::core::{
    Content, Entry, FOREVER, Key, KeyBuf, LASTING, Lifetimes, Purge, SwitchTable, Tag, Value,
};
use crate::purge::Validity;

const EVERY: Duration = Duration::from_secs(1);

/// No text's hash, for all practical purposes.
const NOTICE: Tag = Tag(u64::from_be_bytes(*b"switches"));

impl Value for SwitchTable {
    fn weight(&self) -> usize {
        0
    }

    fn encode(&self, out: &mut Vec<u8>) {
        out.extend(postcard::to_allocvec(self).unwrap_or_default());
    }
}

fn key() -> Key {
    let mut key = KeyBuf::default();
    key.field(&[]);
    key.field(format!("{LASTING}modes").as_bytes());
    key.finish(usize::MAX)
}

impl Fleet {
    /// Has the background task bring the entry and this node's table in step.
    pub(crate) fn want_switches(&self) {
        self.switch_sync.wanted.notify_one();
    }

    /// A purge of everything also stands for those that the log has forgotten.
    pub(super) fn look_for_switches(&self, purge: Purge) {
        if purge.tag == NOTICE || purge.tag == Tag::ALL {
            self.want_switches();
        }
    }

    /// Before the backend counts as up, so that a new node serves nothing from it against a switch.
    pub(super) async fn join_switches(&self) {
        if self.read_switches().await != Some(true) || !self.switches.table().is_empty() {
            self.want_switches();
        }
    }

    pub(super) async fn follow_switches(&self) -> Infallible {
        loop {
            self.switch_sync.wanted.notified().await;
            while !self.sync_switches().await || !self.switches.table().is_empty() {
                let _ = timeout(EVERY, self.switch_sync.wanted.notified()).await;
            }
        }
    }

    /// Returns whether the entry now has all of this node's switches, and a notice is on its way.
    pub(crate) async fn sync_switches(&self) -> bool {
        let mut owes_notice = self.switch_sync.owes_notice.lock().await;
        if !self.is_ready().await {
            return self.health() == Health::Gone;
        }
        let mut is_in_step = self.read_switches().await;
        if is_in_step == Some(false)
            && let Some(lease) = self.seize(&key(), fastrand::u64(1..)).await
        {
            // Another node may have written while this one waited for the lease.
            self.read_switches().await;
            *owes_notice = true;
            let content = Content::Value(Box::new(self.switches.table()));
            let entry = Entry::new(0, content, Lifetimes::fresh_for(FOREVER), 0, 0);
            lease.commit(&key(), &entry, None, self.position()).await;
            is_in_step = self.read_switches().await;
        }
        if is_in_step == Some(true) && std::mem::take(&mut *owes_notice) {
            self.queue(Purge::soft(NOTICE));
        }
        is_in_step == Some(true)
    }

    /// Merges the entry into this node's table, and says whether it needs no writing. A failure is
    /// not held against the backend: on a cluster, only this entry's shard may be away.
    async fn read_switches(&self) -> Option<bool> {
        let claim = Claim {
            slot: Slot::of(&key()),
            token: self.node | 1,
            lease: self.config.lease,
            urgency: Urgency::Read,
            known: 0,
            awaited: 0,
            fence: Fence::None,
        };
        let decode =
            |bytes: &[u8]| Some(Box::new(postcard::from_bytes::<SwitchTable>(bytes).ok()?) as _);
        let found = match within(self.config.deadline, self.backend.claim(&claim)).await.ok()? {
            Claimed::Entry { bytes, .. } => codec::decode(&bytes, decode),
            _ => None,
        };
        let Some((shared, seen)) = found.as_ref().and_then(|(it, seen)| Some((it.value()?, *seen)))
        else {
            return Some(self.switches.table().is_empty());
        };
        self.switches.merge(shared);
        // No purge applies to it, but a backend without a lock sweeps out what it takes for purged.
        let may_be_swept = self.backend.lock().is_none()
            && self.follower.lock().validity(&[], seen) == Validity::Purged;
        Some(*shared == self.switches.table() && !may_be_swept)
    }
}
