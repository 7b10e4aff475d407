//! What `#[cached]` expands to calls of.
//!
//! The handler becomes one that takes the whole request as a [`Call`]. It vets the request with its
//! `#[check]` and `#[key]` arguments, and leaves the others to the origin, which a hit never reaches.

use std::convert::Infallible;

use axum::body::Body;
use axum::extract::{FromRequest, FromRequestParts};
use axum::response::{IntoResponse, Response};
use futures_util::FutureExt;
use http::request::Parts;
use http::{Request, StatusCode};
use smallvec::SmallVec;

use super::arguments::KeyPart;
use super::inner_layer;
use super::tagger::Tagger;
use super::typed::Typed;
use crate::core::Outcome;
use crate::http::request::context::RouteContext;
use crate::http::request::flags;
use crate::http::request::nest::Nest;
use crate::http::request::router::RouterId;
use crate::http::request::session;
use crate::http::service::bypass;
use crate::http::service::future::{ResponseFuture, State};
use crate::http::service::serve::serve;
use crate::{Cache, Policy, ResponseBody};

const NIL: u8 = 0xc0;

const NO_CACHE: &str = "this handler needs the cache: add `.layer(Extension(cache.clone()))` after the router's routes";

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
#[derive(Debug, Default)]
pub struct Vetting {
    key: SmallVec<[u8; 64]>,
    key_failed: bool,
    checked: bool,
    /// Some key is not `None`.
    identified: bool,
}

impl<S> Call<S> {
    #[inline]
    fn new(request: Request<Body>, state: S) -> Self {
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
    pub fn tagger(&mut self) -> Result<Tagger, Response> {
        Tagger::of(&mut self.head).ok_or_else(|| no_cache(&self.head))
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
        vetting: &Vetting,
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
                let (keyed, checked) = (&*vetting.key, vetting.checked);
                let context = RouteContext {
                    keyed,
                    checked,
                    vetted: true,
                    unidentified: !vetting.identified && !checked,
                    ..RouteContext::new(&cache, policy, RouterId::of_handler::<H>())
                };
                let request = Request::from_parts(head, body);
                let mut future = match vetting.key_failed {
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

    /// Adds a `#[key]` argument. MessagePack frames each value and names each field, so that parts
    /// cannot run together.
    pub fn key<T: KeyPart>(&mut self, argument: &T) {
        let (part, start) = (argument.key_part(), self.key.len());
        if let Err(error) = rmp_serde::encode::write_named(&mut self.key, &part) {
            let argument = std::any::type_name::<T>();
            tracing::warn!(argument, %error, "a key cannot be serialized, so the request bypasses the cache");
            self.key_failed = true;
        }
        // MessagePack has one nil for `None` and `()`, which postcard tells apart.
        let is_none =
            self.key[start..] == [NIL] && matches!(postcard::to_slice(&part, &mut [1]), Ok([0]));
        self.identified |= !is_none;
    }
}

#[cold]
pub(super) fn no_cache(request: &Parts) -> Response {
    tracing::error!(route = flags::route_name(request), "{NO_CACHE}");
    (StatusCode::INTERNAL_SERVER_ERROR, NO_CACHE).into_response()
}

/// A cached handler, for the front that it gets below `#[debug_handler]`.
pub trait Serve<S, Via> {
    /// Calls it.
    fn serve(call: Call<S>) -> impl Future<Output = Response> + Send;
}

/// The response of the handler `H`, as an extractor.
#[derive(Debug)]
pub struct Served<H, Written>(Typed<Response, (H, Written)>);

impl<H, Written, S, Via> FromRequest<S, (Via,)> for Served<H, Written>
where
    H: Serve<S, Via>,
    S: Clone + Send + Sync,
{
    type Rejection = Infallible;

    async fn from_request(request: Request<Body>, state: &S) -> Result<Self, Infallible> {
        Ok(Self(Typed::new(H::serve(Call::new(request, state.clone())).await)))
    }
}

impl<H, Written> Served<H, Written> {
    /// The response, standing in for the result of a call that is not made.
    pub fn like<F: Future>(self, _: impl FnOnce() -> F) -> Typed<Response, F::Output> {
        Typed::new(self.0.0)
    }
}
