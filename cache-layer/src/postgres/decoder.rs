//! From the stream's messages to the purges of each transaction. It does no I/O.

use foldhash::{HashMap, HashSet};
use pgwire_replication::Lsn;

use super::feed::{Feed, Target};
use super::purges::Purges;
use super::source::{Change, Source};
use super::wire::pgoutput::{Cell, Column, Message, Oid};

const BOOLEAN: Oid = 16;
const PADDED_TEXT: Oid = 1042;

/// The feeds of each relation, by their indexes. Partitions have those of their table.
pub(super) type FeedsByRelation = HashMap<Oid, Vec<usize>>;

/// Which changes purge a feed's whole family, even when the stream seems to have their values.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Widening {
    #[default]
    Never,
    /// Updates and deletes: a partition logs less of its old rows than the table that it is sent as.
    WithOldRow,
    /// Equal values of a column may be spelt differently.
    Always,
}

#[derive(Default)]
pub(super) struct Transaction {
    /// `None` if there is nothing to wait for on the primary.
    pub(super) xid: Option<u32>,
    /// Where it ends in the log.
    pub(super) end: Lsn,
    pub(super) purges: Purges,
    pub(super) rows: u64,
    /// Relations that it changed and that have yet to be looked up, such as a new partition.
    pub(super) unknown: HashSet<Oid>,
}

#[derive(Default)]
pub(super) struct Decoder {
    pub(super) relations: FeedsByRelation,
    /// By the index of the feed.
    pub(super) widening: Vec<Widening>,
    /// The domains over types whose values are respelt, each with that type.
    domains: HashMap<Oid, Oid>,
    columns: Columns,
    open: Option<Transaction>,
    /// During a block, the columns as its transaction sees them. It may have altered a table.
    block_columns: Option<Columns>,
    /// The large transactions that are between two blocks.
    running: HashMap<u32, (Transaction, Columns)>,
}

type Columns = HashMap<Oid, Vec<Column>>;

impl Decoder {
    pub(super) fn is_between_transactions(&self) -> bool {
        self.open.is_none()
    }

    pub(super) fn is_in_block(&self) -> bool {
        self.block_columns.is_some()
    }

    /// Returns the transaction that this message ends, if any.
    pub(super) fn take(
        &mut self,
        message: Message<'_>,
        feeds: &[Feed],
        source: Option<&dyn Source>,
    ) -> Option<Transaction> {
        match message {
            Message::Begin { xid } => {
                self.open = Some(Transaction { xid: Some(xid), ..Transaction::default() });
            }
            Message::Commit { end } => return Some(Transaction { end, ..self.open.take()? }),
            Message::Block { xid } => {
                let (transaction, columns) = self.running.remove(&xid).unwrap_or_default();
                self.open = Some(Transaction { xid: Some(xid), ..transaction });
                self.block_columns = Some(columns);
            }
            Message::BlockEnd => {
                let (transaction, columns) = (self.open.take()?, self.block_columns.take()?);
                self.running.insert(transaction.xid?, (transaction, columns));
            }
            Message::CommitBlocks { xid, end } => {
                let (transaction, columns) = self.running.remove(&xid).unwrap_or_default();
                self.columns.extend(columns);
                return Some(Transaction { end, ..transaction });
            }
            // What a savepoint undid is purged with the rest, which does no harm.
            Message::RollBackBlocks { xid, part } => {
                if xid == part {
                    self.running.remove(&xid);
                }
            }
            Message::Type { oid, base: b"bool" } => _ = self.domains.insert(oid, BOOLEAN),
            Message::Type { oid, base: b"bpchar" } => _ = self.domains.insert(oid, PADDED_TEXT),
            Message::Relation(oid, mut columns) => {
                for column in &mut columns {
                    column.kind = self.domains.get(&column.kind).copied().unwrap_or(column.kind);
                }
                // It may have been attached to a followed table, or have taken the name of one.
                if self.relations.get(&oid).is_some_and(Vec::is_empty) {
                    self.relations.remove(&oid);
                }
                self.block_columns.as_mut().unwrap_or(&mut self.columns).insert(oid, columns);
                self.open.as_mut()?.purges.may_be_altered = true;
            }
            Message::Change { relation, old, new } => {
                let open = self.open.as_mut()?;
                let indexes = open.feeds_of(relation, &self.relations);
                let columns = self.block_columns.as_ref().unwrap_or(&self.columns).get(&relation);
                let columns = columns.map_or(&[][..], Vec::as_slice);
                let change = Change { columns, old: old.as_deref(), new: new.as_deref() };
                open.rows += u64::from(!indexes.is_empty() || source.is_some());
                source.inspect(|it| it.change(relation, &change, &mut open.purges));
                for &index in indexes {
                    let is_wide = match self.widening.get(index).copied().unwrap_or_default() {
                        Widening::Never => open.purges.has_whole(feeds[index].whole),
                        Widening::WithOldRow => old.is_some() && feeds[index].family().is_some(),
                        Widening::Always => true,
                    };
                    if is_wide || change.add_to(&mut open.purges, &feeds[index]).is_none() {
                        open.purges.add_whole(feeds[index].whole);
                    }
                }
            }
            Message::Truncate(relations) => {
                let open = self.open.as_mut()?;
                for relation in relations {
                    source.inspect(|it| it.truncate(relation, &mut open.purges));
                    let indexes = open.feeds_of(relation, &self.relations);
                    indexes.iter().for_each(|&index| open.purges.add_whole(feeds[index].whole));
                }
            }
            Message::Type { .. } | Message::Other => {}
        }
        None
    }
}

