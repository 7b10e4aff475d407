//! What reaches Prometheus, and the dashboard and alert rules that read it.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use cache_layer::{Cache, Policy};
use cache_layer_tests::{Postgres, Redis, eventually};
use metrics::set_default_local_recorder;
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusRecorder};
use serde_json::{Value, json};

use crate::site::{HOUR, Site, fetch, scratch_file};

const HITS: &str =
    r#"cache_layer_requests_total{route="/items/{id}",outcome="hit",reason="memory"}"#;
const A_ROUND: Duration = Duration::from_millis(1100);

fn recorder() -> PrometheusRecorder {
    PrometheusBuilder::new().set_buckets(&[0.1, 1.0]).unwrap().build_recorder()
}

fn sample(recorder: &PrometheusRecorder, series: &str) -> Option<f64> {
    recorder
        .handle()
        .render()
        .lines()
        .find_map(|line| line.strip_prefix(series)?.trim().parse().ok())
}

async fn site_with_hits(hits: usize) -> Site {
    let site = Site::new(Cache::builder(), Policy::ttl(HOUR), "");
    for _ in 0..=hits {
        site.item(0).await;
    }
    site
}

fn shipped(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../ops").join(name)
}

fn promtool(command: [&str; 2], file: &Path) {
    let output = Command::new("promtool").args(command).arg(file).output();
    let output = output.expect("promtool, which scripts/test installs");
    let said = [output.stdout, output.stderr].concat();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&said));
}

#[tokio::test(start_paused = true)]
async fn counts_are_published_each_second_and_at_shutdown() {
    let recorder = recorder();
    let _installed = set_default_local_recorder(&recorder);
    let site = site_with_hits(3).await;
    for _ in 0..2 {
        tokio::time::sleep(A_ROUND).await;
        assert_eq!(sample(&recorder, HITS), Some(3.0));
    }
    site.item(0).await;
    assert_eq!(sample(&recorder, HITS), Some(3.0), "a hit does not call the recorder");
    site.cache.shutdown().await;
    assert_eq!(sample(&recorder, HITS), Some(4.0));
    assert_eq!(sample(&recorder, "cache_layer_entries"), Some(1.0));
}

#[tokio::test(start_paused = true)]
async fn a_recorder_installed_late_gets_every_count_and_description() {
    let _site = site_with_hits(3).await;
    tokio::time::sleep(A_ROUND).await;
    let recorder = recorder();
    let _installed = set_default_local_recorder(&recorder);
    tokio::time::sleep(A_ROUND).await;
    assert_eq!(sample(&recorder, HITS), Some(3.0));
    assert!(recorder.handle().render().contains("# HELP cache_layer_requests_total"));
}

#[test]
fn a_cache_built_outside_a_runtime_publishes_too() {
    let recorder = recorder();
    let _installed = set_default_local_recorder(&recorder);
    let site = Site::new(Cache::builder(), Policy::ttl(HOUR), "");
    tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap().block_on(async {
        site.item(0).await;
        site.item(0).await;
        site.cache.shutdown().await;
    });
    assert_eq!(sample(&recorder, HITS), Some(1.0));
}

#[tokio::test(start_paused = true)]
async fn the_counters_of_two_caches_add_up() {
    let recorder = recorder();
    let _installed = set_default_local_recorder(&recorder);
    let _sites = [site_with_hits(3).await, site_with_hits(4).await];
    tokio::time::sleep(A_ROUND).await;
    assert_eq!(sample(&recorder, HITS), Some(7.0));
}

