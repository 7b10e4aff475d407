//! A value passes its tags and its remaining lifetime up to what is built from it.

use std::collections::HashMap;
use std::convert::Infallible;

use axum::response::IntoResponse;
use axum::{Extension, Router, routing};
use cache_layer::{Cache, Caching, Policy, cached, in_current_load};
use http::{HeaderMap, StatusCode};

use crate::client::{cache, get, seconds, wait};
use crate::origin::Origin;

fn exact(ttl: u64) -> Policy {
    Policy::ttl(seconds(ttl)).early_refresh(false)
}

/// A value that is the number of the call that loaded it.
#[derive(Clone)]
struct Price {
    cache: Cache,
    policy: Policy,
    origin: Origin,
}

impl Price {
    fn new(policy: Policy) -> Self {
        Self { cache: cache(), policy: policy.tag("prices"), origin: Origin::default() }
    }

    async fn read(self) -> String {
        let loader = move || async move { Ok::<_, Infallible>(self.origin.call().await) };
        self.cache.get_or_load("price", &self.policy, loader).await.unwrap().to_string()
    }

    fn page(&self, policy: Policy) -> Router {
        self.page_of(policy, Self::read)
    }

    fn page_of<F>(
        &self,
        policy: Policy,
        handler: impl Fn(Self) -> F + Copy + Send + Sync + 'static,
    ) -> Router
    where
        F: Future<Output: IntoResponse> + Send + 'static,
    {
        let price = self.clone();
        Router::new()
            .route("/", routing::get(move || handler(price)))
            .layer(self.cache.layer(policy))
    }
}

#[tokio::test(start_paused = true)]
async fn purging_or_setting_a_value_purges_the_page_even_if_it_was_a_hit() {
    let price = Price::new(exact(3600));
    let (app, cache) = (price.page(exact(3600)), &price.cache);
    price.clone().read().await;
    get(&app, "/").await.is("1", "stored");
    get(&app, "/").await.is("1", "hit");
    cache.invalidate_key("price").await;
    get(&app, "/").await.is("2", "stored");
    cache.invalidate_tag("prices").await;
    get(&app, "/").await.is("3", "stored");
    cache.invalidate_key("another").await;
    get(&app, "/").await.is("3", "hit");
    cache.set("price", &price.policy, 9_usize).await;
    get(&app, "/").await.is("9", "stored");
}

#[tokio::test(start_paused = true)]
async fn tags_rise_through_every_level_and_into_the_attribute() {
    #[cached(ttl = "1h")]
    async fn total(#[unkeyed] Extension(price): Extension<Price>) -> String {
        let cache = price.cache.clone();
        let loader = move || async move { Ok::<_, Infallible>(price.read().await) };
        cache.get_or_load("total", &exact(3600), loader).await.unwrap()
    }
    let price = Price::new(exact(3600));
    let app = Router::new().route("/", routing::get(total)).layer(Extension(price.clone()));
    let app = app.layer(Extension(price.cache.clone()));
    get(&app, "/").await.is("1", "stored");
    price.cache.invalidate_key("price").await;
    get(&app, "/").await.is("2", "stored");

    price.cache.invalidate_tag("prices").soft().await;
    for _ in 0..5 {
        wait(1).await;
        get(&app, "/").await;
    }
    get(&app, "/").await.is("3", "hit");
}

#[tokio::test(start_paused = true)]
async fn a_purge_of_the_value_beats_the_pages_load() {
    let price = Price::new(exact(3600));
    let app =
        price.page_of(exact(3600), async |price: Price| (price.read().await, wait(2).await).0);
    tokio::join!(get(&app, "/"), async {
        wait(1).await;
        price.cache.invalidate_key("price").await;
        assert_eq!(get(&app, "/").await.body, "2");
    });
    get(&app, "/").await.is("2", "hit");
}

#[tokio::test(start_paused = true)]
async fn a_page_expires_with_its_value_and_keeps_its_own_stale_window() {
    let price = Price::new(exact(10));
    let (plain, patient) = (exact(3600), exact(3600).stale_while_revalidate(seconds(5)).scope("b"));
    let (plain, patient) = (price.page(plain), price.page(patient));
    price.clone().read().await;
    wait(4).await;
    for app in [&plain, &patient] {
        get(app, "/").await.is("1", "stored");
    }
    wait(5).await;
    get(&plain, "/").await.is("1", "hit");
    wait(1).await;
    get(&plain, "/").await.is("2", "stored");
    get(&patient, "/").await.is("1", "stale");
}

#[tokio::test(start_paused = true)]
async fn a_page_of_a_stale_value_lasts_a_second() {
    let price = Price::new(exact(10).stale_while_revalidate(seconds(60)));
    let app = price.page(exact(3600));
    price.clone().read().await;
    wait(20).await;
    get(&app, "/").await.is("1", "stored");
    get(&app, "/").await.is("1", "hit");
    wait(1).await;
    get(&app, "/").await.is("2", "stored");
}

#[tokio::test(start_paused = true)]
async fn a_refresh_ahead_renews_the_value_too_so_that_nobody_waits() {
    let price = Price::new(exact(20));
    price.origin.desk().delay = seconds(1);
    let app = price.page(exact(3600).refresh_ahead(seconds(5)));
    get(&app, "/").await;
    for _ in 0..100 {
        wait(1).await;
        assert!(get(&app, "/").await.header("cache-status").contains("hit"));
    }
    let loads: u64 = price.cache.stats().routes().iter().map(|route| route.loads()).sum();
    assert_eq!((price.origin.calls(), loads), (7, 14));
}

