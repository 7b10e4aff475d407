//! A stored value is read only as the shape that it was written in.

use std::collections::{HashMap, HashSet};

use cache_layer::Policy;
use cache_layer_tests::Redis;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::rig::{HOUR, Node, Origin, settings};

/// What a node makes of a value that another has stored, or `None` for a miss.
async fn read_as<New, Old>(redis: &Redis, old: Old) -> Option<New>
where
    Old: Clone + PartialEq + Serialize + DeserializeOwned + Send + Sync + 'static,
    New: Clone + PartialEq + Serialize + DeserializeOwned + Send + Sync + 'static,
{
    let join = async || Node::join(settings(&redis.url()), &Origin::default()).await.cache;
    let (key, policy) = (fastrand::u64(..).to_string(), Policy::ttl(HOUR));
    join().await.set(&key, &policy, old).await;
    join().await.get_or_load(&key, &policy, || async { Err(()) }).await.ok()
}

macro_rules! shapes {
    ($($name:ident { $($field:ident),+ })+) => {$(
        #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
        struct $name {
            $($field: Option<u32>),+
        }
    )+};
}

shapes! {
    Stock { id, stock }
    Units { id, units }
    Reordered { stock, id }
    Prefixed { min_x }
    Suffixed { x_min }
}

const STOCK: Stock = Stock { id: Some(1), stock: Some(5) };

#[tokio::test]
async fn a_renamed_field_is_a_miss_at_any_depth() {
    let redis = Redis::start();
    assert_eq!(read_as::<Units, _>(&redis, STOCK).await, None);
    assert_eq!(read_as::<Suffixed, _>(&redis, Prefixed { min_x: None }).await, None);
    let nested = HashMap::from([(1, vec![Some(STOCK)])]);
    assert_eq!(read_as::<HashMap<u8, Vec<Option<Units>>>, _>(&redis, nested).await, None);
}

#[tokio::test]
async fn a_value_that_is_written_in_another_order_is_read() {
    let redis = Redis::start();
    assert_eq!(read_as(&redis, STOCK).await, Some(Reordered { stock: Some(5), id: Some(1) }));
    let row = |id: i32| {
        (id.to_string(), (HashSet::<i32>::from_iter(-id..id), 0.5, true, STOCK, (), 1_u128))
    };
    let rows: HashMap<_, _> = (0..50).map(row).collect();
    assert_eq!(read_as(&redis, rows.clone()).await, Some(rows));
}
