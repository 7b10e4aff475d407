//! Large entries are compressed on their way to the backend.

use std::sync::Arc;

use axum::Router;
use axum::routing::get;
use cache_layer::{Cache, CacheBuilder, Policy};
use cache_layer_tests::{Memcached, Redis};
use serde_json::json;
use tempfile::TempDir;

use crate::rig::{HOUR, Node, policy, settings};

fn products() -> String {
    let mut random = fastrand::Rng::with_seed(1);
    let product = |id: u32| {
        let name = String::from_iter((0..12).map(|_| random.lowercase()));
        let (cents, stock, url) = (random.u32(..100_000), random.u8(..), format!("/products/{id}"));
        json!({ "id": id, "name": name, "price_cents": cents, "in_stock": stock, "url": url })
    };
    serde_json::to_string(&Vec::from_iter((0..1000).map(product))).unwrap()
}

/// A node whose handler answers with `body`.
async fn node(settings: CacheBuilder, body: &str) -> Node {
    let (cache, body) = (settings.build().unwrap(), Arc::<str>::from(body));
    let page = get(async move || body.to_string());
    let router = Router::new().route("/{id}", page).route_layer(cache.layer(policy()));
    let node = Node { cache, router };
    node.until_connected().await;
    node
}

async fn value(node: &Node, loaded: String) -> String {
    let loader = move || async move { Ok::<_, ()>(loaded) };
    node.cache.get_or_load("list", &Policy::ttl(HOUR), loader).await.unwrap()
}

/// The bytes that Redis holds for a response with this body.
async fn stored(redis: &Redis, settings: CacheBuilder, body: &str) -> usize {
    redis.run(&["FLUSHALL"]);
    let node = node(settings, body).await;
    node.get("/top").await;
    node.cache.shutdown().await;
    redis.query(&["HSTRLEN", &redis.keys("*:entry")[0], "data"])
}

#[tokio::test]
async fn only_what_is_large_and_shrinks_is_compressed() {
    let redis = Redis::start();
    let over = |bytes| settings(&redis.url()).compress_entries_over(bytes);
    let (products, mut random) = (products(), fastrand::Rng::with_seed(1));
    let plain = stored(&redis, settings(&redis.url()), &products).await;
    let compressed = stored(&redis, over(4096), &products).await;
    println!("1,000 products take {plain} bytes, and {compressed} when compressed");
    assert!(plain > products.len() && compressed < plain / 2);
    assert!(stored(&redis, over(1 << 20), &products).await > products.len());

    let noise = String::from_iter((0..9500).map(|_| random.alphanumeric())) + &" ".repeat(500);
    assert!(stored(&redis, over(0), &noise).await > noise.len());
}

/// The reader has the feature and not the setting.
async fn is_read_back_and_purged(settings: impl Fn() -> CacheBuilder) {
    let products = products();
    let writer = node(settings().compress_entries_over(4096), &products).await;
    let first = writer.get("/top").await;
    writer.get("/purged").await;
    value(&writer, products.clone()).await;
    writer.cache.invalidate_tag("purged").await;
    writer.cache.shutdown().await;

    let reader = node(settings(), "reloaded").await;
    let again = reader.get("/top").await;
    assert!(again.is_from_redis() && again.body == products);
    assert_eq!(again.header("etag"), first.header("etag"));
    assert!(value(&reader, "reloaded".into()).await == products);
    assert_eq!(reader.get("/purged").await.body, "reloaded");
}

#[tokio::test]
async fn a_compressed_entry_is_read_from_redis() {
    let redis = Redis::start();
    is_read_back_and_purged(|| settings(&redis.url())).await;
}

#[tokio::test]
async fn a_compressed_entry_is_read_from_memcached() {
    let server = Memcached::start();
    let settings = || Cache::builder().memcached([server.address()]).memcached_deadline(HOUR);
    is_read_back_and_purged(settings).await;
}

#[tokio::test]
async fn a_compressed_entry_is_read_from_disk() {
    let folder = TempDir::new().unwrap();
    // Uncompressed, the entries would be too large for this file.
    is_read_back_and_purged(|| Cache::builder().disk(folder.path().join("cache.bin"), 2 << 20))
        .await;
}
