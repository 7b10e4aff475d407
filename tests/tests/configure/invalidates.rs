//! `#[invalidates]` on a write handler.

use axum::extract::{Path, State};
use axum::{Extension, Router, routing};
use cache_layer::{cached, invalidates};
use http::{HeaderMap, StatusCode};

use crate::client::{cache, get, put, seconds, wait};
use crate::origin::Origin;

#[cached(ttl = "1h", tags("item:{id}"))]
async fn item(State(origin): State<Origin>) -> String {
    origin.call().await.to_string()
}

#[cached(ttl = "1h", tags("list:{shelf}"))]
async fn list(State(origin): State<Origin>) -> String {
    origin.call().await.to_string()
}

/// Answers with the status in the body, or else never.
#[invalidates(tags("item:{id}"), soft("list:{shelf}"))]
async fn write(Path(_id): Path<u64>, _: HeaderMap, status: String) -> StatusCode {
    match status.parse() {
        Ok(status) => status,
        Err(_) => std::future::pending().await,
    }
}

fn routes() -> Router {
    Router::new()
        .route("/items", routing::get(list))
        .route("/items/{id}", routing::get(item))
        .route("/items/{id}/edit", routing::put(write))
        .with_state(Origin::default())
}

#[tokio::test(start_paused = true)]
async fn a_write_that_may_have_committed_purges_its_own_tags() {
    for status in ["204", "303", "500", "504"] {
        let app = routes().layer(Extension(cache()));
        for uri in ["/items/7", "/items/8", "/items?shelf=a"] {
            get(&app, uri).await;
        }
        wait(2).await;
        assert_eq!(put(&app, "/items/7/edit?shelf=a", status).await.status.to_string(), status);
        get(&app, "/items/7").await.is("4", "stored");
        get(&app, "/items/8").await.is("2", "hit");
        get(&app, "/items?shelf=a").await.is("3", "stale");
        wait(1).await;
        get(&app, "/items?shelf=a").await.is("5", "hit");
    }
}

#[tokio::test(start_paused = true)]
async fn a_rejected_write_purges_nothing() {
    let app = routes().layer(Extension(cache()));
    get(&app, "/items/7").await;
    get(&app, "/items/seven").await;
    assert_eq!(put(&app, "/items/7/edit", "403").await.status, 403);
    assert_eq!(put(&app, "/items/seven/edit", "204").await.status, 400);
    get(&app, "/items/7").await.is("1", "hit");
    get(&app, "/items/seven").await.is("2", "hit");
}

#[tokio::test(start_paused = true)]
async fn a_write_whose_client_hangs_up_still_purges() {
    let app = routes().layer(Extension(cache()));
    get(&app, "/items/7").await;
    tokio::time::timeout(seconds(1), put(&app, "/items/7/edit", "never")).await.unwrap_err();
    get(&app, "/items/7").await.is("2", "stored");
}

#[tokio::test(start_paused = true)]
async fn a_router_without_the_cache_refuses_the_write() {
    let reply = put(&routes(), "/items/7/edit", "204").await;
    assert_eq!(reply.status, 500);
    assert!(reply.body.contains(".layer(Extension(cache.clone()))"));
}
