//! Which builds of an application share entries.

use std::convert::Infallible;
use std::env;
use std::path::Path;
use std::process::Command;

use cache_layer::Policy;
use cache_layer_tests::Redis;

use crate::rig::{HOUR, Node, Origin, settings};

/// Prints a value and a response, which are `ANSWER` unless they are found in Redis.
#[tokio::test]
#[ignore = "the test below runs it as a program"]
async fn one_run() {
    let Ok([url, answer]) =
        env::var("RUN").map(|it| [0, 1].map(|n| it.split(' ').nth(n).unwrap().to_owned()))
    else {
        return;
    };
    let (builder, origin) = (settings(&url), Origin::default());
    origin.set_header("x-answer", &answer);
    let builder = env::var("VERSION").into_iter().fold(builder, |it, name| it.version(name));
    let node = Node::join(builder, &origin).await;
    let (policy, load) = (Policy::ttl(HOUR).tag("page"), async || Ok::<_, Infallible>(answer));
    let value = node.cache.get_or_load("value", &policy, load).await.unwrap();
    println!("got {value} {}.", node.get("/page").await.header("x-answer"));
    node.cache.shutdown().await;
}

#[tokio::test]
async fn a_build_shares_entries_only_with_itself_unless_a_version_says_more() {
    let (redis, folder) = (Redis::start(), tempfile::tempdir().unwrap());
    let (old, new) = (env::current_exe().unwrap(), folder.path().join("new"));
    let rebuild = r#"cp "$0" "$1" && echo >> "$1""#;
    assert!(
        Command::new("sh").args(["-c", rebuild]).args([&old, &new]).status().unwrap().success()
    );
    let run = |program: &Path, version: Option<&str>, answer: &str, expected: &str| {
        let mut command = Command::new(program);
        command.args(["--ignored", "--nocapture", "--exact", "builds::one_run"]);
        command.env_remove("VERSION").envs(version.map(|name| ("VERSION", name)));
        let output = command.env("RUN", format!("{} {answer}", redis.url())).output().unwrap();
        let said = String::from_utf8_lossy(&output.stdout);
        assert!(said.contains(&format!("got {expected} {expected}.")), "{answer}: {output:?}");
    };
    run(&old, None, "a", "a");
    run(&old, None, "b", "a");
    run(&new, None, "c", "c");
    run(&old, Some("1"), "d", "d");
    run(&new, Some("1"), "e", "d");

    let node = Node::join(settings(&redis.url()), &Origin::default()).await;
    node.cache.invalidate_tag("page").await;
    run(&new, None, "f", "f");
}
