//! A value that another node reads is the one that was loaded, under the reader's own policy.

use std::convert::Infallible;
use std::fmt::Debug;
use std::time::Duration;

use cache_layer::{Cache, Policy, memoize};
use cache_layer_tests::{Logs, Redis};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::rig::{HOUR, Node, Origin, settings};

async fn two_nodes(redis: &Redis) -> [Cache; 2] {
    let join = async || Node::join(settings(&redis.url()).version("1"), &Origin::default()).await;
    [join().await.cache, join().await.cache]
}

/// What the second node has of a value that the first has loaded, and of one that it has set.
async fn passed_on<T>([first, second]: &[Cache; 2], value: T) -> [Option<T>; 2]
where
    T: Clone + Debug + PartialEq + Serialize + DeserializeOwned + Send + Sync + 'static,
{
    let ([loaded, set], policy) =
        ([0; 2].map(|_| fastrand::u64(..).to_string()), Policy::ttl(HOUR));
    let copy = value.clone();
    first.get_or_load(&loaded, &policy, async || Ok::<_, Infallible>(copy)).await.unwrap();
    first.set(&set, &policy, value.clone()).await;
    assert_eq!(first.get(&loaded, &policy).await, Some(value), "its own node keeps it");
    [second.get(&loaded, &policy).await, second.get(&set, &policy).await]
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Account {
    #[serde(skip)]
    id: u8,
    nickname: Option<Option<String>>,
    age: u16,
}

#[tokio::test]
async fn a_value_that_would_change_on_its_way_stays_on_its_node() {
    let (logs, redis) = (Logs::capture(), Redis::start());
    let nodes = two_nodes(&redis).await;
    let whole = Account { id: 0, nickname: None, age: 30 };
    assert_eq!(passed_on(&nodes, whole.clone()).await, [0; 2].map(|_| Some(whole.clone())));
    assert_eq!(passed_on(&nodes, Some(None::<u8>)).await, [Some(Some(None)); 2]);
    assert_eq!(logs.count("each node loads it"), 0);

    for lossy in [Account { id: 41, ..whole.clone() }, Account { nickname: Some(None), ..whole }] {
        assert_eq!(passed_on(&nodes, lossy.clone()).await, [None, None]);
        assert_eq!(passed_on(&nodes, vec![lossy]).await, [None, None]);
    }
    assert_eq!(logs.count("each node loads it"), 2, "once for each type");
}

#[tokio::test]
#[expect(deprecated)]
async fn a_result_that_cannot_be_compared_is_shared_only_if_it_hides_nothing() {
    #[derive(Clone, Serialize, Deserialize)]
    struct Whole {
        node: u64,
    }
    #[derive(Clone, Serialize, Deserialize)]
    struct Partial {
        #[serde(skip)]
        node: u8,
        age: u16,
    }
    #[memoize(ttl = "1h")]
    async fn whole(cache: &Cache, #[unkeyed] node: u64) -> Whole {
        Whole { node }
    }
    #[memoize(ttl = "1h")]
    async fn partial(cache: &Cache, #[unkeyed] node: u8) -> Partial {
        Partial { node, age: 30 }
    }
    let redis = Redis::start();
    let [first, second] = two_nodes(&redis).await;
    assert_eq!([whole(&first, 1).await.node, whole(&second, 2).await.node], [1, 1]);
    assert_eq!([partial(&first, 1).await.node, partial(&second, 2).await.node], [1, 2]);
}

#[tokio::test]
async fn a_shorter_ttl_shortens_a_value_from_another_node() {
    let redis = Redis::start();
    let [first, second] = two_nodes(&redis).await;
    for key in ["price", "stock"] {
        first.set(key, &Policy::ttl(HOUR), 499).await;
    }
    tokio::time::sleep(Duration::from_millis(300)).await;
    assert_eq!(second.get::<i32>("price", &Policy::ttl(Duration::from_millis(100))).await, None);
    assert_eq!(second.get("stock", &Policy::ttl(HOUR / 2)).await, Some(499));
}

#[tokio::test]
async fn a_tag_that_a_function_has_gained_reaches_its_old_results() {
    macro_rules! release {
        ($name:ident, $($settings:tt)+) => {
            #[memoize($($settings)+)]
            async fn balance(cache: &Cache, #[unkeyed] amount: u32, id: u32) -> u32 {
                amount
            }
            let $name = balance;
        };
    }
    let redis = Redis::start();
    let [first, second] = two_nodes(&redis).await;
    {
        release!(old, ttl = "1h");
        assert_eq!(old(&first, 100, 7).await, 100);
    }
    release!(new, ttl = "1h", tags("account:{id}"));
    second.invalidate_tag("account:7").await;
    assert_eq!(new(&second, 250, 7).await, 250);
}
