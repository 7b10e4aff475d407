use std::collections::BTreeSet;

use axum::response::Response;
use cache_layer::{Cache, Policy};
use tokio::time::sleep;

use crate::shop::*;

fn good_once(call: Call) -> Response {
    if call.number == 1 { reply(200, "", "good") } else { reply(500, "", "down") }
}

/// The slowest of a request every `gap` for `span`.
async fn slowest(shop: &Shop, gap: u64, span: u64) -> std::time::Duration {
    let mut requests = Vec::new();
    for _ in 0..span * 1000 / gap {
        requests.push(shop.begin("GET /top").await);
        sleep(ms(gap - 1)).await;
    }
    let answers = futures_util::future::join_all(requests).await;
    answers.into_iter().map(|answer| answer.unwrap().took).max().unwrap()
}

#[tokio::test(start_paused = true)]
async fn an_entry_is_served_with_its_age_until_its_ttl() {
    let shop = Shop::versioned(exact(30));
    let miss = shop.get("/top").await;
    assert_eq!(
        (&*miss.cache_status(), &*miss.header("age")),
        ("cache-layer; fwd=uri-miss; stored; ttl=30", "")
    );
    sleep(ms(29_999)).await;
    let hit = shop.get("/top").await;
    assert_eq!(
        (&*hit.text, &*hit.cache_status(), &*hit.header("age")),
        ("v1", "cache-layer; hit", "29")
    );
    sleep(ms(1)).await;
    assert_eq!(shop.get("/top").await.cache_status(), "cache-layer; fwd=stale; stored; ttl=30");
}

#[tokio::test(start_paused = true)]
async fn ages_of_every_width_are_written_in_full() {
    let shop = Shop::versioned(Policy::ttl(std::time::Duration::MAX));
    shop.top().await;
    let mut age = 0;
    for next in [0, 9, 10, 305, 9999, 10_000] {
        sleep(secs(next - age)).await;
        age = next;
        assert_eq!(shop.get("/top").await.header("age"), age.to_string());
    }
}

#[tokio::test(start_paused = true)]
async fn nobody_waits_within_the_stale_window() {
    let shop = Shop::versioned(exact(2).stale_while_revalidate(secs(60)));
    shop.top().await;
    assert_eq!(slowest(&shop, 10, 10).await, ms(0));
    assert_eq!((shop.calls(), shop.peak()), (5, 1));
    sleep(secs(30)).await;
    assert!(shop.get("/top").await.cache_status().ends_with("; detail=stale"));
    sleep(secs(63)).await;
    assert_eq!(shop.get("/top").await.took, QUERY);
}

#[tokio::test(start_paused = true)]
async fn early_refresh_spares_a_hot_key_the_wait_and_runs_once() {
    fastrand::seed(1);
    let shop = Shop::versioned(Policy::ttl(secs(10)).jitter(false));
    shop.top().await;
    assert_eq!((slowest(&shop, 5, 50).await, shop.peak()), (ms(0), 1));
    assert!((6..=10).contains(&shop.calls()), "{} calls", shop.calls());

    let without = Shop::versioned(exact(10));
    without.top().await;
    assert_eq!(slowest(&without, 5, 12).await, QUERY);
}

#[tokio::test(start_paused = true)]
async fn jitter_only_shortens_and_by_a_tenth_at_most() {
    let shop = Shop::new(cache(), Policy::ttl(secs(1000)), async |_| ());
    let answers = shop.herd(300, |index| format!("GET /item/{index}")).await;
    let ttl =
        |answer: &Answer| answer.cache_status().rsplit_once("ttl=").unwrap().1.parse().unwrap();
    let ttls: BTreeSet<u32> = answers.iter().map(ttl).collect();
    assert!(ttls.len() > 50 && ttls.iter().all(|ttl| (900..=1000).contains(ttl)), "{ttls:?}");
}

