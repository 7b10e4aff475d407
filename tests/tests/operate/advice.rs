//! The advice and the time saved, from traffic that calls for them.

use std::time::Duration;

use axum::Router;
use axum::extract::Path;
use axum::routing::get;
use cache_layer::{Cache, CacheBuilder, Mode, Policy};
use futures_util::future::join_all;
use http::StatusCode;
use serde_json::json;

use crate::admin::Console;
use crate::site::{HOUR, fetch, scratch_file, send};

/// `/{status}/{id}` answers with that status after 400 ms.
fn slow_site(builder: CacheBuilder, policy: Policy) -> (Router, Console) {
    let cache = builder.build().unwrap();
    let handler = async |Path((status, _)): Path<(u16, u32)>| {
        tokio::time::sleep(Duration::from_millis(400)).await;
        StatusCode::from_u16(status).unwrap()
    };
    let router = Router::new().route("/{status}/{id}", get(handler).post(handler));
    (router.layer(cache.layer(policy)), Console::of(&cache))
}

async fn crowd(router: &Router, url: &str, headers: &[(&str, &str)], size: usize) {
    join_all((0..size).map(|_| fetch(router, url, headers))).await;
}

#[tokio::test(start_paused = true)]
async fn clients_who_wait_at_expiry_are_noticed_until_there_is_a_stale_window() {
    let waiting = "Clients wait at expiry: 50 so far, for loads of 400 ms. \
                   Add a stale window with `.stale_while_revalidate(d)`.";
    let plain = Policy::ttl(HOUR);
    for (policy, expected) in
        [(plain.clone(), &[waiting][..]), (plain.stale_while_revalidate(HOUR), &[])]
    {
        let (router, console) = slow_site(Cache::builder(), policy);
        crowd(&router, "/200/0", &[], 50).await;
        assert_eq!(console.advice().await, [""; 0], "a cold start is not an expiry");
        tokio::time::advance(HOUR).await;
        crowd(&router, "/200/0", &[], 50).await;
        assert_eq!(console.advice().await, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn bypasses_for_cookies_are_noticed_and_writes_are_not() {
    let (router, console) = slow_site(Cache::builder().origin_limit(None), Policy::ttl(HOUR));
    join_all((0..20).map(|_| send(&router, "POST", "/200/0", &[], ""))).await;
    assert_eq!(console.advice().await, [""; 0]);
    crowd(&router, "/200/0", &[("cookie", "a=b")], 980).await;
    let advice = console.advice().await.concat();
    assert!(
        advice.starts_with("98% bypassed the cache because the request had cookies"),
        "{advice}"
    );
    assert!(advice.contains("`.public()`"));
}

#[tokio::test(start_paused = true)]
async fn clients_who_give_up_are_noticed() {
    let (router, console) = slow_site(Cache::builder(), Policy::ttl(HOUR));
    let impatient =
        tokio::time::timeout(Duration::from_millis(100), crowd(&router, "/200/0", &[], 10));
    assert!(impatient.await.is_err());
    crowd(&router, "/200/0", &[], 30).await;
    assert!(console.advice().await[0].starts_with("25% hung up"));
}

#[tokio::test(start_paused = true)]
async fn an_open_breaker_comes_before_other_advice() {
    let (router, console) = slow_site(Cache::builder(), Policy::ttl(HOUR));
    for id in 0..20 {
        fetch(&router, &format!("/500/{id}"), &[]).await;
    }
    let advice = console.advice().await;
    assert!(
        advice[0].starts_with("The breaker is open") && advice[1].contains("got an error"),
        "{advice:?}"
    );
}

#[tokio::test(start_paused = true)]
async fn keys_that_never_repeat_and_evictions_are_noticed() {
    let (router, console) = slow_site(Cache::builder().memory(16 << 10), Policy::ttl(HOUR));
    for id in 0..200 {
        fetch(&router, &format!("/200/{id}"), &[]).await;
    }
    let advice = console.advice().await;
    assert!(
        advice[0].contains("were evicted") && advice[1].starts_with("100% asked"),
        "{advice:?}"
    );
}

#[tokio::test(start_paused = true)]
async fn a_backend_that_is_not_in_use_is_noticed() {
    let (_folder, file) = scratch_file();
    let builder = Cache::builder().disk(file.join("in/no/folder"), 1 << 20);
    let (router, console) = slow_site(builder, Policy::ttl(HOUR));
    fetch(&router, "/200/0", &[]).await;
    assert!(console.advice().await[0].starts_with("The backend is not in use"));
}

#[tokio::test(start_paused = true)]
async fn the_time_saved_is_that_of_the_loads_that_were_spared() {
    let (router, console) = slow_site(Cache::builder(), Policy::ttl(HOUR));
    crowd(&router, "/200/0", &[], 6).await;
    crowd(&router, "/200/0", &[], 5).await;
    crowd(&router, "/200/0", &[("cookie", "a=b")], 3).await;
    let expected =
        serde_json::json!([{"requests": 14, "hits": 5, "origin_calls": 4, "saved_seconds": 4.0}]);
    assert_eq!(console.read("/overview").await["savings"], expected);
}

#[tokio::test(start_paused = true)]
async fn a_few_loads_that_waited_do_not_inflate_the_time_saved() {
    let cache = Cache::builder().build().unwrap();
    let (console, policy) = (Console::of(&cache), Policy::ttl(HOUR));
    let read = async |key: &str, millis| {
        let load = move || async move {
            tokio::time::sleep(Duration::from_millis(millis)).await;
            Ok::<_, ()>(0)
        };
        cache.get_or_load(key, &policy, load).await.unwrap();
    };
    cache.set_mode(Mode::Off);
    join_all((0..9).map(|_| read("a", 3000))).await;
    cache.set_mode(None);
    for (key, millis) in [("a", 100), ("b", 4000), ("c", 100)] {
        read(key, millis).await;
    }
    join_all((0..10).map(|_| read("a", 100))).await;
    assert_eq!(console.read("/overview").await["savings"][0]["saved_seconds"], 1.0);
}

#[tokio::test(start_paused = true)]
async fn a_feed_that_is_often_purged_is_not_blamed_on_its_query() {
    let user =
        |request: &http::request::Parts| Some(format!("{:?}", request.headers.get("cookie")));
    let (router, console) =
        slow_site(Cache::builder(), Policy::ttl(HOUR).per_user(user).tag("feed"));
    for round in 0..200 {
        fetch(&router, "/200/0", &[("cookie", &format!("user={}", round % 10))]).await;
        console.purge(json!({"tag": "feed"})).await;
    }
    let advice = console.advice().await.concat();
    assert!(advice.contains("had been purged") && !advice.contains("query"), "{advice}");
}

#[tokio::test(start_paused = true)]
async fn advice_and_explanations_follow_the_mode_that_a_route_is_in_now() {
    let (router, console) = slow_site(Cache::builder(), Policy::ttl(HOUR));
    let route = "/{status}/{id}";
    for (switch, advised, explained) in [
        (json!({"mode": "off"}), "The cache is off", "the whole cache is off"),
        (json!({"mode": "shadow"}), "None was wrong", "the whole cache is in shadow mode"),
        (json!({"mode": "on"}), "", "Cached, and fresh"),
        (json!({"mode": "off", "route": route}), "It is off", "its route is off"),
        (json!({"mode": "on", "route": route}), "", "Cached, and fresh"),
    ] {
        console.switch(switch).await;
        for _ in 0..30 {
            fetch(&router, "/200/0", &[]).await;
        }
        let advice = console.advice().await.concat();
        assert!(advice.contains(advised) && advice.is_empty() == advised.is_empty(), "{advice}");
        let explanation = console.explain("/200/0").await.to_string();
        assert!(explanation.contains(explained), "{explanation}");
        assert!(!explanation.to_lowercase().contains("switch it on"), "{explanation}");
    }
    console.switch(json!({"mode": "off"})).await;
    assert!(console.explain("/never/asked").await.to_string().contains("the whole cache is off"));
}
