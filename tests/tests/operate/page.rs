//! The live page, in a real browser.

use std::convert::Infallible;

use axum::Router;
use axum::routing::post;
use cache_layer::{Access, Cache, Policy};
use cache_layer_tests::Browser;
use tokio::net::TcpListener;
use tokio::runtime::Runtime;

use crate::admin::TOKEN;
use crate::site::{HOUR, Site, fetch};

const MARKUP: &str = r#"<img src=x onerror="document.title='run'"></script>&amp;"#;

#[test]
fn an_operator_can_log_in_watch_explain_purge_and_press_a_button() {
    let runtime = Runtime::new().unwrap();
    let _inside = runtime.enter();
    let site = Site::new(Cache::builder(), Policy::ttl(HOUR).tag(MARKUP), "item");
    let shop = site.router.clone();
    let crowd = async move |headers: http::HeaderMap| {
        for _ in 0..30 {
            fetch(&shop, "/items/9", &[("cookie", "a=b")]).await;
        }
        format!("{MARKUP} {:?}", headers["authorization"])
    };
    let admin = site.cache.admin(Access::token(TOKEN).unwrap()).action(MARKUP, "/crowd");
    let app = Router::new()
        .route("/crowd", post(crowd))
        .nest("/deep/ops", admin.into_router())
        .nest_service("/open", site.cache.admin(Access::unprotected()).into_router());
    let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
    let origin = format!("http://{}", listener.local_addr().unwrap());
    runtime.spawn(axum::serve(listener, app).into_future());
    runtime.block_on(async {
        for _ in 0..4 {
            site.item(7).await;
            let load = || async { Ok::<_, Infallible>(1) };
            site.cache
                .get_or_load(format!("key {MARKUP}"), &Policy::ttl(HOUR).name(MARKUP), load)
                .await
                .unwrap();
        }
    });

    let mut browser = Browser::start();
    browser.open(&format!("{origin}/deep/ops"));
    browser.expect("#login", "Admin token");
    browser.enter("#token", "wröng");
    browser.expect("#login", "That is not the token");
    assert!(!browser.query("html", "outerHTML").as_str().unwrap().contains("/items"));
    browser.enter("#token", TOKEN);
    browser.expect("#ratio", "75.0%");
    assert_eq!(browser.evaluate("document.activeElement.id"), "main");
    browser.expect("#routes tr", "/items/{id}");
    browser.expect("#routes tr", "closed");
    browser.expect("#routes", MARKUP);
    browser.expect("#hottest", &format!("key {MARKUP}"));
    browser.expect("#hottest .tag", MARKUP);

    browser.expect("#actions button", MARKUP);
    browser.query("#actions button", "click()");
    browser.expect("#action-result", &format!(r#"{MARKUP} "Bearer {TOKEN}""#));
    browser.expect("#advice", "88% bypassed the cache because the request had cookies");
    browser.expect("#chart .requests", "");
    cache_layer_tests::eventually_blocking("the chart has drawn the crowd", || {
        let height = browser.query("#chart polygon.loads", "getBBox().height");
        height.as_f64().is_some_and(|height| height > 20.0)
    });

    browser.enter("#explain-url", "/items/7");
    browser.expect("#explanation", "Cached, and fresh");
    browser.enter("#purge-subject", MARKUP);
    browser.expect("#purge-result", &format!("Purged the tag {MARKUP}"));
    browser.expect("#purge-counts", "admin 1");
    browser.enter("#explain-url", "/items/7");
    // The sweep may have freed it by now, which the explanation words differently.
    browser.expect("#explanation", "purged");
    browser.enter("#explain-url", "nonsense");
    browser.expect("#explanation .fault", "must be a path");
    assert!(browser.query("img", "tagName").is_null());
    assert_eq!(browser.query("title", "text"), "cache-layer");

    for path in ["/open/", "/open"] {
        browser.open(&format!("{origin}{path}"));
        browser.expect("#routes", "/items/{id}");
    }
    assert_eq!(browser.events("Runtime.exceptionThrown").next(), None);
    let is_violation = |log: &&serde_json::Value| log["entry"]["source"] == "security";
    assert_eq!(browser.events("Log.entryAdded").find(is_violation), None);
    let urls = browser.events("Network.requestWillBeSent").map(|sent| &sent["request"]["url"]);
    let urls: Vec<&str> = urls.map(|url| url.as_str().unwrap()).collect();
    assert!(
        urls.len() > 10 && urls.iter().all(|url| url.starts_with(&origin) && !url.contains(TOKEN)),
        "{urls:?}"
    );
}

#[tokio::test]
async fn the_page_allows_only_its_own_script_under_a_fresh_nonce() {
    let admin = Cache::builder().build().unwrap().admin(Access::unprotected()).into_router();
    let policy = async || fetch(&admin, "/", &[]).await.headers["content-security-policy"].clone();
    let (first, second) = (policy().await, policy().await);
    let text = first.to_str().unwrap();
    assert!(text.starts_with("default-src 'none'; script-src 'nonce-") && !text.contains("unsafe"));
    assert!(text.contains("frame-ancestors 'none'") && first != second);
}
