//! Random queries on three nodes, compared with an uncached twin under concurrent writes and DDL.
//!
//! `SEEDS=0..40` makes a long run. A seed fixes the queries and the writes, but not how they interleave.

mod queries;
mod writes;

use std::ops::Range;

use cache_layer::{Cache, Policy};
use cache_layer_tests::{Postgres, Redis};
use fastrand::Rng;
use futures_util::future::join_all;
use sqlx::postgres::PgConnectOptions;
use sqlx::{AssertSqlSafe, ConnectOptions, PgConnection, PgPool};

use self::queries::{Queries, SHARP, TABLES};
use crate::rig::{ANY_CASE, HOUR, Node, print, tracking};

const QUERIES: usize = 100;
const ROUNDS: usize = 85;

#[derive(Default)]
struct Counts {
    compared: usize,
    loaded: usize,
}

async fn answer(connection: &mut PgConnection, sql: &str, parameter: i32) -> sqlx::Result<String> {
    let query = || sqlx::query(AssertSqlSafe(sql)).bind(parameter).bind([parameter, 1]);
    loop {
        match query().fetch_all(&mut *connection).await {
            Err(sqlx::Error::Database(error)) if error.code().as_deref() == Some("40P01") => {}
            rows => return Ok(print(&rows?)),
        }
    }
}

async fn ask(node: &Node, (sql, parameter): &(String, i32)) -> (String, bool) {
    let (text, parameter) = (sql.clone(), *parameter);
    let load =
        async move |pool: PgPool| answer(&mut *pool.acquire().await?, &text, parameter).await;
    node.get_with(&format!("{parameter} {sql}"), Policy::ttl(HOUR), load).await
}

async fn execute(plain: &PgPool, sql: String) {
    let _may_be_refused = sqlx::raw_sql(AssertSqlSafe(sql)).execute(plain).await;
}

async fn run(seed: u64, counts: &mut Counts) {
    let (postgres, redis, mut rng) = (Postgres::start(), Redis::start(), Rng::with_seed(seed));
    postgres.query(&[ANY_CASE, include_str!("schema.sql")].concat());
    postgres.query(
        "ALTER DATABASE postgres SET jit = off; ALTER DATABASE postgres SET deadlock_timeout = 50",
    );
    let (url, mut nodes) = (postgres.url(), Vec::new());
    let plain = &PgPool::connect(&url).await.unwrap();
    for (table, id) in TABLES[..4].iter().flat_map(|table| (1..9).map(move |id| (table, id))) {
        execute(plain, writes::insert(&mut rng, table, id)).await;
    }
    execute(plain, "ANALYZE".into()).await;
    for _ in 0..3 {
        let cache = Cache::builder().redis(redis.url()).build().unwrap();
        nodes.push(Node::start(cache.clone(), tracking(&cache, &url), &url).await);
    }
    let twin = url.parse::<PgConnectOptions>().unwrap().statement_cache_capacity(QUERIES);
    let mut twin = twin.disable_statement_logging().connect().await.unwrap();
    let mut queries = Queries::new(rng.fork());
    let sharp = SHARP.iter().cycle().take(3 * SHARP.len()).map(|sql| sql.to_string());
    let texts = sharp.chain(std::iter::repeat_with(|| queries.next())).take(QUERIES);
    let pages = Vec::from_iter(texts.map(|sql| (sql, rng.i32(1..8))));

    for round in 0..ROUNDS {
        // A quiet round shows one write's purges alone, where others would hide one that is missing.
        let is_race = round % 5 == 4;
        let mut changes =
            Vec::from_iter((0..if is_race { 6 } else { 1 }).map(|_| writes::row(&mut rng)));
        changes.extend((round % 15 == 14).then(|| writes::schema(&mut rng)));
        let reads = |node| {
            let (mut rng, pages) = (rng.fork(), &pages);
            async move {
                for _ in 0..if is_race { 40 } else { 0 } {
                    ask(node, &pages[rng.usize(..QUERIES)]).await;
                }
            }
        };
        let write = async |(turn, sql): (usize, &String)| {
            tokio::time::sleep(std::time::Duration::from_millis(3) * turn as u32).await;
            execute(plain, sql.clone()).await;
        };
        tokio::join!(
            join_all(changes.iter().enumerate().map(write)),
            join_all(nodes.iter().map(reads))
        );
        join_all(nodes.iter().map(Node::catch_up)).await;

        for (index, page @ (sql, parameter)) in pages.iter().enumerate() {
            let expected = answer(&mut twin, sql, *parameter).await.expect(sql);
            for turn in 0..3 {
                let (found, was_loaded) = ask(&nodes[(index + round + turn) % 3], page).await;
                let what = format_args!("{sql} with {parameter}, after {changes:?}");
                assert!(found == expected, "SEEDS={seed}..{} breaks tracking: {what}", seed + 1);
                counts.compared += 1;
                counts.loaded += usize::from(was_loaded);
            }
        }
    }
}

fn seeds() -> Range<u64> {
    let Ok(seeds) = std::env::var("SEEDS") else { return 0..1 };
    let (first, end) = seeds.split_once("..").expect("SEEDS=FIRST..END");
    first.parse().unwrap()..end.parse().unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn no_answer_differs_from_an_uncached_twins() {
    let mut counts = Counts::default();
    for seed in seeds() {
        run(seed, &mut counts).await;
        println!(
            "seed {seed}: {} comparisons so far, after {} loads",
            counts.compared, counts.loaded
        );
    }
    // With nothing cached for longer than a round, a third would be loads.
    assert!(counts.loaded * 6 < counts.compared);
}
