//! Changes that the stream leaves out, misreports or takes back.

use cache_layer_tests::{Logs, Redis};

use super::*;

#[tokio::test]
async fn a_child_that_inherits_after_the_publication_is_loud_and_purged_whole() {
    let (postgres, logs) = (database(), Logs::capture());
    let url = &postgres.url();
    let node = Node::alone(|cache| following(cache, url)).await;
    sql(url, "CREATE TABLE drafts () INHERITS (articles); INSERT INTO drafts VALUES (5)").await;
    logs.until("ADD TABLE ONLY drafts;").await;
    for _ in 0..3 {
        node.until_purged("article:5").await;
    }

    advice(&logs.text()).iter().for_each(|statement| drop(postgres.query(statement)));
    eventually("it is mended", async || node.stats().faults() == 0).await;
    let tags = &["article:5", "article:6"];
    let change = "UPDATE articles SET body = 'new'";
    eventually("only its row is purged", async || {
        node.purged_by(url, change, tags).await == tags[..1]
    })
    .await;
}

#[tokio::test]
async fn a_row_that_moves_in_a_later_partition_leaves_its_old_list() {
    let (postgres, logs) = (Postgres::start(), Logs::capture());
    let url = &postgres.url();
    postgres.query(
        "CREATE TABLE orders (id int PRIMARY KEY, customer int) PARTITION BY RANGE (id);
        ALTER TABLE orders REPLICA IDENTITY FULL;
        CREATE PUBLICATION cache_layer FOR TABLE orders WITH (publish_via_partition_root)",
    );
    let follow =
        |it: &Cache| it.follow_postgres(url).max_staleness(HOUR).table("orders", ["of:{customer}"]);
    let node = Node::alone(follow).await;
    let purges = node.stats().full_purges();
    sql(url, "CREATE TABLE later PARTITION OF orders DEFAULT").await;
    logs.until("the log lacks the old customer").await;
    eventually("the new partition is purged", async || node.stats().full_purges() > purges).await;
    let tags = &["of:1", "of:2"];
    assert_eq!(node.purged_by(url, "INSERT INTO orders VALUES (1, 1)", tags).await, ["of:1"]);
    assert_eq!(node.purged_by(url, "UPDATE orders SET customer = 2", tags).await, tags);
    assert!(node.purged_by(url, "DELETE FROM orders", tags).await.contains(&"of:2"));
}

#[tokio::test]
async fn a_value_that_is_not_spelt_as_its_tag_is_still_purged() {
    let postgres = Postgres::start();
    let url = &postgres.url();
    postgres.query(match &*postgres.query("SELECT bool_or(collprovider = 'i') FROM pg_collation") {
        "t" => "CREATE COLLATION loose (provider = icu, locale = 'und-u-ks-level1', deterministic = false)",
        // A server that was built without ICU can only be told that it has such a collation.
        _ => "CREATE COLLATION loose FROM \"C\"; UPDATE pg_collation SET collisdeterministic = false WHERE collname = 'loose'",
    });
    postgres.query(
        "CREATE DOMAIN code AS char(8); CREATE DOMAIN token AS code; CREATE DOMAIN flag AS bool;
        CREATE TABLE things (
            token token PRIMARY KEY, flag flag, whole numeric(9), labels text[], name text COLLATE loose,
            amount numeric
        );
        CREATE TABLE sums (id int PRIMARY KEY, twice int GENERATED ALWAYS AS (id * 2) STORED);
        ALTER TABLE things REPLICA IDENTITY FULL;
        INSERT INTO things VALUES ('abc', true, 7, '{red,blue}', 'René', 1.50);
        CREATE PUBLICATION cache_layer FOR TABLE things, sums",
    );
    let templates =
        ["t:{token}", "f:{flag}", "w:{whole}", "l:{labels}", "n:{name:lower}", "a:{amount}"];
    let node = Node::alone(|cache| {
        let follow = cache.follow_postgres(url).max_staleness(HOUR);
        follow.table("things", templates).table("sums", ["s:{twice}"])
    })
    .await;
    let tags =
        &["t:abc", "f:true", "w:7", "l:red", "n:rene", "a:1.5", "s:2", "t:x", "f:false", "w:8"];
    let change = "DELETE FROM things; INSERT INTO sums VALUES (1)";
    assert_eq!(node.purged_by(url, change, tags).await, tags[..7]);
}

