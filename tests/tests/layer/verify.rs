//! Verification: what it finds, the cause that it names, and what it costs the origin.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;

use axum::Json;
use cache_layer::{Cache, CacheBuilder, MismatchCause, Mode, Policy, Verification};
use futures_util::FutureExt;
use serde_json::json;
use tokio::time::sleep;

use crate::shop::{Call, QUERY, Shop, exact, ms, reply, secs};

/// The two ways to compare.
fn comparing() -> [Cache; 2] {
    [Cache::builder().verify(1.0), Cache::builder().mode(Mode::Shadow)]
        .map(|it| it.build().unwrap())
}

/// A shop that answers with a row, which the test or a `PUT` of five seconds changes.
pub fn with_row(cache: Cache, policy: Policy) -> (Shop, Arc<AtomicU32>) {
    let row = Arc::<AtomicU32>::default();
    let read = row.clone();
    let shop = Shop::new(cache, policy, move |call| {
        let is_write = call.request.method == "PUT";
        let value = read.fetch_add(is_write.into(), SeqCst);
        sleep(if is_write { secs(5) } else { QUERY }).map(move |()| value.to_string())
    });
    (shop, row)
}

/// Sends each request once the comparisons of the one before have ended.
async fn in_turn(shop: &Shop, heads: &[&str]) {
    for head in heads {
        shop.ask(head).await;
        sleep(secs(15)).await;
    }
}

pub fn verdict(shop: &Shop) -> Verification {
    shop.cache.stats().routes()[0].verification().clone()
}

fn causes(shop: &Shop) -> Vec<(MismatchCause, Option<String>)> {
    shop.cache.mismatches().iter().map(|it| (it.cause(), it.header().map(String::from))).collect()
}

#[tokio::test(start_paused = true)]
async fn a_forgotten_purge_is_named_with_its_route_tags_and_age() {
    for cache in comparing() {
        let (shop, row) = with_row(cache, exact(300).tag_template("item:{id}"));
        in_turn(&shop, &["GET /item/7\nuser-agent: a", "GET /item/7\nuser-agent: b"]).await;
        assert_eq!((verdict(&shop).compared(), verdict(&shop).wrong()), (1, 0));
        row.store(1, SeqCst);
        in_turn(&shop, &["GET /item/7\nuser-agent: c"]).await;

        let [found] = &shop.cache.mismatches()[..] else { panic!("{:?}", causes(&shop)) };
        assert_eq!((found.cause(), found.route()), (MismatchCause::MissingPurge, "/item/{id}"));
        assert_eq!(Vec::from_iter(found.tags()), ["item:7"]);
        assert!((secs(30)..secs(32)).contains(&found.age()), "{found}");
        assert_eq!(found.was_served(), shop.cache.mode() == Mode::On);
        assert_eq!((verdict(&shop).compared(), verdict(&shop).wrong()), (2, 1));
    }
}

#[tokio::test(start_paused = true)]
async fn a_wrong_entry_is_purged_and_no_other() {
    let cache = Cache::builder().verify(1.0).build().unwrap();
    let (shop, row) =
        with_row(cache, exact(300).tag("all").key_header("x-tenant".parse().unwrap()));
    let (first, second) = ("GET /top\nx-tenant: a", "GET /top\nx-tenant: b");
    in_turn(&shop, &[first, second]).await;
    row.store(1, SeqCst);
    in_turn(&shop, &[first]).await;
    assert_eq!([shop.ask(first).await.text, shop.ask(second).await.text], ["1", "0"]);
}

