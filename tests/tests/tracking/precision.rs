//! Which writes purge a query's entry, and which leave it alone.

use std::time::Duration;

use cache_layer::Policy;
use cache_layer_tests::eventually;

use crate::rig::{ANY_CASE, BLOG, FULL, HOUR, Site, print, rows, tracking};

#[tokio::test]
async fn a_join_depends_on_its_own_rows_and_columns() {
    let site = Site::start(&[BLOG, FULL]).await;
    let query = "SELECT title FROM users JOIN posts ON author = users.id WHERE name = 'ann'";
    let passing = [
        "UPDATE posts SET title = 'rum' WHERE id = 3",
        "UPDATE posts SET views = 9",
        "UPDATE users SET bio = 'hello'",
        "INSERT INTO posts VALUES (4, 2, 'gin')",
    ];
    let purging = [
        "UPDATE posts SET title = 'rye' WHERE id = 1",
        "UPDATE posts SET author = 1 WHERE id = 3",
        "UPDATE posts SET author = 2 WHERE id = 1",
        "DELETE FROM users WHERE id = 1",
        "UPDATE users SET name = 'ann'",
        "INSERT INTO posts SELECT n, n FROM generate_series(10, 9000) n",
        "TRUNCATE posts",
    ];
    site.check(query, &passing, &purging).await;
}

#[tokio::test]
async fn the_default_identity_is_enough_to_tell_rows_apart() {
    let likes = "
        CREATE TABLE likes (post int, reader uuid, kind text, PRIMARY KEY (post, reader));
        CREATE INDEX ON likes (kind);
        ALTER PUBLICATION cache_layer ADD TABLE likes;
        INSERT INTO likes VALUES (1, md5('a')::uuid, 'up'), (1, md5('b')::uuid, 'down');";
    let site = Site::start(&[BLOG, likes]).await;
    let passing = ["UPDATE posts SET title = 'rum' WHERE id = 3", "DELETE FROM posts WHERE id = 3"];
    let purging = ["UPDATE posts SET author = 2 WHERE id = 1", "DELETE FROM posts WHERE id = 2"];
    site.check("SELECT title FROM posts WHERE author = 1", &passing, &purging).await;
    let (passing, purging) =
        ("DELETE FROM likes WHERE kind = 'down'", "UPDATE likes SET kind = ''");
    site.check("SELECT count(*) FROM likes WHERE kind = 'up'", &[passing], &[purging]).await;
}

#[tokio::test]
async fn parameters_and_constants_of_every_kind_name_the_same_rows_as_the_log() {
    let things = r#"
        CREATE DOMAIN code AS varchar(20);
        CREATE TABLE things (id bigint PRIMARY KEY, small smallint, code code, token uuid, n int);
        CREATE INDEX ON things (small); CREATE INDEX ON things (code); CREATE INDEX ON things (token);
        INSERT INTO things VALUES (-5000000000, -2, 'a"\,é', '00112233-4455-6677-8899-aabbccddeeff', 0),
                                  (7, 7, 'b', NULL, 0);
        CREATE PUBLICATION cache_layer FOR TABLE things;"#;
    let site = Site::start(&[things]).await;
    let writes =
        ["UPDATE things SET n = n + 1 WHERE id = 7", "UPDATE things SET n = n + 1 WHERE id < 0"];
    for condition in [
        "id = -5000000000",
        "small IN (-2, 3)",
        "small = ANY ('{4,-2}'::int2[])",
        "token = '00112233-4455-6677-8899-AABBCCDDEEFF'",
    ] {
        site.check(&format!("SELECT n FROM things WHERE {condition}"), &writes[..1], &writes[1..])
            .await;
    }
    let of_b = "SELECT n FROM things WHERE code = ANY ('{other,b}'::text[])";
    site.check(of_b, &writes[1..], &writes[..1]).await;

    for condition in ["id = $1", "small = $2", "code = $3", "code = ANY ($4)", "id = ANY ($5)"] {
        let read = || {
            site.get(condition, async move |pool| {
                let sql = sqlx::AssertSqlSafe(format!("SELECT n FROM things WHERE {condition}"));
                let query = sqlx::query(sql).bind(-5_000_000_000_i64).bind(-2).bind("a\"\\,é");
                let query = query.bind(["", "a\"\\,é"]).bind([None, Some(-5_000_000_000_i64)]);
                Ok(print(&query.fetch_all(&pool).await?))
            })
        };
        read().await;
        for (write, purges) in writes.into_iter().zip([false, true]) {
            site.write(write).await;
            assert_eq!(read().await.1, purges, "{condition} after {write}");
        }
    }
}

