//! The slot never fills the disk, and small troubles do not cost it.

use cache_layer_tests::{Logs, Redis};

use super::*;

const CHANGE: &str = "UPDATE products SET price = price + 1 WHERE id = 1";
const TAGS: &[&str] = &["product:1", "product:2", "other"];

fn slots(postgres: &Postgres) -> String {
    postgres.query("SELECT temporary FROM pg_replication_slots")
}

#[tokio::test]
async fn without_a_cap_the_slot_goes_with_its_reader_and_a_handover_purges() {
    let (postgres, redis, logs) = (database(), Redis::start(), Logs::capture());
    let url = &postgres.url();
    set(&postgres, "max_slot_wal_keep_size", "-1");
    // As a fleet that is no longer there would have left it.
    postgres.query("SELECT pg_create_logical_replication_slot('cache_layer', 'pgoutput')");
    let start = || Node::start(in_fleet(&redis.url()), |cache| following(cache, url));
    let (first, second) = (start().await, start().await);
    assert_eq!((&*slots(&postgres), logs.count("With max_slot_wal_keep_size set")), ("t", 2));
    assert_eq!(second.purged_by(url, CHANGE, TAGS).await, TAGS[..1]);

    first.cache.shutdown().await;
    assert_eq!(second.purged_by(url, CHANGE, TAGS).await, TAGS[..2]);
    second.cache.shutdown().await;
    eventually("no slot is left", async || slots(&postgres).is_empty()).await;
}

#[tokio::test]
async fn a_slot_stops_outliving_its_reader_when_the_cap_is_lifted() {
    let (postgres, redis) = (database(), Redis::start());
    let url = &postgres.url();
    let node = Node::start(in_fleet(&redis.url()), |cache| following(cache, url)).await;
    assert_eq!(slots(&postgres), "f");
    set(&postgres, "max_slot_wal_keep_size", "-1");
    eventually("the slot is temporary", async || slots(&postgres) == "t").await;
    node.up_to_date().await;
    assert_eq!(node.purged_by(url, CHANGE, TAGS).await, TAGS[..1]);
}

#[tokio::test]
async fn an_open_transaction_does_not_stop_the_follower_after_redis_restarts() {
    for cap in ["1GB", "-1"] {
        let (postgres, mut redis) = (database(), Redis::start());
        let url = &postgres.url();
        set(&postgres, "max_slot_wal_keep_size", cap);
        postgres.query("CREATE TABLE other (id int)");
        let start = || Node::start(in_fleet(&redis.url()), |cache| following(cache, url));
        let (_reader, node) = (start().await, start().await);
        let _open = begin(url, "INSERT INTO other VALUES (1)").await;
        redis.kill();
        eventually("it notices", async || node.follower.caught_up().await == Reach::Queued).await;
        redis.restart();
        node.up_to_date().await;
        assert_eq!(node.purged_by(url, CHANGE, TAGS).await, TAGS[..1]);
    }
}

#[tokio::test]
async fn a_writer_of_a_followed_table_holds_up_no_deploy_and_is_purged_when_it_ends() {
    let (postgres, redis) = (database(), Redis::start());
    let url = &postgres.url();
    let start = || Node::start(in_fleet(&redis.url()), |cache| following(cache, url));
    start().await.cache.shutdown().await;
    postgres.query("ALTER TABLE products ADD colour text");
    let mut open = begin(url, "INSERT INTO articles VALUES (1)").await;
    let node = start().await;
    assert_eq!(node.purged_by(url, CHANGE, TAGS).await, TAGS[..1]);
    node.fill(&["article:1"]).await;
    sqlx::raw_sql("COMMIT").execute(&mut open).await.unwrap();
    node.until_purged("article:1").await;
}

#[tokio::test]
async fn a_commit_that_waits_for_a_standby_across_a_gap_is_purged_once_it_is_visible() {
    let (mut postgres, redis) = (database(), Redis::start());
    postgres.query("ALTER SYSTEM SET synchronous_standby_names = 'stalled'");
    postgres.restart();
    let url = &postgres.url();
    let fewer = |it: &Cache| it.follow_postgres(url).max_staleness(HOUR).table("articles", ["a"]);
    let first = Node::start(in_fleet(&redis.url()), fewer).await;
    let writer = url.clone();
    let write = tokio::spawn(async move { sql(&writer, CHANGE).await });
    let stalled = "SELECT pid FROM pg_stat_activity WHERE wait_event = 'SyncRep'";
    eventually("the commit is stalled", async || sql(url, stalled).await.is_some()).await;
    // As a reader would that follows other tables, this passes the commit.
    first.cache.shutdown().await;
    let is_read = "SELECT active::int FROM pg_replication_slots";
    eventually("the slot is free", async || sql(url, is_read).await == Some(0)).await;
    postgres.query("SELECT pg_replication_slot_advance('cache_layer', pg_current_wal_flush_lsn())");

    let node = Node::start(in_fleet(&redis.url()), |cache| following(cache, url)).await;
    assert_eq!(price(&node.cache, url).await, 10);
    sql(url, &format!("SELECT pg_cancel_backend(({stalled}))")).await;
    write.await.unwrap();
    eventually("the price is new", async || price(&node.cache, url).await == 11).await;
}

#[test]
fn a_follower_whose_runtime_has_ended_starts_again_on_the_next_and_ends_with_its_cache() {
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let postgres = database();
    let node = runtime().block_on(async {
        let node = Node::alone(|cache| following(cache, &postgres.url())).await;
        node.fill(TAGS).await;
        node
    });
    postgres.query(CHANGE);
    runtime().block_on(async {
        node.until_purged("product:1").await;
        drop(node);
        eventually("no slot is left", async || slots(&postgres).is_empty()).await;
    });
}
