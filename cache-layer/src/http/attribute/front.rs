//! What stands in for a cached handler below `#[axum::debug_handler]`, which calls it with as many
//! arguments as were written.

use std::convert::Infallible;
use std::ops::Deref;

use axum::extract::{FromRequest, Request};
use axum::handler::Handler;
use axum::response::Response;
use futures_util::future::{BoxFuture, Pending, pending};

use super::call::Call;
use super::typed::Typed;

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

    async fn from_request(request: Request, state: &S) -> Result<Self, Infallible> {
        Ok(Self(Typed::new(H::serve(Call::new(request, state.clone())).await)))
    }
}

impl<H, Written> Served<H, Written> {
    /// The response, standing in for the result of a call that is not made.
    pub fn like<F: Future>(self, _: impl FnOnce() -> F) -> Typed<Response, F::Output> {
        Typed::new(self.0.0)
    }
}

/// The handler `H`, which was written with no arguments. A function without any could not get the
/// request, so this is a handler of its own that only looks callable.
#[derive(Clone, Copy, Debug)]
pub struct Bare<H>(pub H);

impl<H> Deref for Bare<H> {
    type Target = fn() -> Pending<()>;

    fn deref(&self) -> &Self::Target {
        &(pending as fn() -> Pending<()>)
    }
}

impl<H, S> Handler<Self, S> for Bare<H>
where
    H: Serve<S, ()> + Clone + Send + Sync + 'static,
    S: Send + 'static,
{
    type Future = BoxFuture<'static, Response>;

    fn call(self, request: Request, state: S) -> Self::Future {
        Box::pin(H::serve(Call::new(request, state)))
    }
}
