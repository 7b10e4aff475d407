//! Layers between the cache and its `#[cached]` handlers.
//!
//! The layers are applied once, around a service that finds each request's handler in the request.

use std::convert::Infallible;
use std::sync::Arc;

use axum::extract::Request;
use axum::response::{IntoResponse, Response};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tower::util::BoxCloneSyncService;
use tower::{Layer, Service, ServiceExt};

use crate::{Cache, CacheBuilder};

type Answering = BoxFuture<'static, Result<Response, Infallible>>;

#[derive(Clone)]
struct Handler(Arc<Mutex<dyn FnMut(Request) -> Answering + Send>>);

impl CacheBuilder {
    /// Runs every [`#[cached]`](crate::cached) handler inside `layer`, and the layer inside the cache.
    ///
    /// With compression here, each encoding of a response is made once and stored. Add it to the router
    /// too, for the other routes: it leaves alone what is encoded already.
    ///
    /// ```
    /// # let compression = tower::layer::util::Identity::new();
    /// let cache = cache_layer::Cache::builder().handler_layer(compression).build()?;
    /// # Ok::<(), cache_layer::BuildError>(())
    /// ```
    ///
    /// Calls add up, each outside the one before. A hit does not run the layer, so it must not be one
    /// that checks who is asking. It must pass the request's extensions on.
    pub fn handler_layer<L>(mut self, layer: L) -> Self
    where
        L: Layer<BoxCloneSyncService<Request, Response, Infallible>>,
        L::Service: Service<Request, Response: IntoResponse, Error = Infallible, Future: Send>
            + Clone
            + Send
            + Sync
            + 'static,
    {
        let innermost = || BoxCloneSyncService::new(tower::service_fn(call_handler));
        let service = layer.layer(self.responses.handler_service.take().unwrap_or_else(innermost));
        let service = tower::service_fn(move |request| {
            service.clone().oneshot(request).map(|result| result.map(IntoResponse::into_response))
        });
        self.responses.handler_service = Some(BoxCloneSyncService::new(service));
        self
    }
}

fn call_handler(mut request: Request) -> Answering {
    match request.extensions_mut().remove::<Handler>() {
        Some(Handler(handler)) => handler.lock()(request),
        None => {
            tracing::error!(
                "a layer given to `handler_layer` has dropped the request's extensions"
            );
            Box::pin(async { Ok(http::StatusCode::INTERNAL_SERVER_ERROR.into_response()) })
        }
    }
}

/// Calls `handler`, through the layers of the request's cache if it has any.
pub(super) fn call<H, F>(
    mut request: Request,
    handler: H,
) -> impl Future<Output = Result<Response, Infallible>> + Send + 'static
where
    H: FnOnce(Request) -> F + Clone + Send + 'static,
    F: Future<Output = Result<Response, Infallible>> + Send + 'static,
{
    let cache = request.extensions().get::<Cache>();
    let layers = cache.and_then(|cache| cache.responses().handler_service.clone());
    let Some(layers) = layers else { return handler(request).left_future() };
    let handler = move |request| handler.clone()(request).boxed();
    request.extensions_mut().insert(Handler(Arc::new(Mutex::new(handler))));
    layers.oneshot(request).boxed().right_future()
}
