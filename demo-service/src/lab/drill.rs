//! The dashboard's buttons: a stampede that the shop sends to itself.
//!
//! A drill has a fixed size and target, only one runs at a time, and the caller must put all of
//! these routes behind the admin token.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, header};
use axum::routing::{get, post};
use cache_layer::Cache;
use tokio::sync::Mutex;

use super::client::{Connection, volley};
use super::figures::{self, Latencies};
use super::stampede::REQUESTS;
use crate::shop::{Error, Shop, Strategy, products};

pub const PROTECTED: &str = "/drill/protected";
pub const UNPROTECTED: &str = "/drill/unprotected";

#[derive(Clone)]
struct Drill {
    cache: Cache,
    shop: SocketAddr,
    path: &'static str,
    turn: Arc<Mutex<()>>,
}

/// On each path, `GET` is the top list under one strategy and `POST` sends the crowd to it.
pub fn router(cache: &Cache, ttl: Duration, mut shop: SocketAddr) -> Router<Shop> {
    if shop.ip().is_unspecified() {
        shop.set_ip(if shop.is_ipv4() {
            Ipv4Addr::LOCALHOST.into()
        } else {
            Ipv6Addr::LOCALHOST.into()
        });
    }
    // A limit of its own, as large as the crowd, takes a route out from behind the cache's guard.
    let no_limit = const { NonZeroUsize::new(REQUESTS).unwrap() };
    let policies = [
        (PROTECTED, Strategy::Recommended.policy(ttl)),
        (UNPROTECTED, Strategy::Ttl.policy(ttl).map(|policy| policy.origin_limit(no_limit))),
    ];
    let turn = Arc::default();
    let mut router = Router::new();
    for (path, policy) in policies {
        let Some(policy) = policy else { continue };
        let drill = Drill { cache: cache.clone(), shop, path, turn: Arc::clone(&turn) };
        router = router
            .route(path, get(products::top).route_layer(cache.layer(policy.tag("drill"))))
            .route(path, post(start).with_state(drill));
    }
    router
}

/// Answers at once: an unprotected crowd takes as long as the gateway timeout.
async fn start(
    State(drill): State<Drill>,
    headers: HeaderMap,
) -> Result<(StatusCode, String), Error> {
    let turn = drill.turn.clone().try_lock_owned();
    let turn =
        turn.map_err(|_| Error::new(StatusCode::CONFLICT, "a stampede is already running"))?;
    let mut crowd = Vec::new();
    for _ in 0..REQUESTS {
        let connection = Connection::open(drill.shop).await.map_err(Error::unavailable)?;
        crowd.push(connection.authorized(headers.get(header::AUTHORIZATION).cloned()));
    }
    drill.cache.invalidate_tag("drill").await;
    tokio::spawn(async move {
        let samples = volley(crowd, drill.path).await;
        drop(turn);
        let errors = samples.iter().filter(|sample| sample.failed).count();
        let p99 = figures::ms(Latencies::of(&samples).ms(990));
        tracing::info!(path = drill.path, errors, p99, "the stampede is over");
    });
    Ok((StatusCode::ACCEPTED, format!("{REQUESTS} requests are on their way")))
}
