//! How every node, reading or not, knows how far the purges have come, and what it does when they stop.
//!
//! A node notes the end of the log and its own time. Once the slot has been acknowledged past that
//! position, the fleet has the purges of every earlier commit, and one look at the fleet's log brings
//! them here. No clocks are compared, and nobody has to be told that the reader is gone.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use pgwire_replication::Lsn;
use tokio::time::{Instant, sleep_until, timeout_at};

use super::context::Context;
use super::error::Result;
use super::slot::{self, Announcement, Slot};
use super::wire::{APPLICATION, Client};
use crate::purge::PATIENCE;

/// The first pause before another look at a position that has not been reached. It grows by half.
const FIRST_PAUSE: Duration = Duration::from_millis(2);
const MOST_MARKS: usize = 4096;

pub(super) struct Watcher<'a> {
    context: &'a Context,
    client: Client,
    /// The ends of the log that have yet to be reached, each with a moment before it was read.
    marks: VecDeque<(Instant, Lsn)>,
    log_end: Lsn,
    /// Of the fleet's log, and of the one that it replaced.
    epochs: [u64; 2],
    /// Another fleet has acknowledged changes, whose purges will never come here.
    has_missed: bool,
}

impl<'a> Watcher<'a> {
    pub(super) async fn run(context: &'a Context) -> Infallible {
        let client = Client::new(&context.config.primary);
        let (marks, log_end, epochs) = (VecDeque::new(), Lsn(0), [context.epoch(); 2]);
        let mut watcher = Self { context, client, marks, log_end, epochs, has_missed: false };
        let (mut next_mark, mut pause, mut has_failed) = (Instant::now(), FIRST_PAUSE, false);
        loop {
            let is_idle = watcher.marks.is_empty() || has_failed;
            let next_look = if is_idle { next_mark } else { next_mark.min(Instant::now() + pause) };
            let is_awaited =
                timeout_at(next_look, context.state.is_awaited.notified()).await.is_ok();
            let marks = is_awaited || Instant::now() >= next_mark;
            if marks {
                next_mark = Instant::now() + context.tick();
            }
            let is_new = is_awaited || (marks && is_idle);
            pause = if is_new { FIRST_PAUSE } else { (pause + pause / 2).min(context.tick()) };
            let looked = watcher.look(marks, is_awaited || (marks && !is_idle)).await;
            // One mark is of the last tick, and is given until the next.
            let is_late = |(at, _): &(Instant, Lsn)| at.elapsed() > PATIENCE + context.tick();
            context.state.progress.send_modify(|it| {
                it.is_unreachable = looked.is_err();
                it.is_stalled = looked.is_err() || watcher.marks.front().is_some_and(is_late);
            });
            if let Err(error) = &looked {
                if !has_failed {
                    tracing::warn!(cause = error.cause(), "the follower cannot reach PostgreSQL");
                }
                sleep_until(next_mark).await;
            }
            has_failed = looked.is_err();
        }
    }

    /// It `flushes` only when it must, so that an idle database is not written to.
    async fn look(&mut self, marks: bool, flushes: bool) -> Result<()> {
        let (context, now) = (self.context, Instant::now());
        let name = match *context.announcement.lock() {
            Some(announcement) => announcement.name(),
            None if context.reaches_fleet() => slot::ready_name(&context.config),
            None => APPLICATION.into(),
        };
        self.client.rename(name).await?;
        let flushed =
            if flushes { Some(slot::flush(&mut self.client, false).await?) } else { None };
        if let Some(end) = flushed {
            context.state.progress.send_modify(|it| it.end = Some((now, end.0)));
        }
        let slot = Slot::look(&mut self.client, &context.config).await?;
        if slot.log_end < std::mem::replace(&mut self.log_end, slot.log_end) {
            tracing::warn!("PostgreSQL's log has gone backwards, so all followed tags are purged");
            context.purge_everything();
            context.state.progress.send_modify(|it| it.position = 0);
            self.marks.clear();
        }
        if marks {
            self.marks.truncate(MOST_MARKS);
            self.marks.push_back((now, flushed.unwrap_or(slot.log_end)));
        }
        context.state.retained_bytes.store(slot.retained, Relaxed);
        context.slot.send_replace(slot.clone());

        let is_ours = self.is_ours(slot.reader);
        let reached = self.marks.iter().rposition(|&(_, end)| end <= slot.confirmed);
        let Some(reached) = reached.filter(|_| is_ours) else { return Ok(()) };
        if context.fleet().is_some()
            && !(context.engine.catch_up().await && context.epoch() == self.epochs[0])
        {
            return Ok(());
        }
        if std::mem::take(&mut self.has_missed) {
            context.purge_everything();
        }
        let until = self.marks.drain(..=reached).next_back().map(|(at, _)| at);
        let lag = until.map_or(0, |at| crate::core::millis(at.elapsed()));
        context.state.purged_until.store(context.engine.clock.now() - lag, Relaxed);
        let position = slot.confirmed.0;
        context.state.progress.send_modify(|it| (it.purged_until, it.position) = (until, position));
        Ok(())
    }

    /// Whether the slot's reader purges this node's tags, into the log that this node reads.
    fn is_ours(&mut self, reader: Option<Announcement>) -> bool {
        let (context, epoch) = (self.context, self.context.epoch());
        if epoch != self.epochs[0] {
            // The reader purges everything before it announces a new log.
            (self.epochs, self.has_missed) = ([epoch, self.epochs[0]], false);
        }
        let Some(reader) = reader else { return false };
        let is_foreign =
            reader.stamp != context.state.stamp.0 || !self.epochs.contains(&reader.epoch);
        if is_foreign && context.reaches_fleet() && !std::mem::replace(&mut self.has_missed, true) {
            tracing::warn!(
                slot = context.config.slot,
                "the slot is read for other tables or another fleet: unless this is a rollout, give \
                 each fleet a slot of its own"
            );
        }
        !is_foreign && reader.epoch == epoch
    }
}

/// Doubts all that is followed whenever an entry could otherwise be older than the bound allows.
pub(super) async fn keep_bound(context: &Context) -> Infallible {
    let bound = context.config.max_staleness;
    // A timer fires late on a busy node.
    let allowed = bound - (bound / 5).min(Duration::from_millis(500));
    let (mut progress, mut is_behind) = (context.state.progress.subscribe(), false);
    let mut earliest = context.bound_from;
    loop {
        let due = progress.borrow_and_update().purged_until.map(|until| until + allowed);
        if due.is_some_and(|due| due > Instant::now()) && std::mem::take(&mut is_behind) {
            context.engine.purge_log.doubt(context.state.stamp, Vec::new());
            tracing::info!("the follower has caught up with PostgreSQL");
        }
        let due = due.map_or(earliest, |due| due.max(earliest));
        if Instant::now() >= due || timeout_at(due, progress.changed()).await.is_err() {
            earliest = Instant::now() + allowed;
            context.doubt_everything();
            if !std::mem::replace(&mut is_behind, true) {
                tracing::warn!(
                    "the follower is behind PostgreSQL, so followed entries are fresh for {bound:?} \
                     at most"
                );
            }
        }
    }
}
