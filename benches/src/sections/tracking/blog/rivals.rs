//! The blog with no cache, and with moka in front, purged by table.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use axum::body::{Bytes, to_bytes};
use axum::extract::{Path, Request, State};
use axum::http::{Method, StatusCode, Uri, header::CONTENT_TYPE};
use axum::middleware::{Next, from_fn_with_state, map_request_with_state};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post, put};
use axum::{Extension, Json, Router};
use moka::future::Cache;
use sqlx::PgPool;

use super::example::db::{self, Reader};
use super::example::{self, Error, Result};

/// A page's key holds the count of the writes to its tables, so a purge is one addition.
struct Moka {
    pages: Cache<(Uri, Option<i64>, u64), Bytes>,
    /// Nothing here writes to `users`.
    readers: Cache<String, Option<Reader>>,
    posts: AtomicU64,
    comments: AtomicU64,
    follows: AtomicU64,
}

pub(super) fn app(pool: PgPool, is_cached: bool) -> Router {
    type Pool = State<PgPool>;
    let latest = async |State(pool): Pool| Result::<_>::Ok(Json(db::latest(&pool).await?));
    let one = async |State(pool): Pool, Path(id)| Result::<_>::Ok(Json(db::post(&pool, id).await?));
    let feed = async |State(pool): Pool, Extension(reader)| {
        Result::<_>::Ok(Json(db::feed(&pool, reader).await?))
    };
    let mut routes = Router::new()
        .route("/posts", get(latest).post(example::publish))
        .route("/posts/{id}", get(one))
        .route("/posts/{id}/comments", post(example::comment))
        .route("/feed", get(feed))
        .route("/following/{author}", put(example::follow));
    let moka = is_cached.then(|| {
        let (pages, readers) = (Cache::new(100_000), Cache::new(100_000));
        let [posts, comments, follows] = Default::default();
        Arc::new(Moka { pages, readers, posts, comments, follows })
    });
    if let Some(moka) = &moka {
        routes = routes.route_layer(from_fn_with_state(moka.clone(), cache));
    }
    routes.route_layer(map_request_with_state((pool.clone(), moka), sign_in)).with_state(pool)
}

async fn sign_in(
    State((pool, moka)): State<(PgPool, Option<Arc<Moka>>)>,
    mut request: Request,
) -> Result<Request> {
    let hash = example::token_hash(request.headers())?;
    let reader = match moka {
        Some(moka) => moka.readers.try_get_with_by_ref(&hash, db::reader(&pool, &hash)).await?,
        None => db::reader(&pool, &hash).await?,
    };
    request.extensions_mut().insert(reader.ok_or(Error(StatusCode::UNAUTHORIZED))?);
    Ok(request)
}

async fn cache(
    State(moka): State<Arc<Moka>>,
    Extension(reader): Extension<Reader>,
    request: Request,
    next: Next,
) -> Result<Response> {
    let uri = request.uri().clone();
    // The table that a write to this path changes, and that a read of it needs besides `posts`.
    let table = match uri.path() {
        "/posts" => &moka.posts,
        path if path.starts_with("/posts/") => &moka.comments,
        _ => &moka.follows,
    };
    if request.method() != Method::GET {
        let response = next.run(request).await;
        table.fetch_add(1, SeqCst);
        return Ok(response);
    }
    let owner = (uri.path() == "/feed").then_some(reader.0);
    let key = (uri, owner, moka.posts.load(SeqCst) + table.load(SeqCst));
    let load = async {
        let response = next.run(request).await;
        let status = response.status();
        let body = to_bytes(response.into_body(), usize::MAX).await;
        body.ok().filter(|_| status.is_success()).ok_or(status)
    };
    let body = moka.pages.try_get_with(key, load).await.map_err(|status| Error(*status))?;
    Ok(([(CONTENT_TYPE, "application/json")], body).into_response())
}
