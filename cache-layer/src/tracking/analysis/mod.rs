//! Understanding a statement from the tree that the server made of it. Nothing here does I/O.
//!
//! The server has already resolved names, types, views and row security. The format of its `tree` is
//! not promised, so a `survey` accepts only the nodes that are known. A `walk` then finds the query's
//! `shape`, and the `plan` picks a key for each table.

mod operand;
mod plan;
mod shape;
mod survey;
mod tree;
mod walk;

use std::collections::BTreeSet;
use std::sync::Arc;

pub(super) use self::operand::Operand;
pub(super) use self::plan::{Key, Step, Values};
use self::shape::Among;
use self::survey::{SessionUse, Survey};
use self::tree::{Item, Node};
use super::catalog::{Catalog, Effect, Identity, Table};
use super::key::Oid;
use super::reason::Reason;
use super::tags::{self, Rows};
use crate::core::Tag;
use crate::postgres::Purges;

/// A statement whose shape is known, to see whether this server's trees are read rightly.
pub(super) const TRIAL: &str = include_str!("../sql/trial.sql");

/// What holds for a statement whatever its parameters are.
pub(super) struct Analysis {
    pub(super) steps: Vec<Step>,
    /// All that it names, with its views and the tables that have no step.
    pub(super) tables: Vec<Arc<Table>>,
    /// What it depends on besides the rows of its steps.
    pub(super) tags: Vec<Tag>,
    /// Why it has wider tags, each with the name of the table or function, if any.
    pub(super) widened: Vec<(Reason, String)>,
    pub(super) writes: bool,
    /// If it is a write, the tags of its table that stand for what it changes.
    pub(super) written: Vec<Tag>,
    pub(super) session: SessionUse,
    /// It runs code that its tree does not show, which may read or write anything.
    pub(super) is_opaque: bool,
    /// It cannot have changed the session's role or settings.
    pub(super) keeps_session: bool,
    relations: BTreeSet<Oid>,
    version: u64,
}

impl Analysis {
    /// `None` if the text is no tree, so that not even a write could be told.
    pub(super) fn new(tree: &str, catalog: &Catalog, is_format_known: bool) -> Option<Self> {
        let (tree, mut survey) = (Item::parse(tree)?, Survey::default());
        survey.visit(&tree, catalog);
        let [Item::Node(query)] = tree.list()? else { return None };
        let is_understood = is_format_known && !survey.has_unknown_node;
        let shape = is_understood.then(|| walk::shape_of(query)).flatten();

        let (mut tags, mut widened) = (vec![Purges::EVERYTHING], Vec::new());
        let mut tables = Vec::new();
        for &oid in &survey.relations {
            let Some(table) = catalog.table(oid) else {
                widened.push((Reason::NotATable, String::new()));
                continue;
            };
            tags.push(tags::definition(&table.name));
            tables.push(table.clone());
            widened.extend(table.uncovered.map(|reason| (reason, table.label.clone())));
        }
        let has_views = tables.iter().any(|table| table.is_view);
        let has = |effect| survey.effects.contains(&effect);
        let is_opaque = shape.is_none() || !survey.opaque.is_empty();
        let mut session = survey.session;
        session.any |= is_opaque;
        session.built_in |= session.any || tables.iter().any(|table| table.has_row_security);
        let has_gaps = is_opaque && catalog.has_uncovered() || has(Effect::ReadsUnlogged);
        tags.extend((has_gaps || !widened.is_empty()).then_some(tags::BOUNDED));
        tags.extend(is_opaque.then_some(tags::ANY_WRITE));
        widened.extend(survey.opaque.iter().map(|name| (Reason::Function, name.clone())));
        widened.extend(shape.is_none().then(|| (Reason::NotUnderstood, String::new())));
        widened.extend(has_gaps.then(|| (Reason::MayReadUnlogged, String::new())));
        Some(Self {
            steps: shape.map_or_else(Vec::new, |shape| plan::steps(&shape, catalog, has_views)),
            tables,
            tags,
            widened,
            writes: has(Effect::Writes),
            written: written(query, catalog).unwrap_or_default(),
            session,
            is_opaque,
            keeps_session: !is_opaque && survey.effects.is_empty(),
            version: catalog.version_of(&survey.relations, is_opaque),
            relations: survey.relations,
        })
    }

    pub(super) fn names_a_relation(&self) -> bool {
        !self.relations.is_empty()
    }

    pub(super) fn may_read_temporary(&self) -> bool {
        self.is_opaque || self.tables.len() < self.relations.len()
    }

    /// Whether nothing that it went by has been altered since.
    pub(super) fn holds_in(&self, catalog: &Catalog) -> bool {
        self.version == catalog.version_of(&self.relations, self.is_opaque)
    }
}

fn written(query: &Node<'_>, catalog: &Catalog) -> Option<Vec<Tag>> {
    let target =
        query.list("rtable")?.get(query.parse::<usize>("resultRelation")?.checked_sub(1)?)?;
    let table = catalog.table(target.node()?.parse("relid")?)?;
    let rows = Rows::of(table.oid);
    let targets =
        query.list("targetList")?.iter().filter(|_| matches!(table.identity, Identity::Full));
    let names = targets.filter_map(|target| target.node()?.get("resname")?.word());
    Some(names.map(|name| rows.column(name)).chain([rows.any_change()]).collect())
}

/// Whether the tree of [`TRIAL`] gives the conditions that it should.
pub(super) fn passes_trial(tree: &str) -> bool {
    let conditions = || {
        let tree = Item::parse(tree)?;
        let conditions = walk::shape_of(tree.list()?.first()?.node()?)?.conditions.into_iter();
        Some(Vec::from_iter(conditions.map(|it| (it.place.scan, it.among))))
    };
    let constant = |text: &str| Among::Operands(vec![Operand::Constant(text.into())]);
    conditions().is_some_and(|found| found == [(1, constant("-3")), (0, constant("258"))])
}
