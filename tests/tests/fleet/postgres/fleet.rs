//! One node reads for the fleet, and none is left stale when that stops.

use cache_layer_tests::{Logs, Memcached, Redis};
use futures_util::FutureExt;

use super::*;
use crate::rig::{Link, settings};

/// Ends every connection of the role, and keeps it out.
const LOCK_OUT: &str = "ALTER ROLE shop NOLOGIN; COMMIT;
    SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = 'shop'";

fn as_shop(postgres: &Postgres) -> String {
    postgres.query("CREATE ROLE shop LOGIN REPLICATION");
    postgres.url().replace("postgres@", "shop@")
}

#[tokio::test]
async fn one_node_reads_and_the_next_replays_what_it_missed() {
    let (postgres, redis, memcached) = (database(), Redis::start(), Memcached::start());
    let url = &postgres.url();
    let on_memcached = Cache::builder().memcached([memcached.address()]).memcached_deadline(HOUR);
    for (slot, builder) in [("redis", settings(&redis.url())), ("memcached", on_memcached)] {
        let start =
            || Node::start(builder.clone().build().unwrap(), |it| following(it, url).slot(slot));
        let (first, second) = (start().await, start().await);
        assert_eq!([&first, &second].map(|node| node.stats().is_reading()), [true, false]);

        // Its own write, on the node that does not read.
        for new in 100..110 {
            price(&second.cache, url).await;
            sql(url, &format!("UPDATE products SET price = {new} WHERE id = 1")).await;
            assert_eq!(second.follower.caught_up().await, Reach::Everywhere);
            assert_eq!(price(&second.cache, url).await, new);
        }

        first.cache.shutdown().await;
        let change = "UPDATE products SET price = 0 WHERE id = 1";
        assert_eq!(second.purged_by(url, change, &["product:1", "product:2"]).await, ["product:1"]);
        assert!(second.stats().is_reading());
    }
}

#[tokio::test]
async fn a_broken_connection_is_replayed_and_a_lost_slot_purges_what_the_tables_feed() {
    let (postgres, redis) = (database(), Redis::start());
    let (url, role) = (&postgres.url(), &as_shop(&postgres));
    let node = Node::start(in_fleet(&redis.url()), |cache| following(cache, role)).await;
    let tags = &["product:1", "product:2", "article:1", "other"];
    let back = "UPDATE products SET price = price + 1 WHERE id = 1; ALTER ROLE shop LOGIN";

    sql(url, LOCK_OUT).await;
    assert_eq!(node.purged_by(url, back, tags).await, ["product:1"]);

    sql(url, LOCK_OUT).await;
    sql(url, "SELECT pg_drop_replication_slot('cache_layer')").await;
    assert_eq!(node.purged_by(url, back, tags).await, tags[..3]);

    // The cap on the slot's size, as the manual advises it.
    sql(url, LOCK_OUT).await;
    postgres.query("ALTER SYSTEM SET max_slot_wal_keep_size = 0");
    postgres.query("SELECT pg_reload_conf()");
    eventually("the slot is lost", async || {
        postgres
            .query("SELECT pg_logical_emit_message(false, '', ''), pg_switch_wal(); CHECKPOINT");
        postgres.query("SELECT wal_status FROM pg_replication_slots") == "lost"
    })
    .await;
    assert_eq!(node.purged_by(url, back, tags).await, tags[..3]);
    assert!(node.stats().retained_bytes() > 0);
}

#[tokio::test]
async fn nothing_is_acknowledged_that_has_not_reached_the_fleet() {
    let (postgres, redis) = (database(), Redis::start());
    let (url, link) = (&postgres.url(), Link::to(&redis).await);
    let short_lease = settings(&link.url()).lease(Duration::from_secs(1)).build().unwrap();
    let reader = Node::start(short_lease, |cache| following(cache, url)).await;
    let other = Node::start(in_fleet(&redis.url()), |cache| following(cache, url)).await;
    link.cut().await;
    let change = "UPDATE products SET price = 0 WHERE id = 1";
    assert_eq!(other.purged_by(url, change, &["product:1", "product:2"]).await, ["product:1"]);
    assert_eq!([&reader, &other].map(|node| node.stats().is_reading()), [false, true]);

    // Without Redis no news can come, so a handler is not kept waiting for it.
    reader.fill(&["product:2"]).await;
    assert_eq!(reader.follower.caught_up().now_or_never(), Some(Reach::Queued));
    assert!(is_cached(&reader.cache, "product:2").await, "and no other client loses an entry");
}

#[tokio::test]
async fn a_node_that_hears_nothing_keeps_followed_entries_only_for_the_bound() {
    let (postgres, redis, logs) = (database(), Redis::start(), Logs::capture());
    let (url, link) = (&postgres.url(), Link::to(&redis).await);
    let bound = Duration::from_secs(1);
    let reader = Node::start(in_fleet(&redis.url()), |cache| following(cache, url)).await;
    let deaf =
        Node::start(in_fleet(&link.url()), |it| following(it, url).max_staleness(bound)).await;
    link.cut().await;
    deaf.fill(&["other"]).await;
    for new in [11, 12] {
        price(&deaf.cache, url).await;
        sql(url, &format!("UPDATE products SET price = {new}")).await;
        // On one thread the follower's timer fires before this one, however busy the machine is.
        tokio::time::sleep(bound).await;
        tokio::task::yield_now().await;
        assert_eq!(price(&deaf.cache, url).await, new);
    }
    assert!(deaf.stats().lag() > bound && is_cached(&deaf.cache, "other").await);
    assert!(logs.count("the follower is behind") > 0 && reader.stats().is_reading());

    assert_eq!(deaf.follower.caught_up().await, Reach::Queued);
}

#[tokio::test]
async fn a_rollout_of_other_tables_leaves_nothing_stale() {
    let (postgres, redis, logs) = (database(), Redis::start(), Logs::capture());
    let url = &postgres.url();
    let fewer =
        |cache: &Cache| cache.follow_postgres(url).max_staleness(HOUR).table("articles", ["a"]);
    let start = async |follow: &dyn Fn(&Cache) -> FollowerBuilder| {
        Node::start(in_fleet(&redis.url()), follow).await
    };

    assert!(!is_cached(&in_fleet(&redis.url()), "other").await);
    let first = start(&|cache| following(cache, url)).await;
    assert!(!is_cached(&first.cache, "other").await, "a node that follows nothing stored it");
    assert_eq!(price(&first.cache, url).await, 10);
    first.cache.shutdown().await;

    // This reader acknowledges a change that means nothing to it.
    let second = start(&fewer).await;
    second.purged_by(url, "UPDATE products SET price = 11", &[]).await;
    second.cache.shutdown().await;
    let third = start(&|cache| following(cache, url)).await;
    assert!(is_cached(&third.cache, "other").await);
    assert_eq!(price(&third.cache, url).await, 11);

    // Another fleet takes the slot's progress for nothing.
    let stranger = settings(&redis.url()).namespace("stranger").build().unwrap();
    let _follower = following(&stranger, url).max_staleness(Duration::from_secs(1)).start().await;
    logs.until("give each fleet a slot of its own").await;
    assert!(stranger.stats().followers()[0].lag() >= Duration::from_secs(1));
}
