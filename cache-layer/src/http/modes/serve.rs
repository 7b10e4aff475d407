//! The way in while anything is switched, verified, or to be given its outcome.

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use http::Request;
use http::request::Parts;
use http_body::Body;

use super::replay::HttpReplay;
use super::shadow;
use crate::CacheOutcome;
use crate::core::{Mode, Outcome};
use crate::http::load::origin::{Origin, share};
use crate::http::load::origin_request::OriginRequest;
use crate::http::request::context::RouteContext;
use crate::http::request::lookup::Lookup;
use crate::http::request::{flags, redirect, session};
use crate::http::response::cached::CachedResponse;
use crate::http::response::outcome;
use crate::http::response::respond::Answer;
use crate::http::service::future::{ResponseFuture, State};
use crate::http::service::{bypass, with_body};

/// The inner service, which is cloned only if something may call it.
pub(crate) enum LazyOrigin<S, F> {
    Made(S),
    ToMake(F),
}

impl<S, F: FnOnce() -> S> LazyOrigin<S, F> {
    pub(crate) fn get(self) -> S {
        match self {
            Self::Made(origin) => origin,
            Self::ToMake(make) => make(),
        }
    }
}

/// A route that is on goes to `from_cache`. A request whose body must arrive first comes back by `enter`.
#[cold]
#[inline(never)]
pub(crate) fn serve<S: Origin<B>, B: Body + Default + Send + 'static, F: FnOnce() -> S>(
    context: RouteContext<'_>,
    request: Request<B>,
    origin: F,
    from_cache: impl FnOnce(Request<B>, LazyOrigin<S, F>) -> ResponseFuture<S::Failure>,
    enter: fn(RouteContext<'_>, Request<B>, S) -> ResponseFuture<S::Failure>,
) -> ResponseFuture<S::Failure> {
    let (spec, (head, body)) = (context.policy.spec(), request.into_parts());
    let mode = context.mode(&head);
    if mode != Mode::On {
        context.cache.modes().note_configured(&context.route(&head), spec.rules.mode);
        let needs_body = context.body.is_none() && spec.bodies.covers(&head.method);
        let request = Request::from_parts(head, body);
        return ResponseFuture(State::Waiting(match mode {
            Mode::Shadow if needs_body => {
                return with_body::serve(context, request, origin(), enter);
            }
            Mode::Shadow => shadow::serve(context, request, origin()),
            _ => bypass::off(context, request, origin()),
        }));
    }
    let (origin, verifying) = if context.cache.modes().samples(&spec.rules) {
        let (origin, has_body) = (origin(), flags::has_body(&head, &body));
        (LazyOrigin::Made(origin.clone()), verify(context, head.clone(), has_body, origin))
    } else {
        (LazyOrigin::ToMake(origin), None)
    };
    let mut future = from_cache(Request::from_parts(head, body), origin);
    if let State::Ready(ready) = &mut future.0 {
        let lacks_outcome = |it: &mut Answer| it.extensions().get::<CacheOutcome>().is_none();
        if let Some(answer) = ready.take_if(lacks_outcome) {
            *ready = Some(outcome::note(context.cache.engine(), Outcome::Hit, answer));
        }
    }
    match verifying {
        Some(done) => ResponseFuture(State::Waiting(Box::pin(done.then(|()| future)))),
        None => future,
    }
}

/// Verifies the entry that this request is about to get, if it has a fresh one. The response must wait
/// for the future, if there is one.
fn verify<S: Origin<B>, B: Default + Send + 'static>(
    context: RouteContext<'_>,
    mut keyed: Parts,
    has_body: bool,
    origin: S,
) -> Option<BoxFuture<'static, ()>> {
    let mut lookup = Lookup::default();
    lookup.look(&context, &mut keyed, has_body).ok()?;
    lookup.find(&context, &keyed);
    let stored = lookup.seen.as_deref()?.value::<CachedResponse>()?;
    if redirect::loops(&keyed, stored) || session::is_exposed(&context, &keyed) {
        return None;
    }
    // What the policy has tidied away stays away, but credentials are not withheld.
    let (tags, own) = (stored.tags().into_iter().map(Box::from).collect(), keyed.clone());
    let (request, load) = OriginRequest::new(context, keyed, lookup, share(origin));
    let mut replay = HttpReplay::new(context.cache, request, &load.key, own);
    replay.tags = tags;
    context.cache.check(load, replay).verify()
}
