//! Switches, shadow mode and verification on several nodes.

use axum::body::{Body, to_bytes};
use cache_layer::{Access, MismatchCause, Mode, Reach};
use cache_layer_tests::{Redis, eventually};
use http::{Request, StatusCode};
use serde_json::{Value, json};
use tower::ServiceExt;

use crate::rig::{Fleet, HOUR, Node, policy, settings};

async fn until_in(mode: Mode, fleet: &Fleet) {
    for node in &fleet.nodes {
        eventually("the switch has come", async || node.cache.mode() == mode).await;
    }
}

#[tokio::test]
async fn a_switch_made_in_an_outage_arrives_and_outlasts_the_loss_of_redis_and_a_new_version() {
    let mut redis = Redis::start();
    let fleet = Fleet::on(&redis.url()).await;
    redis.kill();
    assert_eq!(fleet.nodes[0].cache.set_mode(Mode::Off).await, Reach::Queued);
    assert_eq!(fleet.nodes[0].cache.mode(), Mode::Off);
    redis.restart();
    until_in(Mode::Off, &fleet).await;

    redis.run(&["FLUSHALL"]);
    let late = Node::join(settings(&redis.url()).version("next"), &fleet.origin).await;
    eventually("the new node is off", async || late.cache.mode() == Mode::Off).await;
    let other = Node::join(settings(&redis.url()).namespace("other"), &fleet.origin).await;
    assert_eq!(other.cache.mode(), Mode::On);
}

#[tokio::test]
async fn switches_of_different_routes_made_at_once_all_hold() {
    let redis = Redis::start();
    let fleet = Fleet::on(&redis.url()).await;
    let names = ["a", "b", "c"];
    for (node, name) in fleet.nodes.iter().zip(names) {
        node.cache.set_route_mode(name, Mode::Off);
    }
    for (node, name) in fleet.nodes.iter().flat_map(|node| names.map(|name| (node, name))) {
        eventually("the route is off", async || {
            let (policy, number) = (policy().name(name), fastrand::u64(..));
            let load = move || async move { Ok::<_, ()>(number) };
            node.cache.get_or_load(name, &policy, load).await.unwrap();
            node.cache.stats().route(name).is_some_and(|route| route.mode() == Mode::Off)
        })
        .await;
    }
}

#[tokio::test]
async fn shadow_mode_predicts_the_hits_that_other_nodes_would_provide() {
    let redis = Redis::start();
    let fleet = Fleet::with(|| settings(&redis.url()).mode(Mode::Shadow), policy()).await;
    let mut predicted = Vec::new();
    for node in &fleet.nodes {
        node.get("/top").await;
        let ratio = || node.cache.stats().routes()[0].verification().predicted_hit_ratio();
        eventually("the read is judged", async || ratio().is_some()).await;
        predicted.extend(ratio());
    }
    assert_eq!((predicted, fleet.origin.loads("/top")), (vec![0.0, 1.0, 1.0], 3));
}

#[tokio::test]
async fn an_entry_that_one_node_finds_wrong_is_purged_on_all() {
    let redis = Redis::start();
    let fleet = Fleet::on(&redis.url()).await;
    fleet.until_serving("/top", "v0").await;
    let checker = Node::join(settings(&redis.url()).verify(1.0), &fleet.origin).await;
    let body = fleet.origin.write();
    checker.until_serving("/top", &body).await;
    fleet.until_serving("/top", &body).await;
    assert_eq!(checker.cache.mismatches()[0].cause(), MismatchCause::MissingPurge);
}

/// Posts `body` to the node's admin router, or gets the path if it is null.
async fn admin(node: &Node, path: &str, body: Value) -> (StatusCode, Value) {
    let request = if body.is_null() { Request::get(path) } else { Request::post(path) };
    let request = request.header("content-type", "application/json");
    let request = request.body(Body::from(body.to_string())).unwrap();
    let router = node.cache.admin(Access::unprotected()).into_router();
    let (head, body) = router.oneshot(request).await.unwrap().into_parts();
    let body = to_bytes(body, usize::MAX).await.unwrap();
    (head.status, serde_json::from_slice(&body).unwrap_or_default())
}

#[tokio::test]
async fn a_switch_on_any_nodes_page_reaches_all_three_and_one_that_joins() {
    let redis = Redis::start();
    let fleet = Fleet::on(&redis.url()).await;
    fleet.until_serving("/top", "v0").await;
    let switches = [
        (json!({"mode": "off"}), "off"),
        (json!({"mode": "configured"}), "on"),
        (json!({"mode": "shadow", "route": " /{id} "}), "shadow"),
        (json!({"mode": "on", "route": "/{id}"}), "on"),
        (json!({"mode": "off", "route": "/{id}"}), "off"),
    ];
    for ((switch, mode), asked) in switches.into_iter().zip(fleet.nodes.iter().cycle()) {
        let receipt = admin(asked, "/mode", switch).await.1;
        let facts = ["reach", "fleet", "known", "mode"].map(|field| &receipt[field]);
        assert_eq!(json!(facts), json!(["everywhere", true, true, mode]));
        for node in &fleet.nodes {
            let shown = async || admin(node, "/overview", Value::Null).await.1;
            eventually(mode, async || shown().await["modes"]["routes"][0]["mode"] == mode).await;
            // A route that is switched on again starts empty.
            eventually(mode, async || node.get("/top").await.is_hit() == (mode == "on")).await;
            let explained = admin(node, "/explain?url=/top", Value::Null).await.1;
            assert_eq!(explained["cached"], mode == "on", "{explained}");
        }
    }

    let late = Node::join(settings(&redis.url()), &fleet.origin).await;
    let listed = admin(&late, "/overview", Value::Null).await.1["modes"]["routes"][0].take();
    assert_eq!(json!([listed["route"], listed["switched"]]), json!(["/{id}", "off"]));
    assert_eq!(late.get("/top").await.header("cache-status"), "");

    let misspelt = admin(&late, "/mode", json!({"mode": "off", "route": "/{di}"})).await.1;
    assert_eq!(misspelt["known"], false);
    for bad in [
        json!({"mode": "of"}),
        json!({"mode": "off", "route": " "}),
        json!({"rute": "/", "mode": "off"}),
    ] {
        assert!(admin(&late, "/mode", bad).await.0.is_client_error());
    }
    assert_eq!(late.cache.mode(), Mode::On);
}

#[tokio::test]
async fn a_route_that_is_not_on_waits_for_no_check_of_the_purge_log() {
    let redis = Redis::start();
    // Longer than a request may take.
    let patient = || settings(&redis.url()).redis_deadline(HOUR).lease(4 * HOUR);
    let Fleet { nodes: [node, ..], .. } = Fleet::with(patient, policy().check_purges()).await;
    let node = Node { router: node.router.layer(node.cache.read_your_writes()), ..node };
    let ahead = "7".repeat(32);
    redis.pause();
    for mode in [Mode::Off, Mode::Shadow] {
        node.cache.set_mode(mode);
        let answer = node.send("/top", &[("cache-position", &ahead)]).await.unwrap();
        assert_eq!(answer.body, "v0");
    }
}
