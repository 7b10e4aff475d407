//! The dashboard's buttons: a stampede that the shop sends to itself.
//!
//! A drill has a cache and a pool of its own. So the shop's modes do not change it, and it changes none
//! of the dashboard's figures. It has a fixed size and target, only one runs at a time, and the caller
//! must put all of these routes behind the admin token.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use cache_layer::{Cache, Policy};
use tokio::sync::Mutex;
use tokio::time::sleep;

use super::client::{Connection, volley};
use super::figures::{self, Latencies};
use super::stampede::REQUESTS;
use crate::db::Db;
use crate::db::products::BestSeller;
use crate::shop::{Error, GATEWAY_TIMEOUT, Shop};

pub const PROTECTED: &str = "/drill/protected";
pub const UNPROTECTED: &str = "/drill/unprotected";
const RESULT: &str = "/drill/result";

#[derive(Clone)]
struct Drill {
    cache: Cache,
    db: Db,
    shop: SocketAddr,
    /// The last stampede's result. It is locked while one runs.
    turn: Arc<Mutex<Option<String>>>,
}

/// On each path, `GET` is the top list, cached or not, and `POST` sends the crowd to it.
pub fn router(db: &Db, mut shop: SocketAddr) -> anyhow::Result<Router<Shop>> {
    if shop.ip().is_unspecified() {
        shop.set_ip(if shop.is_ipv4() {
            Ipv4Addr::LOCALHOST.into()
        } else {
            Ipv6Addr::LOCALHOST.into()
        });
    }
    let cache = Cache::builder().metrics_name("drill").load_timeout(GATEWAY_TIMEOUT).build()?;
    let layer = cache.layer(Policy::ttl(Duration::from_hours(1)).public());
    let start = |path| post(move |drill, headers| start(drill, headers, path));
    Ok(Router::new()
        .route(PROTECTED, get(top).route_layer(layer).merge(start(PROTECTED)))
        .route(UNPROTECTED, get(top).merge(start(UNPROTECTED)))
        .route(RESULT, get(result))
        .with_state(Drill { cache, db: db.apart()?, shop, turn: Arc::default() }))
}

async fn top(State(drill): State<Drill>) -> Result<Json<Vec<BestSeller>>, Error> {
    Ok(Json(drill.db.top_products(None).await?))
}

/// Answers at once: an unprotected crowd takes as long as the gateway timeout.
async fn start(
    State(Drill { cache, db, shop, turn }): State<Drill>,
    headers: HeaderMap,
    path: &'static str,
) -> Result<Response, Error> {
    let turn = turn.try_lock_owned();
    let mut turn =
        turn.map_err(|_| Error::new(StatusCode::CONFLICT, "a stampede is already running"))?;
    let mut crowd = Vec::new();
    for _ in 0..REQUESTS {
        let connection = Connection::open(shop).await.map_err(Error::unavailable)?;
        crowd.push(connection.authorized(headers.get(header::AUTHORIZATION).cloned()));
    }
    cache.invalidate_all().await;
    tokio::spawn(async move {
        let before = db.usage().top_products_queries;
        let samples = volley(crowd, path).await;
        // A query outlasts its request, and the next stampede must not wait behind it.
        while db.usage().busy_connections > 0 {
            sleep(Duration::from_millis(50)).await;
        }
        let queries = db.usage().top_products_queries - before;
        let errors = samples.iter().filter(|sample| sample.failed).count();
        let p99 = figures::ms(Latencies::of(&samples).ms(990));
        let noun = if queries == 1 { "query" } else { "queries" };
        *turn = Some(format!(
            "{REQUESTS} requests began {queries} {noun}. {errors} failed, and the p99 was {p99}."
        ));
        drop(turn);
        tracing::info!(path, queries, errors, p99, "the stampede is over");
    });
    Ok(running())
}

async fn result(State(drill): State<Drill>) -> Result<Response, Error> {
    let Ok(result) = drill.turn.try_lock() else { return Ok(running()) };
    let result = result.clone().ok_or_else(|| Error::not_found("no stampede has run"))?;
    Ok(result.into_response())
}

fn running() -> Response {
    let text = format!("{REQUESTS} requests are on their way…");
    (StatusCode::ACCEPTED, [(header::LOCATION, RESULT)], text).into_response()
}
