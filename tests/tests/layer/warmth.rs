//! Refreshing ahead, pinned entries, warm-up and known ids.

use std::num::NonZeroU32;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use cache_layer::{Cache, Policy};
use cache_layer_tests::Logs;
use tokio::time::{Instant, sleep};

use crate::shop::*;

#[tokio::test(start_paused = true)]
async fn a_key_asked_for_now_and_then_never_misses_and_an_abandoned_one_lapses() {
    for policy in [exact(30).refresh_ahead(secs(6)), exact(30).refresh_ahead_auto()] {
        let shop = Shop::versioned(policy);
        shop.top().await;
        for _ in 0..43 {
            sleep(secs(7)).await;
            assert_eq!(shop.get("/top").await.cache_status(), "cache-layer; hit");
        }
        let calls = shop.calls();
        assert!((11..=14).contains(&calls), "{calls} calls");
        sleep(secs(3600)).await;
        assert!(shop.calls() <= calls + 1);
    }
}

#[tokio::test(start_paused = true)]
async fn the_refresh_needs_no_request_and_replays_the_path_but_no_credential() {
    let shop = Shop::versioned(exact(300).refresh_ahead(secs(60)).public());
    for _ in 0..2 {
        shop.ask("GET /item/7?a=1\ncookie: id=ann\naccept: text/plain").await;
    }
    sleep(secs(239)).await;
    assert_eq!(shop.calls(), 1);
    sleep(secs(2)).await;
    let call = shop.call(2);
    assert_eq!(
        [call.request.uri.to_string(), call.header("accept"), call.header("cookie")],
        ["/item/7?a=1", "text/plain", "-"]
    );
}

#[tokio::test(start_paused = true)]
async fn an_authorized_request_is_never_kept_for_replay() {
    let shop = Shop::slow(Policy::http().refresh_ahead(secs(60)), |_| {
        reply(200, "cache-control: public, max-age=300", "")
    });
    for _ in 0..2 {
        shop.ask("GET /top\nauthorization: ann").await;
    }
    sleep(secs(600)).await;
    assert_eq!(shop.calls(), 1);
}

#[tokio::test(start_paused = true)]
async fn the_kept_request_counts_against_the_budget() {
    let mut bytes = Vec::new();
    for policy in [exact(300), exact(300).refresh_ahead(secs(60))] {
        let shop = Shop::versioned(policy);
        shop.ask(&format!("GET /top\nreferer: {}", "x".repeat(10_000))).await;
        bytes.push(shop.cache.stats().bytes());
    }
    assert!(bytes[1] > bytes[0] + 10_000, "{bytes:?}");
}

#[tokio::test(start_paused = true)]
async fn a_pinned_entry_outlives_time_and_pressure_and_is_replaced_with_no_gap() {
    let cache = Cache::builder().memory(256 << 10).build().unwrap();
    let pinned = Shop::slow_on(cache.clone(), Policy::pinned().tag("top"), |call| {
        reply(200, "vary: accept", call.version())
    });
    let crowd = Shop::new(cache.clone(), exact(30), async |_| vec![0; 2048]);
    pinned.top().await;
    for index in 0..3000 {
        crowd.get(&format!("/item/{}", index / 3)).await;
    }
    sleep(secs(2 * 3600)).await;
    cache.invalidate_tag("top").soft().await;
    assert_eq!((pinned.top().await, pinned.calls()), ("v1".into(), 1));
    sleep(secs(1)).await;
    assert_eq!(pinned.top().await, "v2");
}

#[tokio::test(start_paused = true)]
async fn pinned_entries_cannot_outgrow_the_budget() {
    let shop = Shop::new(
        Cache::builder().memory(256 << 10).build().unwrap(),
        Policy::pinned(),
        async |_| vec![0; 2048],
    );
    for index in 0..1000 {
        shop.get(&format!("/item/{index}")).await;
    }
    assert!(shop.cache.stats().bytes() <= 256 << 10);
    assert_eq!(shop.get("/item/0").await.cache_status(), "cache-layer; hit");
}

#[tokio::test(start_paused = true)]
async fn nor_can_they_crowd_out_the_rest_by_growing_with_their_hits() {
    let cache = Cache::builder().memory(256 << 10).build().unwrap();
    let lines: &str = Vec::from_iter((0..40).map(|n| format!("x-{n}: a"))).join("\n").leak();
    let pinned =
        Shop::new(cache.clone(), Policy::pinned(), move |_| async move { reply(200, lines, "") });
    for index in (0..70).cycle().take(70 * 10) {
        pinned.get(&format!("/item/{index}")).await;
    }
    assert!(cache.stats().bytes() <= 256 << 10);
}

