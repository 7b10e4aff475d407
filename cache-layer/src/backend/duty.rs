//! For work that one node does for the whole fleet: a lease on it, and a note for its next holder.

use super::{Claimed, Fleet, Lease, Record, Turn, Urgency};
use crate::core::{Key, Millis, SECOND};

const NOTE_TTL: Millis = 30 * 24 * 3600 * SECOND;

impl Fleet {
    /// `None` if another node has it, or the backend is away.
    pub(crate) async fn try_lease(&self, key: &Key, token: u64) -> Option<Lease<'_>> {
        match self.inquire(key, token, 0, Urgency::Miss).await?.ask(|_| None, &mut |_| true).await {
            Turn::Lease(lease) => Some(lease),
            _ => None,
        }
    }

    /// No purge touches a note, but it may be lost, and is then empty. `None` if the backend is away.
    pub(crate) async fn read_note(&self, key: &Key, token: u64) -> Option<Vec<u8>> {
        let claim = self.inquire(key, token, 0, Urgency::Miss).await?.claim;
        match self.call(Some(claim.slot), self.backend.claim(&claim)).await? {
            Claimed::Entry { bytes, .. } => Some(bytes),
            _ => Some(Vec::new()),
        }
    }

    pub(crate) async fn write_note(&self, key: &Key, token: u64, bytes: &[u8]) -> Option<()> {
        let claim = self.inquire(key, token, 0, Urgency::Seize).await?.claim;
        let (slot, bytes) = (claim.slot, bytes.into());
        self.call(Some(slot), self.backend.claim(&claim)).await?;
        let records = [Record { slot, ttl: NOTE_TTL, age: 0, bytes }];
        self.call(Some(slot), self.backend.commit(slot, token, &records)).await?.then_some(())
    }
}
