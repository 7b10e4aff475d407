//! The time of a purge, against the number of entries that it covers.

use std::time::Instant;

use anyhow::{Result, ensure};
use axum::routing::get;
use cache_layer::{Cache, Policy};

use crate::case::fill;
use crate::harness::{Client, runtime};
use crate::origin;
use crate::report::{row, table};
use crate::subject::{Setup, TTL};
use crate::timing::Samples;

/// Every entry has them all, so that one cache can be purged this often.
const TAGS: usize = 15;

pub(super) fn run() -> Result<()> {
    runtime().block_on(async {
        let mut stocks = [Stock::new(10).await?, Stock::new(1_000_000).await?];
        for tag in 0..TAGS {
            for stock in &mut stocks {
                stock.purge(tag).await;
            }
        }
        table("A purge by tag", &["Entries", "First purge, ns", "All 15 tags, ns"]);
        for Stock { size, mut client, first, times, .. } in stocks {
            let loads = origin::loads();
            fill(&mut client, 0..10).await;
            ensure!(origin::loads() == loads + 10, "an entry survived the purge");
            row!("{size}", "{first:.0}", "{times:.0}");
        }
        Ok(())
    })
}

struct Stock {
    size: u64,
    cache: Cache,
    client: Client,
    first: f64,
    times: Samples,
}

impl Stock {
    async fn new(size: u64) -> Result<Self> {
        let setup = Setup { memory: 4 << 30, ..Setup::new(get(origin::counted::<16>)) };
        let policy = (0..TAGS).fold(Policy::ttl(TTL), |policy, tag| policy.tag(tag.to_string()));
        let cache = setup.cache();
        let mut client = Client::new(setup.origin.route_layer(cache.layer(policy)));
        fill(&mut client, 0..size).await;
        ensure!(cache.stats().entries() as u64 == size, "an entry was evicted");
        Ok(Self { size, cache, client, first: 0.0, times: Samples::default() })
    }

    async fn purge(&mut self, tag: usize) {
        // Purges that cover nothing bring the code into the processor's caches.
        for _ in 0..100 {
            self.cache.invalidate_tag("unused").await;
        }
        let (name, began) = (tag.to_string(), Instant::now());
        self.cache.invalidate_tag(name).await;
        let time = began.elapsed().as_secs_f64() * 1e9;
        self.times.push(time);
        if tag == 0 {
            self.first = time;
        }
    }
}
