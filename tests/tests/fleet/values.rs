//! Plain values across the fleet.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use cache_layer::{Cache, LoadError, Policy};
use cache_layer_tests::{Redis, eventually};
use futures_util::future::join_all;
use http::{HeaderMap, Uri};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::rig::{Fleet, HOUR, Monitor, Origin};

/// The cached value, or else `loaded`.
async fn get_or<T>(cache: &Cache, key: &str, loaded: T) -> T
where
    T: Clone + PartialEq + Serialize + DeserializeOwned + Send + Sync + 'static,
{
    let loader = move || async move { Ok::<T, String>(loaded) };
    cache.get_or_load(key, &Policy::ttl(HOUR), loader).await.unwrap()
}

/// Loads through the origin, so that a test can hold and count the load.
async fn load(
    cache: &Cache,
    origin: &Origin,
    result: Result<u32, String>,
) -> Result<u32, LoadError<String>> {
    let origin = origin.clone();
    let loader = move || async move {
        origin.answer(Uri::from_static("/value"), HeaderMap::new()).await;
        result
    };
    cache.get_or_load("value", &Policy::ttl(HOUR), loader).await
}

/// Asks every node at once, and ends the load when all three are waiting for it.
async fn ask_every_node(result: Result<u32, String>) -> Vec<Result<u32, LoadError<String>>> {
    let redis = Redis::start();
    let fleet = Fleet::on(&redis.url()).await;
    fleet.assert_works("warm").await;
    let monitor = Monitor::start(&redis);
    fleet.origin.hold();
    let calls = fleet.nodes.iter().map(|node| load(&node.cache, &fleet.origin, result.clone()));
    let (results, ()) = tokio::join!(join_all(calls), async {
        monitor.until_entry_calls(3).await;
        fleet.origin.release();
    });
    assert_eq!(fleet.origin.loads("/value"), 1);
    results
}

#[tokio::test]
async fn three_nodes_load_a_value_once() {
    for result in ask_every_node(Ok(7)).await {
        assert_eq!(result.unwrap(), 7);
    }
}

#[tokio::test]
async fn the_leader_gets_the_loaders_error_and_other_nodes_a_remote_one() {
    let results = ask_every_node(Err("no database".to_owned())).await;
    let own = results.iter().filter(|result| matches!(result, Err(LoadError::Loader(_))));
    let remote = results.iter().filter(|result| matches!(result, Err(LoadError::Remote)));
    assert_eq!((own.count(), remote.count()), (1, 2), "{results:?}");
}

#[tokio::test]
async fn a_batch_loads_only_the_ids_that_no_node_has() {
    let redis = Redis::start();
    let fleet = Fleet::on(&redis.url()).await;
    let batches = Arc::<Mutex<Vec<Vec<u32>>>>::default();
    let ask = async |node: usize, ids: Vec<u32>| {
        let batches = batches.clone();
        let loader = move |mut missing: Vec<u32>| async move {
            missing.sort_unstable();
            batches.lock().unwrap().push(missing.clone());
            let rows = missing.into_iter().filter(|&id| id != 3).map(|id| (id, id * 10));
            Ok::<HashMap<u32, u32>, String>(rows.collect())
        };
        let cache = &fleet.nodes[node].cache;
        cache
            .get_or_load_many("product", ids, &Policy::ttl(HOUR).negative_ttl(HOUR), loader)
            .await
            .unwrap()
    };
    assert_eq!(ask(0, vec![1, 2, 3]).await, HashMap::from([(1, 10), (2, 20)]));
    assert_eq!(ask(1, vec![2, 3, 4, 5]).await, HashMap::from([(2, 20), (4, 40), (5, 50)]));
    assert_eq!(*batches.lock().unwrap(), [vec![1, 2, 3], vec![4, 5]]);
}

#[tokio::test]
async fn overlapping_batches_on_three_nodes_load_each_id_once() {
    let redis = Redis::start();
    let fleet = Fleet::on(&redis.url()).await;
    let loaded = Arc::<Mutex<Vec<u32>>>::default();
    let policy = Policy::ttl(HOUR);
    let asks = fleet.nodes.iter().zip([1, 7, 11]).map(|(node, step)| {
        // Each node goes through the ids in another order, so that they hold each other's leases.
        let ids: Vec<u32> = (0..60).map(|index| index * step % 60).collect();
        let loaded = loaded.clone();
        node.cache.get_or_load_many("product", ids, &policy, move |missing: Vec<u32>| async move {
            loaded.lock().unwrap().extend(&missing);
            Ok::<HashMap<u32, u32>, String>(missing.into_iter().map(|id| (id, id)).collect())
        })
    });
    let all = tokio::time::timeout(std::time::Duration::from_secs(60), join_all(asks));
    for rows in all.await.expect("the batches wait for each other") {
        assert_eq!(rows.unwrap().len(), 60);
    }
    assert_eq!(loaded.lock().unwrap().len(), 60);
}

#[tokio::test]
async fn set_replaces_the_value_on_every_node_without_a_load() {
    let redis = Redis::start();
    let fleet = Fleet::on(&redis.url()).await;
    let [a, b, c] = fleet.nodes.each_ref().map(|node| &node.cache);
    assert_eq!((get_or(a, "price", 1).await, get_or(b, "price", 0).await), (1, 1));

    a.set("price", &Policy::ttl(HOUR), 2).await;
    assert_eq!(get_or(a, "price", 0).await, 2);
    for cache in [b, c] {
        eventually("the new value arrives", async || get_or(cache, "price", 0).await != 1).await;
        assert_eq!(get_or(cache, "price", 0).await, 2);
    }
}

#[tokio::test]
async fn set_beats_a_load_in_flight_on_another_node() {
    let redis = Redis::start();
    let fleet = Fleet::on(&redis.url()).await;
    let [a, b, _] = fleet.nodes.each_ref().map(|node| &node.cache);
    fleet.origin.hold();
    let (loaded, ()) = tokio::join!(load(a, &fleet.origin, Ok(1)), async {
        fleet.origin.until_running(1).await;
        b.set("value", &Policy::ttl(HOUR), 2_u32).await;
        fleet.origin.release();
    });
    loaded.unwrap();
    for node in &fleet.nodes {
        eventually("the value that was set wins", async || {
            get_or(&node.cache, "value", 0_u32).await == 2
        })
        .await;
    }
}

#[tokio::test]
async fn a_purge_by_key_reaches_every_node() {
    let redis = Redis::start();
    let fleet = Fleet::on(&redis.url()).await;
    let [a, b, _] = fleet.nodes.each_ref().map(|node| &node.cache);
    assert_eq!(get_or(a, "price", 1).await, 1);
    b.invalidate_key("price").await;
    assert_eq!(get_or(b, "price", 2).await, 2);
    eventually("the purge arrives", async || get_or(a, "price", 3).await == 2).await;
}

#[tokio::test]
async fn a_value_of_another_shape_is_a_miss() {
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    struct Old {
        cents: u32,
    }
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    struct New {
        euros: u32,
    }
    let redis = Redis::start();
    let fleet = Fleet::on(&redis.url()).await;
    let [a, b, c] = fleet.nodes.each_ref().map(|node| &node.cache);
    get_or(a, "price", Old { cents: 700 }).await;
    assert_eq!(get_or(b, "price", New { euros: 7 }).await, New { euros: 7 });
    assert_eq!(get_or(c, "price", New { euros: 0 }).await, New { euros: 7 });
}
