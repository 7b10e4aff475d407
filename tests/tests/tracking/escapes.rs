//! However a load comes by its connection, what it reads there is charged to it.

use std::collections::HashMap;
use std::sync::Arc;

use axum::body::{Body, to_bytes};
use axum::extract::{Extension, Request, State};
use axum::middleware::{Next, from_fn_with_state};
use axum::{Router, routing::get};
use cache_layer::Policy;
use cache_layer_tests::eventually;
use futures_util::future::BoxFuture;
use sqlx::{PgPool, PgTransaction};
use tokio::sync::Mutex;
use tower::ServiceExt;

use crate::rig::{BLOG, HOUR, Site, rows};

const TITLE: &str = "SELECT title FROM posts WHERE id = 1";

type Way = fn(PgPool) -> BoxFuture<'static, sqlx::Result<String>>;

#[tokio::test]
async fn no_way_to_the_pool_escapes() {
    let site = Site::start(&[BLOG]).await;
    let ways: [(&str, Way); 7] = [
        ("a transaction", |pool| {
            Box::pin(async move { rows(&mut *pool.begin().await?, TITLE).await })
        }),
        ("join!", |pool| {
            Box::pin(
                async move { Ok(tokio::try_join!(rows(&pool, "SELECT 1"), rows(&pool, TITLE))?.1) },
            )
        }),
        ("a spawned task", |pool| {
            Box::pin(async { tokio::spawn(async move { rows(&pool, TITLE).await }).await.unwrap() })
        }),
        ("try_acquire", |pool| {
            Box::pin(async move { rows(&mut *pool.try_acquire().unwrap(), TITLE).await })
        }),
        ("a simple query", |pool| {
            Box::pin(
                async move { Ok(crate::rig::print(&sqlx::raw_sql(TITLE).fetch_all(&pool).await?)) },
            )
        }),
        ("an unnamed statement", |pool| {
            let query =
                sqlx::query_scalar("SELECT min(title) FROM posts WHERE author = $1 AND views < id");
            Box::pin(async move { query.bind(1).persistent(false).fetch_one(&pool).await })
        }),
        ("after a cancelled query", |pool| {
            Box::pin(async move {
                let mut connection = pool.acquire().await?;
                let slow = rows(&mut *connection, "SELECT pg_sleep(0.2)");
                assert!(tokio::time::timeout(HOUR / 100_000, slow).await.is_err());
                rows(&mut *connection, TITLE).await
            })
        }),
    ];
    for (round, (name, way)) in ways.into_iter().enumerate() {
        site.get(name, way).await;
        site.write("UPDATE posts SET title = title WHERE id = 3").await;
        assert!(!site.get(name, way).await.1, "{name} is not cached");
        site.write(&format!("UPDATE posts SET title = '{round}' WHERE id = 1")).await;
        assert_eq!(site.get(name, way).await.0, round.to_string(), "{name}");
    }
}

#[tokio::test]
async fn a_load_that_writes_or_cannot_be_understood_is_not_cached() {
    let site = Site::start(&[BLOG, "CREATE TABLE log (n serial)"]).await;
    for sql in [
        "INSERT INTO log DEFAULT VALUES",
        "WITH added AS (INSERT INTO log DEFAULT VALUES) SELECT 1",
        "SELECT nextval('log_n_seq')",
        "SELECT title FROM posts FOR UPDATE",
        "SELECT 1; SELECT 2",
        "BEGIN; DECLARE c CURSOR FOR SELECT title FROM posts; FETCH c; COMMIT",
    ] {
        let run = async move |pool: PgPool| {
            sqlx::raw_sql(sql).execute(&pool).await.map(|_| String::new())
        };
        assert!(site.get(sql, run).await.1 && site.get(sql, run).await.1, "{sql} was cached");
    }
    assert!(site.has_note("wrote") && site.has_note("could not be analysed"));
}

#[tokio::test]
async fn a_load_whose_function_turns_out_to_write_is_not_cached() {
    let visit = "
        CREATE TABLE visits (post int UNIQUE DEFERRABLE INITIALLY DEFERRED);
        CREATE FUNCTION visit(post int) RETURNS text LANGUAGE sql
            AS $$ INSERT INTO visits SELECT $1 WHERE $1 IS NOT NULL; SELECT 'done' $$;";
    let site = Site::start(&[BLOG, visit]).await;
    let (idle, busy) = ("SELECT visit(NULL)", "SELECT visit(count(*)::int) FROM visits");
    assert_eq!([site.read(idle).await.1, site.read(idle).await.1], [true, false]);
    for _ in 0..2 {
        assert_eq!(site.read(busy).await, ("done".into(), true));
    }
    // An error of the commit comes after the check, and is the application's.
    let twice = async |pool| Ok(rows(&pool, "SELECT visit(0)").await.unwrap_err().to_string());
    assert!(site.get("twice", twice).await.0.contains("duplicate key"));
}

#[tokio::test]
async fn each_value_of_a_batch_depends_on_what_the_batch_read() {
    let site = Site::start(&[BLOG]).await;
    let titles = async || {
        let pool = site.pool.clone();
        let load = move |ids: Vec<i32>| {
            let pool = pool.clone();
            async move {
                let query = sqlx::query_as("SELECT id, title FROM posts WHERE id = ANY ($1)");
                query.bind(ids).fetch_all(&pool).await.map(HashMap::<i32, String>::from_iter)
            }
        };
        site.cache.get_or_load_many("title", [1, 2], &Policy::ttl(HOUR), load).await.unwrap()
    };
    assert!(format!("{:?}", titles().await).contains("jam"));
    site.write("UPDATE posts SET title = 'rum' WHERE id = 2").await;
    assert!(format!("{:?}", titles().await).contains("rum"));
}

