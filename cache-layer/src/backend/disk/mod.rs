//! A file as a backend. Only one process uses it, so a lease is always free and nobody needs waking.
//!
//! Entries are written behind the request, and a crash may lose the latest. Purges are durable before
//! they are confirmed. Entries do not expire here: the engine judges each by its age.

mod backlog;
mod budget;
mod entries;
mod file;
mod log;
mod space;
mod store;
mod sweep;

use std::future::ready;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::task::spawn_blocking;

use self::backlog::Backlog;
use self::budget::Budget;
pub(crate) use self::budget::LEAST_BYTES;
use self::entries::Row;
use self::store::Store;
use super::{
    Backend, BackendError, Claim, Claimed, Notifier, Page, Position, Record, ReleaseReason, Reply,
    Slot, Urgency,
};
use crate::core::Purge;

/// How long one call may take. A purge waits for the disk to flush, which a busy one does slowly.
pub(crate) const DEADLINE: Duration = Duration::from_secs(3);

/// Entries gather for this long between transactions, so that a trickle of loads shares its flushes.
const WRITE_PACE: Duration = Duration::from_millis(50);

/// The longest that a purge waits for entries to be written.
const FLUSH_WAIT: Duration = Duration::from_millis(250);

pub(crate) struct Disk {
    shared: Arc<Shared>,
    version: String,
}

struct Shared {
    store: Store,
    budget: Budget,
    backlog: Mutex<Backlog>,
    /// Held from taking a batch until it is written, so that an older row never lands on a newer.
    flushing: Mutex<()>,
    /// The end of the log, unless an exchange may have moved it.
    head: Mutex<Option<Position>>,
}

impl Disk {
    /// `limit` is at least [`LEAST_BYTES`].
    pub(crate) fn new(path: PathBuf, limit: u64, version: &str) -> Self {
        let budget = Budget::of(limit);
        let shared = Shared {
            store: Store::new(path, limit),
            budget,
            backlog: Mutex::new(Backlog::new(budget)),
            flushing: Mutex::new(()),
            head: Mutex::new(None),
        };
        Self { shared: Arc::new(shared), version: version.into() }
    }

    /// Runs `work` off the async threads.
    async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Shared) -> Result<T, BackendError> + Send + 'static,
    ) -> Result<T, BackendError> {
        let shared = self.shared.clone();
        let done = spawn_blocking(move || work(&shared)).await;
        done.unwrap_or_else(|error| Err(BackendError::Away(error.to_string())))
    }
}

impl Shared {
    fn keep_writing(&self) {
        // A fleet's copies do not wait for the file to be verified.
        let _ = self.store.open();
        loop {
            self.flush();
            std::thread::sleep(WRITE_PACE);
            let mut backlog = self.backlog.lock();
            if backlog.is_empty() {
                backlog.has_writer = false;
                return;
            }
        }
    }

    fn close(&self) -> Result<(), BackendError> {
        self.flush();
        self.store.close();
        Ok(())
    }

    fn flush(&self) {
        while self.write_batch() {}
    }

    /// Returns false if there was none. A failure is the store's to report.
    fn write_batch(&self) -> bool {
        let _one_at_a_time = self.flushing.lock();
        let batch = self.backlog.lock().batch();
        if batch.is_empty() {
            return false;
        }
        match self.store.write(|tables| entries::write(tables, &batch, self.budget)) {
            Ok(count) => self.backlog.lock().written(&batch[..count]),
            Err(_) => self.backlog.lock().clear(),
        }
        true
    }

    fn exchange(
        &self,
        from: Position,
        purges: &[Purge],
        spare_epoch: u64,
    ) -> Result<Page, BackendError> {
        let (count, period) = (purges.len() as u64, sweep::period(self.budget.purges));
        // A sweep sees only what is in the file.
        if from.number / period != (from.number + count) / period {
            let began = Instant::now();
            while began.elapsed() < FLUSH_WAIT && self.write_batch() {}
        }
        let now = self.store.now();
        // The first exchange makes the tables of a new file.
        if !purges.is_empty() || from.epoch == 0 {
            self.store.write(|tables| {
                entries::write(tables, &[], self.budget)?;
                log::append(tables, purges, self.budget.purges, spare_epoch, now)?;
                sweep::advance(tables, count, self.budget.purges)
            })?;
        }
        self.store.read(|tables| log::read(tables, from, now))
    }
}

