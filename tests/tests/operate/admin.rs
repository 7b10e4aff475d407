//! The admin router's JSON, and who gets it.

use std::convert::Infallible;

use axum::Router;
use axum::routing::get;
use cache_layer::{Access, Cache, Policy};
use http::StatusCode;
use serde_json::{Value, json};

use crate::site::{Answer, HOST, HOUR, Site, fetch, send};

pub const TOKEN: &str = "correct-horse";
const AUTHORIZED: (&str, &str) = ("authorization", "Bearer correct-horse");
const JSON: (&str, &str) = ("content-type", "application/json");

pub struct Console(Router);

impl Console {
    pub fn of(cache: &Cache) -> Self {
        let admin = cache.admin(Access::token(TOKEN).unwrap()).action("Secret button", "/secret");
        Self(admin.into_router())
    }

    pub async fn read(&self, url: &str) -> Value {
        fetch(&self.0, url, &[AUTHORIZED]).await.json()
    }

    pub async fn explain(&self, url: &str) -> Value {
        self.read(&format!("/explain?url={url}")).await
    }

    pub async fn switch(&self, switch: Value) -> Value {
        send(&self.0, "POST", "/mode", &[AUTHORIZED, JSON], &switch.to_string()).await.json()
    }

    /// Each finding with its remedy.
    pub async fn advice(&self) -> Vec<String> {
        let text =
            |it: &Value| ["finding", "remedy"].map(|part| it[part].as_str().unwrap()).join(" ");
        self.read("/overview").await["advice"].as_array().unwrap().iter().map(text).collect()
    }

    pub async fn purge(&self, order: Value) -> Answer {
        send(&self.0, "POST", "/purge", &[AUTHORIZED, JSON], &order.to_string()).await
    }
}

fn site() -> (Site, Console) {
    let site = Site::new(Cache::builder(), Policy::ttl(HOUR).stale_while_revalidate(HOUR), "item");
    let console = Console::of(&site.cache);
    (site, console)
}

