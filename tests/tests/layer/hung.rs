//! The guard neither refuses nor delays those whom it could serve.

use std::convert::Infallible;
use std::future::pending;

use axum::Router;
use axum::body::{Body, Bytes};
use axum::routing::any;
use cache_layer::Cache;
use futures_util::{StreamExt, stream};
use tokio::time::{Instant, sleep};
use tower::ServiceExt;

use crate::shop::*;
use crate::traffic::Traffic;

fn with_limit() -> Cache {
    Cache::builder().origin_limit(8).build().unwrap()
}

fn stalled(head: &str) -> axum::extract::Request {
    let start = stream::iter([Ok::<_, Infallible>(Bytes::from(vec![b' '; 70_000]))]);
    request(head).map(|_| Body::from_stream(start.chain(stream::pending())))
}

#[tokio::test(start_paused = true)]
async fn bad_urls_do_not_shut_a_quiet_route() {
    for (has_worked, bad) in [(true, 25), (true, 500), (false, 25)] {
        let shop = Shop::new(cache(), exact(3600), async |call| {
            reply(if call.request.uri.path().contains("bad") { 500 } else { 200 }, "", "")
        });
        if has_worked {
            shop.get("/item/first").await;
        }
        sleep(secs(60)).await;
        Traffic::of(bad, 1).served(&shop.app, |n| format!("GET /item/bad{n}")).await;
        let good = Traffic::of(10, 2).served(&shop.app, |n| format!("GET /item/{n}")).await;
        assert!(good >= if has_worked { 100.0 } else { 95.0 }, "{good}% after {bad}");
    }
}

#[tokio::test(start_paused = true)]
async fn uploads_that_stall_hold_no_permit() {
    for (method, max_body) in [("POST", 1 << 20), ("GET", 1 << 20), ("POST", 1 << 10)] {
        let cache = Cache::builder().origin_limit(8).max_body(max_body).build().unwrap();
        let app = Router::new().route("/", any(async |_: Bytes| "found"));
        let app = app.layer(cache.layer(exact(60).cache_post()));
        for _ in 0..8 {
            tokio::spawn(
                app.clone().oneshot(stalled(&format!("{method} /\ncontent-length: 100000"))),
            );
        }
        sleep(ms(10)).await;
        let answer = ask(&app, "GET /").await;
        assert!(answer.is(200, "found") && answer.took.is_zero(), "{method}: {answer:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_large_body_is_no_way_round_the_guard() {
    let cache = Cache::builder().origin_limit(8).max_body(1 << 10).build().unwrap();
    let shop = Shop::slow_on(cache, exact(60), |_| "the body is not read");
    let large = || shop.app.clone().oneshot(stalled("GET /top\ncontent-length: 100000"));
    futures_util::future::join_all((0..40).map(|_| large())).await;
    assert!(shop.calls() == 40 && shop.peak() <= 8, "{} at once", shop.peak());
}

#[tokio::test(start_paused = true)]
async fn readers_with_a_fallback_do_not_queue_for_a_hung_origin() {
    for (cache, keys) in [(with_limit(), 200), (cache(), 200), (cache(), 1)] {
        let hangs_at = Instant::now() + secs(30);
        let shop = Shop::new(cache, exact(30).stale_if_error(secs(3600)), move |_| async move {
            if Instant::now() > hangs_at { pending().await } else { sleep(ms(5)).await }
        });
        Traffic::of(100, 2).served(&shop.app, |n| format!("GET /item/{}", n % keys)).await;
        sleep(secs(40)).await;
        let mut readers = Vec::new();
        for number in 0..1200 {
            readers.push(shop.begin(&format!("GET /item/{}", number % keys)).await);
            sleep(ms(49)).await;
        }
        let is_open = shop.cache.stats().route("/item/{id}").unwrap().breaker_open();
        let answers = futures_util::future::try_join_all(readers).await.unwrap();
        assert!(answers.iter().all(|answer| answer.status == 200 && answer.took <= secs(5)));
        let slow = answers.iter().filter(|answer| answer.took > secs(1)).count();
        assert!(if keys == 1 { slow < 200 } else { slow < 20 && is_open }, "{slow} of {keys} keys");
    }
}

#[tokio::test(start_paused = true)]
async fn a_reader_with_a_fallback_still_waits_for_a_load_that_is_merely_slow() {
    let shop = Shop::new(cache(), exact(10).stale_if_error(secs(3600)), async |call| {
        sleep(if call.number == 1 { ms(5) } else { secs(3) }).await;
        call.version()
    });
    shop.top().await;
    sleep(secs(11)).await;
    assert!(shop.herd_on_top(20).await.iter().all(|answer| answer.is(200, "v2")));
}

#[tokio::test(start_paused = true)]
async fn a_cold_start_with_slow_handlers_and_a_roomy_origin_refuses_nobody() {
    let app = Router::new().route("/{id}", any(async || sleep(secs(3)).await));
    let app = app.layer(cache().layer(exact(60)));
    let served = Traffic::of(100, 8).served(&app, |n| format!("GET /{n}")).await;
    assert!(served >= 99.0, "{served}%");
}
