//! What a node knows of its backend, and the deadline on every call to it.
//!
//! After one failure the backend counts as away and is skipped, until a probe has succeeded and the
//! mirror of the purge log has caught up.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::sync::{Notify, SetOnce};
use tokio_util::sync::CancellationToken;

use super::deadline::{Answers, within};
use super::mirror::Mirror;
use super::notifier::Notifier;
use super::orphans::Orphans;
use super::{Backend, BackendError, Copies, LockService, Position, Reply, Slot};
use crate::core::{Clock, Millis, Purge, SECOND};
use crate::purge::PurgeLog;

/// Refusals are logged again only after this long without one.
const REFUSALS_END: Millis = 5 * SECOND;

/// The same for evicted leases.
const EVICTIONS_END: Millis = 60 * SECOND;

/// Long enough for every node to have probed, connected and delivered its queue.
const SETTLING: Millis = 5 * SECOND;

#[derive(Clone)]
pub(crate) struct BackendConfig {
    pub(crate) deadline: Duration,
    pub(crate) lease: Millis,
    pub(crate) backoff: Millis,
    pub(crate) compress_over: Option<usize>,
    pub(crate) copies: Option<Arc<Copies>>,
    /// The most loads at once in the whole fleet.
    pub(crate) budget: Option<usize>,
    pub(crate) locks: Option<Arc<dyn LockService>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Health {
    #[default]
    Starting,
    Up,
    Away,
    /// Only a disk is given up for good. The cache is on its own, and nothing is queued.
    Gone,
}

pub(crate) struct Fleet {
    pub(super) backend: Box<dyn Backend>,
    pub(super) config: BackendConfig,
    pub(super) clock: Clock,
    pub(super) purge_log: Arc<PurgeLog>,
    /// Random, and this node's alone.
    pub(super) node: u64,
    /// A purge enters this before `purge_log`, and an import reads the latter's head before this, so
    /// one of the two always sees the other.
    pub(super) mirror: Mutex<Mirror>,
    /// How many writes are running.
    writes: Mutex<usize>,
    pub(super) notifier: Arc<Notifier>,
    pub(super) state: Mutex<State>,
    health_changed: Notify,
    pub(super) round_wanted: Notify,
    pub(super) sweep_wanted: Notify,
    pub(super) orphans: Orphans,
    pub(super) answers: Answers,
    errors: AtomicU64,
    /// These two show a full server, which still counts as up.
    pub(crate) refusals: AtomicU64,
    pub(crate) lost_leases: AtomicU64,
    pub(super) closed: CancellationToken,
    /// Notified when the backend turns out to have lost its data.
    pub(crate) emptied: Notify,
    pub(super) register: RegisterState,
}

#[derive(Default)]
pub(super) struct State {
    health: Health,
    /// Whether the connection tells the notifier of leases and purges.
    pub(super) has_notices: bool,
    /// Says whether the next exchange with the log to begin succeeded.
    pub(super) next_round: Arc<SetOnce<bool>>,
    /// The slot whose call failed. On a cluster it may be on another shard than the log.
    pub(super) suspect: Option<Slot>,
    refused_at: Option<Millis>,
    returned_at: Option<Millis>,
    evicted_at: Option<Millis>,
}

/// A node's copy of the fleet's register. Copies must come out the same in whatever order they are merged.
pub(crate) trait Register: Send + Sync {
    fn merge(&self, stored: &[u8]);

