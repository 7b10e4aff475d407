//! The stats under concurrency, and the spans of loads.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use axum::Router;
use axum::extract::Path;
use axum::response::IntoResponse;
use axum::routing::get;
use cache_layer::{Cache, Policy};
use cache_layer_tests::Logs;
use futures_util::FutureExt;
use futures_util::future::join_all;
use http::StatusCode;
use tracing::{Instrument, Span};
use tracing_subscriber::Registry;
use tracing_subscriber::registry::LookupSpan;

use crate::site::{HOUR, Site, fetch};

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn each_request_has_one_outcome_under_concurrency_and_hang_ups() {
    const CLIENTS: u64 = 32;
    const EACH: u64 = 400;
    let queue = Duration::from_millis(20);
    let cache =
        Cache::builder().origin_limit(3).origin_queue(4, queue).breaker(false).build().unwrap();
    let loads = Arc::new(AtomicU64::new(0));
    let counted = loads.clone();
    let handler = async move |Path(id): Path<u8>, headers: http::HeaderMap| {
        counted.fetch_add((!headers.contains_key("cookie")).into(), SeqCst);
        tokio::time::sleep(Duration::from_millis(1)).await;
        match id {
            0 => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
            1 => [("set-cookie", "a=b")].into_response(),
            _ => "item".into_response(),
        }
    };
    let policy = Policy::ttl(Duration::from_millis(30)).stale_while_revalidate(queue).tag("all");
    let router = Router::new().route("/{id}", get(handler).route_layer(cache.layer(policy)));

    let client = async |seed: u64, router: Router, cache: Cache| {
        let (mut random, mut hung_up, mut shed) = (fastrand::Rng::with_seed(seed), 0, 0);
        for _ in 0..EACH {
            let url = format!("/{}", random.u8(..10));
            let headers: &[_] = if random.u8(..20) == 0 { &[("cookie", "a=b")] } else { &[] };
            let request = fetch(&router, &url, headers);
            match if random.u8(..4) == 0 { request.now_or_never() } else { Some(request.await) } {
                Some(answer) => shed += u64::from(answer.status == StatusCode::SERVICE_UNAVAILABLE),
                None => hung_up += 1,
            }
            if random.u8(..) == 0 {
                cache.invalidate_tag("all").await;
            }
        }
        (hung_up, shed)
    };
    let clients =
        (0..CLIENTS).map(|seed| tokio::spawn(client(seed, router.clone(), cache.clone())));
    let (hung_up, shed): (Vec<u64>, Vec<u64>) =
        join_all(clients).await.into_iter().map(Result::unwrap).unzip();
    cache.shutdown().await;

    let stats = cache.stats();
    let route = stats.route("/{id}").unwrap();
    assert_eq!(route.requests(), CLIENTS * EACH);
    assert_eq!(route.count("cancelled"), hung_up.iter().sum::<u64>());
    assert_eq!(route.count("shed"), shed.iter().sum::<u64>());
    assert_eq!(route.loads(), loads.load(SeqCst));
    assert_eq!((stats.running(), stats.queued()), (0, 0));
    for outcome in ["hit", "miss", "coalesced", "pass", "bypass", "failed", "cancelled"] {
        assert!(route.count(outcome) > 0, "no request was {outcome}: {route:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_eviction_is_counted_and_a_reload_is_not_one() {
    let site = Site::new(Cache::builder().memory(16 << 10), Policy::ttl(HOUR), "");
    for _ in 0..3 {
        tokio::time::advance(HOUR).await;
        site.item(0).await;
    }
    assert_eq!((site.loads(), site.cache.stats().evictions()), (3, 0));
    for id in 1..100 {
        site.item(id).await;
    }
    let stats = site.cache.stats();
    assert!(stats.evictions() > 0 && stats.evictions() + stats.entries() as u64 == 100);
}

/// The names of the current span and its ancestors.
fn lineage() -> Vec<&'static str> {
    let names = Span::current().with_subscriber(|(id, dispatch)| {
        let span = dispatch.downcast_ref::<Registry>().unwrap().span(id).unwrap();
        span.scope().map(|span| span.name()).collect()
    });
    names.unwrap_or_default()
}

#[tokio::test(start_paused = true)]
async fn a_background_load_is_a_child_of_the_request_that_began_it() {
    Logs::capture();
    let cache = Cache::builder().build().unwrap();
    let (tell, mut loads) = tokio::sync::mpsc::unbounded_channel();
    let handler = async move || tell.send(lineage()).unwrap();
    let policy = Policy::ttl(HOUR).stale_while_revalidate(HOUR);
    let router = Router::new().route("/", get(handler)).layer(cache.layer(policy));

    fetch(&router, "/", &[]).instrument(tracing::info_span!(target: "cache_layer", "first")).await;
    assert_eq!(loads.recv().await.unwrap(), ["cache_load", "first"]);
    tokio::time::advance(HOUR).await;
    fetch(&router, "/", &[]).instrument(tracing::info_span!(target: "cache_layer", "second")).await;
    assert!(loads.is_empty(), "the request should end before its refresh begins");
    assert_eq!(loads.recv().await.unwrap(), ["cache_load", "second"]);
}
