//! What a query does with its tables: the columns that it reads, and the rows that can matter.

use std::collections::BTreeSet;

use super::operand::Operand;
use crate::tracking::key::{Kind, Oid};

#[derive(Default)]
pub(super) struct Shape {
    pub(super) scans: Vec<Scan>,
    pub(super) conditions: Vec<Condition>,
}

/// One mention of a table. A table that is mentioned twice is two scans, with nothing in common.
pub(super) struct Scan {
    pub(super) table: Oid,
    /// By number. Zero is the whole row, and the system's columns are negative.
    pub(super) columns: BTreeSet<i16>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Place {
    pub(super) scan: usize,
    pub(super) column: i16,
}

/// Whatever the tables hold, the result stays the same if the scan loses every row whose value at
/// `place` is not among these. So conditions can be applied one after another, in any order.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Condition {
    pub(super) place: Place,
    pub(super) among: Among,
    pub(super) kind: Kind,
    pub(super) collation: Oid,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Among {
    Operands(Vec<Operand>),
    /// The values that another scan has there.
    Column(Place),
}

/// A column of a table, a join or a subquery.
#[derive(Clone, Default)]
pub(super) struct Output {
    /// An equality on it may be applied to these instead.
    pub(super) narrows: Vec<Place>,
    /// Each of its values is null, or one from here.
    pub(super) origin: Option<Place>,
    /// What is read if anything uses it.
    pub(super) reads: Vec<Place>,
}

impl Shape {
    pub(super) fn read(&mut self, output: &Output) {
        for place in &output.reads {
            self.scans[place.scan].columns.insert(place.column);
        }
    }
}
