//! The tables of entries. When they are over budget, those that were written longest ago go first.

use std::sync::Arc;

use redb::{
    Error, ReadTransaction, ReadableTable, Table, TableDefinition, TableError, WriteTransaction,
};

use super::budget::{Budget, cost};
use super::space::Space;
use crate::backend::{Position, codec};
use crate::core::Millis;

/// A hash of the application's version and the entry's slot.
pub(super) type Name = u128;

/// An entry's place in the order of writing, its id, and when it was written.
type Indexed = (u64, u64, Millis);

/// An entry's place, the part's number, and the entry's name.
type PartKey = (u64, u32, Name);

/// An entry's id, and the epoch and number up to which a sweep found it clean.
type Mark = (u64, u64, u64);

pub(super) const INDEX: TableDefinition<Name, Indexed> = TableDefinition::new("index");
pub(super) const PARTS: TableDefinition<PartKey, &[u8]> = TableDefinition::new("parts");
pub(super) const CHECKED: TableDefinition<Name, Mark> = TableDefinition::new("checked");

#[derive(Clone)]
pub(super) struct Row {
    pub(super) id: u64,
    pub(super) written_at: Millis,
    /// Empty to remove the entry.
    pub(super) bytes: Vec<u8>,
}

/// The entry, and where a sweep last found it clean.
pub(super) fn read(
    transaction: &ReadTransaction,
    name: Name,
) -> Result<Option<(Row, Position)>, Error> {
    let index = match transaction.open_table(INDEX) {
        // A new file has no tables until its first write.
        Err(TableError::TableDoesNotExist(_)) => return Ok(None),
        index => index?,
    };
    let parts = transaction.open_table(PARTS)?;
    let Some((place, id, written_at)) = index.get(name)?.map(|indexed| indexed.value()) else {
        return Ok(None);
    };
    let mut bytes = Vec::new();
    for part in parts.range((place, 0, name)..=(place, u32::MAX, name))? {
        bytes.extend_from_slice(part?.1.value());
    }
    let checked = checked(&transaction.open_table(CHECKED)?, name, id)?;
    Ok(Some((Row { id, written_at, bytes }, checked)))
}

/// A mark counts only for the entry whose id it has.
pub(super) fn checked(
    marks: &impl ReadableTable<Name, Mark>,
    name: Name,
    id: u64,
) -> Result<Position, Error> {
    Ok(match marks.get(name)?.map(|mark| mark.value()) {
        Some((marked, epoch, number)) if marked == id => Position { epoch, number },
        _ => Position::default(),
    })
}

/// Reads only as much of an entry as [`codec::peek`] needs.
pub(super) fn peek(
    parts: &impl ReadableTable<PartKey, &'static [u8]>,
    place: u64,
    name: Name,
) -> Result<Option<codec::Peeked>, Error> {
    let mut bytes = Vec::new();
    for part in parts.range((place, 0, name)..=(place, u32::MAX, name))? {
        bytes.extend_from_slice(part?.1.value());
        if let Some(found) = codec::peek(&bytes) {
            return Ok(Some(found));
        }
    }
    Ok(None)
}

/// Writes `rows` in order, and makes room for each. Returns how many it wrote: those that are left need
/// another transaction.
pub(super) fn write(
    transaction: &WriteTransaction,
    rows: &[(Name, Arc<Row>)],
    budget: Budget,
) -> Result<usize, Error> {
    let mut tables = Tables {
        index: transaction.open_table(INDEX)?,
        parts: transaction.open_table(PARTS)?,
        marks: transaction.open_table(CHECKED)?,
        space: Space::open(transaction)?,
        removals: 0,
    };
    let mut written = 0;
    while let Some((name, row)) = rows.get(written).filter(|_| tables.removals < budget.removals) {
        if tables.remove(*name)? {
            continue;
        }
        if row.bytes.is_empty() {
            written += 1;
        } else if tables.space.total + cost(row.bytes.len()) > budget.entries {
            tables.evict()?;
        } else {
            tables.insert(*name, row)?;
            written += 1;
        }
    }
    tables.space.close()?;
    Ok(written)
}

struct Tables<'a> {
    index: Table<'a, Name, Indexed>,
    parts: Table<'a, PartKey, &'static [u8]>,
    marks: Table<'a, Name, Mark>,
    space: Space<'a>,
    removals: u64,
}

impl Tables<'_> {
    fn insert(&mut self, name: Name, row: &Row) -> Result<(), Error> {
        let least = self.parts.last()?.map_or(0, |(key, _)| key.value().0 + 1);
        let (place, parts) = self.space.take(least, &row.bytes)?;
        for (number, part) in (0..).zip(parts) {
            self.parts.insert((place, number, name), part)?;
        }
        self.index.insert(name, (place, row.id, row.written_at))?;
        Ok(())
    }

    /// Returns whether there was such an entry.
    fn remove(&mut self, name: Name) -> Result<bool, Error> {
        let Some((place, ..)) = self.index.remove(name)?.map(|indexed| indexed.value()) else {
            return Ok(false);
        };
        self.marks.remove(name)?;
        let mut length = 0;
        for number in 0.. {
            let Some(part) = self.parts.remove((place, number, name))? else { break };
            length += part.value().len();
        }
        self.space.free(place, length)?;
        self.removals += 1;
        Ok(true)
    }

    fn evict(&mut self) -> Result<(), Error> {
        let oldest = self.parts.first()?.map(|(key, _)| key.value().2);
        if oldest.map(|name| self.remove(name)).transpose()? != Some(true) {
            return Err(Error::Corrupted("its index and its entries disagree".into()));
        }
        Ok(())
    }
}
