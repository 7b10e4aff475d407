use cache_layer::{Cache, Policy, Reach};
use tokio::time::sleep;

use crate::shop::*;

#[tokio::test(start_paused = true)]
async fn a_hard_purge_hits_its_tag_and_nothing_else() {
    let shop = Shop::versioned(exact(30).tag_template("item:{id}"));
    shop.herd(2, |index| format!("GET /item/{index}")).await;
    assert_eq!(shop.cache.invalidate_tag("item:0").await, Reach::Everywhere);
    assert_eq!([shop.get("/item/0").await.text, shop.get("/item/1").await.text], ["v3", "v2"]);
    shop.cache.invalidate_all().await;
    assert_eq!([shop.get("/item/0").await.text, shop.get("/item/1").await.text], ["v4", "v5"]);
}

#[tokio::test(start_paused = true)]
async fn a_hard_purge_beats_a_load_in_flight_even_for_a_tag_learnt_from_the_response() {
    let shop = Shop::slow(exact(30), |call| reply(200, "cache-groups: \"top\"", call.version()));
    let first = shop.begin("GET /top").await;
    shop.cache.invalidate_tag("another").await;
    let before = shop.begin("GET /top").await;
    shop.cache.invalidate_tag("top").await;
    assert!(shop.herd_on_top(20).await.iter().all(|answer| answer.text == "v2"));
    assert_eq!([first.await.unwrap().text, before.await.unwrap().text], ["v1", "v1"]);
    assert_eq!((shop.top().await, shop.calls(), shop.peak()), ("v2".into(), 2, 1));
}

#[tokio::test(start_paused = true)]
async fn purges_faster_than_loads_starve_nobody() {
    let shop = Shop::versioned(exact(30).tag("top"));
    let mut requests = Vec::new();
    for _ in 0..100 {
        shop.cache.invalidate_tag("top").await;
        requests.push((shop.calls(), shop.begin("GET /top").await));
        sleep(ms(50)).await;
    }
    for (calls_before, request) in requests {
        let answer = request.await.unwrap();
        assert!(
            answer.took <= 2 * QUERY && answer.text[1..].parse::<usize>().unwrap() > calls_before
        );
    }
    assert_eq!(shop.peak(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_purged_entry_is_no_fallback() {
    let policy = exact(30).stale_while_revalidate(secs(60)).stale_if_error(secs(60));
    let shop = Shop::slow(policy, |call| reply(if call.number == 1 { 200 } else { 500 }, "", ""));
    shop.top().await;
    shop.cache.invalidate_all().await;
    assert_eq!(shop.get("/top").await.status, 500);
}

#[tokio::test(start_paused = true)]
async fn a_soft_purge_refreshes_behind_at_most_once_a_second() {
    let shop = Shop::versioned(exact(600).tag("top"));
    shop.top().await;
    for _ in 0..500 {
        shop.cache.invalidate_tag("top").soft().await;
        assert_eq!(shop.get("/top").await.took, ms(0));
        sleep(ms(10)).await;
    }
    assert_eq!(shop.calls(), 4);
}

#[tokio::test(start_paused = true)]
async fn a_load_that_is_soft_purged_meanwhile_is_stored_and_due() {
    let shop = Shop::versioned(exact(600));
    let first = shop.begin("GET /top").await;
    shop.cache.invalidate_all().soft().await;
    assert_eq!([shop.top().await, first.await.unwrap().text], ["v1", "v1"]);
    sleep(secs(1)).await;
    assert_eq!(shop.top().await, "v1");
    sleep(secs(5)).await;
    assert_eq!((shop.top().await, shop.calls()), ("v2".into(), 2));
}

#[tokio::test(start_paused = true)]
async fn a_uri_is_purged_in_every_variant_on_one_host_or_on_all() {
    let shop = Shop::slow(exact(30), |call| reply(200, "vary: x-a", call.version()));
    let heads = [
        "GET /top?a=1&b=2\nx-a: 1",
        "GET /top?a=1&b=2\nx-a: 2",
        "GET /top?a=1&b=2\nhost: other.test",
        "GET /top",
    ];
    let loads = async || {
        let before = shop.calls();
        shop.herd(4, |index| heads[index].into()).await;
        shop.calls() - before
    };
    assert_eq!(loads().await, 4);
    shop.cache.invalidate_uri(&"https://SHOP.test:443/top?b=2&a=1".parse().unwrap()).await;
    assert_eq!(loads().await, 2);
    shop.cache.invalidate_uri(&"/top?a=1&b=2".parse().unwrap()).await;
    assert_eq!(loads().await, 3);
}

#[tokio::test(start_paused = true)]
async fn a_write_purges_what_its_response_says_on_its_own_host() {
    let cases = [
        ("POST /item/1", 204, "", true),
        ("DELETE /item/1", 303, "", true),
        ("POST /item/1", 422, "", false),
        ("OPTIONS /item/1", 204, "", false),
        ("POST /item/1\nhost: other.test", 204, "", false),
        ("POST /top", 201, "location: /item/1#reviews", true),
        ("PUT /item/2", 200, "content-location: ../item/./1", true),
        ("POST /top", 201, "location: http://shop.test/item/1", true),
        ("POST /top\nhost: other.test", 201, "location: http://shop.test/item/1", false),
        ("POST /top", 204, "cache-group-invalidation: \"other\", \"items\"", true),
        ("POST /top\nhost: other.test", 204, "cache-group-invalidation: \"items\"", false),
        ("GET /top", 200, "cache-group-invalidation: \"items\"", false),
    ];
    for (write, status, lines, purges) in cases {
        let shop = Shop::new(cache(), exact(30), move |call| async move {
            if call.number == 2 {
                reply(status, lines, "")
            } else {
                reply(200, "cache-groups: \"items\"", call.version())
            }
        });
        shop.get("/item/1").await;
        shop.ask(write).await;
        assert_eq!(
            shop.get("/item/1").await.text,
            if purges { "v3" } else { "v1" },
            "{write} {lines}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_purge_is_not_forgotten_when_the_ledger_overflows() {
    let shop = Shop::versioned(exact(600).tag_template("item:{id}"));
    shop.herd(2, |index| format!("GET /item/{index}")).await;
    shop.cache.invalidate_tag("item:0").await;
    for round in 0..2 {
        shop.cache.invalidate_tags((0..51_000).map(|index| format!("{round}:{index}"))).await;
        assert_eq!(shop.get("/item/1").await.text, "v2", "an entry in use stays");
    }
    assert_eq!(shop.get("/item/0").await.text, "v3");
}

#[tokio::test(start_paused = true)]
async fn with_a_replica_one_second_behind_the_new_value_is_served_three_seconds_after_a_purge() {
    for (lag, expected) in [(2, "new"), (0, "old")] {
        let caught_up = tokio::time::Instant::now() + secs(1);
        let cache = Cache::builder().replica_lag(secs(lag)).build().unwrap();
        let policy = Policy::ttl(secs(300)).stale_while_revalidate(secs(300)).tag("top");
        let shop = Shop::new(cache, policy, move |_| async move {
            if tokio::time::Instant::now() < caught_up { "old" } else { "new" }
        });
        shop.cache.invalidate_tag("top").await;
        assert_eq!(shop.top().await, "old");
        sleep(secs(3)).await;
        assert_eq!(shop.top().await, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_write_whose_client_hangs_up_still_purges_its_url() {
    let shop = Shop::versioned(exact(30));
    shop.top().await;
    shop.begin("PUT /top").await.abort();
    sleep(ms(1)).await;
    assert_eq!(shop.top().await, "v3");
}
