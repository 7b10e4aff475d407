//! Which tags a change purges.

use axum::Router;
use axum::body::Body;
use axum::routing::get;
use cache_layer::{Caching, Policies};
use cache_layer_tests::Logs;
use http::Request;
use tower::ServiceExt;

use super::*;

const TAGS: &[&str] = &[
    "product:1",
    "product:2",
    "product:3",
    "category:tea",
    "category:jam",
    "category:",
    "article:1",
    "other",
];

#[tokio::test]
async fn a_change_purges_the_tags_of_its_old_and_new_row_and_no_others() {
    let postgres = database();
    let url = &postgres.url();
    let node = Node::alone(|cache| following(cache, url)).await;
    let cases: &[(&str, &[&str])] = &[
        ("UPDATE products SET price = 11 WHERE id = 1", &["product:1", "category:tea"]),
        (
            "UPDATE products SET category = 'jam' WHERE id = 1",
            &["product:1", "category:tea", "category:jam"],
        ),
        ("UPDATE products SET id = 3 WHERE id = 2", &["product:2", "product:3", "category:jam"]),
        ("DELETE FROM products WHERE id = 3", &["product:3", "category:jam"]),
        ("INSERT INTO products VALUES (2, NULL, 5)", &["product:2", "category:"]),
        ("BEGIN; DELETE FROM products; ROLLBACK", &[]),
        (
            "BEGIN; SAVEPOINT s; DELETE FROM products; ROLLBACK TO s; INSERT INTO articles VALUES (1); COMMIT",
            &["article:1"],
        ),
        ("SET synchronous_commit = off; UPDATE articles SET body = 'new'", &["article:1"]),
        ("TRUNCATE products", &TAGS[..6]),
    ];
    for (change, purged) in cases {
        assert_eq!(node.purged_by(url, change, TAGS).await, *purged, "{change}");
    }
    assert_eq!(node.stats().rows(), 7);

    assert_eq!(postgres.query("SELECT temporary FROM pg_replication_slots"), "t");
    node.cache.shutdown().await;
    let slots = || postgres.query("SELECT count(*) FROM pg_replication_slots");
    eventually("the slot has gone with its node", async || slots() == "0").await;
}

