//! A database, and a node that tracks its queries to it.

use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use axum::Router;
use axum::body::{Body, to_bytes};
use axum::extract::Request;
use cache_layer::{Cache, Follower, FollowerBuilder, Policy, Reach, TrackedRoute};
use cache_layer_tests::Postgres;
use sqlx::postgres::{PgPoolOptions, PgRow};
use sqlx::{AssertSqlSafe, PgExecutor, PgPool, Row};
use tower::ServiceExt;

pub const HOUR: Duration = Duration::from_secs(3600);

pub const BLOG: &str = "
    CREATE TABLE users (id int PRIMARY KEY, name text UNIQUE, bio text);
    CREATE TABLE posts (id int PRIMARY KEY, author int, title text, views int DEFAULT 0);
    CREATE INDEX ON posts (author);
    INSERT INTO users VALUES (1, 'ann', ''), (2, 'bob', '');
    INSERT INTO posts VALUES (1, 1, 'tea'), (2, 1, 'jam'), (3, 2, 'oil');
    CREATE PUBLICATION cache_layer FOR TABLE users, posts;";

/// The pinned build of version 13 has no ICU, and so no collation that is not deterministic.
pub const ANY_CASE: &str = r#"
    DO $$ BEGIN
        CREATE COLLATION any_case (provider = icu, locale = 'und-u-ks-level2', deterministic = false);
    EXCEPTION WHEN feature_not_supported THEN
        ASSERT current_setting('server_version_num')::int < 140000, 'the server has no ICU';
        CREATE COLLATION any_case FROM "C";
    END $$;"#;

pub const FULL: &str =
    "ALTER TABLE users REPLICA IDENTITY FULL; ALTER TABLE posts REPLICA IDENTITY FULL;";

#[derive(Clone)]
pub struct Node {
    pub cache: Cache,
    pub follower: Follower,
    pub pool: PgPool,
}

/// With a bound that no test reaches, so that only the stream can explain a purge.
pub fn tracking(cache: &Cache, url: &str) -> FollowerBuilder {
    cache.follow_postgres(url).max_staleness(HOUR).track_queries()
}

impl Node {
    /// Its connections are all open, since the first statements on a new one have no owner.
    pub async fn start(cache: Cache, follower: FollowerBuilder, url: &str) -> Self {
        let follower = follower.start().await.unwrap();
        let options = PgPoolOptions::new().min_connections(4).max_connections(4);
        let pool = follower.pool(options, url.parse().unwrap()).await.unwrap();
        let node = Self { cache, follower, pool };
        node.catch_up().await;
        node
    }

    pub async fn catch_up(&self) {
        let waiting = async {
            while self.follower.caught_up().await != Reach::Everywhere {
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
        };
        tokio::time::timeout(HOUR / 60, waiting).await.expect("the follower has caught up");
    }

    /// Reads the value of this key, and says whether it had to be loaded.
    pub async fn get_with<F>(
        &self,
        key: &str,
        policy: Policy,
        load: impl FnOnce(PgPool) -> F + Clone + Send + 'static,
    ) -> (String, bool)
    where
        F: Future<Output = sqlx::Result<String>> + Send + 'static,
    {
        let (loaded, pool) = (Arc::new(AtomicBool::new(false)), self.pool.clone());
        let flag = loaded.clone();
        let load = move || {
            flag.store(true, SeqCst);
            load(pool)
        };
        let value = self.cache.get_or_load(key, &policy, load).await;
        (value.unwrap_or_else(|error| panic!("{key}: {error:?}")), loaded.load(SeqCst))
    }

    pub async fn get<F>(
        &self,
        key: &str,
        load: impl FnOnce(PgPool) -> F + Clone + Send + 'static,
    ) -> (String, bool)
    where
        F: Future<Output = sqlx::Result<String>> + Send + 'static,
    {
        self.get_with(key, Policy::ttl(HOUR).name("test"), load).await
    }

    pub async fn read(&self, sql: &str) -> (String, bool) {
        let text = sql.to_owned();
        self.get(sql, async move |pool| rows(&pool, &text).await).await
    }

    /// What is known of the loads of [`get`](Self::get).
    pub fn report(&self) -> TrackedRoute {
        self.cache.tracked().into_iter().find(|it| it.route == "test").expect("a report")
    }

    pub fn has_note(&self, words: &str) -> bool {
        self.report().notes.iter().any(|note| note.contains(words))
    }
}

pub struct Site {
    node: Node,
    /// Its writes come from outside the application.
    pub plain: PgPool,
    pub postgres: Postgres,
}

impl Site {
    pub async fn start(schema: &[&str]) -> Self {
        Self::start_with(schema, tracking).await
    }

