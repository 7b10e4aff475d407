//! Keeps entries in the backend usable when the log forgets the purges made since their loads.
//!
//! Such an entry could not be judged, and would count as purged. But a node that holds it in memory
//! has followed every purge, so it marks the shared copy as checked.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::task::yield_now;
use tokio::time::sleep;

use super::{Fleet, Health, Slot};
use crate::core::{Content, Key, Millis};
use crate::store::Memory;

/// So many entries are marked at a time, with a pause between.
const CHUNK: usize = 64;
const PAUSE: Duration = Duration::from_millis(10);

/// So many are looked at before the exchanges with the log, which requests wait for, get a turn.
const BATCH: usize = 1024;

/// Keys and ids, by whether their entries are pinned and by the magnitude of their popularity.
type Ranked = BTreeMap<(bool, Option<u32>), Vec<(Key, u64)>>;

impl Fleet {
    pub(super) async fn keep_sweeping(&self, store: &Memory) -> Infallible {
        if !self.is_shared() {
            return std::future::pending().await;
        }
        let mut previous = self.clock.now();
        loop {
            self.sweep_wanted.notified().await;
            let (position, now) = (self.position(), self.clock.now());
            let clean = self.clean(store, now - std::mem::replace(&mut previous, now)).await;
            for rank in clean.into_values().rev() {
                for chunk in rank.chunks(CHUNK) {
                    let mark = |(key, id): &(Key, u64)| {
                        let slot = Slot::of(key);
                        self.call(Some(slot), self.backend.mark_checked(slot, *id, position))
                    };
                    while join_all(chunk.iter().map(mark)).await.contains(&None)
                        && self.health() == Health::Away
                    {
                        self.health_other_than(Health::Away).await;
                    }
                    sleep(PAUSE).await;
                }
            }
        }
    }

    /// The entries worth marking. One that lives much less than the `interval` between sweeps ends
    /// before the log has forgotten anything of its time.
    async fn clean(&self, store: &Memory, interval: Millis) -> Ranked {
        let (mut ranked, now) = (Ranked::new(), self.clock.now());
        for (index, entry) in store.iter().enumerate() {
            if matches!(entry.content, Content::Value(_))
                && entry.life.total() > (now - entry.loaded_at).max(interval / 2)
                && self.purge_log.keeps(&entry)
                && !entry.is_due()
            {
                let rank = (entry.life.is_pinned(), entry.popularity().checked_ilog2());
                ranked.entry(rank).or_default().push((entry.key.clone(), entry.id));
            }
            if index % BATCH == BATCH - 1 {
                yield_now().await;
            }
        }
        ranked
    }
}
