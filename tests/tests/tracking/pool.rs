//! The pool does all that a plain one does.

use std::os::unix::fs::PermissionsExt;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use cache_layer::Cache;
use cache_layer_tests::{Logs, PgBouncer, Postgres, eventually};
use futures_util::TryStreamExt;
use sqlx::postgres::{PgConnectOptions, PgListener, PgPoolCopyExt, PgPoolOptions, PgSslMode};
use sqlx::{Executor, PgPool};

use crate::rig::{BLOG, Node, Site, rows, tracking};

#[tokio::test]
async fn copy_listen_and_cancellation_pass_through() {
    let site = Site::start(&[BLOG, "CREATE TABLE lines (line text)"]).await;
    let mut copy = site.pool.copy_in_raw("COPY lines FROM STDIN").await.unwrap();
    copy.send("some text\n".repeat(300_000).into_bytes()).await.unwrap();
    assert_eq!(copy.finish().await.unwrap(), 300_000);
    let copied = site.pool.copy_out_raw("COPY (TABLE lines LIMIT 9000) TO STDOUT").await.unwrap();
    assert_eq!(copied.try_collect::<Vec<_>>().await.unwrap().concat().len(), 90_000);

    let mut listener = PgListener::connect_with(&site.pool).await.unwrap();
    listener.listen("news").await.unwrap();
    site.write("NOTIFY news, 'hello'").await;
    assert_eq!(listener.recv().await.unwrap().payload(), "hello");

    let cancel = "SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE wait_event = 'PgSleep'";
    let cancelled =
        eventually("it sleeps", async || !rows(&site.plain, cancel).await.unwrap().is_empty());
    let (slept, ()) = tokio::join!(rows(&site.pool, "SELECT pg_sleep(60)"), cancelled);
    assert_eq!(slept.unwrap_err().as_database_error().unwrap().code().unwrap(), "57014");
    assert_eq!(site.read("SELECT repeat('a', 3000000)").await.0.len(), 3_000_000);
}

#[tokio::test]
async fn a_result_is_passed_on_before_it_has_ended() {
    let site = Site::start(&[BLOG]).await;
    let endless = "SELECT generate_series(1, 100000000000), 'first'";
    let first = site.get("endless", async move |pool| {
        let mut connection = pool.acquire().await?.detach();
        Ok(sqlx::query_as::<_, (i64, String)>(endless)
            .fetch(&mut connection)
            .try_next()
            .await?
            .unwrap()
            .1)
    });
    assert_eq!(first.await.0, "first");
}

#[tokio::test]
async fn every_sslmode_means_what_it_says() {
    let (mut postgres, cache) = (Postgres::start(), Cache::builder().build().unwrap());
    let root = postgres.require_tls();
    postgres.query(&format!("{BLOG} CREATE ROLE \"app/1\" LOGIN PASSWORD 'p@ss'"));
    let follower = tracking(&cache, &postgres.url()).start().await.unwrap();
    let plain =
        postgres.url().parse::<PgConnectOptions>().unwrap().username("app/1").password("p@ss");
    let connects = async |options| follower.pool(PgPoolOptions::new(), options).await.is_ok();
    let with_root = |mode| plain.clone().ssl_mode(mode).ssl_root_cert(&root);

    for mode in [PgSslMode::Prefer, PgSslMode::Require, PgSslMode::VerifyCa, PgSslMode::VerifyFull]
    {
        assert!(connects(with_root(mode)).await, "{mode:?}");
    }
    let pem = std::fs::read(&root).unwrap();
    assert!(connects(with_root(PgSslMode::VerifyFull).ssl_root_cert_from_pem(pem)).await);
    assert!(connects(with_root(PgSslMode::VerifyCa).host("localhost")).await);
    assert!(!connects(with_root(PgSslMode::VerifyFull).host("localhost")).await);
    assert!(!connects(plain.clone().ssl_mode(PgSslMode::VerifyFull)).await);
    assert!(!connects(with_root(PgSslMode::Disable)).await);
    assert!(!connects(with_root(PgSslMode::Require).password("wrong")).await);
}

#[tokio::test]
async fn the_users_hooks_run() {
    let site = Site::start(&[BLOG]).await;
    let (calls, connect) = (Arc::new(AtomicUsize::new(0)), || site.postgres.url().parse().unwrap());
    let count = |by| {
        let calls = calls.clone();
        move || calls.fetch_or(by, SeqCst)
    };
    let (released, acquired, in_options) = (count(1), count(2), count(4));
    let options = (PgPoolOptions::new().max_connections(1))
        .after_connect(|it, _| Box::pin(async { it.execute("SET a.b = 'set'").await.map(drop) }))
        .before_acquire(move |_, _| Box::pin(std::future::ready(Ok(in_options() < 8))))
        .after_release(move |_, _| Box::pin(std::future::ready(Ok(released() < 8))));
    let pool = site.follower.pool(options, connect());
    let pool = pool.before_acquire(move |_, _| Box::pin(std::future::ready(Ok(acquired() < 8))));
    assert_eq!(rows(&pool.await.unwrap(), "SHOW a.b").await.unwrap(), "set");
    eventually("all have run", async || calls.load(SeqCst) == 7).await;
}

