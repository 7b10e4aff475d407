//! The disk store when all goes well.

use std::convert::Infallible;
use std::fs;
use std::path::Path;
use std::time::Duration;

use axum::Router;
use axum::routing::get;
use cache_layer::{Cache, Policy, Reach};
use cache_layer_tests::eventually;
use tokio::sync::Semaphore;
use tower::ServiceExt;

use crate::site::{HOST, HOUR, MIB, Site, fetch, filled_file, scratch_file};

/// Where the header has the time of the latest write.
pub const TIME: std::ops::Range<usize> = 32..40;

#[tokio::test]
async fn a_restart_serves_from_the_file_without_a_load() {
    let (_folder, file) = filled_file(1).await;
    let site = Site::on_disk(&file, "new");
    let answer = fetch(&site.router, "/items/0", &[]).await;
    assert_eq!((&*answer.text, site.loads()), ("old", 0));
    assert!(answer.headers["cache-status"].to_str().unwrap().contains("second-tier"));
}

#[tokio::test]
async fn slow_readers_hold_no_more_of_the_file_than_the_memory_allows() {
    const PAD: u64 = MIB / 8;
    let (_folder, file) = scratch_file();
    let path = |id| format!("/items/{id}?pad={PAD}");
    let site = Site::on_disk(&file, "old");
    for id in 0..20 {
        fetch(&site.router, &path(id), &[]).await;
    }
    site.cache.shutdown().await;

    let small = Cache::builder().disk(&file, 64 * MIB).memory(MIB as usize);
    let site = Site::new(small, Policy::ttl(HOUR), "new");
    let mut unread = Vec::new();
    for id in 0..20 {
        let request = http::Request::get(path(id)).header("host", HOST);
        let request = request.body(axum::body::Body::empty()).unwrap();
        unread.push(site.router.clone().oneshot(request).await.unwrap());
    }
    let from_the_file = 20 - site.loads() as u64;
    assert!((MIB..=MIB * 3 / 2).contains(&(from_the_file * PAD)), "{from_the_file}");
}

#[tokio::test]
async fn a_restart_serves_stale_at_once_and_refreshes_behind() {
    static OPEN: Semaphore = Semaphore::const_new(0);
    let (_folder, file) = scratch_file();
    let ttl = Duration::from_millis(1);
    let policy = Policy::ttl(ttl).stale_while_revalidate(HOUR);
    let start = |edition: &'static str| {
        let cache = Cache::builder().disk(&file, MIB).load_timeout(None).build().unwrap();
        let handler =
            async move || OPEN.acquire().await.map(|pass| pass.forget()).map(|()| edition).unwrap();
        (Router::new().route("/", get(handler)).layer(cache.layer(policy.clone())), cache)
    };
    let (router, cache) = start("old");
    OPEN.add_permits(1);
    fetch(&router, "/", &[]).await;
    cache.shutdown().await;
    tokio::time::sleep(5 * ttl).await;

    let (router, cache) = start("new");
    assert_eq!(fetch(&router, "/", &[]).await.text, "old");
    OPEN.add_permits(1);
    eventually("the refresh has run", async || cache.stats().routes()[0].loads() == 1).await;
    eventually("it is served", async || fetch(&router, "/", &[]).await.text == "new").await;
}

#[tokio::test]
async fn an_entry_that_expired_during_the_downtime_is_not_served() {
    let (_folder, file) = scratch_file();
    let ttl = Duration::from_millis(1);
    for edition in ["old", "new"] {
        let site = Site::new(Cache::builder().disk(&file, MIB), Policy::ttl(ttl), edition);
        assert_eq!(site.item(0).await, edition);
        site.cache.shutdown().await;
        tokio::time::sleep(5 * ttl).await;
    }
}

#[tokio::test]
async fn each_variant_survives_a_restart() {
    let (_folder, file) = scratch_file();
    for edition in ["old", "new"] {
        let cache = Cache::builder().disk(&file, MIB).build().unwrap();
        let handler = async move |headers: http::HeaderMap| {
            ([("vary", "accept-language")], format!("{edition} {:?}", headers["accept-language"]))
        };
        let router = Router::new().route("/", get(handler)).layer(cache.layer(Policy::ttl(HOUR)));
        for language in ["de", "fr"] {
            let answer = fetch(&router, "/", &[("accept-language", language)]).await;
            assert_eq!(answer.text, format!("old {language:?}"));
        }
        cache.shutdown().await;
    }
}

