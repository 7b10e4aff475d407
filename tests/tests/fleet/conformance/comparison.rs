//! Measures round trips and delays on each backend. Its times need an idle machine.

use std::time::{Duration, Instant};

use cache_layer::Policy;
use futures_util::future::try_join_all;
use tokio::time::sleep;

use super::Servers;
use crate::rig::{Fleet, HOUR, Node, Origin};

const ROUNDS: u64 = 21;

#[tokio::test]
#[ignore = "a measurement"]
async fn compare_the_backends() {
    println!("| Backend | Round trips for a miss | Last waiter, ms | A purge arrives, ms |");
    for (name, servers) in [
        ("Redis", Servers::redis()),
        ("Memcached", Servers::memcached(1)),
        ("Redis and ZooKeeper", Servers::redis().and_zookeeper()),
        ("Memcached and ZooKeeper", Servers::memcached(1).and_zookeeper()),
    ] {
        let [store, locks] = round_trips(&servers).await;
        let fleet = servers.fleet().await;
        let (mut waiters, mut purges) = (Vec::new(), Vec::new());
        for round in 0..ROUNDS {
            waiters.push(last_waiter(&fleet, round).await);
            purges.push(purge(&fleet, round).await);
        }
        let [waiters, purges] = [waiters, purges].map(median_and_slowest);
        println!("| {name} | {store:.1}, and {locks:.1} to ZooKeeper | {waiters} | {purges} |");
    }
}

/// What the servers count for one miss after another, less what they count for an idle node.
async fn round_trips(servers: &Servers) -> [f64; 2] {
    const MISSES: u32 = 200;
    let node = Node::join(servers.settings(), &Origin::default()).await;
    let (before, began) = (servers.calls(), Instant::now());
    for key in 0..MISSES {
        node.get(&format!("/miss-{key}")).await;
    }
    let (busy, spent) = (servers.calls(), began.elapsed());
    sleep(spent).await;
    let idle = servers.calls();
    node.cache.shutdown().await;
    [0, 1].map(|it| ((busy[it] - before[it]) - (idle[it] - busy[it])) / f64::from(MISSES))
}

/// From the end of a load of about 400 ms until all who wait on three nodes are answered.
async fn last_waiter(fleet: &Fleet, round: u64) -> Duration {
    let path = format!("/herd-{round}");
    fleet.origin.hold();
    let herd = fleet.send_herd(&path);
    // The rounds differ, so that they do not keep step with a node's polling.
    sleep(Duration::from_millis(390 + round)).await;
    let began = Instant::now();
    fleet.origin.release();
    try_join_all(herd).await.unwrap();
    assert_eq!(fleet.origin.loads(&path), 1);
    began.elapsed()
}

/// From the call until no node has the value.
async fn purge(fleet: &Fleet, round: u64) -> Duration {
    let (key, policy) = (format!("purged-{round}"), Policy::ttl(HOUR));
    for node in &fleet.nodes {
        node.cache.get_or_load(&key, &policy, || async { Ok::<_, ()>(1_u8) }).await.unwrap();
    }
    sleep(Duration::from_millis(fastrand::u64(20..120))).await;
    let began = Instant::now();
    fleet.nodes[0].cache.invalidate_key(&key).await;
    for node in &fleet.nodes {
        while node.cache.get::<u8>(&key, &policy).await.is_some() {
            assert!(began.elapsed() < Duration::from_secs(60), "the purge never arrived");
            tokio::task::yield_now().await;
        }
    }
    began.elapsed()
}

fn median_and_slowest(mut times: Vec<Duration>) -> String {
    times.sort();
    let at = |place: usize| times[place].as_secs_f64() * 1e3;
    format!("{:.1} ({:.1})", at(times.len() / 2), at(times.len() - 1))
}
