//! Which server holds what, by rendezvous hashing: each key ranks the servers, and goes to the first
//! that is connected. So a server that leaves or joins moves only its own keys.

use std::cmp::Reverse;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::time::timeout;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::alias;
use super::connection::Connection;
use crate::backend::BackendError;
use crate::backend::deadline::within;
use crate::backend::host::is_host_and_port;

/// How many servers hold a copy of the purge log.
const LOG_COPIES: usize = 3;

const CONNECT: Duration = Duration::from_secs(1);

struct Server {
    address: String,
    connection: Mutex<Option<Arc<Connection>>>,
    is_logged_as_away: AtomicBool,
}

impl Server {
    fn connection(&self) -> Option<Arc<Connection>> {
        self.connection.lock().clone().filter(|connection| connection.is_open())
    }

    fn rank(&self, hash: u64) -> Reverse<u64> {
        Reverse(xxh3_64_with_seed(self.address.as_bytes(), hash))
    }
}

pub(super) struct Servers {
    /// Those with the purge log come first.
    servers: Vec<Server>,
    pub(super) deadline: Duration,
    /// A key that only this node uses.
    own_key: String,
}

impl Servers {
    pub(super) fn new(
        addresses: &[String],
        deadline: Duration,
        own_key: String,
    ) -> Result<Self, String> {
        let mut servers: Vec<Server> = Vec::new();
        for (place, address) in (1..).zip(addresses) {
            // What is not an address may hold a password, so it is not shown.
            if !is_host_and_port(address) {
                return Err(format!("takes each server as host:port, which number {place} is not"));
            }
            let address = address.to_ascii_lowercase();
            if servers.iter().any(|server| server.address == address) {
                return Err(format!("lists {address} twice"));
            }
            servers.push(Server {
                address,
                connection: Mutex::default(),
                is_logged_as_away: false.into(),
            });
        }
        if servers.is_empty() {
            return Err("needs at least one server".into());
        }
        servers.sort_by_key(|server| server.rank(0));
        Ok(Self { servers, deadline, own_key })
    }

    /// Runs `call` on the server for `hash`, and on the next if that one fails meanwhile.
    pub(super) async fn call<T, F>(
        &self,
        hash: u64,
        call: impl Fn(Arc<Connection>) -> F,
    ) -> Result<T, BackendError>
    where
        F: Future<Output = Result<T, BackendError>>,
    {
        let mut result = Err(not_connected());
        for _ in &self.servers {
            let open = self.servers.iter().filter_map(|it| Some((it.rank(hash), it.connection()?)));
            let Some((_, connection)) = open.min_by_key(|(rank, _)| *rank) else { break };
            result = call(connection).await;
            if !matches!(result, Err(BackendError::Away(_))) {
                break;
            }
        }
        result
    }

    /// The connected ones of those that hold the purge log, in the same order on every node.
    pub(super) fn with_log(&self) -> Vec<Arc<Connection>> {
        self.servers.iter().take(LOG_COPIES).filter_map(Server::connection).collect()
    }

    /// Whether these are most of the log's copies, or half of them with the first.
    pub(super) fn is_quorum(&self, reached: &[Arc<Connection>]) -> bool {
        let (copies, first) = (self.servers.len().min(LOG_COPIES), self.servers[0].connection());
        let has_first = first.is_some_and(|first| reached.iter().any(|it| Arc::ptr_eq(it, &first)));
        2 * reached.len() + usize::from(has_first) > copies
    }

    /// Like `check`, but once the log can be reached it waits only one deadline for the other servers.
    pub(super) async fn connect(&self) -> Result<(), BackendError> {
        let mut check = std::pin::pin!(self.check());
        match timeout(self.deadline, &mut check).await {
            Ok(result) => result,
            Err(_) if self.with_log().is_empty() => check.await,
            Err(_) => Ok(()),
        }
    }

    /// Pings each server, or connects to it. It fails if none with the purge log answers.
    pub(super) async fn check(&self) -> Result<(), BackendError> {
        let results = join_all(self.servers.iter().map(|server| self.reach(server))).await;
        if self.with_log().is_empty() {
            return results.into_iter().find(Result::is_err).unwrap_or(Err(not_connected()));
        }
        for (Server { address, is_logged_as_away, .. }, result) in self.servers.iter().zip(results)
        {
            match (is_logged_as_away.swap(result.is_err(), Relaxed), result) {
                (false, Err(error)) => tracing::warn!(
                    cause = error.cause(),
                    "the Memcached at {address} is away, so its keys go to the other servers"
                ),
                (true, Ok(())) => tracing::info!("the Memcached at {address} is back"),
                _ => {}
            }
        }
        Ok(())
    }

    async fn reach(&self, server: &Server) -> Result<(), BackendError> {
        if let Some(connection) = server.connection() {
            return connection.ping().await;
        }
        let open = Box::pin(Connection::open(&server.address, self.deadline));
        let connection = within(CONNECT.max(self.deadline), open).await?;
        alias::refuse(&server.address, &connection, &self.own_key, self.deadline.min(CONNECT / 4))
            .await?;
        *server.connection.lock() = Some(Arc::new(connection));
        Ok(())
    }

    pub(super) fn close(&self) {
        self.servers.iter().for_each(|server| *server.connection.lock() = None);
    }
}

pub(super) fn not_connected() -> BackendError {
    BackendError::Away("the connection has closed".into())
}
