//! How the task that takes a connection names itself to the relay.
//!
//! It sends a comment with a number, so that the name stays in order with its statements.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};

use foldhash::HashMap;
use futures_util::FutureExt;
use parking_lot::Mutex;
use sqlx::{AssertSqlSafe, Executor, PgConnection};

use crate::core::KeyBuf;
use crate::engine::Engine;
use crate::guard::ActiveCall;
use crate::tracking::owner::Owner;

const PREFIX: &str = "-- cache-layer lease ";

/// One use of a connection, from when it is acquired until it is released.
#[derive(Default)]
pub(super) struct Lease {
    pub(super) owner: Owner,
    /// Its task has task-locals that are a part of every key.
    pub(super) is_keyed: bool,
    /// It was taken by a handler that the cache has called.
    pub(super) is_past_cache: bool,
    is_in_hook: AtomicBool,
}

impl Lease {
    /// Whether its statements are still those of `before_acquire`.
    pub(super) fn is_in_hook(&self) -> bool {
        self.is_in_hook.load(SeqCst)
    }
}

#[derive(Default)]
pub(crate) struct Leases {
    next: AtomicU64,
    announced: Mutex<HashMap<u64, Arc<Lease>>>,
}

/// Kept while the hooks run.
pub(crate) struct Announced<'a> {
    leases: &'a Leases,
    number: u64,
    lease: Arc<Lease>,
}

impl Leases {
    /// A ping must follow. The relay answers both at once, which saves a round trip.
    pub(crate) fn announce(&self, engine: &Engine, connection: &mut PgConnection) -> Announced<'_> {
        let locals = &engine.settings.task_locals;
        let lease = Arc::new(Lease {
            owner: Owner::current(&engine.limit),
            is_keyed: locals.are_keyed() && locals.write_key(&mut KeyBuf::default()),
            is_past_cache: ActiveCall::current().is_some(),
            is_in_hook: true.into(),
        });
        let number = self.next.fetch_add(1, Relaxed);
        self.announced.lock().insert(number, lease.clone());
        // One poll queues it, since an idle connection has nothing to wait for. The ping meets any error.
        let _ = connection.execute(AssertSqlSafe(format!("{PREFIX}{number}"))).now_or_never();
        Announced { leases: self, number, lease }
    }

    pub(super) fn take(&self, sql: &[u8]) -> Option<Arc<Lease>> {
        let number = str::from_utf8(sql.strip_prefix(PREFIX.as_bytes())?).ok()?.parse().ok()?;
        // It is gone if the task has given up meanwhile.
        Some(self.announced.lock().remove(&number).unwrap_or_default())
    }
}

impl Announced<'_> {
    pub(crate) fn was_heard(&self) -> bool {
        !self.leases.announced.lock().contains_key(&self.number)
    }
}

impl Drop for Announced<'_> {
    fn drop(&mut self) {
        self.lease.is_in_hook.store(false, SeqCst);
        self.leases.announced.lock().remove(&self.number);
    }
}