#[tokio::test]
async fn dropping_the_cache_hands_the_file_to_the_next() {
    let (_folder, file) = scratch_file();
    Site::on_disk(&file, "old").item(0).await;
    let is_free = || fs::File::open(&file).unwrap().try_lock().is_ok();
    eventually("the file is unlocked", async || is_free()).await;
    assert_eq!(Site::on_disk(&file, "new").item(0).await, "old");
}

#[tokio::test]
async fn a_version_separates_entries_and_shares_purges() {
    let (_folder, file) = filled_file(2).await;
    let site =
        Site::new(Cache::builder().disk(&file, 64 * MIB).version("v2"), Policy::ttl(HOUR), "v2");
    assert_eq!(site.item(0).await, "v2");
    assert_eq!(site.cache.invalidate_tag("item:1").await, Reach::Everywhere);
    site.cache.shutdown().await;

    let site = Site::on_disk(&file, "new");
    assert_eq!([site.item(0).await, site.item(1).await], ["old", "new"]);
}

#[tokio::test]
async fn a_purge_that_the_log_has_dropped_still_holds() {
    let (_folder, file) = scratch_file();
    let start = |edition| Site::new(Cache::builder().disk(&file, MIB), Policy::ttl(HOUR), edition);
    let site = start("old");
    site.item(0).await;
    site.cache.invalidate_tag("item:0").await;
    site.cache.invalidate_tags((0..5000).map(|tag| tag.to_string())).await;
    site.item(1).await;
    assert!(site.has_disk());
    site.cache.shutdown().await;

    let site = start("new");
    assert_eq!([site.item(0).await, site.item(1).await], ["new", "old"]);
}

#[tokio::test]
async fn entries_outlast_the_log_even_if_they_are_not_in_memory() {
    let (_folder, file) = scratch_file();
    let start = |edition| Site::new(Cache::builder().disk(&file, MIB), Policy::ttl(HOUR), edition);
    let site = start("old");
    for id in 0..100 {
        site.item(id).await;
    }
    site.cache.shutdown().await;

    let site = start("new");
    assert_eq!(site.item(0).await, "old");
    for id in 1..=3 {
        site.cache.invalidate_tag(format!("item:{id}")).await;
        site.cache.invalidate_tags((0..700).map(|tag| format!("{id}-{tag}"))).await;
    }
    site.cache.invalidate_tag("item:4").await;
    assert_eq!(site.item(0).await, "old");
    site.cache.shutdown().await;

    let site = start("new");
    for id in 0..100 {
        assert_eq!(site.item(id).await, if (1..=4).contains(&id) { "new" } else { "old" }, "{id}");
    }
}

#[tokio::test]
async fn the_file_stays_within_its_size_and_keeps_the_latest_entries() {
    let mut random = fastrand::Rng::with_seed(1);
    for (limit, largest) in [(MIB, 100), (MIB + 300_000, 14_000), (4 * MIB, 100_000)] {
        let (_folder, file) = scratch_file();
        let start =
            |edition| Site::new(Cache::builder().disk(&file, limit), Policy::ttl(HOUR), edition);
        let (mut items, mut written) = (Vec::new(), 0);
        // Each run writes less than the queue holds, so that every entry reaches the file.
        for run in 1..=12 {
            let site = start("old");
            while written < run * limit / 5 {
                let pad = random.usize(..largest) >> (random.u8(..2) * 6);
                items.push(format!("{}?pad={pad}", items.len()));
                site.item(items.last().unwrap()).await;
                written += pad as u64 + 700;
            }
            site.cache.invalidate_tags((0..10).map(|tag| format!("{run} {tag}"))).await;
            assert!(site.has_disk(), "the store gave up with entries of up to {largest} bytes");
            site.item(run).await;
            site.cache.shutdown().await;
            assert!(fs::metadata(&file).unwrap().len() <= limit);
        }
        let site = start("new");
        assert_eq!([site.item(12).await, site.item(&items[0]).await], ["old", "new"]);
    }
}

#[tokio::test]
async fn an_entry_too_large_for_the_file_is_cached_in_memory_alone() {
    let (_folder, file) = scratch_file();
    for edition in ["old", "new"] {
        let site = Site::new(Cache::builder().disk(&file, MIB), Policy::ttl(HOUR), edition);
        for _ in 0..2 {
            assert_eq!(site.item("0?pad=2000000").await, edition);
        }
        assert!(site.has_disk() && site.loads() == 1);
        site.cache.shutdown().await;
    }
}

#[tokio::test]
async fn a_lower_size_limit_shrinks_the_file() {
    let (_folder, file) = scratch_file();
    let site = Site::on_disk(&file, "old");
    site.item("0?pad=1500000").await;
    site.cache.shutdown().await;
    assert!(fs::metadata(&file).unwrap().len() > MIB);

    let site = Site::new(Cache::builder().disk(&file, MIB), Policy::ttl(HOUR), "new");
    site.item(0).await;
    assert!(site.has_disk() && fs::metadata(&file).unwrap().len() <= MIB);
}

