//! The breaker opens when the origin is failing, and not when some keys are.

use std::future::pending;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use cache_layer::{Cache, Policy};
use tokio::join;
use tokio::time::sleep;

use crate::shop::*;
use crate::traffic::{Traffic, seeded};

fn item(number: impl std::fmt::Display) -> String {
    format!("GET /item/{number}")
}

fn is_open(shop: &Shop) -> bool {
    shop.cache.stats().route("/item/{id}").unwrap().breaker_open()
}

/// A shop whose origin fails while the flag is up.
fn flaky(cache: Cache, policy: Policy) -> (Shop, Arc<AtomicBool>) {
    let down = Arc::new(AtomicBool::new(true));
    let flag = down.clone();
    let shop = Shop::new(cache, policy, move |_| {
        let status = if flag.load(SeqCst) { 500 } else { 200 };
        async move {
            sleep(ms(10)).await;
            reply(status, "", "")
        }
    });
    (shop, down)
}

/// A shop that fails for a URL or a cookie with "bad" in it.
fn picky(ttl: u64, status: u16) -> Shop {
    Shop::new(cache(), exact(ttl), move |call| async move {
        sleep(ms(5)).await;
        let is_bad = format!("{} {}", call.request.uri, call.header("cookie")).contains("bad");
        reply(if is_bad { status } else { 200 }, "", "")
    })
}

async fn one_by_one(shop: &Shop, numbers: std::ops::Range<usize>) {
    for number in numbers {
        shop.ask(&item(number)).await;
    }
}

#[tokio::test(start_paused = true)]
async fn one_clients_bad_urls_do_not_open_it() {
    for good_per_second in [1, 20] {
        let shop = picky(60, 500);
        let good = Traffic::of(good_per_second, 15).served(&shop.app, item);
        let bad = Traffic::of(300, 12).after(secs(3));
        let bad = bad.served(&shop.app, |n| item(format!("bad{n}")));
        assert_eq!(join!(good, bad).0, 100.0, "at {good_per_second} a second");
    }
}

#[tokio::test(start_paused = true)]
async fn a_route_that_serves_only_hits_proves_itself_with_a_popular_key() {
    let shop = picky(3600, 500);
    let popular = Traffic::of(50, 40).served(&shop.app, |n| item(n % 3));
    let bad = Traffic::of(50, 35).after(secs(5)).served(&shop.app, |n| item(format!("bad{n}")));
    let rare = async {
        let mut statuses = Vec::new();
        for number in 100..103 {
            sleep(secs(12)).await;
            statuses.push(shop.ask(&item(number)).await.status);
        }
        statuses
    };
    let (popular, _, rare) = join!(popular, bad, rare);
    assert_eq!((popular, rare), (100.0, vec![200; 3]));
}

#[tokio::test(start_paused = true)]
async fn one_users_429s_do_not_shut_out_the_others() {
    let shop = picky(60, 429);
    for _ in 0..100 {
        shop.ask("GET /top\ncookie: user=bad").await;
    }
    assert_eq!((shop.calls(), shop.ask("GET /top\ncookie: user=ada").await.status), (20, 200));
}

