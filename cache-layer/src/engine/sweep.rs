//! Checking every entry against the purge log before that forgets anything, and freeing those that can
//! no longer be served, so that they do not wait to be evicted.

use std::sync::Arc;
use std::time::Duration;

use tokio::task::yield_now;
use tokio::time::timeout;

use super::Engine;
use crate::core::{Content, Entry, Millis, SECOND};

const BETWEEN_SWEEPS: Duration = Duration::from_secs(30);

/// With a pause after each batch, a sweep takes about a hundredth of a core however large the store.
const BATCH: usize = 1024;
const BETWEEN_BATCHES: Duration = Duration::from_millis(20);

/// How long an entry outlives its last window. Its successor takes over its count of hits.
const KEEP: Millis = 60 * SECOND;

/// The same for an entry that the origin can renew without sending it again.
const KEEP_TO_REVALIDATE: Millis = 3600 * SECOND;

impl Engine {
    /// Sweeps until the store is empty.
    pub(super) async fn sweep(self: Arc<Self>) {
        loop {
            // A log that is filling up is swept for at once, with only a yield after each batch.
            let is_wanted =
                async |wait| timeout(wait, self.purge_log.sweep_wanted.notified()).await.is_ok();
            let mut hurries = is_wanted(BETWEEN_SWEEPS).await;
            let (head, mut now) = (self.purge_log.head(), self.clock.now());
            for (index, (key, entry)) in self.store.iter().enumerate() {
                if let Content::Varies(..) = entry.content {
                    self.store.remove_if_no_variants(&key);
                } else if !self.purge_log.keeps(&entry) || is_useless(&entry, now) {
                    self.store.remove_entry(&key, &entry);
                }
                if index % BATCH == BATCH - 1 {
                    if hurries {
                        yield_now().await;
                    } else if is_wanted(BETWEEN_BATCHES).await {
                        // This sweep began too early for the purges that are new.
                        self.purge_log.sweep_wanted.notify_one();
                        hurries = true;
                    }
                    now = self.clock.now();
                }
            }
            self.purge_log.swept(head);
            if self.store.len() == 0 {
                return;
            }
        }
    }
}

fn is_useless(entry: &Entry, now: Millis) -> bool {
    let past_its_end = now - entry.loaded_at - entry.life.total().max(0);
    match &entry.content {
        _ if past_its_end < KEEP => false,
        Content::Value(value) if value.can_be_revalidated() => past_its_end >= KEEP_TO_REVALIDATE,
        _ => true,
    }
}
