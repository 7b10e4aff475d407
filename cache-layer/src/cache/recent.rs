//! The hashes that were met lately, in fixed memory and with no lock.

use std::sync::LazyLock;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

const SLOTS: usize = 1 << 15;

/// One half of a hash picks its slot, and the other is kept there until a later hash takes it.
pub(super) struct Recent(LazyLock<Box<[AtomicU32]>>);

impl Default for Recent {
    fn default() -> Self {
        Self(LazyLock::new(|| (0..SLOTS).map(|_| AtomicU32::new(0)).collect()))
    }
}

impl Recent {
    pub(super) fn contains(&self, hash: u64) -> bool {
        self.0[hash as usize % SLOTS].load(Relaxed) == (hash >> 32) as u32
    }

    pub(super) fn insert(&self, hash: u64) {
        self.0[hash as usize % SLOTS].store((hash >> 32) as u32, Relaxed);
    }
}
