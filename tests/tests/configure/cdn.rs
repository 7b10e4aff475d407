//! A CDN in front, on one node: the tags that it is told, and the hook that purges it.

use std::convert::Infallible;
use std::future::pending;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::extract::State;
use axum::routing::any;
use cache_layer::{Access, Cache, CacheBuilder, Caching, CdnPurge, Mode, Policy};
use cache_layer_tests::Logs;
use futures_util::future::join;
use http::{Request, StatusCode};
use tokio::time::sleep;

use crate::client::{Reply, get, get_with, put, seconds, send, wait};
use crate::origin::{Origin, page};

const KEPT: &str = "max-age=0, s-maxage=600";

#[derive(Clone, Default)]
struct Calls(Arc<Mutex<Vec<CdnPurge>>>);

impl Calls {
    fn note(&self, purge: CdnPurge) -> usize {
        let mut calls = self.0.lock().unwrap();
        calls.push(purge);
        calls.len()
    }

    fn take(&self) -> Vec<CdnPurge> {
        std::mem::take(&mut self.0.lock().unwrap())
    }
}

fn hooked(builder: CacheBuilder) -> (Cache, Calls) {
    let calls = Calls::default();
    let noted = calls.clone();
    let hook = move |purge| {
        noted.note(purge);
        async { Ok::<_, Infallible>(()) }
    };
    (builder.jitter_share(0.0).on_cdn_purge(hook).build().unwrap(), calls)
}

fn policy() -> Policy {
    Policy::ttl(seconds(30)).early_refresh(false).send_surrogate_key()
}

fn site(cache: &Cache, policy: Policy) -> (Router, Origin) {
    let origin = Origin::default();
    origin.desk().headers = vec![("cache-control", KEPT), ("surrogate-control", "max-age=600")];
    let app = Router::new().route("/{id}", any(page)).with_state(origin.clone());
    (app.route_layer(cache.layer(policy)), origin)
}

fn is_reached(reply: &Reply, purge: &CdnPurge) -> bool {
    reply.header("surrogate-key").split(' ').any(|key| purge.keys().iter().any(|it| it == key))
}

#[track_caller]
fn assert_kept(reply: &Reply, is_kept: bool) {
    let expected = if is_kept { [KEPT, "max-age=600"] } else { ["private, max-age=0", "no-store"] };
    assert_eq!(["cache-control", "surrogate-control"].map(|name| reply.header(name)), expected);
}

