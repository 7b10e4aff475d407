//! Background work outlives a panic in the application's code.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use axum::Router;
use axum::routing::get;

use crate::client::{cache, seconds};

#[tokio::test(start_paused = true)]
async fn a_warm_up_goes_on_to_the_next_url() {
    async fn broken() {
        panic!("a broken handler");
    }
    let router = Router::new().route("/broken", get(broken)).route("/fine", get(async || ()));
    let (cache, urls) = (cache(), ["/broken", "/fine"].map(|url| url.parse().unwrap()));
    let warm_up = cache.warm_up(router, "shop").urls(urls).start();
    warm_up.ready().await;
    assert_eq!(warm_up.progress(), (2, 2));
}

#[tokio::test(start_paused = true)]
async fn known_ids_are_listed_again() {
    let (cache, tried) = (cache(), Arc::new(AtomicBool::new(false)));
    let known = cache.known_ids("products", 100, move || async move {
        assert!(tried.swap(true, Relaxed), "the first try panics");
        Ok::<_, Infallible>([7])
    });
    tokio::time::timeout(seconds(60), known.ready()).await.unwrap();
    assert!(known.may_exist(7).await && !known.may_exist(8).await);
}
