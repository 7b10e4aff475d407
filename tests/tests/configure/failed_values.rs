//! What becomes of callers and pages when a value cannot be loaded.

use std::collections::HashMap;
use std::io;

use axum::{Router, routing};
use cache_layer::{Cache, LoadError, Policy, memoize};
use futures_util::future::{BoxFuture, join_all};
use http::StatusCode;
use tokio::time::timeout;

use crate::client::{cache, get, seconds, wait};
use crate::origin::Origin;

async fn query(db: Origin) -> io::Result<usize> {
    let number = db.call().await;
    db.desk().status.is_success().then_some(number).ok_or(io::Error::other("down"))
}

fn broken() -> Origin {
    let db = Origin::default();
    db.desk().status = StatusCode::INTERNAL_SERVER_ERROR;
    db
}

#[memoize(ttl = "1h", tags("reviews:{id}"))]
async fn reviews(cache: &Cache, #[unkeyed] db: &Origin, id: u64) -> io::Result<usize> {
    query(db.clone()).await
}

type Read = fn(Cache, Origin) -> BoxFuture<'static, Option<usize>>;

/// Each way to read a value that is tagged `reviews:7`.
const READS: [Read; 3] = [
    |cache, db| Box::pin(async move { reviews(&cache, &db, 7).await.ok() }),
    |cache, db| {
        let policy = Policy::ttl(seconds(3600)).tag("reviews:7");
        Box::pin(async move { cache.get_or_load("reviews", &policy, || query(db)).await.ok() })
    },
    |cache, db| {
        let policy = Policy::ttl(seconds(3600)).tag("reviews:7");
        let load = async |_| query(db).await.map(|count| HashMap::from([(7, count)]));
        Box::pin(async move {
            cache.get_or_load_many("reviews", [7], &policy, load).await.ok()?.remove(&7)
        })
    },
];

/// A pinned page that waits 2 s for the value, and then does without it.
fn page(cache: &Cache, db: &Origin, read: Read) -> Router {
    let (inner, db) = (cache.clone(), db.clone());
    let handler = async move || match timeout(seconds(2), read(inner, db)).await {
        Ok(Some(_)) => "reviews",
        _ => "unavailable",
    };
    Router::new().route("/", routing::get(handler)).layer(cache.layer(Policy::pinned()))
}

#[tokio::test(start_paused = true)]
async fn a_page_that_did_without_a_value_is_brief_and_has_its_tags() {
    for (read, is_purged) in READS.into_iter().flat_map(|read| [(read, true), (read, false)]) {
        let (cache, db) = (cache(), broken());
        let app = page(&cache, &db, read);
        get(&app, "/").await.is("unavailable", "stored");
        get(&app, "/").await.is("unavailable", "hit");
        db.desk().status = StatusCode::OK;
        match is_purged {
            true => drop(cache.invalidate_tag("reviews:7").await),
            false => wait(2).await,
        }
        get(&app, "/").await.is("reviews", "stored");
        wait(600).await;
        get(&app, "/").await.is("reviews", "hit");
    }
}

#[tokio::test(start_paused = true)]
async fn so_is_a_page_that_stopped_waiting_for_one() {
    for read in READS {
        let (cache, db) = (cache(), Origin::default());
        db.desk().delay = seconds(3);
        let app = page(&cache, &db, read);
        get(&app, "/").await.is("unavailable", "stored");
        wait(2).await;
        get(&app, "/").await.is("reviews", "stored");
    }
}

#[tokio::test(start_paused = true)]
async fn an_error_is_not_stored_however_its_type_is_spelt() {
    type Fallible<T> = Result<T, String>;
    #[memoize(ttl = "1h")]
    async fn aliased(cache: &Cache, #[unkeyed] db: &Origin) -> Fallible<usize> {
        query(db.clone()).await.map_err(|error| error.to_string())
    }
    type SearchResult = Vec<usize>;
    #[memoize(ttl = "1h")]
    async fn search(cache: &Cache, #[unkeyed] db: &Origin) -> SearchResult {
        vec![db.call().await]
    }
    let (cache, db) = (cache(), broken());
    assert_eq!(aliased(&cache, &db).await, Err("down".into()));
    db.desk().status = StatusCode::OK;
    assert_eq!([aliased(&cache, &db).await, aliased(&cache, &db).await], [Ok(2), Ok(2)]);
    assert_eq!([search(&cache, &db).await, search(&cache, &db).await], [[3], [3]]);
}

#[memoize(ttl = "1h")]
async fn total(cache: &Cache, #[unkeyed] db: &Origin, id: u32) -> u32 {
    db.call().await;
    id
}

#[tokio::test(start_paused = true)]
async fn callers_of_a_function_that_cannot_fail_wait_for_its_slow_load() {
    for (delay, most_calls) in [(12, 1), (100, 2)] {
        let (cache, db) = (cache(), Origin::default());
        db.desk().delay = seconds(delay);
        assert_eq!(join_all((0..800).map(|_| total(&cache, &db, 7))).await, [7; 800]);
        assert!(db.calls() <= most_calls, "{} calls", db.calls());
    }
}

#[tokio::test(start_paused = true)]
async fn they_stay_within_the_limit_when_they_are_shed() {
    let cache = Cache::builder().origin_limit(2).origin_queue(1, seconds(1)).build().unwrap();
    let db = Origin::default();
    db.desk().delay = seconds(4);
    let all = join_all((0..10).map(|id| total(&cache, &db, id)));
    let (totals, early) = tokio::join!(all, async {
        wait(3).await;
        db.calls()
    });
    assert_eq!((totals, early, db.calls()), (Vec::from_iter(0..10), 2, 10));
}

#[tokio::test(start_paused = true)]
async fn a_failing_loader_does_not_open_the_breaker_of_another() {
    let (cache, policy, weather) = (cache(), Policy::ttl(seconds(60)), broken());
    let read = async |key: String, db: &Origin| {
        let db = db.clone();
        cache.get_or_load(key, &policy, || query(db)).await
    };
    for city in 0..200 {
        read(format!("weather:{city}"), &weather).await.unwrap_err();
    }
    assert!(matches!(read("weather:oslo".into(), &weather).await, Err(LoadError::Shed)));
    assert!(cache.stats().routes()[0].breaker_open());

    read("price:7".into(), &Origin::default()).await.expect("its keys have another prefix");
    let other = cache.get_or_load("weather:map", &policy, async || io::Result::Ok(1));
    other.await.expect("it is another loader");
    assert!(matches!(read("weather:rome".into(), &weather).await, Err(LoadError::Shed)));
}
