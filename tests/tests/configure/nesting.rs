//! A layer over the whole router leaves an inner policy its own protection.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU16, AtomicUsize};

use axum::body::Body;
use axum::extract::State;
use axum::routing::get;
use axum::{Extension, Router};
use cache_layer::{Cache, Policy, cached};
use http::{Request, StatusCode};
use tokio::time::{Instant, sleep};
use tower::ServiceExt;

use crate::client::{cache, seconds};

const HANGS: u16 = 0;

struct Origin {
    status: AtomicU16,
    calls: AtomicUsize,
}

#[cached(ttl = "60s", stale_if_error = "1h", public, jitter = false, early_refresh = false)]
async fn item(State(origin): State<Arc<Origin>>) -> StatusCode {
    origin.calls.fetch_add(1, Relaxed);
    match origin.status.load(Relaxed) {
        HANGS => std::future::pending().await,
        code => StatusCode::from_u16(code).unwrap(),
    }
}

#[cached(ttl = "60s", public, origin_limit = 2)]
async fn report() {
    sleep(seconds(8)).await;
}

fn site() -> (Router, Arc<Origin>) {
    let (cache, origin) = (cache(), Arc::new(Origin { status: 200.into(), calls: 0.into() }));
    let router = Router::new()
        .route("/items/{id}", get(item))
        .route("/reports/{id}", get(report))
        .with_state(origin.clone())
        .layer(cache.layer(Policy::ttl(seconds(30))))
        .layer(Extension(cache));
    (router, origin)
}

fn status(router: &Router, request: http::request::Builder) -> impl Future<Output = u16> + use<> {
    let asking = router.clone().oneshot(request.body(Body::empty()).unwrap());
    async { asking.await.unwrap().status().as_u16() }
}

#[tokio::test(start_paused = true)]
async fn the_breaker_opens_and_hits_are_still_served() {
    let (router, origin) = site();
    status(&router, Request::get("/items/0")).await;
    sleep(seconds(20)).await;
    origin.status.store(500, Relaxed);
    for id in 1..200 {
        // It opens only once calls have kept failing for a while.
        sleep(seconds(u64::from(id <= 3))).await;
        status(&router, Request::get(format!("/items/{id}"))).await;
    }
    assert_eq!(origin.calls.load(Relaxed), 21);
    assert_eq!(status(&router, Request::get("/items/0")).await, 200);
}

#[tokio::test(start_paused = true)]
async fn the_breaker_opens_for_requests_that_bypass_the_outer_policy() {
    let (router, origin) = site();
    origin.status.store(500, Relaxed);
    for id in 0..200 {
        status(&router, Request::get(format!("/items/{id}")).header("cookie", "a=b")).await;
    }
    assert_eq!(origin.calls.load(Relaxed), 20);
}

#[tokio::test(start_paused = true)]
async fn a_stale_entry_stands_in_at_the_timeout() {
    let (router, origin) = site();
    status(&router, Request::get("/items/0")).await;
    sleep(seconds(61)).await;
    origin.status.store(HANGS, Relaxed);
    assert_eq!(status(&router, Request::get("/items/0")).await, 200);
}

#[tokio::test(start_paused = true)]
async fn a_route_with_its_own_limit_does_not_hold_the_shared_one() {
    let (router, _) = site();
    for id in 0..100 {
        tokio::spawn(status(&router, Request::get(format!("/reports/{id}"))));
    }
    sleep(seconds(1)).await;
    let began = Instant::now();
    assert_eq!(status(&router, Request::get("/items/0")).await, 200);
    assert_eq!(began.elapsed(), seconds(0));
}

#[tokio::test(start_paused = true)]
async fn refreshing_ahead_keeps_no_credential_that_an_outer_layer_withheld() {
    let cache = Cache::builder().credential_extension::<Arc<&str>>().build().unwrap();
    let policy = Policy::ttl(seconds(30)).public();
    let router = Router::new()
        .route("/", get(async || "page"))
        .layer(cache.layer(policy.clone().refresh_ahead(seconds(5))))
        .layer(cache.layer(policy));
    let user = Arc::new("ada");
    assert_eq!(status(&router, Request::get("/").extension(user.clone())).await, 200);
    sleep(seconds(1)).await;
    assert_eq!(Arc::strong_count(&user), 1);
}

#[tokio::test(start_paused = true)]
async fn one_key_in_two_caches_is_no_cycle() {
    let (near, far, policy) = (cache(), cache(), Policy::ttl(seconds(30)));
    let from_far = {
        let policy = policy.clone();
        async move || far.get_or_load("k", &policy, async || Ok::<_, Infallible>(1)).await
    };
    assert_eq!(near.get_or_load("k", &policy, from_far).await.unwrap(), 1);
}

#[tokio::test(start_paused = true)]
async fn the_empty_answer_of_a_head_handler_is_not_given_to_get() {
    let router = Router::new()
        .route("/", get(async || "file").head(async || StatusCode::NO_CONTENT))
        .route_layer(cache().layer(Policy::ttl(seconds(30))));
    assert_eq!(status(&router, Request::head("/")).await, 204);
    assert_eq!(status(&router, Request::get("/")).await, 200);
}
