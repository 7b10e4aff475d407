//! One node: a small service on PostgreSQL, behind the cache.

use std::time::Duration;

use axum::Router;
use axum::extract::{Path, State};
use axum::routing::get;
use cache_layer::{Cache, Policy, Reach};
use http::{HeaderMap, StatusCode};
use sqlx::PgPool;
use sqlx::postgres::PgPoolOptions;

pub const USER: &str = "x-api-key";

/// The only right body for this path, user and version.
pub fn page(path: &str, user: &str, version: i64) -> String {
    format!("{version} {path} for [{user}]\n").repeat(60)
}

pub async fn serve(port: &str, redis: &str, postgres: &str) {
    let pool = PgPoolOptions::new().max_connections(10).connect_lazy(postgres).expect("a URL");
    // Small enough that the long tail fills it in the first minute or two.
    let cache = Cache::builder().redis(redis).memory(2 << 20).origin_limit(8).build();
    let cache = cache.expect("valid settings");
    let policy = |seconds| {
        Policy::ttl(Duration::from_secs(seconds))
            .stale_while_revalidate(Duration::from_secs(5))
            .tag_template("item:{id}")
    };
    let user =
        |request: &http::request::Parts| Some(request.headers.get(USER)?.to_str().ok()?.to_owned());
    let tasks = async || tokio::runtime::Handle::current().metrics().num_alive_tasks().to_string();
    let app = Router::new()
        .route("/lasting/{id}", get(read).layer(cache.layer(policy(60).public())))
        .route("/brief/{id}", get(read).layer(cache.layer(policy(1).refresh_ahead_auto().public())))
        .route("/mine/{id}", get(read).layer(cache.layer(policy(10).per_user(user))))
        .route("/write/{id}", axum::routing::post(write))
        .route("/tasks", get(tasks))
        .with_state((pool, cache));
    let listener = tokio::net::TcpListener::bind(format!("127.0.0.1:{port}")).await;
    axum::serve(listener.expect("a free port"), app).await.expect("a server");
}

async fn read(
    Path(id): Path<i64>,
    State((pool, _)): State<(PgPool, Cache)>,
    uri: http::Uri,
    headers: HeaderMap,
) -> Result<String, StatusCode> {
    // The snapshot is taken before the wait, so writes land while loads hold old rows.
    let query = sqlx::query_scalar("SELECT version FROM items, pg_sleep($2) WHERE id = $1");
    let seconds = if fastrand::u8(..200) == 0 { 4.0 } else { fastrand::f64() / 10.0 };
    let version = query.bind(id).bind(seconds).fetch_one(&pool).await.map_err(failed)?;
    let user = headers.get(USER).and_then(|user| user.to_str().ok());
    Ok(page(&uri.to_string(), user.unwrap_or(""), version))
}

/// Answers with the new version, and whether its purge reached Redis.
async fn write(
    Path(id): Path<i64>,
    State((pool, cache)): State<(PgPool, Cache)>,
) -> Result<String, StatusCode> {
    let query = sqlx::query_scalar(
        "UPDATE items SET version = version + 1 WHERE id = $1 RETURNING version",
    );
    let version: i64 = query.bind(id).fetch_one(&pool).await.map_err(failed)?;
    let reach = cache.invalidate_tag(format!("item:{id}")).await;
    Ok(format!("{version} {}", reach == Reach::Everywhere))
}

fn failed(error: sqlx::Error) -> StatusCode {
    eprintln!("a query failed: {error}");
    StatusCode::INTERNAL_SERVER_ERROR
}
