//! What nodes get from another node's load.

use std::time::Duration;

use cache_layer::Policy;
use cache_layer_tests::{Redis, eventually};
use futures_util::future::try_join_all;
use http::StatusCode;

use crate::rig::{Fleet, HOUR, Monitor, Node, policy, settings};

#[tokio::test]
async fn an_entry_crosses_with_its_status_headers_and_age() {
    let redis = Redis::start();
    let fleet = Fleet::on(&redis.url()).await;
    fleet.origin.set_status(StatusCode::MOVED_PERMANENTLY);
    fleet.origin.set_header("location", "/new");
    let loaded = fleet.nodes[0].send("/old", &[]).await.unwrap();
    eventually("the entry is over a second old", async || {
        fleet.nodes[0].send("/old", &[]).await.unwrap().header("age").parse::<u32>().unwrap() > 1
    })
    .await;

    let copy = fleet.nodes[1].send("/old", &[]).await.unwrap();
    assert!(copy.is_from_redis(), "{copy:?}");
    assert_eq!((copy.status, &copy.body), (loaded.status, &loaded.body));
    assert_eq!(copy.header("location"), "/new");
    assert_eq!(copy.header("etag"), loaded.header("etag"));
    assert!(copy.header("age").parse::<u32>().unwrap() >= 1);
}

#[tokio::test]
async fn a_failure_reaches_every_node_and_none_retries() {
    let redis = Redis::start();
    let fleet = Fleet::on(&redis.url()).await;
    fleet.assert_works("warm").await;
    let monitor = Monitor::start(&redis);
    fleet.origin.set_status(StatusCode::INTERNAL_SERVER_ERROR);
    fleet.origin.hold();
    let herd = fleet.send_herd("/top");
    monitor.until_entry_calls(3).await;
    fleet.origin.release();

    for answer in try_join_all(herd).await.unwrap() {
        assert_eq!(answer.status, 500);
    }
    assert_eq!(fleet.origin.loads("/top"), 1);
    fleet.origin.set_status(StatusCode::OK);
    eventually("the failure is not kept", async || {
        fleet.nodes[1].send("/top", &[]).await.unwrap().status == 200
    })
    .await;
}

#[tokio::test]
async fn a_new_node_falls_back_on_a_stale_entry_in_redis() {
    let redis = Redis::start();
    let ttl = Duration::from_millis(100);
    let policy = Policy::ttl(ttl).stale_if_error(HOUR).public();
    let fleet = Fleet::with(|| settings(&redis.url()), policy).await;
    fleet.nodes[0].get("/top").await;
    tokio::time::sleep(ttl * 2).await;

    fleet.origin.write();
    fleet.origin.set_status(StatusCode::SERVICE_UNAVAILABLE);
    assert_eq!(fleet.nodes[1].get("/top").await.body, "v0");
    assert_eq!(fleet.origin.loads("/top"), 2);
}

#[tokio::test]
async fn one_node_refreshes_a_stale_entry_and_nobody_waits() {
    let redis = Redis::start();
    let fleet = Fleet::with(|| settings(&redis.url()), Policy::http()).await;
    fleet.origin.set_header("cache-control", "max-age=1, stale-while-revalidate=3600");
    fleet.until_serving("/top", "v0").await;
    tokio::time::sleep(Duration::from_millis(1100)).await;

    let (before, newer) = (fleet.origin.loads("/top"), fleet.origin.write());
    fleet.origin.set_header("cache-control", "max-age=3600");
    fleet.origin.hold();
    for answer in try_join_all(fleet.send_herd("/top")).await.unwrap() {
        assert_eq!(answer.body, "v0");
    }
    fleet.origin.until_running(1).await;
    fleet.origin.release();
    fleet.until_serving("/top", &newer).await;
    assert_eq!(fleet.origin.loads("/top"), before + 1);
}

#[tokio::test]
async fn a_response_with_a_cookie_never_crosses_and_nobody_queues_for_the_next() {
    let redis = Redis::start();
    let fleet = Fleet::with(|| settings(&redis.url()).lease(HOUR), policy()).await;
    let monitor = Monitor::start(&redis);
    fleet.origin.set_header("set-cookie", "session=secret");
    assert_eq!(fleet.stampede("/me").await, 60);
    assert!(!monitor.calls().await.concat().contains("secret"));

    let newcomer = Node::join(settings(&redis.url()), &fleet.origin).await;
    fleet.origin.hold();
    let nodes = fleet.nodes.iter().chain([&newcomer, &newcomer]);
    let requests: Vec<_> = nodes.map(|node| node.send("/me", &[])).collect();
    fleet.origin.until_running(requests.len()).await;
    fleet.origin.release();
    try_join_all(requests).await.unwrap();
}

#[tokio::test]
async fn each_variant_loads_once_and_reaches_only_its_own_clients() {
    let redis = Redis::start();
    let fleet = Fleet::on(&redis.url()).await;
    fleet.origin.set_header("vary", "accept-language");
    fleet.origin.hold();
    let languages = ["en", "fr", "de", "nl"];
    let clients = fleet.nodes.iter().cycle().zip(languages.iter().cycle()).take(48);
    let herd: Vec<_> = clients
        .map(|(node, language)| (language, node.send("/top", &[("accept-language", language)])))
        .collect();
    fleet.origin.until_running(1).await;
    fleet.origin.release();
    for (language, answer) in herd {
        assert_eq!(answer.await.unwrap().body, format!("v0 {language}"));
    }
    assert_eq!(fleet.origin.loads("/top"), languages.len());

    let newcomer = Node::join(settings(&redis.url()), &fleet.origin).await;
    for language in languages {
        let answer = newcomer.send("/top", &[("accept-language", language)]).await.unwrap();
        assert_eq!(answer.body, format!("v0 {language}"));
    }
    assert_eq!(fleet.origin.loads("/top"), languages.len());
}

#[tokio::test]
async fn a_users_entry_crosses_to_that_user_alone_and_redis_never_sees_the_credential() {
    let redis = Redis::start();
    let policy = Policy::ttl(HOUR)
        .per_user(|request| Some(request.headers.get("authorization")?.to_str().ok()?.to_owned()));
    let fleet = Fleet::with(|| settings(&redis.url()), policy).await;
    let monitor = Monitor::start(&redis);
    let ask = async |node: usize, user| {
        fleet.nodes[node].send("/me", &[("authorization", user)]).await.unwrap().body
    };
    assert_eq!(ask(0, "secret-a").await, "v0");
    fleet.origin.write();
    assert_eq!(ask(1, "secret-b").await, "v1");
    assert_eq!(ask(1, "secret-a").await, "v0");
    assert!(!monitor.calls().await.concat().contains("secret"));
}
