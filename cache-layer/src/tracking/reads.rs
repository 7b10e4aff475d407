//! From a statement and its parameters to the tags of what it is about to read.
//!
//! Probes run before the statement. A row that a probe finds is then tagged, and one that joins those
//! rows later purges their key. After the statement, a probe would miss a row that had just left, of
//! which the default replica identity logs only the primary key.

use std::collections::BTreeSet;

use postgres_protocol::escape::escape_identifier;

use super::analysis::{Key, Operand, Step, Values};
use super::catalog::Identity;
use super::key::{MOST_VALUES, Oid};
use super::reason::Reason;
use super::tags::{Rows, lagging};
use crate::core::Tag;

/// Past this many tags for one scan, its rows' columns are not told apart: after each purge, the
/// next hit checks every tag of its entry.
const MOST_COLUMN_TAGS: usize = 128;

/// A parameter in the binary format, or a null.
pub(super) type Parameter<'a> = Option<&'a [u8]>;

pub(super) type Found = Vec<Vec<Option<String>>>;

/// A query with one parameter, an array.
pub(super) struct Probe {
    pub(super) sql: String,
    pub(super) array_type: Oid,
    pub(super) array: String,
}

/// What one step turned out to depend on.
pub(super) struct Read {
    /// The rows, or why it is all of them.
    pub(super) rows: Result<Vec<Rows>, Reason>,
    /// What its probe found, if it had one.
    pub(super) found: Option<Result<Found, Reason>>,
}

impl Read {
    /// Returns the probe that has yet to be [answered](Self::answer), if any.
    pub(super) fn begin(
        step: &Step,
        parameters: &[Parameter<'_>],
        earlier: &[Self],
    ) -> (Self, Option<Probe>) {
        let keyed = step.key.as_ref().map_err(|reason| *reason);
        let (key, values) = match keyed.and_then(|key| Ok((key, values(key, parameters, earlier)?)))
        {
            Ok(keyed) => keyed,
            Err(reason) => return (Self { rows: Err(reason), found: None }, None),
        };
        let rows =
            values.iter().map(|value| Rows::of(step.table.oid).with(&key.column.name, value));
        let read =
            Self { rows: Ok(rows.collect()), found: values.is_empty().then_some(Ok(Vec::new())) };
        let needs_probe = !step.probed.is_empty() && !values.is_empty();
        (read, needs_probe.then(|| probe(step, key, &values)))
    }

    /// `found` is `None` if the probe failed.
    pub(super) fn answer(&mut self, step: &Step, found: Option<Found>) {
        let found = found.ok_or(Reason::ProbeFailed).and_then(|found| {
            if found.len() > MOST_VALUES { Err(Reason::TooManyValues) } else { Ok(found) }
        });
        let identity = &step.probed[..step.key.as_ref().map_or(0, |key| key.identity)];
        match (&found, &mut self.rows) {
            _ if identity.is_empty() => {}
            (Ok(found), Ok(rows)) => rows.extend(found.iter().map(|row| {
                identity.iter().zip(row).fold(Rows::of(step.table.oid), |rows, (column, value)| {
                    rows.with(&column.name, value.as_deref().unwrap_or_default())
                })
            })),
            (Err(reason), rows) => *rows = Err(*reason),
            (_, Err(_)) => {}
        }
        self.found = Some(found);
    }

    /// Whether a write with these [tags](super::analysis::Analysis::written) can purge such a step.
    pub(super) fn is_undone_by(step: &Step, written: &[Tag]) -> bool {
        let all = Self { rows: Err(Reason::NoEquality), found: None };
        !written.is_empty() && all.tags(step, false).iter().any(|tag| written.contains(tag))
    }

    /// A load that `lags` takes the tags that are purged softly.
    pub(super) fn tags(&self, step: &Step, lags: bool) -> Vec<Tag> {
        let all = [Rows::of(step.table.oid)];
        let rows = self.rows.as_deref().unwrap_or(&all);
        let columns = step.columns.as_ref().filter(|columns| {
            matches!(step.table.identity, Identity::Full)
                && (self.rows.is_err() || !lags && rows.len() * columns.len() <= MOST_COLUMN_TAGS)
        });
        let mut tags = Vec::new();
        for rows in rows {
            match columns {
                Some(columns) => {
                    tags.push(rows.members());
                    tags.extend(columns.iter().map(|name| rows.column(name)));
                }
                None => tags.push(rows.any_change()),
            }
        }
        let tags = tags.into_iter().map(|tag| if lags { lagging(tag) } else { tag });
        tags.chain([all[0].whole()]).collect()
    }
}

fn values(
    key: &Key,
    parameters: &[Parameter<'_>],
    earlier: &[Read],
) -> Result<BTreeSet<String>, Reason> {
    let of_operand = |operand: &Operand| match *operand {
        Operand::Constant(ref value) => Some(vec![value.clone()]),
        Operand::Parameter(at) | Operand::ArrayParameter(at) if parameters.get(at)?.is_none() => {
            Some(Vec::new())
        }
        Operand::Parameter(at) => Some(vec![key.kind.print(parameters[at]?)?]),
        Operand::ArrayParameter(at) => key.kind.print_array(parameters[at]?),
    };
    let values = match &key.values {
        Values::Operands(operands) => {
            let values = operands.iter().map(of_operand).collect::<Option<Vec<_>>>();
            values.ok_or(Reason::NoEquality)?.concat()
        }
        Values::Probed { step, column } => {
            let found = earlier[*step].found.as_ref().ok_or(Reason::WideJoin)?;
            let rows = found.as_ref().map_err(|reason| *reason)?;
            rows.iter().filter_map(|row| row.get(*column)?.clone()).collect()
        }
    };
    if values.len() > MOST_VALUES {
        Err(Reason::TooManyValues)
    } else {
        Ok(BTreeSet::from_iter(values))
    }
}

fn probe(step: &Step, key: &Key, values: &BTreeSet<String>) -> Probe {
    let columns = Vec::from_iter(step.probed.iter().map(|column| escape_identifier(&column.name)));
    Probe {
        sql: format!(
            "SELECT {} FROM {} WHERE {} OPERATOR(pg_catalog.=) ANY ($1) LIMIT {}",
            columns.join(", "),
            step.table.quoted,
            escape_identifier(&key.column.name),
            MOST_VALUES + 1,
        ),
        array_type: key.kind.array_type(),
        array: array(values),
    }
}

/// The text of an array.
pub(super) fn array<'a>(values: impl IntoIterator<Item = &'a String>) -> String {
    let quote =
        |value: &String| format!("\"{}\"", value.replace('\\', "\\\\").replace('"', "\\\""));
    format!("{{{}}}", Vec::from_iter(values.into_iter().map(quote)).join(","))
}
