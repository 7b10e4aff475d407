//! A small application behind the cache, and the requests that tests send it.

use std::path::{Path as FilePath, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::extract::{Path, Query};
use axum::routing::get;
use cache_layer::{Cache, CacheBuilder, Policy};
use http::{HeaderMap, Request, StatusCode};
use http_body_util::BodyExt;
use serde::Deserialize;
use tempfile::TempDir;
use tower::ServiceExt;

pub const HOUR: Duration = Duration::from_secs(3600);
pub const MIB: u64 = 1 << 20;
pub const HOST: &str = "shop.example";

/// `/items/{id}` is tagged `item:{id}`, and answers with the site's edition and `?pad=` spaces.
pub struct Site {
    pub cache: Cache,
    pub router: Router,
    loads: Arc<AtomicUsize>,
}

#[derive(Deserialize)]
struct Padding {
    #[serde(default)]
    pad: usize,
}

impl Site {
    pub fn new(builder: CacheBuilder, policy: Policy, edition: &'static str) -> Self {
        let (cache, loads) = (builder.build().unwrap(), Arc::<AtomicUsize>::default());
        let counted = loads.clone();
        let item = async move |_: Path<String>, Query(Padding { pad }): Query<Padding>| {
            counted.fetch_add(1, SeqCst);
            edition.to_owned() + &" ".repeat(pad)
        };
        let layer = cache.layer(policy.tag_template("item:{id}"));
        let router = Router::new().route("/items/{id}", get(item).route_layer(layer));
        Self { cache, router, loads }
    }

    pub fn on_disk(file: &FilePath, edition: &'static str) -> Self {
        Self::new(Cache::builder().disk(file, 64 * MIB), Policy::ttl(HOUR), edition)
    }

    /// The edition that item `id` is served in.
    pub async fn item(&self, id: impl std::fmt::Display) -> String {
        let answer = fetch(&self.router, &format!("/items/{id}"), &[]).await;
        assert_eq!(answer.status, StatusCode::OK);
        answer.text.trim_end().into()
    }

    pub fn loads(&self) -> usize {
        self.loads.load(SeqCst)
    }

    pub fn has_disk(&self) -> bool {
        self.cache.stats().second_tier_up() == Some(true)
    }
}

/// A path in a folder that is removed with the first value.
pub fn scratch_file() -> (TempDir, PathBuf) {
    let folder = TempDir::new().unwrap();
    let file = folder.path().join("cache.bin");
    (folder, file)
}

/// A cleanly closed file with the `old` edition of items `0..items`.
pub async fn filled_file(items: usize) -> (TempDir, PathBuf) {
    let (folder, file) = scratch_file();
    let site = Site::on_disk(&file, "old");
    for id in 0..items {
        site.item(id).await;
    }
    assert!(site.has_disk());
    site.cache.shutdown().await;
    (folder, file)
}

pub struct Answer {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub text: String,
}

impl Answer {
    pub fn json(&self) -> serde_json::Value {
        serde_json::from_str(&self.text).unwrap_or_else(|_| panic!("not JSON: {}", self.text))
    }
}

pub async fn fetch(router: &Router, url: &str, headers: &[(&str, &str)]) -> Answer {
    send(router, "GET", url, headers, "").await
}

pub async fn send(
    router: &Router,
    method: &str,
    url: &str,
    headers: &[(&str, &str)],
    body: &str,
) -> Answer {
    let mut request = Request::builder().method(method).uri(url).header("host", HOST);
    for (name, value) in headers {
        request = request.header(*name, *value);
    }
    let request = request.body(Body::from(body.to_owned())).unwrap();
    let (head, body) = router.clone().oneshot(request).await.unwrap().into_parts();
    let text = String::from_utf8(body.collect().await.unwrap().to_bytes().into()).unwrap();
    Answer { status: head.status, headers: head.headers, text }
}

/// Serves the router on a free port, and returns its origin.
pub fn serve(runtime: &tokio::runtime::Runtime, router: Router) -> String {
    let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let origin = format!("http://{}", listener.local_addr().unwrap());
    runtime.spawn(axum::serve(listener, router).into_future());
    origin
}