#[tokio::test(start_paused = true)]
async fn stale_if_error_serves_the_old_entry_and_backs_off() {
    let cache = Cache::builder().breaker(false).build().unwrap();
    let shop = Shop::slow_on(cache, exact(1).stale_if_error(secs(60)), good_once);
    shop.top().await;
    sleep(secs(2)).await;
    let answers = shop.herd_on_top(20).await;
    assert!(answers.iter().all(|answer| answer.is(200, "good")));
    assert_eq!(
        answers[0].cache_status(),
        "cache-layer; fwd=stale; fwd-status=500; ttl=-2; detail=stale-if-error"
    );
    sleep(ms(999)).await;
    assert_eq!((shop.top().await, shop.calls()), ("good".into(), 2));
    sleep(ms(1)).await;
    assert_eq!((shop.top().await, shop.calls()), ("good".into(), 3));
    sleep(secs(60)).await;
    assert!(shop.get("/top").await.is(500, "down"));
}

#[tokio::test(start_paused = true)]
async fn a_failed_refresh_keeps_the_entry_and_is_not_repeated_at_once() {
    let shop = Shop::slow(exact(1).stale_while_revalidate(secs(60)), good_once);
    shop.top().await;
    assert_eq!(slowest(&shop, 10, 5).await, ms(0));
    assert_eq!((shop.top().await, shop.calls()), ("good".into(), 4));
}

#[tokio::test(start_paused = true)]
async fn a_refresh_that_finds_404_or_a_private_response_replaces_the_entry() {
    let gone: fn(Call) -> Response =
        |call| reply(if call.number == 1 { 200 } else { 404 }, "", call.version());
    let private: fn(Call) -> Response =
        |call| reply(200, if call.number == 1 { "" } else { "set-cookie: a=1" }, call.version());
    for (script, expected) in [(gone, "v2"), (private, "v3")] {
        let shop = Shop::slow(exact(1).stale_while_revalidate(secs(60)), script);
        shop.top().await;
        sleep(secs(2)).await;
        assert_eq!(shop.top().await, "v1");
        sleep(ms(400)).await;
        assert_eq!(shop.top().await, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_404_is_kept_for_the_negative_ttl_and_never_served_stale() {
    let stale = |policy: Policy| policy.stale_while_revalidate(secs(60));
    for (policy, lifetime) in [(exact(30), 5), (exact(2), 2), (exact(2).negative_ttl(secs(9)), 9)] {
        let shop = Shop::slow(stale(policy), |call| reply(404, "", call.version()));
        shop.top().await;
        sleep(secs(lifetime) - ms(1)).await;
        assert_eq!(shop.top().await, "v1");
        sleep(ms(1)).await;
        assert_eq!(shop.top().await, "v2");
    }
    let off = Shop::slow(exact(30).negative_ttl(secs(0)), |call| reply(404, "", call.version()));
    off.herd_on_top(10).await;
    assert_eq!(off.top().await, "v2");
}

#[tokio::test(start_paused = true)]
async fn a_response_that_is_stale_on_arrival_still_serves_the_whole_herd() {
    let shop = Shop::new(cache(), Policy::http(), async |_| {
        sleep(secs(3)).await;
        reply(200, "cache-control: max-age=1", "top")
    });
    assert!(shop.herd_on_top(50).await.iter().all(|answer| answer.is(200, "top")));
    assert_eq!(shop.calls(), 1);
}

/// A thread keeps its own handle on an entry that it has hit a few hundred times.
#[tokio::test(start_paused = true)]
async fn a_very_hot_entry_ages_is_replaced_and_is_purged_like_any_other() {
    let policy = exact(30).request_directives();
    let shop = Shop::slow(policy, |call| reply(200, "vary: x-a", call.version()));
    let heat = async |expected: &str| {
        for _ in 0..700 {
            assert_eq!(shop.top().await, expected);
        }
    };
    heat("v1").await;
    sleep(secs(7)).await;
    assert_eq!(shop.get("/top").await.header("age"), "7");
    assert!(shop.ask("GET /top\nrange: bytes=1-").await.is(206, "1"));
    assert_eq!(shop.ask("GET /top\nx-a: 1").await.text, "v2");
    shop.ask("GET /top\ncache-control: no-cache").await;
    heat("v3").await;
    shop.cache.invalidate_all().await;
    heat("v4").await;
    sleep(secs(30)).await;
    heat("v5").await;
    assert_eq!(shop.cache.stats().route("/top").unwrap().requests(), 4 * 700 + 4);
}