    /// `None` while it is empty.
    fn encode(&self) -> Option<Vec<u8>>;
}

#[derive(Default)]
pub(super) struct RegisterState {
    pub(super) copy: std::sync::OnceLock<Arc<dyn Register>>,
    /// Held for a whole turn. It is true from before a write until the others have been told of it.
    pub(super) owes_notice: tokio::sync::Mutex<bool>,
    pub(super) wanted: Notify,
}

impl Fleet {
    pub(crate) fn new(
        backend: Box<dyn Backend>,
        config: BackendConfig,
        clock: Clock,
        purge_log: Arc<PurgeLog>,
        node: u64,
    ) -> Self {
        Self {
            backend,
            config,
            clock,
            purge_log,
            node,
            mirror: Mutex::default(),
            writes: Mutex::new(0),
            notifier: Arc::new(Notifier::new()),
            state: Mutex::default(),
            health_changed: Notify::new(),
            round_wanted: Notify::new(),
            sweep_wanted: Notify::new(),
            orphans: Orphans::default(),
            answers: Answers::default(),
            errors: AtomicU64::new(0),
            refusals: AtomicU64::new(0),
            lost_leases: AtomicU64::new(0),
            closed: CancellationToken::new(),
            emptied: Notify::new(),
            register: RegisterState::default(),
        }
    }

    pub(crate) fn health(&self) -> Health {
        self.state.lock().health
    }

    /// Whether purges pass between this node and the others.
    #[cfg(feature = "postgres")]
    pub(crate) fn is_joined(&self) -> bool {
        self.health() == Health::Up && self.backend.has_quorum()
    }

    /// Whether the other nodes have had time since an outage to deliver what they queued in it.
    pub(crate) fn is_settled(&self) -> bool {
        self.state.lock().returned_at.is_none_or(|at| self.clock.now() - at > SETTLING)
    }

    /// `None` without a lock service.
    pub(crate) fn has_locks(&self) -> Option<bool> {
        self.config.locks.as_ref().map(|locks| locks.is_up())
    }

    pub(crate) fn errors(&self) -> u64 {
        self.errors.load(Relaxed)
    }

    pub(crate) fn undelivered(&self) -> usize {
        self.mirror.lock().undelivered()
    }

    pub(crate) fn position(&self) -> Position {
        self.mirror.lock().position()
    }

    /// Whether other processes use the backend too.
    pub(crate) fn is_shared(&self) -> bool {
        self.backend.is_shared()
    }

    pub(crate) fn has_read(&self, position: Position) -> bool {
        self.mirror.lock().has_read(position) && self.backend.has_quorum()
    }

    /// A position past every purge that this node has made, if they can be delivered.
    pub(crate) async fn delivered_position(&self) -> Option<Position> {
        let is_delivered = self.undelivered() == 0 && self.backend.has_quorum();
        (is_delivered || self.catch_up().await).then(|| self.position())
    }

    /// Queues a purge for the log. `catch_up` delivers it.
    pub(crate) fn queue(&self, purge: Purge) {
        self.backend.note_purge();
        if self.health() != Health::Gone {
            self.mirror.lock().queue(purge);
            self.round_wanted.notify_one();
        }
        if let Some(copies) = &self.config.copies {
            copies.backend.note_purge();
            self.count_writes(0);
        }
    }

    /// Counts a write in or out, and tells the backend whether a crash now could fall between a write
    /// and its purges. A write is counted out after it has queued them.
    pub(crate) fn count_writes(&self, change: isize) {
        let mut writes = self.writes.lock();
        *writes = writes.saturating_add_signed(change);
        let dirty = *writes > 0 || self.undelivered() > 0;
        self.backend.note_dirty(dirty);
        self.config.copies.iter().for_each(|copies| copies.backend.note_dirty(dirty));
    }

    /// Delivers what is queued and reads the log to its end, in an exchange that begins after this
    /// call and is shared with other callers. Returns whether that happened. The exchange may have to wait
    /// for one that is running, so this takes up to two deadlines.
    pub(crate) async fn catch_up(&self) -> bool {
        let (round, deadlines) = {
            let state = self.state.lock();
            match state.health {
                Health::Starting => (state.next_round.clone(), 1),
                Health::Up => (state.next_round.clone(), 2),
                Health::Away => return false,
                Health::Gone => return true,
            }
        };
        self.round_wanted.notify_one();
        let ended = Box::pin(async { Ok(*round.wait().await) });
        within(self.config.deadline.saturating_mul(deadlines), ended).await.unwrap_or(false)
    }

