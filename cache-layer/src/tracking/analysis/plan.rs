//! Choosing, for each scan, the one condition that names the fewest rows.

use std::sync::Arc;

use super::operand::Operand;
use super::shape::{Among, Condition, Place, Shape};
use crate::tracking::catalog::{Catalog, Column, Identity, Table};
use crate::tracking::key::Kind;
use crate::tracking::reason::Reason;

/// How many values an array is taken to have.
const USUAL_ARRAY: f64 = 10.0;

/// One scan. It comes after the step that its values are from.
pub(crate) struct Step {
    pub(crate) table: Arc<Table>,
    /// `None` if any change to a row counts.
    pub(crate) columns: Option<Vec<String>>,
    pub(crate) key: Result<Key, Reason>,
    /// What a probe must fetch from its rows: first their identity if need be, then for later steps.
    pub(crate) probed: Vec<Column>,
    pub(crate) feeds_others: bool,
}

pub(crate) struct Key {
    pub(crate) column: Column,
    pub(crate) kind: Kind,
    pub(crate) values: Values,
    /// How many of the probed columns are the identity. The log names a row that loses this key by it.
    pub(crate) identity: usize,
}

pub(crate) enum Values {
    Operands(Vec<Operand>),
    Probed { step: usize, column: usize },
}

struct Planner<'a> {
    /// By scan. `None` for a table that the log does not cover.
    tables: Vec<Option<&'a Arc<Table>>>,
    /// A view reads with its owner's rights, which a probe lacks.
    has_views: bool,
    /// By scan: its step, and how many rows its key is likely to name.
    chosen: Vec<Option<(usize, f64)>>,
    steps: Vec<Step>,
}

pub(super) fn steps(shape: &Shape, catalog: &Catalog, has_views: bool) -> Vec<Step> {
    let tables = shape.scans.iter().map(|it| catalog.table(it.table).filter(|it| it.is_covered()));
    let chosen = vec![None; shape.scans.len()];
    let mut planner = Planner { tables: tables.collect(), has_views, chosen, steps: Vec::new() };
    let is_exact = |it: &&Condition| catalog.is_deterministic(it.collation) && planner.is_exact(it);
    let conditions = propagate(shape.conditions.iter().filter(is_exact).cloned().collect());
    loop {
        let open = conditions.iter().filter(|it| planner.chosen[it.place.scan].is_none());
        let costs = open.filter_map(|it| Some((it, planner.rows(it).ok()?)));
        let Some((best, rows)) = costs.min_by(|a, b| a.1.total_cmp(&b.1)) else { break };
        let key = planner.key(best).ok_or(Reason::NoEquality);
        planner.chosen[best.place.scan] = Some((planner.steps.len(), rows));
        planner.add(shape, best.place.scan, key);
    }
    for scan in
        (0..shape.scans.len()).filter(|&it| planner.chosen[it].is_none()).collect::<Vec<_>>()
    {
        let mut own = conditions.iter().filter(|it| it.place.scan == scan);
        let reason = own.find_map(|it| planner.rows(it).err()).unwrap_or(Reason::NoEquality);
        planner.add(shape, scan, Err(reason));
    }
    planner.steps
}

/// A column that equals one whose values are known has those values too, and needs no probe.
fn propagate(mut conditions: Vec<Condition>) -> Vec<Condition> {
    let is_known = |it: &Condition| matches!(it.among, Among::Operands(_));
    let (mut known, joins): (Vec<_>, Vec<_>) = conditions.drain(..).partition(is_known);
    let mut next = 0;
    while let Some(source) = known.get(next).cloned() {
        for join in joins.iter().filter(|it| it.among == Among::Column(source.place)) {
            if known.iter().all(|it| it.place != join.place) {
                known.push(Condition { among: source.among.clone(), ..*join });
            }
        }
        next += 1;
    }
    [known, joins].concat()
}

impl Planner<'_> {
    fn column(&self, place: Place) -> Option<(&Table, &Column)> {
        let table = self.tables[place.scan]?;
        Some((table, table.columns.iter().find(|column| column.number == place.column)?))
    }

    /// Whether its columns hold what it compares, and not something that was cast to that.
    fn is_exact(&self, condition: &Condition) -> bool {
        let fits = |place| self.column(place).is_some_and(|it| it.1.kind == Some(condition.kind));
        fits(condition.place) && !matches!(condition.among, Among::Column(from) if !fits(from))
    }

    /// How many rows a condition is likely to name, or why it cannot be the key.
    fn rows(&self, condition: &Condition) -> Result<f64, Reason> {
        let (table, column) = self.column(condition.place).ok_or(Reason::NoEquality)?;
        if !column.is_key {
            return Err(Reason::NoIndex);
        }
        match &table.identity {
            Identity::Columns(names) if !names.contains(&column.name) => {
                if names.is_empty() {
                    return Err(Reason::NoIdentity);
                } else if !column.leads_index {
                    return Err(Reason::NoIndex);
                } else if table.has_row_security && self.has_views {
                    return Err(Reason::RowSecurity);
                }
            }
            _ => {}
        }
        let values = match &condition.among {
            Among::Operands(operands) => {
                let count =
                    |it| if let &Operand::ArrayParameter(_) = it { USUAL_ARRAY } else { 1.0 };
                operands.iter().map(count).sum()
            }
            Among::Column(from) => {
                let (step, rows) = self.chosen[from.scan].ok_or(Reason::WideJoin)?;
                let Step { table, key, .. } = &self.steps[step];
                // A row that is hidden now may be shown by a write to the very table being narrowed.
                if table.has_row_security {
                    return Err(Reason::RowSecurity);
                }
                key.as_ref().ok().filter(|key| key.column.leads_index).ok_or(Reason::NoIndex)?;
                rows + 1.0
            }
        };
        Ok(values * column.rows_per_value)
    }

    fn key(&mut self, condition: &Condition) -> Option<Key> {
        let values = match &condition.among {
            Among::Operands(operands) => Values::Operands(operands.clone()),
            Among::Column(from) => {
                let (wanted, step) = (self.column(*from)?.1.clone(), self.chosen[from.scan]?.0);
                self.steps[step].feeds_others = true;
                let probed = &mut self.steps[step].probed;
                let column = probed.iter().position(|it| it.number == wanted.number);
                let column = column.unwrap_or(probed.len());
                probed.extend((column == probed.len()).then_some(wanted));
                Values::Probed { step, column }
            }
        };
        let column = self.column(condition.place)?.1.clone();
        Some(Key { column, kind: condition.kind, values, identity: 0 })
    }

    fn add(&mut self, shape: &Shape, scan: usize, mut key: Result<Key, Reason>) {
        let Some(table) = self.tables[scan] else { return };
        let mut probed = Vec::new();
        if let (Ok(key), Identity::Columns(names)) = (&mut key, &table.identity)
            && !names.contains(&key.column.name)
        {
            probed.extend(names.iter().filter_map(|name| table.column(name)).cloned());
            key.identity = probed.len();
        }
        // The log has no system column and no generated one, and those change with any other.
        let name = |&column: &i16| {
            let (_, column) = self.column(Place { scan, column })?;
            (!column.is_generated).then(|| column.name.clone())
        };
        let columns = shape.scans[scan].columns.iter().map(name).collect();
        self.steps.push(Step { table: table.clone(), columns, key, probed, feeds_others: false });
    }
}
