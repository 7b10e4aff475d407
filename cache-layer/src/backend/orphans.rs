//! Leases that their loads could not end, because the backend was late or away.
//!
//! Other nodes would wait out their term, so they are ended in the background. That begins at once,
//! on the connection that failed: a claim which is still on its way there is followed by its release.

use std::pin::pin;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::{Backend, BackendError, Record, ReleaseReason, Slot};

/// Past this many, a lease is left to expire.
const CAPACITY: usize = 10_000;

/// How long a hung server is expected to keep what it was sent.
const GIVE_UP_AFTER: Duration = Duration::from_secs(60);

pub(super) struct Orphan {
    pub(super) slot: Slot,
    pub(super) token: u64,
    /// What to commit, if anything.
    pub(super) records: Vec<Record>,
    pub(super) reason: Option<ReleaseReason>,
}

#[derive(Default)]
pub(super) struct Orphans {
    new: Mutex<Vec<Orphan>>,
    added: Notify,
    /// One of them has found the connection broken.
    pub(super) connection_wanted: Notify,
    pub(super) connected: Notify,
}

impl Orphans {
    pub(super) fn add(&self, orphan: Orphan) {
        let mut new = self.new.lock();
        if new.len() < CAPACITY {
            new.push(orphan);
            self.added.notify_one();
        }
    }

    /// Runs until the fleet is closed and none is left.
    pub(super) async fn end_all(&self, backend: &dyn Backend, closed: &CancellationToken) {
        let mut ending = FuturesUnordered::new();
        loop {
            let new = std::mem::take(&mut *self.new.lock());
            let room = CAPACITY - ending.len();
            ending.extend(
                new.into_iter().take(room).map(|it| timeout(GIVE_UP_AFTER, self.end(backend, it))),
            );
            tokio::select! {
                biased;
                () = self.added.notified() => {}
                Some(_) = ending.next() => {}
                () = closed.cancelled(), if ending.is_empty() => return,
            }
        }
    }

    async fn end(&self, backend: &dyn Backend, Orphan { slot, token, records, reason }: Orphan) {
        if !records.is_empty() {
            tokio::select! {
                biased;
                held = backend.commit(slot, token, &records) => if matches!(held, Ok(true)) {
                    return;
                },
                () = self.connected.notified() => {}
            }
        }
        drop(records);
        loop {
            let mut connected = pin!(self.connected.notified());
            tokio::select! {
                biased;
                result = backend.release(slot, token, reason) => {
                    let Err(BackendError::Away(_)) = result else { return };
                    self.connection_wanted.notify_one();
                    connected.as_mut().await;
                }
                // The old connection may be silent for good.
                () = connected.as_mut() => {}
            }
        }
    }
}
