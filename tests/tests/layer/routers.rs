//! Two routers on one cache may serve the same URL.

use axum::routing::get;
use axum::{Extension, Router};
use cache_layer::{Cache, CacheLayer, cached};
use cache_layer_tests::Logs;

use crate::shop::*;

fn report(text: &'static str, layer: CacheLayer) -> Router {
    Router::new().route("/report", get(async move || text)).route_layer(layer)
}

async fn assert_apart([internal, public]: [Router; 2]) {
    for is_hit in [false, true] {
        for (app, text) in [(&internal, "internal"), (&public, "public")] {
            let answer = ask(app, "GET /report").await;
            assert_eq!((&*answer.text, answer.cache_status().ends_with("hit")), (text, is_hit));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn layers_stay_apart_however_they_were_made() {
    let cache = cache();
    let internal = report("internal", cache.layer(exact(60)));
    assert_apart([internal, report("public", cache.layer(exact(60)))]).await;
    assert_apart(["internal", "public"].map(|text| report(text, cache.layer(exact(60))))).await;
    let layer = cache.layer(exact(60));
    assert_apart([report("internal", layer.clone()), report("public", layer)]).await;
    let table = || cache.layer_from("[\"/report\"]\nttl = \"1m\"".parse().unwrap());
    assert_apart([report("internal", table()), report("public", table())]).await;
}

#[tokio::test(start_paused = true)]
async fn handlers_under_the_attribute_stay_apart() {
    let internal = {
        #[cached(ttl = "1m", public)]
        async fn report() -> &'static str {
            "internal"
        }
        get(report)
    };
    let public = {
        #[cached(ttl = "1m", public)]
        async fn report() -> &'static str {
            "public"
        }
        get(report)
    };
    let cache: Cache = cache();
    let app = |handler| Router::new().route("/report", handler).layer(Extension(cache.clone()));
    assert_apart([internal, public].map(app)).await;
}

#[tokio::test(start_paused = true)]
async fn one_purge_reaches_both() {
    let cache = cache();
    let apps = ["internal", "public"].map(|text| report(text, cache.layer(exact(60))));
    assert_apart(apps.clone()).await;
    cache.invalidate_uri(&"/report".parse().unwrap()).await;
    assert_apart(apps).await;
}

#[tokio::test(start_paused = true)]
async fn layers_with_one_scope_share_and_a_layer_for_each_connection_is_pointed_out() {
    let (cache, logs) = (cache(), Logs::capture());
    ask(&report("first", cache.layer(exact(60).scope("site"))), "GET /report").await;
    let second = report("second", cache.layer(exact(60).scope("site")));
    assert_eq!(ask(&second, "GET /report").await.text, "first");
    (0..300).for_each(|_| drop(cache.layer(exact(60))));
    assert_eq!(logs.count("make the layer once"), 1);
}
