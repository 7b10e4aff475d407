//! What a mismatch says, and which routes it counts against.

use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use axum::extract::{Path, State};
use axum::routing::get;
use axum::{Extension, Json, Router};
use cache_layer::{Cache, CacheBuilder, Caching, LoadError, Mode, Policy, cached, memoize};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::site::{HOUR, fetch};

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Product {
    name: String,
    offers: Vec<Offer>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Offer {
    seller: String,
    price: u32,
}

/// Its pages are built from a memoized product, whose price changes with no purge.
#[derive(Clone)]
pub struct Store {
    pub cache: Cache,
    pub price: Arc<AtomicU32>,
}

impl Store {
    pub fn new(builder: CacheBuilder) -> Self {
        Self { cache: builder.build().unwrap(), price: Arc::new(4711.into()) }
    }

    #[memoize(cache = self.cache, ttl = "1h", name = "product", tags("product:{id}", "seen-by:{token}"))]
    async fn product(#[unkeyed] &self, id: u32, token: String) -> Result<Product, LoadError> {
        let offers = vec![Offer { seller: "secret-seller".into(), price: self.price.load(SeqCst) }];
        Ok(Product { name: format!("{id} for {token}"), offers })
    }

    #[memoize(cache = self.cache, ttl = "1h", name = "shelf")]
    async fn shelf(#[unkeyed] &self) -> Result<Vec<Product>, LoadError> {
        Ok(vec![self.product(7, "secret-token".into()).await?])
    }

    pub fn router(&self, policy: Policy) -> Router {
        let page = get(async |State(store): State<Self>| {
            Json(store.product(7, "secret-token".into()).await.unwrap())
        });
        Router::new()
            .route("/page", page.clone())
            .route("/twin", page)
            .route("/shelf", get(async |State(it): State<Self>| Json(it.shelf().await.unwrap())))
            .route("/about", get(async || "us"))
            .route_layer(self.cache.layer(policy))
            .with_state(self.clone())
    }

    fn wrong(&self, route: &str) -> u64 {
        self.cache.stats().route(route).unwrap().verification().wrong()
    }

    fn said(&self, route: &str) -> String {
        let found = self.cache.mismatches().into_iter().find(|it| it.route() == route).unwrap();
        let all = format!("{found} {found:?}");
        assert!(!["secret", "4711", "4712"].iter().any(|it| all.contains(it)), "{all}");
        found.to_string()
    }
}

fn comparing() -> [Store; 2] {
    [Cache::builder().verify(1.0), Cache::builder().mode(Mode::Shadow)].map(Store::new)
}

/// Returns once its comparisons have ended.
async fn read(router: &Router, url: &str, headers: &[(&str, &str)]) -> String {
    let answer = fetch(router, url, headers).await;
    sleep(Duration::from_secs(15)).await;
    answer.text
}

#[track_caller]
fn assert_says(said: &str, phrases: &[&str]) {
    assert!(phrases.iter().all(|phrase| said.contains(phrase)), "{said}");
}

#[tokio::test(start_paused = true)]
async fn a_wrong_function_is_named_with_its_tags_key_and_field_and_no_private_value() {
    for store in comparing() {
        let router = store.router(Policy::ttl(HOUR));
        read(&router, "/page", &[]).await;
        store.price.store(4712, SeqCst);
        read(&router, "/page", &[]).await;
        let phrases = [
            "tagged `product:7`, `seen-by:{token}` was",
            "product(…)`.",
            "differs is `offers[].price`.",
            "used by `/page`.",
            "Purge one of its tags",
        ];
        assert_says(&store.said("product"), &phrases);
    }
}

#[tokio::test(start_paused = true)]
async fn a_tag_that_a_loader_applies_is_named_and_a_key_keeps_its_secret() {
    for store in comparing() {
        for price in [4711, 4712] {
            let load = move || async move {
                Caching::new().tag("price:7").apply();
                Ok::<_, ()>(std::collections::BTreeMap::from([(
                    "secret@example.com".to_owned(),
                    price,
                )]))
            };
            store.cache.get_or_load("cart:7:secret", &Policy::ttl(HOUR), load).await.unwrap();
            sleep(Duration::from_secs(15)).await;
        }
        assert_says(&store.said("values"), &["tagged `price:7`", "`cart:7:…`", "differs is `*`"]);
    }
}

#[cached(ttl = "1h", tags("feed", "follows:{user}"))]
async fn feed(
    #[key] Extension(user): Extension<String>,
    State(store): State<Store>,
) -> Json<Value> {
    Json(json!({"owner": user, "unread": store.price.load(SeqCst)}))
}

#[cached(ttl = "1h", public, tags("article:{slug}"))]
async fn article(Path(slug): Path<String>, State(store): State<Store>) -> Json<Value> {
    Json(json!({"author": {"likes": store.price.load(SeqCst), "name": slug}}))
}

#[tokio::test(start_paused = true)]
async fn a_wrong_response_shows_its_url_only_if_it_is_for_everyone() {
    for store in comparing() {
        let router = Router::new()
            .route("/feeds/{name}", get(feed))
            .route("/articles/{slug}", get(article))
            .layer((Extension(String::from("secret-user")), Extension(store.cache.clone())))
            .with_state(store.clone());
        for price in [4711, 4712] {
            store.price.store(price, SeqCst);
            read(&router, "/feeds/secret", &[]).await;
            read(&router, "/articles/rust?page=2&token=secret", &[]).await;
        }
        assert_says(&store.said("/feeds/{name}"), &["`feed`", "`follows:{user}`", "is `unread`"]);
        let phrases = ["`article:rust`", "`/articles/rust?page=2&token=…`", "is `author.likes`"];
        assert_says(&store.said("/articles/{slug}"), &phrases);
    }
}

#[tokio::test(start_paused = true)]
async fn a_wrong_value_counts_against_every_route_that_used_it_and_no_other() {
    for store in comparing() {
        let router = store.router(Policy::ttl(HOUR));
        for url in ["/page", "/twin", "/shelf", "/about"] {
            read(&router, url, &[]).await;
        }
        store.price.store(4712, SeqCst);
        // It bypasses the cache, so the route has no entry of its own to compare.
        read(&router, "/page", &[("cookie", "a=b")]).await;
        let routes = ["product", "/page", "/twin", "shelf", "/shelf", "/about"];
        assert_eq!(routes.map(|it| store.wrong(it)), [1, 1, 1, 1, 1, 0], "{}", store.cache.mode());
    }
}

#[tokio::test(start_paused = true)]
async fn checking_a_page_checks_the_cached_values_that_it_is_built_from() {
    for policy in [Policy::ttl(HOUR).verify(1.0), Policy::ttl(HOUR).mode(Mode::Shadow)] {
        let store = Store::new(Cache::builder());
        let router = store.router(policy);
        read(&router, "/shelf", &[]).await;
        store.price.store(4712, SeqCst);
        assert!(read(&router, "/shelf", &[]).await.contains("4711"));
        let verdict = store.cache.stats().route("/shelf").unwrap().verification().to_string();
        assert_says(&verdict, &["1 compared, 1 wrong (1 built from a wrong value)"]);
        assert!(read(&router, "/shelf", &[]).await.contains("4712"));
    }
}

#[tokio::test(start_paused = true)]
async fn a_page_is_purged_when_its_value_is_found_wrong_in_shadow_mode() {
    let store = Store::new(Cache::builder());
    store.cache.set_route_mode("product", Mode::Shadow);
    let router = store.router(Policy::ttl(HOUR));
    read(&router, "/page", &[]).await;
    store.price.store(4712, SeqCst);
    read(&router, "/twin", &[]).await;
    assert!(read(&router, "/page", &[]).await.contains("4712"));
}

#[tokio::test(start_paused = true)]
async fn one_wrong_answer_counts_once_however_often_the_origin_is_asked_about_it() {
    for store in comparing() {
        let router = store.router(Policy::ttl(HOUR));
        read(&router, "/shelf", &[]).await;
        store.price.store(4712, SeqCst);
        read(&router, "/shelf", &[]).await;
        let wrong = ["product", "shelf", "/shelf"].map(|it| store.wrong(it));
        assert_eq!(wrong, [1; 3], "{}", store.cache.mode());
    }
}
