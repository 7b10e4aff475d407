//! The names of items, and their bytes: postcard and a checksum.

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::backend::{Slot, codec};

/// A namespace has at most 128 bytes, so every name is within Memcached's 250.
pub(super) struct Names {
    prefix: String,
    version: String,
}

impl Names {
    pub(super) fn new(namespace: &str, version: &str) -> Self {
        Self { prefix: format!("{namespace}:{}", codec::VERSION), version: version.into() }
    }

    pub(super) fn state(&self, slot: Slot) -> String {
        format!("{}:{:032x}", self.prefix, slot.name(None, &self.version))
    }

    pub(super) fn parts(&self, slot: Slot, id: u64, count: u8) -> impl Iterator<Item = String> {
        (0..count).map(move |part| format!("{}:{id:016x}:{part}", self.state(slot)))
    }

    pub(super) fn log(&self) -> String {
        format!("{}:purges", self.prefix)
    }

    pub(super) fn segment(&self, epoch: u64, index: u64) -> String {
        format!("{}:purges:{epoch:016x}:{index}", self.prefix)
    }
}

pub(super) fn encode(value: &impl Serialize) -> Vec<u8> {
    codec::with_checksum(postcard::to_allocvec(value).unwrap_or_default())
}

pub(super) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Option<T> {
    postcard::from_bytes(codec::verified(bytes)?).ok()
}
