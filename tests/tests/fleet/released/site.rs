//! The application that wrote the fixtures, and that reads them. It must compile against each release.

use std::convert::Infallible;
use std::time::Duration;

use axum::Router;
use axum::body::{Body, to_bytes};
use axum::routing::get;
use cache_layer::{Cache, CacheBuilder, Policy};
use serde::{Deserialize, Serialize};
use tower::ServiceExt;

pub const DISK_BYTES: u64 = 1 << 20;

/// A command for Redis, or an item of Memcached. Each character stands for a byte.
pub type Dump = Vec<Vec<String>>;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Price {
    cents: u32,
    edition: String,
}

/// Whatever it loads names its edition.
pub struct Site {
    pub cache: Cache,
    router: Router,
    edition: &'static str,
}

impl Site {
    pub fn new(builder: CacheBuilder, edition: &'static str) -> Self {
        let long = Duration::from_secs(10);
        let builder = builder.namespace("shop").version("v1").compress_entries_over(1000);
        let cache = builder.redis_deadline(long).memcached_deadline(long).build().unwrap();
        let router = Router::new()
            .route("/items/{id}", get(async move || edition))
            .route("/large/{id}", get(async move || format!("{edition}{}", " ".repeat(50_000))))
            .route("/switched/{id}", get(async move || edition))
            .route_layer(cache.layer(Policy::pinned().public().tag_template("item:{id}")));
        Self { cache, router, edition }
    }

    /// The edition of the page, and whether the cache took part.
    pub async fn page(&self, path: &str) -> (String, bool) {
        let request = http::Request::get(path).header("host", "shop.example").body(Body::empty());
        let (head, body) =
            self.router.clone().oneshot(request.unwrap()).await.unwrap().into_parts();
        let body = String::from_utf8(to_bytes(body, usize::MAX).await.unwrap().into()).unwrap();
        (body.trim().into(), head.headers.contains_key("cache-status"))
    }

    /// The editions of a page, a compressed page and a value, and then of a page and a value that the
    /// writer purges.
    pub async fn editions(&self) -> [String; 5] {
        let page = async |path| self.page(path).await.0;
        let value = async |tag: &str| {
            let price = Price { cents: 499, edition: self.edition.into() };
            let (policy, load) = (Policy::pinned().tag(tag), async || Ok::<_, Infallible>(price));
            self.cache.get_or_load(tag, &policy, load).await.unwrap().edition
        };
        [
            page("/items/1").await,
            page("/large/1").await,
            value("item:1").await,
            page("/items/2").await,
            value("item:2").await,
        ]
    }
}
