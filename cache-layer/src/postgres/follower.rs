//! The handle on a running follower.

use std::fmt;
use std::sync::Arc;

use tokio::time::timeout;

use super::context::Context;
use crate::purge::PATIENCE;
use crate::{Reach, ReadYourWritesLayer};

/// Purges tags as their rows change in PostgreSQL. Made by [`Cache::follow_postgres`](crate::Cache::follow_postgres).
///
/// Clone it freely. It runs until the cache is [shut down](crate::Cache::shutdown) or dropped, whether
/// or not this handle is kept. [`Stats::followers`](crate::Stats::followers) says how it is doing.
#[derive(Clone)]
pub struct Follower(pub(super) Arc<Context>);

impl Follower {
    /// A layer that lets each client read its own writes, on every node and with no line in any handler.
    /// Put it around the whole router, outside every cache layer.
    ///
    /// The response to a request with an unsafe method, such as `POST`, waits as for
    /// [`caught_up`](Self::caught_up). It then gets a `cache-position` cookie and a header of that name,
    /// which say how far the write lies in the log. A node that gets either back catches up first. If it
    /// cannot, that client's requests load afresh, and other clients keep their hits.
    ///
    /// It is [`Cache::read_your_writes`](crate::Cache::read_your_writes) with the cookie, so it covers
    /// the application's own purges, and the cache's other followers, too.
    ///
    /// Where queries are tracked, it also makes a response depend on what middleware and extractors
    /// read for its request. So put it outside those, with no layer between that moves the request to
    /// another task, as tower's `Buffer` does.
    pub fn layer(&self) -> ReadYourWritesLayer {
        ReadYourWritesLayer::new(self.0.engine.clone(), self.0.modes.clone())
            .cookie("cache-position")
    }

    /// Waits until everything that was committed before this call has been purged on this node. It is
    /// for writes outside a request, such as a job's or a test's. Requests have [`layer`](Self::layer).
    ///
    /// Calls at the same time share their queries. It gives up after a second, or at once while the
    /// follower is known to be stalled, and returns [`Reach::Queued`]: the purges are still to come, and
    /// [the bound](crate::FollowerBuilder::max_staleness) holds meanwhile. It purges nothing itself.
    ///
    /// If it [tracks queries](crate::FollowerBuilder::track_queries), that covers changes to the schema.
    pub async fn caught_up(&self) -> Reach {
        let schema = async {
            let Some(source) = self.0.source() else { return true };
            matches!(timeout(PATIENCE, source.refresh()).await, Ok(Ok(())))
        };
        let (rows, schema) = tokio::join!(self.0.engine.catch_up_with(&self.0.state), schema);
        Reach::of(rows && schema)
    }

    #[cfg(all(feature = "sqlx", unix))]
    pub(crate) fn source<T: super::Source>(&self) -> Option<Arc<T>> {
        (self.0.source.get()?.clone() as Arc<dyn std::any::Any + Send + Sync>).downcast().ok()
    }

    #[cfg(all(feature = "sqlx", unix))]
    pub(crate) fn following(&self) -> super::Following {
        self.0.following()
    }
}

impl fmt::Debug for Follower {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Follower").field("slot", &self.0.config.slot).finish_non_exhaustive()
    }
}
