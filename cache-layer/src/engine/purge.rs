//! Purging, at once on this node and through the log on the others, and reading the others' purges.

use std::sync::Arc;

use super::Engine;
use crate::backend::{Fleet, Health};
use crate::core::{Moment, Position, Purge, PurgeSource};
use crate::purge::{FollowerState, Owner};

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

    pub(crate) fn moment(&self) -> Moment {
        let fleet_log = self.fleet.as_ref().map(|it| it.position()).unwrap_or_default();
        Moment { purge_log: self.purge_log.head(), at: self.clock.now(), fleet_log }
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
}
