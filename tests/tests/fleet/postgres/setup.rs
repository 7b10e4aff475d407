//! What `start` checks, and how it connects.

use super::*;

#[tokio::test]
async fn the_sql_that_start_names_mends_the_database() {
    let mut postgres = Postgres::start();
    postgres.query(
        "CREATE ROLE shop LOGIN;
        CREATE TABLE products (id int PRIMARY KEY, category text, price int);
        CREATE TABLE articles (id int)",
    );
    postgres.query("ALTER SYSTEM SET wal_level = replica");
    postgres.query("ALTER SYSTEM SET max_replication_slots = 0");
    postgres.restart();
    let (cache, url) =
        (Cache::builder().build().unwrap(), postgres.url().replace("postgres@", "shop@"));
    let mend = async |postgres: &Postgres, faults: &[&str]| {
        let error = refusal(following(&cache, &url)).await;
        let statements = advice(&error);
        assert!(faults.iter().all(|fault| error.contains(fault)), "{error}");
        assert_eq!(statements.len(), faults.len(), "{error}");
        statements.iter().for_each(|statement| drop(postgres.query(statement)));
    };
    let faults = [
        "articles has no replica identity",
        "wal_level is replica",
        "no replication slot is free",
        "there is no publication cache_layer",
        "the role shop may not replicate",
    ];
    mend(&postgres, &faults).await;
    postgres.restart();
    postgres.query(
        "ALTER PUBLICATION cache_layer SET TABLE products;
        ALTER PUBLICATION cache_layer SET (publish = 'insert')",
    );
    mend(&postgres, &["lacks articles", "kinds of change"]).await;
    // Row filters came with version 15.
    if postgres.version() >= 15 {
        postgres.query("ALTER PUBLICATION cache_layer SET TABLE articles, products WHERE (id > 1)");
        mend(&postgres, &["rows or columns of products"]).await;
    }

    postgres.query("CREATE VIEW cheap AS SELECT * FROM products");
    postgres.query("SELECT pg_create_physical_replication_slot('taken')");
    let follow = || cache.follow_postgres(&url);
    for (follow, fault) in [
        (follow().table("product", ["a"]), "there is no table product "),
        (follow().table("products; DROP TABLE articles", ["a"]), "table products; DROP"),
        (follow().table("products", ["a:{sku}"]), "the table products has no column sku"),
        (follow().table("cheap", ["a"]), "cheap is a view"),
        (following(&cache, &url).replica(&url), "is not a standby"),
    ] {
        let error = refusal(follow).await;
        assert!(error.contains(fault), "{error}");
    }

    let node = Node::start(cache.clone(), |cache| following(cache, &url)).await;
    let change = "INSERT INTO articles VALUES (1)";
    assert_eq!(node.purged_by(&postgres.url(), change, &["article:1"]).await, ["article:1"]);

    // It would now become the standby that commits wait for, while it waits for them.
    postgres.query("ALTER SYSTEM SET synchronous_standby_names = '*'");
    postgres.query("SELECT pg_reload_conf()");
    eventually("it lets go of the stream", async || !node.stats().is_reading()).await;
    assert!(refusal(following(&cache, &url)).await.contains("synchronous_standby_names has `*`"));
}

#[tokio::test]
async fn a_malformed_setting_is_named_and_no_password_is() {
    let (cache, port) = (Cache::builder().build().unwrap(), cache_layer_tests::Port::free());
    let url = format!("postgres://shop:secret@127.0.0.1:{port}/shop");
    let with = |rest: &str| following(&cache, &format!("{url}{rest}"));
    for (follow, fault) in [
        (cache.follow_postgres(&url), "no table has a tag"),
        (with("").table("a", ["a:{id"]), "never closed"),
        (with("").slot("Shop"), "`slot` must"),
        (with("").publication(""), "`publication` must"),
        (with("").max_staleness(Duration::ZERO), "`max_staleness` must"),
        (with("?channel_binding=yes"), "`channel_binding` must"),
        (with("?require_auth=md5,!none"), "`require_auth` must"),
        (with("?sslmode=verify-ca"), "needs a file as `sslrootcert`"),
        (with("?sslmode=verify-ca&sslrootcert=system"), "needs a file as `sslrootcert`"),
        (with("?gssencmode=require"), "`gssencmode` or PGGSSENCMODE is not supported"),
        (with("?sslcrldir=lists"), "`sslcrldir` or PGSSLCRLDIR is not supported"),
        (with("?ssl_mode=require"), "`ssl_mode` is not supported"),
        (with("").replica("postgres://shop@one,other/shop"), "a URL of its own"),
        (with("?sslmode=on"), "`sslmode` must"),
        (with("?sslmode=verify-ca&sslrootcert=absent.pem"), "cannot read absent.pem"),
        (following(&cache, &url.replace("postgres:", "mysql:")), "the URL must"),
        (with(""), "cannot connect to 127.0.0.1"),
    ] {
        let shown = format!("{follow:?} {}", refusal(follow.clone()).await);
        assert!(shown.contains(fault) && !shown.contains("secret"), "{shown}");
    }
}

