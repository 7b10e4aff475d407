//! The database's schema at one moment.

mod functions;
mod table;

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::HashMap;
use serde::Deserialize;
use xxhash_rust::xxh3::xxh3_64;

pub(super) use self::functions::Effect;
use self::functions::{Function, Functions};
pub(super) use self::table::{Column, Identity, Table};
use self::table::{Relation, Relations};
use super::key::Oid;
use super::tags;
use crate::core::Tag;
use crate::postgres::{Client, FollowError, Purges};

const VERSION: &str =
    concat!(include_str!("../sql/parts.sql"), "SELECT sum(version) AS version FROM versions");
const SCHEMA: &str = concat!(include_str!("../sql/parts.sql"), include_str!("../sql/schema.sql"));

pub(super) struct Catalog {
    pub(super) version: u64,
    /// That of functions, types, roles and the publication, which concern every statement.
    shared_version: u64,
    /// A standby that has replayed the log this far has this schema.
    pub(super) position: u64,
    pub(super) functions: Functions,
    /// The settings that the application's functions name, each with whether that is to set it.
    pub(super) settings: Vec<(String, bool)>,
    tables: HashMap<Oid, Arc<Table>>,
    /// Of all the relations that have a name.
    versions: HashMap<String, u64>,
    inexact_collations: Vec<Oid>,
}

#[derive(Deserialize)]
struct Schema {
    version: Option<String>,
    shared_version: Option<String>,
    position: u64,
    via_root: bool,
    inexact_collations: Vec<Oid>,
    domains: Vec<(Oid, Oid)>,
    operators: Vec<(Oid, Oid)>,
    settings: Vec<(String, bool)>,
    functions: Vec<Function>,
    relations: Vec<Relation>,
}

impl Catalog {
    pub(super) async fn read_version(
        client: &mut Client,
        publication: &str,
    ) -> Result<u64, FollowError> {
        Ok(xxh3_64(client.row(VERSION, &[publication]).await?.text("version").as_bytes()))
    }

    pub(super) async fn read(
        client: &mut Client,
        publication: &str,
        pure: &[String],
    ) -> Result<Self, FollowError> {
        let row = client.row(SCHEMA, &[publication]).await?;
        let schema: Schema = serde_json::from_str(row.text("schema")).map_err(FollowError::new)?;
        let mut relations = Relations {
            by_oid: schema.relations.iter().map(|it| (it.oid, it)).collect(),
            children: HashMap::default(),
            domains: HashMap::from_iter(schema.domains),
            inexact_collations: &schema.inexact_collations,
            via_root: schema.via_root,
        };
        for relation in &schema.relations {
            for &parent in &relation.parents {
                relations.children.entry(parent).or_default().push(relation.oid);
            }
        }
        let tables = schema.relations.iter().map(|it| (it.oid, Arc::new(relations.table(it))));
        let (tables, mut versions) = (HashMap::from_iter(tables), HashMap::<_, u64>::default());
        for table in tables.values() {
            let version = versions.entry(table.name.clone()).or_default();
            *version = version.wrapping_add(table.version);
        }
        let hash = |version: Option<String>| xxh3_64(version.unwrap_or_default().as_bytes());
        Ok(Self {
            version: hash(schema.version),
            shared_version: hash(schema.shared_version),
            position: schema.position,
            functions: Functions::new(schema.functions, schema.operators, pure),
            settings: schema.settings,
            tables,
            versions,
            inexact_collations: schema.inexact_collations,
        })
    }

    /// It may be a view.
    pub(super) fn table(&self, oid: Oid) -> Option<&Arc<Table>> {
        self.tables.get(&oid)
    }

    pub(super) fn tables(&self) -> impl Iterator<Item = &Arc<Table>> {
        self.tables.values()
    }

    /// A partition that is published as its root does not count: its changes are in the stream.
    pub(super) fn has_uncovered(&self) -> bool {
        self.tables().any(|it| it.uncovered.is_some_and(|it| it != super::reason::Reason::ViaRoot))
    }

    pub(super) fn is_deterministic(&self, collation: Oid) -> bool {
        !self.inexact_collations.contains(&collation)
    }

    /// Differs once a statement that names these relations may mean something else.
    pub(super) fn version_of(&self, relations: &BTreeSet<Oid>, reads_any: bool) -> u64 {
        let names = relations.iter().filter_map(|oid| self.versions.get(&self.table(*oid)?.name));
        let shared = if reads_any { self.version } else { self.shared_version };
        names.fold(shared, |sum, &version| sum.wrapping_add(version))
    }

    /// What ends the entries that `earlier` may have made wrong.
    pub(super) fn altered_since(&self, earlier: &Self) -> Vec<Tag> {
        if self.shared_version != earlier.shared_version {
            return vec![Purges::EVERYTHING];
        }
        let names = BTreeSet::from_iter(self.versions.keys().chain(earlier.versions.keys()));
        let altered =
            names.into_iter().filter(|&it| self.versions.get(it) != earlier.versions.get(it));
        altered.map(|name| tags::definition(name)).chain([tags::ANY_WRITE]).collect()
    }
}
