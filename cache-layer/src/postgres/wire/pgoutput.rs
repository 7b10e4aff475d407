//! The messages of `pgoutput`. Version 1 sends a transaction once it has committed. Version 2 sends a
//! large one in blocks while it runs, with other transactions in between.

use bytes::Buf;
use pgwire_replication::Lsn;

pub(crate) type Oid = u32;

pub(crate) enum Message<'a> {
    Begin {
        xid: u32,
    },
    Commit {
        end: Lsn,
    },
    /// The changes until `BlockEnd` are of this transaction, which may yet be rolled back.
    Block {
        xid: u32,
    },
    BlockEnd,
    CommitBlocks {
        xid: u32,
        end: Lsn,
    },
    /// A rollback to a savepoint has the id of its subtransaction in `part`.
    RollBackBlocks {
        xid: u32,
        part: u32,
    },
    /// Comes before a relation that has a column of this type. `base` is the name of the built-in type
    /// that it is a domain over, or else empty.
    Type {
        oid: Oid,
        base: &'a [u8],
    },
    /// Comes before a relation's first change, and again after it has been altered.
    Relation(Oid, Vec<Column>),
    /// An insert has no `old` row, and a delete no `new` one.
    Change {
        relation: Oid,
        old: Option<Vec<Cell<'a>>>,
        new: Option<Vec<Cell<'a>>>,
    },
    Truncate(Vec<Oid>),
    Other,
}

pub(crate) struct Column {
    pub(crate) name: String,
    pub(crate) kind: Oid,
    /// Only these columns of an old row are known.
    pub(crate) is_in_identity: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Cell<'a> {
    Null,
    /// The same as in the other row of this update.
    Unchanged,
    Text(&'a [u8]),
}

impl<'a> Message<'a> {
    pub(crate) fn decode(mut bytes: &'a [u8], is_in_block: bool) -> Option<Self> {
        let bytes = &mut bytes;
        let kind = bytes.try_get_u8().ok()?;
        if is_in_block && b"RYIUDT".contains(&kind) {
            let _subtransaction = bytes.split_off(..4)?;
        }
        Some(match kind {
            b'S' => Self::Block { xid: bytes.try_get_u32().ok()? },
            b'E' => Self::BlockEnd,
            b'c' => Self::CommitBlocks {
                xid: bytes.try_get_u32().ok()?,
                end: Lsn(bytes.get(9..)?.try_get_u64().ok()?),
            },
            b'A' => Self::RollBackBlocks {
                xid: bytes.try_get_u32().ok()?,
                part: bytes.try_get_u32().ok()?,
            },
            b'B' => Self::Begin { xid: bytes.get(16..)?.try_get_u32().ok()? },
            b'C' => Self::Commit { end: Lsn(bytes.get(9..)?.try_get_u64().ok()?) },
            b'Y' => {
                let (oid, schema, name) = (bytes.try_get_u32().ok()?, text(bytes)?, text(bytes)?);
                Self::Type { oid, base: if schema.is_empty() { name } else { b"" } }
            }
            b'R' => {
                let oid = bytes.try_get_u32().ok()?;
                let _schema_name_and_identity = (text(bytes)?, text(bytes)?, bytes.split_off(..1)?);
                let columns = (0..bytes.try_get_u16().ok()?).map(|_| column(bytes));
                Self::Relation(oid, columns.collect::<Option<_>>()?)
            }
            b'I' | b'U' | b'D' => {
                let (relation, mut old, mut new) = (bytes.try_get_u32().ok()?, None, None);
                while let Ok(which) = bytes.try_get_u8() {
                    *(if which == b'N' { &mut new } else { &mut old }) = Some(row(bytes)?);
                }
                // An update that leaves the identity alone comes without its old row.
                if kind == b'U' && old.is_none() {
                    old = Some(vec![Cell::Unchanged; new.as_ref()?.len()]);
                }
                Self::Change { relation, old, new }
            }
            b'T' => {
                let (count, _options) = (bytes.try_get_u32().ok()?, bytes.split_off(..1)?);
                Self::Truncate((0..count).map(|_| bytes.try_get_u32().ok()).collect::<Option<_>>()?)
            }
            _ => Self::Other,
        })
    }
}

/// Takes a string that ends in NUL.
pub(super) fn text<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let end = bytes.iter().position(|&byte| byte == 0)?;
    bytes.split_off(..=end)?.get(..end)
}

fn column(bytes: &mut &[u8]) -> Option<Column> {
    let is_in_identity = bytes.try_get_u8().ok()? & 1 == 1;
    let name = String::from_utf8_lossy(text(bytes)?).into_owned();
    let (kind, _modifier) = (bytes.try_get_u32().ok()?, bytes.split_off(..4)?);
    Some(Column { name, kind, is_in_identity })
}

fn row<'a>(bytes: &mut &'a [u8]) -> Option<Vec<Cell<'a>>> {
    let cells = (0..bytes.try_get_u16().ok()?).map(|_| match bytes.try_get_u8().ok()? {
        b'n' => Some(Cell::Null),
        b'u' => Some(Cell::Unchanged),
        b't' => {
            let length = bytes.try_get_u32().ok()? as usize;
            bytes.split_off(..length).map(Cell::Text)
        }
        _ => None,
    });
    cells.collect()
}
