//! Policies that are replaced while the layer runs.

use std::time::Duration;

use axum::Router;
use axum::extract::State;
use cache_layer::{Cache, Caching, PoliciesHandle};
use cache_layer_tests::{Logs, eventually};
use futures_util::future::join_all;
use http::StatusCode;

use crate::client::{cache, get, get_with, put, seconds, wait};
use crate::origin::{Origin, page};

struct Site {
    app: Router,
    cache: Cache,
    origin: Origin,
    handle: PoliciesHandle,
}

fn table(settings: &str) -> String {
    format!("'/items/{{id}}' = {{ {settings} }}")
}

impl Site {
    /// The handler of `/items/own` chooses a TTL of an hour.
    fn new(settings: &str) -> Self {
        let (cache, origin) = (cache(), Origin::default());
        let (layer, handle) = cache.reloadable_layer(table(settings).parse().unwrap());
        let handler = async |origin: State<Origin>, uri: http::Uri, headers| {
            let own = (uri.path() == "/items/own").then(|| Caching::new().ttl(seconds(3600)));
            (own, page(origin, uri, headers).await)
        };
        let app = Router::new().fallback(handler).layer(layer).with_state(origin.clone());
        Self { app, cache, origin, handle }
    }

    fn reload(&self, settings: &str) {
        self.handle.replace(table(settings).parse().unwrap());
    }
}

#[tokio::test(start_paused = true)]
async fn a_shorter_ttl_takes_effect_at_once_even_on_a_hot_key() {
    for before in ["ttl = '1h'", "pinned = true"] {
        let site = Site::new(before);
        for _ in 0..1000 {
            get(&site.app, "/items/1").await;
        }
        wait(20).await;
        get(&site.app, "/items/2").await.is("2", "stored");
        site.reload("ttl = '10s'");
        get(&site.app, "/items/1").await.is("3", "stored");
        get(&site.app, "/items/2").await.is("2", "hit");
        wait(10).await;
        get(&site.app, "/items/2").await.is("4", "stored");
    }
}

#[tokio::test(start_paused = true)]
async fn an_entry_that_a_shorter_ttl_makes_stale_is_served_during_one_refresh() {
    let site = Site::new("ttl = '1h'");
    get(&site.app, "/items/1").await;
    wait(20).await;
    site.origin.desk().delay = seconds(1);
    site.reload("ttl = '10s', stale = '1m'");
    for reply in join_all((0..50).map(|_| get(&site.app, "/items/1"))).await {
        reply.is("1", "stale");
    }
    wait(2).await;
    get(&site.app, "/items/1").await.is("2", "hit");
    assert_eq!(site.origin.calls(), 2);
}

#[tokio::test(start_paused = true)]
async fn shorter_windows_and_negative_ttls_take_effect_too() {
    let site = Site::new("ttl = '10s', stale_if_error = '1h', negative_ttl = '1h'");
    get(&site.app, "/items/1").await;
    site.origin.desk().status = StatusCode::NOT_FOUND;
    get(&site.app, "/items/2").await;
    site.origin.desk().status = StatusCode::BAD_GATEWAY;
    wait(60).await;
    site.reload("ttl = '10s', stale_if_error = '2m', negative_ttl = '2m'");
    get(&site.app, "/items/1").await.is("1", "stale-if-error");
    get(&site.app, "/items/2").await.is("2", "hit");
    site.reload("ttl = '10s', stale_if_error = '30s'");
    assert_eq!(get(&site.app, "/items/1").await.status, 502);
    assert_eq!(get(&site.app, "/items/2").await.status, 502);
}

#[tokio::test(start_paused = true)]
async fn entries_their_variants_and_their_purges_outlast_a_harmless_change() {
    let site = Site::new("ttl = '1m', tags = ['item:{id}', 'dropped']");
    site.origin.desk().headers = vec![("vary", "accept-language")];
    let french = [("accept-language", "fr")];
    for path in ["/items/1", "/items/own", "/items/hard", "/items/soft"] {
        get_with(&site.app, path, &french).await;
    }
    wait(2).await;
    site.cache.invalidate_tag("item:hard").await;
    site.cache.invalidate_tag("item:soft").soft().await;
    site.reload("ttl = '5m', tags = ['item:{id}']");
    get_with(&site.app, "/items/1", &french).await.is("1", "hit");
    get_with(&site.app, "/items/hard", &french).await.is("5", "stored");
    get_with(&site.app, "/items/soft", &french).await.is("4", "stale");
    wait(600).await;
    get_with(&site.app, "/items/soft", &french).await.is("7", "stored");
    get_with(&site.app, "/items/own", &french).await.is("2", "hit");
}

#[tokio::test(start_paused = true)]
async fn an_entry_without_a_new_tag_is_not_served_even_as_a_fallback() {
    for tag in ["item:{id}", "item:1"] {
        let site = Site::new("ttl = '1h', stale_if_error = '1h'");
        get(&site.app, "/items/1").await;
        site.reload(&format!("ttl = '1h', stale_if_error = '1h', tags = ['{tag}']"));
        site.origin.desk().status = StatusCode::BAD_GATEWAY;
        assert_eq!(get(&site.app, "/items/1").await.status, 502);
        site.origin.desk().status = StatusCode::OK;
        get(&site.app, "/items/1").await.is("3", "stored");
        site.cache.invalidate_tag("item:1").await;
        get(&site.app, "/items/1").await.is("4", "stored");
    }
}

