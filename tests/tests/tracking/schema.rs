//! A statement is understood again when the schema or the session gives it another meaning.

use cache_layer::Cache;
use cache_layer_tests::{Postgres, Redis, eventually};

use crate::rig::{BLOG, FULL, Node, Site, rows, tracking};

#[tokio::test]
async fn a_changed_view_is_understood_again() {
    let site =
        Site::start(&[BLOG, "CREATE VIEW words AS SELECT id, title AS word FROM posts"]).await;
    let purging = [
        "CREATE OR REPLACE VIEW words AS SELECT id, name AS word FROM users",
        "UPDATE users SET name = 'amy' WHERE id = 1",
        "DROP VIEW words; CREATE VIEW words AS SELECT id, title AS word FROM posts",
        "UPDATE posts SET title = 'ale'",
        "ALTER TABLE posts ALTER id TYPE bigint USING id - 1",
    ];
    let unrelated = ["CREATE TABLE other (n int)", "CREATE TEMP TABLE mine (n int)", "ANALYZE"];
    site.check("SELECT word FROM words WHERE id = 1", &unrelated, &purging[..4]).await;
    site.write("DROP VIEW words").await;
    site.check("SELECT title FROM posts WHERE id = 1", &[], &purging[4..]).await;
}

#[tokio::test]
async fn keys_follow_the_indexes_and_the_replica_identity() {
    let site = Site::start(&[BLOG, FULL]).await;
    let query = "SELECT id FROM posts WHERE title = 'tea'";
    let other = "UPDATE posts SET title = title || '!' WHERE id = 3";
    site.check(query, &[], &[other, "CREATE INDEX ON posts (title)"]).await;
    site.check(query, &[other], &["ALTER TABLE posts REPLICA IDENTITY DEFAULT"]).await;
    site.check(query, &[other], &["UPDATE posts SET title = 'ale' WHERE id = 1"]).await;
}

#[tokio::test]
async fn one_text_means_another_table_under_another_search_path() {
    let tenant = "
        CREATE SCHEMA tenant; CREATE TABLE tenant.posts (LIKE posts INCLUDING ALL);
        ALTER PUBLICATION cache_layer ADD TABLE tenant.posts;
        CREATE FUNCTION enter() RETURNS text LANGUAGE sql
            AS $$ SELECT set_config('search_path', 'tenant', false) $$;";
    let site = Site::start(&[BLOG, tenant]).await;
    let query = "SELECT title FROM posts WHERE id = 1";
    let mut connections = Vec::new();
    for _ in 0..3 {
        connections.push(site.pool.acquire().await.unwrap());
    }
    // So the one connection that is left is used for all of these.
    assert_eq!(site.read(query).await.0, "tea");
    rows(&site.pool, "SELECT enter()").await.unwrap();
    let read = || site.get("tenant", async move |pool| rows(&pool, query).await);
    assert_eq!([read().await, read().await], [("".into(), true), ("".into(), true)]);
    let own = async move |pool: sqlx::PgPool| {
        let mut connection = pool.acquire().await?;
        rows(&mut *connection, "SET search_path = tenant").await?;
        rows(&mut *connection, query).await
    };
    let read = || site.get("own", own);
    assert_eq!([read().await, read().await], [("".into(), true), ("".into(), false)]);
    site.write("INSERT INTO tenant.posts VALUES (1, 1, 'own')").await;
    assert_eq!(read().await.0, "own");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_change_while_the_whole_fleet_is_down_is_not_missed() {
    let (postgres, redis) = (Postgres::start(), Redis::start());
    postgres.query(&format!("{BLOG} CREATE VIEW word AS SELECT 'old'::text"));
    postgres.query("ALTER SYSTEM SET max_slot_wal_keep_size = '1GB'");
    postgres.query("SELECT pg_reload_conf()");
    let url = postgres.url();
    for word in ["old", "new"] {
        let cache = Cache::builder().redis(redis.url()).build().unwrap();
        let node = Node::start(cache.clone(), tracking(&cache, &url), &url).await;
        assert_eq!(node.read("TABLE word").await.0, word);
        cache.shutdown().await;
        postgres.query("CREATE OR REPLACE VIEW word AS SELECT 'new'::text");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_replica_that_lacks_the_new_schema_teaches_nothing() {
    let postgres = Postgres::start();
    postgres
        .query(&format!("{BLOG} CREATE VIEW word AS SELECT title AS it FROM posts WHERE id = 1"));
    let (replica, cache) = (postgres.replica(), Cache::builder().build().unwrap());
    let follower = tracking(&cache, &postgres.url()).replica(replica.url());
    let node = Node::start(cache, follower, &replica.url()).await;
    replica.query("SELECT pg_wal_replay_pause()");
    postgres.query("CREATE OR REPLACE VIEW word AS SELECT name AS it FROM users WHERE id = 1");
    node.follower.caught_up().await;
    assert!(node.read("TABLE word").await.1 && node.read("TABLE word").await.1);
    replica.query("SELECT pg_wal_replay_resume()");
    eventually("it is cached", async || node.read("TABLE word").await == ("ann".into(), false))
        .await;
    postgres.query("UPDATE users SET name = 'amy' WHERE id = 1");
    node.catch_up().await;
    assert_eq!(node.read("TABLE word").await.0, "amy");
}