#[tokio::test]
async fn a_value_that_has_other_spellings_names_no_rows() {
    let tags = "
        CREATE EXTENSION citext;
        CREATE TABLE tags (id int PRIMARY KEY, a text COLLATE any_case, b citext, c numeric, d char(5), e text);
        CREATE INDEX ON tags (a, b, c, d); CREATE INDEX ON tags (e);
        ALTER TABLE tags REPLICA IDENTITY FULL;
        CREATE PUBLICATION cache_layer FOR TABLE tags;";
    let site = Site::start(&[ANY_CASE, tags]).await;
    let ignores_case = site.postgres.query("SELECT 'x' = 'X' COLLATE any_case") == "t";
    let conditions = [
        "a = 'x'",
        "b = 'x'",
        "c = 1",
        "d = 'X'",
        "d::text = 'X'",
        "e = 'x' COLLATE any_case",
        "lower(e) = 'x'",
    ];
    for (id, condition) in conditions.into_iter().enumerate() {
        let write = format!("INSERT INTO tags VALUES ({id}, 'X', 'X', 1.0, 'X ', 'X')");
        let write = if ignores_case {
            write
        } else {
            write.replace("'X',", "'x',").replace("'X')", "'x')")
        };
        site.check(&format!("SELECT id FROM tags WHERE {condition}"), &[], &[&write]).await;
    }
    assert!(site.report().notes.is_empty(), "{:?}", site.report());
}

#[tokio::test]
async fn columns_that_the_log_lacks_count_as_changed_with_any_other() {
    let more = "
        ALTER TABLE posts ADD body text;
        ALTER TABLE posts ALTER body SET STORAGE EXTERNAL;
        UPDATE posts SET body = repeat('long', 5000);
        ALTER TABLE users REPLICA IDENTITY DEFAULT,
            ADD size int GENERATED ALWAYS AS (length(bio)) STORED;";
    let site = Site::start(&[BLOG, FULL, more]).await;
    let viewed = "UPDATE posts SET views = views + 1";
    let edited = "UPDATE posts SET body = body || '!'";
    site.check("SELECT length(body) FROM posts WHERE id = 1", &[viewed], &[edited]).await;
    site.check("SELECT xmin::text FROM posts WHERE id = 1", &[], &["UPDATE posts SET id = id"])
        .await;
    site.check("SELECT size FROM users WHERE id = 1", &[], &["UPDATE users SET bio = 'hi'"]).await;
}

#[tokio::test]
async fn a_partition_and_its_table_see_each_others_writes() {
    let events = "
        CREATE TABLE events (id int, day int, who int, PRIMARY KEY (id, day)) PARTITION BY RANGE (day);
        CREATE INDEX ON events (who);
        CREATE TABLE early (who int, day int NOT NULL, id int NOT NULL);
        ALTER TABLE events ATTACH PARTITION early FOR VALUES FROM (0) TO (10);
        INSERT INTO events VALUES (1, 1, 1), (2, 1, 2);
        CREATE PUBLICATION cache_layer FOR TABLE events;";
    let site = Site::start(&[events]).await;
    let purging = [
        "INSERT INTO early VALUES (1, 2, 3)",
        "CREATE TABLE late PARTITION OF events DEFAULT; INSERT INTO late VALUES (4, 20, 1)",
        "UPDATE late SET who = 3",
        "UPDATE events SET day = 30 WHERE id = 1",
        "TRUNCATE late",
        "ALTER TABLE events DETACH PARTITION early",
        "ALTER TABLE events ATTACH PARTITION early FOR VALUES FROM (0) TO (10)",
        "ALTER PUBLICATION cache_layer SET (publish_via_partition_root)",
        "UPDATE early SET who = 4 WHERE id = 3",
    ];
    let (query, passing) =
        ("SELECT id FROM events WHERE who = 1", "DELETE FROM events WHERE id = 2");
    site.check("SELECT who FROM early", &[], &["UPDATE events SET who = 5 WHERE id = 2"]).await;
    site.check(query, &[passing], &purging).await;
}

#[tokio::test]
async fn row_security_is_a_part_of_the_query_for_the_role_that_it_binds() {
    let policy = "
        CREATE ROLE reader; GRANT SELECT ON users, posts TO reader;
        ALTER TABLE posts ENABLE ROW LEVEL SECURITY;
        CREATE POLICY active ON posts USING (EXISTS (SELECT FROM users WHERE id = author AND bio <> ''));";
    let site = Site::start(&[BLOG, policy]).await;
    let query = "SELECT title FROM posts WHERE id = 1";
    let as_reader = || {
        site.get("as reader", async move |pool| {
            let mut transaction = pool.begin().await?;
            rows(&mut *transaction, "SELECT set_config('role', 'reader', true)").await?;
            rows(&mut *transaction, query).await
        })
    };
    assert_eq!(site.read(query).await.0, "tea");
    assert_eq!([as_reader().await, as_reader().await], [("".into(), true), ("".into(), false)]);
    site.write("UPDATE users SET bio = 'here' WHERE id = 1").await;
    assert_eq!(as_reader().await, ("tea".into(), true));
    assert!(!site.read(query).await.1);
    site.write("ALTER POLICY active ON posts USING (false)").await;
    assert_eq!(as_reader().await.0, "");
}

