//! The page's mode controls, verdicts and mismatches, in a real browser.

use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use axum::Router;
use axum::routing::get;
use cache_layer::{Access, Cache, Mode, Policy};
use cache_layer_tests::{Browser, eventually_blocking};
use tokio::net::TcpListener;
use tokio::runtime::Runtime;

use crate::site::{HOUR, fetch};

const TAG: &str = "<img src=x>";

#[test]
fn an_operator_reads_the_verdict_switches_on_and_is_warned_before_switching_off() {
    let runtime = Runtime::new().unwrap();
    let _inside = runtime.enter();
    let (cache, row) = (Cache::builder().build().unwrap(), Arc::<AtomicU32>::default());
    let read = row.clone();
    let app = Router::new()
        .route("/top", get(async move || format!("secret {}", read.load(SeqCst))))
        .route_layer(cache.layer(Policy::ttl(HOUR).tag(TAG).mode(Mode::Shadow)))
        .nest_service("/admin", cache.admin(Access::unprotected()).into_router());
    let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
    let url = format!("http://{}/admin", listener.local_addr().unwrap());
    runtime.spawn(axum::serve(listener, app.clone()).into_future());
    runtime.spawn(async move {
        loop {
            fetch(&app, "/top", &[]).await;
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    });
    let route_mode = || cache.stats().route("/top").unwrap().mode();

    let mut browser = Browser::start();
    browser.open(&url);
    browser.expect("#mode", "1 route is not on");
    browser.expect("#modes [aria-pressed=true]", "shadow");
    browser.expect("#modes .verdict", "compared, 0 wrong, would save");
    row.store(1, SeqCst);
    browser.expect(
        "#mismatches",
        &format!("A missing purge on /top: the origin has changed, but an entry tagged {TAG}"),
    );
    browser.expect("#modes .verdict .fault", "wrong");
    assert!(!browser.query("main", "textContent").as_str().unwrap().contains("secret"));
    assert!(browser.query("img", "tagName").is_null());

    browser.query("#modes [data-mode=on]", "click()");
    browser.expect("#mode-question", "Switch /top on?");
    assert_eq!(route_mode(), Mode::Shadow);
    browser.query("#mode-confirm", "click()");
    browser.expect("#mode-result", "Switched: /top is on.");
    browser.expect("#modes [aria-pressed=true]", "on");
    assert_eq!(route_mode(), Mode::On);

    browser.query("#cache-mode [data-mode=off]", "click()");
    eventually_blocking("the forecast has more calls than there are now", || {
        let text = browser.query("#mode-forecast", "textContent");
        let words = text.as_str().unwrap().split([' ', ',']);
        let figures = Vec::from_iter(words.filter_map(|word| word.parse::<u32>().ok()));
        matches!(figures[..], [then, now] if then > now && then <= 100)
    });
    browser.query("#mode-cancel", "click()");
    assert_eq!(browser.query("#mode-proposal", "hidden"), true);
    assert_eq!(cache.mode(), Mode::On);

    browser.query("#cache-mode [data-mode=off]", "click()");
    browser.query("#mode-confirm", "click()");
    browser.expect("#mode", "cache off");
    browser.expect("#modes .switch", "but the cache is off");
    assert_eq!((cache.mode(), route_mode()), (Mode::Off, Mode::Off));

    browser.query("#cache-mode [data-mode=configured]", "click()");
    browser.query("#mode-confirm", "click()");
    browser.expect("#mode-result", "Switched: the whole cache is on.");
    assert_eq!(browser.events("Runtime.exceptionThrown").next(), None);
}
