//! The one task that connects to the backend, follows its purge log, and probes it when away.

use std::convert::Infallible;
use std::future::pending;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{OptionFuture, maybe_done};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::deadline::within;
use super::{BackendError, Fleet, Health};
use crate::core::{Purge, PurgeSource, Tag};
use crate::guard::Limit;
use crate::store::Memory;

/// Between probes, checks, and looks at the log in case a notice was lost.
const TICK: Duration = Duration::from_secs(1);

/// Between looks at the log when there are no notices.
const POLL: Duration = Duration::from_millis(100);

/// Notices are answered no more often than this, so a storm of purges costs each node few calls.
const NOTICE_PACE: Duration = Duration::from_millis(10);

/// No request waits for a connection, so it may take longer than a call.
const CONNECT: Duration = Duration::from_secs(2);

impl Fleet {
    /// Runs until `close`. `limit` is resized to this node's share, up to `ceiling`, if the fleet has
    /// a budget. If this is dropped unfinished, as a task is with its runtime, it can be run again.
    pub(crate) async fn run(&self, limit: &Arc<Limit>, ceiling: usize, store: &Memory) {
        let unfinished = scopeguard::guard((), |()| _ = self.set_health(Health::Starting));
        let (copies, locks) = (self.config.copies.as_ref(), self.config.locks.as_ref());
        let opening = OptionFuture::from(copies.map(|it| it.open(&self.notifier, self.node | 1)));
        let mut opening = pin!(maybe_done(opening));
        let mut orphans = pin!(maybe_done(self.orphans.end_all(&*self.backend, &self.closed)));
        tokio::select! {
            biased;
            () = self.closed.cancelled() => {}
            () = self.stay_connected() => {}
            never = self.keep_sharing(limit, ceiling) => match never {},
            Some(never) = OptionFuture::from(locks.map(|it| it.run(&self.notifier))) => match never {},
            never = self.keep_register() => match never {},
            never = self.keep_sweeping(store) => match never {},
            _ = async { tokio::join!(&mut opening, &mut orphans, pending::<()>()) } => {}
        }
        if self.health() == Health::Up && self.own_register().is_some() {
            self.sync_register().await;
        }
        if self.health() != Health::Gone && self.undelivered() > 0 {
            let _ =
                if self.health() == Health::Up { self.flush().await } else { self.join().await };
        }
        if self.health() != Health::Gone {
            let _ = timeout(self.config.deadline, orphans).await;
        }
        self.give_up_share(limit).await;
        if self.set_health(Health::Away) != Health::Gone && self.undelivered() > 0 {
            let (purges, name) = (self.undelivered(), self.backend.name());
            tracing::warn!(purges, "the cache stopped with purges that never reached {name}");
        }
        self.backend.close().await;
        if let Some(copies) = copies {
            opening.await;
            copies.backend.close().await;
        }
        if let Some(locks) = locks {
            locks.close().await;
        }
        scopeguard::ScopeGuard::into_inner(unfinished);
    }

    async fn stay_connected(&self) {
        while self.health() != Health::Gone {
            let error = match self.join().await {
                Ok(()) => self.serve().await,
                Err(error) => Some(error),
            };
            if let Some(error) = error {
                self.note_absence(&error, None);
            }
            // The backend is not trusted again before the next probe, but others wait for these leases.
            let for_orphans = async {
                self.orphans.connection_wanted.notified().await;
                let _ = self.connect().await;
                pending::<()>().await;
            };
            let _ = timeout(TICK, for_orphans).await;
        }
    }

    async fn connect(&self) -> Result<bool, BackendError> {
        let has_notices =
            within(self.connect_deadline(), self.backend.connect(&self.notifier)).await?;
        self.orphans.connected.notify_waiters();
        Ok(has_notices)
    }

    /// Connects, delivers the queue and catches up, all before any entry is trusted.
    async fn join(&self) -> Result<(), BackendError> {
        let has_notices = self.connect().await?;
        let suspect = self.state.lock().suspect;
        if let Some(slot) = suspect {
            within(self.config.deadline, self.backend.renew(slot, 0, 1)).await?;
        }
        // First, since what the log sets off, such as a warm-up, expects the backend to be up at once.
        self.join_register().await;
        self.flush().await?;
        let mut state = self.state.lock();
        (state.has_notices, state.suspect) = (has_notices, None);
        Ok(())
    }

