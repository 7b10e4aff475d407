//! Addresses that hide several servers, partitions, and limits on a request.

use std::net::Ipv4Addr;
use std::time::Duration;

use cache_layer::{Cache, CacheBuilder, Reach};
use cache_layer_tests::{Logs, Memcached, Redis, eventually};
use futures_util::future::join_all;
use tokio::io::{AsyncWriteExt, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream};

use crate::rig::{Link, Monitor, Node, Origin, policy, settings};

fn on(addresses: impl IntoIterator<Item = String>) -> CacheBuilder {
    Cache::builder().memcached(addresses).memcached_deadline(Duration::from_secs(2))
}

/// Deals connections out to `servers` in turn. With a `cluster`, it answers the question for that itself,
/// as a hosted service's front does.
async fn front(servers: &[&Memcached], cluster: Option<&'static str>) -> String {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let servers = Vec::from_iter(servers.iter().map(|server| server.address()));
    let relay = move |mut node: TcpStream, server: String| async move {
        let mut start = [0];
        node.peek(&mut start).await?;
        if let Some(cluster) = cluster.filter(|_| start == *b"c") {
            let reply =
                format!("CONFIG cluster 0 {}\r\n1\n{cluster}\n\r\nEND\r\n", cluster.len() + 3);
            node.write_all(reply.as_bytes()).await?;
        }
        copy_bidirectional(&mut node, &mut TcpStream::connect(server).await?).await
    };
    tokio::spawn(async move {
        for server in servers.iter().cycle() {
            tokio::spawn(relay(listener.accept().await.unwrap().0, server.clone()));
        }
    });
    address
}

#[tokio::test]
async fn one_address_for_several_memcached_servers_is_refused_aloud() {
    let (one, other, origin) = (Memcached::start(), Memcached::start(), Origin::default());
    let cluster = "a.example|10.0.0.1|11211 b.example|10.0.0.2|11211";
    for address in [front(&[&one, &other], None).await, front(&[&one], Some(cluster)).await] {
        let (logs, node) = (Logs::capture(), Node::new(on([address]), policy(), &origin));
        logs.until("stands for several servers").await;
        assert_eq!(node.cache.invalidate_tag("top").await, Reach::Queued);
        node.cache.shutdown().await;
    }
    let member = front(&[&one], Some("a.example|127.0.0.1|11211 b.example|10.0.0.2|11211")).await;
    Node::join(on([member]), &origin).await;
}

#[tokio::test]
async fn a_purge_that_reaches_a_minority_of_the_log_is_not_called_everywhere() {
    let (servers, origin) = ([(); 3].map(|()| Memcached::start()), Origin::default());
    let links = join_all(servers.iter().map(|server| Link::to_port(server.port()))).await;
    let node = Node::join(on(links.iter().map(Link::address)), &origin).await;
    links[0].cut().await;
    assert_eq!(node.cache.invalidate_tag("top").await, Reach::Everywhere);
    links[1].cut().await;
    assert_eq!(node.cache.invalidate_tag("top").await, Reach::Queued);
    links[0].restore();
    node.until_connected().await;
}

#[tokio::test]
async fn no_request_to_redis_has_4000_arguments_even_after_a_lost_log() {
    let (redis, origin) = (Redis::start(), Origin::default());
    let node = Node::join(settings(&redis.url()), &origin).await;
    let monitor = Monitor::start(&redis);
    node.cache.invalidate_tags((0..5000).map(|tag| tag.to_string())).await;
    redis.run(&["FLUSHALL"]);
    eventually("the purges are in the new log", async || {
        redis.query::<usize>(&["ZCARD", "cache-layer:1:purges"]) > 5000
    })
    .await;
    node.until_connected().await;
    let most = monitor.calls().await.iter().map(|call| call.split("\" \"").count()).max();
    assert!((500..4000).contains(&most.unwrap()), "{most:?}");
}