#[tokio::test(start_paused = true)]
async fn every_kind_of_purge_reaches_the_hook_once_with_a_key_of_the_pages_that_it_ends() {
    async fn built_from_a_value(
        State(cache): State<Cache>,
        uri: http::Uri,
    ) -> impl axum::response::IntoResponse {
        let id = &uri.path()[1..];
        let policy = Policy::ttl(seconds(600)).tag(format!("inner {id}"));
        cache.get_or_load(id, &policy, || async { Ok::<_, Infallible>(0) }).await.unwrap();
        (Caching::new().tag(format!("é {id}")), [("cache-tag", format!("x, given:{id}"))])
    }
    let (cache, calls) = hooked(Cache::builder());
    let admin = cache.admin(Access::token("a-long-enough-token").unwrap()).into_router();
    let app = Router::new()
        .route("/{id}", any(built_from_a_value))
        .with_state(cache.clone())
        .route_layer(cache.layer(policy().tag_template("page:{id}")));
    let other = get(&app, "/b").await;
    for way in 0..10 {
        let before = get(&app, "/a").await;
        match way {
            0 => drop(cache.invalidate_tag("page:a").await),
            1 => drop(cache.invalidate_tag("é a").await),
            2 => drop(cache.invalidate_tag("given:a").await),
            3 => cache.invalidate_tag("inner a").now(),
            4 => drop(cache.invalidate_key("a").await),
            5 => drop(cache.set("a", &Policy::ttl(seconds(600)), 1).await),
            6 => drop(cache.invalidate_uri(&"/a".parse().unwrap()).await),
            7 => drop(put(&app, "/a", "").await),
            8 => {
                let order = Request::post("/purge")
                    .header("authorization", "Bearer a-long-enough-token")
                    .header("content-type", "application/json");
                send(&admin, order.body(Body::from(r#"{"tag":"page:a"}"#)).unwrap()).await;
            }
            _ => drop(cache.invalidate_all().await),
        }
        wait(2).await;
        let [purge] = &calls.take()[..] else { panic!("way {way} did not make one call") };
        assert!(is_reached(&before, purge) && !purge.is_soft(), "{way}: {purge:?} {before:?}");
        assert_eq!(is_reached(&other, purge), way == 9);
        get(&app, "/a").await.is("", "stored");
    }
}

#[tokio::test(start_paused = true)]
async fn a_write_that_creates_something_purges_the_cdns_404s_and_none_of_its_other_pages() {
    let (cache, calls) = hooked(Cache::builder());
    let (app, origin) = site(&cache, policy());
    let found = get(&app, "/a").await;
    origin.desk().status = StatusCode::NOT_FOUND;
    let missing = get(&app, "/b").await;
    origin.desk().status = StatusCode::CREATED;
    put(&app, "/c", "").await;
    wait(2).await;
    let [purge] = &calls.take()[..] else { panic!("the write did not make one call") };
    assert_eq!([is_reached(&found, purge), is_reached(&missing, purge)], [false, true]);
}

#[tokio::test(start_paused = true)]
async fn tags_are_read_from_the_headers_of_cdns_as_groups_are() {
    let cache = crate::client::cache();
    let (app, origin) = site(&cache, Policy::ttl(seconds(30)));
    origin.desk().headers = vec![
        ("surrogate-key", "a  b,c"),
        ("surrogate-key", "d"),
        ("cache-tag", "e , f,,"),
        ("cache-group-invalidation", "\"f\""),
    ];
    assert_eq!(get(&app, "/1").await.header("surrogate-key"), "a  b,c, d");
    for (tag, how) in [
        ("b", "hit"),
        ("", "hit"),
        ("a", "stored"),
        ("b,c", "stored"),
        ("d", "stored"),
        ("e", "stored"),
    ] {
        cache.invalidate_tag(tag).await;
        assert!(get(&app, "/1").await.header("cache-status").contains(how), "{tag}");
    }
    put(&app, "/2", "").await;
    get(&app, "/1").await.is("7", "stored");
}

#[tokio::test(start_paused = true)]
async fn neither_the_cdn_nor_the_hook_is_told_of_a_user() {
    let (cache, calls) = hooked(Cache::builder());
    let (app, _) = site(&cache, policy().per_user(|_| Some("ada")).tag("user:ada"));
    for how in ["stored", "hit"] {
        let reply = get(&app, "/1").await;
        assert_kept(reply.is("1", how), false);
        assert_eq!(reply.header("surrogate-key"), "");
    }
    cache.invalidate_tag("user:ada").await;
    wait(1).await;
    let told = format!("{:?}", calls.take());
    assert!(told.contains("keys") && !told.contains("user") && !told.contains("ada"), "{told}");
}

#[tokio::test(start_paused = true)]
async fn a_cdn_may_keep_only_a_fresh_entry() {
    let cache = Cache::builder().jitter_share(0.0).build().unwrap();
    let (app, origin) = site(&cache, policy().stale_while_revalidate(seconds(60)).tag("t"));
    assert_kept(get(&app, "/1").await.is("1", "stored"), true);
    assert_kept(get_with(&app, "/1", &[("cookie", "a=b")]).await.is("2", "credentials"), false);

    wait(2).await;
    cache.invalidate_tag("t").soft().await;
    assert_kept(get(&app, "/1").await.is("1", "stale"), false);
    wait(1).await;
    assert_kept(get(&app, "/1").await.is("3", "hit"), true);
    wait(31).await;
    assert_kept(get(&app, "/1").await.is("3", "stale"), false);

    origin.desk().delay = seconds(2);
    for (uri, is_soft) in [("/2", false), ("/3", true)] {
        let overtake = async {
            wait(1).await;
            let purge = cache.invalidate_tag("t");
            if is_soft { purge.soft() } else { purge }.await
        };
        assert_kept(&join(get(&app, uri), overtake).await.0, false);
    }

    let small = Cache::builder().max_body(1).build().unwrap();
    let (app, origin) = site(&small, policy());
    origin.desk().calls = 10;
    assert_kept(get(&app, "/1").await.is("11", "too-large"), false);
}

#[tokio::test(start_paused = true)]
async fn a_cdn_may_not_keep_the_404_of_an_unknown_id() {
    let cache = crate::client::cache();
    let known = cache.known_ids("pages", 1000, async || Ok::<_, String>([1]));
    known.ready().await;
    let (app, origin) = site(&cache, policy().only_known(&known, "{id}"));
    let reply = get(&app, "/2").await;
    assert_eq!((reply.status, origin.calls()), (404, 0));
    assert!(reply.header("cache-control").contains("private"), "{reply:?}");
}

#[tokio::test(start_paused = true)]
async fn a_page_is_private_while_it_is_built_from_an_outdated_value_or_has_too_many_tags() {
    let cache = crate::client::cache();
    let value = {
        let cache = cache.clone();
        async move || {
            let load = || async {
                wait(5).await;
                Ok::<_, Infallible>(String::from("old"))
            };
            cache.get_or_load("v", &Policy::pinned(), load).await.unwrap()
        }
    };
    let app = Router::new().fallback(value).layer(cache.layer(policy().advertise()));
    assert_eq!(get(&app, "/1").await.header("cache-control"), "max-age=30");
    cache.invalidate_key("v").soft().await;
    let reply = get(&app, "/2").await;
    assert_eq!(reply.header("cache-control"), "private, max-age=0");
    assert_eq!(reply.header("surrogate-key"), "", "other nodes take the entry for fresh");

    for (count, fits) in [(400, true), (500, false)] {
        let many = (0..count).fold(policy(), |policy, index| policy.tag(index.to_string()));
        let reply = get(&site(&crate::client::cache(), many).0, "/1").await;
        assert_kept(reply.is("1", "stored"), fits);
        assert_eq!(reply.header("surrogate-key").is_empty(), !fits);
    }
}

#[tokio::test(start_paused = true)]
async fn a_route_that_is_not_on_gives_a_cdn_no_users_page_and_none_that_a_purge_would_miss() {
    for mode in [Mode::Off, Mode::Shadow] {
        for policy in [policy(), Policy::ttl(seconds(30)).per_user(|_| Some("ada"))] {
            let cache = Cache::builder().mode(mode).build().unwrap();
            let (app, _) = site(&cache, policy);
            for _ in 0..2 {
                assert_kept(&get(&app, "/1").await, false);
                wait(2).await;
            }
            let predicted = cache.stats().routes()[0].verification().predicted_hit_ratio();
            assert_eq!(predicted, (mode == Mode::Shadow).then_some(0.5));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_entry_that_was_stored_without_the_header_is_not_served_in_its_place() {
    let cache = crate::client::cache();
    get(&site(&cache, Policy::ttl(seconds(30))).0, "/1").await;
    get(&site(&cache, policy()).0, "/1").await.is("1", "stored");
}

#[tokio::test(start_paused = true)]
async fn the_hook_waits_for_replicas_and_gets_batches_of_one_kind() {
    let (cache, calls) = hooked(Cache::builder().replica_lag(seconds(2)));
    cache.invalidate_tag("soft").soft().now();
    cache.invalidate_tags((0..150).map(|index| index.to_string())).await;
    sleep(Duration::from_millis(2240)).await;
    assert!(calls.take().is_empty());
    wait(60).await;
    let sizes = calls.take().into_iter().map(|purge| (purge.keys().len(), purge.is_soft()));
    assert_eq!(Vec::from_iter(sizes), [(100, false), (50, false), (1, true)]);
}

#[tokio::test(start_paused = true)]
async fn a_hook_that_fails_is_called_again_and_its_queue_is_bounded() {
    let (logs, calls) = (Logs::capture(), Calls::default());
    let noted = calls.clone();
    let hook = move |purge| {
        let number = noted.note(purge);
        assert!(number != 2, "the hook's own bug");
        async move {
            match number {
                1 => Err("refused"),
                3 => pending().await,
                _ => Ok(()),
            }
        }
    };
    let cache = Cache::builder().on_cdn_purge(hook).build().unwrap();
    cache.invalidate_tag("a").await;
    wait(1).await;
    cache.invalidate_tags((0..=100_000).map(|index| index.to_string())).await;
    wait(60).await;
    let calls = calls.take();
    assert!(calls.len() == 5 && calls[..4].iter().all(|call| call.keys() == calls[0].keys()));
    assert_eq!(calls[4].keys(), ["000000000000"]);
    assert_eq!(logs.count("the purge hook failed"), 1);
}

#[tokio::test(start_paused = true)]
async fn shutdown_delivers_what_waits_or_says_that_it_could_not() {
    let (logs, (cache, calls)) = (Logs::capture(), hooked(Cache::builder()));
    cache.invalidate_tag("a").now();
    cache.shutdown().await;
    assert_eq!((calls.take().len(), logs.count("never reached")), (1, 0));

    let cache = Cache::builder().on_cdn_purge(|_| async { Err("refused") }).build().unwrap();
    cache.invalidate_tag("a").now();
    cache.shutdown().await;
    drop(cache);
    assert_eq!(logs.count("never reached the purge hook"), 1);
}

#[test]
fn purges_wait_for_a_runtime_and_outlive_one() {
    let runtime = || {
        let mut builder = tokio::runtime::Builder::new_current_thread();
        builder.enable_time().start_paused(true).build().unwrap()
    };
    let (cache, calls) = hooked(Cache::builder());
    cache.invalidate_tag("a").now();
    runtime().block_on(async {
        cache.invalidate_tag("b").await;
        tokio::task::yield_now().await;
    });
    runtime().block_on(cache.shutdown());
    assert_eq!(calls.take()[0].keys().len(), 2);
}
