//! What some requests must do before their lookup. Each then enters again.

use http::Request;

use super::future::{ResponseFuture, State};
use crate::core::KeyBuf;
use crate::http::load::origin::Origin;
use crate::http::request::context::RouteContext;

/// Reads the fleet's purge log if `checks_purges`, and adds any task-locals to the key. Those are read
/// when the future is polled, as the load's are: a layer outside may set them around the future and not
/// around `call`.
#[inline(never)]
pub(super) fn serve<S: Origin<B>, B: Send + 'static>(
    context: RouteContext<'_>,
    request: Request<B>,
    origin: S,
    enter: fn(RouteContext<'_>, Request<B>, S) -> ResponseFuture<S::Failure>,
) -> ResponseFuture<S::Failure> {
    let (spec, (mut head, body)) = (context.policy.spec(), request.into_parts());
    let is_read = head.method.is_safe() || spec.bodies.covers(&head.method);
    let checks = spec.checks_purges && is_read && context.mode(&head) == crate::Mode::On;
    let owned = context.to_owned(&mut head);
    ResponseFuture(State::Waiting(Box::pin(async move {
        let (engine, request) = (owned.cache.engine(), Request::from_parts(head, body));
        let enter = |context: RouteContext<'_>| {
            let task_locals = &engine.settings.task_locals;
            if !task_locals.are_keyed() {
                return enter(context, request, origin);
            }
            let mut key = KeyBuf::default();
            key.field(context.keyed);
            let unidentified = !task_locals.write_key(&mut key) && context.unidentified;
            enter(RouteContext { keyed: key.bytes(), unidentified, ..context }, request, origin)
        };
        let answer = async { owned.lend(None, enter).await };
        let is_behind = checks && !engine.check_purges().await;
        if is_behind { engine.behind.scope(answer).await } else { answer.await }
    })))
}