#[tokio::test(start_paused = true)]
async fn a_warm_up_loads_its_urls_in_order_at_its_rate_and_then_is_ready() {
    let shop = Shop::versioned(exact(600));
    let urls = (0..10).map(|index| format!("/item/{index}").parse().unwrap());
    let began = Instant::now();
    let warm_up = shop
        .cache
        .warm_up(shop.app.clone(), "shop.test")
        .urls(urls)
        .rate(NonZeroU32::new(5).unwrap())
        .start();
    sleep(secs(1)).await;
    assert_eq!((warm_up.is_ready(), warm_up.progress()), (false, (4, 10)));
    warm_up.ready().await;
    assert_eq!((began.elapsed(), warm_up.progress()), (ms(1800) + QUERY, (10, 10)));
    let hit = shop.get("/item/9").await;
    assert_eq!((&*hit.text, hit.took), ("v10", ms(0)));
}

#[tokio::test(start_paused = true)]
async fn a_hundred_thousand_absent_ids_cause_few_loads_and_spare_the_hot_set() {
    let cache = Cache::builder().memory(2 << 20).build().unwrap();
    let known = cache.known_ids("items", 1000, async || Ok::<_, String>(0..1000));
    let shop = Shop::new(cache, exact(600).only_known(&known, "{id}"), async |_| ());
    known.ready().await;
    shop.herd(1000, |index| format!("GET /item/{index}")).await;
    let mut refused = 0;
    for id in 1000..101_000 {
        refused += usize::from(shop.get(&format!("/item/{id}")).await.status == 404);
    }
    assert!(refused >= 99_000 && shop.calls() == 101_000 - refused, "{refused} refused");
    let calls = shop.calls();
    shop.herd(1000, |index| format!("GET /item/{index}")).await;
    assert_eq!(shop.calls(), calls);
}

#[tokio::test(start_paused = true)]
async fn a_filter_admits_everything_until_it_is_filled_and_keeps_what_was_added_meanwhile() {
    let (cache, attempts) = (cache(), Arc::new(AtomicUsize::new(0)));
    let known = cache.known_ids("items", 1000, async move || {
        if attempts.fetch_add(1, SeqCst) == 0 { Err("down") } else { Ok([1]) }
    });
    let shop = Shop::slow_on(cache, exact(600).only_known(&known, "{id}"), |call| {
        reply(if call.number == 1 { 404 } else { 200 }, "", "")
    });
    assert_eq!((shop.get("/item/2").await.status, shop.calls()), (404, 1));
    known.add(2).await;
    assert_eq!(shop.get("/item/2").await.status, 200, "adding purges the cached 404");
    known.ready().await;
    assert_eq!(
        [known.may_exist(1).await, known.may_exist(2).await, known.may_exist(3).await],
        [true, true, false]
    );
}

#[tokio::test(start_paused = true)]
async fn a_misspelt_parameter_is_logged_once_and_refuses_nobody() {
    let (cache, logs) = (cache(), Logs::capture());
    let known = cache.known_ids("items", 1000, async || Ok::<_, &str>([1, 2]));
    let policy = exact(600).only_known(&known, "{di}").tag_template("item:{idd}");
    let shop = Shop::new(cache, policy, async |_| ());
    known.ready().await;
    assert_eq!([shop.get("/item/1").await.status, shop.get("/item/2").await.status], [200; 2]);
    assert_eq!([logs.count("parameter `di`"), logs.count("parameter `idd`")], [1, 1]);
}

#[tokio::test(start_paused = true)]
async fn a_scan_of_one_off_urls_does_not_push_hot_entries_out() {
    let shop =
        Shop::new(Cache::builder().memory(1 << 20).build().unwrap(), exact(600), async |_| {
            vec![0; 2048]
        });
    let hot_loads = async || {
        let before = shop.calls();
        shop.herd(200, |index| format!("GET /item/hot-{index}")).await;
        shop.calls() - before
    };
    assert_eq!([hot_loads().await, hot_loads().await], [200, 0]);
    for index in 0..5000 {
        shop.get(&format!("/item/{index}")).await;
    }
    assert_eq!(hot_loads().await, 0);
}

#[test]
fn threads_that_pin_and_evict_at_once_do_not_deadlock() {
    let (cache, (done, finished)) =
        (Cache::builder().memory(64 << 10).build().unwrap(), std::sync::mpsc::channel());
    for (thread, policy) in
        [Policy::pinned(), Policy::pinned(), exact(30), exact(30)].into_iter().enumerate()
    {
        let (cache, done) = (cache.clone(), done.clone());
        std::thread::spawn(move || {
            tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap().block_on(
                async {
                    for index in 0..5000 {
                        cache.set(format!("{thread}:{index}"), &policy, index).await;
                    }
                },
            );
            done.send(()).unwrap();
        });
    }
    assert!((0..4).all(|_| finished.recv_timeout(secs(120)).is_ok()));
}
