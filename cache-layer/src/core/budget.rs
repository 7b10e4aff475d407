//! The memory that bodies may take, counted from their first byte until their last holder lets go.
//!
//! The store's weight cannot bound it: a body is in memory before it is stored, and a slow reader
//! keeps it there after it has been evicted.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;

#[derive(Clone)]
pub(crate) struct Budget {
    limit: usize,
    used: Arc<AtomicUsize>,
}

impl Budget {
    /// A body up to this size is not counted. Its reader's connection holds as much in buffers, and slow
    /// readers of large bodies must not keep small ones from being cached.
    pub(crate) const SMALL: usize = 64 << 10;

    /// Enough for a full store, and for bodies on their way in and out.
    pub(crate) fn new(memory: usize, max_body: usize) -> Self {
        let in_transit = (memory / 4).max(max_body.saturating_mul(2));
        Self { limit: memory.saturating_add(in_transit), used: Arc::default() }
    }

    pub(crate) fn reservation(&self) -> Reservation {
        Reservation { budget: self.clone(), bytes: 0 }
    }
}

/// One body's part of the budget, given back on drop.
pub(crate) struct Reservation {
    budget: Budget,
    bytes: usize,
}

impl Reservation {
    /// Grows to `size` if that leaves room for as much again, so that the largest bodies are the first
    /// to be refused.
    pub(crate) fn try_grow(&mut self, size: usize) -> bool {
        self.grow_within(size, self.budget.limit.saturating_sub(size))
    }

    /// Grows to `size` whatever is left, for memory that a refusal would not free.
    pub(crate) fn grow(&mut self, size: usize) {
        self.grow_within(size, usize::MAX);
    }

    fn grow_within(&mut self, size: usize, limit: usize) -> bool {
        if size <= self.bytes.max(Budget::SMALL) {
            return true;
        }
        let add = |used: usize| used.checked_add(size - self.bytes).filter(|&used| used <= limit);
        let fits = self.budget.used.fetch_update(Relaxed, Relaxed, add).is_ok();
        if fits {
            self.bytes = size;
        }
        fits
    }

    /// Moves what is reserved to `body`, to be given back when its last clone or slice is dropped.
    pub(crate) fn attach(&mut self, body: Bytes) -> Bytes {
        match std::mem::take(&mut self.bytes) {
            0 => body,
            bytes => {
                let _reservation = Self { budget: self.budget.clone(), bytes };
                Bytes::from_owner(Reserved { body, _reservation })
            }
        }
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.budget.used.fetch_sub(self.bytes, Relaxed);
    }
}

struct Reserved {
    body: Bytes,
    _reservation: Reservation,
}

impl AsRef<[u8]> for Reserved {
    fn as_ref(&self) -> &[u8] {
        &self.body
    }
}
