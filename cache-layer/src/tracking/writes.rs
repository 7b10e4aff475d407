//! From a changed row to the tags that it purges. `reads.rs` gives loads the same ones.

use super::catalog::{Identity, Table};
use super::tags::{Rows, lagging};
use crate::core::Purge;
use crate::postgres::{Cell, Change};

/// `None` if the stream lacks a value, so that the whole table must be purged.
pub(super) fn purges(table: &Table, change: &Change<'_>) -> Option<Vec<Purge>> {
    match &table.identity {
        Identity::Full => with_old_row(table, change),
        Identity::Columns(identity) => by_identity(table, identity, change),
    }
}

fn with_old_row(table: &Table, change: &Change<'_>) -> Option<Vec<Purge>> {
    change.columns.iter().all(|column| column.is_in_identity).then_some(())?;
    let updated = change.old.zip(change.new).map(|(old, new)| {
        let cells = change.columns.iter().zip(old.iter().zip(new));
        let changed = cells.filter(|(_, (old, new))| **new != Cell::Unchanged && old != new);
        Vec::from_iter(changed.map(|(column, _)| &*column.name))
    });
    let tags = |rows: Rows, stays: bool| match updated.as_ref().filter(|_| stays) {
        Some(columns) => Vec::from_iter(columns.iter().map(|name| rows.column(name))),
        None => vec![rows.members()],
    };

    let all = Rows::of(table.oid);
    let mut purges = Vec::from(any_change(all));
    purges.extend(
        tags(all, true).into_iter().flat_map(|it| [Purge::hard(it), Purge::soft(lagging(it))]),
    );
    for key in table.columns.iter().filter(|column| column.is_key) {
        let (old, new) = values(change, &key.name)?;
        for value in old.into_iter().chain(new.filter(|_| old != new)) {
            let rows = all.with(&key.name, value);
            purges.extend(any_change(rows));
            purges.extend(tags(rows, old == new).into_iter().map(Purge::hard));
        }
    }
    Some(purges)
}

/// The row's other old values are not in the log, so whoever depends on one has probed for its identity.
fn by_identity(table: &Table, identity: &[String], change: &Change<'_>) -> Option<Vec<Purge>> {
    let all = Rows::of(table.oid);
    let mut purges = Vec::from(any_change(all));
    if change.old.is_some() {
        let old = |rows: Rows, name: &String| Some(rows.with(name, values(change, name)?.0?));
        purges.extend(any_change(identity.iter().try_fold(all, old)?));
    }
    for key in table.columns.iter().filter(|column| column.is_key) {
        let (old, new) = match identity.contains(&key.name) {
            true => values(change, &key.name)?,
            false => match cell(change, change.new, &key.name)? {
                Cell::Unchanged => continue,
                new => (None, text(new)?),
            },
        };
        purges
            .extend(old.into_iter().chain(new).flat_map(|it| any_change(all.with(&key.name, it))));
    }
    Some(purges)
}

fn any_change(rows: Rows) -> [Purge; 2] {
    [Purge::hard(rows.any_change()), Purge::soft(lagging(rows.any_change()))]
}

/// A column's old and new values. Each is `None` for a null, or where there is no such row.
fn values<'a>(change: &Change<'a>, name: &str) -> Option<(Option<&'a str>, Option<&'a str>)> {
    match (cell(change, change.old, name)?, cell(change, change.new, name)?) {
        (Cell::Unchanged, same) | (same, Cell::Unchanged) => Some((text(same)?, text(same)?)),
        (old, new) => Some((text(old)?, text(new)?)),
    }
}

fn cell<'a>(change: &Change<'a>, row: Option<&[Cell<'a>]>, name: &str) -> Option<Cell<'a>> {
    let place = change.columns.iter().position(|column| column.name == name)?;
    row.map_or(Some(Cell::Null), |row| row.get(place).copied())
}

fn text(cell: Cell<'_>) -> Option<Option<&str>> {
    match cell {
        Cell::Text(bytes) => str::from_utf8(bytes).ok().map(Some),
        Cell::Null => Some(None),
        Cell::Unchanged => None,
    }
}
