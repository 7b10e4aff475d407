//! What the cache itself does to responses: its errors, `Cache-Status`, and the layers around handlers.

use std::sync::Arc;

use bytes::Bytes;
use http::Response;

use super::CacheBuilder;
use crate::core::Outcome;

type Shape = dyn Fn(&ErrorCause<'_>, &mut Response<Bytes>) + Send + Sync;

#[derive(Clone, Default)]
pub(crate) struct Responses {
    pub(crate) shape: Option<Arc<Shape>>,
    pub(crate) hides_status: bool,
    #[cfg(feature = "macros")]
    pub(crate) handler_service: Option<HandlerService>,
}

/// The layers of [`CacheBuilder::handler_layer`], around a service that calls a request's handler.
#[cfg(feature = "macros")]
type HandlerService = tower::util::BoxCloneSyncService<
    axum::extract::Request,
    axum::response::Response,
    std::convert::Infallible,
>;

/// Why the layer answers with an error of its own, for [`CacheBuilder::error_response`].
#[derive(Clone, Copy, Debug)]
pub struct ErrorCause<'a> {
    pub(crate) outcome: Outcome,
    pub(crate) route: &'a str,
}

impl ErrorCause<'_> {
    /// The word that stats and `Cache-Status` have for it.
    ///
    /// | Status | Reasons |
    /// | --- | --- |
    /// | 503, with `Retry-After` | `queue-full`, `queue-timeout`, `breaker-open`, `shutting-down` |
    /// | 504 | `timeout`, `only-if-cached` |
    /// | 500 | `panic` |
    /// | 404 | `unknown-id` |
    /// | That of a failure whose response cannot be shared | `origin`, `other-node` |
    ///
    /// Later releases may add reasons.
    pub fn reason(&self) -> &'static str {
        self.outcome.reason()
    }

    /// The [name](crate::Policy::name) of the route that was asked for.
    pub fn route(&self) -> &str {
        self.route
    }
}

/// # Responses
impl CacheBuilder {
    /// Shapes the errors that the layer makes itself, such as the guard's 503 and the load timeout's
    /// 504, which otherwise have no body. What a handler returned is never passed to it.
    ///
    /// `shape` gets the response with its status and any `Retry-After`, and may change all of it. It runs
    /// for each such request, which under overload is most of them, so keep it quick.
    ///
    /// ```
    /// # use {cache_layer::Cache, http::{HeaderValue, header::CONTENT_TYPE}};
    /// let cache = Cache::builder().error_response(|cause, response| {
    ///     let json = HeaderValue::from_static("application/json");
    ///     response.headers_mut().insert(CONTENT_TYPE, json);
    ///     *response.body_mut() = format!(r#"{{"error":"{}"}}"#, cause.reason()).into();
    /// });
    /// ```
    pub fn error_response(
        mut self,
        shape: impl Fn(&ErrorCause<'_>, &mut Response<Bytes>) + Send + Sync + 'static,
    ) -> Self {
        self.responses.shape = Some(Arc::new(shape));
        self
    }

    /// Whether responses say in `Cache-Status` what the layer did. On by default.
    ///
    /// Off, the members that other caches added stay, and so does `Age`, which caches further on need.
    /// Entries are the same either way, so nodes may differ in it.
    pub fn cache_status(mut self, on: bool) -> Self {
        self.responses.hides_status = !on;
        self
    }
}
