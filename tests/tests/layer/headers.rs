use axum::Router;
use axum::response::Response;
use axum::routing::get;
use cache_layer::Policy;
use tokio::time::sleep;
use tower_http::compression::CompressionLayer;

use crate::shop::*;

/// Answers 304, with a new header, to a request that has the validator.
fn validating(call: Call, control: &str) -> Response {
    let lines = format!("cache-control: {control}\netag: \"a\"\nx-call: {}", call.number);
    if call.header("if-none-match") == "\"a\"" {
        reply(304, &lines, "")
    } else {
        reply(200, &lines, call.version())
    }
}

#[tokio::test(start_paused = true)]
async fn a_304_renews_the_entry_and_its_headers_under_either_policy() {
    for policy in [Policy::http(), exact(5), exact(5).per_user(|_| Some(1))] {
        let shop = Shop::slow(policy.tag("top"), |call| validating(call, "max-age=5"));
        shop.top().await;
        sleep(secs(6)).await;
        assert!(
            shop.get("/top")
                .await
                .cache_status()
                .starts_with("cache-layer; fwd=stale; fwd-status=304; stored")
        );
        let hit = shop.get("/top").await;
        assert_eq!((&*hit.text, &*hit.header("x-call"), shop.calls()), ("v1", "2", 2));
        shop.cache.invalidate_tag("top").await;
        assert_eq!(shop.top().await, "v3", "a purged body is not revalidated");
    }
}

#[tokio::test(start_paused = true)]
async fn no_cache_is_validated_for_every_request_in_parallel() {
    let shop = Shop::slow(Policy::http(), |call| validating(call, "no-cache"));
    shop.top().await;
    assert!(
        shop.herd_on_top(10)
            .await
            .iter()
            .all(|answer| answer.is(200, "v1") && answer.took == QUERY)
    );
    assert_eq!(shop.calls(), 11);
}

#[tokio::test(start_paused = true)]
async fn a_made_etag_is_weak_equal_on_every_node_and_never_sent_to_the_origin() {
    let [one, other] = [(); 2].map(|()| Shop::slow(exact(5), |_| "top"));
    let tag = one.get("/top").await.header("etag");
    assert!(tag.starts_with("W/\"") && tag == other.get("/top").await.header("etag"));
    assert_ne!(tag, Shop::slow(exact(5), |_| "other").get("/top").await.header("etag"));
    sleep(secs(6)).await;
    let answer = one.ask(&format!("GET /top\nif-none-match: {tag}")).await;
    assert!(answer.is(304, "") && answer.header("etag") == tag);
    assert_eq!(one.call(2).header("if-none-match"), "-");
}

#[tokio::test(start_paused = true)]
async fn head_and_ranges_are_served_from_the_stored_body() {
    let shop = Shop::slow(exact(30), |_| {
        reply(200, "etag: \"a\"\ncache-control: max-age=9", "0123456789")
    });
    shop.top().await;
    let cases = [
        ("HEAD /top\nrange: bytes=2-4", 200, "", "10", ""),
        ("GET /top\nrange: bytes=2-4\nif-range: \"a\"", 206, "234", "3", "bytes 2-4/10"),
        ("GET /top\nrange: bytes=2-4\nif-range: \"b\"", 200, "0123456789", "10", ""),
        ("GET /top\nrange: bytes=10-", 416, "", "0", "bytes */10"),
    ];
    for (head, status, text, length, range) in cases {
        let answer = shop.ask(head).await;
        assert_eq!(
            (
                answer.status,
                &*answer.text,
                &*answer.header("content-length"),
                &*answer.header("content-range")
            ),
            (status, text, length, range)
        );
    }
    assert_eq!(shop.calls(), 1);
}

#[tokio::test(start_paused = true)]
async fn head_has_the_length_of_a_response_that_is_not_stored_or_none() {
    let sized = Shop::slow(exact(30), |_| reply(200, "set-cookie: a=1", "0123456789"));
    let streamed = Shop::slow(exact(30), |_| {
        let chunks = futures_util::stream::iter([Ok::<_, std::io::Error>("01234")]);
        reply(200, "set-cookie: a=1", axum::body::Body::from_stream(chunks))
    });
    for (shop, length) in [(sized, "10"), (streamed, "")] {
        let answer = shop.ask("HEAD /top").await;
        assert_eq!((&*answer.text, &*answer.header("content-length")), ("", length));
    }
}

