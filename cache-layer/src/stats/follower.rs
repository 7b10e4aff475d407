//! How a follower of PostgreSQL is doing.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use serde::Serialize;

use crate::engine::Engine;

/// The state of one [follower](crate::Cache::follow_postgres), as this node sees it.
#[derive(Clone, Debug, Serialize)]
pub struct FollowerStats {
    slot: String,
    lag_seconds: f64,
    retained_bytes: u64,
    reading: bool,
    rows: u64,
    full_purges: u64,
    faults: u64,
}

impl FollowerStats {
    pub(super) fn all(engine: &Engine) -> Vec<Self> {
        let all = engine.purge_log.followers().into_iter().map(|it| Self {
            slot: it.name.clone(),
            lag_seconds: it.lag(engine.clock.now()).as_secs_f64(),
            retained_bytes: it.retained_bytes.load(Relaxed),
            reading: it.is_reading.load(Relaxed),
            rows: it.rows.load(Relaxed),
            full_purges: it.full_purges.load(Relaxed),
            faults: it.faults.load(Relaxed),
        });
        all.collect()
    }

    /// The [name](crate::FollowerBuilder::slot) that its slot was given.
    pub fn slot(&self) -> &str {
        &self.slot
    }

    /// Every commit older than this is known to have been purged on this node. A node looks once a
    /// second, so up to a second is normal.
    pub fn lag(&self) -> Duration {
        Duration::from_secs_f64(self.lag_seconds)
    }

    /// How much log the slot keeps on the database's disk.
    pub fn retained_bytes(&self) -> u64 {
        self.retained_bytes
    }

    /// Whether this is the node that reads the slot.
    pub fn is_reading(&self) -> bool {
        self.reading
    }

    /// The changed rows of followed tables that this node has read and purged.
    pub fn rows(&self) -> u64 {
        self.rows
    }

    /// How often this node has purged every tag that fits a template, in place of single tags.
    pub fn full_purges(&self) -> u64 {
        self.full_purges
    }

    /// The faults that have arisen in the tables since the start, such as a dropped column. Only the
    /// reading node knows them, and logs each with the SQL that mends it.
    pub fn faults(&self) -> u64 {
        self.faults
    }
}
