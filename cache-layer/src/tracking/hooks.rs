//! Running a `before_acquire` hook that was left in the pool's options.
//!
//! Tracking needs that slot, and sqlx neither lends a hook nor says whether there is one. Only a pool
//! can call it. So each connection that is acquired passes through a pool of one, which has the
//! application's options. A connection that leads nowhere keeps its place there meanwhile.

use std::mem::swap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use sqlx::pool::PoolConnection;
use sqlx::postgres::{PgConnectOptions, PgPoolOptions};
use sqlx::{PgConnection, PgPool, Postgres};

use super::relay::PLACEHOLDER;

pub(super) struct Hooks {
    options: PgPoolOptions,
    connect: PgConnectOptions,
    unused: Mutex<Vec<Passage>>,
}

struct Passage {
    pool: PgPool,
    place: PoolConnection<Postgres>,
    /// The pool has closed what it was given, and made another placeholder.
    has_connected: Arc<AtomicBool>,
}

impl Hooks {
    /// `connect` leads to the relay.
    pub(super) fn new(options: PgPoolOptions, connect: PgConnectOptions) -> Self {
        let options = (options.min_connections(0).max_connections(1))
            .max_lifetime(None)
            .idle_timeout(None)
            .after_release(|_, _| Box::pin(async { Ok(true) }));
        Self { options, connect: connect.username(PLACEHOLDER), unused: Mutex::default() }
    }

    /// Pings the connection and runs the hook. Returns whether both have accepted it.
    pub(super) async fn run(&self, connection: &mut PgConnection) -> sqlx::Result<bool> {
        let unused = self.unused.lock().pop();
        let mut passage = match unused {
            Some(passage) => passage,
            None => Box::pin(self.open()).await?,
        };
        swap(connection, &mut passage.place);
        passage.place.return_to_pool().await;
        passage.place = passage.pool.acquire().await?;
        swap(connection, &mut passage.place);
        let is_accepted = !passage.has_connected.swap(false, Relaxed);
        self.unused.lock().push(passage);
        Ok(is_accepted)
    }

    async fn open(&self) -> sqlx::Result<Passage> {
        let has_connected = Arc::<AtomicBool>::default();
        let flag = has_connected.clone();
        let options = self.options.clone().after_connect(move |_, _| {
            flag.store(true, Relaxed);
            Box::pin(async { Ok(()) })
        });
        let pool = options.connect_lazy_with(self.connect.clone());
        let place = pool.acquire().await?;
        has_connected.store(false, Relaxed);
        Ok(Passage { pool, place, has_connected })
    }
}

/// A connection that goes back to its pool spawns a task, and there may be no runtime left.
impl Drop for Hooks {
    fn drop(&mut self) {
        self.unused.get_mut().drain(..).for_each(|passage| drop(passage.place.detach()));
    }
}
