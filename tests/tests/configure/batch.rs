//! `get_or_load_many`.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};

use cache_layer::{Cache, LoadError, Policy};
use futures_util::future::join;

use crate::client::{cache, seconds, wait};

const ABSENT: u32 = 404;
const BROKEN: u32 = 500;

/// A table in which each id's value is the number of the query that read it.
#[derive(Clone)]
struct Table {
    cache: Cache,
    policy: Policy,
    queries: Arc<Mutex<Vec<Vec<u32>>>>,
}

impl Table {
    fn new(cache: Cache) -> Self {
        let policy = Policy::ttl(seconds(30)).stale_while_revalidate(seconds(60));
        Self { cache, policy, queries: Arc::default() }
    }

    async fn query(self, mut ids: Vec<u32>) -> Result<HashMap<u32, usize>, &'static str> {
        ids.sort_unstable();
        self.queries.lock().unwrap().push(ids.clone());
        let number = self.queries().len();
        wait(1).await;
        if ids.contains(&BROKEN) {
            return Err("no database");
        }
        Ok(ids.into_iter().filter(|&id| id != ABSENT).map(|id| (id, number)).collect())
    }

    async fn try_read(&self, ids: &[u32]) -> Result<Vec<(u32, usize)>, LoadError<&'static str>> {
        let table = self.clone();
        let loader = move |ids| table.query(ids);
        let rows = self.cache.get_or_load_many("row", ids.to_vec(), &self.policy, loader).await?;
        Ok(BTreeMap::from_iter(rows).into_iter().collect())
    }

    async fn read(&self, ids: &[u32]) -> Vec<(u32, usize)> {
        self.try_read(ids).await.unwrap()
    }

    fn queries(&self) -> Vec<Vec<u32>> {
        self.queries.lock().unwrap().clone()
    }
}

#[tokio::test(start_paused = true)]
async fn the_loader_is_called_once_with_just_the_missing_ids() {
    let table = Table::new(cache());
    assert_eq!(table.read(&[1, 2, 1]).await, [(1, 1), (2, 1)]);
    assert_eq!(table.read(&[2, 3, 4]).await, [(2, 1), (3, 2), (4, 2)]);
    assert_eq!(table.read(&[1, 4]).await, [(1, 1), (4, 2)]);
    assert_eq!(table.read(&[]).await, []);
    assert_eq!(table.queries(), [[1, 2], [3, 4]]);
}

#[tokio::test(start_paused = true)]
async fn overlapping_batches_load_each_id_once() {
    let table = Table::new(cache());
    let (first, second) = join(table.read(&[1, 2, 3]), table.read(&[4, 3, 2])).await;
    assert_eq!((first.len(), second), (3, vec![(2, 1), (3, 1), (4, 2)]));
    assert_eq!(table.queries(), [vec![1, 2, 3], vec![4]]);
}

#[tokio::test(start_paused = true)]
async fn an_absent_id_is_remembered_for_the_negative_ttl() {
    let table = Table::new(cache());
    for pause in [0, 4, 2] {
        wait(pause).await;
        assert_eq!(table.read(&[1, ABSENT]).await, [(1, 1)]);
    }
    assert_eq!(table.queries(), [vec![1, ABSENT], vec![ABSENT]]);
}

#[tokio::test(start_paused = true)]
async fn due_ids_are_refreshed_together_without_waiting() {
    let table = Table::new(cache());
    table.read(&[1, 2]).await;
    wait(31).await;
    assert_eq!(table.read(&[1, 2]).await, [(1, 1), (2, 1)]);
    wait(2).await;
    assert_eq!(table.read(&[1, 2]).await, [(1, 2), (2, 2)]);
}

#[tokio::test(start_paused = true)]
async fn each_id_is_a_key_that_can_be_set_and_purged() {
    let table = Table::new(cache());
    table.read(&[1, 2, 3]).await;
    table.cache.invalidate_key("row:1").await;
    table.cache.set("row:2", &table.policy, Some(70_usize)).await;
    assert_eq!(table.read(&[1, 2, 3]).await, [(1, 2), (2, 70), (3, 1)]);
}

#[tokio::test(start_paused = true)]
async fn a_failed_batch_returns_the_loaders_error_and_counts_once() {
    let table = Table::new(cache());
    let error = table.try_read(&Vec::from_iter(450..=BROKEN)).await.unwrap_err();
    assert!(matches!(error, LoadError::Loader(error) if *error == "no database"));
    // Fifty failures would have opened the breaker.
    assert_eq!(table.read(&[450]).await, [(450, 2)]);
}

#[tokio::test(start_paused = true)]
async fn a_batch_takes_one_permit_which_it_may_borrow() {
    let builder = Cache::builder().origin_limit(1).origin_queue(1, seconds(1));
    let table = Table::new(builder.build().unwrap());
    let inner = table.clone();
    let loader = move || async move { inner.try_read(&Vec::from_iter(1000..3000)).await };
    let rows = table.cache.get_or_load("all", &table.policy, loader).await.unwrap();
    assert_eq!((rows.len(), table.queries().len()), (2000, 1));
}

#[tokio::test(start_paused = true)]
async fn a_batch_loader_that_asks_for_its_own_id_gets_an_error() {
    let table = Table::new(cache());
    let inner = table.clone();
    let loader = move |ids: Vec<u32>| async move {
        inner.try_read(&ids).await.map(HashMap::<u32, usize>::from_iter)
    };
    let error = table.cache.get_or_load_many("row", [1], &table.policy, loader).await.unwrap_err();
    assert!(matches!(&error, LoadError::Loader(inner) if matches!(**inner, LoadError::Cycle)));
}

#[tokio::test(start_paused = true)]
async fn ids_whose_load_was_purged_are_loaded_again_together() {
    let (cache, queries) = (cache(), Arc::new(Mutex::new(Vec::new())));
    let policy = Policy::ttl(seconds(30)).tag("prices");
    let read = || {
        let queries = queries.clone();
        cache.get_or_load_many("price", 0..100, &policy, move |ids: Vec<u32>| async move {
            queries.lock().unwrap().push(ids.len());
            tokio::time::sleep(seconds(2)).await;
            Ok::<_, &str>(ids.into_iter().map(|id| (id, id)).collect::<HashMap<_, _>>())
        })
    };
    let late = async {
        tokio::time::sleep(seconds(1)).await;
        cache.invalidate_tag("prices").await;
        read().await
    };
    let (first, second) = join(read(), late).await;
    assert_eq!((first.unwrap().len(), second.unwrap().len()), (100, 100));
    assert_eq!(*queries.lock().unwrap(), [100, 100]);
}