#[tokio::test]
async fn a_request_without_the_token_changes_and_reveals_nothing() {
    let (site, Console(admin)) = site();
    site.item("secret").await;
    site.item("secret").await;
    let urls =
        ["/stats", "/overview", "/hottest", "/explain?url=/items/secret", "/explain", "/purge"];
    let wrong = [
        "",
        "Bearer",
        "Bearer ",
        "Bearer correct-hors",
        "Bearer correct-horsee",
        "Basic correct-horse",
        TOKEN,
    ];
    for url in urls.into_iter().chain(["/stats?token=correct-horse"]) {
        for credential in
            wrong.map(|value| ("authorization", value)).into_iter().chain([("cookie", TOKEN)])
        {
            for method in ["GET", "POST", "DELETE"] {
                let answer =
                    send(&admin, method, url, &[credential, JSON], r#"{"tag":"item:secret"}"#)
                        .await;
                assert_eq!(
                    answer.status,
                    StatusCode::UNAUTHORIZED,
                    "{method} {url} {credential:?}"
                );
                assert_eq!(answer.text, "send the admin token as `Authorization: Bearer <token>`");
            }
        }
    }
    let page = fetch(&admin, "/", &[]).await;
    assert!(page.status.is_success() && !page.text.to_lowercase().contains("secret"));
    assert!(!page.text.contains(TOKEN));
    site.item("secret").await;
    assert_eq!(site.loads(), 1);
}

#[test]
fn a_token_must_fit_a_header_and_is_never_shown() {
    for token in ["", "two words", "hunter2\n", "hünter2"] {
        let error = Access::token(token).unwrap_err().to_string();
        assert!(error.contains("Access::token") && !error.contains("nter2"), "{error}");
    }
    let admin = Cache::builder().build().unwrap().admin(Access::token(TOKEN).unwrap());
    assert!(!format!("{admin:?}").contains(TOKEN));
}

#[tokio::test]
async fn a_cache_layer_around_the_router_shares_none_of_its_answers() {
    let (site, Console(admin)) = site();
    let wrapped = admin.layer(site.cache.layer(Policy::http()));
    let answer = fetch(&wrapped, "/stats", &[AUTHORIZED]).await;
    assert!(answer.status.is_success() && answer.headers["cache-control"] == "no-store");
    assert_eq!(fetch(&wrapped, "/stats", &[]).await.status, StatusCode::UNAUTHORIZED);
}

#[tokio::test]
async fn an_unprotected_router_needs_no_token_but_takes_no_form() {
    let (site, _) = site();
    let admin = site.cache.admin(Access::unprotected()).into_router();
    site.item(0).await;
    assert_eq!(fetch(&admin, "/stats", &[]).await.json()["routes"][0]["loads"], 1);
    let form = [("content-type", "text/plain")];
    let answer = send(&admin, "POST", "/purge", &form, r#"{"tag":"item:0"}"#).await;
    assert_eq!(answer.status, StatusCode::UNSUPPORTED_MEDIA_TYPE);
}

#[tokio::test(start_paused = true)]
async fn a_purge_by_tag_or_url_hits_that_entry_alone() {
    let (site, console) = site();
    let orders = [
        (json!({"tag": "item:1"}), "purged"),
        (json!({"url": "/items/1"}), "purged"),
        (json!({"url": format!("https://{HOST}/items/1")}), "purged"),
        (json!({"url": "https://other.example/items/1"}), "fresh"),
        (json!({"tag": "item:1", "soft": true}), "stale"),
    ];
    for (order, state) in orders {
        tokio::join!(site.item(0), site.item(1));
        assert_eq!(console.purge(order.clone()).await.json()["reach"], "everywhere");
        assert_eq!(console.explain("/items/0").await["entries"][0]["state"], "fresh");
        assert_eq!(console.explain("/items/1").await["entries"][0]["state"], state, "{order}");
    }
    assert_eq!(site.loads(), 5);
}

#[tokio::test]
async fn a_purge_takes_what_was_pasted_or_says_that_nothing_matched() {
    let (site, console) = site();
    site.cache.set("total", &Policy::ttl(HOUR), 1).await;
    let misses = [
        (json!({"tag": "item:7,top"}), "one name"),
        (json!({"tag": "item:*"}), "wildcards"),
        (json!({"url": "/items/*"}), "wildcards"),
        (json!({"url": "/items/{id}"}), "wildcards"),
        (json!({"tag": "/items/7"}), "by URL"),
        (json!({"tag": "total"}), "by key"),
        (json!({"url": "https://www.shop.example/items/7"}), "another host"),
        (json!({"url": "/items/7?utm_source=mail"}), "without a query"),
        (json!({"tag": "item:8"}), ""),
    ];
    site.item(7).await;
    for (order, words) in misses {
        let receipt = console.purge(order).await.json();
        let hint = receipt["hint"].as_str().unwrap_or_default();
        assert!(receipt["matched"] == 0 && hint.contains(words), "{receipt}");
        assert_eq!(hint.is_empty(), words.is_empty(), "{receipt}");
    }
    for (kind, typed, understood) in [
        ("tag", "item:7 ", "item:7"),
        ("tag", "\u{a0}item:7\u{200b}\n", "item:7"),
        ("url", " /items/7#reviews ", "/items/7"),
    ] {
        let before = site.loads();
        let receipt = console.purge(json!({kind: typed})).await.json();
        assert_eq!([&receipt["subject"], &receipt["matched"]], [&json!(understood), &json!(1)]);
        site.item(7).await;
        assert_eq!((site.loads(), &receipt["fleet"]), (before + 1, &json!(false)));
    }
    assert_eq!(console.purge(json!({"key": "total "})).await.json()["matched"], 1);
    assert_eq!(site.cache.get::<i32>("total", &Policy::ttl(HOUR)).await, None);

    site.item("7%20").await;
    assert_eq!(console.purge(json!({"tag": "item:7 "})).await.json()["matched"], 2);
    assert_eq!(console.explain("/items/7%2520").await["entries"][0]["state"], "purged");
}

#[tokio::test(start_paused = true)]
async fn a_receipt_counts_only_what_the_purge_ended_in_any_mode() {
    let (site, console) = site();
    let purge = async || {
        tokio::time::sleep(HOUR / 3600).await;
        let receipt = console.purge(json!({"tag": "item:7"})).await.json();
        json!([receipt["matched"], receipt["shadowed"], receipt["hint"]])
    };
    let ended = json!([0, 0, "Its entries here were already purged, or have expired."]);
    site.item(7).await;
    assert_eq!([purge().await, purge().await], [json!([1, 0, null]), ended.clone()]);
    site.cache.set_mode(cache_layer::Mode::Shadow);
    site.item(7).await;
    assert_eq!([purge().await, purge().await], [json!([1, 1, null]), ended]);
}

#[tokio::test(start_paused = true)]
async fn a_soft_purge_just_after_a_load_is_followed_by_a_refresh() {
    let (site, console) = site();
    site.item(7).await;
    for round in 2..5 {
        console.purge(json!({"tag": "item:7", "soft": true})).await;
        site.item(7).await;
        tokio::time::sleep(std::time::Duration::from_millis(1050)).await;
        assert_eq!(site.loads(), round);
    }
}

#[tokio::test]
async fn a_senseless_purge_is_refused_with_its_fault() {
    let orders = [
        (json!({}), "either"),
        (json!({"tag": ""}), "either"),
        (json!({"tag": " \u{a0}\t"}), "not blank"),
        (json!({"tag": "a", "url": "/a"}), "either"),
        (json!({"url": "items"}), "must be a path"),
        (json!({"url": "/a b"}), "must be a path"),
        (json!({"tag": "a", "sfot": true}), "sfot"),
    ];
    for (order, fault) in orders {
        let answer = site().1.purge(order).await;
        assert!(answer.status.is_client_error() && answer.text.contains(fault), "{}", answer.text);
    }
}

#[tokio::test(start_paused = true)]
async fn an_explanation_follows_an_entry_through_its_life() {
    let policy = Policy::ttl(HOUR).stale_while_revalidate(HOUR).jitter(false);
    let site = Site::new(Cache::builder(), policy, "item");
    let console = Console::of(&site.cache);
    let verdict = async |cached: bool, words: &str| {
        let explanation = console.explain("/items/0").await;
        assert_eq!(explanation["cached"], cached);
        assert!(explanation["verdict"].as_str().unwrap().contains(words), "{explanation}");
    };
    verdict(false, "no record of a request").await;
    site.item(0).await;
    verdict(true, "fresh").await;
    assert_eq!(console.explain("/items/0").await["entries"][0]["tags"], json!(["item:0"]));
    tokio::time::advance(HOUR).await;
    verdict(true, "stale").await;
    tokio::time::advance(HOUR).await;
    verdict(false, "expired").await;
    site.cache.invalidate_all().await;
    verdict(false, "purged").await;
    tokio::time::sleep(HOUR).await;
    assert!(console.explain("/items/0").await["hint"].as_str().unwrap().contains("freed"));
    assert_eq!(site.loads(), 1);
}

#[tokio::test]
async fn an_explanation_says_why_a_url_went_uncached() {
    let cache = Cache::builder().build().unwrap();
    let router = Router::new()
        .route("/plain", get(async || "").post(async || ""))
        .route("/session", get(async || [("set-cookie", "a=b")]))
        .route("/broken", get(async || StatusCode::BAD_GATEWAY))
        .layer(cache.layer(Policy::ttl(HOUR)));
    fetch(&router, "/plain", &[("cookie", "a=b")]).await;
    let console = Console::of(&cache);
    assert_eq!(
        console.explain("/plain").await["last_uncached"],
        Value::Null,
        "kept with no router"
    );

    fetch(&router, "/plain", &[("cookie", "a=b")]).await;
    send(&router, "POST", "/plain", &[], "").await;
    fetch(&router, "/session", &[]).await;
    fetch(&router, "/broken", &[]).await;
    for (url, reason, words) in [
        ("/plain", "credentials", "had cookies"),
        ("http://shop.example/session", "set-cookie", "set a cookie"),
        ("/broken", "origin", "origin failed"),
    ] {
        let explanation = console.explain(url).await;
        assert_eq!(explanation["last_uncached"]["reason"], reason);
        assert!(explanation["verdict"].as_str().unwrap().contains(words), "{explanation}");
    }
}

#[tokio::test]
async fn an_explanation_claims_no_cause_for_a_request_that_it_never_saw() {
    let (site, console) = site();
    let refuse = |_| async { Ok::<_, Infallible>(StatusCode::UNAUTHORIZED) };
    let guarded =
        site.router.clone().layer(tower::layer::layer_fn(move |_| tower::service_fn(refuse)));
    assert_eq!(fetch(&guarded, "/items/1", &[]).await.status, 401);
    let hint = console.explain("/items/1").await["hint"].to_string();
    assert!(hint.contains("authentication") && !hint.contains("evicted"), "{hint}");

    site.item(1).await;
    let elsewhere = console.explain("http://localhost:3000/items/1").await;
    assert!(elsewhere["hint"].as_str().unwrap().contains("another host"), "{elsewhere}");
}

#[tokio::test]
async fn an_explanation_says_whom_an_entry_serves() {
    let user = |request: &http::request::Parts| request.headers.contains_key("cookie").then_some(1);
    let cases = [
        (Policy::ttl(HOUR).public(), "Cached, and fresh."),
        (Policy::ttl(HOUR).per_user(user), "only for the user who asked for it"),
        (Policy::ttl(HOUR).public().key_cookie("a"), "only for requests with the same values"),
        (Policy::ttl(HOUR), "only for requests without credentials"),
    ];
    for (policy, words) in cases {
        let site = Site::new(Cache::builder(), policy, "");
        // Nesting rewrites the URL, which adds to the key and not to the audience.
        let router = Router::new().nest("/shop", site.router.clone());
        fetch(&router, "/shop/items/1", &[("cookie", "a=b")]).await;
        fetch(&router, "/shop/items/1", &[]).await;
        let verdict =
            Console::of(&site.cache).explain("/shop/items/1").await["verdict"].to_string();
        assert!(verdict.contains(words), "{verdict}");
    }
}

#[tokio::test]
async fn an_entry_from_before_a_reload_is_not_called_fresh() {
    let cache = Cache::builder().build().unwrap();
    let (layer, policies) = cache.reloadable_layer("'/a'.ttl = '1h'".parse().unwrap());
    let (router, console) = (Router::new().fallback(async || "").layer(layer), Console::of(&cache));
    fetch(&router, "/a", &[]).await;
    policies.replace("'/a'.ttl = '1m'".parse().unwrap());
    assert_eq!(console.explain("/a").await["entries"][0]["state"], "outdated");
    fetch(&router, "/a", &[]).await;
    assert_eq!(console.explain("/a").await["verdict"], "Cached, and fresh.");
}

#[tokio::test(start_paused = true)]
async fn a_keys_hits_outlast_its_refreshes_and_purges() {
    let (site, console) = site();
    for round in 0..6 {
        // Enough for each thread's own copy, which counts in batches.
        for _ in 0..700 {
            site.item("often").await;
        }
        for _ in 0..300 {
            site.item("steady").await;
        }
        let purge = site.cache.invalidate_tag("item:often");
        if round == 2 { purge } else { purge.soft() }.await;
        tokio::time::sleep(std::time::Duration::from_secs(3)).await;
        site.item("often").await;
        tokio::time::sleep(std::time::Duration::from_secs(1)).await;
    }
    let hottest = console.read("/hottest").await;
    assert_eq!((&hottest[0]["key"], site.loads()), (&json!("/items/often"), 8));
    assert_eq!([&hottest[0]["hits"], &hottest[1]["hits"]], [6 * 701 - 2, 6 * 300 - 1]);
}

#[tokio::test]
async fn the_notes_on_uncached_urls_are_bounded() {
    let (site, console) = site();
    let mut noted = 0;
    for id in 0..10_000 {
        fetch(&site.router, &format!("/items/{id}"), &[("cookie", "a=b")]).await;
    }
    for id in (0..10_000).step_by(20) {
        noted += usize::from(
            console.explain(&format!("/items/{id}")).await["last_uncached"].is_object(),
        );
    }
    assert!((100..300).contains(&noted), "{noted} of 500");
}

#[tokio::test]
async fn the_hottest_keys_come_first() {
    let (site, console) = site();
    for id in (0..30).flat_map(|id| vec![id; id + 1]) {
        site.item(id).await;
    }
    for _ in 0..50 {
        let load = || async { Ok::<_, Infallible>(1) };
        site.cache.get_or_load("total", &Policy::ttl(HOUR), load).await.unwrap();
    }
    let hottest = console.read("/hottest").await;
    let keys = Vec::from_iter(hottest.as_array().unwrap().iter().map(|entry| &entry["key"]));
    assert_eq!((keys.len(), keys[19]), (20, &json!("/items/11")));
    assert_eq!(keys[..3], ["total", "/items/29", "/items/28"]);
    assert_eq!([&hottest[1]["hits"], &hottest[1]["host"]], [&json!(29), &json!(HOST)]);
}

#[tokio::test]
async fn no_answer_shows_who_a_user_is() {
    let by_key = |request: &http::request::Parts| {
        Some(request.headers.get("x-api-key")?.to_str().ok()?.to_owned())
    };
    let policies = [
        Policy::ttl(HOUR).per_user(by_key),
        Policy::ttl(HOUR).client_cache(),
        Policy::ttl(HOUR).public().key_cookie("session"),
    ];
    for policy in policies {
        let site = Site::new(Cache::builder(), policy, "");
        let console = Console::of(&site.cache);
        for _ in 0..2 {
            fetch(
                &site.router,
                "/items/alice",
                &[("x-api-key", "alice"), ("cookie", "session=alice")],
            )
            .await;
        }
        assert_eq!(console.read("/hottest").await[0]["route"], "/items/{id}");
        assert_eq!(console.explain("/items/alice").await["entry_count"], 1);
        for url in ["/hottest", "/overview", "/explain?url=/items/alice"] {
            assert!(!console.read(url).await.to_string().contains("alice"), "{url}");
        }
    }
}
