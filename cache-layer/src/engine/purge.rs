//! Purging: at once on this node, and through the log on the others.

use std::sync::Arc;

use super::Engine;
use crate::backend::Fleet;
use crate::core::{Purge, PurgeSource, Tag};
use crate::purge::{Filter, Owner};

impl Owner for Engine {
    fn sweep_soon(self: Arc<Self>) {
        self.purge_log.sweep_wanted.notify_one();
        if tokio::runtime::Handle::try_current().is_ok() {
            self.keep_running(&self.sweeper, Self::sweep);
        }
    }

    fn resume(self: Arc<Self>) {
        self.start();
    }
}

impl Engine {
    /// Starts the fleet's task, unless it is running. It may have gone with an earlier runtime.
    pub(super) fn start_fleet(self: &Arc<Self>) {
        let Some(duty) = self.fleet.as_ref().and_then(Fleet::take_duty) else { return };
        let engine = self.clone();
        self.supervisor.spawn(async move {
            duty.supervise(&engine.limit, engine.settings.limit.most, &engine.store).await;
        });
    }

    pub(crate) fn purge(self: &Arc<Self>, purge: Purge, source: PurgeSource) {
        self.purge_log.counts.add(source, 1);
        if let Some(fleet) = &self.fleet {
            self.start();
            fleet.queue(purge);
        }
        self.purge_log.record(purge, self.clock.now());
        self.queue_for_hook(purge);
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
