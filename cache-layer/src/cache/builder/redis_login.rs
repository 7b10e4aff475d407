//! How a node proves to Redis who it is.

use std::fmt::Display;
use std::sync::Arc;

use futures_util::FutureExt;

use super::CacheBuilder;
use crate::backend::redis::RedisCredentials;

/// # Logging in to Redis
impl CacheBuilder {
    /// Takes the login for Redis from `provider`, for a password that is rotated or a token that
    /// expires. The [URL](Self::redis) must then have none.
    ///
    /// It is called before each attempt to connect, so once a second while Redis is away, and again
    /// before its answer [expires](RedisCredentials::expires_in). It runs as a task of its own, for up
    /// to 30 s. If it fails, the error is logged and its last answer is used.
    ///
    /// Under Sentinel this is the master's login. The sentinels' own stays in the URL.
    ///
    /// ```
    /// # use {cache_layer::{Cache, RedisCredentials}, std::time::Duration};
    /// # async fn fetch_token() -> std::io::Result<String> { Ok(String::new()) }
    /// let builder = Cache::builder().redis("redis://cache.internal").redis_credentials_provider(|| async {
    ///     let login = RedisCredentials::new("shop", fetch_token().await?);
    ///     std::io::Result::Ok(login.expires_in(Duration::from_secs(15 * 60)))
    /// });
    /// ```
    pub fn redis_credentials_provider<F, Fut, E>(mut self, provider: F) -> Self
    where
        F: Fn() -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<RedisCredentials, E>> + Send + 'static,
        E: Display,
    {
        let provider = move || {
            let answer = provider();
            async move { answer.await.map_err(|error| error.to_string()) }.boxed()
        };
        self.backend.redis.provider = Some(Arc::new(provider));
        self
    }

    /// Presents this certificate to servers and sentinels that ask for one (mutual TLS).
    ///
    /// Both are the contents of PEM files. `chain` has the node's own certificate first, and `key` has
    /// no passphrase. `build` checks that they belong together.
    #[cfg(feature = "redis-tls")]
    pub fn redis_client_certificate(
        mut self,
        chain: impl Into<Vec<u8>>,
        key: impl Into<Vec<u8>>,
    ) -> Self {
        let pair = redis::ClientTlsConfig { client_cert: chain.into(), client_key: key.into() };
        self.backend.redis.certificates.client = Some(pair);
        self
    }
}