#[tokio::test]
async fn a_hook_in_the_options_gets_the_connection_and_may_refuse_it() {
    let (site, calls) = (Site::start(&[BLOG]).await, AtomicUsize::new(0));
    let options = PgPoolOptions::new().max_connections(1).before_acquire(move |it, _| {
        let call = calls.fetch_add(1, SeqCst);
        let sql = if call == 3 { "nonsense".into() } else { format!("SET a.b = {call}") };
        Box::pin(async move { it.execute(sqlx::AssertSqlSafe(sql)).await.map(|_| call != 1) })
    });
    let pool = site.follower.pool(options, site.postgres.url().parse().unwrap()).await.unwrap();
    // As in a plain pool, a new connection takes the place of one that is refused, with no hook.
    for expected in ["0", "null", "2", "null", "4"] {
        assert_eq!(rows(&pool, "SELECT current_setting('a.b', true)").await.unwrap(), expected);
    }
}

#[tokio::test]
async fn a_pool_that_leads_elsewhere_is_refused_or_caches_nothing() {
    let site = Site::start(&[BLOG]).await;
    let direct: PgConnectOptions = site.postgres.url().parse().unwrap();
    let other = site.follower.pool(PgPoolOptions::new(), direct.clone().database("template1"));
    assert!(other.await.unwrap_err().to_string().contains("another database"));
    let replica = site.postgres.replica();
    let standby = site.follower.pool(PgPoolOptions::new(), replica.url().parse().unwrap());
    assert!(standby.await.unwrap_err().to_string().contains("`replica`"));

    let options = PgPoolOptions::new().max_connections(1);
    let pool = site.follower.pool(options, direct.clone()).await.unwrap();
    pool.set_connect_options(direct);
    pool.acquire().await.unwrap().close().await.unwrap();
    rows(&pool, "SELECT 1").await.unwrap();
    let node = Node { pool, ..(*site).clone() };
    assert!(node.read("TABLE posts").await.1 && node.read("TABLE posts").await.1);
}

#[tokio::test]
async fn another_process_cannot_use_the_relay() {
    let site = Site::start(&[BLOG]).await;
    let options = site.pool.connect_options();
    let (folder, port) = (options.get_socket().unwrap().clone(), options.get_port().to_string());
    assert_eq!(folder.metadata().unwrap().permissions().mode() & 0o777, 0o700);
    let mut psql = Command::new("psql");
    psql.args(["-XU", "postgres", "-c", "SELECT 1", "-p", &port, "-h"]).arg(&folder);
    let output = tokio::task::spawn_blocking(move || psql.output().unwrap()).await.unwrap();
    assert!(!output.status.success());
    drop(site);
    eventually("the folder is gone", async || !folder.exists()).await;
}

#[tokio::test]
async fn queries_run_on_after_a_restart_and_without_the_follower() {
    let mut site = Site::start(&[BLOG]).await;
    site.postgres.restart();
    assert_eq!(site.read("SELECT title FROM posts WHERE id = 1").await.0, "tea");
    site.cache.shutdown().await;
    assert_eq!(site.read("SELECT title FROM posts WHERE id = 2").await.0, "jam");
}

#[tokio::test]
async fn statements_that_all_differ_run_but_are_not_all_analysed() {
    let site = Site::start(&[BLOG]).await;
    let is_limited = || site.has_note("very many new ones");
    for hundred in 0..200 {
        let load = async move |pool: PgPool| {
            let mut connection = pool.acquire().await?;
            for number in hundred * 100..(hundred + 1) * 100 {
                let sql = sqlx::AssertSqlSafe(format!("SELECT -- {number}"));
                assert_eq!(sqlx::raw_sql(sql).fetch_all(&mut *connection).await?.len(), 1);
            }
            Ok(String::new())
        };
        site.get(&hundred.to_string(), load).await;
        if is_limited() {
            assert!(hundred >= 19);
            return;
        }
    }
    panic!("every statement was analysed");
}

#[tokio::test]
async fn it_works_through_pgbouncer() {
    let site = Site::start(&[BLOG]).await;
    for (mode, statements) in [("session", 100), ("transaction", 0)] {
        let bouncer = PgBouncer::start(&site.postgres, mode);
        let connect = bouncer.url().parse::<PgConnectOptions>().unwrap();
        let pool =
            site.follower.pool(PgPoolOptions::new(), connect.statement_cache_capacity(statements));
        let node = Node { pool: pool.await.unwrap(), ..(*site).clone() };
        let query = format!("SELECT title FROM posts WHERE author = 2 AND '{mode}' <> ''");
        node.read(&query).await;
        site.write("UPDATE posts SET views = 1 WHERE id = 1").await;
        assert!(!node.read(&query).await.1);
        site.write(&format!("UPDATE posts SET title = '{mode}'")).await;
        assert_eq!(node.read(&query).await.0, mode);
    }
}

#[tokio::test]
async fn a_parameter_reaches_neither_the_log_nor_the_report() {
    let (logs, site) = (Logs::capture(), Site::start(&[BLOG]).await);
    let secret = async |pool: PgPool| {
        let query = sqlx::query("SELECT bio FROM users WHERE name = $1").bind("hunter2");
        query.execute(&pool).await.map(|_| String::new())
    };
    site.get("secret", secret).await;
    assert_eq!(site.report().tables[0].keys, ["name"]);
    assert!(!format!("{:?} {}", site.cache.tracked(), logs.text()).contains("hunter2"));
}
