//! Which keys lately worked and which failed, in a fixed amount of memory. It may forget, never invent.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

/// What became of a key's last call. The better, the more its failure says about the origin.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum KeyState {
    Worked,
    Unseen,
    Failed,
}

/// Failures have a table of their own, so that a flood of bad keys cannot push out the good ones.
pub(crate) struct History {
    worked: Table,
    failed: Table,
}

impl Default for History {
    fn default() -> Self {
        Self { worked: Table::new(8192), failed: Table::new(2048) }
    }
}

impl History {
    /// `is_stored` says that the key has an entry, so it once worked.
    pub(super) fn state(&self, key: u64, is_stored: bool) -> KeyState {
        if self.failed.contains(key) {
            KeyState::Failed
        } else if is_stored || self.worked.contains(key) {
            KeyState::Worked
        } else {
            KeyState::Unseen
        }
    }

    pub(super) fn record(&self, key: u64, succeeded: bool) {
        let (slot, fingerprint) = self.failed.slot(key);
        if succeeded {
            let _ = slot.compare_exchange(fingerprint, 0, Relaxed, Relaxed);
            self.worked.slot(key).0.store(fingerprint, Relaxed);
        } else {
            slot.store(fingerprint, Relaxed);
        }
    }
}

/// A key's hash picks one slot, which holds the other half of the hash.
struct Table(Box<[AtomicU32]>);

impl Table {
    fn new(slots: usize) -> Self {
        Self((0..slots).map(|_| AtomicU32::new(0)).collect())
    }

    fn slot(&self, key: u64) -> (&AtomicU32, u32) {
        (&self.0[key as usize % self.0.len()], (key >> 32) as u32 | 1)
    }

    fn contains(&self, key: u64) -> bool {
        let (slot, fingerprint) = self.slot(key);
        slot.load(Relaxed) == fingerprint
    }
}
