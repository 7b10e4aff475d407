//! What `#[cached]` expands to calls of.
//!
//! The handler becomes one that takes the whole request as a [`Call`]. It vets the request with its
//! `#[check]` and `#[key]` arguments, and leaves the others to the origin, which a hit never reaches.

use std::convert::Infallible;

use axum::body::Body;
use axum::extract::{FromRequest, FromRequestParts};
use axum::response::{IntoResponse, Response};
use futures_util::FutureExt;
use http::Request;
use http::request::Parts;

use super::arguments::KeyPart;
use super::inner_layer;
use super::tagger::{Tagger, no_cache};
use super::typed::Typed;
use crate::core::Outcome;
use crate::http::request::context::RouteContext;
use crate::http::request::nest::Nest;
use crate::http::request::router::RouterId;
use crate::http::request::session;
use crate::http::service::bypass;
use crate::http::service::future::{ResponseFuture, State};
use crate::http::service::serve::serve;
use crate::values::key::Key;
use crate::{Cache, Policy, ResponseBody};

/// A request, and the router's state to extract arguments with.
#[derive(Debug)]
pub struct Call<S> {
    head: Parts,
    body: Body,
    state: S,
}

impl<S: Clone + Send + Sync, Written> FromRequest<S> for Typed<Call<S>, Written> {
    type Rejection = Infallible;

    #[inline]
    async fn from_request(request: Request<Body>, state: &S) -> Result<Self, Infallible> {
        Ok(Typed::new(Call::new(request, state.clone())))
    }
}

/// What a request's `#[check]` and `#[key]` arguments came to.
#[derive(Default)]
#[allow(missing_debug_implementations)]
pub struct Vetting {
    /// The `#[key]` arguments' witnesses are added here.
    pub key: Key,
    checked: bool,
    /// Some key is not `None`.
    identified: bool,
}

impl<S> Call<S> {
    #[inline]
    pub(super) fn new(request: Request<Body>, state: S) -> Self {
        let (head, body) = request.into_parts();
        Self { head, body, state }
    }
}

impl<S: Clone + Send + Sync + 'static> Call<S> {
    /// Extracts an argument.
    pub async fn extract<T: FromRequestParts<S>>(&mut self) -> Result<T, Response> {
        session::decline_if_taken::<T>(&self.head);
        let result = T::from_request_parts(&mut self.head, &self.state).await;
        result.map_err(IntoResponse::into_response)
    }

    /// Extracts the last argument, which may take the body.
    pub async fn extract_last<T: FromRequest<S, M>, M>(self) -> Result<T, Response> {
        session::decline_if_taken::<T>(&self.head);
        let result = T::from_request(Request::from_parts(self.head, self.body), &self.state).await;
        result.map_err(IntoResponse::into_response)
    }

    /// What fills the templates that name arguments.
    pub fn tagger(&mut self, policy: &Policy) -> Result<Tagger, Response> {
        let mut tagger = Tagger::of(&mut self.head)?;
        tagger.0.trust_query_if(|path| policy.spec().names_all(path));
        Ok(tagger)
    }

    /// Claims the request first, so that an outer layer neither hides credentials from the vetting nor
    /// stores a refusal.
    #[inline]
    pub fn vet(&mut self) -> Vetting {
        Nest::claim(&mut self.head);
        Vetting::default()
    }

    /// Answers from the cache, with `handler` as the origin.
    #[inline]
    pub fn serve<H, F, Written: 'static>(
        self,
        policy: &Policy,
        vetting: &mut Vetting,
        handler: H,
    ) -> impl Future<Output = Typed<Response, Written>> + Send + use<S, H, F, Written>
    where
        H: FnOnce(Self) -> F + Clone + Send + 'static,
        F: Future<Output = Result<Typed<Response, Written>, Response>> + Send + 'static,
    {
        let Self { head, body, state } = self;
        let origin = move || {
            let handler = move |request| {
                let result = handler(Self::new(request, state));
                result.map(|result| Ok(result.unwrap_or_else(Typed::new).0))
            };
            tower::service_fn(move |request| inner_layer::call(request, handler.clone()))
        };
        let future = match head.extensions.get::<Cache>().cloned() {
            Some(cache) => {
                let (keyed, checked) = (vetting.key.finish(&cache), vetting.checked);
                let context = RouteContext {
                    keyed: keyed.unwrap_or_default(),
                    checked,
                    vetted: true,
                    unidentified: !vetting.identified && !checked,
                    ..RouteContext::new(&cache, policy, RouterId::of_handler::<H>())
                };
                let request = Request::from_parts(head, body);
                let mut future = match keyed.is_none() {
                    false => serve(context, request, origin),
                    true => ResponseFuture(State::Waiting(bypass::bypass(
                        context,
                        request,
                        Outcome::NoUser,
                        origin(),
                    ))),
                };
                if cache.responses().hides_status {
                    future.hide_status();
                }
                future
            }
            None => {
                ResponseFuture(State::Ready(Some(no_cache(&head).map(ResponseBody::streaming))))
            }
        };
        future.map(|Ok(answer)| Typed::new(answer.map(Body::new)))
    }
}

impl Vetting {
    /// Notes that a `#[check]` argument let the request in.
    #[inline]
    pub fn check<T>(&mut self, _: T) {
        self.checked = true;
    }

    /// Adds a `#[key]` argument.
    #[inline]
    pub fn add<T: KeyPart>(&mut self, argument: &T) {
        self.identified |= !self.key.add(&argument.key_part());
    }
}
