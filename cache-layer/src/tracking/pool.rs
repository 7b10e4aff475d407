//! Making a plain `PgPool` whose connections lead through the relay.

use futures_util::future::BoxFuture;
use sqlx::pool::PoolConnectionMetadata;
use sqlx::postgres::{PgConnectOptions, PgPoolOptions, PgSslMode};
use sqlx::{ConnectOptions, Connection, Error, Executor, PgConnection, PgPool, Row};
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::charge::deferred;
use super::hooks::Hooks;
use super::reason::Reason;
use super::relay::{Relay, Shared};
use super::tracker::Tracker;
use crate::Follower;
use crate::core::{Purge, PurgeSource, Tag};
use crate::postgres::{Address, Client, Following};

const DATABASE: &str = include_str!("sql/database.sql");
const SETTINGS: &str = "SELECT current_setting(unnest($1::text[]), true)";

type Hook = dyn for<'c> Fn(&'c mut PgConnection, PoolConnectionMetadata) -> BoxFuture<'c, sqlx::Result<bool>>
    + Send
    + Sync;

/// A pool that connects when it is awaited. Made by [`Follower::pool`].
#[must_use = "it connects only when it is awaited"]
pub struct PoolBuilder {
    follower: Follower,
    options: PgPoolOptions,
    connect: PgConnectOptions,
    before_acquire: Option<Arc<Hook>>,
}

/// # Tracking queries
impl Follower {
    /// Connects a `PgPool` whose statements the cache can see. It is an ordinary pool, for sqlx and
    /// for whatever is built on it, such as SeaORM.
    ///
    /// With [`track_queries`](crate::FollowerBuilder::track_queries), each load depends on what it
    /// reads through the pool. Without, the pool only checks the tags that you mapped, and warns of a
    /// load that reads a table of which its entry has no tag.
    ///
    /// `connect` must lead to the followed database: its primary, a pooler, or a
    /// [replica](crate::FollowerBuilder::replica) that the follower knows of. To change the password
    /// later, give `set_connect_options` a changed copy of the pool's own `connect_options()`.
    ///
    /// The hooks in `options` all run. For a `before_acquire` that goes by a connection's age or idle
    /// time, use [`PoolBuilder::before_acquire`]. A connection that has been idle is pinged as it is
    /// acquired, whatever `test_before_acquire` says.
    ///
    /// The settings that the first connection has after `after_connect` count as the usual ones. A
    /// load that may depend on any others is neither shared nor stored, unless it set them itself or
    /// is keyed by the user whose request did. So make a new pool after changing a default on the
    /// server, such as a role's `search_path`.
    ///
    /// # Errors
    ///
    /// Awaiting it fails as `connect_with` does, or if the database is not the followed one.
    pub fn pool(&self, options: PgPoolOptions, connect: PgConnectOptions) -> PoolBuilder {
        PoolBuilder { follower: self.clone(), options, connect, before_acquire: None }
    }
}

impl PoolBuilder {
    /// The same as sqlx's `PoolOptions::before_acquire`, and it runs after that one.
    ///
    /// Only this one is told the connection's own `age` and `idle_for`. sqlx has room for one hook,
    /// which tracking needs, so the one in the options is called by a pool that has just been given
    /// the connection.
    pub fn before_acquire<F>(mut self, hook: F) -> Self
    where
        F: for<'c> Fn(
                &'c mut PgConnection,
                PoolConnectionMetadata,
            ) -> BoxFuture<'c, sqlx::Result<bool>>
            + Send
            + Sync
            + 'static,
    {
        self.before_acquire = Some(Arc::new(hook));
        self
    }

    async fn connect(self) -> sqlx::Result<PgPool> {
        let Self { follower, options, connect, before_acquire } = self;
        let tracker = match follower.source::<Tracker>() {
            Some(tracker) => tracker,
            None => Tracker::start(follower.following()).await.map_err(Error::config)?,
        };
        if tracker.following.tracks {
            let too_many = deferred(&tracker, true, |load, _| load.decline(Reason::EarlierUnseen));
            tracker.running().follow_requests(too_many);
        }
        let relay = Arc::new(Relay::start(tracker, address(&connect)?, connect.get_port())?);
        let connect = connect.socket(relay.folder()).ssl_mode(PgSslMode::Disable);
        let (options, shared) = (options.test_before_acquire(false), relay.shared.clone());
        let hooks = Arc::new(Hooks::new(options.clone(), connect.clone()));
        let options = options.before_acquire(move |connection, metadata| {
            let (relay, hooks, hook) = (relay.clone(), hooks.clone(), before_acquire.clone());
            Box::pin(async move {
                let Shared { leases, tracker, .. } = &*relay.shared;
                let announced = leases.announce(&tracker.following.engine, connection);
                if !hooks.run(connection).await? {
                    return Ok(false);
                }
                if !announced.was_heard() {
                    give_up(&relay.shared);
                }
                match hook {
                    Some(hook) => hook(connection, metadata).await,
                    None => Ok(true),
                }
            })
        });
        let pool = options.connect_with(connect).await?;
        // Where it can, without the hooks that may set a session for one caller.
        let mut connection = match pool.try_acquire() {
            Some(connection) => connection,
            None => pool.acquire().await?,
        };
        check(&shared, &mut connection).await?;
        connection.return_to_pool().await;
        Ok(pool)
    }
}

