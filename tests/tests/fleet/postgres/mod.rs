//! Following PostgreSQL's log, on one node and in a fleet.

mod cdn;
mod clients;
mod connecting;
mod fleet;
mod harm;
mod missed;
mod rows;
mod setup;
mod slots;
mod visibility;

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use cache_layer::{Cache, Follower, FollowerBuilder, FollowerStats, Policy, Reach};
use cache_layer_tests::{Postgres, eventually};
use sqlx::{AssertSqlSafe, Connection, PgConnection, Row};

use crate::rig::HOUR;

const SCHEMA: &str = "
    CREATE TABLE products (id bigint PRIMARY KEY, category text, price int);
    ALTER TABLE products REPLICA IDENTITY FULL;
    INSERT INTO products VALUES (1, 'tea', 10), (2, 'jam', 20);
    CREATE TABLE articles (id bigint PRIMARY KEY, body text);
    CREATE PUBLICATION cache_layer FOR TABLE products, articles;";

fn database() -> Postgres {
    let postgres = Postgres::start();
    postgres.query(SCHEMA);
    postgres
}

/// With a bound that no test reaches, so that only the stream can explain a purge.
fn following(cache: &Cache, url: &str) -> FollowerBuilder {
    (cache.follow_postgres(url).max_staleness(HOUR))
        .table("products", ["product:{id}", "category:{category}"])
        .table("articles", ["article:{id}"])
}

/// Runs SQL without blocking the runtime, and returns the integer in its first row, if any.
async fn sql(url: &str, sql: &str) -> Option<i32> {
    let mut connection = PgConnection::connect(url).await.unwrap();
    let rows = sqlx::raw_sql(AssertSqlSafe(sql)).fetch_all(&mut connection).await.unwrap();
    rows.first().and_then(|row| row.try_get(0).ok())
}

/// Reads a value with this one tag, and says whether it was there.
async fn is_cached(cache: &Cache, tag: &str) -> bool {
    let loaded = Arc::new(AtomicBool::new(false));
    let (policy, flag) = (Policy::ttl(HOUR).tag(tag), loaded.clone());
    let load = move || async move { Ok::<_, Infallible>(flag.swap(true, SeqCst)) };
    cache.get_or_load(tag, &policy, load).await.unwrap();
    !loaded.load(SeqCst)
}

/// The price of product 1, loaded from `url`.
async fn price(cache: &Cache, url: &str) -> i32 {
    let (policy, url) = (Policy::ttl(HOUR).tag("product:1"), url.to_owned());
    let load = move || async move {
        Ok::<_, Infallible>(sql(&url, "SELECT price FROM products WHERE id = 1").await.unwrap())
    };
    cache.get_or_load("price", &policy, load).await.unwrap()
}

async fn refusal(follow: FollowerBuilder) -> String {
    follow.start().await.unwrap_err().to_string()
}

/// The statements that an error of `start` advises.
fn advice(error: &str) -> Vec<&str> {
    error.lines().filter(|line| line.starts_with("    ")).collect()
}

fn in_fleet(url: &str) -> Cache {
    crate::rig::settings(url).build().unwrap()
}

fn set(postgres: &Postgres, setting: &str, value: &str) {
    postgres.query(&format!("ALTER SYSTEM SET {setting} = '{value}'"));
    postgres.query("SELECT pg_reload_conf()");
}

/// Leaves a transaction open after `statement`.
async fn begin(url: &str, statement: &str) -> PgConnection {
    let mut connection = PgConnection::connect(url).await.unwrap();
    let begin = AssertSqlSafe(format!("BEGIN; {statement}"));
    sqlx::raw_sql(begin).execute(&mut connection).await.unwrap();
    connection
}

struct Node {
    cache: Cache,
    follower: Follower,
}

impl Node {
    async fn start(cache: Cache, follow: impl FnOnce(&Cache) -> FollowerBuilder) -> Self {
        let node = Self { follower: follow(&cache).start().await.unwrap(), cache };
        node.up_to_date().await;
        node
    }

    async fn alone(follow: impl FnOnce(&Cache) -> FollowerBuilder) -> Self {
        Self::start(Cache::builder().build().unwrap(), follow).await
    }

    fn stats(&self) -> FollowerStats {
        self.cache.stats().followers()[0].clone()
    }

    async fn up_to_date(&self) {
        let has_caught_up = async || self.follower.caught_up().await == Reach::Everywhere;
        eventually("the follower is up to date", has_caught_up).await;
    }

    /// Which of `tags` are purged by the time that `change` has been followed.
    async fn purged_by<'a>(&self, url: &str, change: &str, tags: &[&'a str]) -> Vec<&'a str> {
        self.fill(tags).await;
        sql(url, change).await;
        self.up_to_date().await;
        self.missing(tags).await
    }

    async fn fill(&self, tags: &[&str]) {
        self.missing(tags).await;
    }

    async fn missing<'a>(&self, tags: &[&'a str]) -> Vec<&'a str> {
        let mut missing = Vec::new();
        for &tag in tags {
            if !is_cached(&self.cache, tag).await {
                missing.push(tag);
            }
        }
        missing
    }

    async fn until_purged(&self, tag: &str) {
        eventually(&format!("{tag} is purged"), async || !is_cached(&self.cache, tag).await).await;
    }
}
