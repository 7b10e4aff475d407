//! Reaching Redis in each of its shapes.

use std::time::Duration;

use futures_util::future::select_ok;
use redis::aio::PubSub;
use redis::cluster::ClusterClientBuilder;
use redis::{Client, ConnectionInfo, RedisResult};

use super::address::{self, Address};
use super::connection::Connection;
use super::credentials::RedisCredentials;
use super::sentinel::Sentinels;
use super::tls::Certificates;

pub(super) struct Servers {
    address: Address,
    certificates: Certificates,
}

/// Where a URL leads now.
pub(super) struct Endpoints {
    /// The servers to listen on. Any node of a cluster hears what is published on every other.
    clients: Vec<Client>,
    pub(super) sentinels: Option<Sentinels>,
}

impl Servers {
    /// Checks the settings. It does not connect.
    pub(super) fn new(url: &str, certificates: Certificates) -> Result<Self, String> {
        let address = address::parse(url)?;
        let first = &address.nodes()[0];
        #[cfg(feature = "redis-tls")]
        certificates.check(matches!(first.addr(), redis::ConnectionAddr::TcpTls { .. }))?;
        certificates.client(first.clone()).map_err(|error| error.to_string())?;
        Ok(Self { address, certificates })
    }

    pub(super) fn has_login(&self) -> bool {
        let login = self.address.nodes()[0].redis_settings();
        login.username().is_some() || login.password().is_some()
    }

    pub(super) async fn endpoints(
        &self,
        login: Option<&RedisCredentials>,
    ) -> RedisResult<Endpoints> {
        let client = |info: &ConnectionInfo| self.certificates.client(with_login(info, login));
        let Address::Sentinel { sentinels, service, login: own_login } = &self.address else {
            let clients = self.address.nodes().iter().map(client).collect::<RedisResult<_>>()?;
            return Ok(Endpoints { clients, sentinels: None });
        };
        let sentinel = |info: &ConnectionInfo| {
            let info = info.clone().set_redis_settings(Default::default());
            self.certificates.client(with_login(&info, Some(own_login)))
        };
        let clients = sentinels.iter().map(sentinel).collect::<RedisResult<_>>()?;
        let found = Sentinels::find_primary(clients, service).await?;
        let primary = client(&address::moved(&sentinels[0], found.primary()))?;
        Ok(Endpoints { clients: vec![primary], sentinels: Some(found) })
    }

    pub(super) async fn connect(&self, endpoints: &Endpoints) -> RedisResult<Connection> {
        let Address::Cluster(_) = self.address else {
            let mut connection = Connection::to(&endpoints.clients[0]).await?;
            if endpoints.sentinels.is_some() {
                Sentinels::confirm(&mut connection).await?;
            }
            return Ok(connection);
        };
        let seeds = endpoints.clients.iter().map(|seed| seed.get_connection_info().clone());
        // While a slot moves, calls are told to try again. The default waits are far past any deadline.
        let builder = ClusterClientBuilder::new(seeds)
            .connection_timeout(Duration::from_secs(1))
            .min_retry_wait(2)
            .max_retry_wait(20);
        #[cfg(feature = "redis-tls")]
        let builder =
            self.certificates.get().into_iter().fold(builder, ClusterClientBuilder::certs);
        builder.build()?.get_async_connection().await.map(Connection::Cluster)
    }
}

impl Endpoints {
    pub(super) async fn listener(&self) -> RedisResult<PubSub> {
        let attempts = self.clients.iter().map(|client| Box::pin(client.get_async_pubsub()));
        Ok(select_ok(attempts).await?.0)
    }
}

fn with_login(info: &ConnectionInfo, login: Option<&RedisCredentials>) -> ConnectionInfo {
    // twemproxy closes a connection that sends `CLIENT SETINFO`.
    let mut settings = info.redis_settings().clone().set_skip_set_lib_name();
    if let Some(RedisCredentials { username, password, .. }) = login {
        if !username.is_empty() {
            settings = settings.set_username(username);
        }
        if !password.is_empty() {
            settings = settings.set_password(password);
        }
    }
    info.clone().set_redis_settings(settings)
}
