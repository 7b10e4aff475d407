//! Small documents that a fleet keeps beside its entries. Every version of the application shares them
//! and no purge touches them, but they may be lost.

use super::deadline::within;
use super::lease::LONGEST_TTL;
use super::{Claimed, Fleet, Lease, Position, Record, Urgency, codec};
use crate::core::{Key, KeyBuf, LASTING};

impl Fleet {
    /// The key of a document, or of a lease on work that one node does for all.
    pub(crate) fn key(name: &str) -> Key {
        let mut key = KeyBuf::default();
        key.field(&[]);
        key.display(format_args!("{LASTING}{name}"));
        key.finish()
    }

    /// The document, which is empty if it is missing, and where the log stood when it was written.
    /// A failure is not held against the backend: on a cluster, only one shard may be away.
    pub(crate) async fn read_document(&self, key: &Key) -> Option<(Vec<u8>, Position)> {
        let claim = self.claim(key, self.node | 1, Urgency::Read);
        Some(match within(self.config.deadline, self.backend.claim(&claim)).await.ok()? {
            Claimed::Entry { bytes, .. } => codec::decode_document(&bytes).unwrap_or_default(),
            _ => Default::default(),
        })
    }
}

impl Lease<'_> {
    /// Ends the lease with this document. Returns whether the backend is known to have it.
    pub(crate) async fn write_document(self, document: &[u8]) -> bool {
        let (slot, seen) = (self.claim.slot, self.fleet.position());
        let Some(bytes) = codec::encode_document(document, seen) else { return false };
        self.store(vec![Record { slot, ttl: LONGEST_TTL, age: 0, bytes }]).await == Some(true)
    }
}