    /// The same after so many purges, with a deadline for each call that they take.
    pub(crate) async fn deliver(&self, purges: usize) -> bool {
        for _ in 0..purges.div_ceil(self.backend.purge_batch()) {
            if self.catch_up().await {
                return true;
            }
        }
        purges == 0
    }

    /// Whether the backend is up. At the start it waits for the first connection, so that a new node
    /// fills from the backend and not from the origin.
    pub(super) async fn is_ready(&self) -> bool {
        if self.health() == Health::Starting {
            let started = Box::pin(self.health_other_than(Health::Starting).map(Ok));
            let _ = within(self.config.deadline, started).await;
        }
        self.health() == Health::Up
    }

    pub(super) async fn health_other_than(&self, health: Health) {
        loop {
            let changed = self.health_changed.notified();
            if self.health() != health {
                return;
            }
            changed.await;
        }
    }

    /// Makes one call if the backend is up. `None` tells the caller to manage without.
    pub(super) async fn call<T>(&self, slot: Option<Slot>, reply: Reply<'_, T>) -> Option<T> {
        if self.health() != Health::Up {
            return None;
        }
        match self.answers.within(self.config.deadline, reply).await {
            Ok(answer) => return Some(answer),
            Err(BackendError::Refused(cause)) => self.note_refusal(&cause),
            Err(error) => self.note_absence(&error, slot),
        }
        None
    }

    fn note_refusal(&self, cause: &str) {
        self.errors.fetch_add(1, Relaxed);
        self.refusals.fetch_add(1, Relaxed);
        let earlier = self.state.lock().refused_at.replace(self.clock.now());
        if earlier.is_none() {
            tracing::warn!(
                cause,
                "{} refuses writes, so each process loads for itself",
                self.backend.name()
            );
        }
    }

    /// A lease that was good at `held_at` has vanished within its term.
    pub(super) fn note_eviction(&self, held_at: Millis) {
        let (mut state, now) = (self.state.lock(), self.clock.now());
        // An outage in between explains it, and has been logged.
        if state.returned_at.is_some_and(|at| at > held_at) {
            return;
        }
        self.lost_leases.fetch_add(1, Relaxed);
        let earlier = state.evicted_at.replace(now);
        drop(state);
        if earlier.is_none_or(|at| now - at > EVICTIONS_END) {
            tracing::warn!(
                "{} lost a lease, so a key may be loaded twice: if it is evicting, give it more memory",
                self.backend.name()
            );
        }
    }

    pub(super) fn note_write(&self) {
        let is_over = |at: &mut Millis| self.clock.now() - *at > REFUSALS_END;
        let ended = self.state.lock().refused_at.take_if(is_over);
        if ended.is_some() {
            tracing::info!("{} takes writes again", self.backend.name());
        }
    }

    pub(super) fn note_absence(&self, error: &BackendError, slot: Option<Slot>) {
        self.errors.fetch_add(1, Relaxed);
        if slot.is_some() {
            self.state.lock().suspect = slot;
        }
        let (name, cause) = (self.backend.name(), error.cause());
        if let BackendError::Gone(_) = error {
            if self.set_health(Health::Gone) != Health::Gone {
                tracing::warn!(cause, "{name} cannot be used, so the cache carries on in memory");
            }
        } else if matches!(self.set_health(Health::Away), Health::Starting | Health::Up) {
            tracing::warn!(%cause, "{name} is away, so each process caches for itself until it returns");
        }
    }

    /// Returns the health before.
    pub(super) fn set_health(&self, health: Health) -> Health {
        let mut state = self.state.lock();
        let before = state.health;
        if before != Health::Gone && before != health {
            state.health = health;
            if before == Health::Away {
                state.returned_at = Some(self.clock.now());
            }
            if health != Health::Up {
                let _ = std::mem::take(&mut state.next_round).set(health == Health::Gone);
                self.notifier.notify_every_lease();
            }
            self.health_changed.notify_waiters();
        }
        before
    }

    /// Ends the supervisor, which delivers what is queued first.
    pub(crate) fn close(&self) {
        self.closed.cancel();
    }
}
