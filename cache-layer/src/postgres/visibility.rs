//! Whether a load that began now would see a commit.
//!
//! The stream has a commit as soon as its record is flushed. Other sessions see it only later, once
//! any synchronous standby has answered, and a replica once it has replayed it. A purge before then
//! would let a load store the old row, with no purge to follow.

use std::time::Duration;

use futures_util::future::try_join_all;
use pgwire_replication::Lsn;
use tokio::time::{Instant, sleep};

use super::config::Config;
use super::error::{FollowError, Result};
use super::slot;
use super::wire::{APPLICATION, Client};

/// The longest pause between two looks at a commit that is not yet visible.
pub(super) const LONGEST_PAUSE: Duration = Duration::from_millis(50);

/// How long a gap's purge is put off for transactions that may be about to end.
const SETTLING: Duration = Duration::from_millis(250);

pub(super) const WOULD_CONFIRM: &str =
    "synchronous_standby_names has `*`, so the follower would confirm commits in a standby's place";

/// Whether a value of `synchronous_standby_names` takes the follower for a standby.
pub(super) fn would_confirm(standby_names: &str) -> bool {
    let mut names = standby_names.split([',', '(', ')', '"', ' ']);
    names.any(|name| name == "*" || name.eq_ignore_ascii_case(APPLICATION))
}

pub(super) struct Servers {
    pub(super) primary: Client,
    replicas: Vec<Client>,
}

/// What a new query would see.
pub(super) struct View {
    /// No transaction from this one on has ended.
    xmax: u32,
    running: Vec<u32>,
    /// How far the slowest replica has replayed.
    replayed: Lsn,
}

impl Servers {
    pub(super) fn new(config: &Config) -> Self {
        let replicas = config.replicas.iter().map(Client::new).collect();
        Self { primary: Client::new(&config.primary), replicas }
    }

    /// It fails if the stream must not be acknowledged.
    pub(super) async fn view(&mut self) -> Result<View> {
        let sql = "SELECT pg_current_snapshot() AS snapshot, \
            current_setting('synchronous_standby_names') AS standby_names";
        let (snapshot, replayed) = tokio::try_join!(
            self.primary.row(sql, &[]),
            try_join_all(self.replicas.iter_mut().map(replayed)),
        )?;
        if would_confirm(snapshot.text("standby_names")) {
            return Err(FollowError::new(WOULD_CONFIRM));
        }
        let replayed = replayed.into_iter().min().unwrap_or(Lsn(u64::MAX));
        View::parse(snapshot.text("snapshot"), replayed).ok_or_else(FollowError::malformed)
    }

    /// The transactions that have written to published tables, and cannot be seen yet.
    pub(super) async fn writers(&mut self, config: &Config) -> Result<Vec<u32>> {
        let rows =
            self.primary.query(include_str!("sql/running.sql"), &[&config.publication]).await?;
        rows.iter().map(|row| row.parse("xid")).collect()
    }

    /// Waits until the replicas have the log as it is now, and briefly for the writers. It returns those
    /// that are left. Each may be open, or have a commit in the log that waits for a standby.
    pub(super) async fn settle(&mut self, config: &Config) -> Result<Vec<u32>> {
        let (mut writers, began) = (self.writers(config).await?, Instant::now());
        let end = slot::flush(&mut self.primary, false).await?;
        loop {
            let view = self.view().await?;
            writers.retain(|&xid| !view.shows(Some(xid), end));
            if view.shows(None, end) && (writers.is_empty() || began.elapsed() > SETTLING) {
                return Ok(writers);
            }
            sleep(LONGEST_PAUSE).await;
        }
    }
}

/// A replica that has been promoted holds nothing back.
async fn replayed(replica: &mut Client) -> Result<Lsn> {
    let sql = "SELECT pg_is_in_recovery() AS is_standby, pg_last_wal_replay_lsn() AS replayed";
    let row = replica.row(sql, &[]).await?;
    if row.is_true("is_standby") { row.parse("replayed") } else { Ok(Lsn(u64::MAX)) }
}

impl View {
    /// Reads `xmin:xmax:xid,xid`. The stream has only the low 32 bits of an id.
    fn parse(snapshot: &str, replayed: Lsn) -> Option<Self> {
        let ids = snapshot.split([':', ',']).skip(1).filter(|id| !id.is_empty());
        let mut ids = ids.map(|id| id.parse::<u64>().ok().map(|id| id as u32));
        Some(Self { xmax: ids.next()??, running: ids.collect::<Option<_>>()?, replayed })
    }

    pub(super) fn shows(&self, xid: Option<u32>, end: Lsn) -> bool {
        let has_ended = |xid: u32| {
            xid.wrapping_sub(self.xmax).cast_signed() < 0 && !self.running.contains(&xid)
        };
        end <= self.replayed && xid.is_none_or(has_ended)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_are_compared_across_their_wraparound() {
        let view = View::parse("4294967290:4294967300:4294967290,4294967299", Lsn(9)).unwrap();
        let shown = [u32::MAX - 6, u32::MAX - 5, u32::MAX, 3, 4, 5]
            .map(|xid| view.shows(Some(xid), Lsn(9)));
        assert_eq!(shown, [true, false, true, false, false, false]);
        assert!(!view.shows(Some(u32::MAX), Lsn(10)));
    }
}
