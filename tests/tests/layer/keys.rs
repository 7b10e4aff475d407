use axum::Router;
use axum::routing::get;
use cache_layer::{Cache, Policy};
use http::HeaderMap;
use http::request::Parts;
use tower::ServiceExt;

use crate::shop::*;

#[tokio::test(start_paused = true)]
async fn host_path_and_query_are_kept_apart_as_sent() {
    let long = "x".repeat(5000);
    let heads = [
        "GET /top".into(),
        "GET /top?a=1&b=2".into(),
        "GET /top?b=2&a=1".into(),
        "GET /item/1\nhost: a".into(),
        "GET /top\nhost: a/item/1".into(),
        "GET /top\nhost: shop.test\nhost: evil.test".into(),
        "GET http://shop.test/top\nhost: evil.test".into(),
        "GET https://shop.test/top".into(),
        format!("GET /top?{long}1"),
        format!("GET /top?{long}2"),
    ];
    let shop = Shop::versioned(exact(30));
    for _ in 0..2 {
        for (index, head) in heads.iter().enumerate() {
            assert_eq!(shop.ask(head).await.text, format!("v{}", index + 1));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn nested_routers_with_the_same_inner_path_do_not_collide() {
    let layer = cache().layer(exact(30));
    let inner = |text: &'static str| {
        Router::new().route("/top", get(move || async move { text })).route_layer(layer.clone())
    };
    let app = Router::new().nest("/a", inner("a")).nest("/b", inner("b"));
    assert_eq!(
        [ask(&app, "GET /a/top").await.text, ask(&app, "GET /b/top").await.text],
        ["a", "b"]
    );
    assert_eq!(ask(&app, "GET /a/top").await.cache_status(), "cache-layer; hit");
}

#[tokio::test(start_paused = true)]
async fn routers_with_one_scope_share_unless_their_keying_rules_differ() {
    let scoped = |seconds| exact(seconds).scope("a");
    let first = Shop::slow(scoped(30), |_| "first");
    first.top().await;
    for (policy, expected) in
        [(scoped(60), "first"), (exact(30).scope("b"), "second"), (scoped(30).public(), "second")]
    {
        assert_eq!(Shop::slow_on(first.cache.clone(), policy, |_| "second").top().await, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn where_policies_nest_the_innermost_wins() {
    let cache = Cache::builder().origin_limit(1).build().unwrap();
    let cookie = |request: &Parts| Some(request.headers.get("cookie")?.to_str().ok()?.to_owned());
    let mine = get(async |headers: HeaderMap| headers["cookie"].to_str().unwrap().to_owned());
    let mut shop = Shop::slow_on(cache.clone(), exact(2).public(), |call| call.version());
    shop.app = shop
        .app
        .route("/me", mine.layer(cache.layer(exact(30).per_user(cookie))))
        .layer(cache.layer(exact(600).public()));

    assert!(shop.herd_on_top(50).await.iter().all(|answer| answer.is(200, "v1")));
    tokio::time::sleep(secs(2)).await;
    assert_eq!(shop.top().await, "v2");
    assert_eq!(cache.stats().route("/top").unwrap().requests(), 51);
    let answers = shop.herd(10, |index| format!("GET /me\ncookie: u={index}")).await;
    assert!(answers.iter().enumerate().all(|(index, answer)| answer.text == format!("u={index}")));
}

#[tokio::test(start_paused = true)]
async fn upgrades_and_gets_with_a_body_go_straight_to_the_handler() {
    let shop = Shop::versioned(exact(30));
    shop.top().await;
    assert_eq!(
        shop.ask("GET /top\nupgrade: websocket").await.cache_status(),
        "cache-layer; fwd=bypass; detail=upgrade"
    );
    let with_body = shop
        .app
        .clone()
        .oneshot(request("GET /top").map(|_| axum::body::Body::from("query")))
        .await
        .unwrap();
    assert_eq!(with_body.headers()["cache-status"], "cache-layer; fwd=bypass; detail=request-body");
    assert_eq!((shop.top().await, shop.calls()), ("v1".into(), 3));
}

#[tokio::test(start_paused = true)]
async fn a_client_cannot_fill_the_cache_or_oust_a_popular_variant_by_varying_a_header() {
    let shop = Shop::new(cache(), exact(600), async |call| reply(200, "vary: x-a", call.version()));
    for index in 0..500 {
        assert_eq!(shop.ask("GET /top\nx-a: popular").await.text, "v1");
        shop.ask(&format!("GET /top\nx-a: {index}")).await;
    }
    assert_eq!(shop.cache.stats().entries(), 32);
}

#[tokio::test(start_paused = true)]
async fn a_response_may_stop_varying_or_vary_by_something_else() {
    let shop = Shop::slow(exact(30).public(), |call| {
        reply(200, ["vary: x-a", "vary: x-b", "vary: x-b", ""][call.number - 1], call.version())
    });
    assert_eq!(shop.ask("GET /top\nx-a: 1\nx-b: 1").await.text, "v1");
    assert_eq!(shop.ask("GET /top\nx-a: 2\nx-b: 1").await.text, "v2");
    assert_eq!(shop.ask("GET /top\nx-a: 2\nx-b: 2").await.text, "v3");
    assert_eq!(shop.ask("GET /top\nx-b: 1").await.text, "v2");
    assert_eq!([shop.top().await, shop.ask("GET /top\nx-b: 1").await.text], ["v4", "v4"]);
}

#[tokio::test(start_paused = true)]
async fn memory_stays_within_its_budget() {
    let shop = Shop::new(
        Cache::builder().memory(1 << 20).build().unwrap(),
        Policy::ttl(secs(600)),
        async |_| vec![0; 2048],
    );
    for index in 0..2000 {
        shop.get(&format!("/item/{index}")).await;
    }
    let stats = shop.cache.stats();
    assert!(stats.bytes() <= 1 << 20 && (250..512).contains(&stats.entries()), "{stats:?}");
    assert_eq!(stats.evictions() + stats.entries() as u64, 2000);
}

#[tokio::test(start_paused = true)]
async fn route_labels_are_bounded() {
    let cache = cache();
    for index in 0..600 {
        cache
            .get_or_load(index.to_string(), &exact(30).name(&index.to_string()), async || {
                Ok::<_, ()>(1)
            })
            .await
            .unwrap();
    }
    let stats = cache.stats();
    assert_eq!((stats.routes().len(), stats.route("other").unwrap().requests()), (513, 88));
}

#[tokio::test(start_paused = true)]
async fn a_uri_that_a_middleware_rewrites_is_part_of_the_key() {
    let mut shop = Shop::slow(exact(30).public(), |call| call.request.uri.to_string());
    shop.app = shop.app.layer(axum::middleware::map_request(
        async |mut request: axum::extract::Request| {
            let tenant = request.headers()["x-tenant"].to_str().unwrap();
            *request.uri_mut() = format!("/top?tenant={tenant}").parse().unwrap();
            request
        },
    ));
    for tenant in ["a", "b", "a"] {
        assert_eq!(
            shop.ask(&format!("GET /top\nx-tenant: {tenant}")).await.text,
            format!("/top?tenant={tenant}")
        );
    }
    assert_eq!(shop.calls(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_wrapped_empty_body_or_an_offer_of_h2c_does_not_defeat_the_cache() {
    let mut shop = Shop::versioned(exact(30));
    shop.app = shop.app.layer(tower_http::timeout::RequestBodyTimeoutLayer::new(secs(5)));
    assert_eq!([shop.top().await, shop.ask("GET /top\nupgrade: h2c").await.text], ["v1", "v1"]);
    assert_eq!(shop.ask("GET /top\ntransfer-encoding: chunked").await.text, "v2");
}

#[tokio::test(start_paused = true)]
async fn a_handler_just_for_head_does_not_empty_the_entry_for_get() {
    let app = Router::new()
        .route("/", get(async || "page").head(async || ()))
        .route_layer(cache().layer(exact(30)));
    assert_eq!(ask(&app, "HEAD /").await.status, 200);
    assert_eq!(ask(&app, "GET /").await.text, "page");
}
