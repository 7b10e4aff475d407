//! One layer over a whole router, which picks each request's policy from a table.

use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use http::request::Parts;
use http::{Request, Response};
use http_body::Body;
use tower::{BoxError, Layer, Service};

use super::forward::Origin;
use super::layer::State;
use super::lookup::{Site, serve};
use super::{ResponseBody, ResponseFuture, request, target};
use crate::{Cache, Policies};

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
    pub fn layer_from(&self, policies: Policies) -> PoliciesLayer {
        PoliciesLayer(Arc::new((self.clone(), policies)))
    }
}

/// The layer that [`Cache::layer_from`] makes.
#[derive(Clone, Debug)]
pub struct PoliciesLayer(Arc<(Cache, Policies)>);

impl<S> Layer<S> for PoliciesLayer {
    type Service = PoliciesService<S>;

    fn layer(&self, inner: S) -> PoliciesService<S> {
        PoliciesService { inner, layer: self.clone() }
    }
}

/// The service that [`PoliciesLayer`] makes. Like [`CacheService`](crate::CacheService), it is always
/// ready.
#[derive(Clone, Debug)]
pub struct PoliciesService<S> {
    inner: S,
    layer: PoliciesLayer,
}

impl<S, ReqBody, ResBody> Service<Request<ReqBody>> for PoliciesService<S>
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

    fn call(&mut self, request: Request<ReqBody>) -> Self::Future {
        let (cache, policies) = &*self.layer.0;
        let (head, body) = request.into_parts();
        let policy = policies.policy(target::original(&head).path(), request::route_name(&head));
        let request = Request::from_parts(head, body);
        let Some(policy) = policy else {
            return ResponseFuture(State::Waiting(Box::pin(self.inner.clone().ask(request))));
        };
        let parameters = |request: &mut Parts| {
            let mut parameters = policies.parameters(target::original(request).path());
            let query = request.uri.query().unwrap_or_default();
            parameters.extend(form_urlencoded::parse(query.as_bytes()).into_owned());
            parameters
        };
        let site = Site { parameters: &parameters, ..Site::new(cache, policy) };
        serve(site, request, || self.inner.clone())
    }
}
