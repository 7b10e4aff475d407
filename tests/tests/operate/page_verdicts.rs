//! What the page says before and after a switch is true, in a real browser.

use std::sync::atomic::Ordering::SeqCst;

use axum::Router;
use axum::extract::Request;
use axum::routing::get;
use cache_layer::{Access, Cache, Mode, Policy};
use cache_layer_tests::{Browser, Postgres, eventually_blocking};
use tokio::runtime::Runtime;
use tokio::sync::watch;
use tower::ServiceExt;

use crate::site::{HOUR, Site, fetch, serve};
use crate::verdicts::Store;

fn admin(cache: &Cache) -> Router {
    Router::new().nest_service("/admin", cache.admin(Access::unprotected()).into_router())
}

fn open(runtime: &Runtime, router: Router) -> Browser {
    let mut browser = Browser::start();
    browser.emulate(1280, "light");
    browser.open(&format!("{}/admin", serve(runtime, router)));
    browser.expect("#link", "live");
    browser
}

#[test]
fn a_wrong_price_shows_in_the_verdict_the_advice_and_the_confirmation_and_is_not_served() {
    let runtime = Runtime::new().unwrap();
    let _inside = runtime.enter();
    let store = Store::new(Cache::builder());
    let (router, mut browser) =
        (store.router(Policy::ttl(HOUR)), open(&runtime, admin(&store.cache)));
    let page = || runtime.block_on(fetch(&router, "/page", &[])).text;
    page();
    store.cache.set_mode(Mode::Shadow);
    eventually_blocking("it has been compared", || {
        page();
        store.cache.stats().route("product").unwrap().verification().compared() > 0
    });
    browser.enter("#explain-url", "/page");
    browser.expect("#explanation", "the whole cache is in shadow mode");

    store.price.store(4712, SeqCst);
    assert!(page().contains("4712"));
    browser.expect("#mismatches", "tagged product:7, seen-by:{token} was still fresh");
    browser.expect("#mismatches", "The first field that differs is offers[].price");
    browser.expect("#modes", "1 wrong (1 built from a wrong value)");
    browser.expect("#advice .alarm", "Wrong answers so far: 1 of");
    browser.expect_no("#advice", "Nothing measured");
    assert!(!browser.text("#mismatches").contains("secret"));

    let button = "#cache-mode [data-mode=on]";
    let has_focus = format!("document.activeElement.matches('{button}')");
    browser.query(button, "click()");
    browser.expect("#mode-verdicts .fault", "1 wrong");
    browser.press_escape();
    assert_eq!(browser.query("#mode-proposal", "hidden"), true);
    assert_eq!((browser.evaluate(&has_focus), store.cache.mode()), (true.into(), Mode::Shadow));

    browser.query(button, "click()");
    browser.query("#mode-confirm", "click()");
    browser.expect("#cache-mode [aria-pressed=true]", "on");
    assert_eq!(browser.evaluate(&has_focus), true);
    assert!(page().contains("4712"));

    browser.query("#cache-mode [data-mode=configured]", "click()");
    browser.query("#mode-confirm", "click()");
    browser.expect_no("#cache-mode", "reset");
    assert_eq!(browser.evaluate("document.activeElement.id"), "modes-card");
    assert_eq!(browser.events("Runtime.exceptionThrown").next(), None);
}

#[test]
fn a_route_is_shadowed_before_its_first_request_shows_its_cost_and_a_restart_is_announced() {
    let runtime = Runtime::new().unwrap();
    let _inside = runtime.enter();
    let cache = Cache::builder().build().unwrap();
    let (process, current) = watch::channel(admin(&cache));
    let front = tower::service_fn(move |it: Request| current.borrow().clone().oneshot(it));
    let mut browser = open(&runtime, Router::new().fallback_service(front));

    browser.enter("#other-route-name", " /slow/{id}");
    browser.expect("#mode-question", "Switch /slow/{id} to shadow mode?");
    browser.query("#mode-confirm", "click()");
    browser.expect("#mode-result", "has had no request for a route of that name");
    browser.expect("#mode-result", "only until it restarts");
    browser.expect("#mode-scope", "a restart undoes its switches");

    let (release, is_released) = watch::channel(false);
    let query = get(async move || drop(is_released.clone().wait_for(|&it| it).await));
    let slow = Router::new().route("/slow/{id}", query);
    let slow = slow.route_layer(cache.layer(Policy::ttl(HOUR).tag("slow")));
    for slow in vec![slow; 25] {
        runtime.spawn(async move { fetch(&slow, "/slow/1", &[]).await });
    }
    browser.expect("#running", "25");
    browser.expect("#running-note", "25 with no guard");
    release.send_replace(true);
    browser.expect("#routes [data-label=Loads]", "25");
    browser.expect("#modes", "24 compared");
    browser.enter("#purge-subject", "slow");
    browser.expect("#purge-result", "In shadow mode, it matched 1 entry");
    browser.enter("#purge-subject", "slow");
    browser.expect("#purge-result", "already purged");

    process.send(admin(&Cache::builder().build().unwrap())).unwrap();
    browser.expect("#restart", "The server restarted at");
    browser.expect("#restart", "That undid the switch of /slow/{id}");
    assert_eq!([browser.text("#mode-result"), browser.text("#mode-scope")], ["", ""]);
    browser.query("#restart-dismiss", "click()");
    assert_eq!(browser.query("#restart", "checkVisibility()"), false);
    assert_eq!(browser.events("Runtime.exceptionThrown").next(), None);
}

#[test]
fn a_misspelt_tag_in_the_followers_mapping_is_pointed_out_and_a_long_key_leaves_the_tags_room() {
    let (runtime, postgres) = (Runtime::new().unwrap(), Postgres::start());
    let _inside = runtime.enter();
    postgres.query("CREATE TABLE items (id int PRIMARY KEY)");
    postgres.query("CREATE PUBLICATION cache_layer FOR TABLE items");
    let site = Site::new(Cache::builder(), Policy::ttl(HOUR).tag("all-the-items"), "");
    let follower = site.cache.follow_postgres(postgres.url());
    let follower = follower.table("items", ["item:{id}", "itme:{id}", "total:{id}"]);
    let _follower = runtime.block_on(follower.start()).unwrap();
    let mut browser = open(&runtime, admin(&site.cache));
    runtime.block_on(async {
        site.cache.set("total", &Policy::ttl(HOUR).tag("total:7"), 1).await;
        for _ in 0..3 {
            site.item(format!("7?search={}", "long".repeat(100))).await;
        }
    });
    browser.expect("#advice", "Writes to items purge itme:{id}, which has matched no policy");
    browser.expect_no("#advice", "purge item:{id}");
    browser.expect_no("#advice", "total:{id}");

    browser.expect("#hottest", "longlong");
    let height = browser.query("#hottest .tag", "offsetHeight").as_u64().unwrap();
    assert!(height < 30, "a tag is broken into lines: {height} px");
}