    pub async fn start_with(
        schema: &[&str],
        follow: impl FnOnce(&Cache, &str) -> FollowerBuilder,
    ) -> Self {
        let (postgres, cache) = (Postgres::start(), Cache::builder().build().unwrap());
        let url = postgres.url();
        postgres.query(&schema.concat());
        let node = Node::start(cache.clone(), follow(&cache, &url), &url).await;
        Self { node, plain: PgPool::connect(&url).await.unwrap(), postgres }
    }

    pub async fn write(&self, sql: &str) {
        sqlx::raw_sql(AssertSqlSafe(sql)).execute(&self.plain).await.expect(sql);
        self.catch_up().await;
    }

    /// Whether `write` makes the query load again. Its answer must be right either way.
    pub async fn purges(&self, write: &str, query: &str) -> bool {
        self.read(query).await;
        assert!(!self.read(query).await.1, "not cached: {query}");
        self.write(write).await;
        let (answer, was_loaded) = self.read(query).await;
        assert_eq!(answer, rows(&self.plain, query).await.unwrap(), "{query} after {write}");
        was_loaded
    }

    /// Checks that the first writes leave the query's entry alone, and that each of the others purges it.
    pub async fn check(&self, query: &str, passing: &[&str], purging: &[&str]) {
        for write in passing {
            assert!(!self.purges(write, query).await, "{write} purged {query}");
        }
        for write in purging {
            assert!(self.purges(write, query).await, "{write} did not purge {query}");
        }
    }
}

impl Deref for Site {
    type Target = Node;

    fn deref(&self) -> &Node {
        &self.node
    }
}

/// The body that the user of this id gets, and whether it was a hit.
pub async fn visit(app: &Router, path: &str, user: &str) -> (String, bool) {
    let request = Request::get(path).extension(User(user.into())).body(Body::empty()).unwrap();
    let response = app.clone().oneshot(request).await.unwrap();
    let is_hit = response.headers()["cache-status"].to_str().unwrap().contains("; hit");
    let body = to_bytes(response.into_body(), usize::MAX).await.unwrap();
    (String::from_utf8(body.into()).unwrap(), is_hit)
}

#[derive(Clone)]
pub struct User(pub String);

pub fn public() -> Policy {
    Policy::ttl(HOUR).name("test").public()
}

pub fn per_user() -> Policy {
    let user = |request: &http::request::Parts| Some(request.extensions.get::<User>()?.0.clone());
    Policy::ttl(HOUR).name("test").per_user(user)
}

pub async fn rows(executor: impl PgExecutor<'_>, sql: &str) -> sqlx::Result<String> {
    Ok(print(&sqlx::query(AssertSqlSafe(sql)).fetch_all(executor).await?))
}

/// Sorted, with each value's bytes as text.
pub fn print(rows: &[PgRow]) -> String {
    let value = |row: &PgRow, at| match row.try_get_raw(at).unwrap().as_bytes() {
        Ok(bytes) => bytes.escape_ascii().to_string(),
        Err(_) => "null".into(),
    };
    let line = |row: &PgRow| Vec::from_iter((0..row.len()).map(|at| value(row, at))).join("|");
    let mut lines = Vec::from_iter(rows.iter().map(line));
    lines.sort();
    lines.join("\n")
}
