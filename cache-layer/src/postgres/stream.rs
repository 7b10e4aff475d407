//! Reading the slot: receive a transaction, wait until it is visible, purge, and acknowledge it.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;
use pgwire_replication::Lsn;
use pgwire_replication::protocol::ReplicationCopyData;
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore, mpsc, watch};
use tokio::time::{Instant, sleep_until, timeout, timeout_at};

use super::catalog::{self, Catalog};
use super::context::Context;
use super::decoder::{Decoder, FeedsByRelation, Transaction};
use super::error::{FollowError, Result};
use super::purges::Purges;
use super::visibility::{LONGEST_PAUSE, Servers};
use super::wire::pgoutput::Message;
use super::wire::{Receiver, Sender};

/// The stream is not read while this many purges wait. A transaction counts as a few more.
const MOST_WAITING: usize = 200_000;
const TRANSACTION_WEIGHT: usize = 10;

/// From the start of one round to the next, so that a busy database is asked once for many commits.
const PACE: Duration = Duration::from_millis(1);

/// The same while there is nothing to purge, and the log only moves on.
const IDLE_PACE: Duration = Duration::from_millis(5);

/// After this many rows of one transaction, more are expected, and reading them cheaply comes first.
const MANY_ROWS: u64 = 10_000;

const HEARTBEAT: Duration = Duration::from_secs(1);

pub(super) struct Stream<'a> {
    context: &'a Context,
    decoder: Mutex<Decoder>,
    queue: mpsc::UnboundedSender<Queued>,
    room: Arc<Semaphore>,
    has_purges: Notify,
    /// All that came before this position has reached the fleet.
    delivered: watch::Sender<Lsn>,
}

pub(super) struct Queued {
    transaction: Transaction,
    cause: Cause,
    _room: Option<OwnedSemaphorePermit>,
}

enum Cause {
    Stream,
    /// Its position says nothing of the stream's progress.
    Catalog,
    /// Its transaction may be open for hours, so the acknowledgement does not wait for it.
    Gap {
        _until_delivered: Arc<()>,
    },
}

impl<'a> Stream<'a> {
    pub(super) fn new(context: &'a Context, from: Lsn) -> (Self, mpsc::UnboundedReceiver<Queued>) {
        let (queue, queued) = mpsc::unbounded_channel();
        let (room, delivered) = (Semaphore::new(MOST_WAITING).into(), watch::Sender::new(from));
        let (decoder, has_purges) = Default::default();
        (Self { context, decoder, queue, room, has_purges, delivered }, queued)
    }

    pub(super) fn set_catalog(&self, catalog: &Catalog) {
        self.decoder.lock().widening.clone_from(&catalog.widening);
        self.set_relations(catalog.relations.clone());
    }

    fn set_relations(&self, followed: FeedsByRelation) {
        let relations = &mut self.decoder.lock().relations;
        relations.retain(|_, feeds| feeds.is_empty());
        relations.extend(followed);
    }

    /// Purges once the replicas have reached `end`.
    pub(super) async fn purge_at(&self, end: Lsn, purges: Purges) {
        self.enqueue(Transaction { end, purges, ..Transaction::default() }, Cause::Catalog).await;
    }

    /// Purges everything once this transaction has ended, and drops `pending` when the fleet has that.
    pub(super) async fn purge_everything_after(&self, xid: u32, pending: Arc<()>) {
        let purges = self.context.everything();
        let transaction = Transaction { xid: Some(xid), purges, ..Transaction::default() };
        self.enqueue(transaction, Cause::Gap { _until_delivered: pending }).await;
    }

    async fn enqueue(&self, transaction: Transaction, cause: Cause) {
        let weight = (TRANSACTION_WEIGHT + transaction.purges.len()).min(MOST_WAITING);
        let _room = self.room.clone().acquire_many_owned(weight as u32).await.ok();
        if !transaction.is_empty() {
            self.has_purges.notify_one();
        }
        let _ = self.queue.send(Queued { transaction, cause, _room });
    }

