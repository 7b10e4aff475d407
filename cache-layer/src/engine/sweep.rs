//! The one pass over memory. It checks every entry against the purge log before that forgets anything,
//! frees those that can no longer be served, and keeps pinned ones in the backend.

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

const BETWEEN_RENEWALS: Millis = 3600 * SECOND;

/// Sweeps until the store is empty.
pub(super) async fn run(engine: Arc<Engine>) {
    let Engine { store, purge_log, clock, .. } = &*engine;
    let is_wanted = async |wait| timeout(wait, purge_log.sweep_wanted.notified()).await.is_ok();
    let mut renewed_at = clock.now();
    loop {
        // A log that is filling up is swept for at once, with only a yield after each batch.
        let mut hurries = is_wanted(BETWEEN_SWEEPS).await;
        let (head, mut now, mut pinned) = (purge_log.head(), clock.now(), Vec::new());
        let renews = engine.fleet.as_ref().filter(|_| now - renewed_at >= BETWEEN_RENEWALS);
        for (index, entry) in store.iter().enumerate() {
            if !purge_log.keeps(&entry) || is_useless(&entry, now) {
                store.remove(&entry);
            } else if renews.is_some() && entry.life.is_pinned() {
                pinned.extend(entry.key.is_variant().then(|| entry.marker()));
                pinned.push(entry);
            }
            if index % BATCH == BATCH - 1 {
                if hurries {
                    yield_now().await;
                } else if is_wanted(BETWEEN_BATCHES).await {
                    // This sweep began too early for the purges that are new.
                    purge_log.sweep_wanted.notify_one();
                    hurries = true;
                }
                now = clock.now();
            }
        }
        purge_log.swept(head);
        if let Some(fleet) = renews.cloned() {
            renewed_at = now;
            engine.spawn_background(async move {
                for entry in pinned {
                    fleet.extend(&entry).await;
                }
            });
        }
        if store.len() == 0 {
            return;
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
