//! One spell of being connected: the connection for calls, and the subscription that rings the bell.

use std::sync::Arc;

use futures_util::StreamExt;
use redis::aio::PubSubSink;
use redis::{ConnectionAddr, ErrorKind, RedisResult, ServerErrorKind};
use tokio_util::task::AbortOnDropHandle;

use super::connect::{Connection, Servers};
use crate::fleet::Bell;

pub(super) struct Session {
    pub(super) connection: Connection,
    primary: Option<ConnectionAddr>,
    subscription: Option<(PubSubSink, AbortOnDropHandle<()>)>,
}

impl Session {
    pub(super) async fn open(
        servers: Option<&Servers>,
        pool: Option<&deadpool_redis::Pool>,
        channel: &str,
        bell: &Arc<Bell>,
    ) -> RedisResult<Self> {
        let primary = match servers {
            Some(servers) => servers.primary().await?,
            None => None,
        };
        let connection = match (pool, servers) {
            // Taken for good, so that a broken connection never goes back to the application.
            (Some(pool), _) => match pool.get().await {
                Ok(connection) => Connection::Single(deadpool_redis::Connection::take(connection)),
                Err(deadpool_redis::PoolError::Backend(error)) => return Err(error),
                Err(error) => {
                    return Err((
                        ErrorKind::Client,
                        "the pool gave no connection",
                        error.to_string(),
                    )
                        .into());
                }
            },
            (None, Some(servers)) => servers.connect(primary.as_ref()).await?,
            (None, None) => return Err((ErrorKind::Client, "neither a URL nor a pool").into()),
        };
        let mut subscription = None;
        if let Some(servers) = servers {
            let (mut sink, mut messages) = servers.listener(primary.as_ref()).await?.split();
            match sink.subscribe(channel).await {
                Ok(()) => {
                    let bell = bell.clone();
                    let task = tokio::spawn(async move {
                        while let Some(message) = messages.next().await {
                            match message.get_payload::<u16>() {
                                Ok(chime) => bell.ring_lease(chime),
                                Err(_) => bell.ring_log(),
                            }
                        }
                    });
                    subscription = Some((sink, AbortOnDropHandle::new(task)));
                }
                Err(error) if error.kind() == ErrorKind::Server(ServerErrorKind::NoPerm) => {}
                Err(error) => return Err(error),
            }
        }
        let primary = primary.map(|client| client.get_connection_info().addr().clone());
        Ok(Self { connection, primary, subscription })
    }

    pub(super) fn rings(&self) -> bool {
        self.subscription.is_some()
    }

    pub(super) async fn check(&self, servers: Option<&Servers>) -> RedisResult<()> {
        // A dead subscription is silent, so it has to be asked.
        if let Some((sink, _)) = &self.subscription {
            sink.clone().ping::<redis::Value>().await?;
        }
        // After a failover the old primary takes writes for a while longer. While the sentinels
        // cannot be reached, the known primary is the best guess.
        if let Some(servers @ Servers::Sentinel(_)) = servers
            && let Ok(Ok(Some(primary))) =
                tokio::time::timeout(std::time::Duration::from_secs(1), servers.primary()).await
            && Some(primary.get_connection_info().addr()) != self.primary.as_ref()
        {
            return Err((ErrorKind::Client, "the sentinels name another primary").into());
        }
        Ok(())
    }
}