#[tokio::test]
async fn a_layer_around_another_and_a_streamed_body_follow_their_reads() {
    let site = Site::start(&[BLOG]).await;
    let layer = |name| site.cache.layer(Policy::ttl(HOUR).public().name(name));
    let plain = async |State(pool): State<PgPool>| rows(&pool, TITLE).await.unwrap();
    let streamed = async |State(pool): State<PgPool>| {
        Body::from_stream(futures_util::stream::once(async move {
            tokio::time::sleep(HOUR / 20_000).await;
            rows(&pool, TITLE).await
        }))
    };
    let app = Router::new()
        .route("/nested", get(plain).route_layer(layer("inner")))
        .route("/streamed", get(streamed))
        .route_layer(layer("outer"))
        .layer(site.follower.layer())
        .with_state(site.pool.clone());
    for path in ["nested", "streamed"] {
        eventually(path, async || ask(&app, path).await.1).await;
        site.write(&format!("UPDATE posts SET title = '{path}'")).await;
        assert_eq!(ask(&app, path).await.0, path);
    }
}

#[tokio::test]
async fn a_value_passes_what_it_read_to_the_load_around_it() {
    let site = Site::start(&[BLOG]).await;
    let page = || {
        let node = (*site).clone();
        site.get("page", async move |_| Ok(node.read(TITLE).await.0))
    };
    site.read(TITLE).await;
    assert!(page().await.1 && !page().await.1);
    site.write("UPDATE posts SET title = 'new'").await;
    assert_eq!(page().await.0, "new");
}

type Shared = Arc<Mutex<PgTransaction<'static>>>;

/// Its middleware begins a transaction with the SQL in the request's path, and its handler reads in that.
fn with_middleware(site: &Site) -> Router {
    let begin = async |State(pool): State<PgPool>, mut request: Request, next: Next| {
        let sql = sqlx::AssertSqlSafe(request.uri().path()[1..].replace('+', " "));
        let transaction = pool.begin_with(sql).await.unwrap();
        request.extensions_mut().insert::<Shared>(Arc::new(transaction.into()));
        next.run(request).await
    };
    let handler = async |Extension(transaction): Extension<Shared>| {
        rows(&mut **transaction.lock().await, TITLE).await.unwrap()
    };
    Router::new()
        .route("/{sql}", get(handler))
        .route_layer(site.cache.layer(Policy::ttl(HOUR).public().name("test")))
        .layer(from_fn_with_state(site.pool.clone(), begin))
        .layer(site.follower.layer())
}

/// The body, and whether it was a hit.
async fn ask(app: &Router, sql: &str) -> (String, bool) {
    let request = Request::get(format!("/{}", sql.replace(' ', "+"))).body(Body::empty()).unwrap();
    let response = app.clone().oneshot(request).await.unwrap();
    let is_hit = response.headers()["cache-status"].to_str().unwrap().contains("; hit");
    let body = to_bytes(response.into_body(), usize::MAX).await.unwrap();
    (String::from_utf8(body.into()).unwrap(), is_hit)
}

#[tokio::test]
async fn a_connection_from_middleware_is_charged_to_the_requests_load() {
    let site = Site::start(&[BLOG]).await;
    let app = with_middleware(&site);
    assert_eq!([ask(&app, "BEGIN").await.1, ask(&app, "BEGIN").await.1], [false, true]);
    site.write("UPDATE posts SET title = 'new'").await;
    assert_eq!(ask(&app, "BEGIN").await, ("new".into(), false));
    assert!(site.report().notes.is_empty(), "{:?}", site.report());
}

#[tokio::test]
async fn a_transaction_that_sees_another_state_than_the_loads_is_not_cached() {
    let site = Site::start(&[BLOG]).await;
    let app = with_middleware(&site);
    for sql in ["BEGIN ISOLATION LEVEL REPEATABLE READ;SELECT", "BEGIN;DELETE FROM users"] {
        assert_eq!([ask(&app, sql).await.1, ask(&app, sql).await.1], [false; 2], "{sql}");
    }
    assert!(site.has_note("older than itself") && site.has_note("wrote"));

    let own = async |pool: PgPool| {
        rows(&mut *pool.begin_with("BEGIN ISOLATION LEVEL REPEATABLE READ").await?, TITLE).await
    };
    assert!(site.get("own", own).await.1 && !site.get("own", own).await.1);
}

/// The log has only the primary key of a row that leaves, and a probe after the load would not find it.
#[tokio::test]
async fn a_row_that_leaves_during_the_load_purges_it() {
    let site = Site::start(&[BLOG]).await;
    let (query, plain) = ("SELECT title FROM posts WHERE author = 2", site.plain.clone());
    site.get(query, async move |pool| {
        let before = rows(&pool, query).await;
        rows(&plain, "DELETE FROM posts WHERE id = 3").await?;
        before
    })
    .await;
    site.catch_up().await;
    assert_eq!(site.read(query).await.0, "");
}