/// A fleet's node that has cached a price of 11.
async fn at_eleven(url: &str, redis: &Redis) -> Node {
    let node = Node::start(in_fleet(&redis.url()), |cache| following(cache, url)).await;
    sql(url, "UPDATE products SET price = 11").await;
    node.up_to_date().await;
    assert_eq!(price(&node.cache, url).await, 11);
    node
}

#[tokio::test]
async fn a_restored_snapshot_purges_what_came_after_it_though_its_log_has_passed_the_old() {
    let (mut postgres, redis) = (database(), Redis::start());
    let url = &postgres.url();
    Node::start(in_fleet(&redis.url()), |cache| following(cache, url)).await.cache.shutdown().await;
    postgres.while_stopped("cp -a data snapshot");
    let node = at_eleven(url, &redis).await;
    // The follower shares this thread, so it sees nothing until the log has grown.
    postgres.kill();
    postgres.restart();
    postgres.while_stopped("rm -r data; mv snapshot data");
    postgres.query("CREATE TABLE other AS SELECT generate_series(1, 50000)");
    node.up_to_date().await;
    assert_eq!(price(&node.cache, url).await, 10);
}

#[tokio::test]
async fn recovery_from_a_crash_purges_all_that_is_followed() {
    let (mut postgres, redis) = (database(), Redis::start());
    let url = &postgres.url();
    let node = at_eleven(url, &redis).await;
    // Of no row, since the slot also forgets its place and replays the update.
    let tags = &["product:3", "other"];
    node.fill(tags).await;
    postgres.restart();
    node.up_to_date().await;
    assert_eq!(node.missing(tags).await, tags[..1]);

    // When one of its processes is killed, the server recovers without starting anew.
    let started = postgres.query("SELECT pg_postmaster_start_time()");
    let mut victim = PgConnection::connect(url).await.unwrap();
    let crash =
        sqlx::raw_sql("COPY (SELECT) TO PROGRAM 'kill -9 $PPID'").execute(&mut victim).await;
    assert!(crash.is_err());
    node.until_purged("product:3").await;
    assert_eq!(postgres.query("SELECT pg_postmaster_start_time()"), started);
}

#[tokio::test]
async fn a_url_with_several_hosts_follows_a_failover_that_loses_commits() {
    let (mut primary, redis) = (database(), Redis::start());
    let standby = primary.replica();
    standby.query("ALTER SYSTEM SET primary_conninfo = ''");
    standby.query("SELECT pg_reload_conf()");
    let streams = "SELECT count(*) FROM pg_stat_replication";
    eventually("the standby is cut off", async || primary.query(streams) == "0").await;
    let server = |url: String| url.split(['@', '/']).nth(3).unwrap().to_owned();
    let both =
        format!("postgres://postgres@{},{}/postgres", server(standby.url()), server(primary.url()));
    let node = Node::start(in_fleet(&redis.url()), |cache| following(cache, &both)).await;
    primary.query("UPDATE products SET price = 11");
    node.up_to_date().await;
    assert_eq!(price(&node.cache, &primary.url()).await, 11);

    let old_end = primary.query("SELECT pg_current_wal_insert_lsn()");
    primary.kill();
    standby.query("SELECT pg_promote()");
    // The follower shares this thread. By its next look the new primary has a slot, as under a failover
    // manager, and a longer log than the old one, so only the change of server shows the loss.
    standby.query("SELECT pg_create_logical_replication_slot('cache_layer', 'pgoutput')");
    standby.query("CREATE TABLE other AS SELECT generate_series(1, 50000)");
    assert_eq!(standby.query(&format!("SELECT pg_current_wal_flush_lsn() > '{old_end}'")), "t");
    node.up_to_date().await;
    assert_eq!(price(&node.cache, &standby.url()).await, 10);
}