#[tokio::test(start_paused = true)]
async fn the_gauges_of_several_caches_stay_apart() {
    let recorder = recorder();
    let _installed = set_default_local_recorder(&recorder);
    let mut sites = Vec::new();
    for (entries, name) in [(1, ""), (2, "pages"), (3, "rows")] {
        let site = Site::new(Cache::builder().metrics_name(name), Policy::ttl(HOUR), "");
        for id in 0..entries {
            site.item(id).await;
        }
        tokio::time::sleep(A_ROUND).await;
        sites.push(site);
    }
    let labels = ["", r#"{cache="pages"}"#, r#"{cache="rows"}"#];
    let entries = labels.map(|label| sample(&recorder, &format!("cache_layer_entries{label}")));
    assert_eq!(entries, [1.0, 2.0, 3.0].map(Some));
}

#[tokio::test(start_paused = true)]
async fn a_recorder_of_the_version_that_axum_prometheus_uses_gets_the_same_series() {
    let (new, old) = (recorder(), metrics_exporter_prometheus_0_18::PrometheusBuilder::new());
    let old = old.set_buckets(&[0.1, 1.0]).unwrap().build_recorder();
    let _old = metrics_0_24::set_default_local_recorder(&old);
    let _new = set_default_local_recorder(&new);
    site_with_hits(3).await.cache.shutdown().await;

    let [old, new] = [old.handle().render(), new.handle().render()];
    assert!(old.contains(&format!("{HITS} 3")), "{old}");
    assert_eq!(BTreeSet::from_iter(old.lines()), BTreeSet::from_iter(new.lines()));
}

#[tokio::test(start_paused = true)]
async fn a_counter_is_there_before_its_first_count() {
    let recorder = recorder();
    let _installed = set_default_local_recorder(&recorder);
    let _site = site_with_hits(0).await;
    tokio::time::sleep(A_ROUND).await;
    let sheds =
        r#"cache_layer_requests_total{route="/items/{id}",outcome="shed",reason="queue-full"}"#;
    assert_eq!([HITS, sheds].map(|series| sample(&recorder, series)), [Some(0.0); 2]);
}

#[tokio::test]
async fn a_full_redis_shows_although_it_is_up() {
    const REFUSALS: &str = "cache_layer_second_tier_refusals_total";
    let (redis, recorder) = (Redis::start(), recorder());
    let _installed = set_default_local_recorder(&recorder);
    let builder = Cache::builder().redis(redis.url()).redis_deadline(Duration::from_secs(30));
    let site = Site::new(builder, Policy::ttl(HOUR), "");
    site.item(0).await;
    eventually("it is up", async || sample(&recorder, "cache_layer_second_tier_up") == Some(1.0))
        .await;
    assert_eq!(sample(&recorder, REFUSALS), Some(0.0));
    redis.run(&["CONFIG", "SET", "maxmemory", "1"]);
    site.item(1).await;
    eventually("it is counted", async || sample(&recorder, REFUSALS) >= Some(1.0)).await;
    assert_eq!(sample(&recorder, "cache_layer_second_tier_up"), Some(1.0));
}

#[tokio::test(start_paused = true)]
async fn a_load_lands_in_the_bucket_of_its_duration() {
    let recorder = recorder();
    let _installed = set_default_local_recorder(&recorder);
    let load = || async {
        tokio::time::sleep(Duration::from_millis(380)).await;
        Ok::<_, std::convert::Infallible>(1)
    };
    let cache = Cache::builder().build().unwrap();
    cache.get_or_load("top", &Policy::ttl(HOUR).name("top"), load).await.unwrap();
    let bucket =
        |le| format!(r#"cache_layer_load_duration_seconds_bucket{{route="top",le="{le}"}}"#);
    assert_eq!(["0.1", "1"].map(|le| sample(&recorder, &bucket(le))), [Some(0.0), Some(1.0)]);
}

#[tokio::test(start_paused = true)]
async fn labels_hold_no_url_and_no_user() {
    let recorder = recorder();
    let _installed = set_default_local_recorder(&recorder);
    let policy = Policy::ttl(HOUR).per_user(|request| request.uri.query().map(String::from));
    let (site, mut series) = (Site::new(Cache::builder(), policy, ""), Vec::new());
    for users in [0..1, 1..300] {
        for user in users {
            fetch(&site.router, &format!("/items/secret{user}?user=secret{user}"), &[]).await;
        }
        tokio::time::sleep(A_ROUND).await;
        series.push(recorder.handle().render().lines().count());
    }
    assert!(series[0] == series[1] && !recorder.handle().render().contains("secret"));
}

#[test]
fn the_alert_rules_pass_promtool_and_fire_when_they_should() {
    promtool(["check", "rules"], &shipped("prometheus-alerts.yml"));
    promtool(["test", "rules"], &shipped("prometheus-alerts.test.yml"));
}

#[test]
fn every_query_of_the_dashboard_is_valid_promql() {
    let dashboard = std::fs::read_to_string(shipped("grafana-dashboard.json")).unwrap();
    let dashboard: Value =
        serde_json::from_str(&dashboard.replace("$__rate_interval", "1m")).unwrap();
    let panels = dashboard["panels"].as_array().unwrap();
    let targets = panels.iter().flat_map(|panel| panel["targets"].as_array().unwrap());
    let rule = |(index, target): (usize, &Value)| json!({"record": format!("q{index}"), "expr": target["expr"]});
    let rules: Vec<Value> = targets.enumerate().map(rule).collect();
    assert!(rules.len() > 10);
    let (_folder, file) = scratch_file();
    std::fs::write(&file, json!({"groups": [{"name": "panels", "rules": rules}]}).to_string())
        .unwrap();
    promtool(["check", "rules"], &file);
}

#[tokio::test]
async fn every_metric_that_is_named_is_exported_and_every_export_is_documented() {
    let recorder = recorder();
    let _installed = set_default_local_recorder(&recorder);
    let (_folder, file) = scratch_file();
    let (site, postgres) = (Site::on_disk(&file, ""), Postgres::start());
    postgres.query("CREATE TABLE items (id int PRIMARY KEY)");
    postgres.query("CREATE PUBLICATION cache_layer FOR TABLE items");
    site.cache.follow_postgres(postgres.url()).table("items", ["items"]).start().await.unwrap();
    site.item(0).await;
    site.cache.shutdown().await;
    // Its servers need not answer for it to say that they are away.
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = silent.local_addr().unwrap().to_string();
    let locked = Cache::builder().redis(format!("redis://{address}")).zookeeper(&address);
    locked.build().unwrap().shutdown().await;
    let rendered = recorder.handle().render();

    let names = |text: &str| -> BTreeSet<String> {
        let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
        words.filter(|word| word.starts_with("cache_layer_")).map(String::from).collect()
    };
    let read = |name| names(&std::fs::read_to_string(shipped(name)).unwrap());
    for file in ["prometheus-alerts.yml", "grafana-dashboard.json"] {
        let missing = &read(file) - &names(&rendered);
        assert!(missing.is_empty() && read(file).len() > 5, "{file} names {missing:?}");
    }
    let listed = |kind| {
        names(&String::from_iter(
            rendered.split_inclusive('\n').filter(|line| line.starts_with(kind)),
        ))
    };
    assert_eq!(listed("# HELP"), listed("# TYPE"));
    assert_eq!(listed("# TYPE"), read("../docs/reference/monitoring.md"));
}

#[tokio::test]
async fn followers_whose_slots_have_one_name_add_up() {
    let (recorder, postgres) = (recorder(), Postgres::start());
    let _installed = set_default_local_recorder(&recorder);
    postgres.query(
        "CREATE TABLE few (id int PRIMARY KEY); CREATE TABLE many (id int PRIMARY KEY);
        CREATE PUBLICATION cache_layer FOR TABLE few, many",
    );
    let cache = Cache::builder().build().unwrap();
    for table in ["few", "many"] {
        cache.follow_postgres(postgres.url()).table(table, [table]).start().await.unwrap();
    }
    postgres.query("INSERT INTO few VALUES (1); INSERT INTO many SELECT generate_series(1, 10)");
    let rows = || Vec::from_iter(cache.stats().followers().iter().map(|it| it.rows()));
    eventually("both have read their rows", async || rows() == [1, 10]).await;
    tokio::time::sleep(A_ROUND).await;
    cache.shutdown().await;
    let series = r#"cache_layer_follower_rows_total{slot="cache_layer"}"#;
    assert_eq!(sample(&recorder, series), Some(11.0));
}
