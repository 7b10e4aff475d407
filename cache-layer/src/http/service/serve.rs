//! Where every request enters: it gets a key, is looked up, and is answered or becomes a miss.

use http::Request;
use http_body::Body;

use super::future::{ResponseFuture, State};
use super::hit::{self, Found};
use super::{bypass, detour, miss, with_body};
use crate::core::Outcome;
use crate::http::load::origin::{Origin, share};
use crate::http::modes::serve::{self as modes, LazyOrigin};
use crate::http::request::context::RouteContext;
use crate::http::request::lookup::Lookup;
use crate::http::request::{flags, session};

#[inline]
pub(crate) fn serve<S, B>(
    context: RouteContext<'_>,
    request: Request<B>,
    origin: impl FnOnce() -> S,
) -> ResponseFuture<S::Failure>
where
    S: Origin<B>,
    B: Body + Default + Send + 'static,
{
    let has_context = context.cache.engine().settings.task_locals.are_keyed();
    if has_context || context.policy.spec().checks_purges {
        return detour::serve(context, request, origin(), serve_again);
    }
    serve_now(context, request, origin)
}

#[inline]
fn serve_now<S: Origin<B>, B: Body + Default + Send + 'static>(
    context: RouteContext<'_>,
    request: Request<B>,
    origin: impl FnOnce() -> S,
) -> ResponseFuture<S::Failure> {
    if context.cache.modes().are_engaged(&context.policy.spec().rules) {
        let on = |request, origin: LazyOrigin<S, _>| from_cache(context, request, || origin.get());
        return modes::serve(context, request, origin, on, serve_again);
    }
    from_cache(context, request, origin)
}

#[inline(always)]
fn from_cache<S, B>(
    context: RouteContext<'_>,
    request: Request<B>,
    origin: impl FnOnce() -> S,
) -> ResponseFuture<S::Failure>
where
    S: Origin<B>,
    B: Body + Default + Send + 'static,
{
    let (mut request, body) = request.into_parts();
    let mut lookup = Lookup::default();
    let has_body = flags::has_body(&request, &body);
    if let Err(why) = lookup.look(&context, &mut request, has_body) {
        let request = Request::from_parts(request, body);
        if why == Outcome::Method && context.policy.spec().bodies.covers(request.method()) {
            return with_body::serve(context, request, origin(), serve_again);
        }
        return ResponseFuture(State::Waiting(bypass::bypass(context, request, why, origin())));
    }

    ResponseFuture(match hit::find(&context, &request, &mut lookup) {
        Found::Answer(answer) => State::Ready(Some(answer)),
        Found::Stale(answer) => {
            if !session::is_exposed(&context, &request) {
                miss::refresh(context, request, lookup, share(origin()));
            }
            State::Ready(Some(answer))
        }
        Found::NotForIt => {
            let request = Request::from_parts(request, body);
            State::Waiting(bypass::unknown(context, request, lookup.unknown, origin()))
        }
        Found::Nothing if session::is_exposed(&context, &request) => {
            let request = Request::from_parts(request, body);
            State::Waiting(bypass::bypass(context, request, Outcome::Session, origin()))
        }
        Found::Nothing => State::of_miss(miss::begin(context, request, lookup, share(origin()))),
    })
}

fn serve_again<S: Origin<B>, B: Body + Default + Send + 'static>(
    context: RouteContext<'_>,
    request: Request<B>,
    origin: S,
) -> ResponseFuture<S::Failure> {
    serve_now(context, request, || origin)
}
