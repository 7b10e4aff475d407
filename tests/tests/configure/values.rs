//! `get_or_load` and `set`.

use std::sync::Arc;

use axum::extract::{Path, State};
use axum::{Extension, Router, routing};
use cache_layer::{Cache, LoadError, Policy, Reach, cached};
use futures_util::future::{join, join_all};
use serde::{Deserialize, Deserializer, Serialize};
use tokio::time::Instant;

use crate::client::{cache, get, seconds, wait};
use crate::origin::Origin;

type Loaded<T> = Result<T, LoadError<&'static str>>;

fn policy() -> Policy {
    Policy::ttl(seconds(30))
}

fn slow_origin() -> Origin {
    let origin = Origin::default();
    origin.desk().delay = seconds(1);
    origin
}

/// The number of the origin's call that loaded `key`.
async fn number(cache: &Cache, key: &str, policy: &Policy, origin: &Origin) -> Loaded<usize> {
    let origin = origin.clone();
    cache.get_or_load(key, policy, move || async move { Ok(origin.call().await) }).await
}

async fn failing(cache: &Cache, policy: &Policy) -> Loaded<usize> {
    let loader = || async {
        wait(1).await;
        Err("no database")
    };
    cache.get_or_load("a", policy, loader).await
}

#[tokio::test(start_paused = true)]
async fn callers_share_one_load_and_its_value_lasts_for_the_ttl() {
    let (cache, policy, origin) = (cache(), policy(), slow_origin());
    let numbers = join_all((0..100).map(|_| number(&cache, "a", &policy, &origin))).await;
    assert!(numbers.iter().all(|number| matches!(number, Ok(1))));
    wait(10).await;
    assert_eq!(number(&cache, "a", &policy, &origin).await.unwrap(), 1);
    wait(21).await;
    assert_eq!(number(&cache, "a", &policy, &origin).await.unwrap(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_load_survives_the_first_caller_leaving() {
    let (cache, policy, origin) = (cache(), policy(), slow_origin());
    let first = number(&cache, "a", &policy, &origin);
    tokio::time::timeout(seconds(1) / 2, first).await.unwrap_err();
    assert_eq!(number(&cache, "a", &policy, &origin).await.unwrap(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_stale_value_is_returned_at_once_and_refreshed() {
    let (cache, origin) = (cache(), slow_origin());
    let policy = policy().stale_while_revalidate(seconds(60));
    number(&cache, "a", &policy, &origin).await.unwrap();
    wait(31).await;
    assert_eq!(number(&cache, "a", &policy, &origin).await.unwrap(), 1);
    wait(2).await;
    assert_eq!(number(&cache, "a", &policy, &origin).await.unwrap(), 2);
}

#[tokio::test(start_paused = true)]
async fn waiters_share_the_loaders_own_error_which_is_not_kept() {
    let (cache, policy) = (cache(), policy());
    let errors = join(failing(&cache, &policy), failing(&cache, &policy)).await;
    let (Err(LoadError::Loader(first)), Err(LoadError::Loader(second))) = errors else {
        panic!("{errors:?}");
    };
    assert!(Arc::ptr_eq(&first, &second) && *first == "no database");
    assert_eq!(number(&cache, "a", &policy, &Origin::default()).await.unwrap(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_stale_value_stands_in_for_an_error_until_it_is_purged() {
    let (cache, policy) = (cache(), policy().stale_if_error(seconds(60)));
    number(&cache, "a", &policy, &Origin::default()).await.unwrap();
    wait(31).await;
    assert_eq!(failing(&cache, &policy).await.unwrap(), 1);
    cache.invalidate_key("a").await;
    assert!(matches!(failing(&cache, &policy).await, Err(LoadError::Loader(_))));
}

#[tokio::test(start_paused = true)]
async fn a_timeout_shedding_and_a_panic_are_told_apart() {
    let builder = Cache::builder().origin_limit(1).origin_queue(1, seconds(1));
    let (cache, policy, origin) = (builder.build().unwrap(), policy(), Origin::default());
    origin.desk().delay = seconds(60);
    let results = join_all(["a", "b", "c"].map(|key| number(&cache, key, &policy, &origin))).await;
    let (timeout, shed) = (&results[0], &results[1..]);
    assert!(matches!(timeout, Err(LoadError::Timeout)), "{results:?}");
    assert!(shed.iter().all(|result| matches!(result, Err(LoadError::Shed))), "{results:?}");

    // The load that timed out keeps the only permit until it ends.
    wait(60).await;
    let inside: Loaded<u8> = cache.get_or_load("d", &policy, || async { panic!("inside") }).await;
    let before = || -> std::future::Ready<_> { panic!("before the future") };
    let before: Loaded<u8> = cache.get_or_load("e", &policy, before).await;
    assert!(matches!((inside, before), (Err(LoadError::Panicked), Err(LoadError::Panicked))));
}

#[tokio::test(start_paused = true)]
async fn none_is_kept_for_the_negative_ttl_and_unit_for_the_ttl() {
    let (cache, origin) = (cache(), Origin::default());
    let policy = policy().negative_ttl(seconds(3)).stale_while_revalidate(seconds(60));
    let find = async |found: bool| {
        let origin = origin.clone();
        let loader = move || async move { Ok::<_, ()>(found.then_some(origin.call().await)) };
        cache.get_or_load("a", &policy, loader).await.unwrap()
    };
    let touch = async || {
        let origin = origin.clone();
        let loader = move || async move { Ok::<_, ()>(_ = origin.call().await) };
        cache.get_or_load("b", &policy, loader).await.unwrap();
    };
    touch().await;
    assert_eq!(find(false).await, None);
    wait(2).await;
    assert_eq!(find(true).await, None);
    wait(2).await;
    assert_eq!(find(true).await, Some(3));
    wait(10).await;
    touch().await;
    assert_eq!((find(true).await, origin.calls()), (Some(3), 3));
}

#[tokio::test(start_paused = true)]
async fn a_local_hit_does_not_deserialize() {
    #[derive(Clone, PartialEq, Serialize)]
    struct Sealed(u8);
    impl<'de> Deserialize<'de> for Sealed {
        fn deserialize<D: Deserializer<'de>>(_: D) -> Result<Self, D::Error> {
            panic!("deserialized");
        }
    }
    let (cache, policy) = (cache(), policy());
    for offered in [1, 2] {
        let loader = move || async move { Ok::<_, ()>(Sealed(offered)) };
        assert_eq!(cache.get_or_load("a", &policy, loader).await.unwrap().0, 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_value_of_another_type_is_a_miss_even_in_a_shared_flight() {
    let (cache, policy, origin) = (cache(), policy(), slow_origin());
    let text = || cache.get_or_load("a", &policy, || async { Ok::<_, ()>(String::from("text")) });
    let (first, second) = join(number(&cache, "a", &policy, &origin), text()).await;
    assert_eq!((first.unwrap(), &*second.unwrap()), (1, "text"));
    cache.set("a", &policy, 7_u8).await;
    assert_eq!(text().await.unwrap(), "text");
}

#[tokio::test(start_paused = true)]
async fn set_replaces_the_value_and_beats_a_load_in_flight() {
    let (cache, policy, origin) = (cache(), policy().tag("numbers"), slow_origin());
    let write = async {
        tokio::time::sleep(seconds(1) / 2).await;
        assert_eq!(cache.set("a", &policy, 70_usize).await, Reach::Everywhere);
        number(&cache, "a", &policy, &origin).await.unwrap()
    };
    assert_eq!(join(number(&cache, "a", &policy, &origin), write).await.1, 70);
    wait(2).await;
    assert_eq!(number(&cache, "a", &policy, &origin).await.unwrap(), 70);
    cache.invalidate_tag("numbers").await;
    assert_eq!(number(&cache, "a", &policy, &origin).await.unwrap(), 2);
}

#[tokio::test(start_paused = true)]
async fn handlers_that_fill_the_guard_can_still_load_values() {
    #[cached(ttl = "30s")]
    async fn item(
        Path(id): Path<String>,
        State(origin): State<Origin>,
        Extension(cache): Extension<Cache>,
    ) -> String {
        let policy = policy();
        let both =
            join(number(&cache, &id, &policy, &origin), number(&cache, "all", &policy, &origin));
        format!("{:?}", <[_; 2]>::from(both.await).map(|number| number.is_ok()))
    }
    let (cache, origin) = (Cache::builder().origin_limit(2).build().unwrap(), slow_origin());
    let app = Router::new().route("/{id}", routing::get(item));
    let app = app.layer(Extension(cache)).with_state(origin.clone());
    for reply in join_all(["/a", "/b", "/c", "/d"].map(|uri| get(&app, uri))).await {
        reply.is("[true, true]", "stored");
    }
    assert_eq!(origin.calls(), 5);
}

/// Loads the first key with a loader that asks for the next, and so on.
fn chain(cache: Cache, keys: &'static [&str]) -> futures_util::future::BoxFuture<'static, String> {
    Box::pin(async move {
        let [key, rest @ ..] = keys else { return "end".into() };
        let inner = cache.clone();
        let loader = move || async move {
            wait(1).await;
            Ok::<_, ()>(chain(inner, rest).await)
        };
        cache.get_or_load(key, &policy(), loader).await.unwrap_or_else(|error| format!("{error:?}"))
    })
}

#[tokio::test(start_paused = true)]
async fn loads_nest_on_one_permit() {
    let cache = Cache::builder().origin_limit(1).build().unwrap();
    assert_eq!(chain(cache, &["a", "b", "c"]).await, "end");
}

#[tokio::test(start_paused = true)]
async fn a_loader_that_asks_for_its_own_key_gets_an_error_at_once() {
    for keys in [&["a", "a"][..], &["a", "b", "a"]] {
        let start = Instant::now();
        assert_eq!(chain(cache(), keys).await, "Cycle");
        assert_eq!(start.elapsed().as_secs(), keys.len() as u64 - 1);
    }
}

#[tokio::test]
async fn values_that_hold_nothing_stay_distinct_on_another_node() {
    let (redis, policy) = (cache_layer_tests::Redis::start(), Policy::ttl(seconds(600)));
    let policy = policy.negative_ttl(seconds(600));
    let node = || Cache::builder().redis(redis.url()).redis_deadline(seconds(10)).build().unwrap();
    let (writer, reader) = (node(), node());
    for value in [None, Some(None), Some(Some(()))] {
        let key = format!("{value:?}");
        assert_eq!(writer.set(&key, &policy, value).await, Reach::Everywhere);
        let read: Loaded<Option<Option<()>>> =
            reader.get_or_load(&key, &policy, || async { Err("not in Redis") }).await;
        assert_eq!(read.unwrap(), value);
    }
}
