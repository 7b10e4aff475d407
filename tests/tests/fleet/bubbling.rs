//! What is built from values, across the fleet.

use std::sync::Arc;

use axum::Router;
use axum::routing::get;
use cache_layer::{Cache, LoadError, Policy, memoize};
use cache_layer_tests::{Logs, Redis, eventually};
use http::{HeaderMap, Uri};

use crate::rig::{Fleet, HOUR, Node, Origin};

#[derive(Debug)]
enum Error {
    NotFound,
    Cache,
}

impl From<LoadError> for Error {
    fn from(_: LoadError) -> Self {
        Self::Cache
    }
}

#[memoize(ttl = "1h", negative_ttl = "1h", tags("row:{id}"), answers(Error::NotFound))]
async fn row(cache: &Cache, #[unkeyed] origin: &Origin, id: u8) -> Result<String, Error> {
    let response = origin.clone().answer(Uri::from_static("/row"), HeaderMap::new()).await;
    let body = axum::body::to_bytes(response.into_body(), 100).await.unwrap();
    if id == 0 { Err(Error::NotFound) } else { Ok(String::from_utf8_lossy(&body).into()) }
}

#[tokio::test]
async fn a_page_from_redis_is_purged_with_a_value_that_its_node_never_read() {
    let redis = Redis::start();
    let fleet = Fleet::on(&redis.url()).await;
    let [first, second, third] = fleet.nodes.each_ref().map(|node| {
        let (cache, origin) = (node.cache.clone(), fleet.origin.clone());
        let layer = cache.layer(Policy::ttl(HOUR));
        let page = move || async move {
            // More than a response may have of its own.
            let tags = (0..2000).map(|tag| tag.to_string());
            tags.fold(cache_layer::Caching::new(), |caching, tag| caching.tag(tag)).apply();
            row(&cache, &origin, 1).await.unwrap()
        };
        Node { cache: node.cache.clone(), router: Router::new().route("/", get(page)).layer(layer) }
    });
    first.get("/").await;
    assert!(second.get("/").await.is_from_redis());
    let newer = fleet.origin.write();
    third.cache.invalidate_tag("row:1").now();
    assert_eq!(third.get("/").await.body, newer);
    second.until_serving("/", &newer).await;
}

#[tokio::test]
async fn an_answer_is_shared_by_the_fleet() {
    let redis = Redis::start();
    let fleet = Fleet::on(&redis.url()).await;
    for node in &fleet.nodes {
        assert!(matches!(row(&node.cache, &fleet.origin, 0).await, Err(Error::NotFound)));
    }
    assert_eq!(fleet.origin.loads("/row"), 1);
}

#[tokio::test]
async fn a_local_value_stays_on_its_node_and_a_set_purges_the_others() {
    let redis = Redis::start();
    let fleet = Fleet::on(&redis.url()).await;
    let [first, second, _] =
        fleet.nodes.each_ref().map(|it| it.cache.local_values(Policy::ttl(HOUR), |_: &Arc<u8>| 1));
    for (values, own) in [(&first, 1), (&second, 2)] {
        let loaded = values.get_or_load("a", move || async move { Ok::<_, ()>(Arc::new(own)) });
        assert_eq!(*loaded.await.unwrap(), own);
    }
    first.set("a", Arc::new(3)).await;
    eventually("the other node has dropped it", async || second.get("a").await.is_none()).await;
    assert_eq!(first.get("a").await, Some(Arc::new(3)));
}

#[tokio::test]
async fn another_nodes_value_of_another_type_is_reported() {
    let (logs, redis) = (Logs::capture(), Redis::start());
    let (fleet, policy) = (Fleet::on(&redis.url()).await, Policy::ttl(HOUR));
    fleet.nodes[0].cache.set("k", &policy, 5).await;
    assert_eq!(fleet.nodes[1].cache.get::<[bool; 3]>("k", &policy).await, None);
    assert_eq!(logs.count(r#"type="[bool; 3]""#), 1);
}
