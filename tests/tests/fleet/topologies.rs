//! One load for the fleet, on every kind of Redis.

use std::time::Duration;

use cache_layer::Cache;
use cache_layer_tests::{Cluster, Logs, Redis, Sentinel, eventually};
use futures_util::future::try_join_all;

use crate::rig::{Fleet, Node, Origin, policy, settings};

#[tokio::test]
async fn three_nodes_make_one_load_on_redis() {
    let redis = Redis::start();
    Fleet::on(&redis.url()).await.assert_works("top").await;
}

#[tokio::test]
async fn three_nodes_make_one_load_on_valkey() {
    let valkey = Redis::options().valkey().start();
    assert!(valkey.info("valkey_version").is_some());
    Fleet::on(&valkey.url()).await.assert_works("top").await;
}

#[tokio::test]
async fn three_nodes_make_one_load_on_a_pool_that_was_handed_in() {
    let (redis, logs) = (Redis::start(), Logs::capture());
    let config = deadpool_redis::Config::from_url(redis.url());
    let pool = config.create_pool(Some(deadpool_redis::Runtime::Tokio1)).unwrap();
    let deadline = Duration::from_secs(5);
    let settings = || Cache::builder().redis_pool(pool.clone()).redis_deadline(deadline);
    Fleet::with(settings, policy()).await.assert_works("top").await;

    assert_eq!(logs.count("pub/sub"), 3, "a pool alone cannot subscribe");
    Fleet::with(|| settings().redis(redis.url()), policy()).await.assert_works("both").await;
    assert_eq!(logs.lines().len(), 3);

    let mut connection = pool.get().await.unwrap();
    let reply: String = redis::cmd("PING").query_async(&mut connection).await.unwrap();
    assert_eq!(reply, "PONG", "the pool is still the application's to use");
}

#[tokio::test]
async fn a_url_chooses_the_database() {
    let redis = Redis::start();
    Fleet::on(&format!("{}/3", redis.url())).await.assert_works("top").await;
    assert!(redis.info("db3").is_some());
    assert_eq!(redis.info("db0"), None);
}

#[tokio::test]
async fn nodes_that_start_together_make_one_load() {
    let (redis, origin) = (Redis::start(), Origin::default());
    let nodes = [(); 3].map(|()| Node::new(settings(&redis.url()), policy(), &origin));
    assert_eq!(Fleet { nodes, origin }.stampede("/top").await, 1);
}

#[tokio::test]
async fn entries_spread_over_a_cluster_and_each_loads_once() {
    let cluster = Cluster::start();
    let fleet = Fleet::on(&cluster.url()).await;
    fleet.assert_works("top").await;
    for id in 0..40 {
        fleet.until_serving(&format!("/{id}"), "v1").await;
        assert_eq!(fleet.origin.loads(&format!("/{id}")), 1);
    }
    for server in cluster.servers() {
        assert!(!server.keys("*:entry").is_empty());
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn three_nodes_make_one_load_while_its_slot_moves() {
    let cluster = Cluster::start();
    let fleet = Fleet::on(&cluster.url()).await;
    fleet.origin.hold();
    let first = fleet.nodes[0].send("/top", &[]);
    fleet.origin.until_running(1).await;

    let slot = cluster.begin_move(&cluster.keys("*:lease")[0]);
    let before_the_keys = fleet.nodes[1].send("/top", &[]);
    slot.move_keys();
    let mut herd = fleet.send_herd("/top");
    // Time for the herd to meet the slot half moved.
    tokio::time::sleep(Duration::from_millis(600)).await;
    slot.finish();
    fleet.origin.release();

    herd.extend([first, before_the_keys]);
    assert!(try_join_all(herd).await.unwrap().iter().all(|answer| answer.body == "v0"));
    assert_eq!(fleet.origin.loads("/top"), 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn purges_travel_while_the_log_moves_to_another_server() {
    let cluster = Cluster::start();
    let fleet = Fleet::on(&cluster.url()).await;
    let slot = cluster.begin_move(&cluster.keys("*:purges")[0]);
    fleet.assert_works("before").await;
    slot.move_keys();
    fleet.assert_works("during").await;
    slot.finish();
    fleet.assert_works("after").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn three_nodes_make_one_load_after_the_master_dies() {
    let mut sentinel = Sentinel::start();
    let fleet = Fleet::on(&sentinel.url()).await;
    fleet.assert_works("before").await;
    sentinel.kill_master();
    fleet.until_formed().await;
    fleet.assert_works("after").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn nodes_leave_a_former_master_that_still_runs() {
    let mut sentinel = Sentinel::start();
    let fleet = Fleet::on(&sentinel.url()).await;
    sentinel.fail_over();
    eventually("entries reach the new master", async || {
        fleet.until_formed().await;
        !sentinel.master().keys("*:entry").is_empty()
    })
    .await;
    fleet.until_formed().await;
    fleet.assert_works("after").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_purge_that_only_the_new_master_took_reaches_a_node_that_followed_the_old() {
    let mut sentinel = Sentinel::start();
    let origin = Origin::default();
    let late = Node::join(settings(&sentinel.url()), &origin).await;
    late.get("/top").await;
    eventually("the replica has the entry", async || {
        !sentinel.replica().keys("*:entry").is_empty()
    })
    .await;

    // For a moment both servers take purges, as they do between a promotion and a demotion.
    sentinel.replica().run(&["CONFIG", "SET", "replica-read-only", "no"]);
    let early = Node::join(settings(&sentinel.replica().url()), &origin).await;
    let newer = origin.write();
    early.cache.invalidate_tag("top").await;
    late.cache.invalidate_tag("other").await;
    early.cache.invalidate_tag("other").await;
    early.cache.shutdown().await;

    sentinel.fail_over();
    late.until_serving("/top", &newer).await;
}