#[tokio::test]
async fn a_value_reads_as_in_a_url_even_if_it_is_stored_out_of_line() {
    let postgres = Postgres::start();
    let (url, long) = (&postgres.url(), "long".repeat(1000));
    let uuid = "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11";
    postgres.query(&format!(
        r#"CREATE SCHEMA "It's"; CREATE TABLE "It's"."$1 Things" (u uuid, b bool, c char(5), d date, "Text" text, n int);
        ALTER TABLE "It's"."$1 Things" REPLICA IDENTITY FULL, ALTER "Text" SET STORAGE EXTERNAL;
        INSERT INTO "It's"."$1 Things" VALUES (upper('{uuid}')::uuid, true, 'é/{{', '2020-01-31', '{long}', -1);
        ALTER DATABASE postgres SET DateStyle = German;
        CREATE PUBLICATION "it's ""ours""" FOR ALL TABLES; CREATE TABLE unfollowed (n int)"#
    ));
    let node = Node::alone(|cache| {
        let follow = cache.follow_postgres(url).max_staleness(HOUR).publication(r#"it's "ours""#);
        follow.table(r#""It's"."$1 Things""#, ["row:{u}/{b}/{c}/{d}/{n}", "text:{Text}"])
    })
    .await;
    let tags = [
        &format!("row:{uuid}/true/é/{{/2020-01-31/-1"),
        &format!("text:{long}"),
        "row:////",
        "text:",
    ];
    let change = r#"UPDATE "It's"."$1 Things" SET n = 2; INSERT INTO unfollowed VALUES (1)"#;
    assert_eq!(node.purged_by(url, change, &tags).await, tags[..2]);
}

#[tokio::test]
async fn partitions_are_followed_as_they_come_and_go() {
    let postgres = Postgres::start();
    let url = &postgres.url();
    let partition = |name: &str, from: u32| {
        format!(
            "CREATE TABLE {name} PARTITION OF events FOR VALUES FROM ({from}) TO ({from} + 10);"
        )
    };
    postgres.query(&format!(
        "CREATE TABLE events (id int PRIMARY KEY) PARTITION BY RANGE (id); {}{}
        CREATE PUBLICATION by_leaf FOR TABLE events;
        CREATE PUBLICATION by_root FOR TABLE events WITH (publish_via_partition_root)",
        partition("low", 0),
        partition("high", 10),
    ));
    let mut nodes = Vec::new();
    for publication in ["by_leaf", "by_root"] {
        let follow =
            |cache: &Cache| cache.follow_postgres(url).max_staleness(HOUR).publication(publication);
        nodes.push(Node::alone(|cache| follow(cache).table("events", ["event:{id}"])).await);
    }
    let tags = &["event:1", "event:2", "event:11"];
    for node in &nodes {
        assert_eq!(node.purged_by(url, "INSERT INTO events VALUES (1)", tags).await, ["event:1"]);
        let moved = node.purged_by(url, "UPDATE events SET id = 11", tags).await;
        assert_eq!(moved, ["event:1", "event:11"]);
        assert_eq!(node.purged_by(url, "DELETE FROM high", tags).await, ["event:11"]);
        nodes[1].up_to_date().await;
    }

    // The stream has no word of this.
    for node in &nodes {
        node.fill(tags).await;
    }
    sql(url, "DROP TABLE low").await;
    for node in &nodes {
        node.until_purged("event:1").await;
    }
    let change = partition("new", 20) + "INSERT INTO events VALUES (21)";
    assert_eq!(nodes[0].purged_by(url, &change, &["event:21", "other"]).await, ["event:21"]);
}

#[tokio::test]
async fn a_table_that_changes_under_the_follower_is_loud_and_purged_whole() {
    let (postgres, logs) = (database(), Logs::capture());
    let url = &postgres.url();
    let node = Node::alone(|cache| following(cache, url)).await;
    sql(url, "ALTER TABLE products DROP COLUMN category").await;
    logs.until("the table products has no column category").await;
    eventually("that is purged", async || node.stats().full_purges() == 2).await;
    assert_eq!(node.stats().faults(), 1);
    let purged = node.purged_by(url, "UPDATE products SET price = 0 WHERE id = 1", TAGS).await;
    assert_eq!(purged, ["product:1", "category:tea", "category:jam", "category:"]);

    sql(url, "ALTER PUBLICATION cache_layer DROP TABLE articles").await;
    logs.until("ALTER PUBLICATION cache_layer ADD TABLE articles;").await;
    for _ in 0..2 {
        node.until_purged("article:1").await;
    }
    assert_eq!((logs.count("ERROR"), is_cached(&node.cache, "other").await), (2, true));
}

/// `ROWS=1000000` makes it a million.
#[tokio::test]
async fn a_huge_statement_is_one_purge_and_spares_other_tables() {
    let postgres = database();
    let url = &postgres.url();
    let rows = std::env::var("ROWS").map_or(30_000, |rows| rows.parse().unwrap());
    let node = Node::alone(|cache| following(cache, url)).await;
    let change =
        format!("INSERT INTO products SELECT n + 9, 'tea' FROM generate_series(1, {rows}) n");
    let purged = node.purged_by(url, &change, TAGS).await;
    assert_eq!(purged, ["product:1", "product:2", "product:3", "category:tea"]);
    assert_eq!(node.stats().rows(), rows);
}

#[tokio::test]
async fn a_large_transaction_is_read_while_it_runs_and_counts_only_if_it_commits() {
    let postgres = database();
    postgres.query("ALTER DATABASE postgres SET logical_decoding_work_mem = '64kB'");
    let url = &postgres.url();
    let node = Node::alone(|cache| following(cache, url)).await;
    let mut writer = PgConnection::connect(url).await.unwrap();
    let mut write = async |sql: &str| {
        sqlx::raw_sql(AssertSqlSafe(sql)).execute(&mut writer).await.unwrap();
    };
    let many = "INSERT INTO products (id, category) SELECT generate_series(3, 2000), 'jam'";
    let article = "INSERT INTO articles VALUES (1); DELETE FROM articles";
    let reprice = "UPDATE products SET price = price + 1 WHERE id = 1";

    // It moves the column of a tag, which must not confuse later transactions.
    let moved = "ALTER TABLE products DROP category, ADD category text";
    write(&format!("BEGIN; {moved}; {many}")).await;
    let blocks = "SELECT stream_count::int FROM pg_stat_replication_slots";
    // Version 13 sends a transaction only at its commit.
    if postgres.version() > 13 {
        eventually("some of it has been sent", async || sql(url, blocks).await > Some(0)).await;
    }
    write("ROLLBACK").await;
    assert_eq!(node.purged_by(url, reprice, TAGS).await, ["product:1", "category:tea"]);

    write(&format!("BEGIN; SAVEPOINT s; {many}; ROLLBACK TO s; {reprice}; {many}")).await;
    assert_eq!(node.purged_by(url, article, TAGS).await, ["article:1"]);
    write("COMMIT").await;
    node.up_to_date().await;
    let purged = ["product:1", "product:3", "category:tea", "category:jam"];
    assert_eq!(node.missing(TAGS).await, purged);
    assert_eq!(node.purged_by(url, reprice, TAGS).await, ["product:1", "category:tea"]);
}

#[tokio::test]
async fn responses_soft_tags_and_known_ids_follow_a_file_of_policies() {
    let postgres = database();
    let url = &postgres.url();
    let policies: Policies = r#"
        ["/policy/{id}"]
        ttl = "1h"
        tags = ["product:{id}"]
        ["/{*rest}"]
        ttl = "1h"

        [postgres]
        max_staleness = "1h"
        slot = "from_the_file"
        [postgres.tables]
        products = { tags = ["product:{id}"], soft = ["top"] }
    "#
    .parse()
    .unwrap();
    let cache = Cache::builder().build().unwrap();
    let source = url.clone();
    let known = cache.known_ids("products", 100, move || async move {
        Ok::<_, Infallible>(sql(&source, "SELECT max(id)::int FROM products").await)
    });
    let app = Router::new()
        .route("/policy/{id}", get(async || ()))
        .route("/handler", get(async || (Caching::new().tag("product:1"), ())))
        .route("/group", get(async || [("cache-groups", "\"product:1\"")]))
        .route("/top", get(async || (Caching::new().tag("top"), ())))
        .route("/other", get(async || ()))
        .layer(cache.layer_from(policies.clone()));
    let statuses = async || {
        let mut statuses = Vec::new();
        for path in ["/policy/1", "/handler", "/group", "/top", "/other"] {
            let response = app.clone().oneshot(Request::get(path).body(Body::empty()).unwrap());
            let response = response.await.unwrap();
            let status = response.headers()["cache-status"].to_str().unwrap();
            statuses
                .push(["stale", "hit", "fwd"].into_iter().find(|it| status.contains(it)).unwrap());
        }
        statuses
    };
    statuses().await;
    let follow = |cache: &Cache| cache.follow_postgres(url).tables_from(&policies);
    let node =
        Node::start(cache, |cache| follow(cache).known_ids("products", &known, "{id}")).await;
    assert_eq!(node.stats().slot(), "from_the_file");
    assert_eq!(statuses().await, ["fwd"; 5], "what was stored before has no family");

    known.ready().await;
    assert!(!known.may_exist(7).await);
    sql(url, "INSERT INTO products VALUES (7)").await;
    node.up_to_date().await;
    assert!(known.may_exist(7).await);

    sql(url, "TRUNCATE products; INSERT INTO products VALUES (8)").await;
    node.up_to_date().await;
    assert_eq!(statuses().await, ["fwd", "fwd", "fwd", "stale", "hit"]);
    known.ready().await;
    assert!(known.may_exist(8).await && !known.may_exist(9).await);

    let misspelt = "[postgres.tables]\nproducts = { tag = [] }".parse::<Policies>().unwrap_err();
    assert!(misspelt.to_string().starts_with("line 2: unknown field `tag`"), "{misspelt}");
}
