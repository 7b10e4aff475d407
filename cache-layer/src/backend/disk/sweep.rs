//! Keeps entries usable when the log drops the purges made since their loads.
//!
//! Each purge pays for checking a slice of the entries against the log, so that all are checked well
//! before that. Names are hashes, so equal ranges of them are equal shares of the work.

use redb::{Error, ReadableTable, WriteTransaction};

use super::entries::{self, CHECKED, INDEX, Name, PARTS};
use super::log::Judge;
use crate::backend::Position;

/// Every entry is visited once in this many purges.
pub(super) fn period(capacity: u64) -> u64 {
    (capacity / 4).max(1)
}

/// Does the share of the latest `purges`, which are no more than a period.
pub(super) fn advance(
    transaction: &WriteTransaction,
    purges: u64,
    capacity: u64,
) -> Result<(), Error> {
    let (log, period) = (Judge::open(transaction)?, period(capacity));
    let mut marks = transaction.open_table(CHECKED)?;
    if log.len()? < capacity / 2 {
        return Ok(());
    }
    let (index, parts) = (transaction.open_table(INDEX)?, transaction.open_table(PARTS)?);
    let (head, width) = (log.head, Name::MAX / Name::from(period));
    for number in head.number.saturating_sub(purges)..head.number {
        let first = Name::from(number % period) * width;
        for row in index.range(first..=first + width)? {
            let (name, indexed) = row?;
            let (name, (place, id, _)) = (name.value(), indexed.value());
            let Some((seen, tags)) = entries::peek(&parts, place, name)? else { continue };
            let seen = seen.advanced_to(entries::checked(&marks, name, id)?);
            if seen.number + period / 2 <= head.number && log.clears(&tags, seen)? {
                let Position { epoch, number } = head;
                marks.insert(name, (id, epoch, number))?;
            }
        }
    }
    Ok(())
}
