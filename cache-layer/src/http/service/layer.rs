//! The tower `Layer` and its service.

use std::panic::Location;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use http::{Request, Response};
use http_body::Body;
use tower::{BoxError, Layer, Service};

use super::future::ResponseFuture;
#[cfg(feature = "toml")]
use super::reload::PoliciesHandle;
use super::serve::serve;
use crate::http::request::context::RouteContext;
use crate::http::request::router::RouterId;
use crate::{Cache, Policy, ResponseBody};

/// # Responses
impl Cache {
    /// A layer that caches the service inside it by `policy`.
    ///
    /// A hit runs nothing inside the layer, so authentication, request ids and tracing go outside it.
    /// Compression goes inside, to be done once for each entry. Where layers nest, the innermost wins.
    ///
    /// ```
    /// # use {axum::{Router, routing::get}, cache_layer::{Cache, Policy}, std::time::Duration};
    /// # async fn top_products() {}
    /// let cache = Cache::builder().build()?;
    /// let policy = Policy::ttl(Duration::from_secs(30)).public();
    /// let app: Router = Router::new()
    ///     .route("/products/top", get(top_products))
    ///     .route_layer(cache.layer(policy));
    /// # Ok::<(), cache_layer::BuildError>(())
    /// ```
    ///
    /// # Keys
    ///
    /// Each layer has entries of its own, so two routers on one cache never answer for each other. Make
    /// the layer once, and not for each connection. Layers share entries only under one
    /// [`scope`](Policy::scope).
    ///
    /// Where a router or a middleware has rewritten the URI, both forms are in the key, and so is the
    /// authority of an HTTP/2 request. Tag templates see path parameters only if the layer is inside an
    /// axum router, as with `route_layer`.
    ///
    /// `Accept-Encoding` is reduced to which of `zstd`, `br` and `gzip` (or else `deflate`) it accepts,
    /// without weights, and the handler sees that form.
    ///
    /// The key has no scheme. So a redirect to the request's own path and query is neither stored nor
    /// served if it is to the same host, or to any host when the request has `Forwarded` or
    /// `X-Forwarded-*`. A redirect to another path is stored even if it depends on the scheme.
    ///
    /// # Loads
    ///
    /// - The handler is asked for the whole response. `Range` and conditions are applied afterwards.
    /// - `HEAD` uses the entry of `GET` if there is one, but loads under a key of its own.
    /// - Several ranges get the whole body. So does `If-Range` where the response varies by
    ///   `Accept-Encoding`, or where it has a date and the response varies at all.
    /// - A slow body starts to flow to those who wait after 100 ms, or after 1 s if a stale entry could
    ///   stand in for it, and is still stored if it ends within the load timeout.
    /// - An unshareable response to a request with a credential other than a cookie may be about that
    ///   user alone. The entry stays, and waiters without such a credential share another load.
    /// - A 4xx other than 404 and 410 may be about one client. If an entry could still be served, the
    ///   handler is asked once more without that client's headers, and the entry is withdrawn only if
    ///   the status is the same. After four such loads, each waiter calls the handler itself. After a
    ///   429, waiters with no stale entry share one more load.
    /// - A failure that may be personal, because of its headers or its request's credentials, reaches
    ///   waiters as a bare status. So does a failure on another node.
    ///
    /// # Writes
    ///
    /// A write is not cancelled when its client hangs up, unless it still waits for `poll_ready`. Its URL
    /// is purged at once, and again when it ends. It is cancelled after a minute, or if 10,000 such
    /// writes are running already.
    ///
    /// A write that answers 5xx may have committed first, so it purges its URL too, except under
    /// [`Policy::http`]. It also purges the tags of a [`Purging`](crate::Purging) that it returns. If it answers 201 or
    /// 303, it purges every 404 and 410 that a `ttl` or `pinned` policy has stored.
    ///
    /// # Nested layers
    ///
    /// Only the inner policy caches, so an outer `per_user` does not narrow it. The outer layer has two
    /// effects. Its `sort_query` and `ignore_query` change the query that the inner one sees. And its
    /// guard can queue or refuse the first request for a URL, and any request that bypasses the outer
    /// policy.
    #[track_caller]
    pub fn layer(&self, policy: Policy) -> CacheLayer {
        self.tag_use().learn(policy.spec());
        CacheLayer::new(self, Choice::One(policy))
    }
}