/// Where the options lead. sqlx shows their certificates only in a URL.
fn address(connect: &PgConnectOptions) -> sqlx::Result<Address> {
    let folder = connect.get_socket().map(|folder| folder.to_string_lossy());
    let host = folder.as_deref().unwrap_or(connect.get_host()).trim_matches(['[', ']']);
    // Logins pass through the relay, and sqlx cannot put every user's name or host in a URL.
    let mut url = connect.clone().username("relay").host("relay").to_url_lossy();
    let settings = Vec::from_iter(url.query_pairs().into_owned());
    let mut query = url.query_pairs_mut();
    query.clear().append_pair("host", host);
    for (name, value) in settings.iter().filter(|(name, _)| name != "statement-cache-capacity") {
        query.append_pair(name, value.strip_prefix("file: ").unwrap_or(value));
    }
    Address::parse(query.finish().as_str()).map_err(Error::config)
}

/// Looks for what would otherwise go wrong in silence, and notes the usual settings.
async fn check(shared: &Shared, connection: &mut PgConnection) -> sqlx::Result<()> {
    let refuse = |fault: &str| Err(Error::Configuration(fault.into()));
    let Shared { tracker, settings, .. } = shared;
    tracker.schema.catalog().settings.iter().for_each(|(name, _)| _ = settings.watch(name));
    // In a transaction, since a pooler may keep an unnamed statement no longer.
    let mut transaction = connection.begin().await?;
    let usual = sqlx::query_scalar(SETTINGS).bind(settings.names()).persistent(false);
    settings.set_usual(&usual.fetch_all(&mut *transaction).await?);
    let row = transaction.fetch_one(DATABASE).await?;
    let (database, is_standby) = (row.try_get::<&str, _>(0)?, row.try_get::<bool, _>(1)?);
    transaction.rollback().await?;
    shared.is_open.store(true, Relaxed);

    let Following { primary, has_replicas, .. } = &tracker.following;
    let followed = Client::new(primary).row(DATABASE, &[]).await.map_err(Error::config)?;
    if followed.text("database") != database {
        return refuse("the pool leads to another database than the one that is followed");
    }
    if is_standby && !has_replicas {
        return refuse("the pool leads to a standby: name it to the follower with `replica`");
    }
    Ok(())
}

/// For a connection that goes past the relay. Nothing is known of what it has read or will read.
fn give_up(Shared { tracker, bypassed, .. }: &Shared) {
    if !tracker.following.tracks {
        return;
    }
    bypassed.call_once(|| {
        tracing::error!(
            "a tracked pool was given another address, so nothing can be cached: pass \
             `set_connect_options` a changed copy of the pool's own `connect_options()`"
        );
    });
    tracker.following.engine.purge(Purge::hard(Tag::ALL), PurgeSource::Database);
    let loads = tracker.running().loads().clone();
    for load in loads.values() {
        load.dependencies().declined = true;
    }
}

impl IntoFuture for PoolBuilder {
    type Output = sqlx::Result<PgPool>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(self.connect())
    }
}

/// Without the connection's options, which may hold a password.
impl fmt::Debug for PoolBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PoolBuilder").field("options", &self.options).finish_non_exhaustive()
    }
}
