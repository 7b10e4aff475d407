//! The replication slot, and the end of the log that it is measured against.

use std::time::Duration;

use pgwire_replication::Lsn;
use postgres_protocol::escape::escape_identifier;
use tokio::time::timeout;

use super::config::Config;
use super::error::{FollowError, Result};
use super::wire::{APPLICATION, Client, Connection, Receiver, Sender};

/// Making a slot waits for the transactions that are running.
const CREATION: Duration = Duration::from_secs(600);

/// A reader that has said nothing for this long loses the slot to another.
const SENDER_TIMEOUT: &str = "5s";

#[derive(Clone, Default)]
pub(super) struct Slot {
    pub(super) log_end: Lsn,
    pub(super) is_there: bool,
    /// The server has removed log that it needed.
    pub(super) is_lost: bool,
    pub(super) is_held: bool,
    pub(super) confirmed: Lsn,
    /// What its holder has announced, once that has made up for any gap.
    pub(super) reader: Option<Announcement>,
    /// A node that has its fleet could take it over.
    pub(super) is_wanted: bool,
    /// The bytes of log that have yet to be acknowledged, and those that it keeps on the server's disk.
    pub(super) unread: u64,
    pub(super) retained: u64,
}

/// What a reader tells the other nodes, in the name of one of its connections. The stream's own cannot be
/// renamed while it runs.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Announcement {
    /// Stands for the tags that it purges.
    pub(super) stamp: u64,
    /// Of the fleet's log that they go to.
    pub(super) epoch: u64,
    /// Of the server's process that holds the slot.
    pub(super) pid: u32,
}

impl Announcement {
    pub(super) fn name(self) -> String {
        format!("{APPLICATION} reads {:x} {:x} {}", self.stamp, self.epoch, self.pid)
    }

    fn parse(name: &str) -> Option<Self> {
        let [_, _, stamp, epoch, pid] = Vec::from_iter(name.split(' '))[..] else { return None };
        let hex = |text| u64::from_str_radix(text, 16).ok();
        Some(Self { stamp: hex(stamp)?, epoch: hex(epoch)?, pid: pid.parse().ok()? })
    }
}

/// The name of a connection whose node could take the slot over.
pub(super) fn ready_name(config: &Config) -> String {
    format!("{APPLICATION} for {}", config.slot)
}

impl Slot {
    pub(super) async fn look(client: &mut Client, config: &Config) -> Result<Self> {
        let row =
            client.row(include_str!("sql/slot.sql"), &[&config.slot, &ready_name(config)]).await?;
        Ok(Self {
            log_end: row.parse("log_end")?,
            is_there: row.is_true("is_there"),
            is_lost: row.is_true("is_lost"),
            is_held: row.is_true("active"),
            confirmed: row.parse("confirmed").unwrap_or_default(),
            reader: Announcement::parse(row.text("reader")),
            is_wanted: row.is_true("is_wanted"),
            unread: row.parse("unread")?,
            retained: row.parse("retained")?,
        })
    }
}

/// What a replication connection has reached.
pub(super) struct Session {
    pub(super) pid: u32,
    /// The same for a primary and its standbys.
    pub(super) server: String,
    /// Differs from an earlier session's if the server may have lost commits in between.
    pub(super) history: String,
}

impl Session {
    pub(super) async fn of(connection: &mut Connection) -> Result<Self> {
        let system = connection.query("IDENTIFY_SYSTEM", &[]).await?.pop().unwrap_or_default();
        let row =
            connection.query(include_str!("sql/history.sql"), &[]).await?.pop().unwrap_or_default();
        let server = system.text("systemid");
        let history = [server, system.text("timeline"), row.text("started"), row.text("recovered")];
        Ok(Self { pid: row.parse("pid")?, server: server.into(), history: history.join(" ") })
    }
}

pub(super) async fn connect(config: &Config) -> Result<Connection> {
    let settings = [
        ("replication", "database"),
        ("wal_sender_timeout", SENDER_TIMEOUT),
        ("statement_timeout", "0"),
        // A half-made slot keeps the log, and its server does not notice that the node has gone.
        ("lock_timeout", "10min"),
        // Or two floats could print alike, and a change between them go unseen.
        ("extra_float_digits", "3"),
    ];
    Connection::open(&config.primary, &settings).await
}

/// A position past every commit so far, which the stream and the replicas are about to reach. It writes
/// to the log only if it must, or is told to.
pub(super) async fn flush(client: &mut Client, writes: bool) -> Result<Lsn> {
    client.row(include_str!("sql/flush.sql"), &[&writes.to_string()]).await?.parse("position")
}

pub(super) async fn create(stream: &mut Connection, name: &str, is_temporary: bool) -> Result<()> {
    let temporary = if is_temporary { "TEMPORARY" } else { "" };
    let command = format!(
        r#"CREATE_REPLICATION_SLOT "{name}" {temporary} LOGICAL pgoutput NOEXPORT_SNAPSHOT"#
    );
    let late = |_| FollowError::new("the slot cannot be made until a long transaction ends");
    timeout(CREATION, stream.query(&command, &[])).await.map_err(late)?.map(drop)
}

pub(super) async fn remove(client: &mut Client, name: &str) -> Result<()> {
    client.query("SELECT pg_drop_replication_slot($1)", &[name]).await.map(drop)
}

/// Streams from where the slot was last acknowledged.
pub(super) async fn read(
    stream: Connection,
    config: &Config,
    server_version: u32,
) -> Result<(Receiver, Sender)> {
    let publication = escape_identifier(&config.publication).replace('\'', "''");
    // Sent only at its commit, a huge transaction would hold up every later one for all its length.
    let version = if server_version < 140_000 { "'1'" } else { "'2', streaming 'on'" };
    let options = format!("proto_version {version}, publication_names '{publication}'");
    let command = format!(r#"START_REPLICATION SLOT "{}" LOGICAL 0/0 ({options})"#, config.slot);
    let late = |_| FollowError::new("the stream did not start");
    timeout(Duration::from_secs(30), stream.replicate(&command)).await.map_err(late)?
}

/// Whether reading on from the same position would fail in the same way: the slot was invalidated,
/// its log is gone, the publication did not exist then, or a row is not valid text.
pub(super) fn cannot_replay(error: &FollowError) -> bool {
    matches!(error.code(), "55000" | "58P01" | "42704" | "22021" | "22P05")
}
