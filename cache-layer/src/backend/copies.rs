//! A node's own copies of the fleet's entries, in a second backend that outlasts its process.
//!
//! A copy keeps the position at which its load began, so the fleet's purge log judges it like any other
//! entry. Trouble with the copies is never the fleet's: it counts as a miss.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Once};
use std::time::Duration;

use tokio::sync::SetOnce;
use tokio::time::timeout;

use super::{Backend, BackendError, Claim, Claimed, Notifier, Position, Record, Urgency};
use crate::core::{Purge, Tag};

pub(crate) struct Copies {
    pub(super) backend: Box<dyn Backend>,
    deadline: Duration,
    is_usable: SetOnce<bool>,
    /// Reads that are past the deadline. While there is one, the copies are skipped.
    late: AtomicUsize,
    warned_of_failure: Once,
    warned_of_delay: Once,
}

impl Copies {
    #[cfg_attr(not(feature = "disk"), allow(dead_code))]
    pub(crate) fn new(backend: Box<dyn Backend>, deadline: Duration) -> Self {
        Self {
            backend,
            deadline,
            is_usable: SetOnce::new(),
            late: AtomicUsize::new(0),
            warned_of_failure: Once::new(),
            warned_of_delay: Once::new(),
        }
    }

    /// Their backend's own log will miss the fleet's purges, and could vouch for old entries if it were
    /// later used alone. So it is given a purge of everything.
    pub(super) async fn open(&self, notifier: &Arc<Notifier>, spare_epoch: u64) {
        let open = async {
            self.backend.connect(notifier).await?;
            self.backend.exchange(Position::default(), &[Purge::hard(Tag::ALL)], spare_epoch).await
        };
        let _ = self.is_usable.set(self.report(open.await).is_some());
    }

    pub(super) async fn read(self: &Arc<Self>, claim: &Claim) -> Option<Claimed> {
        if self.late.load(Relaxed) > 0 {
            return None;
        }
        let (copies, claim) = (self.clone(), Claim { urgency: Urgency::Read, ..*claim });
        let mut read = Box::pin(async move {
            copies.is_usable.wait().await.then_some(())?;
            copies.report(copies.backend.check().await)?;
            copies.report(copies.backend.claim(&claim).await)
        });
        if let Ok(claimed) = timeout(self.deadline, &mut read).await {
            return claimed;
        }
        if self.is_usable.initialized() {
            let name = self.backend.name();
            self.warned_of_delay.call_once(|| {
                tracing::warn!("{name} is slow, and is skipped whenever a read is late");
            });
        }
        self.late.fetch_add(1, Relaxed);
        let late = scopeguard::guard(self.clone(), |it| _ = it.late.fetch_sub(1, Relaxed));
        tokio::spawn(async move {
            read.await;
            drop(late);
        });
        None
    }

    /// The disk writes in the background, so this does not wait.
    pub(super) async fn write(&self, id: u64, records: &[Record]) {
        let Some(first) = records.first() else { return };
        self.report(self.backend.commit(first.slot, id, records).await);
    }

    fn report<T>(&self, result: Result<T, BackendError>) -> Option<T> {
        let warn = |error: &BackendError| {
            self.warned_of_failure.call_once(|| {
                let (name, cause) = (self.backend.name(), error.cause());
                tracing::warn!(cause, "{name} cannot be used, so the node does without it");
            });
        };
        result.inspect_err(warn).ok()
    }
}
