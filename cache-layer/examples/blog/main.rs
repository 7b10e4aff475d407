//! A plain blog on sqlx, with signed-in readers, cached for hours with no tag and no purge.
//!
//! Caching added one attribute to each page, and added or changed the lines that end in `// cache`.
//! The server needs `wal_level = logical`.
//!
//! ```sh
//! psql "$DATABASE_URL" -f cache-layer/examples/blog/schema.sql
//! cargo run --example blog --features sqlx &
//! curl -i -H 'Authorization: Bearer ann' localhost:3000/posts --json '{"title":"Tea","body":"Hot"}'
//! curl -i -H 'Authorization: Bearer bob' localhost:3000/posts/1
//! ```

pub mod db;

use axum::extract::{Path, Request, State};
use axum::http::{HeaderMap, StatusCode, header::AUTHORIZATION};
use axum::middleware::map_request_with_state;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post, put};
use axum::{BoxError, Extension, Json, Router};
use cache_layer::{Cache, cached, memoize}; // cache
use sqlx::PgPool;
use sqlx::postgres::PgPoolOptions;

use self::db::{Draft, Headline, Post, Reader};

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let url = std::env::var("DATABASE_URL").map_err(|_| "set DATABASE_URL to postgres://…")?;
    let listener = tokio::net::TcpListener::bind("127.0.0.1:3000").await?;
    Ok(axum::serve(listener, app(&url).await?).await?)
}

pub async fn app(url: &str) -> Result<Router, BoxError> {
    let cache = Cache::builder().build()?; // cache
    let follower = cache.follow_postgres(url).track_queries().start().await?; // cache
    let pool = follower.pool(PgPoolOptions::new(), url.parse()?).await?; // cache
    Ok(Router::new()
        .route("/posts", get(latest).post(publish))
        .route("/posts/{id}", get(one))
        .route("/posts/{id}/comments", post(comment))
        .route("/feed", get(feed))
        .route("/following/{author}", put(follow))
        .route_layer(map_request_with_state(pool.clone(), sign_in))
        .layer(Extension(cache)) // cache
        .layer(follower.layer()) // cache
        .with_state(pool))
}

/// Every new post changes this list, so it may lag by one query.
#[cached(ttl = "6h", public, soft_tracking)]
async fn latest(State(pool): State<PgPool>) -> Result<Json<Vec<Headline>>, Error> {
    Ok(Json(db::latest(&pool).await?))
}

#[cached(ttl = "6h", public)]
async fn one(State(pool): State<PgPool>, Path(id): Path<i64>) -> Result<Json<Post>, Error> {
    Ok(Json(db::post(&pool, id).await?))
}

#[cached(ttl = "6h")]
async fn feed(
    State(pool): State<PgPool>,
    #[key] Extension(reader): Extension<Reader>,
) -> Result<Json<Vec<Headline>>, Error> {
    Ok(Json(db::feed(&pool, reader).await?))
}

pub async fn publish(
    State(pool): State<PgPool>,
    Extension(author): Extension<Reader>,
    Json(draft): Json<Draft>,
) -> Result<Json<i64>, Error> {
    Ok(Json(db::publish(&pool, author, &draft).await?))
}

pub async fn comment(
    State(pool): State<PgPool>,
    Extension(author): Extension<Reader>,
    Path(post): Path<i64>,
    body: String,
) -> Result<(), Error> {
    Ok(db::comment(&pool, author, post, &body).await?)
}

pub async fn follow(
    State(pool): State<PgPool>,
    Extension(reader): Extension<Reader>,
    Path(author): Path<i64>,
) -> Result<(), Error> {
    Ok(db::follow(&pool, reader, author).await?)
}

/// It runs for every request, hits included.
async fn sign_in(
    State(pool): State<PgPool>,
    Extension(cache): Extension<Cache>, // cache
    mut request: Request,
) -> Result<Request, Error> {
    let reader = reader(&cache, &pool, &token_hash(request.headers())?).await?; // cache
    request.extensions_mut().insert(reader.ok_or(Error(StatusCode::UNAUTHORIZED))?);
    Ok(request)
}

#[memoize(ttl = "6h")] // cache, with the next line
async fn reader(cache: &Cache, #[unkeyed] pool: &PgPool, hash: &str) -> Result<Option<Reader>> {
    Ok(db::reader(pool, hash).await?)
}

pub fn token_hash(headers: &HeaderMap) -> Result<String, Error> {
    let token = headers.get(AUTHORIZATION).and_then(|it| it.as_bytes().strip_prefix(b"Bearer "));
    Ok(blake3::hash(token.ok_or(Error(StatusCode::UNAUTHORIZED))?).to_string())
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone)]
pub struct Error(pub StatusCode);

impl<E: Into<BoxError>> From<E> for Error {
    fn from(error: E) -> Self {
        let error = error.into();
        Self(match error.downcast_ref() {
            Some(sqlx::Error::RowNotFound) => StatusCode::NOT_FOUND,
            Some(sqlx::Error::Database(it)) if it.is_foreign_key_violation() => {
                StatusCode::NOT_FOUND
            }
            _ => {
                eprintln!("{error}");
                StatusCode::SERVICE_UNAVAILABLE
            }
        })
    }
}

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        self.0.into_response()
    }
}
