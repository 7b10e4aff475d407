//! Switching on again takes no client back to an older answer, on one node or three.

use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use axum::Router;
use axum::routing::get;
use cache_layer::{Cache, CacheBuilder, Mode, Policy};
use cache_layer_tests::{Redis, eventually};
use serde_json::json;

use crate::admin::Console;
use crate::site::{HOUR, fetch};

/// `/price` and `/other` both answer with the row.
struct Node {
    cache: Cache,
    router: Router,
    console: Console,
}

impl Node {
    fn new(builder: CacheBuilder, row: &Arc<AtomicU32>) -> Self {
        let (cache, row) = (builder.build().unwrap(), row.clone());
        let page = get(async move || row.load(SeqCst).to_string());
        let router = Router::new().route("/price", page.clone()).route("/other", page);
        let router = router.route_layer(cache.layer(Policy::ttl(HOUR).tag("row")));
        Self { console: Console::of(&cache), cache, router }
    }

    async fn on(redis: &Redis, mode: Mode, row: &Arc<AtomicU32>) -> Self {
        let builder = Cache::builder().redis(redis.url()).redis_deadline(Duration::from_secs(5));
        let node = Self::new(builder.lease(Duration::from_secs(30)).mode(mode), row);
        eventually("it has joined", async || node.cache.stats().second_tier_up() == Some(true))
            .await;
        node
    }

    async fn get(&self, url: &str) -> String {
        fetch(&self.router, url, &[]).await.text
    }

    async fn until_price_is(&self, mode: Mode) {
        let now = || self.cache.stats().route("/price").unwrap().mode();
        eventually("the switch has come", async || now() == mode).await;
    }
}

#[tokio::test]
async fn no_node_goes_back_to_an_old_price_and_other_routes_stay_warm() {
    for mode in [Mode::Shadow, Mode::Off] {
        let (redis, row) = (Redis::start(), Arc::default());
        let join = || Node::on(&redis, Mode::On, &row);
        let nodes = [join().await, join().await, join().await];
        for node in &nodes {
            assert_eq!([node.get("/price").await, node.get("/other").await], ["0", "0"]);
        }
        nodes[0].console.switch(json!({"route": "/price", "mode": mode})).await;
        for node in &nodes {
            node.until_price_is(mode).await;
        }
        row.store(1, SeqCst);
        assert_eq!(nodes[1].get("/price").await, "1");
        // Its purges go out in order, so the one for the route has then arrived too.
        nodes[1].cache.invalidate_tag("nothing").await;

        nodes[2].console.switch(json!({"route": "/price", "mode": "on"})).await;
        for node in &nodes {
            node.until_price_is(Mode::On).await;
            assert_eq!([node.get("/price").await, node.get("/other").await], ["1", "0"], "{mode}");
        }
        assert_eq!(join().await.get("/price").await, "1");
    }
}

#[tokio::test]
async fn a_node_that_starts_in_shadow_mode_purges_for_the_fleet_only_what_it_finds_wrong() {
    let (redis, row) = (Redis::start(), Arc::default());
    let (serving, canary) =
        (Node::on(&redis, Mode::On, &row).await, Node::on(&redis, Mode::Shadow, &row).await);
    for node in [&serving, &canary] {
        assert_eq!([node.get("/price").await, node.get("/other").await], ["0", "0"]);
    }
    row.store(1, SeqCst);
    eventually("the wrong price is gone", async || {
        canary.get("/price").await == serving.get("/price").await
    })
    .await;
    assert_eq!(serving.get("/other").await, "0");
}

#[tokio::test]
async fn a_purge_in_shadow_mode_is_counted_and_followed_by_all_three_nodes() {
    let (redis, row) = (Redis::start(), Arc::default());
    let join = || Node::on(&redis, Mode::Shadow, &row);
    let nodes = [join().await, join().await, join().await];
    for node in &nodes {
        node.get("/price").await;
        eventually("it has the trace", async || node.cache.stats().entries() == 1).await;
    }
    let receipt = nodes[0].console.purge(json!({"tag": "row"})).await.json();
    assert_eq!(json!([receipt["matched"], receipt["reach"]]), json!([1, "everywhere"]));
    for node in &nodes[1..] {
        let has_heard = || node.cache.stats().purges().any(|it| it.0 == "fleet");
        eventually("the purge has come", async || has_heard()).await;
        assert_eq!(node.console.purge(json!({"tag": "row"})).await.json()["matched"], 0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_reload_to_shadow_mode_and_back_serves_no_older_answer() {
    let (cache, row) = (Cache::builder().build().unwrap(), Arc::<AtomicU32>::default());
    let policies = |mode| format!("['/price']\nttl = '1h'\nmode = '{mode}'").parse().unwrap();
    let ((layer, handle), read) = (cache.reloadable_layer(policies("on")), row.clone());
    let page = get(async move || read.load(SeqCst).to_string());
    let router = Router::new().route("/price", page).layer(layer);
    for (mode, price) in [("on", 0), ("shadow", 1), ("on", 1), ("off", 2), ("on", 2)] {
        handle.replace(policies(mode));
        row.store(price, SeqCst);
        assert_eq!(fetch(&router, "/price", &[]).await.text, price.to_string());
    }
}