    fn connect_deadline(&self) -> Duration {
        CONNECT.max(self.config.deadline)
    }

    /// Runs while the backend is up. Returns the error, unless a caller has already reported it.
    async fn serve(&self) -> Option<BackendError> {
        if self.set_health(Health::Up) == Health::Away {
            tracing::info!("{} is back", self.backend.name());
        }
        tokio::select! {
            biased;
            () = self.health_other_than(Health::Up) => None,
            Err(error) = self.keep_reading() => Some(error),
            Err(error) = self.keep_checking() => Some(error),
        }
    }

    async fn keep_checking(&self) -> Result<Infallible, BackendError> {
        loop {
            sleep(TICK).await;
            within(self.connect_deadline(), self.backend.check()).await?;
        }
    }

    async fn keep_reading(&self) -> Result<Infallible, BackendError> {
        let interval = if self.state.lock().has_notices { TICK } else { POLL };
        let mut began = Instant::now();
        loop {
            let notice = async {
                sleep_until(began + NOTICE_PACE).await;
                self.notifier.log.notified().await;
            };
            tokio::select! {
                biased;
                () = self.round_wanted.notified() => {}
                () = notice => {}
                () = sleep(interval) => {}
            }
            began = Instant::now();
            let round = std::mem::take(&mut self.state.lock().next_round);
            let result = self.round().await;
            let _ = round.set(result.is_ok() && self.backend.has_quorum());
            result?;
        }
    }

    /// One round, including whatever an interrupted one left unconfirmed.
    async fn flush(&self) -> Result<(), BackendError> {
        self.mirror.lock().resend_unconfirmed();
        self.round().await
    }

    /// Sends what is queued and reads the log to its end.
    async fn round(&self) -> Result<(), BackendError> {
        let size = self.backend.purge_batch();
        let mut batches = self.mirror.lock().send(size);
        loop {
            let batch = batches.pop().unwrap_or_default();
            let (more, lost) = self.exchange(&batch).await?;
            if lost {
                batches.extend(self.mirror.lock().send(size));
                self.emptied.notify_waiters();
            }
            if !more && batches.is_empty() {
                self.mirror.lock().confirm();
                self.count_writes(0);
                return Ok(());
            }
        }
    }

    /// Returns whether more of the log follows, and whether the log had been lost.
    async fn exchange(&self, purges: &[Purge]) -> Result<(bool, bool), BackendError> {
        let from = self.position();
        // Within the 53 bits that a Redis score holds exactly, and never the same as before.
        let spare_epoch =
            ((self.node ^ from.epoch).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 16).max(1);
        let exchange = self.backend.exchange(from, purges, spare_epoch);
        let page = self.answers.within(self.config.deadline, exchange).await?;
        let own = foldhash::HashSet::from_iter(purges);
        let foreign = page.purges.iter().filter(|logged| !own.contains(&logged.purge));
        // Held until the local log has them too. Otherwise a load could note a position that includes
        // a purge, and then read a value that has yet to see it.
        let mut mirror = self.mirror.lock();
        let (purges, lost) = mirror.apply(&page, self.clock.now());
        if !self.backend.is_volatile() {
            // Other nodes may not have read these yet, and would only take their entries for stale.
            lost.iter().flatten().for_each(|&purge| mirror.queue(purge));
        } else if lost.is_some() || (from.epoch == 0 && self.health() == Health::Away) {
            // A node that could not connect at first does not know whether there was an earlier log.
            self.purge_log.record(Purge::hard(Tag::ALL), self.clock.now());
        }
        self.purge_log.counts.add(PurgeSource::Fleet, foreign.count());
        for (purge, at) in purges {
            self.look_for_register(purge);
            self.purge_log.record(purge, at);
        }
        if mirror.take_sweep() {
            self.sweep_wanted.notify_one();
        }
        Ok((page.more, lost.is_some()))
    }
}