impl Backend for Disk {
    fn name(&self) -> &'static str {
        "the disk store"
    }

    fn is_shared(&self) -> bool {
        false
    }

    /// Nobody else writes the log, so there is nothing to poll for.
    fn connect<'a>(&'a self, _: &'a Arc<Notifier>) -> Reply<'a, bool> {
        // A writer that had yet to start may have gone with an earlier runtime.
        self.shared.backlog.lock().has_writer = false;
        Box::pin(self.run(|shared| shared.store.open().map(|()| true)))
    }

    fn check(&self) -> Reply<'_, ()> {
        Box::pin(ready(self.shared.store.check()))
    }

    fn close(&self) -> BoxFuture<'_, ()> {
        Box::pin(self.run(Shared::close).map(drop))
    }

    fn claim<'a>(&'a self, claim: &'a Claim) -> Reply<'a, Claimed> {
        Box::pin(async move {
            let name = claim.slot.name(None, &self.version);
            let waiting = self.shared.backlog.lock().get(name);
            let row = match waiting {
                _ if claim.urgency.writes() => None,
                Some(row) => Some((Arc::unwrap_or_clone(row), Position::default())),
                None if self.shared.store.is_reopening() => None,
                None => {
                    self.run(move |shared| shared.store.read(|tables| entries::read(tables, name)))
                        .await?
                }
            };
            Ok(match row {
                Some((Row { id, written_at, bytes }, checked))
                    if id != claim.known && !bytes.is_empty() =>
                {
                    Claimed::Entry { id, age: self.shared.store.now() - written_at, bytes, checked }
                }
                _ if claim.urgency == Urgency::Read => Claimed::Ended(ReleaseReason::ALONE),
                _ => Claimed::Lease,
            })
        })
    }

    fn commit<'a>(&'a self, _: Slot, token: u64, records: &'a [Record]) -> Reply<'a, bool> {
        Box::pin(async move {
            self.shared.store.check()?;
            for Record { slot, age, bytes, .. } in records {
                let written_at = self.shared.store.now() - age;
                let row = Row { id: token, written_at, bytes: bytes.clone() };
                self.shared.backlog.lock().push(slot.name(None, &self.version), row);
            }
            if !std::mem::replace(&mut self.shared.backlog.lock().has_writer, true) {
                let shared = self.shared.clone();
                spawn_blocking(move || shared.keep_writing());
            }
            Ok(true)
        })
    }

    fn exchange<'a>(
        &'a self,
        from: Position,
        purges: &'a [Purge],
        spare_epoch: u64,
    ) -> Reply<'a, Page> {
        Box::pin(async move {
            if purges.is_empty() && *self.shared.head.lock() == Some(from) {
                return Ok(Page { epoch: from.epoch, ..Page::default() });
            }
            *self.shared.head.lock() = None;
            let purges = purges.to_vec();
            let page = self.run(move |shared| shared.exchange(from, &purges, spare_epoch)).await?;
            let number = page.purges.last().map_or(from.number, |last| last.number);
            *self.shared.head.lock() =
                (!page.more).then_some(Position { epoch: page.epoch, number });
            Ok(page)
        })
    }

    /// So that the sweep of one transaction rewrites half of the marks at most.
    fn purge_batch(&self) -> usize {
        (sweep::period(self.shared.budget.purges) / 2).min(500) as usize
    }

    fn note_purge(&self) {
        self.shared.store.note_purge();
    }

    fn note_dirty(&self, dirty: bool) {
        self.shared.store.note_dirty(dirty);
    }
}
