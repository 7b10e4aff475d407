//! Reading purges before an answer, for callers who must not see a write undone.
//!
//! A node that cannot read them does not know which entries are old. Such a caller is *behind*: it
//! takes no entry, and shares only a flight that another such caller began after it came. The entries
//! stay for everyone else.

use std::num::NonZeroU64;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU64, AtomicUsize};

use super::Engine;
use crate::backend::{Fleet, Health, Position};
use crate::purge::FollowerState;

tokio::task_local! {
    pub(super) static BEHIND: ();
}

#[derive(Default)]
pub(super) struct Behind {
    callers: AtomicUsize,
    tickets: AtomicU64,
}

impl Engine {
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

    /// The count spares hits the task-local.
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
