//! The live page must not mislead: after a slip, in an outage, under a stampede, or on a phone.

use std::num::NonZeroUsize;
use std::time::Duration;

use axum::extract::Request;
use axum::middleware::{Next, from_fn};
use axum::response::IntoResponse;
use axum::routing::{get, post};
use axum::{Json, Router};
use cache_layer::{Access, Cache, Policy};
use cache_layer_tests::{Browser, eventually_blocking};
use http::StatusCode;
use serde_json::json;
use tokio::net::TcpListener;
use tokio::runtime::Runtime;
use tokio::sync::watch;

use crate::site::{HOUR, Site, fetch};

#[derive(Clone, Copy, PartialEq)]
enum Server {
    Well,
    Frozen,
    BehindABrokenProxy,
}

/// The page of a site whose item 7 is cached. Its button sends eight requests to a route with a limit of
/// its own, whose loads last until `released`.
struct Page {
    browser: Browser,
    site: Site,
    server: watch::Sender<Server>,
    released: watch::Sender<bool>,
    runtime: Runtime,
}

impl Page {
    fn open() -> Self {
        let runtime = Runtime::new().unwrap();
        let inside = runtime.enter();
        let builder = Cache::builder().load_timeout(Duration::from_secs(300));
        let site = Site::new(builder, Policy::ttl(HOUR), "item");
        let (server, state) = watch::channel(Server::Well);
        let (released, is_released) = watch::channel(false);

        let unprotected = Policy::ttl(HOUR).single_flight(false).origin_limit(NonZeroUsize::MAX);
        let waits = is_released.clone();
        let query = async move || drop(waits.clone().wait_for(|&over| over).await);
        let slow = Router::new().route("/slow", get(query)).layer(site.cache.layer(unprotected));
        let running = || (StatusCode::ACCEPTED, [("location", "/result")], "on their way");
        let stampede = async move || {
            for slow in vec![slow; 8] {
                tokio::spawn(async move { fetch(&slow, "/slow", &[]).await });
            }
            running()
        };
        let result = async move || match *is_released.borrow() {
            true => "8 queries".into_response(),
            false => running().into_response(),
        };
        let trouble = move |request: Request, next: Next| {
            let mut state = state.clone();
            async move {
                let now = state.wait_for(|&now| now != Server::Frozen).await.map(|now| *now);
                match now {
                    Ok(Server::Well) => next.run(request).await,
                    _ => (StatusCode::BAD_GATEWAY, Json(json!({"error": "no upstream"})))
                        .into_response(),
                }
            }
        };
        let admin = site.cache.admin(Access::unprotected()).action("Stampede", "/stampede");
        let app = Router::new()
            .route("/stampede", post(stampede))
            .route("/result", get(result))
            .nest_service("/admin", admin.into_router())
            .layer(from_fn(trouble));
        let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("http://{}/admin/", listener.local_addr().unwrap());
        runtime.spawn(axum::serve(listener, app).into_future());
        for _ in 0..20 {
            runtime.block_on(site.item(7));
        }
        drop(inside);

        let mut browser = Browser::start();
        browser.emulate(1280, "light");
        browser.open(&url);
        browser.expect("#hottest", "/items/7");
        Self { browser, site, server, released, runtime }
    }
}

impl Drop for Page {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            assert_eq!(self.browser.events("Runtime.exceptionThrown").next(), None);
        }
    }
}

#[test]
fn a_purge_is_confirmed_only_for_what_it_did_and_an_outage_shows_until_it_ends() {
    let Page { browser, server, site, runtime, .. } = &mut Page::open();
    for (typed, words) in [
        ("/items/7", "Nothing on this node matched the tag /items/7"),
        ("item:7,top", "If it is a list"),
        ("  ", "not blank"),
        ("item:7 ", "Purged the tag item:71 entry on this node will not be served again"),
    ] {
        browser.enter("#purge-subject", typed);
        browser.expect("#purge-result", words);
    }
    runtime.block_on(site.item(7));
    browser.query("#purge-soft", "click()");
    browser.enter("#purge-subject", "item:7");
    browser.expect("#purge-result", "Soft-purged the tag item:71 entry on this node may still be");

    server.send_replace(Server::Frozen);
    browser.enter("#purge-subject", "item:8");
    browser.expect_no("#purge-result", "item:7");
    browser.expect("#link", "no answer");
    browser.expect("#outage", "no answer within 3 s. These figures are from");

    server.send_replace(Server::BehindABrokenProxy);
    browser.expect("#purge-result", "The purge of the tag item:8 was not confirmed");
    browser.enter("#explain-url", "/items/7");
    browser.expect("#explanation .fault", "No upstream.");
    browser.expect_no("#explanation", "{");

    server.send_replace(Server::Well);
    browser.expect("#link", "live");
    assert_eq!(browser.query("#outage", "checkVisibility()"), false);
    browser.expect_no("body > main", "No upstream");
    browser.expect("#purge-result", "was not confirmed");
}

#[test]
fn a_stampede_shows_its_calls_and_its_result_on_any_screen() {
    let Page { browser, site, released, runtime, .. } = &mut Page::open();
    browser.evaluate("getSelection().selectAllChildren(document.querySelector('#routes .name'))");
    browser.query("#actions button", "click()");
    browser.expect("#action-result", "Stampede: on their way");
    browser.expect("#running", "8");
    browser.expect("#running-note", "8 under a route's own limit");
    released.send_replace(true);
    browser.expect("#action-result", "Stampede: 8 queries");

    browser.expect("#routes tr", "/items/{id}");
    let by_load_time =
        "[...document.querySelectorAll('.sort')].find(it => it.textContent == 'Load time')";
    browser.evaluate(&format!("{by_load_time}.click()"));
    browser.expect("#routes tr", "/slow");
    runtime.block_on(site.item(7));
    browser.expect("#ratio-note", "of 29 requests");
    assert_eq!(browser.evaluate("getSelection().toString()"), "/items/{id}");

    let out_of_sight = "[...document.querySelectorAll('td, input, button')]
        .filter(it => it.getBoundingClientRect().right > innerWidth).length";
    for (width, scheme) in [(320, "light"), (390, "dark"), (768, "light"), (1000, "dark")] {
        browser.emulate(width, scheme);
        eventually_blocking("every column is in sight", || browser.evaluate(out_of_sight) == 0);
        assert!(browser.query("#purge-subject", "offsetWidth").as_u64().unwrap() >= 200);
        let contrast = browser.evaluate(include_str!("contrast.js")).as_f64().unwrap();
        assert!(contrast >= 4.5, "{contrast} in the {scheme} scheme");
    }
}
