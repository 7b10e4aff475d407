//! Where the next entry goes, and how many pages all entries take. redb can count those only by reading
//! the whole file.
//!
//! Entries are appended in order, and cut into parts that fill each page to its end. A *run* of them never
//! takes more pages than when it was written, nor more than its remaining entries [`cost`] by themselves.
//! The lesser of the two is what counts.

use redb::{Error, ReadableTable, Table, TableDefinition, WriteTransaction};

use super::budget::{PAGE, cost};

/// What a leaf has for rows, and what each part takes of that for its key and its length.
const LEAF: u64 = PAGE - 4;
const KEY: u64 = 32;

/// An entry's rows in the index and among the marks, whose leaves are partly empty or being rewritten.
const INDEXED: u64 = 220;

/// A run ends with the entry that makes it this long.
const RUN: u64 = 16 * LEAF;

/// A run's length, what it took when it was written, and what its remaining entries cost.
type Run = (u64, u64, u64);

/// By the place of their first entry. Entries of format 1 lie before all runs, and count by themselves.
const RUNS: TableDefinition<u64, Run> = TableDefinition::new("runs");
const TOTAL: TableDefinition<(), u64> = TableDefinition::new("cost");

pub(super) struct Space<'a> {
    runs: Table<'a, u64, Run>,
    stored_total: Table<'a, (), u64>,
    pub(super) total: u64,
}

impl<'a> Space<'a> {
    pub(super) fn open(transaction: &'a WriteTransaction) -> Result<Self, Error> {
        let stored_total = transaction.open_table(TOTAL)?;
        let total = stored_total.get(())?.map_or(0, |total| total.value());
        Ok(Self { runs: transaction.open_table(RUNS)?, stored_total, total })
    }

    pub(super) fn close(mut self) -> Result<(), Error> {
        self.stored_total.insert((), self.total)?;
        Ok(())
    }

    /// Returns a new entry's place, which is `least` or later, and its parts.
    pub(super) fn take<'b>(
        &mut self,
        least: u64,
        bytes: &'b [u8],
    ) -> Result<(u64, Vec<&'b [u8]>), Error> {
        let (start, run @ (length, written, alone)) = match self.run_at(u64::MAX)? {
            Some((start, run)) if run.0 < RUN => (start, run),
            Some((start, run)) => (start + run.0, Run::default()),
            None => (least, Run::default()),
        };
        let (parts, added) = cut(start + length, bytes);
        // A thirty-second is for the branches above the leaves.
        let written = written + added + added / 32 + INDEXED;
        self.replace(start, run, (length + added, written, alone + cost(bytes.len())))?;
        Ok((start + length, parts))
    }

    pub(super) fn free(&mut self, place: u64, bytes: usize) -> Result<(), Error> {
        let Some((start, run @ (length, written, alone))) = self.run_at(place)? else {
            self.total = self.total.saturating_sub(cost(bytes));
            return Ok(());
        };
        self.replace(start, run, (length, written, alone.saturating_sub(cost(bytes))))
    }

    fn run_at(&self, place: u64) -> Result<Option<(u64, Run)>, Error> {
        let found = self.runs.range(..=place)?.next_back().transpose()?;
        Ok(found.map(|(start, run)| (start.value(), run.value())))
    }

    fn replace(&mut self, start: u64, old: Run, new: Run) -> Result<(), Error> {
        let counted = |(_, written, alone): Run| written.min(alone);
        self.total = (self.total + counted(new)).saturating_sub(counted(old));
        if counted(new) == 0 {
            self.runs.remove(start)?;
        } else {
            self.runs.insert(start, new)?;
        }
        Ok(())
    }
}

/// The parts of an entry that begins at `place`, and the bytes of leaves that they take. Each fits one
/// page, so that any free page will do.
fn cut(place: u64, mut bytes: &[u8]) -> (Vec<&[u8]>, u64) {
    let (mut parts, mut end) = (Vec::new(), place);
    while !bytes.is_empty() {
        let room = LEAF - end % LEAF;
        let (part, rest) = bytes.split_at(bytes.len().min(room.saturating_sub(KEY) as usize));
        parts.extend((!part.is_empty()).then_some(part));
        (bytes, end) = (rest, end + room.min(KEY + part.len() as u64));
    }
    (parts, end - place)
}
