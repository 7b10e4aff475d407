//! A request to a cache whose keys hold task-locals.

use http::Request;

use super::future::{ResponseFuture, State};
use crate::http::load::origin::Origin;
use crate::http::request::context::RouteContext;

/// Lets the request `enter` again with the task-locals in its key. They are read when the future is
/// polled, as the load's are: a layer outside may set them around the future and not around `call`.
#[inline(never)]
pub(super) fn serve<S: Origin<B>, B: Send + 'static>(
    context: RouteContext<'_>,
    request: Request<B>,
    origin: S,
    enter: fn(RouteContext<'_>, Request<B>, S) -> ResponseFuture<S::Failure>,
) -> ResponseFuture<S::Failure> {
    let (mut head, body) = request.into_parts();
    let owned = context.to_owned(&mut head);
    ResponseFuture(State::Waiting(Box::pin(async move {
        let answer = owned.lend(None, |context| {
            let mut key = crate::core::KeyBuf::default();
            key.field(context.keyed);
            let has_any = context.cache.engine().settings.task_locals.write_key(&mut key);
            let unidentified = context.unidentified && !has_any;
            let context = RouteContext { keyed: key.bytes(), unidentified, ..context };
            enter(context, Request::from_parts(head, body), origin)
        });
        answer.await
    })))
}
