//! Memcached as the backend. It has no scripts and no notices, so every change is a read and a
//! compare-and-swap, and the nodes poll.

mod alias;
mod connection;
mod entries;
mod format;
mod head;
mod log;
mod servers;
mod state;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::time::Instant;

use self::entries::Slots;
use self::format::Names;
use self::log::{History, Log};
use self::servers::Servers;
use super::{
    Backend, BackendError, Claim, Claimed, Notifier, Page, Position, Record, ReleaseReason, Reply,
    Slot,
};
use crate::core::{Millis, Purge, duration, millis};

/// Between looks at another node's lease: this part of the time that it has been held, within bounds.
const POLL_SHARE: Millis = 64;
const SHORTEST_POLL: Millis = 4;
const LONGEST_POLL: Millis = 50;

/// A node that waits for many keys spaces its looks by this much, up to the longest poll.
const POLL_SPACING: Duration = Duration::from_micros(500);

pub(crate) struct Memcached {
    servers: Servers,
    names: Names,
    history: Mutex<History>,
    last_poll: Mutex<Instant>,
    has_quorum: AtomicBool,
}

impl Memcached {
    /// A server that takes longer than `deadline` to answer is left out until it answers again.
    pub(crate) fn new(
        addresses: &[String],
        deadline: Duration,
        namespace: &str,
        version: &str,
    ) -> Result<Self, String> {
        let names = Names::new(namespace, version);
        let own_key = format!("{}:{:x}", names.log(), head::random());
        Ok(Self {
            servers: Servers::new(addresses, deadline, own_key)?,
            names,
            has_quorum: true.into(),
            history: Mutex::default(),
            last_poll: Mutex::new(Instant::now()),
        })
    }

    /// All that belongs to one base key is on one server.
    fn call<'a, T, F>(
        &'a self,
        slot: Slot,
        call: impl Fn(Slots<'a>) -> F + Send + 'a,
    ) -> Reply<'a, T>
    where
        T: Send + 'a,
        F: Future<Output = Result<T, BackendError>> + Send + 'a,
    {
        let names = &self.names;
        Box::pin(
            self.servers
                .call(slot.base as u64, move |connection| call(Slots { connection, names })),
        )
    }

    fn next_look(&self, held_for: Millis) -> Millis {
        let (mut last, now) = (self.last_poll.lock(), Instant::now());
        *last = (*last + POLL_SPACING).clamp(now, now + duration(LONGEST_POLL));
        millis(*last - now).max(held_for / POLL_SHARE).clamp(SHORTEST_POLL, LONGEST_POLL)
    }
}

impl Backend for Memcached {
    fn name(&self) -> &'static str {
        "Memcached"
    }

    fn connect<'a>(&'a self, _: &'a Arc<Notifier>) -> Reply<'a, bool> {
        Box::pin(async { self.servers.connect().await.map(|()| false) })
    }

    fn check(&self) -> Reply<'_, ()> {
        Box::pin(self.servers.check())
    }

    fn close(&self) -> BoxFuture<'_, ()> {
        Box::pin(async { self.servers.close() })
    }

    fn claim<'a>(&'a self, claim: &'a Claim) -> Reply<'a, Claimed> {
        self.call(claim.slot, move |slots| {
            slots.claim(claim, move |held_for| self.next_look(held_for))
        })
    }

    fn commit<'a>(&'a self, slot: Slot, token: u64, records: &'a [Record]) -> Reply<'a, bool> {
        self.call(slot, move |slots| slots.commit(slot, token, records))
    }

    fn exchange<'a>(&'a self, from: Position, purges: &'a [Purge], _: u64) -> Reply<'a, Page> {
        let Self { names, history, servers, .. } = self;
        let log =
            Log { names, history, deadline: servers.deadline, connections: servers.with_log() };
        Box::pin(async move {
            let (page, reached) = log.exchange(from, purges).await?;
            let has_quorum = servers.is_quorum(&reached);
            if self.has_quorum.swap(has_quorum, SeqCst) && !has_quorum {
                tracing::warn!(
                    "too few Memcached servers with the purge log answer, so purges may miss other nodes"
                );
            }
            Ok(page)
        })
    }

    fn has_quorum(&self) -> bool {
        self.has_quorum.load(SeqCst)
    }

    fn is_volatile(&self) -> bool {
        true
    }

    fn renew(&self, slot: Slot, token: u64, lease: Millis) -> Reply<'_, bool> {
        self.call(slot, move |slots| slots.renew(slot, token, lease))
    }

    fn release(&self, slot: Slot, token: u64, reason: Option<ReleaseReason>) -> Reply<'_, ()> {
        self.call(slot, move |slots| slots.release(slot, token, reason))
    }

    fn extend(&self, slot: Slot, id: u64, ttl: Millis) -> Reply<'_, ()> {
        self.call(slot, move |slots| slots.extend(slot, id, ttl))
    }

    fn mark_checked(&self, slot: Slot, id: u64, position: Position) -> Reply<'_, ()> {
        self.call(slot, move |slots| slots.mark_checked(slot, id, position))
    }
}
