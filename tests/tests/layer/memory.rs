//! What stays in memory, and what goes.

use std::convert::Infallible;
use std::time::Duration;

use cache_layer::{Cache, Policy};
use tokio::time::sleep;

use crate::shop::*;

/// A value of `size` bytes that takes `cost` to load. Returns whether it was loaded.
async fn loads(cache: &Cache, key: &str, size: usize, cost: Duration) -> bool {
    let before = cache.stats().routes().iter().map(|route| route.loads()).sum::<u64>();
    let loader =
        move || async move { Ok::<_, Infallible>((sleep(cost).await, "x".repeat(size)).1) };
    cache.get_or_load(key, &exact(1_000_000), loader).await.unwrap();
    cache.stats().routes().iter().map(|route| route.loads()).sum::<u64>() > before
}

fn small_cache() -> Cache {
    Cache::builder().memory(256 << 10).build().unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_slow_report_outlasts_quick_lookups_that_are_asked_for_more_often() {
    for (cost, is_kept) in [(ms(500), true), (ms(1), false)] {
        let cache = small_cache();
        for id in 0..800 {
            if id == 200 {
                loads(&cache, "report", 2000, cost).await;
            }
            for _ in 0..2 {
                loads(&cache, &format!("lookup:{id}"), 2000, ms(1)).await;
            }
        }
        assert_eq!(loads(&cache, "report", 2000, cost).await, !is_kept, "{cost:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn so_does_a_slow_response_that_varies() {
    let shop = Shop::new(small_cache(), exact(1_000_000), |call| async move {
        sleep(ms(if call.request.uri.path() == "/top" { 500 } else { 1 })).await;
        reply(200, "vary: accept-encoding", format!("{:2000}", call.number))
    });
    let mut first = String::new();
    for id in 0..600 {
        if id == 200 {
            first = shop.top().await;
        }
        for _ in 0..2 {
            shop.get(&format!("/item/{id}")).await;
        }
    }
    assert_eq!(shop.top().await.trim(), first.trim());
}

/// The share of the last half of `ids` that had to be loaded, in a cache that holds about 400.
async fn missed(ids: Vec<u64>) -> f64 {
    let (cache, mut missed) = (small_cache(), 0);
    for (index, id) in ids.iter().enumerate() {
        let was_loaded = loads(&cache, &id.to_string(), 100, ms(0)).await;
        missed += usize::from(was_loaded && index >= ids.len() / 2);
    }
    missed as f64 / (ids.len() / 2) as f64
}

#[tokio::test(start_paused = true)]
async fn old_favourites_make_way_where_only_the_newest_items_are_asked_for() {
    // Each item is asked for 20 times while it is among the latest 200, so one load in 20 is the least.
    let mut random = fastrand::Rng::with_seed(1);
    let missed = missed((0..40_000).map(|index| index / 20 + random.u64(..200)).collect()).await;
    assert!(missed < 0.06, "{missed}");
}

#[tokio::test(start_paused = true)]
async fn lasting_favourites_outlive_floods_of_keys_that_never_return() {
    let round = |round: u64| (0..200).chain((1..=1000).map(move |id| (round + 1) * 10_000 + id));
    let missed = missed((0..20).flat_map(round).collect()).await;
    let of_favourites = (missed * 1200.0 - 1000.0) / 200.0;
    assert!(of_favourites < 0.1, "{of_favourites}");
}

#[tokio::test(start_paused = true)]
async fn a_url_keeps_only_what_agrees_with_its_latest_vary() {
    let long: &str = format!("vary: {}", "x".repeat(1025)).leak();
    let lines =
        ["vary: accept-language", "vary: accept-language", "vary: accept", "", "vary: accept"];
    let shop = Shop::new(cache(), exact(30), move |call| async move {
        reply(200, lines.get(call.number - 1).unwrap_or(&long), "a")
    });
    let (top, mut entries) = ("/top".parse().unwrap(), Vec::new());
    for (number, language) in ["en", "de", "fr", "fr", "fr", "fr", "fr"].iter().enumerate() {
        if number > 2 {
            shop.cache.invalidate_uri(&top).await;
        }
        shop.ask(&format!("GET /top\naccept-language: {language}")).await;
        entries.push(shop.cache.stats().entries());
    }
    // A name that is too long to key by is never stored, which leaves a marker and a load each time.
    assert_eq!((entries, shop.calls()), (vec![1, 2, 1, 1, 1, 1, 1], 7));
    shop.ask("GET /top\naccept-language: fr").await;
    assert_eq!(shop.calls(), 8);
}

#[tokio::test(start_paused = true)]
async fn a_late_answer_that_cannot_be_shared_leaves_a_newer_entry_of_its_url_alone() {
    let shop = Shop::new(cache(), exact(30), |call| async move {
        sleep(ms(if call.number == 2 { 500 } else { 1 })).await;
        reply(200, ["vary: accept-language", "set-cookie: a=1", ""][call.number.min(3) - 1], "a")
    });
    shop.ask("GET /top\naccept-language: en").await;
    let late = shop.begin("GET /top\naccept-language: de").await;
    shop.ask("GET /top\naccept-language: fr").await;
    late.await.unwrap();
    shop.ask("GET /top\naccept-language: it").await;
    assert_eq!(shop.calls(), 3);
}

#[tokio::test(start_paused = true)]
async fn a_much_asked_for_variant_is_served_to_its_own_readers_alone() {
    let shop = Shop::new(cache(), exact(30), |call| async move {
        let language = call.request.headers["accept-language"].to_str().unwrap().to_owned();
        reply(200, "vary: accept-language", language)
    });
    for language in ["en", "en", "de", "en", "fr"].iter().cycle().take(3000) {
        let answer = shop.ask(&format!("GET /top\naccept-language: {language}")).await;
        assert_eq!(answer.text, *language);
    }
    assert_eq!(shop.calls(), 3);
}

#[tokio::test(start_paused = true)]
async fn expensive_entries_cannot_overfill_the_budget() {
    let cache = small_cache();
    for id in 0..300 {
        let (size, cost) = if id % 10 == 9 { (40_000, secs(9)) } else { (1000, ms(0)) };
        for _ in 0..2 {
            loads(&cache, &id.to_string(), size, cost).await;
        }
        assert!(cache.stats().bytes() <= 256 << 10, "after {id}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_entry_that_is_hit_often_answers_alike_and_counts_what_it_grows_by() {
    let headers = "x-a: 1\nx-a: 2\nx-empty: \ncache-status: inner; hit\ncontent-type: text/x";
    let shop =
        Shop::new(small_cache(), exact(30), move |_| async move { reply(200, headers, "a") });
    shop.top().await;
    let (first, bytes) = (shop.get("/top").await, shop.cache.stats().bytes());
    assert_eq!(Vec::from_iter(first.headers.get_all("x-a")), ["1", "2"]);
    assert_eq!(first.cache_status(), "inner; hit, cache-layer; hit");
    for _ in 0..600 {
        assert_eq!(shop.get("/top").await.headers, first.headers);
    }
    assert!(shop.cache.stats().bytes() > bytes + 500);

    for id in (0..300).cycle().take(300 * 10) {
        shop.get(&format!("/item/{id}")).await;
    }
    let stats = shop.cache.stats();
    assert!(stats.evictions() > 0 && stats.bytes() <= 256 << 10, "{stats:?}");
}

#[tokio::test(start_paused = true)]
async fn a_quiet_cache_lets_go_of_what_it_can_no_longer_serve() {
    // The seconds for which the entry is still there, and after which it is gone.
    let cases = [
        (exact(10), "", 60, 100),
        (exact(10), "vary: accept-language", 60, 130),
        (exact(10).stale_if_error(secs(600)), "", 660, 700),
        (exact(10), "etag: \"a\"", 3600, 3700),
    ];
    for (policy, headers, kept, gone) in cases {
        let shop = Shop::new(cache(), policy, move |_| async move { reply(200, headers, "a") });
        for _ in 0..2 {
            shop.top().await;
            sleep(secs(kept)).await;
            assert!(shop.cache.stats().entries() > 0, "{headers} at {kept} s");
            sleep(secs(gone - kept)).await;
            assert_eq!(shop.cache.stats().bytes(), 0, "{headers} at {gone} s");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_purged_entry_goes_too_and_a_live_one_stays() {
    let shop = Shop::versioned(Policy::ttl(secs(86_400)));
    shop.top().await;
    shop.get("/item/1").await;
    shop.cache.invalidate_uri(&"/item/1".parse().unwrap()).await;
    sleep(secs(31)).await;
    assert_eq!((shop.cache.stats().entries(), shop.top().await), (1, "v1".into()));
}
