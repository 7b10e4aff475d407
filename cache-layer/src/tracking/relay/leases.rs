//! How the task that takes a connection names itself to the relay.
//!
//! It sends a comment with a number, so that the name stays in order with its statements.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use foldhash::HashMap;
use parking_lot::Mutex;
use sqlx::{AssertSqlSafe, Executor, PgConnection};

use crate::tracking::owner::Owner;

const PREFIX: &str = "-- cache-layer lease ";

#[derive(Default)]
pub(crate) struct Leases {
    next: AtomicU64,
    announced: Mutex<HashMap<u64, Owner>>,
}

impl Leases {
    /// Names the connection's owner, and pings the server. Returns whether the relay heard.
    pub(crate) async fn announce(
        &self,
        owner: Owner,
        connection: &mut PgConnection,
    ) -> sqlx::Result<bool> {
        let number = self.next.fetch_add(1, Relaxed);
        self.announced.lock().insert(number, owner);
        let _withdrawn = scopeguard::guard((), |()| drop(self.announced.lock().remove(&number)));
        connection.execute(AssertSqlSafe(format!("{PREFIX}{number}"))).await?;
        Ok(!self.announced.lock().contains_key(&number))
    }

    pub(super) fn take(&self, sql: &[u8]) -> Option<Owner> {
        let number = str::from_utf8(sql.strip_prefix(PREFIX.as_bytes())?).ok()?.parse().ok()?;
        // It is gone if the task has given up meanwhile.
        Some(self.announced.lock().remove(&number).unwrap_or_default())
    }
}
