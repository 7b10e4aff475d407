//! The blog example, as its readers meet it.

#[allow(dead_code)]
#[path = "../../../cache-layer/examples/blog/main.rs"]
mod example;

use axum::body::{Body, to_bytes};
use axum::extract::Request;
use cache_layer_tests::{Postgres, eventually};
use tower::ServiceExt;

#[tokio::test]
async fn readers_get_hits_their_own_feeds_and_every_write() {
    let postgres = Postgres::start();
    postgres.query(include_str!("../../../cache-layer/examples/blog/schema.sql"));
    let app = example::app(&postgres.url()).await.unwrap();
    let send = async |token: &str, method: &str, path: &str, body: &'static str| {
        let request = (Request::builder().method(method).uri(path))
            .header("authorization", format!("Bearer {token}"))
            .header("content-type", "application/json");
        let response = app.clone().oneshot(request.body(Body::from(body)).unwrap()).await.unwrap();
        let head = format!("{} {:?}", response.status(), response.headers().get("cache-status"));
        format!("{head} {:?}", to_bytes(response.into_body(), usize::MAX).await.unwrap())
    };
    let shows = async |token, path, words: &str| {
        eventually(words, async || send(token, "GET", path, "").await.contains(words)).await;
    };
    let cached = async |token, path| shows(token, path, "; hit").await;

    cached("bob", "/feed").await;
    shows("bob", "/posts/1", "404").await;
    send("ann", "POST", "/posts", r#"{"title": "Tea", "body": "Hot"}"#).await;
    shows("bob", "/posts", "Tea").await;
    send("bob", "PUT", "/following/1", "").await;
    shows("bob", "/feed", "Tea").await;
    assert!(!send("ann", "GET", "/feed", "").await.contains("Tea"));

    cached("ann", "/posts/1").await;
    cached("bob", "/feed").await;
    send("bob", "POST", "/posts/1/comments", "Milk?").await;
    shows("ann", "/posts/1", "Milk?").await;
    assert!(send("bob", "GET", "/feed", "").await.contains("; hit"));

    postgres.query("UPDATE users SET name = 'Rob', token_hash = NULL WHERE name = 'Bob'");
    shows("ann", "/posts/1", "Rob").await;
    shows("bob", "/feed", "401").await;
}
