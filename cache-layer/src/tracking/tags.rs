//! The tags by which what a load read meets what a write changed. Every node derives the same ones.

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::key::Oid;
use crate::core::Tag;

/// Purged by every change to any table.
pub(super) const ANY_WRITE: Tag = Tag(u64::from_be_bytes(*b"anywrite"));

/// Purged again and again, for what the log cannot cover.
pub(super) const BOUNDED: Tag = Tag(u64::from_be_bytes(*b"bounded!"));

/// Purged when a relation of this name is made, altered or dropped, in whichever schema. By name,
/// since a statement may then mean another relation than it did.
pub(super) fn definition(name: &str) -> Tag {
    Tag(mix(0, name))
}

/// What stands for `tag` on an entry that may lag. It is only ever purged softly.
pub(super) fn lagging(tag: Tag) -> Tag {
    Tag(tag.0 ^ 0x5a5a_5a5a_5a5a)
}

/// Whether `tag` could be one of this table's.
pub(super) fn may_be_of(tag: Tag, table: Oid) -> bool {
    (tag.0 >> 48) as u16 == table as u16
}

/// Some rows of a table: all of them, or those that have certain values.
#[derive(Clone, Copy)]
pub(super) struct Rows {
    table: Oid,
    hash: u64,
}

impl Rows {
    pub(super) fn of(table: Oid) -> Self {
        Self { table, hash: table.into() }
    }

    pub(super) fn with(self, column: &str, value: &str) -> Self {
        Self { hash: mix(mix(self.hash, column), value), ..self }
    }

    /// Stands for every other tag of the table.
    pub(super) fn whole(self) -> Tag {
        self.tag(1, "")
    }

    /// Purged by any change to one of them.
    pub(super) fn any_change(self) -> Tag {
        self.tag(2, "")
    }

    /// Purged when a row becomes one of them, or ceases to be.
    pub(super) fn members(self) -> Tag {
        self.tag(3, "")
    }

    /// Purged when this column of one of them changes.
    pub(super) fn column(self, name: &str) -> Tag {
        self.tag(4, name)
    }

    /// The high bits name the table, so that a purge can be traced to it.
    fn tag(self, kind: u64, name: &str) -> Tag {
        Tag(mix(mix(self.hash, name), &kind.to_le_bytes()) >> 16 | u64::from(self.table) << 48)
    }
}

fn mix(seed: u64, bytes: &(impl AsRef<[u8]> + ?Sized)) -> u64 {
    xxh3_64_with_seed(bytes.as_ref(), seed)
}
