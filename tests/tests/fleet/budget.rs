//! One origin limit for the whole fleet.

use std::time::Duration;

use cache_layer_tests::{Redis, eventually};
use tokio::task::JoinSet;

use crate::rig::{Link, Node, Origin, OwnThread, policy, settings};

const BUDGET: usize = 20;

fn slow_origin() -> Origin {
    let origin = Origin::default();
    origin.set_delay(Duration::from_millis(30));
    origin
}

/// Starts a node whose clients want more new keys at once than the whole budget, until dropped.
fn busy_node(url: &str, origin: &Origin) -> JoinSet<()> {
    // A silent node's share lasts as long as a lease.
    let settings = settings(url).fleet_origin_limit(BUDGET).lease(Duration::from_secs(3));
    let node = Node::new(settings, policy(), origin);
    let client = |node: Node| async move {
        loop {
            node.get(&format!("/{}", fastrand::u64(..))).await;
        }
    };
    (0..BUDGET + 5).map(|_| client(node.clone())).collect()
}

/// The most loads at once during the next hundred.
async fn peak(origin: &Origin) -> usize {
    origin.take_peak();
    let loads = origin.all_loads() + 100;
    eventually("a hundred loads have run", async || origin.all_loads() >= loads).await;
    origin.take_peak()
}

async fn until_peak_is(share: usize, origin: &Origin) {
    let what = format!("{share} loads run at once");
    eventually(&what, async || peak(origin).await == share).await;
}

#[tokio::test]
async fn five_nodes_use_a_budget_of_twenty_and_stay_within_it() {
    let (redis, origin) = (Redis::start(), slow_origin());
    let mut nodes = [(); 5].map(|()| busy_node(&redis.url(), &origin));
    let mut peaks = Vec::new();
    eventually("the budget has been in full use for a while", async || {
        peaks.push(peak(&origin).await);
        peaks.iter().filter(|&&peak| peak >= BUDGET).count() >= 10
    })
    .await;
    assert!(peaks.iter().all(|&peak| peak <= BUDGET), "{peaks:?}");
    assert!(nodes.iter_mut().all(|clients| clients.try_join_next().is_none()), "a request failed");
}

#[tokio::test]
async fn a_busy_node_gets_the_share_of_an_idle_one() {
    let (redis, origin) = (Redis::start(), slow_origin());
    let _idle = Node::join(settings(&redis.url()).fleet_origin_limit(BUDGET), &origin).await;
    let _busy = busy_node(&redis.url(), &origin);
    eventually("it runs more than half", async || peak(&origin).await >= BUDGET - 1).await;
}

#[tokio::test]
async fn a_dead_nodes_share_comes_back() {
    let (redis, origin, thread) = (Redis::start(), slow_origin(), OwnThread::new());
    let _dying = thread.enter(|| busy_node(&redis.url(), &slow_origin()));
    let _survivor = busy_node(&redis.url(), &origin);
    until_peak_is(BUDGET / 2, &origin).await;

    let _dead = thread.freeze().await;
    until_peak_is(BUDGET, &origin).await;
}

#[tokio::test]
async fn a_node_that_loses_redis_keeps_its_share() {
    let (redis, near, far) = (Redis::start(), slow_origin(), slow_origin());
    let link = Link::to(&redis).await;
    let _nodes = [busy_node(&redis.url(), &near), busy_node(&link.url(), &far)];
    until_peak_is(BUDGET / 2, &near).await;
    until_peak_is(BUDGET / 2, &far).await;

    link.cut().await;
    // The other node gives it up for dead, which is by how much a partition exceeds the budget.
    until_peak_is(BUDGET, &near).await;
    assert_eq!(peak(&far).await, BUDGET / 2);

    link.restore();
    until_peak_is(BUDGET / 2, &near).await;
}
