//! Purging: at once on this node, and through the log on the others.

use std::sync::Arc;

use super::Engine;
use crate::ledger::Filter;
use crate::model::{Purge, Tag};

impl Engine {
    pub(crate) fn purge(self: &Arc<Self>, purge: Purge) {
        if let Some(fleet) = &self.fleet {
            self.start();
            fleet.queue(purge);
        }
        self.ledger.record(purge, self.clock.now());
    }

    /// Whether the second tier, if any, now has this node's purges, and this node all of the others'.
    pub(crate) async fn catch_up(&self) -> bool {
        match &self.fleet {
            Some(fleet) => fleet.catch_up().await,
            None => true,
        }
    }

    /// Whether an id surely does not exist. Another node may have just added it, so a refusal is
    /// confirmed against the log.
    pub(crate) async fn is_unknown(&self, filter: &Filter, id: Tag) -> bool {
        filter.refuses(id)
            && self.catch_up().await
            && self.fleet.as_ref().is_none_or(|fleet| fleet.is_settled())
            && filter.refuses(id)
    }
}
