//! The entries that wait to be written. It is bounded, and holds only the latest of each name.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::budget::{Budget, PAGE, cost};
use super::entries::{Name, Row};

/// The most memory that waiting entries take, however large the file may be.
const MAX_BYTES: u64 = 32 << 20;

/// A purge may wait behind one batch, so batches are short.
const MAX_BATCH: u64 = 4 << 20;

/// What a row takes in memory beyond its bytes.
const BOOKKEEPING: u64 = 128;

pub(super) type Batch = Vec<(Name, Arc<Row>)>;

pub(super) struct Backlog {
    rows: BTreeMap<Name, Arc<Row>>,
    bytes: u64,
    budget: Budget,
    pub(super) has_writer: bool,
}

impl Backlog {
    pub(super) fn new(budget: Budget) -> Self {
        Self { rows: BTreeMap::new(), bytes: 0, budget, has_writer: false }
    }

    pub(super) fn get(&self, name: Name) -> Option<Arc<Row>> {
        self.rows.get(&name).cloned()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    /// A row that does not fit becomes a removal, so that the entry it replaces is not read back. The
    /// last quarter of the room is kept for those.
    pub(super) fn push(&mut self, name: Name, mut row: Row) {
        self.remove(name);
        let room = self.budget.entries.min(MAX_BYTES);
        if cost(row.bytes.len()) > self.budget.batch || self.bytes + weight(&row) > room / 4 * 3 {
            row.bytes = Vec::new();
        }
        if self.bytes + weight(&row) <= room {
            self.bytes += weight(&row);
            self.rows.insert(name, Arc::new(row));
        }
    }

    /// The rows for one transaction. They stay readable here until they are `written`.
    pub(super) fn batch(&self) -> Batch {
        let (limit, mut total) = (self.budget.batch.min(MAX_BATCH), 0);
        let fits = |(_, row): &(&Name, &Arc<Row>)| {
            let is_first = total == 0;
            // Each row also rewrites a page of the index.
            total += cost(row.bytes.len()) + PAGE;
            is_first || total <= limit
        };
        self.rows.iter().take_while(fits).map(|(&name, row)| (name, row.clone())).collect()
    }

    pub(super) fn written(&mut self, batch: &[(Name, Arc<Row>)]) {
        for (name, row) in batch {
            if self.rows.get(name).is_some_and(|latest| Arc::ptr_eq(latest, row)) {
                self.remove(*name);
            }
        }
    }

    pub(super) fn clear(&mut self) {
        self.rows.clear();
        self.bytes = 0;
    }

    fn remove(&mut self, name: Name) {
        self.bytes -= self.rows.remove(&name).map_or(0, |row| weight(&row));
    }
}

fn weight(row: &Row) -> u64 {
    row.bytes.len() as u64 + BOOKKEEPING
}

#[cfg(test)]
mod tests {
    use super::*;

    fn backlog() -> Backlog {
        Backlog::new(Budget { entries: 40_000, batch: 20_000, removals: 2, purges: 0 })
    }

    fn row(id: u64, length: usize) -> Row {
        Row { id, written_at: 0, bytes: vec![1; length] }
    }

    #[test]
    fn a_full_backlog_takes_removals_and_then_nothing() {
        let mut backlog = backlog();
        (0..1000).for_each(|name| backlog.push(name, row(1, 872)));
        let length = |name| backlog.get(name).map(|row| row.bytes.len());
        assert_eq!([29, 30, 107, 108].map(length), [Some(872), Some(0), Some(0), None]);
    }

    #[test]
    fn a_row_that_is_replaced_while_it_is_written_still_waits() {
        let mut backlog = backlog();
        (0..5).for_each(|name| backlog.push(name, row(1, 10)));
        let batch = backlog.batch();
        backlog.push(1, row(2, 10));
        backlog.written(&batch);
        let left: Vec<_> = backlog.batch().iter().map(|(name, row)| (*name, row.id)).collect();
        assert_eq!((left, backlog.bytes), (vec![(1, 2), (4, 1)], 2 * 138));
    }
}
