//! A node that is behind or a link that is slow costs only the client that needs a new answer.

use std::time::Duration;

use axum::body::Body;
use cache_layer::{Cache, Reach};
use cache_layer_tests::{Logs, Redis};
use futures_util::future::try_join_all;
use http::{Request, StatusCode};
use tower::ServiceExt;

use crate::rig::{HOUR, Link, Node, Origin, defaults, policy, settings};

const AHEAD: [(&str, &str); 1] = [("cache-position", "ffffffffffffffffffffffffffffffff")];

/// A node that has `/top` and has lost Redis.
async fn cut_off(origin: &Origin) -> Node {
    let mut redis = Redis::start();
    let mut node = Node::new(settings(&redis.url()), policy().stale_if_error(HOUR), origin);
    node.router = node.router.layer(node.cache.read_your_writes());
    node.until_connected().await;
    node.get("/top").await;
    redis.kill();
    node
}

#[tokio::test]
async fn a_client_that_is_ahead_costs_others_neither_their_hit_nor_their_fallback() {
    let origin = Origin::default();
    let node = cut_off(&origin).await;
    let (old, new) = (node.get("/top").await.body, origin.write());

    origin.hold();
    let writer = node.send("/top", &AHEAD);
    origin.until_running(1).await;
    let other = node.send("/top", &[]);
    let other = tokio::time::timeout(Duration::from_secs(10), other).await.unwrap().unwrap();
    assert!(other.is_hit() && other.body == old, "{other:?}");
    origin.release();
    assert_eq!(writer.await.unwrap().body, new);

    origin.set_status(StatusCode::INTERNAL_SERVER_ERROR);
    origin.write();
    assert!(node.send("/top", &AHEAD).await.unwrap().status.is_server_error());
    assert_eq!(node.get("/top").await.body, new);
}

#[tokio::test]
async fn a_client_that_is_ahead_takes_no_load_that_began_before_it_came() {
    let origin = Origin::default();
    let node = cut_off(&origin).await;
    for (path, headers) in [("/cold", &[][..]), ("/top", &AHEAD)] {
        origin.hold();
        let earlier = node.send(path, headers);
        origin.until_running(1).await;
        let (new, later) = (origin.write(), node.send(path, &AHEAD));
        tokio::time::sleep(Duration::from_millis(200)).await;
        origin.release();
        assert_ne!(earlier.await.unwrap().body, new);
        assert_eq!(later.await.unwrap().body, new);
    }
}

#[tokio::test]
async fn checking_for_purges_keeps_its_hits_on_a_link_that_takes_most_of_the_deadline() {
    let (redis, origin) = (Redis::start(), Origin::default());
    let link = Link::to(&redis).await;
    let settings = settings(&link.url()).redis_deadline(Duration::from_millis(600));
    let node = Node::new(settings, policy().check_purges(), &origin);
    node.until_connected().await;
    node.get("/top").await;
    link.delay(Duration::from_millis(400));
    let mut reads = Vec::new();
    for _ in 0..20 {
        reads.push(node.send("/top", &[]));
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    assert!(try_join_all(reads).await.unwrap().iter().all(|answer| answer.is_hit()));
}

#[tokio::test]
async fn a_burst_on_a_busy_node_does_not_make_redis_away() {
    let (redis, origin) = (Redis::start(), Origin::default());
    let node = Node::join(defaults(&redis.url()), &origin).await;
    let logs = Logs::capture();
    // Every turn of the runtime takes longer than the deadline.
    let busy = tokio::spawn(async {
        for _ in 0..8 {
            std::thread::sleep(Duration::from_millis(160));
            tokio::task::yield_now().await;
        }
    });
    try_join_all((0..200).map(|id| node.send(&format!("/{id}"), &[]))).await.unwrap();
    busy.await.unwrap();
    assert_eq!(logs.count("is away"), 0);
    assert_eq!(node.cache.invalidate_tag("top").await, Reach::Everywhere);
}

#[tokio::test]
async fn a_purge_that_fills_the_log_leaves_the_scan_of_the_store_to_the_background() {
    let (cache, origin) = (Cache::builder().build().unwrap(), Origin::default());
    let node = Node::around(cache.clone(), policy(), &origin);
    for path in ["/kept", "/purged"] {
        let request = Request::get(path).body(Body::empty()).unwrap();
        node.router.clone().oneshot(request).await.unwrap();
    }
    let entries = cache.stats().entries();
    // More than the log holds, with no turn for any other task.
    cache.invalidate_tag("purged").now();
    (0..120_000).for_each(|tag| cache.invalidate_tag(tag.to_string()).now());
    assert_eq!(cache.stats().entries(), entries);

    // The periodic sweep would come only after 30 s.
    let swept =
        cache_layer_tests::eventually("the sweep", async || cache.stats().entries() < entries);
    tokio::time::timeout(Duration::from_secs(20), swept).await.unwrap();
    let request = Request::get("/kept").body(Body::empty()).unwrap();
    node.router.clone().oneshot(request).await.unwrap();
    assert_eq!(origin.loads("/kept"), 1);
}
