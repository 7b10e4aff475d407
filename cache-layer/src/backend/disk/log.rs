//! The tables of the purge log, which keeps the latest purge of each tag and kind.

use redb::{
    Error, ReadTransaction, ReadableTable, ReadableTableMetadata, Table, TableDefinition,
    WriteTransaction,
};

use crate::backend::{Logged, Page, Position, codec};
use crate::core::{Millis, Purge, Tag};

/// The most purges read in one call.
const PAGE: usize = 2000;

/// A tag and a kind.
type Subject = (u64, u8);

const PURGES: TableDefinition<u64, (Subject, Millis)> = TableDefinition::new("purges");
const NUMBERS: TableDefinition<Subject, u64> = TableDefinition::new("numbers");

/// The epoch and the floor.
const BOUNDS: TableDefinition<(), (u64, u64)> = TableDefinition::new("marks");

/// Appends `purges` and drops the oldest beyond `capacity`. A new log takes `spare_epoch`.
pub(super) fn append(
    transaction: &WriteTransaction,
    purges: &[Purge],
    capacity: u64,
    spare_epoch: u64,
    now: Millis,
) -> Result<(), Error> {
    let mut bounds = transaction.open_table(BOUNDS)?;
    let (mut log, mut numbers) =
        (transaction.open_table(PURGES)?, transaction.open_table(NUMBERS)?);
    let (epoch, mut floor) = bounds.get(())?.map_or((spare_epoch, 0), |bounds| bounds.value());
    let head = log.last()?.map_or(0, |(number, _)| number.value());
    for (number, subject) in (head + 1..).zip(purges.iter().map(codec::encode_purge)) {
        if let Some(earlier) = numbers.insert(subject, number)? {
            log.remove(earlier.value())?;
        }
        log.insert(number, (subject, now))?;
        if log.len()? > capacity
            && let Some((oldest, purge)) = log.pop_first()?
        {
            floor = oldest.value();
            numbers.remove(purge.value().0)?;
        }
    }
    bounds.insert((), (epoch, floor))?;
    Ok(())
}

/// Judges entries within a write.
pub(super) struct Judge<'a> {
    numbers: Table<'a, Subject, u64>,
    floor: u64,
    pub(super) head: Position,
}

impl<'a> Judge<'a> {
    pub(super) fn open(transaction: &'a WriteTransaction) -> Result<Self, Error> {
        let (bounds, log) = (transaction.open_table(BOUNDS)?, transaction.open_table(PURGES)?);
        let (epoch, floor) = bounds.get(())?.map(|bounds| bounds.value()).unwrap_or_default();
        let number = log.last()?.map_or(0, |(number, _)| number.value());
        let numbers = transaction.open_table(NUMBERS)?;
        Ok(Self { numbers, floor, head: Position { epoch, number } })
    }

    pub(super) fn len(&self) -> Result<u64, Error> {
        Ok(self.numbers.len()?)
    }

    /// Whether it is certain that no purge after `seen` names one of `tags`.
    pub(super) fn clears(&self, tags: &[Tag], seen: Position) -> Result<bool, Error> {
        for tag in tags.iter().chain([&Tag::ALL]) {
            for purge in self.numbers.range((tag.0, 0)..=(tag.0, u8::MAX))? {
                if purge?.1.value() > seen.number {
                    return Ok(false);
                }
            }
        }
        Ok(seen.epoch == self.head.epoch && seen.number >= self.floor)
    }
}

/// What lies past `from`, or from the start if the epoch is another.
pub(super) fn read(
    transaction: &ReadTransaction,
    from: Position,
    now: Millis,
) -> Result<Page, Error> {
    let (bounds, log) = (transaction.open_table(BOUNDS)?, transaction.open_table(PURGES)?);
    let (epoch, floor) = bounds.get(())?.map(|bounds| bounds.value()).unwrap_or_default();
    let first = if epoch == from.epoch { from.number + 1 } else { 0 };
    let mut purges = Vec::new();
    for row in log.range(first..)?.take(PAGE) {
        let (number, purge) = row?;
        let (subject, at) = purge.value();
        let purge = codec::decode_purge(subject);
        purges.push(Logged { purge, number: number.value(), age: (now - at).max(0) });
    }
    Ok(Page { epoch, floor, more: purges.len() == PAGE, purges })
}
