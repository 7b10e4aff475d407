//! A read with a body, which has no key until that has arrived.

use http::request::Parts;
use http::{Method, Request};
use http_body::Body;

use super::bypass::bypass;
use super::future::{ResponseFuture, State};
use crate::core::Outcome;
use crate::http::load::origin::Origin;
use crate::http::request::body::{Replay, RequestBody};
use crate::http::request::context::RouteContext;
use crate::http::request::flags::route_name;
use crate::http::request::nest::KeepsUrl;
use crate::http::rules::rpc;

/// Takes the body in, and then lets the request `enter` again with that in its context.
#[inline(never)]
pub(crate) fn serve<S: Origin<B>, B: Body + Send + 'static>(
    context: RouteContext<'_>,
    request: Request<B>,
    origin: S,
    enter: fn(RouteContext<'_>, Request<B>, S) -> ResponseFuture<S::Failure>,
) -> ResponseFuture<S::Failure> {
    let (mut head, body) = request.into_parts();
    let Some(replay) = Replay::<B>::find() else {
        warn_of_type(&context, &head, std::any::type_name::<B>());
        let request = Request::from_parts(head, body);
        return ResponseFuture(State::Waiting(bypass(context, request, Outcome::Method, origin)));
    };
    if head.method == Method::POST {
        KeepsUrl::tell_outer(&head);
    }
    let owned = context.to_owned(&mut head);
    ResponseFuture(State::Waiting(Box::pin(async move {
        let (rules, budget) = (&owned.policy.spec().bodies, &owned.cache.engine().store.bodies);
        let (why, body) = match replay.read(body, rules.max_request, budget).await {
            Ok(bytes)
                if rpc::is_mutation(&head.headers, &bytes)
                    || rules.bypass.iter().any(|picks| picks(&head, &bytes)) =>
            {
                (Outcome::Predicate, replay.body(bytes))
            }
            Ok(bytes) => {
                let read = RequestBody::new(&head, bytes.clone(), rules.sort_json);
                let request = Request::from_parts(head, replay.body(bytes));
                return owned.lend(Some(&read), |context| enter(context, request, origin)).await;
            }
            Err(body) if owned.policy.spec().bypass.iter().any(|picks| picks(&head)) => {
                (Outcome::Predicate, body)
            }
            Err(body) => (Outcome::RequestBody, body),
        };
        let request = Request::from_parts(head, body);
        owned.lend(None, |context| bypass(context, request, why, origin)).await
    })))
}

fn warn_of_type(context: &RouteContext<'_>, request: &Parts, body: &str) {
    let route = route_name(request);
    if context.cache.seen().insert(("body type", route)) {
        tracing::warn!(
            route,
            body,
            "the cache cannot replay this type of request body, so reads with a body bypass it: map \
             it to axum's `Body` or to `UnsyncBoxBody<Bytes, BoxError>` outside the layer"
        );
    }
}
