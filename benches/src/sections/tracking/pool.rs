//! What a tracked pool adds to one query, with the taking and returning of its connection.

use std::time::Instant;

use anyhow::{Result, ensure};
use cache_layer::{Cache, Policy, outside_loads};
use sqlx::PgPool;
use sqlx::postgres::PgPoolOptions;

use super::database::Server;
use crate::report::{row, table};
use crate::subject::TTL;
use crate::timing::Samples;

const SCHEMA: &str = "
    CREATE TABLE posts AS SELECT id, id / 5 AS author, 'title' AS title FROM generate_series(0, 9999) id;
    ALTER TABLE posts ADD PRIMARY KEY (id);
    CREATE INDEX ON posts (author);
    CREATE PUBLICATION cache_layer FOR TABLE posts";
const BY_ID: &str = "SELECT title FROM posts WHERE id = $1";
const BY_AUTHOR: &str = "SELECT title FROM posts WHERE author = $1";
const ROUNDS: u32 = 15;
const QUERIES: i32 = 200;

pub(super) fn run(server: &Server) -> Result<()> {
    server.with_database(&[SCHEMA], async |url| {
        let cache = Cache::builder().build()?;
        let follower = cache.follow_postgres(url).track_queries().start().await?;
        let options = PgPoolOptions::new().min_connections(2).max_connections(2);
        let plain = options.clone().connect(url).await?;
        let tracked = follower.pool(options, url.parse()?).await?;

        table("One query, in µs", &["Query", "Plain pool", "Tracked pool", "Added"]);
        for (what, sql, is_load) in [
            ("By primary key, outside a load", BY_ID, false),
            ("By primary key, in a load", BY_ID, true),
            ("By another index, in a load, with its probe", BY_AUTHOR, true),
        ] {
            let time = async |pool: &PgPool| {
                let pool = pool.clone();
                if !is_load {
                    return Ok(tokio::spawn(outside_loads(lap(pool, sql))).await??);
                }
                let (key, policy) = (fastrand::u64(..).to_string(), Policy::ttl(TTL));
                anyhow::Ok(cache.get_or_load(key, &policy, move || lap(pool, sql)).await?)
            };
            time(&tracked).await?;
            let [mut without, mut with, mut added] = <[Samples; 3]>::default();
            for _ in 0..ROUNDS {
                let (before, after) = (time(&plain).await?, time(&tracked).await?);
                without.push(before);
                with.push(after);
                added.push(after - before);
            }
            row!("{what}", "{without:.0}", "{with:.0}", "{added:.0}");
        }
        let probes = cache.tracked().into_iter().flat_map(|it| it.tables).map(|it| it.probes);
        ensure!(probes.sum::<u64>() > 0, "the queries were not tracked");
        Ok(())
    })
}

/// Microseconds a query.
async fn lap(pool: PgPool, sql: &'static str) -> sqlx::Result<f64> {
    let began = Instant::now();
    for id in 0..QUERIES {
        sqlx::query(sql).bind(id).fetch_all(&pool).await?;
    }
    Ok(began.elapsed().as_secs_f64() * 1e6 / f64::from(QUERIES))
}
