//! The service inside the layer.

use std::any::Any;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Either};
use http::request::Parts;
use http::{Request, Response};
use http_body::Body;
use parking_lot::Mutex;
use tower::{BoxError, Service, ServiceExt};

use crate::ResponseBody;
use crate::http::request::body::Replay;
use crate::http::response::respond::Answer;

/// The inner service's error, which only the layer's future knows the type of.
pub(crate) type AnyError = Box<dyn Any + Send>;

pub(crate) type Asking = BoxFuture<'static, Result<Answer, AnyError>>;

/// The inner service with all its types erased, so that a miss is compiled once and not for each route.
pub(crate) trait SharedOrigin: Send + Sync {
    /// The service is not called until the future is polled.
    fn ask(self: Arc<Self>, head: Parts, body: Option<Bytes>) -> Asking;
}

pub(crate) fn share<S: Origin<B>, B: Default + Send + 'static>(origin: S) -> Arc<dyn SharedOrigin> {
    struct Locked<S, B>(Mutex<S>, fn() -> B);

    impl<S: Origin<B>, B: Send + 'static> SharedOrigin for Locked<S, B> {
        fn ask(self: Arc<Self>, head: Parts, body: Option<Bytes>) -> Asking {
            let body = body.and_then(|bytes| Some(Replay::find()?.body(bytes)));
            let request = Request::from_parts(head, body.unwrap_or_else(self.1));
            Box::pin(async move {
                let asking = self.0.lock().ask_in_place(request);
                asking.await.map_err(|error| Box::new(error) as AnyError)
            })
        }
    }

    Arc::new(Locked(Mutex::new(origin), B::default))
}

/// The service inside the layer, with its response body's type erased.
pub(crate) trait Origin<B>: Clone + Send + 'static {
    type Failure: Send + 'static;

    fn when_ready(self) -> impl Future<Output = Result<Self, Self::Failure>> + Send;

    fn ask(
        self,
        request: Request<B>,
    ) -> impl Future<Output = Result<Answer, Self::Failure>> + Send + 'static;

    /// The same without a clone, if the service is ready.
    fn ask_in_place(
        &mut self,
        request: Request<B>,
    ) -> impl Future<Output = Result<Answer, Self::Failure>> + Send + use<Self, B>;
}

impl<S, B, ResBody> Origin<B> for S
where
    S: Service<Request<B>, Response = Response<ResBody>, Future: Send, Error: Send>
        + Clone
        + Send
        + 'static,
    B: Send + 'static,
    ResBody: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    type Failure = S::Error;

    fn when_ready(self) -> impl Future<Output = Result<Self, S::Error>> + Send {
        self.ready_oneshot()
    }

    fn ask(
        self,
        request: Request<B>,
    ) -> impl Future<Output = Result<Answer, S::Error>> + Send + 'static {
        self.oneshot(request).map(|result| Ok(result?.map(ResponseBody::streaming)))
    }

    fn ask_in_place(
        &mut self,
        request: Request<B>,
    ) -> impl Future<Output = Result<Answer, S::Error>> + Send + use<S, B, ResBody> {
        let calling = match self.poll_ready(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(Ok(())) => Either::Left(self.call(request)),
            Poll::Ready(Err(error)) => Either::Right(async { Err(error) }.boxed()),
            // The one that was polled may hold a place in a queue, so it is the one to wait.
            Poll::Pending => {
                Either::Right(std::mem::replace(self, self.clone()).oneshot(request).boxed())
            }
        };
        calling.map(|result| Ok(result?.map(ResponseBody::streaming)))
    }
}
