//! How the size limit is shared out.
//!
//! The pages in use include those that the last few transactions replaced.

use crate::backend::codec::MAX_BYTES;
use crate::purge::CAPACITY;

/// The smallest size limit.
pub(crate) const LEAST_BYTES: u64 = 1 << 20;

pub(super) const PAGE: u64 = 4096;

/// For redb's own tables, and the roots of ours.
const RESERVE: u64 = 32 * PAGE;

/// What a purge takes in its two tables, with both rewritten at once.
const PURGE: u64 = 256;

#[derive(Clone, Copy, Debug)]
pub(super) struct Budget {
    /// The most bytes of pages that all entries may take.
    pub(super) entries: u64,
    /// The most that one transaction writes, and so the most that one entry may cost.
    pub(super) batch: u64,
    /// The most entries that one transaction removes. Each rewrites a page of the index and one of marks.
    pub(super) removals: u64,
    /// How many purges the log keeps.
    pub(super) purges: u64,
}

impl Budget {
    pub(super) fn of(limit: u64) -> Self {
        let room = limit - RESERVE;
        let batch = (room / 32).min(cost(MAX_BYTES));
        let purges = (room / 16 / PURGE).min(CAPACITY as u64);
        // redb now and then needs a run of free pages.
        let spare = room / 32;
        let entries = room - 4 * batch - purges * PURGE - spare;
        Self { entries, batch, removals: batch / (2 * PAGE), purges }
    }
}

/// The most bytes of pages that an entry of this length takes once its neighbours are gone. A leaf may
/// be only a third full, and a long entry may waste a page at each end.
pub(super) fn cost(length: usize) -> u64 {
    let (length, keys) = (length as u64, 80);
    (3 * (length + keys)).min(length + length / 16 + 2 * PAGE)
}
