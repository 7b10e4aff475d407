//! The flags of `serve`, and what an operator sees.

use cache_layer_tests::{Browser, Port, Redis, eventually};
use serde_json::json;

use crate::program::{ADMIN, Site};

#[tokio::test]
async fn a_restart_with_a_disk_store_runs_no_query() {
    let site = Site::sqlite();
    let shop = site.serve("--disk cache.bin --ttl 1h").await;
    let list = shop.get("/products/top").await.text;
    assert_eq!(shop.queries().await, 1);
    assert!(shop.terminate().success());

    let shop = site.serve("--disk cache.bin --ttl 1h").await;
    assert_eq!(shop.get("/products/top").await.text, list);
    assert_eq!(shop.queries().await, 0);
}

#[tokio::test]
async fn shops_on_one_redis_share_entries_purges_and_new_products() {
    let (site, redis) = (Site::postgres(), Redis::start());
    let flags = format!("--ttl 1h --redis-deadline 5s --redis {}", redis.url());
    let first = site.serve(&flags).await;
    let second = site.serve(&format!("{flags} --disk cache.bin")).await;
    assert!(second.get("/products/top").await.is_hit());
    assert_eq!(first.queries().await + second.queries().await, 1);

    let stock = async || second.get("/products/7").await.json()["stock"].clone();
    assert_eq!(stock().await, 1000);
    first.post("/orders", None, json!({ "lines": [{ "product_id": 7, "quantity": 1 }] })).await;
    eventually("the other shop shows the order", async || stock().await == 999).await;

    let rake = json!({ "name": "Rake", "category": "garden", "price_cents": 1999, "stock": 5 });
    assert_eq!(first.post("/products", Some(ADMIN), rake).await.status, 201);
    assert_eq!(second.get("/products/2001").await.status, 200);
}

#[tokio::test]
async fn the_sample_policy_file_caches_both_routes() {
    let site = Site::sqlite();
    std::fs::write(site.path("policies.toml"), include_str!("../../policies.toml")).unwrap();
    let shop = site.serve("--policies policies.toml").await;
    for path in ["/products/top", "/products/7"] {
        shop.get(path).await;
        assert!(shop.send("GET", path, Some("a-token"), "").await.is_hit(), "{path}");
    }
}

#[tokio::test]
async fn a_route_that_the_policy_file_excludes_is_not_cached() {
    let site = Site::sqlite();
    std::fs::write(site.path("policies.toml"), "[\"/products/top\"]\nexclude = true\n").unwrap();
    let shop = site.serve("--policies policies.toml").await;
    let before = shop.queries().await;
    shop.get("/products/top").await;
    assert_eq!(shop.queries().await, before + 1);
}

#[tokio::test]
async fn the_shop_follows_its_policy_file_and_refuses_a_bad_one() {
    let site = Site::sqlite();
    let save = |text: &str| std::fs::write(site.path("policies.toml"), text).unwrap();
    save("['/products/{id}']\nttl = '1h'\n");
    let shop = site.serve("--policies policies.toml").await;
    shop.get("/products/7").await;

    save("['/products/{id}']\nttl = 'soon'\n");
    eventually("it is refused", async || site.log().contains("policies.toml, line 2")).await;
    assert!(shop.get("/products/7").await.is_hit());

    site.sql("UPDATE products SET stock = 5").await;
    save("['/products/{id}']\nttl = '1ms'\n");
    let stock = async || shop.get("/products/7").await.json()["stock"].clone();
    eventually("the shorter TTL holds", async || stock().await == 5).await;
    assert_eq!(site.log().matches("line 2").count(), 1);
}

#[test]
fn bad_settings_name_their_cause_and_no_password() {
    let closed = Port::free();
    for (flags, cause) in [
        ("--policies missing.toml", "missing.toml"),
        ("--policies bad.toml", "line 2"),
        ("--follow", "needs --database postgres://"),
        ("--ttl 0s", "longer than zero"),
        ("--database mysql://shop:hunter2@127.0.0.1/shop", "must start with"),
        ("--database sqlite::memory:", "needs a file"),
        (&format!("--database postgres://shop:hunter2@127.0.0.1:{closed}/shop"), "cannot connect"),
        ("--redis ftp://shop:hunter2@127.0.0.1", "redis"),
    ] {
        let site = Site::sqlite();
        std::fs::write(site.path("bad.toml"), "[\"/products/top\"]\nttl = \"soon\"\n").unwrap();
        let log = site.refusal(flags);
        assert!(log.contains(cause) && !log.contains("hunter2"), "{flags}: {log}");
    }
}

#[tokio::test]
async fn metrics_name_the_route() {
    let site = Site::sqlite();
    let shop = site.serve("").await;
    shop.get("/products/7").await;
    eventually("the request is counted", async || {
        let metrics = shop.get("/metrics").await.text;
        metrics
            .lines()
            .any(|line| line.starts_with("cache_layer_") && line.contains("/products/{id}"))
    })
    .await;
}

#[tokio::test]
async fn the_dashboards_stampedes_need_the_token() {
    let site = Site::sqlite();
    let shop = site.serve("--ttl 1h").await;
    let before = shop.queries().await;
    for path in ["/drill/protected", "/drill/unprotected"] {
        for (method, token) in [("GET", None), ("POST", None), ("POST", Some("a-guess"))] {
            assert_eq!(shop.send(method, path, token, "").await.status, 401);
        }
    }
    assert_eq!(shop.get("/admin/stats").await.status, 401);
    assert_eq!(shop.send("GET", "/admin/stats", Some(ADMIN), "").await.status, 200);
    assert_eq!(shop.queries().await, before);

    assert_eq!(shop.get("/drill/result").await.status, 401);
}

#[tokio::test]
async fn the_stampedes_count_real_queries_in_any_order_and_mode_and_change_no_other_figure() {
    let site = Site::sqlite();
    let shop = site.serve("--ttl 1h").await;
    let mut browser = Browser::start();
    browser.open(&format!("http://{}/admin/", shop.address));
    browser.expect("#login", "Admin token");
    browser.enter("#token", ADMIN);
    browser.expect("#actions", "protection off");
    let figures = async || {
        let overview = shop.send("GET", "/admin/overview", Some(ADMIN), "").await;
        overview.json()["savings"].take()
    };
    let untouched = figures().await;

    for (mode, protection) in
        [("on", "on"), ("shadow", "off"), ("on", "on"), ("off", "on"), ("shadow", "on")]
    {
        shop.post("/admin/mode", Some(ADMIN), json!({"mode": mode})).await;
        let (before, place) = (shop.queries().await, if protection == "on" { 1 } else { 2 });
        browser.query(&format!("#actions button:nth-child({place})"), "click()");
        browser.expect("#action-result", &format!("protection {protection}: 800 requests began"));
        let (said, ran) = (browser.text("#action-result"), shop.queries().await - before);
        if protection == "on" {
            assert!(ran == 1 && said.contains("began 1 query. 0 failed"), "{mode}: {ran}: {said}");
        } else {
            assert!(ran > 1 && said.contains(&format!("began {ran} queries")), "{ran}: {said}");
        }
    }
    assert_eq!(figures().await, untouched);
}