#[tokio::test]
async fn a_role_that_may_read_only_a_view_depends_on_all_of_its_table() {
    let view = "
        CREATE VIEW titles AS SELECT author, title FROM posts;
        CREATE ROLE reader; GRANT SELECT ON titles TO reader;";
    let site = Site::start(&[BLOG, view]).await;
    let read = || {
        site.get("titles", async |pool| {
            let mut transaction = pool.begin_with("BEGIN; SET LOCAL ROLE reader").await?;
            rows(&mut *transaction, "SELECT title FROM titles WHERE author = 2").await
        })
    };
    assert_eq!([read().await, read().await], [("oil".into(), true), ("oil".into(), false)]);
    site.write("UPDATE posts SET author = 1").await;
    assert_eq!(read().await.0, "");
    assert!(site.report().tables[0].widened[0].contains("probe failed"));
}

#[tokio::test]
async fn a_users_function_may_read_anything_unless_it_is_declared_pure() {
    let functions = "
        CREATE FUNCTION liar() RETURNS text IMMUTABLE LANGUAGE sql AS 'SELECT max(bio) FROM users';
        CREATE FUNCTION shout(text) RETURNS text LANGUAGE sql AS 'SELECT upper($1)';";
    let follow = |cache: &_, url: &str| tracking(cache, url).pure_function("shout");
    let site = Site::start_with(&[BLOG, functions], follow).await;
    let write = "UPDATE users SET bio = bio || 'a'";
    site.read("SELECT liar()").await;
    site.write(write).await;
    assert!(site.read("SELECT liar()").await.1);
    assert!(site.has_note("liar()"));
    let replace = "CREATE OR REPLACE FUNCTION shout(text) RETURNS text LANGUAGE sql AS 'SELECT $1'";
    site.check("SELECT shout(title) FROM posts WHERE id = 1", &[write], &[replace]).await;
    let clock = "SELECT title FROM posts WHERE id = 1 AND now() > '2001-01-01' AND random() < 2";
    site.check(clock, &[write], &["DELETE FROM posts"]).await;
}

#[tokio::test]
async fn what_the_log_cannot_cover_lasts_no_longer_than_the_bound() {
    let hidden = "
        CREATE TABLE secret (n int); CREATE UNLOGGED TABLE scratch (n int);
        CREATE FUNCTION secrets() RETURNS bigint LANGUAGE sql AS 'SELECT count(*) FROM secret';
        CREATE SEQUENCE numbers;";
    let follow = |cache: &_, url: &str| tracking(cache, url).max_staleness(Duration::from_secs(2));
    let site = Site::start_with(&[BLOG, hidden], follow).await;
    let queries = [
        "SELECT n FROM secret",
        "SELECT n FROM scratch",
        "SELECT secrets()",
        "SELECT is_called FROM numbers",
    ];
    for query in queries {
        site.read(query).await;
    }
    site.write("INSERT INTO secret VALUES (1); INSERT INTO scratch VALUES (nextval('numbers'))")
        .await;
    for query in queries {
        let expected = rows(&site.plain, query).await.unwrap();
        eventually(query, async || site.read(query).await.0 == expected).await;
    }
    assert!(site.has_note("publication lacks secret") && site.has_note("rows of scratch"));
}

#[tokio::test]
async fn a_policy_that_may_lag_is_served_while_it_is_refreshed() {
    let site = Site::start(&[BLOG, FULL]).await;
    for (id, query) in
        [(1, "SELECT title FROM posts WHERE id = 1"), (2, "SELECT min(title) FROM posts")]
    {
        let policy = Policy::ttl(HOUR).tag("by-hand").soft_tracking(true);
        let read =
            || site.get_with(query, policy.clone(), async move |pool| rows(&pool, query).await);
        let old = read().await.0;
        site.write(&format!("UPDATE posts SET title = 'ale' WHERE id = {id}; UPDATE posts SET title = 'a{id}' WHERE id = {id}")).await;
        let new = rows(&site.plain, query).await.unwrap();
        assert_ne!(old, new);
        assert_eq!(read().await.0, old);
        eventually("it is refreshed", async || read().await.0 == new).await;

        site.write("UPDATE posts SET title = 'zest'").await;
        site.cache.invalidate_tag("by-hand").await;
        assert_eq!(read().await.0, "zest");
    }
}
