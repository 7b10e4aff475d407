//! `stampede` and `compare`, on a small data set. They are judged by counts, never by times.

use std::process::Command;

use cache_layer_tests::{Memcached, Port, Redis, ZooKeeper};
use serde_json::Value;

use crate::program::{PROGRAM, Site};

fn output(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

fn failure(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(!output.status.success());
    String::from_utf8(output.stderr).unwrap()
}

fn reports(command: &mut Command) -> Vec<Value> {
    serde_json::from_str(&output(command)).unwrap()
}

/// The list lasts 4 s and may be refreshed from about half of that, so a crowd on a busy machine
/// rightly loads it again.
#[track_caller]
fn assert_queries(queries: u64, expected: u64, p99_ms: f64) {
    let rounds = 1 + (p99_ms / 1800.0) as u64;
    assert!((expected..=expected * rounds).contains(&queries), "{queries} in {p99_ms} ms");
}

#[track_caller]
fn assert_report(report: &Value, queries: u64) {
    assert_eq!([&report["requests"], &report["errors"]], [800, 0], "{report}");
    assert_queries(
        report["queries"].as_u64().unwrap(),
        queries,
        report["p99_ms"].as_f64().unwrap(),
    );
}

fn stampede_under(ulimit: &str, site: &Site) -> Command {
    let mut command = Command::new("sh");
    let script = format!(r#"ulimit {ulimit} && exec "$0" stampede --orders 500"#);
    command.current_dir(site.path("")).args(["-c", &script, PROGRAM]);
    command
}

#[test]
fn the_stampede_shows_one_query_for_800_requests_under_a_low_file_limit() {
    let site = Site::sqlite();
    let table = output(&mut stampede_under("-Sn 256", &site));
    let row = |name: &str| -> Vec<&str> {
        table.lines().find_map(|line| line.strip_prefix(name)).unwrap().split_whitespace().collect()
    };
    let (without, with) = (row("without the layer"), row("with the layer"));
    assert!(without[1].parse::<u32>().unwrap() > 1, "{table}");
    assert_eq!([with[0], with[6]], ["800", "0"], "{table}");
    assert_queries(with[1].parse().unwrap(), 1, with[4].replace(',', "").parse().unwrap());
}

#[test]
fn a_hard_file_limit_that_is_too_low_is_named() {
    assert!(failure(&mut stampede_under("-n 256", &Site::sqlite())).contains("ulimit -Hn"));
}

#[test]
fn three_processes_make_three_queries_alone_and_one_with_redis() {
    let (mut site, redis) = (Site::postgres(), Redis::start());
    site.orders = 500;
    let reports =
        reports(&mut site.command(&format!("stampede --json --nodes 3 --redis {}", redis.url())));
    let [_, alone, fleet] = &reports[..] else { panic!("{reports:?}") };
    assert_report(alone, 3);
    assert_report(fleet, 1);
}

#[test]
fn three_processes_make_one_query_with_memcached_and_zookeeper() {
    let (site, servers) = (Site::sqlite(), [Memcached::start(), Memcached::start()]);
    let list = servers.each_ref().map(Memcached::address).join(",");
    let zookeeper = ZooKeeper::start();
    let fleet = format!("--nodes 3 --memcached {list} --zookeeper {}/shop", zookeeper.address());
    let reports = reports(&mut site.command(&format!("stampede --json {fleet}")));
    let fleet = &reports[2];
    assert_eq!(fleet["setup"], "with the layer, Memcached and ZooKeeper");
    assert_report(fleet, 1);
    assert!(!zookeeper.command("srvr").contains("Zxid: 0x0\n"), "the shops used it");
}

#[test]
fn an_experiment_does_not_go_ahead_without_its_redis() {
    let closed = Port::free();
    for experiment in ["stampede", "compare"] {
        let site = Site::sqlite();
        let error =
            failure(&mut site.command(&format!("{experiment} --redis redis://127.0.0.1:{closed}")));
        assert!(error.contains("cannot reach Redis"), "{error}");
    }
}

#[test]
fn compare_reports_every_strategy_and_draws_them() {
    let site = Site::sqlite();
    let reports = reports(&mut site.command("compare --json --rate 100 --seconds 4 --ttl 1500ms"));
    let names: Vec<&str> =
        reports.iter().map(|report| report["strategy"].as_str().unwrap()).collect();
    assert_eq!(names, ["ttl", "single-flight", "xfetch", "swr", "recommended"]);

    let chart = std::fs::read_to_string(site.path("compare.svg")).unwrap();
    assert_eq!(chart.matches("<polyline").count(), 10);
    for (name, report) in names.into_iter().zip(&reports) {
        assert!(chart.contains(&format!(">{name}</text>")));
        assert_eq!([&report["requests"], &report["errors"]], [400, 0], "{report}");
        assert!(report["queries"].as_u64() >= Some(1), "{report}");
        assert!(report["expiry_p99_ms"].as_f64() > Some(0.0), "{report}");
        assert!(name == "ttl" || report["queries"].as_u64() <= Some(10), "{report}");
        let served_stale = report["stale_percent"].as_f64() > Some(0.0);
        assert!(name == "recommended" || served_stale == (name == "swr"), "{report}");
    }
}

#[cfg(target_os = "linux")]
#[test]
fn compare_measures_the_cpu_of_either_database() {
    for mut site in [Site::sqlite(), Site::postgres()] {
        site.orders = 20_000;
        let flags = "compare --json --strategies none --rate 10 --seconds 2 --ttl 1s";
        let report = &reports(&mut site.command(flags))[0];
        assert_eq!(report["queries"], 20, "{report}");
        assert!(report["database_cpu_seconds"].as_f64() > Some(0.0), "{report}");
    }
}