#[cfg(feature = "toml")]
impl Cache {
    /// A layer that caches each request by the policy of the pattern that its path matches. Other
    /// requests pass through untouched.
    ///
    /// As with [`layer`](Self::layer), a hit runs nothing inside it, so authentication goes outside.
    ///
    /// ```no_run
    /// # use {axum::{Router, routing::get}, cache_layer::{Cache, Policies}};
    /// # async fn product() {}
    /// # let cache = Cache::builder().build()?;
    /// let app: Router = Router::new()
    ///     .route("/products/{id}", get(product))
    ///     .layer(cache.layer_from(Policies::from_file("policies.toml")?));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[track_caller]
    pub fn layer_from(&self, policies: crate::Policies) -> CacheLayer {
        CacheLayer::new(self, Choice::Table(Arc::new(policies)))
    }

    /// Like [`layer_from`](Self::layer_from), with a handle that replaces the policies while it runs.
    ///
    /// ```no_run
    /// # use {axum::{Router, routing::get}, cache_layer::{Cache, Policies}};
    /// # async fn product() {}
    /// # let cache = Cache::builder().build()?;
    /// let (layer, policies) = cache.reloadable_layer(Policies::from_file("policies.toml")?);
    /// policies.watch("policies.toml");
    /// let app: Router = Router::new().route("/products/{id}", get(product)).layer(layer);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[track_caller]
    pub fn reloadable_layer(&self, policies: crate::Policies) -> (CacheLayer, PoliciesHandle) {
        let handle = PoliciesHandle::new(self, policies);
        (CacheLayer::new(self, Choice::Reloadable(handle.clone())), handle)
    }
}

/// The layer that [`Cache::layer`] makes.
#[derive(Debug)]
pub struct CacheLayer(Arc<Shared>);

/// A clone that is made in the file which made the layer may be for another router, so it has entries of
/// its own. Those that axum and tower make are the same layer.
impl Clone for CacheLayer {
    #[track_caller]
    fn clone(&self) -> Self {
        let (Shared { cache, choice, router, file }, site) = (&*self.0, Location::caller());
        if site.file() != *file {
            return Self(self.0.clone());
        }
        let (router, choice) = (router.of_clone(cache, site), choice.clone());
        Self(Arc::new(Shared { cache: cache.clone(), choice, router, file }))
    }
}

/// axum clones the service for every request, so this keeps clear of its count's cache line.
#[derive(Debug)]
#[repr(align(128))]
struct Shared {
    cache: Cache,
    choice: Choice,
    router: RouterId,
    /// The source file that made it.
    file: &'static str,
}

#[derive(Clone, Debug)]
enum Choice {
    One(Policy),
    #[cfg(feature = "toml")]
    Table(Arc<crate::Policies>),
    #[cfg(feature = "toml")]
    Reloadable(PoliciesHandle),
}

impl CacheLayer {
    #[track_caller]
    fn new(cache: &Cache, choice: Choice) -> Self {
        let site = Location::caller();
        let (router, file) = (RouterId::of_layer(cache, site), site.file());
        Self(Arc::new(Shared { cache: cache.clone(), choice, router, file }))
    }
}

impl<S> Layer<S> for CacheLayer {
    type Service = CacheService<S>;

    fn layer(&self, inner: S) -> CacheService<S> {
        CacheService { inner, layer: self.0.clone() }
    }
}

/// The service that [`CacheLayer`] makes. It wraps any `http` service whose request body is `Default`,
/// server or client.
///
/// It is always ready, so a busy origin never holds up a hit; each load drives a clone of the inner
/// service. If that fails, the request that began the load gets the error and the others 502.
#[derive(Clone, Debug)]
pub struct CacheService<S> {
    inner: S,
    layer: Arc<Shared>,
}

impl<S, ReqBody, ResBody> Service<Request<ReqBody>> for CacheService<S>
where
    S: Service<Request<ReqBody>, Response = Response<ResBody>> + Clone + Send + 'static,
    S::Future: Send,
    S::Error: Send,
    ReqBody: Body + Default + Send + 'static,
    ResBody: Body<Data = Bytes> + Send + 'static,
    ResBody::Error: Into<BoxError>,
{
    type Response = Response<ResponseBody>;
    type Error = S::Error;
    type Future = ResponseFuture<S::Error>;

    #[inline]
    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        Poll::Ready(Ok(()))
    }

    #[inline]
    fn call(&mut self, request: Request<ReqBody>) -> Self::Future {
        let &Shared { ref cache, ref choice, router, .. } = &*self.layer;
        let mut future = match choice {
            Choice::One(policy) => {
                serve(RouteContext::new(cache, policy, router), request, || self.inner.clone())
            }
            #[cfg(feature = "toml")]
            Choice::Table(policies) => {
                super::table::serve(cache, policies, router, request, &self.inner)
            }
            #[cfg(feature = "toml")]
            Choice::Reloadable(handle) => {
                super::table::serve(cache, &handle.current(), router, request, &self.inner)
            }
        };
        if cache.responses().hides_status {
            future.hide_status();
        }
        future
    }
}
