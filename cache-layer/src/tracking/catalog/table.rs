//! What the log can tell of a table, together with its partitions and the tables that inherit from it.

use foldhash::HashMap;
use serde::Deserialize;
use xxhash_rust::xxh3::xxh3_64;

use crate::tracking::key::{Kind, Oid};
use crate::tracking::reason::Reason;

/// How many rows are taken to share a value, until the table has been analysed.
const USUAL_ROWS: f64 = 10.0;

pub(crate) struct Table {
    pub(crate) oid: Oid,
    /// Without its schema.
    pub(crate) name: String,
    /// As a person would write it.
    pub(crate) label: String,
    /// As SQL that means it under any `search_path`.
    pub(crate) quoted: String,
    pub(crate) version: u64,
    pub(crate) is_view: bool,
    pub(crate) has_row_security: bool,
    /// Why some of its changes are not in the stream.
    pub(crate) uncovered: Option<Reason>,
    pub(crate) identity: Identity,
    /// `REPLICA IDENTITY FULL` would not make its updates fail.
    pub(crate) may_be_full: bool,
    pub(crate) columns: Vec<Column>,
    /// The tables through which its rows can be read: itself, and its ancestors.
    pub(crate) read_through: Vec<Oid>,
}

/// What the stream has of a row as it was before a change.
pub(crate) enum Identity {
    Full,
    /// Of those that can name rows.
    Columns(Vec<String>),
}

#[derive(Clone)]
pub(crate) struct Column {
    pub(crate) number: i16,
    pub(crate) name: String,
    pub(crate) kind: Option<Kind>,
    /// Changes are purged by its values. So is each column of an index or of a foreign key.
    pub(crate) is_key: bool,
    pub(crate) leads_index: bool,
    pub(crate) is_generated: bool,
    pub(crate) rows_per_value: f64,
}

/// A relation by itself, as `schema.sql` describes it.
#[derive(Deserialize)]
pub(super) struct Relation {
    pub(super) oid: Oid,
    name: String,
    label: String,
    quoted: String,
    version: String,
    kind: char,
    is_permanent: bool,
    is_partition: bool,
    has_row_security: bool,
    is_full: bool,
    pub(super) parents: Vec<Oid>,
    is_listed: bool,
    is_filtered: bool,
    has_column_list: bool,
    columns: Vec<Attribute>,
}

#[derive(Deserialize)]
struct Attribute {
    number: i16,
    name: String,
    r#type: Oid,
    collation: Oid,
    is_generated: bool,
    is_key: bool,
    leads_index: bool,
    is_identity: bool,
    rows_per_value: Option<f64>,
}

/// All relations, and what it takes to make tables of them.
pub(super) struct Relations<'a> {
    pub(super) by_oid: HashMap<Oid, &'a Relation>,
    pub(super) children: HashMap<Oid, Vec<Oid>>,
    pub(super) domains: HashMap<Oid, Oid>,
    pub(super) inexact_collations: &'a [Oid],
    /// The stream names a partition's changes by its published ancestor.
    pub(super) via_root: bool,
}

impl Table {
    pub(crate) fn is_covered(&self) -> bool {
        self.uncovered.is_none()
    }

    pub(crate) fn column(&self, name: &str) -> Option<&Column> {
        self.columns.iter().find(|column| column.name == name)
    }
}

impl<'a> Relations<'a> {
    pub(super) fn table(&self, relation: &'a Relation) -> Table {
        let members = self.reach(relation, |it| self.children.get(&it.oid).map_or(&[], |it| it));
        let lineage = self.lineage(relation);
        let columns = Vec::from_iter(relation.columns.iter().map(|it| self.column(it)));
        let versions = members.iter().chain(&lineage[1..]).map(|it| xxh3_64(it.version.as_bytes()));
        let forbids_full =
            |it: &&Relation| it.has_column_list || it.columns.iter().any(|it| it.is_generated);
        Table {
            oid: relation.oid,
            name: relation.name.clone(),
            label: relation.label.clone(),
            quoted: relation.quoted.clone(),
            version: versions.fold(0, u64::wrapping_add),
            is_view: relation.kind == 'v',
            has_row_security: relation.has_row_security,
            uncovered: self.uncovered(relation, &members),
            identity: self.identity(&members, &columns),
            may_be_full: !members.iter().chain(&lineage).any(forbids_full),
            columns,
            read_through: lineage.iter().map(|it| it.oid).collect(),
        }
    }

    /// The relation itself, and then its ancestors.
    fn lineage(&self, relation: &'a Relation) -> Vec<&'a Relation> {
        self.reach(relation, |it| &it.parents)
    }

    fn reach<'s>(
        &'s self,
        from: &'a Relation,
        next: impl Fn(&'a Relation) -> &'s [Oid],
    ) -> Vec<&'a Relation> {
        let (mut found, mut at) = (vec![from], 0);
        while let Some(&relation) = found.get(at) {
            found.extend(next(relation).iter().filter_map(|oid| self.by_oid.get(oid)));
            at += 1;
        }
        found
    }

    fn uncovered(&self, relation: &'a Relation, members: &[&'a Relation]) -> Option<Reason> {
        // A partition is published with its ancestors, but a table that merely inherits is not.
        let with_ancestors =
            |it: &'a Relation| if it.is_partition { self.lineage(it) } else { vec![it] };
        if self.via_root && with_ancestors(relation)[1..].iter().any(|it| it.is_listed) {
            return Some(Reason::ViaRoot);
        }
        members.iter().find_map(|member| match (member.kind, with_ancestors(member)) {
            ('v' | 'p', _) => None,
            (kind, _) if kind != 'r' || !member.is_permanent => Some(Reason::NotLogged),
            (_, lineage) if lineage.iter().any(|it| it.is_filtered) => Some(Reason::Filtered),
            (_, lineage) => lineage.iter().all(|it| !it.is_listed).then_some(Reason::Unpublished),
        })
    }

    fn identity(&self, members: &[&Relation], columns: &[Column]) -> Identity {
        if members.iter().all(|it| it.is_full || it.kind == 'p' && !self.via_root) {
            return Identity::Full;
        }
        let keyed = Vec::from_iter(members.iter().filter(|it| it.kind == 'r' && !it.is_full));
        let has = |member: &Relation, name: &str| {
            member.columns.iter().any(|it| it.is_identity && it.name == name)
        };
        let is_common = |name| !keyed.is_empty() && keyed.iter().all(|member| has(member, name));
        let common = columns.iter().filter(|it| it.kind.is_some() && !it.is_generated);
        Identity::Columns(
            common.filter(|it| is_common(&it.name)).map(|it| it.name.clone()).collect(),
        )
    }

    fn column(&self, attribute: &Attribute) -> Column {
        let types = std::iter::successors(Some(&attribute.r#type), |it| self.domains.get(it));
        let is_exact = !self.inexact_collations.contains(&attribute.collation);
        let kind = types.last().and_then(|&base| Kind::of_type(base)).filter(|_| is_exact);
        Column {
            number: attribute.number,
            name: attribute.name.clone(),
            kind,
            is_key: attribute.is_key && kind.is_some() && !attribute.is_generated,
            leads_index: attribute.leads_index,
            is_generated: attribute.is_generated,
            rows_per_value: attribute.rows_per_value.unwrap_or(USUAL_ROWS).max(1.0),
        }
    }
}
