//! Neither the follower nor its advice hurts the database.

use cache_layer_tests::Logs;

use super::*;

/// Tables whose writes a careless `REPLICA IDENTITY FULL` or publication would break.
fn awkward() -> Postgres {
    let postgres = Postgres::start();
    postgres.query(
        "CREATE TABLE derived (id int PRIMARY KEY, owner int, twice int GENERATED ALWAYS AS (id * 2) STORED);
        CREATE TABLE listed (id int PRIMARY KEY, owner int);
        CREATE TABLE keyless (id int, owner int);
        CREATE TABLE hopeless (id int, owner int, twice int GENERATED ALWAYS AS (id * 2) STORED);
        CREATE TABLE parted (id int, owner int) PARTITION BY LIST (id);
        CREATE TABLE first PARTITION OF parted FOR VALUES IN (1)",
    );
    // Column lists came with version 15.
    if postgres.version() >= 15 {
        postgres.query("CREATE PUBLICATION theirs FOR TABLE listed (id)");
    }
    postgres
}

fn by_owner(cache: &Cache, url: &str, tables: &[&str]) -> FollowerBuilder {
    let follow = cache.follow_postgres(url).max_staleness(HOUR);
    tables.iter().fold(follow, |follow, table| follow.table(table, ["owner:{owner}"]))
}

#[tokio::test]
async fn no_sql_that_start_advises_makes_a_write_fail() {
    let (postgres, cache) = (awkward(), Cache::builder().build().unwrap());
    let (url, tables) = (&postgres.url(), ["derived", "listed", "keyless", "hopeless", "parted"]);
    for _ in 0..2 {
        let error = refusal(by_owner(&cache, url, &tables)).await;
        assert!(error.contains("lacks hopeless, and needs a primary key"), "{error}");
        advice(&error).iter().for_each(|statement| drop(postgres.query(statement)));
    }
    postgres.query(
        "CREATE TABLE later PARTITION OF parted FOR VALUES IN (2); INSERT INTO later VALUES (2)",
    );
    for table in tables {
        postgres.query(&format!("INSERT INTO {table} VALUES (1, 1); UPDATE {table} SET owner = 2"));
    }

    // Without the old owner, every owner is purged.
    let logs = Logs::capture();
    let node = Node::start(cache, |cache| by_owner(cache, url, &tables[..3])).await;
    assert_eq!(logs.count("because the log lacks the old owner"), 2);
    let tags = &["owner:2", "owner:3", "owner:4", "other"];
    assert_eq!(node.purged_by(url, "UPDATE derived SET owner = 3", tags).await, tags[..3]);
    assert_eq!(node.purged_by(url, "INSERT INTO listed VALUES (7, 4)", tags).await, ["owner:4"]);
    assert_eq!(node.purged_by(url, "UPDATE keyless SET owner = 3", tags).await, tags[..2]);
}

#[tokio::test]
async fn start_names_the_tables_whose_writes_already_fail_and_mends_them() {
    let (postgres, cache, logs) = (awkward(), Cache::builder().build().unwrap(), Logs::capture());
    let (url, tables) = (&postgres.url(), ["derived", "listed", "keyless"]);
    postgres.query(
        "ALTER TABLE derived REPLICA IDENTITY FULL; ALTER TABLE listed REPLICA IDENTITY FULL;
        CREATE PUBLICATION cache_layer FOR TABLE derived, listed, keyless, hopeless",
    );
    let mut writer = PgConnection::connect(url).await.unwrap();
    let error = refusal(by_owner(&cache, url, &tables)).await;
    for table in tables {
        let update = AssertSqlSafe(format!("UPDATE {table} SET owner = 2"));
        let fails = sqlx::raw_sql(update).execute(&mut writer).await.is_err();
        let is_named =
            error.lines().any(|it| it.contains(table) && it.contains("UPDATE and DELETE fail"));
        assert_eq!(is_named, fails, "{table}: {error}");
    }
    advice(&error).iter().for_each(|statement| drop(postgres.query(statement)));
    tables.iter().for_each(|table| drop(postgres.query(&format!("UPDATE {table} SET owner = 2"))));

    Node::start(cache, |cache| by_owner(cache, url, &tables)).await;
    assert_eq!(logs.count("cannot be written to: hopeless has no replica identity"), 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_commit_is_never_confirmed_in_the_place_of_a_standby() {
    let postgres = database();
    postgres.query("CREATE TABLE other (id int)");
    let url = &postgres.url();
    let node = Node::alone(|cache| following(cache, url)).await;
    let stalled = "SELECT count(*)::int FROM pg_stat_activity WHERE wait_event = 'SyncRep'";
    let write = || {
        let url = url.clone();
        tokio::spawn(async move { sql(&url, "INSERT INTO other VALUES (1)").await })
    };

    // The follower has acknowledged one commit before the change, and the other comes just after it.
    set(&postgres, "synchronous_standby_names", "absent");
    let mut before = write();
    eventually("a commit waits", async || {
        if before.is_finished() {
            before = write();
        }
        sql(url, stalled).await == Some(1)
    })
    .await;
    node.up_to_date().await;
    set(&postgres, "synchronous_standby_names", "*");
    let after = write();
    eventually("it lets go of the stream", async || !node.stats().is_reading()).await;
    eventually("both wait or one is confirmed", async || {
        assert!(!before.is_finished() && !after.is_finished());
        sql(url, stalled).await == Some(2)
    })
    .await;
}