    pub(super) async fn receive(&self, mut receiver: Receiver) -> Result<Infallible> {
        let mut rows = 0;
        loop {
            let next = if rows < MANY_ROWS {
                receiver.next().await
            } else {
                receiver.next_of_many().await
            };
            let ended = match next? {
                ReplicationCopyData::XLogData { data, .. } => {
                    let mut decoder = self.decoder.lock();
                    let message = Message::decode(&data, decoder.is_in_block());
                    let message = message.ok_or_else(FollowError::malformed)?;
                    if let Message::Change { relation, .. } = message {
                        let now = self.context.engine.clock.now();
                        self.context.state.changed.lock().insert(relation, now);
                        rows += 1;
                    } else {
                        rows = 0;
                    }
                    decoder.take(message, &self.context.config.feeds, self.context.source())
                }
                // The log has moved on without a change to these tables.
                ReplicationCopyData::KeepAlive { wal_end: end, .. } => {
                    let is_idle = self.decoder.lock().is_between_transactions();
                    is_idle.then(|| Transaction { end, ..Transaction::default() })
                }
            };
            if let Some(transaction) = ended {
                self.enqueue(transaction, Cause::Stream).await;
            }
            tokio::task::consume_budget().await;
        }
    }

    /// A commit that is held up does not hold up the purges of later ones, only the acknowledgement.
    pub(super) async fn purge(
        &self,
        mut queue: mpsc::UnboundedReceiver<Queued>,
        mut servers: Servers,
    ) -> Result<Infallible> {
        let (mut received, mut pause) = (*self.delivered.borrow(), PACE);
        // Each with the position before it.
        let (mut arrived, mut waiting) = (Vec::new(), Vec::<(Lsn, Queued)>::new());
        loop {
            let patience = if waiting.is_empty() { Duration::MAX } else { pause };
            let _ = timeout(patience, queue.recv_many(&mut arrived, usize::MAX)).await;
            let (began, is_new) = (Instant::now(), !arrived.is_empty());
            for queued in arrived.drain(..) {
                let (before, transaction) = (received, &queued.transaction);
                if let Cause::Stream = queued.cause {
                    received = received.max(transaction.end);
                }
                if !transaction.is_empty() {
                    waiting.push((before, queued));
                }
            }
            let mut pace = IDLE_PACE;
            // Nothing is acknowledged without a view, which shows that it would confirm no commit.
            if !waiting.is_empty() || received > *self.delivered.borrow() {
                let view = servers.view().await?;
                let visible = waiting
                    .extract_if(.., |(_, it)| view.shows(it.transaction.xid, it.transaction.end));
                let (visible, _causes): (Vec<_>, Vec<_>) =
                    visible.map(|(_, queued)| (queued.transaction, queued.cause)).unzip();
                if !visible.is_empty() {
                    self.purge_visible(visible, &mut servers).await?;
                    (pace, pause) = (PACE, PACE);
                }
            }
            pause = if waiting.is_empty() { PACE } else { (pause * 2).min(LONGEST_PAUSE) };
            let held = waiting.iter().find(|(_, it)| !matches!(it.cause, Cause::Gap { .. }));
            if held.is_some() {
                (pace, pause) = (PACE, if is_new { PACE } else { pause });
            }
            let position = held.map_or(received, |(before, _)| *before);
            self.delivered.send_if_modified(|known| std::mem::replace(known, position) != position);
            sleep_until(began + PACE).await;
            let _ = timeout_at(began + pace, self.has_purges.notified()).await;
        }
    }

    async fn purge_visible(&self, visible: Vec<Transaction>, servers: &mut Servers) -> Result<()> {
        let (context, mut all) = (self.context, Transaction::default());
        for transaction in visible {
            all.purges.merge(transaction.purges);
            all.unknown.extend(transaction.unknown);
            all.rows += transaction.rows;
        }
        if !all.unknown.is_empty() {
            self.set_relations(catalog::relations(&mut servers.primary, &context.config).await?);
            let relations = &mut self.decoder.lock().relations;
            for oid in all.unknown {
                let feeds = relations.entry(oid).or_default();
                feeds
                    .iter()
                    .for_each(|&index| all.purges.add_whole(context.config.feeds[index].whole));
            }
        }
        if let Some(source) = context.source() {
            source.confirm(&mut all.purges).await?;
        }
        let purges = context.purge(all.purges);
        context.state.rows.fetch_add(all.rows, Relaxed);
        context.deliver(purges).await;
        Ok(())
    }

    pub(super) async fn acknowledge(&self, mut sender: Sender) -> Result<Infallible> {
        let (mut delivered, mut beat) = (self.delivered.subscribe(), Instant::now());
        let mut acknowledged = *delivered.borrow();
        loop {
            let _ = timeout_at(beat, delivered.changed()).await;
            let position = *delivered.borrow_and_update();
            if std::mem::replace(&mut acknowledged, position) != position {
                sender.acknowledge(position).await?;
            }
            if Instant::now() >= beat {
                beat = Instant::now() + HEARTBEAT;
                sender.ping(position).await?;
            }
        }
    }
}
