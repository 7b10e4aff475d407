//! A tag that cannot be filled never lets an entry escape its purge unnoticed.

use std::collections::HashMap;
use std::convert::Infallible;

use axum::{Extension, Router, routing::put};
use cache_layer::{Cache, Policy, invalidates};
use cache_layer_tests::Logs;

use crate::shop::{QUERY, Shop, ask, cache, exact};

async fn get_or(cache: &Cache, policy: &Policy, loaded: u32) -> u32 {
    let loader = move || async move {
        tokio::time::sleep(QUERY).await;
        Ok::<_, Infallible>(loaded)
    };
    cache.get_or_load("value", policy, loader).await.unwrap()
}

async fn get_many_or(cache: &Cache, policy: &Policy, loaded: u32) -> u32 {
    let loader = move |_| async move { Ok::<_, Infallible>(HashMap::from([(1, loaded)])) };
    cache.get_or_load_many("values", [1], policy, loader).await.unwrap()[&1]
}

#[tokio::test(start_paused = true)]
async fn braces_that_cannot_be_filled_stay_text_and_are_logged() {
    let (policy, logs) = (exact(60).tag("{shard}").tag("}{"), Logs::capture());
    let shop = Shop::versioned(policy.clone());
    assert_eq!([shop.top().await, shop.top().await], ["v1", "v1"]);
    assert_eq!(
        [get_or(&shop.cache, &policy, 1).await, get_or(&shop.cache, &policy, 2).await],
        [1, 1]
    );
    shop.cache.invalidate_tag("{shard}").await;
    assert_eq!((&*shop.top().await, get_or(&shop.cache, &policy, 3).await), ("v2", 3));
    assert_eq!(logs.count("plain text"), 1, "for the value, which has no parameters to tell by");
}

#[tokio::test(start_paused = true)]
async fn a_response_whose_tag_is_misspelt_is_not_stored() {
    let policy = exact(60).tag_template("item:{id}").tag_template("stock:{idd}");
    let (shop, logs) = (Shop::versioned(policy), Logs::capture());
    for version in ["v1", "v2"] {
        let answer = shop.get("/item/7").await;
        assert!(answer.is(200, version) && answer.cache_status().ends_with("missing-parameter"));
    }
    assert_eq!(logs.count("not stored, since the path has no parameter `idd`"), 1);
}

#[tokio::test(start_paused = true)]
async fn an_optional_parameter_is_empty_when_absent() {
    let (shop, logs) = (Shop::versioned(exact(60).tag_template("lang:{lang?}")), Logs::capture());
    let both = async || [shop.top().await, shop.get("/top?lang=de").await.text];
    assert_eq!(both().await, ["v1", "v2"]);
    shop.cache.invalidate_tag("lang:de").await;
    assert_eq!(both().await, ["v1", "v3"]);
    shop.cache.invalidate_tag("lang:").await;
    assert_eq!(both().await, ["v4", "v3"]);
    assert_eq!(logs.lines(), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn no_request_makes_a_parameter_optional() {
    let shop = Shop::versioned(exact(60).tag_template("item:{id}"));
    shop.get("/item/7").await;
    assert_eq!([shop.top().await, shop.top().await], ["v2", "v3"]);
    shop.get("/top?id=7").await;
    assert_eq!([shop.top().await, shop.top().await], ["v5", "v6"]);
}

#[tokio::test(start_paused = true)]
async fn a_purge_whose_tag_is_misspelt_is_logged_and_takes_the_paths_parameter() {
    #[invalidates(tags("item:{idd}", "lang:{lang?}"))]
    async fn write() {}
    let (cache, policy, logs) = (cache(), exact(60).tag("item:7"), Logs::capture());
    let app = Router::new().route("/{id}", put(write)).layer(Extension(cache.clone()));
    get_or(&cache, &policy, 1).await;
    for (request, expected) in [("PUT /8", 1), ("PUT /7", 2)] {
        assert_eq!(ask(&app, request).await.status, 200);
        assert_eq!(get_or(&cache, &policy, 2).await, expected);
    }
    assert_eq!((logs.count("no parameter `idd`"), logs.lines().len()), (1, 1));
}

#[tokio::test(start_paused = true)]
async fn a_value_whose_policy_needs_a_request_is_not_stored() {
    let policies = [
        exact(60).tag_template("item:{id}"),
        exact(60).per_user(|_| Some("ann")),
        exact(60).key_by(|_| "a"),
        exact(60).key_cookie("a"),
    ];
    for policy in policies.map(|policy| policy.stale_while_revalidate(QUERY * 100)) {
        let (cache, logs) = (cache(), Logs::capture());
        cache.set("value", &policy, 0_u32).await;
        for loaded in [1, 2] {
            assert_eq!(get_or(&cache, &policy, loaded).await, loaded);
            assert_eq!(get_many_or(&cache, &policy, loaded).await, loaded);
        }
        assert_eq!(logs.count("is not cached"), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn users_do_not_wait_for_each_others_value() {
    let (cache, policy) = (cache(), exact(60).per_user(|_| Some("ann")));
    assert_eq!(tokio::join!(get_or(&cache, &policy, 1), get_or(&cache, &policy, 2)), (1, 2));
}

#[tokio::test(start_paused = true)]
async fn a_value_gets_the_tag_of_a_template_that_needs_no_parameter() {
    let (cache, policy) = (cache(), exact(60).tag_template("items"));
    assert_eq!([get_or(&cache, &policy, 1).await, get_or(&cache, &policy, 2).await], [1, 1]);
    cache.invalidate_tag("items").await;
    assert_eq!(get_or(&cache, &policy, 3).await, 3);
}