#[tokio::test(start_paused = true)]
async fn a_pinned_page_and_a_value_that_is_not_kept_pass_only_tags() {
    for (value, page) in [(exact(1), Policy::pinned()), (exact(0), exact(3600))] {
        let price = Price::new(value);
        let app = price.page(page);
        get(&app, "/").await;
        wait(100).await;
        get(&app, "/").await.is("1", "hit");
        price.cache.invalidate_tag("prices").await;
        get(&app, "/").await.is("2", "stored");
    }
}

#[tokio::test(start_paused = true)]
async fn either_side_can_opt_out() {
    for (value, page) in [(false, true), (true, false)] {
        let price = Price::new(exact(1).bubbling(value));
        let app = price.page(exact(3600).bubbling(page));
        get(&app, "/").await;
        price.cache.invalidate_tag("prices").await;
        wait(100).await;
        get(&app, "/").await.is("1", "hit");
    }
}

#[tokio::test(start_paused = true)]
async fn a_304_keeps_the_tags_of_values_that_it_did_not_read() {
    let price = Price::new(exact(3600));
    let (cache, layer) = (price.cache.clone(), price.cache.layer(exact(10)));
    let handler = move |headers: HeaderMap| async move {
        match headers.contains_key("if-none-match") {
            true => StatusCode::NOT_MODIFIED.into_response(),
            false => ([("etag", "\"a\"")], price.read().await).into_response(),
        }
    };
    let app = Router::new().route("/", routing::get(handler)).layer(layer);
    get(&app, "/").await;
    wait(11).await;
    get(&app, "/").await.is("1", "304");
    cache.invalidate_key("price").await;
    get(&app, "/").await.is("2", "stored");
}

#[tokio::test(start_paused = true)]
async fn a_spawned_task_takes_part_whether_told_to_or_not() {
    let price = Price::new(exact(3600));
    let plain = price
        .page_of(exact(60).scope("a"), async |it: Price| tokio::spawn(it.read()).await.unwrap());
    let within = price.page_of(exact(60).scope("b"), async |price: Price| {
        tokio::spawn(in_current_load(price.read())).await.unwrap()
    });
    tokio::join!(get(&plain, "/"), get(&within, "/"));
    price.cache.invalidate_key("price").await;
    get(&plain, "/").await.is("2", "stored");
    get(&within, "/").await.is("2", "stored");
}

#[tokio::test(start_paused = true)]
async fn a_page_of_thousands_of_values_is_stored_and_purged_by_any() {
    let price = Price::new(exact(3600));
    let app = price.page_of(exact(3600), async |Price { cache, policy, .. }| {
        let loader = async |ids: Vec<u32>| {
            Ok::<HashMap<_, _>, Infallible>(ids.into_iter().map(|id| (id, id)).collect())
        };
        cache.get_or_load_many("n", 0..2000, &policy, loader).await.unwrap().len().to_string()
    });
    get(&app, "/").await.is("2000", "stored");
    get(&app, "/").await.is("2000", "hit");
    price.cache.invalidate_key("n:1999").await;
    get(&app, "/").await.is("2000", "stored");
}

#[tokio::test(start_paused = true)]
async fn a_page_that_found_no_value_is_purged_when_it_is_set() {
    let price = Price::new(exact(3600));
    let app = price.page_of(exact(3600), async |Price { cache, policy, .. }| {
        format!("{:?}", cache.get::<u8>("banner", &policy).await)
    });
    get(&app, "/").await.is("None", "stored");
    price.cache.set("banner", &price.policy, 1_u8).await;
    get(&app, "/").await.is("Some(1)", "stored");
}

#[tokio::test(start_paused = true)]
async fn code_at_any_depth_can_tag_shorten_or_decline_a_page() {
    async fn repository(price: Price, caching: Caching) -> String {
        caching.apply();
        price.origin.call().await.to_string()
    }
    let price = Price::new(exact(3600));
    let app =
        price.page_of(exact(60), |it| repository(it, Caching::new().tag("a").ttl(seconds(90))));
    get(&app, "/").await.is("1", "stored");
    price.cache.invalidate_tag("a").await;
    get(&app, "/").await.is("2", "stored");
    wait(60).await;
    get(&app, "/").await.is("3", "stored");

    let short = |price| repository(price, Caching::new().ttl(seconds(5)));
    let app = price.page_of(exact(60).scope("short"), short);
    get(&app, "/").await.is("4", "stored");
    wait(5).await;
    get(&app, "/").await.is("5", "stored");

    price.origin.desk().delay = seconds(1);
    let app = price.page_of(exact(60).scope("never"), |price| repository(price, Caching::never()));
    let (first, second) = tokio::join!(get(&app, "/"), get(&app, "/"));
    assert_eq!([first.body, second.body], ["6", "7"]);
}

#[tokio::test(start_paused = true)]
async fn a_value_that_its_loader_declined_keeps_the_page_from_being_stored() {
    let price = Price::new(exact(3600));
    let app = price.page_of(exact(3600), async |Price { cache, policy, origin }| {
        let loader = move || async move {
            Caching::never().apply();
            Ok::<_, Infallible>(origin.call().await)
        };
        cache.get_or_load("fallback", &policy, loader).await.unwrap().to_string()
    });
    assert_eq!([get(&app, "/").await.body, get(&app, "/").await.body], ["1", "2"]);
}
