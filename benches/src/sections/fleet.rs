//! Caches that share one Redis. All are in this process, each with connections of its own.

use std::io;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use cache_layer::{Cache, Policy};
use futures_util::FutureExt;
use futures_util::future::join_all;
use tokio::time::sleep;

use crate::case::fill;
use crate::harness::{Client, runtime};
use crate::origin;
use crate::report::{row, table};
use crate::server::{Redis, until};
use crate::subject::{Setup, TTL};
use crate::timing::Samples;

/// The time of a load, long enough that every node asks while it runs.
const LOAD: Duration = Duration::from_millis(20);

/// The lifetime of the entry that is refreshed.
const BRIEF: Duration = Duration::from_millis(200);

pub(super) fn calls() -> Result<()> {
    const URLS: u64 = 1000;
    let redis = Redis::start()?;
    table("Calls to Redis", &["Request", "Loads", "Scripted calls", "Commands in all"]);
    runtime().block_on(async {
        for request in ["A miss", "A hit in Redis"] {
            let cache = node(&redis).await?;
            let layer = cache.layer(Policy::ttl(TTL));
            let mut client = Client::new(Setup::default().origin.route_layer(layer));
            let before = Work::so_far(&redis)?;
            fill(&mut client, 0..URLS).await;
            // This waits for the writes that follow an answer.
            cache.shutdown().await;
            let Work { loads, scripts, commands } = before.until_now(&redis, URLS as f64)?;
            row!("{request}", "{loads:.2}", "{scripts:.2}", "{commands:.1}");
        }
        Ok(())
    })
}

pub(super) fn run(rounds: u32) -> Result<()> {
    let columns = [
        "Nodes",
        "Loads a refresh",
        "Scripted calls a refresh",
        "Commands a refresh",
        "Scripted calls an idle second",
        "Purge reaches the last node, ms",
        "Slowest purge, ms",
    ];
    table("A fleet on one Redis", &columns);
    for size in [10, 100] {
        let redis = Redis::start()?;
        runtime().block_on(async {
            let nodes = join_all((0..size).map(|_| node(&redis))).await;
            let nodes = nodes.into_iter().collect::<Result<Vec<_>>>()?;
            let Work { loads, scripts, commands } = refreshes(&nodes, &redis, rounds).await?;

            let before = Work::so_far(&redis)?;
            sleep(Duration::from_secs(2)).await;
            let idle = before.until_now(&redis, 2.0)?.scripts;

            let delay = purges(&nodes, rounds).await?;
            let slowest = delay.quantile(1.0);
            row!(
                "{size}",
                "{loads:.2}",
                "{scripts:.0}",
                "{commands:.0}",
                "{idle:.0}",
                "{delay:.1}",
                "{slowest:.1}"
            );
            join_all(nodes.iter().map(Cache::shutdown)).await;
            anyhow::Ok(())
        })?;
    }
    Ok(())
}

async fn node(redis: &Redis) -> Result<Cache> {
    let cache = Setup { redis: Some(redis.url()), ..Setup::default() }.cache();
    // A cache connects when it is first used.
    cache.invalidate_tag("unused").await;
    until("a connection", || cache.stats().second_tier_up() == Some(true)).await?;
    Ok(cache)
}

/// The work of one refresh, when every node finds the entry expired at the same moment.
async fn refreshes(nodes: &[Cache], redis: &Redis, rounds: u32) -> Result<Work> {
    let policy = Policy::ttl(BRIEF).early_refresh(false);
    let (mut known, mut mean) = (read_all(nodes, "brief", &policy).await?, Work::default());
    for _ in 0..rounds {
        sleep(BRIEF + LOAD).await;
        let before = Work::so_far(redis)?;
        let version = read_all(nodes, "brief", &policy).await?;
        ensure!(version > std::mem::replace(&mut known, version), "an expired entry was served");
        let share = before.until_now(redis, rounds.into())?;
        mean.loads += share.loads;
        mean.scripts += share.scripts;
        mean.commands += share.commands;
    }
    Ok(mean)
}

/// Milliseconds from the call to `invalidate_tag` until no node serves the old value.
async fn purges(nodes: &[Cache], rounds: u32) -> Result<Samples> {
    let (policy, mut delays) = (Policy::ttl(TTL).tag("price"), Samples::default());
    for purger in nodes.iter().cycle().take(rounds as usize) {
        let old = read_all(nodes, "lasting", &policy).await?;
        sleep(LOAD).await;
        let (began, mut behind) = (Instant::now(), Vec::from_iter(nodes));
        purger.invalidate_tag("price").await;
        until("a purge to spread", || {
            // A hit is ready at once, so a read that has to wait has seen the purge.
            behind.retain(|node| {
                read(node, "lasting", &policy).now_or_never().flatten() == Some(old)
            });
            behind.is_empty()
        })
        .await?;
        delays.push(began.elapsed().as_secs_f64() * 1e3);
    }
    Ok(delays)
}

/// The oldest version that any node gives.
async fn read_all(nodes: &[Cache], key: &str, policy: &Policy) -> Result<u64> {
    let versions = join_all(nodes.iter().map(|node| read(node, key, policy))).await;
    versions.into_iter().min().flatten().ok_or_else(|| anyhow::anyhow!("a read failed"))
}

async fn read(node: &Cache, key: &str, policy: &Policy) -> Option<u64> {
    let load = || async {
        origin::count_load();
        sleep(LOAD).await;
        Ok::<_, io::Error>(origin::loads())
    };
    node.get_or_load(key, policy, load).await.ok()
}

#[derive(Default)]
struct Work {
    loads: f64,
    scripts: f64,
    /// Including the scripted calls and the commands inside them.
    commands: f64,
}

impl Work {
    fn so_far(redis: &Redis) -> Result<Self> {
        let mut work = Self { loads: origin::loads() as f64, ..Self::default() };
        let stats: String = redis::cmd("INFO").arg("commandstats").query(&mut redis.connect()?)?;
        for (command, counts) in stats.lines().filter_map(|line| line.split_once(":calls=")) {
            let calls: f64 = counts.split(',').next().unwrap_or(counts).parse()?;
            match command.trim_start_matches("cmdstat_") {
                // These are the benchmark's own.
                "info" | "client|setinfo" => continue,
                "eval" | "evalsha" => work.scripts += calls,
                _ => {}
            }
            work.commands += calls;
        }
        Ok(work)
    }

    /// The work since `self`, divided by `parts`.
    fn until_now(self, redis: &Redis, parts: f64) -> Result<Self> {
        let now = Self::so_far(redis)?;
        Ok(Self {
            loads: (now.loads - self.loads) / parts,
            scripts: (now.scripts - self.scripts) / parts,
            commands: (now.commands - self.commands) / parts,
        })
    }
}
