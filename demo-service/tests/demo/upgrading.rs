//! What the released shop stored still opens. The released shops wrote the archives.

use std::fs;
use std::process::Command;

use cache_layer_tests::Redis;
use serde_json::{Value, json};

use crate::program::{Shop, Site};

const FLAGS: &str = "--release fixture --policies policies.toml";

/// The site, and the token of its one customer, who has placed two orders.
fn unpack() -> (Site, String) {
    unpack_release("097b1bf")
}

fn unpack_release(commit: &str) -> (Site, String) {
    let site = Site::sqlite();
    let archive = format!("{}/tests/demo/released-{commit}.tar.gz", env!("CARGO_MANIFEST_DIR"));
    let tar = Command::new("tar").args(["-xzf", &archive, "-C"]).arg(site.path("")).status();
    assert!(tar.unwrap().success());
    let token = fs::read_to_string(site.path("token")).unwrap().trim().to_owned();
    (site, token)
}

/// Whatever lacks these changes came from the cache.
async fn change_the_database(site: &Site) {
    site.sql("UPDATE products SET stock = 5; UPDATE categories SET name = 'New'").await;
    site.sql("UPDATE customers SET token_hash = id").await;
}

async fn orders(shop: &Shop, token: &str) -> Vec<Value> {
    let reply = shop.send("GET", "/me/orders", Some(token), "").await;
    assert_eq!(reply.status, 200);
    reply.json().as_array().unwrap().clone()
}

async fn assert_entries_and_purges_hold(shop: &Shop) {
    assert_eq!(shop.get("/products/8").await.json()["stock"], 1000, "it was stored");
    assert_eq!(shop.get("/products/7").await.json()["stock"], 5, "it was purged");
    let name = &shop.get("/categories").await.json()[0]["name"];
    assert_eq!(name, "New", "a cached handler's old entry could be another handler's");
}

#[tokio::test]
async fn the_released_shops_database_opens_whole() {
    let (site, token) = unpack();
    let shop = site.serve("").await;
    assert_eq!(orders(&shop, &token).await.len(), 2);
    let basket = json!({ "lines": [{ "product_id": 7, "quantity": 1 }] });
    assert_eq!(shop.post("/orders", Some(&token), basket).await.status, 201);
    assert_eq!(shop.get("/products/7").await.json()["stock"], 997);
    assert_eq!(site.sql("SELECT COUNT(*) FROM orders").await, Some(23));
}

/// Two shops start on it at once, as in a fleet, and a third later.
async fn assert_migrates_once(site: &Site, token: &str) {
    assert_eq!(site.sql("SELECT version FROM shop_schema").await, Some(1));
    let count = async || site.sql("SELECT COUNT(*) FROM order_lines").await;
    let before = count().await;
    for running in [site.launch(""), site.launch("")] {
        running.ready(site).await;
    }
    let shop = site.serve("").await;
    assert_eq!(site.log().matches("Migrated").count(), 1, "{}", site.log());
    assert_eq!(site.sql("SELECT version FROM shop_schema").await, Some(2));
    assert_eq!(count().await, before);

    let path = format!("/me/favourites/{}", shop.get("/products/top").await.json()[0]["id"]);
    assert_eq!(shop.send("PUT", &path, Some(token), "").await.status, 204);
    assert_eq!(shop.send("GET", "/me/top", Some(token), "").await.json()[0]["favourite"], true);
}

#[tokio::test]
async fn the_released_shops_sqlite_database_is_migrated() {
    let (site, token) = unpack();
    assert_migrates_once(&site, &token).await;
}

#[tokio::test]
async fn the_released_shops_postgres_database_is_migrated() {
    let site = Site::postgres();
    site.postgres.as_ref().unwrap().query(include_str!("released-097b1bf.postgres.sql"));
    site.give_tokens(1).await;
    assert_migrates_once(&site, "token-1").await;
}

async fn assert_has_its_favourite(site: &Site, token: &str) {
    let shop = site.serve("").await;
    let count = async || site.sql("SELECT COUNT(*) FROM favourites WHERE product_id = 7").await;
    assert_eq!(count().await, Some(1));
    assert_eq!(shop.send("DELETE", "/me/favourites/7", Some(token), "").await.status, 204);
    assert_eq!(count().await, Some(0));
}

#[tokio::test]
async fn schema_2_opens_in_sqlite() {
    let (site, token) = unpack_release("cfec7be");
    assert_has_its_favourite(&site, &token).await;
}

#[tokio::test]
async fn schema_2_opens_in_postgres() {
    let site = Site::postgres();
    site.postgres.as_ref().unwrap().query(include_str!("released-097b1bf.postgres.sql"));
    site.postgres.as_ref().unwrap().query(include_str!("released-cfec7be.postgres.sql"));
    site.give_tokens(1).await;
    assert_has_its_favourite(&site, "token-1").await;
}

#[tokio::test]
async fn the_released_shops_disk_store_is_served_and_its_purges_hold() {
    let (site, _) = unpack();
    change_the_database(&site).await;
    // The time of the last write, which must not be in this machine's future.
    let mut bytes = fs::read(site.path("cache.bin")).unwrap();
    bytes[32..40].fill(0);
    fs::write(site.path("cache.bin"), bytes).unwrap();
    assert_entries_and_purges_hold(&site.serve(&format!("{FLAGS} --disk cache.bin")).await).await;
}

#[tokio::test]
async fn the_released_shops_redis_data_is_served_and_its_purges_hold() {
    let ((site, token), redis) = (unpack(), Redis::start());
    change_the_database(&site).await;
    let restore = Command::new("redis-cli")
        .args(["-u", &redis.url(), "--pipe"])
        .stdin(fs::File::open(site.path("redis.resp")).unwrap())
        .output();
    assert!(restore.unwrap().status.success());

    let shop = site.serve(&format!("{FLAGS} --redis-deadline 5s --redis {}", redis.url())).await;
    assert_entries_and_purges_hold(&shop).await;
    assert_eq!(orders(&shop, &token).await.len(), 2, "only the stored value still knows the token");
    assert_eq!(shop.get("/ready").await.json()["total"], 3, "two listed URLs, and a popular one");
}