#[tokio::test]
async fn under_zipf_traffic_a_restart_keeps_its_hit_ratio_from_the_first_request() {
    let weights = (1..=1000).scan(0.0, |sum, rank| {
        *sum += 1.0 / f64::from(rank);
        Some(*sum)
    });
    let (weights, mut random) = (Vec::from_iter(weights), fastrand::Rng::with_seed(1));
    let mut hit_ratio = async |site: &Site, requests: usize| {
        let before = site.loads();
        for _ in 0..requests {
            let draw = random.f64() * weights[999];
            site.item(weights.partition_point(|&sum| sum < draw)).await;
        }
        1.0 - (site.loads() - before) as f64 / requests as f64
    };
    let (_folder, file) = scratch_file();
    let site = Site::on_disk(&file, "old");
    let cold = hit_ratio(&site, 1000).await;
    hit_ratio(&site, 10_000).await;
    let warm = hit_ratio(&site, 1000).await;
    site.cache.shutdown().await;

    let restarted = hit_ratio(&Site::on_disk(&file, "new"), 1000).await;
    println!("hit ratio of 1,000 requests: cold {cold}, warm {warm}, restarted {restarted}");
    assert!(cold < 0.95 * warm && restarted >= 0.95 * warm);
}

#[tokio::test(start_paused = true)]
async fn the_popular_urls_of_a_warm_up_survive_a_restart() {
    let (_folder, file) = scratch_file();
    let site = Site::on_disk(&file, "old");
    site.cache.warm_up(site.router.clone(), HOST).popular(2).start().ready().await;
    for id in [1, 2, 2, 3, 3, 3, 4, 4, 4] {
        site.item(id).await;
    }
    tokio::time::sleep(Duration::from_secs(60)).await;
    site.cache.shutdown().await;

    let site = Site::on_disk(&file, "new");
    let warm_up = site.cache.warm_up(site.router.clone(), HOST).popular(2).start();
    warm_up.ready().await;
    assert_eq!((warm_up.progress(), site.loads()), ((2, 2), 0));
    for (id, is_in_memory) in [(2, false), (3, true), (4, true)] {
        let answer = fetch(&site.router, &format!("/items/{id}"), &[]).await;
        assert_eq!(answer.headers["cache-status"] == "cache-layer; hit", is_in_memory);
    }
}

/// Commit `097b1bf` wrote the fixture.
#[tokio::test]
async fn a_file_of_format_1_is_still_read() {
    let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/operate/disk-fixture.bin");
    let (_folder, file) = scratch_file();
    let settings = || Cache::builder().disk(&file, MIB).version("");
    let start = |edition| Site::new(settings(), Policy::pinned(), edition);
    let value = async |site: &Site, number: u32| {
        let load = move || async move { Ok::<_, Infallible>(number) };
        site.cache.get_or_load("answer", &Policy::pinned(), load).await.unwrap()
    };
    fs::copy(&fixture, &file).unwrap();
    let site = start("new");
    // Its responses have a policy that is not `public`, so that release may have stored one user's.
    assert_eq!(site.item("0?pad=5000").await, "new");
    assert_eq!(value(&site, 0).await, 42);
    site.cache.shutdown().await;

    // Its entries make room like any others.
    for run in 1..=3 {
        let site = start("new");
        for id in 0..20 {
            site.item(format!("{run}{id}?pad=15000")).await;
        }
        site.cache.shutdown().await;
    }
    let site = start("newer");
    assert_eq!((value(&site, 0).await, &*site.item("319?pad=15000").await), (0, "new"));
}

#[cfg(unix)]
#[tokio::test]
async fn only_its_owner_can_read_the_file() {
    use std::os::unix::fs::PermissionsExt;
    let (_folder, file) = filled_file(1).await;
    assert_eq!(fs::metadata(file).unwrap().permissions().mode() & 0o777, 0o600);
}

#[test]
fn senseless_disk_settings_are_refused_by_name() {
    let cases = [
        (Cache::builder().disk("cache.bin", 256).redis("redis://127.0.0.1:1"), "at least 1 MiB"),
        (Cache::builder().disk("cache.bin", 256), "at least 1 MiB"),
        (Cache::builder().disk("", MIB), "path of a file"),
    ];
    for (builder, fault) in cases {
        let error = builder.build().unwrap_err().to_string();
        assert!(error.contains("`disk`") && error.contains(fault), "{error}");
    }
}