#[tokio::test]
async fn it_logs_in_with_scram_over_verified_tls() {
    let mut postgres = database();
    postgres.query(
        "SET password_encryption = 'scram-sha-256'; CREATE ROLE shop LOGIN REPLICATION PASSWORD 'p@ss/é';
        SET password_encryption = md5; CREATE ROLE old LOGIN REPLICATION PASSWORD 'p@ss/é'",
    );
    let cache = Cache::builder().build().unwrap();
    let url = postgres.url().replace("postgres@", "shop:p%40ss%2F%C3%A9@");
    let plain = refusal(following(&cache, &format!("{url}?sslmode=require"))).await;
    assert!(plain.contains("requires TLS, and the server has none"), "{plain}");

    let root = postgres.require_tls();
    let verified = format!("{url}?sslmode=verify-full&sslrootcert={}", root.display());
    let by_name = verified.replace("127.0.0.1", "localhost");
    let bound = format!("{verified}&channel_binding=require");
    for (url, fault) in [
        (&format!("{url}?sslmode=disable"), "no pg_hba.conf entry"),
        (&verified.replace("p%40ss", "wrong"), "password authentication failed"),
        (&verified.replace("root.crt", "server.crt"), "UnknownIssuer"),
        (&by_name, "not valid for name"),
        (&bound.replace("shop:", "old:"), "needs TLS and a SCRAM password"),
    ] {
        let error = refusal(following(&cache, url)).await;
        assert!(error.contains(fault), "{error}");
    }
    for url in [&bound, &by_name.replace("verify-full", "verify-ca"), &url.replace("shop:", "old:")]
    {
        let node = Node::alone(|cache| following(cache, url)).await;
        let change = "UPDATE products SET price = price + 1 WHERE id = 1";
        assert_eq!(node.purged_by(&postgres.url(), change, &["product:1"]).await, ["product:1"]);
    }
}

#[tokio::test]
async fn a_function_that_the_server_refuses_is_named_at_start() {
    let postgres = database();
    postgres.query("CREATE ROLE shop LOGIN REPLICATION");
    let (replica, cache) = (postgres.replica(), Cache::builder().build().unwrap());
    let [url, reads] = [&postgres, &replica].map(|it| it.url().replace("postgres@", "shop@"));
    for name in ["pg_last_wal_replay_lsn", "pg_logical_emit_message"] {
        let all = format!(
            "SELECT string_agg(oid::regprocedure::text, ',') FROM pg_proc WHERE proname = '{name}'"
        );
        postgres.query(&format!("REVOKE EXECUTE ON FUNCTION {} FROM PUBLIC", postgres.query(&all)));
        let may_run = format!(
            "SELECT bool_or(has_function_privilege('shop', oid, 'execute')) FROM pg_proc WHERE proname = '{name}'"
        );
        eventually("the replica has that", async || replica.query(&may_run) == "f").await;
        let error = refusal(following(&cache, &url).replica(&reads)).await;
        assert!(error.contains(name) && error.contains("the follower needs"), "{error}");
    }
}

#[tokio::test]
async fn a_line_break_in_a_name_stays_part_of_the_name() {
    let postgres = Postgres::start();
    let (url, name) = (&postgres.url(), "\"two\nlines\"");
    postgres.query(&format!(
        "CREATE TABLE {name} (id int PRIMARY KEY); CREATE PUBLICATION {name} FOR TABLE {name}"
    ));
    let node = Node::alone(|cache| {
        let follow = cache.follow_postgres(url).max_staleness(HOUR).publication("two\nlines");
        follow.table(name, ["row:{id}"])
    })
    .await;
    let change = format!("INSERT INTO {name} VALUES (1)");
    assert_eq!(node.purged_by(url, &change, &["row:1", "row:2"]).await, ["row:1"]);
}
