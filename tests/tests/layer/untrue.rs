//! Answers that look as if they could be kept, or kept for longer, and cannot.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use axum::body::Body;
use cache_layer::{Caching, Policy};
use futures_util::stream;
use http_body_util::BodyExt;
use tokio::time::sleep;
use tower::ServiceExt;

use crate::shop::*;

async fn post(shop: &Shop, body: &'static str) -> String {
    let head = "POST /top\ncontent-type: application/json\naccept-encoding: gzip";
    let response = shop.app.clone().oneshot(request(head).map(|_| Body::from(body))).await.unwrap();
    String::from_utf8_lossy(&response.into_body().collect().await.unwrap().to_bytes()).into()
}

#[tokio::test(start_paused = true)]
async fn a_write_that_answers_5xx_may_have_committed() {
    for (policy, status, after) in
        [(exact(60), 500, "v3"), (exact(60), 422, "v1"), (Policy::http(), 500, "v1")]
    {
        let shop = Shop::new(cache(), policy, move |call| async move {
            match call.request.method.as_str() {
                "PUT" => reply(status, "", ""),
                _ => reply(200, "cache-control: max-age=60", call.version()),
            }
        });
        shop.top().await;
        shop.ask("PUT /top").await;
        assert_eq!(shop.top().await, after, "{status}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_page_that_is_now_refused_to_everyone_is_withdrawn() {
    let stale = exact(10).stale_while_revalidate(secs(600));
    for status in [401, 403, 451] {
        for policy in [stale.clone(), stale.clone().public(), stale.clone().per_user(|_| Some(7))] {
            let shop = Shop::new(cache(), policy, move |call| async move {
                reply(if call.number == 1 { 200 } else { status }, "", "")
            });
            shop.top().await;
            sleep(secs(11)).await;
            for expected in [200, status, status] {
                assert_eq!(shop.ask("GET /top\nuser-agent: browser").await.status, expected);
                sleep(ms(10)).await;
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_withdrawn_page_does_not_come_back_as_a_fallback() {
    let shop = Shop::slow(exact(10).stale_if_error(secs(600)), |call| {
        reply([200, 403, 500][call.number - 1], "", "")
    });
    shop.top().await;
    sleep(secs(11)).await;
    assert_eq!([shop.get("/top").await.status, shop.get("/top").await.status], [403, 500]);
}

#[tokio::test(start_paused = true)]
async fn a_client_that_is_always_refused_withdraws_nothing() {
    let shop = Shop::slow(exact(2).stale_while_revalidate(secs(600)).public(), |call| {
        reply(if call.header("user-agent").starts_with("bot") { 403 } else { 200 }, "", "")
    });
    shop.top().await;
    for number in 0..30 {
        sleep(secs(1)).await;
        shop.ask(&format!("GET /top\nuser-agent: bot {number}")).await;
    }
    let answer = shop.get("/top").await;
    assert!(answer.status == 200 && answer.took.is_zero(), "{answer:?}");
}

#[tokio::test(start_paused = true)]
async fn a_body_of_another_length_than_announced_is_not_stored() {
    for length in [3, 10] {
        let shop = Shop::new(cache(), exact(60), move |call| async move {
            let length = if call.number == 1 { length } else { 5 };
            let body = Body::from_stream(stream::iter([Ok::<_, Infallible>("hello")]));
            reply(200, &format!("content-length: {length}"), body)
        });
        assert_eq!(shop.get("/top").await.status, 502);
        assert_eq!(
            (shop.top().await, shop.top().await, shop.calls()),
            ("hello".into(), "hello".into(), 2)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn an_error_inside_a_200_is_not_stored() {
    let (graphql, rpc) = (r#"{"query":"{ a }"}"#, r#"{"jsonrpc":"2.0","method":"a"}"#);
    for (call, answer, calls) in [
        (graphql, r#"{"data":null,"errors":[{"message":"down"}]}"#, 2),
        (r#"[{"query":"{ a }"}]"#, r#"[{"data":1},{"errors":[{}]}]"#, 2),
        (rpc, r#"{"jsonrpc":"2.0","error":{"code":-32000}}"#, 2),
        (graphql, r#"{"data":{"errors":[1]},"errors":[]}"#, 1),
        (rpc, r#"{"jsonrpc":"2.0","result":1,"error":null}"#, 1),
    ] {
        let shop = Shop::new(cache(), exact(60).cache_post(), move |call| async move {
            assert_eq!(call.header("accept-encoding"), "identity");
            answer
        });
        assert_eq!([post(&shop, call).await, post(&shop, call).await], [answer; 2]);
        assert_eq!(shop.calls(), calls, "{answer}");
    }
    let shop = Shop::slow(exact(60), |_| r#"{"errors":[{}]}"#);
    shop.get("/top?query=%7Ba%7D").await;
    shop.get("/top?query=%7Ba%7D").await;
    assert_eq!(shop.calls(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_graphql_mutation_always_reaches_the_handler() {
    let shop = Shop::versioned(exact(60).cache_post());
    let like = r#"{"query":"mutation { like(id: 7) }"}"#;
    assert_eq!([post(&shop, like).await, post(&shop, like).await], ["v1", "v2"]);
}

#[tokio::test(start_paused = true)]
async fn a_personal_page_is_kept_from_every_cdn() {
    let policy = Policy::http().targeted_field("x-edge-ttl".parse().unwrap()).per_user(|_| Some(7));
    let shop = Shop::slow(policy, |_| {
        let names = ["vercel-cdn-cache-control", "x-edge-ttl", "edge-control", "x-accel-expires"];
        reply(200, &names.map(|name| format!("{name}: max-age=60")).join("\n"), "")
    });
    for head in ["GET /top", "GET /top", "GET /top\nif-match: *"] {
        let answer = shop.ask(head).await;
        assert!(answer.headers.values().all(|value| value != "max-age=60"), "{answer:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_stale_entry_does_not_renew_a_cdns_copy() {
    let shop = Shop::versioned(exact(60).public().advertise().send_surrogate_key().tag("top"));
    let revalidation =
        format!("GET /top\nif-none-match: {}", shop.get("/top").await.header("etag"));
    assert_eq!(shop.ask(&revalidation).await.status, 304);
    shop.cache.invalidate_tag("top").soft().await;
    let answer = shop.ask(&revalidation).await;
    assert_eq!((answer.status, &*answer.header("cache-control")), (200, "private, max-age=0"));
}

#[tokio::test(start_paused = true)]
async fn what_is_advertised_is_the_life_that_the_entry_has() {
    let shop =
        Shop::new(cache(), exact(3600).advertise(), async |_| Caching::new().ttl(secs(5)).apply());
    for _ in 0..2 {
        assert_eq!(shop.get("/top").await.header("cache-control"), "max-age=5");
    }

    let table = |ttl| format!("[\"/\"]\nttl = \"{ttl}\"\nadvertise = true").parse().unwrap();
    let (layer, policies) = cache().reloadable_layer(table("1h"));
    let app = axum::Router::new().route("/", axum::routing::get(async || ())).layer(layer);
    ask(&app, "GET /").await;
    policies.replace(table("1m"));
    assert_eq!(ask(&app, "GET /").await.header("cache-control"), "max-age=60");
}

#[tokio::test(start_paused = true)]
async fn a_late_joiner_does_not_read_a_stream_whose_tags_are_still_to_come() {
    let row = Arc::new(AtomicUsize::new(1));
    let read = row.clone();
    let shop = Shop::new(cache(), exact(60), move |_| {
        let version = read.load(SeqCst);
        let tagged_late = async move {
            sleep(secs(1)).await;
            Caching::new().tag("row").apply();
            Ok::<_, Infallible>(version.to_string())
        };
        async move { Body::from_stream(stream::once(tagged_late)) }
    });
    let early = shop.begin("GET /top").await;
    sleep(ms(500)).await;
    row.store(2, SeqCst);
    shop.cache.invalidate_tag("row").await;
    assert_eq!((&*shop.top().await, &*early.await.unwrap().text), ("2", "1"));
}
