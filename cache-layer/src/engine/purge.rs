//! Purging: at once on this node, and through the log on the others.

use std::sync::Arc;

use super::Engine;
use crate::core::{Purge, PurgeSource, Tag};
use crate::purge::{Filter, Owner};

impl Owner for Engine {
    fn sweep_soon(self: Arc<Self>) {
        self.purge_log.sweep_wanted.notify_one();
        self.keep_running(&self.tasks.sweeper, Self::sweep);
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

    /// Whether the second tier, if any, now has this node's purges, and this node all of the others'.
    pub(crate) async fn catch_up(&self) -> bool {
        match &self.fleet {
            Some(fleet) => fleet.catch_up().await,
            None => true,
        }
    }

    /// Whether the second tier, if any, now has the purges that were just made.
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
}
