//! Statements go to the loads that sent them, and to no others.

use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, to_bytes};
use axum::extract::{Request, State};
use axum::{Router, routing::get};
use cache_layer::{Cache, Policy, in_current_load, outside_loads};
use cache_layer_tests::{Postgres, Redis};
use futures_util::{StreamExt, stream};
use http::header::{COOKIE, SET_COOKIE};
use sqlx::PgPool;
use tokio::sync::Barrier;
use tower::ServiceExt;

use crate::rig::{BLOG, HOUR, Node, Site, rows, tracking};

async fn counter(pool: &PgPool, id: i32) -> sqlx::Result<String> {
    sqlx::query_scalar("SELECT n::text FROM counters WHERE id = $1").bind(id).fetch_one(pool).await
}

/// Each way reads only its own row, and has ended all its statements when it returns.
async fn load(pool: PgPool, id: i32) -> sqlx::Result<String> {
    match id / 2 % 4 {
        0 => counter(&pool, id).await,
        1 => Ok(tokio::try_join!(counter(&pool, id), counter(&pool, id))?.0),
        2 => tokio::spawn(in_current_load(async move { counter(&pool, id).await })).await.unwrap(),
        _ => {
            let mut connection = pool.acquire().await?;
            let sql = "SELECT n::text FROM counters, pg_sleep(0.002) WHERE id = $1";
            let slow = || sqlx::query_scalar::<_, String>(sql).bind(id);
            slow().fetch_one(&mut *connection).await?;
            let _ = tokio::time::timeout(Duration::ZERO, slow().fetch_one(&mut *connection)).await;
            slow().fetch_one(&mut *connection).await
        }
    }
}

/// `LOADS=100000` makes a long run.
#[tokio::test(flavor = "multi_thread")]
async fn loads_that_share_a_pool_over_tls_depend_on_their_own_rows_alone() {
    const ROWS: i32 = 400;
    let mut postgres = Postgres::start();
    let root = postgres.require_tls();
    postgres.query(&format!(
        "CREATE TABLE counters AS SELECT id, 0 AS n FROM generate_series(0, {ROWS}) id;
         ALTER TABLE counters ADD PRIMARY KEY (id);
         CREATE PUBLICATION cache_layer FOR TABLE counters;
         CREATE ROLE app LOGIN PASSWORD 'secret'; GRANT SELECT ON counters TO app;"
    ));
    let (cache, url) = (Cache::builder().build().unwrap(), postgres.url());
    let tls = format!("?sslmode=verify-full&sslrootcert={}", root.display());
    let secure = url.replace("postgres@", "app:secret@") + &tls;
    let node = &Node::start(cache.clone(), tracking(&cache, &url), &secure).await;
    let read_all = || {
        let read =
            async |id: i32| (id, node.get(&id.to_string(), move |pool| load(pool, id)).await);
        stream::iter(0..ROWS).map(read).buffer_unordered(12).collect::<Vec<_>>()
    };

    read_all().await;
    let loads = std::env::var("LOADS").map_or(400, |loads| loads.parse().unwrap());
    for round in 0..loads / (ROWS / 2) {
        postgres.query(&format!("UPDATE counters SET n = {round} + 1 WHERE id % 2 = {round} % 2"));
        node.catch_up().await;
        for (id, (value, was_loaded)) in read_all().await {
            assert_eq!(was_loaded, id % 2 == round % 2, "row {id} in round {round}");
            assert!(!was_loaded || value == (round + 1).to_string());
        }
    }
}

#[tokio::test]
async fn a_task_that_one_load_spawned_may_read_for_another() {
    let site = Site::start(&[BLOG]).await;
    let (first, second) = (Arc::new(Barrier::new(2)), Arc::new(Barrier::new(2)));
    let (sender, receiver) = tokio::sync::watch::channel(String::new());
    let (begun, ended) = (first.clone(), second.clone());
    let spawner = site.get("spawner", async move |pool| {
        begun.wait().await;
        let batch = async move { rows(&pool, "SELECT title FROM posts WHERE id = 1").await };
        sender.send_replace(tokio::spawn(batch).await.unwrap()?);
        ended.wait().await;
        Ok(String::new())
    });
    let other = site.get("other", async move |_| {
        first.wait().await;
        second.wait().await;
        Ok(receiver.borrow().clone())
    });
    assert_eq!(tokio::join!(spawner, other).1.0, "tea");
    site.write("UPDATE posts SET title = 'ale'").await;
    assert!(site.get("other", async |_| Ok(String::new())).await.1);
}

#[tokio::test]
async fn work_that_is_no_load_is_charged_to_none() {
    let site = Site::start(&[BLOG]).await;
    for is_marked in [true, false] {
        let (key, turn, pool) =
            (is_marked.to_string(), Arc::new(Barrier::new(2)), site.pool.clone());
        let other = turn.clone();
        let job = async move {
            other.wait().await;
            rows(&pool, "UPDATE users SET bio = 'busy'").await.unwrap();
            other.wait().await;
        };
        let _job = if is_marked { tokio::spawn(outside_loads(job)) } else { tokio::spawn(job) };
        let overlapping = async move |_| {
            turn.wait().await;
            turn.wait().await;
            Ok(String::new())
        };
        site.get(&key, overlapping).await;
        assert_eq!(site.get(&key, async |_| Ok(String::new())).await.1, !is_marked);
    }
    assert!(site.has_note("sender is unknown"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_client_reads_its_own_write_on_every_node() {
    let (postgres, redis) = (Postgres::start(), Redis::start());
    postgres.query(BLOG);
    let (url, mut apps) = (postgres.url(), Vec::new());
    for _ in 0..3 {
        let cache = Cache::builder().redis(redis.url()).build().unwrap();
        let node = Node::start(cache.clone(), tracking(&cache, &url), &url).await;
        let run = |sql| async move |State(pool): State<PgPool>| rows(&pool, sql).await.unwrap();
        let write = run("UPDATE posts SET views = views + 1 WHERE id = 1");
        let routes = Router::new()
            .route("/", get(run("SELECT views::text FROM posts WHERE id = 1")))
            .route_layer(cache.layer(Policy::ttl(HOUR).public()))
            .route("/views", axum::routing::post(write));
        apps.push(routes.layer(node.follower.layer()).with_state::<()>(node.pool));
    }
    for views in 1..=30 {
        let write = Request::post("/views").body(Body::empty()).unwrap();
        let written = apps[views % 3].clone().oneshot(write).await.unwrap();
        let cookie = written.headers()[SET_COOKIE].to_str().unwrap().split(';').next().unwrap();
        for app in &apps {
            let read = Request::get("/").header(COOKIE, cookie).body(Body::empty()).unwrap();
            let body = app.clone().oneshot(read).await.unwrap().into_body();
            assert_eq!(to_bytes(body, usize::MAX).await.unwrap(), views.to_string());
        }
    }
}
