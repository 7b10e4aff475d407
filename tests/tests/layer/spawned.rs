//! A value that is read on a spawned task is a part of the load that spawned it, and of no other.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;

use axum::Router;
use axum::extract::Path;
use axum::routing::get;
use cache_layer::{Cache, Policy};
use futures_util::future::join_all;
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::shop::*;

/// It is shared by reference, so no clone of the cache says which load a task is for.
struct State {
    cache: Cache,
    row: Arc<AtomicU32>,
}

impl State {
    fn on(cache: &Cache) -> Arc<Self> {
        Arc::new(Self { cache: cache.clone(), row: Arc::default() })
    }

    async fn read(self: Arc<Self>, key: String, policy: Policy) -> String {
        read(self.cache.clone(), self.row.clone(), key, policy).await
    }
}

async fn read(cache: Cache, row: Arc<AtomicU32>, key: String, policy: Policy) -> String {
    let load = async move || {
        sleep(ms(20)).await;
        Ok::<_, Infallible>(row.load(SeqCst))
    };
    cache.get_or_load(key, &policy, load).await.unwrap().to_string()
}

fn pages(state: &Arc<State>, policy: Policy) -> Router {
    let (cache, state) = (state.cache.clone(), state.clone());
    let handler = async move |Path((way, key)): Path<(String, String)>| match &*way {
        "spawn" => tokio::spawn(state.read(key, policy)).await.unwrap(),
        "later" => {
            sleep(ms(5)).await;
            JoinSet::from_iter([state.read(key, policy)]).join_all().await.concat()
        }
        _ => {
            let read = read(state.cache.clone(), state.row.clone(), key, policy);
            tokio::spawn(async { tokio::spawn(read).await.unwrap() }).await.unwrap()
        }
    };
    Router::new().route("/{way}/{key}", get(handler)).route_layer(cache.layer(exact(3600)))
}

const WAYS: [&str; 3] = ["spawn", "later", "twice"];

#[tokio::test(start_paused = true)]
async fn its_tags_and_its_lifetime_pass_up_to_the_page() {
    for way in WAYS {
        let state = State::on(&cache());
        let (app, page) = (pages(&state, exact(60).tag("row")), format!("GET /{way}/row"));
        assert!(ask(&app, &page).await.is(200, "0"));
        state.row.store(1, SeqCst);
        assert!(ask(&app, &page).await.is(200, "0"), "{way}");
        state.cache.invalidate_tag("row").await;
        assert!(ask(&app, &page).await.is(200, "1"), "{way}");
        state.row.store(2, SeqCst);
        sleep(secs(61)).await;
        assert!(ask(&app, &page).await.is(200, "2"), "{way}");
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn no_page_misses_a_purge_when_loads_spawn_on_several_threads() {
    let state = State::on(&cache());
    let app = pages(&state, exact(3600).tag("row"));
    for version in 0..3 {
        state.row.store(version, SeqCst);
        state.cache.invalidate_tag("row").await;
        let ask = |n: usize| {
            let app = app.clone();
            tokio::spawn(async move { ask(&app, &format!("GET /{}/{n}", WAYS[n % 3])).await })
        };
        for answer in join_all((0..150).map(ask)).await {
            assert!(answer.as_ref().unwrap().is(200, &version.to_string()), "{answer:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn it_borrows_the_permit_of_the_load_that_waits_for_it() {
    for way in WAYS {
        let state = State::on(&Cache::builder().origin_limit(32).build().unwrap());
        let app = pages(&state, exact(60));
        let heads = Vec::from_iter((0..64).map(|n| format!("GET /{way}/{n}")));
        for answer in join_all(heads.iter().map(|head| ask(&app, head))).await {
            assert!(answer.is(200, "0") && answer.took < ms(200), "{way}: {answer:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_task_that_something_else_spawned_meanwhile_leaves_the_page_alone() {
    let shop = Shop::versioned(exact(3600));
    let (state, loading) = (State::on(&shop.cache), shop.begin("GET /top").await);
    tokio::spawn(state.clone().read("clock".into(), exact(1).tag("clock"))).await.unwrap();
    loading.await.unwrap();
    shop.cache.invalidate_tag("clock").await;
    sleep(secs(30)).await;
    shop.top().await;
    assert_eq!(shop.calls(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_task_that_nobody_waits_for_may_ask_for_the_key_of_its_own_load() {
    let (cache, (sender, mut results)) = (cache(), tokio::sync::mpsc::unbounded_channel());
    let inner = cache.clone();
    let load = async move || {
        tokio::spawn(async move {
            let again = inner.get_or_load("key", &exact(60), async || Ok::<_, Infallible>(2)).await;
            sender.send(again.ok())
        });
        sleep(ms(20)).await;
        Ok::<_, Infallible>(1)
    };
    assert_eq!(cache.get_or_load("key", &exact(60), load).await.unwrap(), 1);
    assert_eq!(results.recv().await, Some(Some(1)));
}
