//! Any header may name a user, unless it is known not to.

use axum::body::Body;
use cache_layer::{Cache, Policy};
use cache_layer_tests::Logs;
use futures_util::{StreamExt, stream};
use tokio::time::sleep;

use crate::shop::*;

fn by_token(call: Call) -> String {
    call.header("x-auth-token")
}

#[tokio::test(start_paused = true)]
async fn a_user_named_by_any_header_gets_their_own_page() {
    for name in ["x-auth-token", "x-forwarded-user", "apikey", "cf-access-jwt-assertion"] {
        let shop = Shop::new(cache(), exact(60), async move |call| call.header(name));
        for user in ["ada", "bob", "-", "ada", "-"] {
            let line = if user == "-" { String::new() } else { format!("{name}: {user}") };
            assert_eq!(shop.ask(&format!("GET /top\n{line}")).await.text, user, "{name}");
        }
        assert_eq!(shop.calls(), 4, "{name}");
    }
}

#[tokio::test(start_paused = true)]
async fn nobody_gets_such_a_users_page_by_waiting_for_it() {
    let user = |index: usize| if index % 2 == 1 { "-".into() } else { index.to_string() };
    let head =
        |user: String| format!("GET /top\nx-auth-token: {user}").replace("x-auth-token: -", "");
    for first in [0, 1] {
        for status in [200, 500] {
            let shop = Shop::new(cache(), exact(60), move |call| async move {
                let slow = stream::once(sleep(QUERY))
                    .map(move |()| Ok::<_, String>(by_token(call.clone())));
                reply(status, "", Body::from_stream(slow))
            });
            let answers = shop.herd(10, |index| head(user(index + first))).await;
            for (index, answer) in answers.iter().enumerate() {
                let is_nobodys = status == 500 && matches!(&*answer.text, "" | "-");
                assert!(answer.text == user(index + first) || is_nobodys, "{index}: {answer:?}");
            }
            assert!(shop.calls() <= 6);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn the_reason_names_the_header() {
    let (shop, logs) = (Shop::slow(exact(60), by_token), Logs::capture());
    for _ in 0..2 {
        let status = shop.ask("GET /top\napikey: ada").await.cache_status();
        assert!(status.ends_with("detail=unknown-header; header=\"apikey\""), "{status}");
        shop.top().await;
    }
    assert_eq!((logs.count("`apikey`"), logs.count("ada")), (1, 0));
}

#[tokio::test(start_paused = true)]
async fn what_browsers_proxies_and_tracers_add_shares_one_load() {
    let names = "user-agent accept accept-language referer origin priority sec-ch-ua sec-fetch-site \
        dnt via x-forwarded-for x-forwarded-proto x-real-ip x-request-id traceparent baggage \
        x-b3-traceid x-amzn-trace-id x-envoy-attempt-count cf-ray cf-ipcountry cloudfront-viewer-asn";
    let shop = Shop::versioned(exact(60));
    let lines =
        |client| String::from_iter(names.split(' ').map(|name| format!("\n{name}: {client}")));
    shop.herd(20, |client| format!("GET /top\nforwarded: for=_{client}{}", lines(client))).await;
    assert_eq!((&*shop.top().await, shop.calls()), ("v1", 1));
}

#[tokio::test(start_paused = true)]
async fn a_header_that_is_keyed_or_varied_by_shares_a_load_for_each_value() {
    let varying = Shop::slow(exact(60), |call| reply(200, "vary: X-Auth-Token", by_token(call)));
    let keyed = Shop::slow(exact(60).key_header("x-auth-token".parse().unwrap()), by_token);
    let client = Shop::slow(exact(60).client_cache(), by_token);
    for shop in [varying, keyed, client] {
        for _ in 0..2 {
            let answers =
                shop.herd(20, |index| format!("GET /top\nx-auth-token: {}", index % 2)).await;
            assert!(
                answers.iter().enumerate().all(|(index, it)| it.text == (index % 2).to_string())
            );
        }
        assert_eq!(shop.calls(), 2);
        shop.ask("GET /top\nx-auth-token: 0\napikey: 1").await;
        assert_eq!(shop.calls(), 3);
    }
}

#[tokio::test(start_paused = true)]
async fn a_policy_that_says_who_shares_needs_no_list() {
    let declared = Cache::builder().harmless_header("x-edge".parse().unwrap()).build().unwrap();
    for (cache, policy) in [
        (cache(), exact(60).public()),
        (cache(), exact(60).per_user(|_| Some(7))),
        (cache(), Policy::http()),
        (declared, exact(60)),
    ] {
        let shop = Shop::slow_on(cache, policy, |_| reply(200, "cache-control: max-age=60", ""));
        shop.ask("GET /top\nx-edge: 1").await;
        shop.ask("GET /top\nx-edge: 2").await;
        assert_eq!(shop.calls(), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn where_signing_in_is_optional_such_a_request_is_not_taken_for_anonymous() {
    let shop = Shop::slow(exact(60).per_user(|_| None::<u8>).allow_anonymous(), by_token);
    shop.ask("GET /top\nx-auth-token: ada").await;
    assert_eq!(shop.top().await, "-");
    assert_eq!(shop.ask("GET /top\nx-auth-token: bob").await.text, "bob");
}

#[tokio::test(start_paused = true)]
async fn sites_behind_one_proxy_stay_apart() {
    let policies = [exact(60), exact(60).public(), exact(60).per_user(|_| Some(7))];
    for (name, prefix) in [("x-forwarded-host", ""), ("forwarded", "for=_a;host=")] {
        let echo = |policy| Shop::new(cache(), policy, async move |call| call.header(name));
        for shop in policies.clone().map(echo) {
            for site in ["a.test", "b.test", "a.test"] {
                let answer = shop.ask(&format!("GET /top\n{name}: {prefix}{site}")).await;
                assert!(answer.text.ends_with(site), "{answer:?}");
            }
            assert_eq!(shop.calls(), 2);
        }
        let shop = echo(exact(60).ignore_host());
        assert!(shop.ask(&format!("GET /top\n{name}: {prefix}a.test")).await.is(200, "-"));
    }
}
