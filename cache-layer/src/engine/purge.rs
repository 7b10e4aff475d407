//! Purging, at once on this node and through the log on the others, and reading the others' purges.
//!
//! A node that cannot read them does not know which entries are old. A caller who must not see a write
//! undone is then *behind*: it takes no entry, and shares only a flight that another such caller began
//! after it came. The entries stay for everyone else.

use std::num::NonZeroU64;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU64, AtomicUsize};

use super::Engine;
use crate::backend::{Fleet, Health, Position};
use crate::core::{Moment, Purge, PurgeSource, Tag};
use crate::purge::{Filter, FollowerState, Owner};

tokio::task_local! {
    pub(super) static BEHIND: ();
}

#[derive(Default)]
pub(super) struct Behind {
    callers: AtomicUsize,
    tickets: AtomicU64,
}

impl Owner for Engine {
    fn sweep_soon(self: Arc<Self>) {
        self.purge_log.sweep_wanted.notify_one();
        self.keep_sweeping();
    }

    fn resume(self: Arc<Self>) {
        self.start();
    }
}

impl Engine {
    pub(crate) fn purge(self: &Arc<Self>, purge: Purge, source: PurgeSource) {
        self.start();
        self.purge_log.counts.add(source, 1);
        if let Some(fleet) = &self.fleet {
            fleet.queue(purge);
        }
        self.purge_log.record(purge, self.clock.now());
        self.announce(purge, source);
    }

    /// Tells the observers of a purge. Called alone, it reaches a CDN and leaves the entries as they are.
    pub(crate) fn announce(&self, purge: Purge, source: PurgeSource) {
        self.observers.iter().for_each(|observer| observer.purged(purge, source));
    }

    /// Whether the backend, if any, now has this node's purges, and this node all of the others'.
    pub(crate) async fn catch_up(&self) -> bool {
        match &self.fleet {
            Some(fleet) => fleet.catch_up().await,
            None => true,
        }
    }

    /// Whether the backend, if any, now has the purges that were just made.
    pub(crate) async fn deliver(&self, purges: usize) -> bool {
        match &self.fleet {
            Some(fleet) => fleet.deliver(purges).await,
            None => true,
        }
    }

    /// Whether an id surely does not exist. Another node may have just added it, so a refusal is
    /// confirmed against the log.
    pub(crate) async fn is_unknown(&self, filter: &Filter, id: Tag) -> bool {
        filter.refuses(id)
            && !self.is_behind()
            && self.catch_up().await
            && self.fleet.as_ref().is_none_or(|fleet| fleet.is_settled())
            && filter.refuses(id)
    }

    pub(crate) fn moment(&self) -> Moment {
        let Position { epoch, number } =
            self.fleet.as_ref().map(|it| it.position()).unwrap_or_default();
        Moment {
            purge_log: self.purge_log.head(),
            at: self.clock.now(),
            fleet_log: (epoch, number),
        }
    }

    /// The fleet, if it has other nodes.
    pub(crate) fn shared_fleet(&self) -> Option<&Fleet> {
        self.fleet.as_deref().filter(|fleet| fleet.is_shared())
    }

    /// Whether this node now has every purge that the fleet's log had when this was called.
    pub(crate) async fn check_purges(self: &Arc<Self>) -> bool {
        let Some(fleet) = self.shared_fleet() else { return true };
        self.start();
        fleet.catch_up().await
    }

    /// Whether this node now has the purges of all that the database had committed when this was called.
    pub(crate) async fn catch_up_with(&self, follower: &FollowerState) -> bool {
        self.shared_fleet().is_none_or(|fleet| fleet.health() != Health::Away)
            && follower.catch_up().await
    }

    /// Whether this node has every purge up to `position`, of the fleet's log or of a database's.
    pub(crate) fn has_read(&self, position: Position) -> bool {
        match self.purge_log.position_in(position.epoch) {
            Some(reached) => position.number <= reached,
            None => self.shared_fleet().is_none_or(|fleet| fleet.has_read(position)),
        }
    }

    /// Runs `work`, and the loads that it starts, as a caller who is behind.
    pub(crate) async fn while_behind<T>(&self, work: impl Future<Output = T>) -> T {
        self.behind.callers.fetch_add(1, Relaxed);
        let _counted = scopeguard::guard((), |()| _ = self.behind.callers.fetch_sub(1, Relaxed));
        BEHIND.scope((), work).await
    }

    /// Whether the caller may have missed a purge. While nobody has, a hit reads no task-local.
    #[inline]
    pub(crate) fn is_behind(&self) -> bool {
        self.behind.callers.load(Relaxed) > 0 && BEHIND.try_with(|()| ()).is_ok()
    }

    /// Puts callers who are behind, and the flights that they begin, in order.
    #[cold]
    pub(crate) fn ticket(&self) -> Option<NonZeroU64> {
        NonZeroU64::new(self.behind.tickets.fetch_add(1, SeqCst) + 1)
    }
}
