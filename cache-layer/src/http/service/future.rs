//! The future of the layer's service.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};

use futures_util::TryFutureExt;
use futures_util::future::BoxFuture;
use http::{Response, StatusCode};

use crate::ResponseBody;
use crate::http::load::origin::{AnyError, Asking};
use crate::http::response::{own, respond};

/// The future of a [`CacheService`](crate::CacheService). For a hit it is ready at once, and not boxed.
#[must_use = "futures do nothing unless polled"]
pub struct ResponseFuture<E>(pub(crate) State<E>);

pub(crate) enum State<E> {
    Ready(Option<Response<ResponseBody>>),
    Waiting(BoxFuture<'static, Result<Response<ResponseBody>, E>>),
    /// A miss, and the way to give its error its type back.
    Missed(Asking, fn(AnyError) -> Option<E>),
}

impl<E: 'static> State<E> {
    pub(crate) fn of_miss(miss: Asking) -> Self {
        Self::Missed(miss, |error| error.downcast().ok().map(|error| *error))
    }
}

impl<E> ResponseFuture<E> {
    /// The last step of every way in, for a cache that has switched `Cache-Status` off.
    #[inline(never)]
    pub(crate) fn hide_status(&mut self)
    where
        E: 'static,
    {
        self.0 = match std::mem::replace(&mut self.0, State::Ready(None)) {
            State::Ready(answer) => State::Ready(answer.map(without_status)),
            State::Waiting(future) => State::Waiting(Box::pin(future.map_ok(without_status))),
            State::Missed(miss, typed) => {
                State::Missed(Box::pin(miss.map_ok(without_status)), typed)
            }
        };
    }
}

fn without_status(mut answer: Response<ResponseBody>) -> Response<ResponseBody> {
    own::hide_status(answer.headers_mut());
    answer
}

impl<E> Future for ResponseFuture<E> {
    type Output = Result<Response<ResponseBody>, E>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        match &mut self.get_mut().0 {
            State::Ready(answer) => {
                Poll::Ready(Ok(answer.take().expect("polled after completion")))
            }
            State::Waiting(future) => future.as_mut().poll(cx),
            State::Missed(miss, typed) => miss.as_mut().poll(cx).map(|result| {
                let unknown = || Ok(respond::bare(StatusCode::INTERNAL_SERVER_ERROR));
                result.or_else(|error| typed(error).map_or_else(unknown, Err))
            }),
        }
    }
}

impl<E> fmt::Debug for ResponseFuture<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}
