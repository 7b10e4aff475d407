//! A small document that the whole fleet shares, such as its switches. It outlives a new version, and no
//! purge applies to it.
//!
//! A purge of a reserved tag tells the others to read it, so a fleet whose register is empty reads it
//! only on connecting. Otherwise a node looks once a second, and writes back what the backend lacks.
//! That mends a lost write and a lost record alike.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::timeout;

use super::deadline::within;
use super::fleet::Register;
use super::{Claimed, Fleet, Health, Urgency, codec};
use crate::core::{Content, Entry, FOREVER, Key, KeyBuf, LASTING, Lifetimes, Purge, Tag, Value};
use crate::purge::Validity;

const EVERY: Duration = Duration::from_secs(1);

/// No text's hash, for all practical purposes.
const NOTICE: Tag = Tag(u64::from_be_bytes(*b"switches"));

struct Document(Vec<u8>);

impl Value for Document {
    fn weight(&self) -> usize {
        0
    }

    fn encode(&self, out: &mut Vec<u8>) {
        out.extend(&self.0);
    }
}

fn key() -> Key {
    let mut key = KeyBuf::default();
    key.field(&[]);
    key.field(format!("{LASTING}modes").as_bytes());
    key.finish(usize::MAX)
}

impl Fleet {
    pub(crate) fn share_register(&self, register: Arc<dyn Register>) {
        self.register.copy.get_or_init(|| register);
    }

    pub(super) fn own_register(&self) -> Option<Vec<u8>> {
        self.register.copy.get()?.encode()
    }

    /// Has the background task bring the backend's register and this node's in step.
    pub(crate) fn want_register(&self) {
        self.register.wanted.notify_one();
    }

    /// A purge of everything also stands for those that the log has forgotten.
    pub(super) fn look_for_register(&self, purge: Purge) {
        if purge.tag == NOTICE || purge.tag == Tag::ALL {
            self.want_register();
        }
    }

    /// Before the backend counts as up, so that a new node serves nothing from it against a switch.
    pub(super) async fn join_register(&self) {
        if self.read_register().await != Some(true) || self.own_register().is_some() {
            self.want_register();
        }
    }

    pub(super) async fn keep_register(&self) -> Infallible {
        loop {
            self.register.wanted.notified().await;
            while !self.sync_register().await || self.own_register().is_some() {
                let _ = timeout(EVERY, self.register.wanted.notified()).await;
            }
        }
    }

    /// Returns whether the backend now has all of this node's copy, and a notice is on its way.
    pub(crate) async fn sync_register(&self) -> bool {
        let mut owes_notice = self.register.owes_notice.lock().await;
        if !self.is_ready().await {
            return self.health() == Health::Gone;
        }
        let mut is_in_step = self.read_register().await;
        if is_in_step == Some(false)
            && let Some(lease) = self.seize(&key(), fastrand::u64(1..)).await
        {
            // Another node may have written while this one waited for the lease.
            self.read_register().await;
            *owes_notice = true;
            let content =
                Content::Value(Box::new(Document(self.own_register().unwrap_or_default())));
            let entry = Entry::new(0, content, Lifetimes::fresh_for(FOREVER), 0, 0);
            lease.commit(&key(), &entry, None, self.position()).await;
            is_in_step = self.read_register().await;
        }
        if is_in_step == Some(true) && std::mem::take(&mut *owes_notice) {
            self.queue(Purge::soft(NOTICE));
        }
        is_in_step == Some(true)
    }

    /// Merges the backend's copy into this node's, and says whether it needs no writing. A failure is
    /// not held against the backend: on a cluster, only its shard may be away.
    async fn read_register(&self) -> Option<bool> {
        let claim = self.claim(&key(), self.node | 1, Urgency::Read);
        let decode = |bytes: &[u8]| Some(Box::new(Document(bytes.into())) as _);
        let found = match within(self.config.deadline, self.backend.claim(&claim)).await.ok()? {
            Claimed::Entry { bytes, .. } => codec::decode(&bytes, decode),
            _ => None,
        };
        let Some((Document(shared), seen)) =
            found.as_ref().and_then(|(it, seen)| Some((it.value()?, *seen)))
        else {
            return Some(self.own_register().is_none());
        };
        self.register.copy.get().inspect(|copy| copy.merge(shared));
        // No purge applies to it, but a backend without a lock sweeps out what it takes for purged.
        let may_be_swept = self.backend.lock().is_none()
            && self.mirror.lock().validity(&[], seen) == Validity::Purged;
        Some(self.own_register().is_none_or(|own| own == *shared) && !may_be_swept)
    }
}
