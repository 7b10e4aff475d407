//! The connection for calls, and the subscription that brings notices.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::StreamExt;
use redis::aio::{PubSub, PubSubSink};
use redis::{ErrorKind, RedisResult};
use tokio_util::task::AbortOnDropHandle;

use super::claims::Claims;
use super::connection::Connection;
use super::credentials::RedisCredentials;
use super::names::Names;
use super::script::Caller;
use super::sentinel::Sentinels;
use super::servers::{Endpoints, Servers};
use crate::backend::Notifier;

type Subscription = (PubSubSink, AbortOnDropHandle<()>);

pub(super) struct Session {
    pub(super) caller: Caller,
    pub(super) claims: Claims,
    pub(super) login: Option<RedisCredentials>,
    pub(super) notifier: Arc<Notifier>,
    /// A lease has gone missing, so the eviction policy may have changed.
    pub(super) wants_probe: AtomicBool,
    sentinels: Option<Sentinels>,
    subscription: Option<Subscription>,
}

impl Session {
    pub(super) async fn open(
        servers: Option<&Servers>,
        pool: Option<&deadpool_redis::Pool>,
        login: Option<RedisCredentials>,
        names: &Arc<Names>,
        notifier: &Arc<Notifier>,
    ) -> RedisResult<Self> {
        let endpoints = match servers {
            Some(servers) => Some(servers.endpoints(login.as_ref()).await?),
            None => None,
        };
        let connection = match (pool, servers.zip(endpoints.as_ref())) {
            (Some(pool), _) => take_from(pool).await?,
            (None, Some((servers, endpoints))) => servers.connect(endpoints).await?,
            (None, None) => return Err((ErrorKind::Client, "neither a URL nor a pool").into()),
        };
        let caller = Caller::new(connection, names.clone());
        // If the nodes may listen but not publish, each would wait for notices that never come.
        let subscription = match (caller.probe().await?, &endpoints) {
            (true, Some(endpoints)) => subscribe(endpoints, &names.channel, notifier).await?,
            _ => None,
        };
        // A server without pub/sub may be a proxy that sends a script to the shard of its first key.
        let combines = subscription.is_some() && matches!(caller.connection, Connection::Single(_));
        Ok(Self {
            claims: Claims::new(caller.clone(), combines),
            caller,
            login,
            notifier: notifier.clone(),
            wants_probe: AtomicBool::new(false),
            sentinels: endpoints.and_then(|endpoints| endpoints.sentinels),
            subscription,
        })
    }

    pub(super) fn is_subscribed(&self) -> bool {
        self.subscription.is_some()
    }

    pub(super) async fn check(&self) -> RedisResult<()> {
        // A dead subscription is silent, so it has to be asked.
        if let Some((sink, _)) = &self.subscription {
            sink.clone().ping::<redis::Value>().await?;
        }
        if self.wants_probe.swap(false, Relaxed) {
            self.caller.probe().await?;
        }
        match &self.sentinels {
            Some(sentinels) => sentinels.check().await,
            None => Ok(()),
        }
    }
}

/// Takes a connection for good, so that a broken one never goes back to the application.
async fn take_from(pool: &deadpool_redis::Pool) -> RedisResult<Connection> {
    let pooled = pool.get().await.map_err(|error| match error {
        deadpool_redis::PoolError::Backend(error) => error,
        error => (ErrorKind::Client, "the pool gave no connection", error.to_string()).into(),
    })?;
    let mut connection = deadpool_redis::Connection::take(pooled);
    // The fleet sets the deadlines, and this one cannot be removed.
    connection.set_response_timeout(Duration::from_secs(3600));
    Ok(Connection::Single(connection))
}

/// `None` if the server declines: with any error, or as twemproxy does, by hanging up every time.
async fn subscribe(
    endpoints: &Endpoints,
    channel: &str,
    notifier: &Arc<Notifier>,
) -> RedisResult<Option<Subscription>> {
    for _ in 0..2 {
        let mut listener = endpoints.listener().await?;
        match listener.subscribe(channel).await {
            Ok(()) => return Ok(Some(listen(listener, notifier.clone()))),
            Err(error) if matches!(error.code(), Some("BUSY" | "NOAUTH")) => return Err(error),
            Err(error) if error.code().is_some() => break,
            Err(_) => {}
        }
    }
    Ok(None)
}

fn listen(listener: PubSub, notifier: Arc<Notifier>) -> Subscription {
    let (sink, mut messages) = listener.split();
    let task = tokio::spawn(async move {
        while let Some(message) = messages.next().await {
            match message.get_payload::<u16>() {
                Ok(bucket) => notifier.notify_lease(bucket),
                Err(_) => notifier.notify_log(),
            }
        }
    });
    (sink, AbortOnDropHandle::new(task))
}
