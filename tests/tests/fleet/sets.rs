//! `set` where it meets a purge or another `set`.

use cache_layer::{Cache, Policy};
use cache_layer_tests::{Redis, eventually};
use futures_util::FutureExt;
use futures_util::future::join_all;

use crate::rig::{Fleet, HOUR};

const LOADED: u32 = 0;

fn policy() -> Policy {
    Policy::ttl(HOUR).tag("prices")
}

async fn get(cache: &Cache, key: &str) -> u32 {
    cache.get_or_load(key, &policy(), || async { Ok::<_, ()>(LOADED) }).await.unwrap()
}

#[tokio::test]
async fn a_dropped_set_does_not_outlive_a_later_purge() {
    let redis = Redis::start();
    let fleet = Fleet::on(&redis.url()).await;
    let (alone, [a, b, _]) =
        (Cache::builder().build().unwrap(), fleet.nodes.each_ref().map(|it| &it.cache));
    for (case, (writer, purger)) in [(&alone, &alone), (a, a), (a, b)].into_iter().enumerate() {
        for way in 0..3 {
            let key = format!("price-{case}-{way}");
            assert!(writer.set(&key, &policy(), 7_u32).now_or_never().is_none());
            match way {
                0 => purger.invalidate_key(&key).await,
                1 => purger.invalidate_tag("prices").await,
                _ => purger.invalidate_all().await,
            };
            assert_eq!([get(writer, &key).await, get(purger, &key).await], [LOADED; 2], "{key}");
        }
    }
}

#[tokio::test]
async fn without_a_backend_a_dropped_set_completes() {
    let cache = Cache::builder().build().unwrap();
    cache.set("price", &policy(), 7_u32).now_or_never();
    assert_eq!(get(&cache, "price").await, 7);
}

#[tokio::test(flavor = "multi_thread")]
async fn of_sets_that_overlap_on_one_node_the_latest_stays() {
    let redis = Redis::start();
    let (fleet, policy) = (Fleet::on(&redis.url()).await, policy());
    for cache in [&Cache::builder().build().unwrap(), &fleet.nodes[0].cache] {
        for round in 0..50 {
            let key = format!("price-{round}");
            join_all((1..=5_u32).map(|value| cache.set(&key, &policy, value))).await;
            assert_eq!(get(cache, &key).await, 5);
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn of_sets_that_overlap_on_several_nodes_one_stays() {
    let redis = Redis::start();
    let (fleet, policy) = (Fleet::on(&redis.url()).await, policy());
    let caches = fleet.nodes.each_ref().map(|node| &node.cache);
    for round in 0..30 {
        let key = format!("price-{round}");
        join_all(caches.iter().zip(1_u32..).map(|(cache, value)| cache.set(&key, &policy, value)))
            .await;
        eventually("the nodes agree", async || {
            let values = join_all(caches.map(|cache| get(cache, &key))).await;
            assert!(!values.contains(&LOADED), "round {round}: {values:?}");
            values.iter().all(|&value| value == values[0])
        })
        .await;
    }
}
