//! Mixed traffic in each mode: the page's figures agree with counts that the origin took itself.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use axum::Router;
use axum::extract::Path;
use axum::response::IntoResponse;
use axum::routing::any;
use cache_layer::{Access, Cache, Mode, Policy};
use cache_layer_tests::{Browser, eventually};
use futures_util::future::join_all;
use http::{HeaderMap, Method, StatusCode};
use tokio::runtime::Runtime;

use crate::site::{HOUR, send, serve};

const CLIENTS: u64 = 8;
const EACH: u64 = 40;

#[derive(Default)]
struct Counts {
    calls: AtomicU64,
    /// The calls that only read, and those of them that came with no cookie.
    reads: AtomicU64,
    plain_reads: AtomicU64,
    /// The answers that told their client that they came from an entry.
    hits: AtomicU64,
}

/// Reads by guests and users, writes and purges. Item 0 fails, and item 1 sets a cookie.
async fn drive(router: &Router, cache: &Cache, counts: &Counts, seed: u64) {
    let mut random = fastrand::Rng::with_seed(seed);
    for _ in 0..EACH {
        let (id, kind) = (random.u8(..12), random.u8(..20));
        let headers: &[_] = if kind < 3 { &[("cookie", "a=b")] } else { &[] };
        let method = if kind == 3 { "PUT" } else { "GET" };
        let answer = send(router, method, &format!("/items/{id}"), headers, "").await;
        let status = answer.headers.get("cache-status").map(|it| it.to_str().unwrap());
        let marks = ["; hit", "detail=stale", "detail=soft-timeout"];
        let is_hit = status.is_some_and(|status| marks.iter().any(|it| status.contains(it)));
        counts.hits.fetch_add(is_hit.into(), SeqCst);
        if kind == 4 {
            cache.invalidate_tag(format!("item:{id}")).await;
        }
    }
}

#[test]
fn the_pages_loads_hits_and_calls_agree_with_the_origins_counts_in_every_mode() {
    let runtime = Runtime::new().unwrap();
    let _inside = runtime.enter();
    let mut browser = Browser::start();
    for (mode, share) in [(Mode::Off, 0.0), (Mode::Shadow, 0.0), (Mode::On, 0.0), (Mode::On, 0.5)] {
        let builder = Cache::builder().mode(mode).verify(share).breaker(false).origin_limit(None);
        let (cache, counts) = (builder.build().unwrap(), Arc::<Counts>::default());
        let origin = counts.clone();
        let item = async move |Path(id): Path<u8>, method: Method, headers: HeaderMap| {
            let is_read = method == Method::GET;
            origin.calls.fetch_add(1, SeqCst);
            origin.reads.fetch_add(is_read.into(), SeqCst);
            let is_plain = is_read && !headers.contains_key("cookie");
            origin.plain_reads.fetch_add(is_plain.into(), SeqCst);
            tokio::time::sleep(Duration::from_millis(2)).await;
            match id {
                0 => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
                1 => [("set-cookie", "a=b")].into_response(),
                _ => "item".into_response(),
            }
        };
        let router = Router::new()
            .route("/items/{id}", any(item))
            .route_layer(cache.layer(Policy::ttl(HOUR).tag_template("item:{id}")))
            .nest_service("/admin", cache.admin(Access::unprotected()).into_router());
        runtime.block_on(async {
            join_all((0..CLIENTS).map(|seed| drive(&router, &cache, &counts, seed))).await;
            eventually("every call is counted", async || {
                let overview = send(&router, "GET", "/admin/overview", &[], "").await.json();
                overview["savings"][0]["origin_calls"] == counts.calls.load(SeqCst)
            })
            .await;
            cache.shutdown().await;
        });

        let (requests, hits) = (CLIENTS * EACH, counts.hits.load(SeqCst));
        let loads = if mode == Mode::On { &counts.plain_reads } else { &counts.reads };
        assert_eq!(hits > 0, mode == Mode::On);
        browser.open("about:blank");
        browser.open(&format!("{}/admin", serve(&runtime, router)));
        browser.expect("#routes", "/items/{id}");
        let ratio = format!("{:.1}%", (1000 * hits / requests) as f64 / 10.0);
        let shown = ["Requests", "Hit ratio", "Loads", "Origin calls", "Running"]
            .map(|label| browser.text(&format!("#routes [data-label='{label}']")));
        let [requests, loads, calls] =
            [requests, loads.load(SeqCst), counts.calls.load(SeqCst)].map(|it| it.to_string());
        assert_eq!(
            shown,
            [requests, ratio, loads, calls, "0".into()],
            "{mode}, verifying {share}: {:?}",
            cache.stats()
        );
    }
}