#[tokio::test(start_paused = true)]
async fn a_load_that_began_under_the_old_policy_does_not_escape_a_new_tag() {
    let site = Site::new("ttl = '1h'");
    site.origin.desk().delay = seconds(2);
    let late = async {
        wait(1).await;
        site.reload("ttl = '1h', tags = ['new']");
        site.cache.invalidate_tag("new").await;
        get(&site.app, "/items/1").await
    };
    let (early, late) = tokio::join!(get(&site.app, "/items/1"), late);
    assert_eq!([early.body, late.body], ["1", "2"]);
}

#[tokio::test(start_paused = true)]
async fn a_refresh_ahead_under_the_old_policy_does_not_escape_it_either() {
    let site = Site::new("ttl = '10s', refresh_ahead = '2s'");
    get(&site.app, "/items/1").await;
    get(&site.app, "/items/1").await;
    site.reload("ttl = '10s', refresh_ahead = '2s', tags = ['new']");
    wait(9).await;
    assert_eq!(site.origin.calls(), 2);
    site.cache.invalidate_tag("new").await;
    get(&site.app, "/items/1").await.is("3", "stored");
}

#[tokio::test(start_paused = true)]
async fn a_write_while_a_route_is_excluded_still_purges_its_url() {
    let site = Site::new("ttl = '1h'");
    get(&site.app, "/items/1").await;
    get(&site.app, "/items/2").await;
    site.reload("exclude = true");
    assert_eq!(get(&site.app, "/items/1").await.body, "3");
    put(&site.app, "/items/1", "").await;
    site.reload("ttl = '1h'");
    get(&site.app, "/items/1").await.is("5", "stored");
    get(&site.app, "/items/2").await.is("2", "hit");
}

#[tokio::test(start_paused = true)]
async fn pinned_entries_that_no_request_can_reach_are_freed() {
    let site = Site::new("pinned = true");
    get(&site.app, "/items/1").await;
    site.reload("pinned = true, advertise = true");
    assert_eq!(site.cache.stats().entries(), 1);
    site.reload("pinned = true, public = true");
    assert_eq!(site.cache.stats().entries(), 0);
}

#[tokio::test]
async fn a_watched_file_may_vanish_and_be_renamed_into_place() {
    let (site, logs) = (Site::new("ttl = '1h'"), Logs::capture());
    let folder = tempfile::tempdir().unwrap();
    let [file, draft] = ["policies.toml", "draft"].map(|name| folder.path().join(name));
    site.handle.watch(&file);
    logs.until("the policies stay as they were").await;
    get(&site.app, "/items/1").await.is("1", "stored");

    std::fs::write(&draft, table("exclude = true")).unwrap();
    std::fs::rename(&draft, &file).unwrap();
    eventually("it is excluded", async || get(&site.app, "/items/1").await.body != "1").await;
    tokio::time::timeout(Duration::from_secs(5), site.cache.shutdown()).await.unwrap();
}

#[test]
fn a_pasted_file_is_refused_with_what_the_paste_left_in_it() {
    for (text, words) in [
        ("```toml\n['/a']\nttl = '1s'\n```", ["line 1", "code fence"]),
        ("['/a']\nttl\u{a0}= '1s'", ["line 2", "U+00A0"]),
        ("['/a']\r\n\r\nttl = “1s”", ["line 3", "U+201C"]),
    ] {
        let error = text.parse::<cache_layer::Policies>().unwrap_err().to_string();
        assert!(words.iter().all(|word| error.contains(word)), "{error}");
    }
    "\u{feff}['/a']\r\nttl = '1s' # a\u{a0}note".parse::<cache_layer::Policies>().unwrap();
}

#[tokio::test]
async fn a_change_that_a_reload_cannot_apply_is_logged() {
    let (site, logs) = (Site::new("ttl = '1h'"), Logs::capture());
    site.reload("ttl = '2h'");
    assert_eq!(logs.count("takes a restart"), 0);
    site.handle.replace((table("ttl = '2h'") + "\n[postgres]\nslot = 'new'").parse().unwrap());
    assert_eq!(logs.count("takes a restart"), 1);
}

#[tokio::test]
async fn a_huge_file_is_refused_and_the_old_policies_stay() {
    let (logs, folder, site) =
        (Logs::capture(), tempfile::tempdir().unwrap(), Site::new("ttl = '1h'"));
    let file = folder.path().join("policies.toml");
    let routes = (0..40_000).map(|number| format!("'/other/{number}' = {{ ttl = '1s' }}\n"));
    std::fs::write(&file, String::from_iter(routes)).unwrap();
    let error = cache_layer::Policies::from_file(&file).unwrap_err().to_string();
    assert!(error.contains("policies.toml") && error.contains("at most 1 MiB"), "{error}");

    site.handle.watch(&file);
    logs.until("at most 1 MiB").await;
    get(&site.app, "/items/1").await.is("1", "stored");
}