#[tokio::test(start_paused = true)]
async fn a_leak_names_the_header_outside_the_key_and_never_its_value() {
    for header in ["x-tenant", "accept-language", "authorization", "cookie"] {
        // Whether the header is on the request that loads, on the one that hits, or on both.
        for values in [[Some("ann"), Some("bob")], [None, Some("bob")], [Some("ann"), None]] {
            for cache in comparing() {
                let is_credential = matches!(header, "authorization" | "cookie");
                if is_credential && values[1].is_none() && cache.mode() == Mode::On {
                    // The load went without it, so both got the guest's page.
                    continue;
                }
                let script = move |call: Call| async move { call.header(header) };
                let shop = Shop::new(cache, exact(300).public(), script);
                for (index, value) in values.into_iter().enumerate() {
                    let line = value.map(|value| format!("{header}: {value}")).unwrap_or_default();
                    in_turn(&shop, &[&format!("GET /top\nagent: {index}\n{line}")]).await;
                }
                let case = (header, values, shop.cache.mode());
                assert_eq!(causes(&shop), [(MismatchCause::Leak, Some(header.into()))], "{case:?}");
                let said = format!("{0} {0:?}", shop.cache.mismatches()[0]);
                assert!(!said.contains("ann") && !said.contains("bob"), "{said}");
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_key_that_takes_two_users_for_one_is_a_leak() {
    for cache in comparing() {
        let policy = exact(300).per_user(|_| Some("everyone"));
        let shop = Shop::slow_on(cache, policy, |call| call.header("authorization"));
        in_turn(&shop, &["GET /top\nauthorization: ann", "GET /top\nauthorization: bob"]).await;
        assert_eq!(causes(&shop), [(MismatchCause::Leak, Some("authorization".into()))]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_header_in_the_key_or_in_vary_is_no_leak_and_hides_no_missing_purge() {
    for cache in comparing() {
        let row = Arc::<AtomicU32>::default();
        let read = row.clone();
        let policy = exact(300).key_header("x-tenant".parse().unwrap());
        let shop = Shop::new(cache, policy, move |call| {
            let body = [call.header("x-tenant"), call.header("x-tongue"), format!("{read:?}")];
            async move { reply(200, "vary: x-tongue", body.concat()) }
        });
        let heads = ["a\nx-tongue: en", "a\nx-tongue: fr", "b\nx-tongue: fr"]
            .map(|rest| format!("GET /top\nx-tenant: {rest}"));
        for head in heads.iter().chain(&heads) {
            in_turn(&shop, &[head]).await;
        }
        assert_eq!((verdict(&shop).compared(), causes(&shop)), (3, vec![]));
        row.store(1, SeqCst);
        in_turn(&shop, &[&heads[0]]).await;
        assert_eq!(causes(&shop), [(MismatchCause::MissingPurge, None)]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_timestamp_is_noise_until_the_comparison_leaves_it_out() {
    let start = tokio::time::Instant::now();
    let page = move |_| async move { Json(json!({"rows": [{"at": start.elapsed().as_secs()}]})) };
    let noise = vec![(MismatchCause::Noise, None)];
    for (policy, expected) in [
        (exact(300), noise.clone()),
        (exact(300).compare_ignoring("other"), noise),
        (exact(300).compare_ignoring("at"), vec![]),
        (exact(300).compare_by(|body| body.starts_with(b"{")), vec![]),
    ] {
        for cache in comparing() {
            let shop = Shop::new(cache, policy.clone(), page);
            in_turn(&shop, &["GET /top"; 3]).await;
            assert_eq!(causes(&shop), expected);
            assert_eq!((verdict(&shop).compared(), verdict(&shop).wrong()), (2, 0));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_race_with_a_purge_or_a_slow_write_is_no_mismatch() {
    for cache in comparing() {
        let (shop, row) = with_row(cache, exact(300).tag("top"));
        for soft in [false, true] {
            in_turn(&shop, &["GET /top"]).await;
            row.fetch_add(1, SeqCst);
            shop.begin("GET /top").await;
            sleep(ms(900)).await;
            let purge = shop.cache.invalidate_tag("top");
            if soft {
                purge.soft().await
            } else {
                purge.await
            };
            sleep(secs(15)).await;
        }
        in_turn(&shop, &["GET /top"]).await;
        shop.begin("PUT /top").await;
        in_turn(&shop, &["GET /top"]).await;
        assert_eq!((causes(&shop), verdict(&shop).skipped()), (vec![], 3));
    }
}

#[tokio::test(start_paused = true)]
async fn a_stale_entry_or_a_failing_origin_is_no_mismatch() {
    for cache in comparing() {
        let (shop, row) = with_row(cache, exact(10).stale_while_revalidate(secs(60)));
        in_turn(&shop, &["GET /top"]).await;
        row.store(1, SeqCst);
        in_turn(&shop, &["GET /top"]).await;
        assert_eq!(verdict(&shop).compared(), 0);
    }
    for cache in comparing() {
        let script = |call: Call| reply(if call.number == 1 { 200 } else { 500 }, "", "");
        let shop = Shop::slow_on(cache, exact(600), script);
        in_turn(&shop, &["GET /top"; 25]).await;
        assert_eq!(verdict(&shop).compared(), 0);
        assert!(!shop.cache.stats().routes()[0].breaker_open());
    }
}

#[tokio::test(start_paused = true)]
async fn verification_takes_its_share_of_hits_within_its_limit_and_delays_none() {
    for (builder, expected) in [
        (Cache::builder(), 0..1),
        (Cache::builder().verify(0.05), 50..160),
        (Cache::builder().verify(1.0), 500..551),
        (Cache::builder().verify(1.0).verify_rate(2), 20..23),
    ] {
        let script = |_| sleep(ms(20));
        let shop = Shop::new(builder.build().unwrap(), exact(300), script);
        shop.top().await;
        for _ in 0..2000 {
            assert!(shop.get("/top").await.took.is_zero());
            sleep(ms(5)).await;
        }
        assert!(expected.contains(&(shop.calls() - 1)), "{} for {expected:?}", shop.calls());
        assert!(shop.peak() <= 8);
    }
}

#[tokio::test(start_paused = true)]
async fn verification_stands_back_while_calls_queue() {
    let cache = Cache::builder().verify(1.0).origin_limit(1).build().unwrap();
    let (shop, _) = with_row(cache, exact(300));
    shop.top().await;
    for id in 0..3 {
        shop.begin(&format!("GET /item/{id}")).await;
    }
    in_turn(&shop, &["GET /top"]).await;
    assert_eq!((shop.calls(), verdict(&shop).skipped()), (4, 1));
}

async fn complaint(cache: &Cache) -> Option<String> {
    let panic = AssertUnwindSafe(cache.assert_no_mismatch()).catch_unwind().await.err()?;
    Some(
        panic
            .downcast::<String>()
            .map_or_else(|it| it.downcast_ref::<&str>().unwrap().to_string(), |it| *it),
    )
}

#[tokio::test(start_paused = true)]
async fn the_test_helper_fails_a_test_with_the_explanation() {
    let strict = || Cache::builder().verify_every_hit().origin_limit(1).build().unwrap();
    let (shop, row) = with_row(strict(), exact(300).tag("top"));
    shop.top().await;
    shop.ask("PUT /top").await;
    assert_eq!([shop.top().await, shop.top().await], ["1", "1"]);
    assert_eq!(complaint(&shop.cache).await, None);
    row.store(2, SeqCst);
    shop.top().await;
    // A later purge does not excuse the answer that has been given.
    shop.cache.invalidate_tag("top").await;
    let said = complaint(&shop.cache).await.unwrap();
    assert!(said.contains("a missing purge on /top") && said.contains("tagged `top`"), "{said}");

    let shop = Shop::slow_on(strict(), exact(300).public(), |call| call.header("x-user"));
    shop.ask("GET /top\nx-user: ann").await;
    shop.ask("GET /top\nx-user: bob").await;
    let said = complaint(&shop.cache).await.unwrap();
    assert!(said.contains("a leak on /top") && said.contains("`x-user`"), "{said}");

    let unverified = CacheBuilder::default().build().unwrap();
    assert!(complaint(&unverified).await.unwrap().contains("compared nothing"));
}

#[test]
fn a_share_or_a_limit_out_of_range_is_refused() {
    let builder = Cache::builder;
    for bad in [builder().verify(1.5), builder().verify(f64::NAN), builder().verify_rate(0)] {
        assert!(bad.build().unwrap_err().to_string().contains("verify"));
    }
    let file = "['/top']\nttl = '1s'\nverify = 2".parse::<cache_layer::Policies>();
    assert!(file.unwrap_err().to_string().contains("from 0 to 1"));
}
