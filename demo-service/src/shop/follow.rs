//! `--follow`: the cache learns from the SQL what each page reads, and PostgreSQL's log does the purging.

use std::time::Duration;

use anyhow::ensure;
use cache_layer::Follower;

use super::Shop;
use crate::db::{self, Dialect};

/// Moves the shop to a pool whose queries are tracked.
pub async fn start(shop: &mut Shop, max_staleness: Duration) -> anyhow::Result<Follower> {
    ensure!(shop.db.dialect() == Dialect::Postgres, "--follow needs --database postgres://…");
    let follower = (shop.cache.follow_postgres(shop.db.url()).max_staleness(max_staleness))
        .track_queries()
        .known_ids("products", &shop.product_ids, "{id}")
        .start()
        .await?;
    shop.db.use_pool(follower.pool(db::postgres_options(), shop.db.url().parse()?).await?);
    Ok(follower)
}
