//! The fleet-wide limit. Nodes report their demand at intervals and are told their share, so no load
//! waits for a call.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use super::{Fleet, Report};
use crate::core::Millis;
use crate::guard::Limit;

const INTERVAL: Duration = Duration::from_millis(200);

impl Fleet {
    pub(super) async fn keep_sharing(&self, limit: &Arc<Limit>, ceiling: usize) -> Infallible {
        let Some(budget) = self.config.budget else { return std::future::pending().await };
        loop {
            self.is_ready().await;
            let wanted = limit.take_peak_demand().min(ceiling);
            let share = self.report(limit, budget, wanted, self.config.lease).await;
            // Cut off, a node keeps its last share, and at least one permit so that it still works.
            limit.set_share(share.unwrap_or(limit.usage().permits.max(1)).min(ceiling));
            tokio::time::sleep(INTERVAL).await;
        }
    }

    pub(super) async fn give_up_share(&self, limit: &Arc<Limit>) {
        let Some(budget) = self.config.budget else { return };
        self.report(limit, budget, 0, 0).await;
        limit.set_share(1);
    }

    async fn report(
        &self,
        limit: &Arc<Limit>,
        budget: usize,
        wanted: usize,
        ttl: Millis,
    ) -> Option<usize> {
        let (node, usage) = (self.node, limit.usage());
        let report =
            Report { node, budget, wanted, holding: usage.permits.max(usage.running), ttl };
        self.call(None, self.backend.share(report)).await
    }
}
