//! A 4xx may be about the one request that got it.

use axum::response::Response;
use cache_layer::Policy;
use tokio::time::sleep;

use crate::shop::*;

const STATUSES: [u16; 14] = [400, 401, 403, 405, 406, 412, 413, 414, 416, 422, 429, 431, 451, 499];
const LIFETIME: &str = "cache-control: max-age=10, stale-while-revalidate=300";

/// Answers with the status that `x-odd` names, and with the `Cache-Control` in `x-control`.
fn picky(call: Call) -> Response {
    match call.header("x-odd").parse() {
        Ok(status) => {
            reply(status, &format!("etag: \"a\"\ncache-control: {}", call.header("x-control")), "")
        }
        Err(_) if call.header("x-varies") == "-" => reply(200, LIFETIME, "page"),
        Err(_) => reply(200, &format!("{LIFETIME}\nvary: x-varies"), "page"),
    }
}

fn policies() -> [Policy; 2] {
    [exact(10).stale_while_revalidate(secs(300)).public(), Policy::http().early_refresh(false)]
}

#[tokio::test(start_paused = true)]
async fn a_rejected_refresh_leaves_the_stale_entry_in_place() {
    for policy in policies() {
        for status in STATUSES {
            for control in ["", "no-store", "max-age=60"] {
                let shop = Shop::slow(policy.clone(), picky);
                shop.top().await;
                sleep(secs(11)).await;
                shop.ask(&format!("GET /top\nx-odd: {status}\nx-control: {control}")).await;
                sleep(ms(500)).await;
                let answers = shop.herd_on_top(20).await;
                let is_served = |answer: &Answer| answer.is(200, "page") && answer.took.is_zero();
                assert!(answers.iter().all(is_served), "{status} {control}");
                // One more asks without the odd header, unless the origin has asked for a pause.
                assert_eq!(shop.calls(), if status == 429 { 2 } else { 3 });
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn those_who_waited_for_a_rejected_request_share_the_next_load() {
    for policy in policies() {
        for status in STATUSES {
            let shop = Shop::slow(policy.clone(), picky);
            let odd = format!("GET /top\nx-odd: {status}");
            shop.ask(&odd).await;
            let first = shop.begin(&odd).await;
            assert!(shop.herd_on_top(20).await.iter().all(|answer| answer.is(200, "page")));
            assert_eq!((first.await.unwrap().status, shop.calls()), (status, 3));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn one_bad_token_does_not_scatter_those_with_good_ones() {
    let shop = Shop::slow(Policy::http(), |call| match &*call.header("authorization") {
        "expired" => reply(401, "", ""),
        _ => reply(200, "cache-control: public, max-age=10", "page"),
    });
    shop.begin("GET /top\nauthorization: expired").await;
    let answers = shop.herd(20, |index| format!("GET /top\nauthorization: {index}")).await;
    assert!(answers.iter().all(|answer| answer.is(200, "page")));
    assert_eq!(shop.calls(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_rejection_of_one_variant_leaves_the_others_in_place() {
    let shop = Shop::slow(Policy::http(), picky);
    shop.ask("GET /top\nx-varies: a").await;
    shop.ask("GET /top\nx-varies: b\nx-odd: 400\nx-control: max-age=60").await;
    assert!(shop.ask("GET /top\nx-varies: a").await.is(200, "page"));
    assert_eq!(shop.calls(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_rejection_with_a_lifetime_is_stored_where_it_displaces_nothing_of_use() {
    let shop = Shop::slow(Policy::http().early_refresh(false), picky);
    let odd = "GET /top\nx-odd: 403\nx-control: max-age=60, stale-if-error=60";
    shop.top().await;
    sleep(secs(311)).await;
    for calls in [2, 3] {
        shop.ask(odd).await;
        assert_eq!((shop.ask(odd).await.status, shop.calls()), (403, calls));
        sleep(secs(61)).await;
    }
}

#[tokio::test(start_paused = true)]
async fn an_origin_that_says_429_to_everyone_is_asked_twice_for_a_herd() {
    let shop = Shop::slow(exact(10), |_| reply(429, "", ""));
    assert!(shop.herd_on_top(20).await.iter().all(|answer| answer.status == 429));
    assert_eq!(shop.calls(), 2);
}

#[tokio::test(start_paused = true)]
async fn where_everyone_is_rejected_each_gets_their_own_answer() {
    let shop = Shop::slow(exact(10), |call| reply(403, "", call.header("x-name")));
    let answers = shop.herd(20, |index| format!("GET /top\nx-name: {index}")).await;
    for (index, answer) in answers.iter().enumerate() {
        assert!(answer.is(403, &index.to_string()) && answer.took <= 5 * QUERY, "{answer:?}");
    }
}
