//! The time of a hit against the number of its entry's tags, while other tags are purged.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use cache_layer::{Cache, Policy};

use crate::case::spread;
use crate::harness::{Client, runtime};
use crate::origin;
use crate::report::{row, table};
use crate::subject::{Setup, TTL};
use crate::timing::paired;

/// Over all of the URLs, in one turn.
const LAPS: u32 = 10;

pub(super) fn run(rounds: u32) -> Result<()> {
    let (runtime, uris, mut purged) = (runtime(), spread(), 0_u64);
    let mut sites = [1, 200].map(|tags| runtime.block_on(async { site(tags) }));
    for (_, client) in &mut sites {
        runtime.block_on(client.repeat(&uris, 10 * uris.len() as u64));
    }
    let loads = origin::loads();
    let columns = ["Purges between an entry's hits", "1 tag, ns", "200 tags, ns", "Ratio"];
    table("A hit while other tags are purged", &columns);
    for purges in [1, 100, 1000] {
        let results = paired(rounds, &mut sites, |(cache, client)| {
            let mut time = Duration::ZERO;
            for _ in 0..LAPS {
                time += runtime.block_on(async {
                    let tags = (purged..purged + purges).map(|id| format!("other:{id}"));
                    cache.invalidate_tags(tags).await;
                    purged += purges;
                    // Any sweep runs now, and not among the hits.
                    tokio::time::sleep(Duration::from_millis(1)).await;
                    let began = Instant::now();
                    client.repeat(&uris, uris.len() as u64).await;
                    began.elapsed()
                });
            }
            Ok((time / LAPS).as_nanos() as f64 / uris.len() as f64)
        })?;
        let (one, many) = (results[0].values.median(), results[1].values.median());
        let ratio = &results[1].ratios;
        row!("{purges}", "{one:.0}", "{many:.0}", "{ratio}");
    }
    ensure!(origin::loads() == loads, "a request missed");
    Ok(())
}

/// Each entry has tags of its own, as one that lists rows does.
fn site(tags: usize) -> (Cache, Client) {
    let setup = Setup::default();
    let tag = |policy: Policy, row| policy.tag_template(&format!("{row}:{{id}}"));
    let (cache, policy) = (setup.cache(), (0..tags).fold(Policy::ttl(TTL), tag));
    let client = Client::new(setup.origin.route_layer(cache.layer(policy)));
    (cache, client)
}