#[tokio::test(start_paused = true)]
async fn a_client_that_fails_before_anyone_has_succeeded_shuts_out_only_itself() {
    for header in ["cookie", "x-forwarded-for"] {
        let shop = picky(60, 500);
        for number in 0..100 {
            shop.ask(&format!("GET /item/bad{number}\n{header}: 1")).await;
        }
        assert_eq!((shop.calls(), shop.ask("GET /item/new").await.status), (20, 200), "{header}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_flood_that_cannot_be_told_apart_does_not_take_every_probe() {
    let shop = picky(60, 500);
    let bad = Traffic::of(40, 20).served(&shop.app, |n| item(format!("bad{n}")));
    let good = Traffic::of(10, 15).after(secs(5)).served(&shop.app, item);
    assert!(join!(bad, good).1 > 90.0);
}

#[tokio::test(start_paused = true)]
async fn a_broken_shard_leaves_the_rest_served() {
    let (shop, random) = (picky(1, 500), seeded());
    let shard = |n| if random() < 0.7 { format!("bad{n}") } else { format!("good{n}") };
    Traffic::of(10, 2).served(&shop.app, item).await;
    Traffic::of(300, 20).served(&shop.app, |n| item(shard(n % 500))).await;
    assert_eq!(shop.cache.stats().route("/item/{id}").unwrap().count("shed"), 0);
}

#[tokio::test(start_paused = true)]
async fn a_dead_origin_is_spared_from_a_cold_start_and_found_again() {
    let (shop, down) = flaky(cache(), exact(30));
    one_by_one(&shop, 0..300).await;
    let refused = shop.get("/item/new").await;
    assert_eq!((shop.calls(), refused.status, &*refused.header("retry-after")), (20, 503, "5"));
    assert_eq!(shop.get("/top").await.status, 500, "another route has its own breaker");

    down.store(false, SeqCst);
    sleep(secs(5)).await;
    let new = |number| item(number + 1000);
    assert_eq!(shop.herd(10, new).await.iter().filter(|answer| answer.status == 200).count(), 6);
    assert!(shop.herd(10, new).await.iter().all(|answer| answer.status == 200));
}

#[tokio::test(start_paused = true)]
async fn an_origin_that_dies_is_spared_and_stale_entries_are_served() {
    let (shop, down) = flaky(cache(), exact(1).stale_if_error(secs(600)));
    down.store(false, SeqCst);
    Traffic::of(100, 5).served(&shop.app, |n| item(n % 100)).await;
    down.store(true, SeqCst);
    let before = shop.calls();
    let known = Traffic::of(100, 20).served(&shop.app, |n| item(n % 100));
    let new = Traffic::of(100, 20).served(&shop.app, |n| item(n + 100));
    assert_eq!(join!(known, new), (100.0, 0.0));
    assert!(is_open(&shop) && shop.calls() - before < 100, "{}", shop.calls() - before);
}

#[tokio::test(start_paused = true)]
async fn a_key_that_has_worked_is_let_through_and_closes_it() {
    let (shop, down) = flaky(cache(), exact(1));
    down.store(false, SeqCst);
    shop.get("/item/known").await;
    down.store(true, SeqCst);
    sleep(secs(3)).await;
    one_by_one(&shop, 0..300).await;
    down.store(false, SeqCst);
    let mut statuses = Vec::new();
    for key in ["new", "known", "new"] {
        statuses.push(shop.ask(&item(key)).await.status);
    }
    assert_eq!(statuses, [503, 200, 200]);
}

#[tokio::test(start_paused = true)]
async fn it_shows_as_open_while_probes_fail_and_not_once_the_route_is_quiet() {
    let (shop, _) = flaky(cache(), exact(30));
    one_by_one(&shop, 0..20).await;
    for _ in 0..5 {
        sleep(secs(20)).await;
        assert!(is_open(&shop));
        shop.ask(&item(0)).await;
    }
    sleep(secs(31)).await;
    assert!(!is_open(&shop));
}

#[tokio::test(start_paused = true)]
async fn a_probe_whose_client_hangs_up_still_closes_it() {
    let (shop, down) = flaky(cache(), exact(30));
    one_by_one(&shop, 0..20).await;
    down.store(false, SeqCst);
    sleep(secs(5)).await;
    shop.begin("GET /item/a\ncookie: a=1").await.abort();
    sleep(ms(10)).await;
    assert!(!is_open(&shop));
}

#[tokio::test(start_paused = true)]
async fn a_probe_that_hangs_for_ever_does_not_keep_it_open() {
    let cache = Cache::builder().load_timeout(None).build().unwrap();
    let shop = Shop::new(cache, exact(30), async |call| match call.number {
        ..=20 => reply(500, "", ""),
        21 => pending().await,
        _ => reply(200, "", ""),
    });
    one_by_one(&shop, 0..20).await;
    sleep(secs(5)).await;
    let _hung = shop.begin("GET /item/0").await;
    sleep(secs(5)).await;
    assert_eq!(shop.get("/item/1").await.status, 200);
}

#[tokio::test(start_paused = true)]
async fn the_cache_and_each_policy_can_switch_it_off_or_tune_it() {
    let off = || Cache::builder().breaker(false).build().unwrap();
    for (cache, policy, calls) in [
        (off(), exact(30), 40),
        (cache(), exact(30).breaker(false), 40),
        (off(), exact(30).breaker(true), 20),
        (cache(), exact(30).breaker_window(4).breaker_cooldown(secs(60)), 4),
    ] {
        let (shop, _) = flaky(cache, policy);
        one_by_one(&shop, 0..40).await;
        assert_eq!(shop.calls(), calls);
        let wait = shop.get("/item/last").await.header("retry-after");
        assert_eq!(wait == "60", calls == 4);
    }
}
