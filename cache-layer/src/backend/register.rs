//! The document of which every node keeps a copy in step: the fleet's switches.
//!
//! A purge of a reserved tag tells the others to read it, so a fleet whose register is empty reads it
//! only on connecting. Otherwise a node looks once a second, and writes back what the backend lacks.
//! That mends a lost write and a lost record alike.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::timeout;

use super::fleet::Register;
use super::{Fleet, Health};
use crate::core::{Purge, Tag};
use crate::purge::Validity;

const NAME: &str = "modes";

const EVERY: Duration = Duration::from_secs(1);

/// No text's hash, for all practical purposes.
const NOTICE: Tag = Tag(u64::from_be_bytes(*b"switches"));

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
            && let Some(lease) = self.seize(&Self::key(NAME), fastrand::u64(1..)).await
        {
            // Another node may have written while this one waited for the lease.
            self.read_register().await;
            *owes_notice = true;
            lease.write_document(&self.own_register().unwrap_or_default()).await;
            is_in_step = self.read_register().await;
        }
        if is_in_step == Some(true) && std::mem::take(&mut *owes_notice) {
            self.queue(Purge::soft(NOTICE));
        }
        is_in_step == Some(true)
    }

    /// Merges the backend's copy into this node's, and says whether it needs no writing.
    async fn read_register(&self) -> Option<bool> {
        let (shared, seen) = self.read_document(&Self::key(NAME)).await?;
        self.register.copy.get().inspect(|copy| copy.merge(&shared));
        // No purge applies to it, but the disk sweeps out what it takes for purged.
        let may_be_swept = !shared.is_empty()
            && !self.is_shared()
            && self.mirror.lock().validity(&[], seen) == Validity::Purged;
        Some(self.own_register().is_none_or(|own| own == shared) && !may_be_swept)
    }
}