impl Transaction {
    pub(super) fn is_empty(&self) -> bool {
        self.purges.len() == 0 && self.unknown.is_empty()
    }
    fn feeds_of<'a>(&mut self, relation: Oid, relations: &'a FeedsByRelation) -> &'a [usize] {
        let indexes = relations.get(&relation);
        if indexes.is_none() {
            self.unknown.insert(relation);
        }
        indexes.map_or(&[], Vec::as_slice)
    }
}

impl Change<'_> {
    /// `None` if a value that the template needs is not in the stream.
    fn add_to(&self, purges: &mut Purges, feed: &Feed) -> Option<()> {
        let render = |is_old| feed.template.render_with(|name| self.value(name, is_old));
        // An id that is gone does a filter no harm.
        let needs_old = self.old.is_some() && matches!(feed.target, Target::Tags(_));
        let old = if needs_old { Some(render(true)?) } else { self.old.and_then(|_| render(true)) };
        let new = if self.new.is_some() { Some(render(false)?) } else { None };
        let new = new.filter(|new| Some(new) != old.as_ref());
        let old = old.filter(|_| needs_old);
        old.iter().chain(&new).for_each(|text| purges.add(feed.whole, [feed.purge(text)]));
        Some(())
    }

    /// A column's value as a URL would have it. `NULL` is empty, like an absent parameter.
    fn value(&self, name: &str, is_old: bool) -> Option<&str> {
        let place = self.columns.iter().position(|column| column.name == name)?;
        let column = &self.columns[place];
        let old = self.old.filter(|_| column.is_in_identity).and_then(|row| row.get(place));
        let new = self.new.and_then(|row| row.get(place));
        let (own, other) = if is_old { (old, new) } else { (new, old) };
        let text = match if let Cell::Unchanged = own? { other? } else { own? } {
            Cell::Text(bytes) => str::from_utf8(bytes).ok()?,
            Cell::Null => return Some(""),
            Cell::Unchanged => return None,
        };
        Some(match column.kind {
            BOOLEAN if text == "t" => "true",
            BOOLEAN => "false",
            PADDED_TEXT => text.trim_end_matches(' '),
            _ => text,
        })
    }
}
