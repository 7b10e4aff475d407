//! What the rest of the cache knows of a follower of a database.

use std::any::Any;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, timeout};

use super::PurgeLog;
use crate::core::{Family, Millis, Purge, Tag, duration};

/// How long a request waits for a follower.
pub(crate) const PATIENCE: Duration = Duration::from_secs(1);

#[cfg_attr(not(all(feature = "sqlx", unix)), allow(dead_code))]
pub(crate) struct FollowerState {
    pub(crate) name: String,
    /// Names the database's log in a client's position. No epoch of a fleet's log is as high.
    pub(crate) log: u64,
    pub(crate) progress: watch::Sender<Progress>,
    /// Someone waits for `progress` to reach the present.
    pub(crate) is_awaited: Notify,
    /// Marks an entry that carries the tags of this follower's families. One without it, from a node
    /// that follows other tables or none, could escape their purges.
    pub(crate) stamp: Tag,
    /// Where the log stood once the families were known.
    since: u64,
    /// As in `progress`, by the cache's clock.
    pub(crate) purged_until: AtomicI64,
    pub(crate) retained_bytes: AtomicU64,
    pub(crate) is_reading: AtomicBool,
    pub(crate) rows: AtomicU64,
    pub(crate) full_purges: AtomicU64,
    pub(crate) faults: AtomicU64,
    /// When this node last read a change to each relation, so that a mismatch can name it.
    pub(crate) changed: Mutex<foldhash::HashMap<u32, Millis>>,
    /// What a feature that is built on the follower keeps for it.
    pub(crate) extension: OnceLock<Arc<dyn Any + Send + Sync>>,
}

/// How far a node has come in the database's log.
#[derive(Clone, Copy, Default)]
pub(crate) struct Progress {
    /// Every commit before this moment has been purged here.
    pub(crate) purged_until: Option<Instant>,
    /// So has every commit up to this position.
    pub(crate) position: u64,
    /// A moment, and a position past every commit before it.
    pub(crate) end: Option<(Instant, u64)>,
    /// Waiting for the purges is of no use at present.
    pub(crate) is_stalled: bool,
    /// Nor is waiting for `end`.
    pub(crate) is_unreachable: bool,
}

#[cfg_attr(not(feature = "postgres"), allow(dead_code))]
impl FollowerState {
    /// Whether every commit so far has been purged here, after a short wait if need be.
    pub(crate) async fn catch_up(&self) -> bool {
        let now = Some(Instant::now());
        let progress = self.wait(PATIENCE, |it| it.purged_until >= now || it.is_stalled).await;
        progress.purged_until >= now
    }

    /// A position past every commit before `moment`, unless the database cannot be asked.
    pub(crate) async fn end_after(&self, moment: Instant) -> Option<u64> {
        let end = |it: &Progress| it.end.filter(|(at, _)| *at >= moment).map(|(_, end)| end);
        end(&self.wait(PATIENCE, |it| end(it).is_some() || it.is_unreachable).await)
    }

    pub(crate) async fn wait(
        &self,
        patience: Duration,
        is_over: impl Fn(&Progress) -> bool,
    ) -> Progress {
        let mut progress = self.progress.subscribe();
        if !is_over(&progress.borrow()) {
            self.is_awaited.notify_one();
            let _ = timeout(patience, progress.wait_for(is_over)).await;
        }
        *progress.borrow()
    }

    pub(crate) fn lag(&self, now: Millis) -> Duration {
        duration(now - self.purged_until.load(Relaxed))
    }
}

impl PurgeLog {
    /// From now on, this node holds only entries that a purge of one of `families` would reach.
    #[cfg_attr(not(feature = "postgres"), allow(dead_code))]
    pub(crate) fn follow(
        &self,
        name: String,
        server: &str,
        stamp: Tag,
        families: Vec<Family>,
        now: Millis,
    ) -> Arc<FollowerState> {
        families.into_iter().for_each(|family| self.families.add(family));
        let follower = Arc::new(FollowerState {
            name,
            log: Tag::derive("log", &[server.as_bytes()]).0 | 1 << 63,
            progress: watch::Sender::default(),
            is_awaited: Notify::new(),
            stamp,
            since: self.head() + 1,
            purged_until: now.into(),
            retained_bytes: 0.into(),
            is_reading: false.into(),
            rows: 0.into(),
            full_purges: 0.into(),
            faults: 0.into(),
            changed: Mutex::default(),
            extension: OnceLock::new(),
        });
        self.followers.write().push(follower.clone());
        // No replica is behind with this one, so it counts as long past.
        self.record(Purge::hard(Tag::ALL), -crate::core::FOREVER);
        follower
    }

    pub(crate) fn followers(&self) -> Vec<Arc<FollowerState>> {
        self.followers.read().clone()
    }

    /// How far this node has purged in the database's log of this name, if it follows that.
    pub(crate) fn position_in(&self, log: u64) -> Option<u64> {
        let followers = self.followers.read();
        followers.iter().filter(|it| it.log == log).map(|it| it.progress.borrow().position).min()
    }

    /// Stamps the tags of a load that began when the log stood at `began`.
    pub(crate) fn stamp(&self, tags: &mut Vec<Tag>, began: u64) {
        for follower in self.followers.read().iter() {
            tags.retain(|&tag| tag != follower.stamp);
            tags.extend((began >= follower.since).then_some(follower.stamp));
        }
    }

    pub(crate) fn is_stamped(&self, tags: &[Tag]) -> bool {
        self.followers.read().iter().all(|follower| tags.contains(&follower.stamp))
    }
}
