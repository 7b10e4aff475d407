use axum::Extension;
use cache_layer::{Cache, Policy};
use cache_layer_tests::Logs;
use http::request::Parts;
use tokio::time::sleep;

use crate::shop::*;

fn user(request: &Parts) -> Option<String> {
    Some(request.headers.get("authorization")?.to_str().ok()?.into())
}

async fn assert_each_gets_their_own(shop: &Shop, header: &str) {
    for _ in 0..2 {
        let answers = shop.herd(20, |index| format!("GET /top\n{header}: u={index}")).await;
        for (index, answer) in answers.iter().enumerate() {
            assert_eq!(answer.text, format!("u={index}"), "{header}");
            assert!(answer.took <= 2 * QUERY, "they load in parallel");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_response_that_forbids_sharing_reaches_only_its_own_client() {
    for line in ["set-cookie: a=1", "cache-control: private", "cache-control: no-store", "vary: *"]
    {
        for policy in [exact(30), exact(30).public(), Policy::http()] {
            let shop = Shop::new(cache(), policy, move |call| async move {
                sleep(QUERY).await;
                reply(200, &format!("{line}\ncache-control: max-age=60"), call.header("x-user"))
            });
            assert_each_gets_their_own(&shop, "x-user").await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn credentials_bypass_with_one_warning_that_names_the_fix() {
    for header in ["authorization", "cookie", "x-api-key", "x-token"] {
        let logs = Logs::capture();
        let cache = Cache::builder().credential_header("x-token".parse().unwrap()).build().unwrap();
        let shop = Shop::new(cache, exact(30), move |call| async move { call.header(header) });
        assert_eq!(shop.top().await, "-");
        assert_each_gets_their_own(&shop, header).await;
        assert_eq!(shop.top().await, "-");
        assert_eq!((logs.count(".public()"), logs.count(".per_user(f)")), (1, 1));
    }
}

#[tokio::test(start_paused = true)]
async fn a_named_extension_is_a_credential() {
    #[derive(Clone)]
    struct User;
    for (policy, expected) in [(exact(30), ("true", 2)), (exact(30).public(), ("false", 1))] {
        let cache = Cache::builder().credential_extension::<User>().build().unwrap();
        let mut shop = Shop::slow_on(cache, policy, |call| {
            call.request.extensions.get::<User>().is_some().to_string()
        });
        shop.app = shop.app.layer(Extension(User));
        shop.top().await;
        assert_eq!((&*shop.top().await, shop.calls()), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn public_shares_and_hides_the_credentials_from_the_handler() {
    let shop = Shop::slow(exact(30).public(), |call| {
        reply(200, "vary: cookie", call.header("cookie") + &call.header("authorization"))
    });
    let answers = shop
        .herd(20, |index| format!("GET /top\ncookie: id={index}\nauthorization: {index}"))
        .await;
    assert!(answers.iter().all(|answer| answer.text == "--"));
    assert_eq!((shop.top().await, shop.calls()), ("--".into(), 1));
    assert_eq!(shop.ask("GET /top\ncookie: id=1\nif-match: *").await.text, "--");
}

#[tokio::test(start_paused = true)]
async fn per_user_keeps_users_apart_and_bypasses_for_nobody() {
    let shop = Shop::slow(exact(30).per_user(user), |call| {
        reply(200, "cache-control: public, max-age=9", call.header("authorization"))
    });
    assert_each_gets_their_own(&shop, "authorization").await;
    assert_eq!(shop.calls(), 20);
    assert_eq!(
        shop.ask("GET /top\nauthorization: u=1").await.header("cache-control"),
        "private, max-age=9"
    );
    assert_eq!(shop.get("/top").await.cache_status(), "cache-layer; fwd=bypass; detail=no-user");
}

#[tokio::test(start_paused = true)]
async fn a_failure_with_private_headers_reaches_waiters_as_its_bare_status() {
    let shop = Shop::slow(exact(30), |_| reply(503, "set-cookie: id=ann", "sorry, Ann"));
    let (first, waiter) = (shop.begin("GET /top").await, shop.get("/top").await);
    assert!(first.await.unwrap().is(503, "sorry, Ann"));
    assert!(waiter.is(503, "") && waiter.header("set-cookie").is_empty());
}

#[tokio::test(start_paused = true)]
async fn an_authorized_load_is_not_shared_and_does_not_scatter_the_anonymous() {
    let shop = Shop::slow(Policy::http(), |call| {
        reply(200, "cache-control: max-age=60", call.header("authorization"))
    });
    assert_each_gets_their_own(&shop, "authorization").await;
    let first = shop.begin("GET /top\nauthorization: ann").await;
    assert!(shop.herd_on_top(50).await.iter().all(|answer| answer.text == "-"));
    assert_eq!((&*first.await.unwrap().text, shop.calls()), ("ann", 42));
}

#[tokio::test(start_paused = true)]
async fn an_authorized_refresh_leaves_the_entry_alone() {
    let shop = Shop::slow(Policy::http(), |call| {
        reply(
            200,
            "cache-control: max-age=2, stale-while-revalidate=60",
            call.header("authorization"),
        )
    });
    shop.top().await;
    sleep(secs(3)).await;
    shop.ask("GET /top\nauthorization: ann").await;
    sleep(ms(500)).await;
    let answer = shop.get("/top").await;
    assert_eq!((&*answer.text, answer.took, shop.calls()), ("-", ms(0), 2));
}

/// An origin that turns a bad token away, and has a private page for a good one.
fn members_and_guests() -> Shop {
    Shop::slow(Policy::http(), |call| match &*call.header("authorization") {
        "-" => reply(200, "cache-control: max-age=2, stale-while-revalidate=60", "guest"),
        "expired" => reply(401, "", ""),
        member => reply(200, "cache-control: private", member.to_owned()),
    })
}

#[tokio::test(start_paused = true)]
async fn what_a_token_gets_neither_scatters_the_anonymous_nor_takes_their_entry() {
    for token in ["expired", "ann"] {
        let (shop, head) = (members_and_guests(), format!("GET /top\nauthorization: {token}"));
        shop.ask(&head).await;
        shop.begin(&head).await;
        assert!(shop.herd_on_top(50).await.iter().all(|answer| answer.text == "guest"));
        assert_eq!(shop.calls(), 3);
        sleep(secs(3)).await;
        shop.ask(&head).await;
        sleep(ms(500)).await;
        let answer = shop.get("/top").await;
        assert_eq!((&*answer.text, answer.took, shop.calls()), ("guest", ms(0), 4));
    }
}

#[tokio::test(start_paused = true)]
async fn authorized_requests_learn_not_to_wait_for_each_other() {
    let shop = members_and_guests();
    shop.ask("GET /top\nauthorization: ann").await;
    let answers = shop.herd(20, |index| format!("GET /top\nauthorization: {index}")).await;
    for (index, answer) in answers.iter().enumerate() {
        assert_eq!((&answer.text, answer.took), (&index.to_string(), QUERY));
    }
}

#[tokio::test(start_paused = true)]
async fn a_cdn_is_never_invited_to_share_what_is_keyed_by_more_than_the_url() {
    let public = || exact(30).public().advertise();
    let tenant = "x-tenant".parse().unwrap();
    for policy in [public().key_header(tenant), public().key_cookie("a"), public().key_by(|_| 1)] {
        let answer = Shop::versioned(policy).get("/top").await;
        assert_eq!(answer.header("cache-control"), "private, max-age=30");
    }
    let shop = Shop::slow(exact(30).per_user(user), |_| reply(200, "cache-control: max-age=9", ""));
    let bypassed = shop.ask("GET /top\nauthorization: ann\nif-match: *").await;
    assert_eq!(bypassed.header("cache-control"), "private, max-age=9");
}

#[test]
#[should_panic = "keyed by user"]
fn public_cannot_undo_per_user() {
    let _ = exact(30).per_user(user).public();
}

#[tokio::test(start_paused = true)]
async fn a_private_cache_stores_private_responses_under_their_credentials() {
    let shop = Shop::slow(Policy::http().client_cache(), |call| {
        reply(200, "cache-control: private, max-age=60", call.header("authorization"))
    });
    assert_each_gets_their_own(&shop, "authorization").await;
    assert_eq!(shop.calls(), 20);
}

#[test]
#[should_panic = "cannot refresh ahead"]
fn refreshing_ahead_is_refused_for_a_policy_keyed_by_user() {
    let _ = exact(30).refresh_ahead(secs(5)).per_user(user);
}

#[tokio::test(start_paused = true)]
async fn a_private_policy_on_a_server_leaks_neither_by_extension_nor_to_a_cdn() {
    #[derive(Clone)]
    struct User;
    let cache = Cache::builder().credential_extension::<User>().build().unwrap();
    let mut shop =
        Shop::slow_on(cache, exact(30).client_cache().advertise(), |call| call.version());
    assert_eq!(
        shop.ask("GET /top\ncookie: id=ann").await.header("cache-control"),
        "private, max-age=30"
    );
    shop.app = shop.app.layer(Extension(User));
    assert_eq!([shop.top().await, shop.top().await], ["v2", "v3"]);
}
