//! Two routers that serve the same URL, on nodes that do not all build both.

use axum::Router;
use axum::routing::get;
use cache_layer::{Cache, Policy};
use cache_layer_tests::Redis;

use crate::rig::{HOUR, Node, settings};

fn internal(cache: &Cache) -> Node {
    let router = Router::new().route("/report", get(async || "internal"));
    Node { router: router.layer(cache.layer(Policy::ttl(HOUR))), cache: cache.clone() }
}

fn public(cache: &Cache) -> Node {
    let router = Router::new().route("/report", get(async || "public"));
    Node { router: router.layer(cache.layer(Policy::ttl(HOUR))), cache: cache.clone() }
}

#[tokio::test]
async fn routers_stay_apart_whichever_a_node_builds_first() {
    let redis = Redis::start();
    let [a, b, c, d] = [(); 4].map(|()| settings(&redis.url()).build().unwrap());
    for (node, report, is_shared) in [
        (internal(&a), "internal", false),
        (public(&a), "public", false),
        (internal(&b), "internal", true),
        (public(&b), "public", true),
        (public(&c), "public", false),
        (internal(&c), "internal", false),
        (internal(&d), "internal", false),
    ] {
        node.until_connected().await;
        let answer = node.get("/report").await;
        assert_eq!((&*answer.body, answer.is_from_redis()), (report, is_shared));
    }
}
