//! Instructions of a hit behind `follower.layer()`, with tags by hand and with tracked queries.

use anyhow::{Result, bail};
use axum::Router;
use axum::http::Uri;
use axum::routing::get;
use cache_layer::{Cache, Policy};
use cache_layer_tests::Postgres;
use sqlx::PgPool;
use sqlx::postgres::PgPoolOptions;

use crate::case::Case;
use crate::harness::{Client, PATH, runtime};
use crate::origin::{self, BODY};
use crate::report::{row, table};
use crate::{callgrind, subject::TTL};

pub(super) fn run() -> Result<()> {
    table("A 2 KiB hit with a follower", &["Purged by", "Instructions", "Against the first"]);
    let mut first = None;
    for purging in ["tags", "tracking"] {
        let instructions = callgrind::instructions(&format!("followed/{purging}"))?;
        let ratio = instructions / *first.get_or_insert(instructions);
        row!("{purging}", "{instructions:.0}", "{ratio:.3}");
    }
    Ok(())
}

/// A hit never yields, so the follower's tasks do not run while hits are counted.
pub(crate) fn case(purging: &str) -> Result<Case> {
    let (postgres, runtime) = (Postgres::start(), runtime());
    postgres.query(
        "CREATE TABLE products (id int PRIMARY KEY); CREATE PUBLICATION cache_layer FOR TABLE products",
    );
    let (url, uris) = (postgres.url(), [Uri::from_static(PATH)]);
    let mut client = runtime.block_on(async {
        let (cache, policy) = (Cache::builder().build()?, Policy::ttl(TTL));
        let follow = cache.follow_postgres(&url).max_staleness(TTL);
        let (follower, pool, policy) = match purging {
            "tags" => {
                let follower = follow.table("products", ["product:{id}"]).start().await?;
                (follower, PgPool::connect(&url).await?, policy.tag("product:1"))
            }
            "tracking" => {
                let follower = follow.track_queries().start().await?;
                let pool = follower.pool(PgPoolOptions::new(), url.parse()?).await?;
                (follower, pool, policy)
            }
            _ => bail!("choose followed/tags or followed/tracking"),
        };
        follower.caught_up().await;
        let handler = async move || {
            let query = sqlx::query("SELECT FROM products WHERE id = 1");
            query.execute(&pool).await.expect("the query runs");
            origin::counted::<BODY>().await
        };
        let routes = Router::new().route(PATH, get(handler)).route_layer(cache.layer(policy));
        let mut client = Client::new(routes.layer(follower.layer()));
        client.repeat(&uris, 20).await;
        Ok(client)
    })?;
    Ok(Box::new(move |times| {
        let (_running, loads) = (&postgres, origin::loads());
        runtime.block_on(client.repeat(&uris, times));
        assert_eq!(origin::loads(), loads, "a request missed");
    }))
}
