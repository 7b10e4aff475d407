//! The origin: the shop's database, on SQLite or PostgreSQL. Nothing here knows of caching.

/// The text of a file under `sql/`.
macro_rules! sql {
    ($name:literal) => {
        include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/sql/", $name, ".sql"))
    };
}

/// Runs the same code on either kind of pool.
macro_rules! on_pool {
    ($db:expr, |$pool:ident| $work:expr) => {
        match &$db.pool {
            $crate::db::Pool::Sqlite($pool) => $work,
            $crate::db::Pool::Postgres($pool) => $work,
        }
    };
}

pub mod customers;
mod favourites;
pub mod orders;
pub mod products;
mod seed;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Context, bail};
use serde::{Deserialize, Serialize};
use sqlx::postgres::PgPoolOptions;
use sqlx::sqlite::SqlitePoolOptions;
use sqlx::{AnyConnection, Connection, PgPool, SqlitePool};

/// The size of the connection pool.
pub const CONNECTIONS: u32 = 8;

#[derive(Clone, clap::Args)]
#[group(id = "db")]
pub struct Options {
    /// The database: sqlite:PATH or postgres://USER:PASSWORD@HOST/NAME
    #[arg(long, value_name = "URL", default_value = "sqlite:shop.db")]
    pub database: String,
    /// How many orders an empty database is seeded with
    #[arg(long, value_name = "N", default_value_t = 220_000)]
    #[arg(value_parser = clap::value_parser!(i64).range(1..=10_000_000))]
    pub orders: i64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Dialect {
    Sqlite,
    Postgres,
}

impl Dialect {
    pub fn name(self) -> &'static str {
        match self {
            Self::Sqlite => "SQLite",
            Self::Postgres => "PostgreSQL",
        }
    }
}

/// What this process has asked of the database.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Usage {
    pub top_products_queries: u64,
    #[serde(default)]
    pub search_queries: u64,
    pub busy_connections: u32,
}

#[derive(Clone)]
enum Pool {
    Sqlite(SqlitePool),
    Postgres(PgPool),
}

#[derive(Clone)]
pub struct Db {
    pool: Pool,
    url: Arc<str>,
    dialect: Dialect,
    /// Its own count, and then that of the pool that it is apart from.
    top_products_queries: Vec<Arc<AtomicU64>>,
    search_queries: Arc<AtomicU64>,
}

impl Db {
    /// Connects, and seeds the database if it is empty, or migrates it if it is old.
    pub async fn open(options: &Options) -> anyhow::Result<Self> {
        sqlx::any::install_default_drivers();
        let (dialect, url) = locate(&options.database)?;

        // A pool would retry a refused connection for half a minute, and then hide the cause.
        let mut connection = AnyConnection::connect(&url)
            .await
            .with_context(|| format!("cannot connect to the {} database", dialect.name()))?;
        seed::ensure(&mut connection, dialect, options.orders).await?;
        connection.close().await?;

        let pool = match dialect {
            Dialect::Sqlite => Pool::Sqlite(
                SqlitePoolOptions::new().max_connections(CONNECTIONS).connect(&url).await?,
            ),
            Dialect::Postgres => Pool::Postgres(postgres_options().connect(&url).await?),
        };
        Ok(Self {
            pool,
            url: url.into(),
            dialect,
            top_products_queries: vec![Arc::default()],
            search_queries: Arc::default(),
        })
    }

    /// Another pool, which connects when it is first used. Its queries count for both.
    pub fn apart(&self) -> sqlx::Result<Self> {
        let mut apart = self.clone();
        apart.pool = match &self.pool {
            Pool::Sqlite(pool) => Pool::Sqlite(pool.options().clone().connect_lazy(&self.url)?),
            Pool::Postgres(_) => Pool::Postgres(postgres_options().connect_lazy(&self.url)?),
        };
        apart.top_products_queries.insert(0, Arc::default());
        Ok(apart)
    }

    /// Sends this handle's queries, and those of its later clones, through another pool.
    pub fn use_pool(&mut self, pool: PgPool) {
        self.pool = Pool::Postgres(pool);
    }

    /// It may hold a password.
    pub fn url(&self) -> &str {
        &self.url
    }

    pub fn dialect(&self) -> Dialect {
        self.dialect
    }

    pub fn usage(&self) -> Usage {
        let (size, idle) = on_pool!(self, |pool| (pool.size(), pool.num_idle() as u32));
        Usage {
            search_queries: self.search_queries.load(Ordering::Relaxed),
            top_products_queries: self.top_products_queries[0].load(Ordering::Relaxed),
            busy_connections: size.saturating_sub(idle),
        }
    }

    /// The id of a PostgreSQL process that serves this pool.
    pub async fn backend_pid(&self) -> sqlx::Result<i32> {
        on_pool!(self, |pool| sqlx::query_scalar(sql!("postgres/backend_pid"))
            .fetch_one(pool)
            .await)
    }

    /// Waits for running queries, then disconnects.
    pub async fn close(&self) {
        on_pool!(self, |pool| pool.close().await);
    }
}

pub fn postgres_options() -> PgPoolOptions {
    PgPoolOptions::new().max_connections(CONNECTIONS).after_connect(|connection, _| {
        Box::pin(async {
            sqlx::raw_sql(sql!("postgres/session")).execute(connection).await.map(drop)
        })
    })
}

/// The dialect of `url`, and the URL to connect to. Errors leave it out, as it may hold a password.
fn locate(url: &str) -> anyhow::Result<(Dialect, String)> {
    match url.split_once(':') {
        Some(("postgres" | "postgresql", _)) => Ok((Dialect::Postgres, url.to_owned())),
        Some(("sqlite", path))
            if matches!(path, "" | "//")
                || path.contains(":memory:")
                || path.contains("mode=memory") =>
        {
            bail!("--database needs a file, which the pool's connections can share: sqlite:shop.db")
        }
        Some(("sqlite", path)) if path.contains('?') => Ok((Dialect::Sqlite, url.to_owned())),
        Some(("sqlite", _)) => Ok((Dialect::Sqlite, format!("{url}?mode=rwc"))),
        _ => bail!("--database must start with sqlite: or postgres://"),
    }
}
