//! What the server and its tables are like, and whether they can be followed.

use super::config::Config;
use super::decoder::{FeedsByRelation, Widening};
use super::error::{FollowError, Result};
use super::table::{self, Publication, Table, fault};
use super::visibility::WOULD_CONFIRM;
use super::wire::{Client, Row};

const TREE: &str = concat!(include_str!("sql/tree.sql"), "SELECT oid FROM tree");
const TABLE: &str = concat!(include_str!("sql/tree.sql"), include_str!("sql/table.sql"));
const PUBLISHED: &str = concat!(include_str!("sql/published.sql"), include_str!("sql/table.sql"));

pub(super) struct Catalog {
    /// With any of these, the stream must not be read.
    pub(super) faults: Vec<String>,
    pub(super) tables: Vec<Table>,
    pub(super) relations: FeedsByRelation,
    /// By the index of the feed.
    pub(super) widening: Vec<Widening>,
    /// Why some feeds purge more than the rows' own tags.
    pub(super) notes: Vec<String>,
    pub(super) server_version: u32,
    /// Whether the server limits the log that a slot keeps.
    pub(super) is_capped: bool,
    pub(super) role: String,
}

impl Catalog {
    pub(super) async fn read(client: &mut Client, config: &Config) -> Result<Self> {
        let server = client
            .row(include_str!("sql/server.sql"), &[&config.publication, &config.slot])
            .await?;
        let server_version = server.parse("version")?;
        if server_version < 130_000 {
            return Err(FollowError::new("the server must be of version 13 or later"));
        }
        let publication = Publication {
            quoted: server.text("publication"),
            exists: !server.text("publishes_all").is_empty(),
        };
        let mut catalog = Self {
            faults: server_faults(&server, &config.slot)?,
            tables: Vec::new(),
            relations: FeedsByRelation::default(),
            widening: vec![Widening::Never; config.feeds.len()],
            notes: Vec::new(),
            server_version,
            is_capped: server.is_true("is_capped"),
            role: server.text("role").into(),
        };
        for (name, feeds) in config.tables() {
            let columns = feeds.iter().flat_map(|&index| config.feeds[index].template.names());
            let columns = Vec::from_iter(columns).join(" ");
            let members = (client.query(TABLE, &[name, &config.publication, &columns]).await)
                .map_err(|error| error.context(format!("in the table {name}")))?;
            for member in &members {
                catalog.relations.entry(member.parse("oid")?).or_default().extend(&feeds);
            }
            for &index in &feeds {
                let (widening, why) = table::widening(&config.feeds[index], &members);
                catalog.widening[index] = widening;
                catalog.notes.extend(why);
            }
            catalog.tables.push(Table::new(name, feeds, &members, &publication));
        }
        let Publication { quoted, exists } = publication;
        if !exists {
            let mut names =
                Vec::from_iter(catalog.tables.iter().filter_map(|it| it.publishable.clone()));
            if config.tracks {
                let keyed = client.query(include_str!("sql/keyed.sql"), &[]).await?;
                names = keyed.iter().map(|row| row.text("name").into()).collect();
            }
            let tables = if names.is_empty() { "" } else { " FOR TABLE " };
            let sql = format!("CREATE PUBLICATION {quoted}{tables}{}", names.join(", "));
            catalog.faults.push(fault(format!("there is no publication {quoted}"), sql));
        } else if !server.is_true("publishes_all") {
            let all = "insert, update, delete, truncate";
            let sql = format!("ALTER PUBLICATION {quoted} SET (publish = '{all}')");
            catalog.faults.push(fault("the publication leaves out some kinds of change", sql));
        }
        Ok(catalog)
    }

    pub(super) fn table_faults(&self) -> impl Iterator<Item = &String> {
        self.tables.iter().flat_map(|table| &table.faults)
    }
}

/// Which relations are followed, without the checks, which may wait for a table's lock.
pub(super) async fn relations(client: &mut Client, config: &Config) -> Result<FeedsByRelation> {
    let mut relations = FeedsByRelation::default();
    for (name, feeds) in config.tables() {
        for member in client.query(TREE, &[name]).await? {
            relations.entry(member.parse("oid")?).or_default().extend(&feeds);
        }
    }
    Ok(relations)
}

/// The tables of the publication whose writes fail because they are in it.
pub(super) async fn broken(client: &mut Client, config: &Config) -> Result<Vec<String>> {
    let members = client.query(PUBLISHED, &["", &config.publication, ""]).await?;
    Ok(members.iter().filter_map(table::identity_fault).collect())
}

pub(super) fn refuse(faults: &[String]) -> Result<()> {
    if faults.is_empty() { Ok(()) } else { Err(FollowError::new(faults.join("\n"))) }
}

fn server_faults(server: &Row, slot: &str) -> Result<Vec<String>> {
    const RESTART: &str = " -- and restart the server";
    let mut faults = Vec::new();
    if server.is_true("is_standby") {
        faults
            .push("the server is a standby: follow the primary, and name this as a replica".into());
    }
    if server.text("wal_level") != "logical" {
        let what = format!("wal_level is {}", server.text("wal_level"));
        faults.push(fault(what, "ALTER SYSTEM SET wal_level = logical") + RESTART);
    }
    if super::visibility::would_confirm(server.text("standby_names")) {
        let sql =
            "ALTER SYSTEM SET synchronous_standby_names = 'NAME, NAME'; SELECT pg_reload_conf()";
        faults.push(fault(WOULD_CONFIRM, sql) + " -- with your standbys' names");
    }
    if server.text("slot_fits") == "f" {
        faults.push(format!("the slot {slot} serves another database or plugin: name another"));
    }
    let (most, taken) = (server.parse::<u32>("most_slots")?, server.parse::<u32>("other_slots")?);
    if taken >= most {
        let sql = format!("ALTER SYSTEM SET max_replication_slots = {}", most + 10);
        faults.push(fault("no replication slot is free", sql) + RESTART);
    }
    Ok(faults)
}