#[tokio::test(start_paused = true)]
async fn a_herd_of_heads_shares_a_response_with_no_body() {
    for status in [204, 308, 404] {
        let shop = Shop::new(cache(), exact(30), move |_| async move {
            sleep(QUERY).await;
            reply(status, "", "")
        });
        let answers = shop.herd(50, |_| "HEAD /top".into()).await;
        assert!(answers.iter().all(|answer| answer.status == status) && shop.calls() == 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_client_forces_a_load_only_where_the_policy_opts_in_and_then_shares_it() {
    for (policy, expected) in
        [(exact(30), "v1"), (Policy::http(), "v1"), (Policy::http().request_directives(), "v2")]
    {
        for directive in [
            "cache-control: no-cache",
            "cache-control: max-age=0",
            "cache-control: min-fresh=99",
            "pragma: no-cache",
        ] {
            let shop = Shop::slow(policy.clone(), |call| {
                reply(200, "cache-control: max-age=30", call.version())
            });
            shop.top().await;
            let answers = shop.herd(20, |_| format!("GET /top\n{directive}")).await;
            assert!(answers.iter().all(|answer| answer.text == expected), "{directive}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn only_if_cached_and_max_stale_never_make_a_client_wait() {
    let shop =
        Shop::slow(Policy::http(), |call| reply(200, "cache-control: max-age=5", call.version()));
    assert_eq!(
        (shop.ask("GET /top\ncache-control: only-if-cached").await.status, shop.calls()),
        (504, 0)
    );
    shop.top().await;
    sleep(secs(20)).await;
    assert_eq!(shop.ask("GET /top\ncache-control: only-if-cached, max-stale=10").await.status, 504);
    assert_eq!(shop.ask("GET /top\ncache-control: max-stale=30").await.text, "v1");
}

#[tokio::test(start_paused = true)]
async fn a_targeted_field_applies_only_when_named() {
    for (policy, expected) in [
        (Policy::http(), "v2"),
        (Policy::http().targeted_field("cdn-cache-control".parse().unwrap()), "v1"),
    ] {
        let shop = Shop::slow(policy, |call| {
            reply(200, "cache-control: max-age=0\ncdn-cache-control: max-age=60", call.version())
        });
        shop.top().await;
        assert_eq!(shop.top().await, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_ttl_policy_can_tell_clients_its_lifetimes() {
    let policy = exact(30).stale_while_revalidate(secs(300)).stale_if_error(secs(900));
    let told = "max-age=30, stale-while-revalidate=300, stale-if-error=900";
    let cases = [
        (policy.clone(), String::new()),
        (policy.clone().advertise(), told.into()),
        (policy.clone().advertise().per_user(|_| Some(1)), format!("private, {told}")),
        (Policy::pinned().advertise(), "no-cache".into()),
    ];
    for (policy, expected) in cases {
        assert_eq!(Shop::versioned(policy).get("/top").await.header("cache-control"), expected);
    }
    let own = Shop::slow(policy.advertise(), |_| reply(200, "cache-control: max-age=1", ""));
    assert_eq!(own.get("/top").await.header("cache-control"), "max-age=1");
}

#[tokio::test(start_paused = true)]
async fn a_hit_follows_the_status_of_caches_nearer_the_origin_and_drops_hop_by_hop_headers() {
    let lines =
        "cache-control: max-age=60\nage: 20\ncache-status: cdn; hit\nconnection: x-hop\nx-hop: 1";
    let shop = Shop::new(cache(), Policy::http(), move |_| async move { reply(200, lines, "") });
    shop.top().await;
    sleep(secs(5)).await;
    let hit = shop.get("/top").await;
    assert_eq!(
        [hit.cache_status(), hit.header("age"), hit.header("x-hop")],
        ["cdn; hit, cache-layer; hit", "25", ""]
    );
}

#[tokio::test(start_paused = true)]
async fn compression_inside_the_cache_runs_once_for_each_encoding_that_matters() {
    let cache = cache();
    let app = Router::new()
        .route("/", get(async || "top ".repeat(500)))
        .layer(CompressionLayer::new())
        .layer(cache.layer(exact(30)));
    let cases = [
        ("gzip, deflate, br", "br"),
        ("br;q=1.0, GZIP;q=0.8, compress", "br"),
        ("gzip,br", "br"),
        ("gzip", "gzip"),
        ("deflate, gzip;q=0.5", "gzip"),
        ("br;q=0, gzip", "gzip"),
        ("gzip;q=0", ""),
        ("identity", ""),
    ];
    for (accepted, encoding) in cases {
        assert_eq!(
            ask(&app, &format!("GET /\naccept-encoding: {accepted}"))
                .await
                .header("content-encoding"),
            encoding,
            "{accepted}"
        );
    }
    assert_eq!(cache.stats().route("/").unwrap().loads(), 3);
    assert_eq!(ask(&app, "GET /").await.text, "top ".repeat(500));
}

#[tokio::test(start_paused = true)]
async fn an_encoded_response_without_vary_is_not_given_to_those_who_cannot_read_it() {
    let shop = Shop::slow(exact(30), |call| {
        reply(
            200,
            if call.header("accept-encoding") == "gzip" { "content-encoding: gzip" } else { "" },
            "",
        )
    });
    shop.ask("GET /top\naccept-encoding: gzip").await;
    assert_eq!(shop.get("/top").await.header("content-encoding"), "");
}
