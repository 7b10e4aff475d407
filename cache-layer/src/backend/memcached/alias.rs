//! Telling whether an address stands for several servers. Nodes would then each land on one, and
//! never hear of each other's purges.

use std::io;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpStream, lookup_host};
use tokio::time::timeout;

use super::connection::Connection;
use crate::backend::BackendError;

/// So many more connections are tried, in case a balancer deals them out.
const SAMPLES: usize = 12;

/// The longest list of a cluster's servers that is read.
const MAX_CONFIG: u64 = 64 << 10;

/// Fails if other connections to `address` do not find what `connection` stores under `key`, or its
/// server says that it is one of a cluster in which it has another name.
pub(super) async fn refuse(
    address: &str,
    connection: &Connection,
    key: &str,
    deadline: Duration,
) -> Result<(), BackendError> {
    let (is_dealt_out, cluster) = tokio::join!(
        is_dealt_out(address, connection, key, deadline),
        timeout(deadline, cluster(address))
    );
    let cluster = cluster.ok().and_then(Result::ok).unwrap_or_default();
    let host = address.rsplit_once(':').map_or(address, |(host, _)| host).trim_matches(['[', ']']);
    let is_own = |server: &String| server.split('|').any(|name| name.eq_ignore_ascii_case(host));
    if is_dealt_out || (cluster.len() > 1 && !cluster.iter().any(is_own)) {
        return Err(BackendError::Away(format!(
            "{address} stands for several servers, which would split the fleet: list each server's own \
             address"
        )));
    }
    Ok(())
}

async fn is_dealt_out(
    address: &str,
    connection: &Connection,
    key: &str,
    deadline: Duration,
) -> bool {
    let (resolved, stored) = tokio::join!(lookup_host(address), connection.set(key, b"", 60));
    let (Ok(resolved), Ok(())) = (resolved, stored) else { return false };
    let resolved = Vec::from_iter(resolved.map(|address| address.to_string()));
    let lacks = async |address: &String| {
        let look = async { Connection::open(address, deadline).await?.get(key).await };
        matches!(timeout(deadline.saturating_mul(3), look).await, Ok(Ok(None)))
    };
    let samples = resolved.iter().cycle().take(SAMPLES.max(resolved.len()));
    // It may just have been evicted.
    let is_lacking = join_all(samples.map(lacks)).await.contains(&true)
        && matches!(connection.get(key).await, Ok(Some(_)));
    connection.delete(key);
    is_lacking
}

/// The servers, as `name|ip|port`, that ElastiCache and Memorystore list. Memcached itself lists none.
async fn cluster(address: &str) -> io::Result<Vec<String>> {
    let mut stream = TcpStream::connect(address).await?;
    stream.write_all(b"config get cluster\r\n").await?;
    let mut lines = BufReader::new(stream.take(MAX_CONFIG)).lines();
    if !lines.next_line().await?.is_some_and(|line| line.starts_with("CONFIG ")) {
        return Ok(Vec::new());
    }
    let (_version, servers) = (lines.next_line().await?, lines.next_line().await?);
    Ok(servers.unwrap_or_default().split_whitespace().map(String::from).collect())
}
