//! Sends requests to a router, and reads what comes back.

use std::time::Duration;

use axum::Router;
use axum::body::{Body, to_bytes};
use cache_layer::Cache;
use http::{HeaderMap, Request};
use tower::ServiceExt;

/// A cache whose lifetimes are exactly those of its policies.
pub fn cache() -> Cache {
    Cache::builder().jitter_share(0.0).build().unwrap()
}

pub fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

/// Moves the paused clock on, once everything that can run has.
pub async fn wait(count: u64) {
    tokio::time::sleep(seconds(count)).await;
}

/// The same in one step, for a long time in which the cache's tasks need not wake each second.
pub async fn jump(count: u64) {
    tokio::time::advance(seconds(count - 1)).await;
    wait(1).await;
}

#[derive(Clone, Debug, PartialEq)]
pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: String,
}

impl Reply {
    /// The header's lines joined, and empty if there is none.
    pub fn header(&self, name: &str) -> String {
        let lines = self.headers.get_all(name).iter().map(|value| value.to_str().unwrap());
        lines.collect::<Vec<_>>().join(", ")
    }

    /// Asserts the body, and a part of `Cache-Status`.
    #[track_caller]
    pub fn is(&self, body: &str, how: &str) -> &Self {
        let status = self.header("cache-status");
        assert!(self.body == body && status.contains(how), "{self:#?}");
        // RFC 9211 calls a stale answer a hit too.
        assert!(how != "hit" || !status.contains("stale"), "{self:#?}");
        self
    }
}

pub async fn get(app: &Router, uri: &str) -> Reply {
    get_with(app, uri, &[]).await
}

pub async fn get_with(app: &Router, uri: &str, headers: &[(&str, &str)]) -> Reply {
    let request = (headers.iter())
        .fold(Request::get(uri), |request, (name, value)| request.header(*name, *value));
    send(app, request.body(Body::empty()).unwrap()).await
}

pub async fn put(app: &Router, uri: &str, body: &'static str) -> Reply {
    send(app, Request::put(uri).body(Body::from(body)).unwrap()).await
}

pub async fn send(app: &Router, request: Request<Body>) -> Reply {
    let (head, body) = app.clone().oneshot(request).await.unwrap().into_parts();
    let body = String::from_utf8(to_bytes(body, usize::MAX).await.unwrap().into()).unwrap();
    Reply { status: head.status.as_u16(), headers: head.headers, body }
}
