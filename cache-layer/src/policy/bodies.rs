//! The settings for reads that have a body, and for judging a response by its own.

use std::sync::Arc;

use http::{Method, request, response};

use super::Policy;

type BodyPredicate<Head> = Arc<dyn Fn(&Head, &[u8]) -> bool + Send + Sync>;

#[derive(Clone)]
pub(crate) struct Bodies {
    pub(crate) post: bool,
    pub(crate) sort_json: bool,
    pub(crate) max_request: usize,
    pub(crate) bypass: Vec<BodyPredicate<request::Parts>>,
    pub(crate) store: Vec<BodyPredicate<response::Parts>>,
}

impl Default for Bodies {
    fn default() -> Self {
        let (bypass, store) = Default::default();
        Self { post: false, sort_json: false, max_request: 64 << 10, bypass, store }
    }
}

impl Bodies {
    /// Whether requests with this method are reads, and their bodies part of the key.
    pub(crate) fn covers(&self, method: &Method) -> bool {
        method == Method::QUERY || (self.post && method == Method::POST)
    }
}

/// # Reads with a body
///
/// `QUERY` (RFC 10008) is cached under every policy, and `POST` under [`cache_post`](Self::cache_post).
/// The key holds the method, the body's hash, and the headers that describe the body: `Content-Type`,
/// `Content-Encoding`, `Content-Language` and `Content-Location`. The handler gets the body as it was
/// sent, in a refresh too.
///
/// The cache has to rebuild the body for that, so the request's body type must be axum's `Body`,
/// `Full<Bytes>` or `UnsyncBoxBody<Bytes, BoxError>`. Map any other to the last of these outside the
/// layer; until then such requests are not cached, and that is logged.
impl Policy {
    /// Declares that a `POST` to this route is a read, as for a search, GraphQL or JSON-RPC.
    ///
    /// **A repeated `POST` then does not reach the handler.** A GraphQL mutation is known as a write, and
    /// a GraphQL or JSON-RPC answer that reports an error is not stored. Pick out any other write with
    /// [`bypass_if_body`](Self::bypass_if_body).
    ///
    /// No `POST` to the route purges its URL any more, so a write must purge by tag. One with a
    /// condition or a `Range` bypasses the cache.
    ///
    /// ```
    /// # use {cache_layer::Policy, std::time::Duration};
    /// let search = Policy::ttl(Duration::from_secs(30)).public().cache_post().sort_json();
    /// ```
    pub fn cache_post(self) -> Self {
        self.edit(|spec| spec.bodies.post = true)
    }

    /// Lets JSON bodies share an entry whatever their whitespace and the order of their members.
    ///
    /// Numbers and strings count as they are spelt, so `1` is not `1.0`, and members with the same name
    /// keep their order. It applies to `application/json` and `+json` types. A body counts byte for byte
    /// if it is encoded, invalid or over 64 levels deep, or its request says `no-transform`.
    pub fn sort_json(self) -> Self {
        self.edit(|spec| spec.bodies.sort_json = true)
    }

    /// The largest request body that is cached, 64 KiB by default. A larger one reaches the handler
    /// whole, as does one with trailers.
    pub fn max_request_body(self, bytes: usize) -> Self {
        self.edit(|spec| spec.bodies.max_request = bytes)
    }

    /// Keeps the requests that `predicate` picks by their body out of the cache, such as JSON-RPC
    /// methods that write. Pick a body that you cannot parse as well. It runs on hits too.
    ///
    /// A `POST` that is picked, here or by [`bypass_if`](Self::bypass_if), is a write: it skips the
    /// origin limit, and runs on if its client hangs up. So is one that is too large to be judged.
    pub fn bypass_if_body(
        self,
        predicate: impl Fn(&request::Parts, &[u8]) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.edit(|spec| spec.bodies.bypass.push(Arc::new(predicate)))
    }

    /// Stores a response only if `predicate` accepts its head and body, whatever the request's method.
    /// Use it where a 200 can hold an error. Those of GraphQL and JSON-RPC are known without it.
    ///
    /// A response that it refuses goes to one client. The old entry stays, and those who waited share
    /// another load. It sees the body as it is stored, so after any compression inside the layer.
    /// A slow body is not streamed, since it is judged whole.
    pub fn store_if(
        self,
        predicate: impl Fn(&response::Parts, &[u8]) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.edit(|spec| spec.bodies.store.push(Arc::new(predicate)))
    }
}
