//! Who may load, and for how long.

use std::time::Duration;

use cache_layer_tests::{Redis, eventually};
use futures_util::future::try_join_all;

use crate::rig::{Fleet, HOUR, Monitor, Node, Origin, OwnThread, policy, settings};

const LEASE: Duration = Duration::from_millis(1500);

#[tokio::test]
async fn a_load_that_outlasts_its_lease_is_still_the_only_one() {
    let redis = Redis::start();
    let fleet = Fleet::with(|| settings(&redis.url()).lease(LEASE), policy()).await;
    fleet.origin.set_delay(LEASE * 5 / 2);
    assert_eq!(fleet.stampede("/slow").await, 1);
}

#[tokio::test]
async fn waiting_nodes_are_woken_and_do_not_poll() {
    let redis = Redis::start();
    // Only a notice can end the wait: the lease outlasts the test.
    let fleet = Fleet::with(|| settings(&redis.url()).lease(HOUR), policy()).await;
    fleet.assert_works("warm").await;
    let monitor = Monitor::start(&redis);
    fleet.origin.set_delay(Duration::from_secs(1));
    assert_eq!(fleet.stampede("/top").await, 1);
    let calls = monitor.entry_calls().await;
    assert!(calls.len() <= 6, "two calls a node, not {calls:#?}");
}

#[tokio::test]
async fn one_node_takes_over_from_a_dead_leader() {
    let redis = Redis::start();
    let fleet = Fleet::on(&redis.url()).await;
    let (thread, stuck) = (OwnThread::new(), Origin::default());
    stuck.hold();
    let leader = thread.enter(|| Node::new(settings(&redis.url()).lease(LEASE), policy(), &stuck));
    thread.enter(|| leader.send("/top", &[]));
    stuck.until_running(1).await;
    assert_eq!(redis.keys("*:lease").len(), 1);

    let _dead = thread.freeze().await;
    assert_eq!(fleet.stampede("/top").await, 1);
}

#[tokio::test]
async fn a_deposed_leader_answers_its_own_waiters_and_its_result_is_kept_nowhere() {
    let redis = Redis::start();
    let fleet = Fleet::on(&redis.url()).await;
    let (thread, slow) = (OwnThread::new(), Origin::default());
    slow.hold();
    let leader = thread.enter(|| Node::new(settings(&redis.url()).lease(LEASE), policy(), &slow));
    let waiter = thread.enter(|| leader.send("/top", &[]));
    slow.until_running(1).await;

    let frozen = thread.freeze().await;
    let newer = fleet.origin.write();
    assert_eq!(fleet.nodes[0].get("/top").await.body, newer);
    drop(frozen);
    slow.release();

    assert_eq!(waiter.await.unwrap().body, "v0");
    assert_eq!(leader.get("/top").await.body, newer);
    assert_eq!(fleet.nodes[1].get("/top").await.body, newer);
    assert_eq!((slow.all_loads(), fleet.origin.all_loads()), (1, 1));
}

#[tokio::test]
async fn a_deposed_leader_that_fails_does_not_free_its_successors_lease() {
    let redis = Redis::start();
    let fleet = Fleet::on(&redis.url()).await;
    let broken = Origin::default();
    broken.hold();
    broken.set_status(http::StatusCode::BAD_GATEWAY);
    let deposed = Node::join(settings(&redis.url()), &broken).await.send("/top", &[]);
    broken.until_running(1).await;
    // As eviction would.
    redis.run(&["DEL", &redis.keys("*:lease")[0]]);

    fleet.origin.hold();
    let monitor = Monitor::start(&redis);
    let mut herd = fleet.send_herd("/top");
    monitor.until_entry_calls(3).await;
    broken.release();
    assert_eq!(deposed.await.unwrap().status, 502);
    assert_eq!(redis.keys("*:lease").len(), 1);

    herd.extend(fleet.send_herd("/top"));
    fleet.origin.release();
    assert!(try_join_all(herd).await.unwrap().iter().all(|answer| answer.status == 200));
    assert_eq!(fleet.origin.loads("/top"), 1);
}

#[tokio::test]
async fn a_client_that_hangs_up_costs_the_fleet_nothing() {
    let redis = Redis::start();
    let fleet = Fleet::on(&redis.url()).await;
    fleet.origin.hold();
    let client = fleet.nodes[0].send("/top", &[]);
    fleet.origin.until_running(1).await;
    client.abort();
    assert!(client.await.unwrap_err().is_cancelled());
    fleet.origin.release();
    assert_eq!(fleet.nodes[1].get("/top").await.body, "v0");
    assert_eq!(fleet.origin.loads("/top"), 1);
}

#[tokio::test]
async fn shutdown_releases_the_lease_of_a_load_that_does_not_end() {
    let redis = Redis::start();
    let fleet = Fleet::on(&redis.url()).await;
    let stuck = Origin::default();
    stuck.hold();
    let leaving = Node::join(settings(&redis.url()).lease(HOUR).load_timeout(None), &stuck).await;
    let _client = leaving.send("/top", &[]);
    stuck.until_running(1).await;
    let waiter = fleet.nodes[0].send("/top", &[]);

    leaving.cache.shutdown().await;
    assert_eq!(waiter.await.unwrap().status, 200);
    assert_eq!(fleet.origin.loads("/top"), 1);
}

#[tokio::test]
async fn a_dropped_cache_closes_its_connections() {
    let redis = Redis::start();
    let fleet = Fleet::on(&redis.url()).await;
    fleet.assert_works("top").await;
    drop(fleet);
    eventually("only this connection is left", async || {
        redis.info("connected_clients").unwrap() == "1"
    })
    .await;
}
