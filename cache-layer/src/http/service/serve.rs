//! Where every request enters, and where a hit ends: no await, no box, and the key on the stack.

use http::{Method, Request};
use http_body::Body;

use super::future::{ResponseFuture, State};
use super::miss::MissHandler;
use super::{bypass, checked, in_context, with_body};
use crate::core::freshness::{Decision, Demand};
use crate::core::{Content, Entry, Mode, Outcome};
use crate::http::load::cdn;
use crate::http::load::origin::Origin;
use crate::http::modes::serve::{self as modes, LazyOrigin};
use crate::http::request::context::RouteContext;
use crate::http::request::lookup::Lookup;
use crate::http::request::{flags, key, redirect, session};
use crate::http::response::cached::CachedResponse;
use crate::http::response::outcome;
use crate::http::response::respond::{self, OwnCopy, Status};
use crate::store::Seated;

/// An entry with this many hits is worth the memory that makes the next ones quicker.
const HITS_TO_PREPARE: u32 = 8;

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
    match (has_context, context.policy.spec().checks_purges) {
        (false, false) => serve_now(context, request, origin),
        (false, true) => serve_checked(context, request, origin()),
        (true, _) => in_context::serve(context, request, origin(), serve_checked),
    }
}

/// Checks for purges first, if the policy says so.
#[inline(never)]
fn serve_checked<S: Origin<B>, B: Body + Default + Send + 'static>(
    context: RouteContext<'_>,
    request: Request<B>,
    origin: S,
) -> ResponseFuture<S::Failure> {
    let spec = context.policy.spec();
    let (head, body) = request.into_parts();
    let is_read = head.method.is_safe() || spec.bodies.covers(&head.method);
    let (mode, request) = (context.mode(&head), Request::from_parts(head, body));
    if spec.checks_purges && is_read && mode == Mode::On {
        return checked::serve(context, request, origin, serve_again);
    }
    serve_again(context, request, origin)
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

    let (engine, spec) = (context.cache.engine(), context.policy.spec());
    if engine.is_behind() {
        lookup.demand.behind = engine.ticket();
    }
    let is_whole = !lookup.flags.selective && request.method != Method::HEAD;
    let takes_any_entry =
        is_whole && lookup.demand == Demand::default() && lookup.unknown.is_empty();
    let mut is_sample;
    loop {
        let plain_hit = |entry: &Entry, copy: &mut OwnCopy| {
            let now = takes_any_entry.then(|| engine.clock.now())?;
            engine.count_if_plain_hit(entry, &spec.rules, now).then(|| copy.hit(entry.age(now)))
        };
        is_sample = match engine.store.front().serve(lookup.key.bytes(), plain_hit) {
            Seated::Served(answer) => return ResponseFuture(State::Ready(Some(answer))),
            seated => matches!(seated, Seated::Sample),
        };
        lookup.seen = engine.store.get(lookup.key.bytes());
        let Some(Entry { content: Content::Varies(vary_names, _), .. }) = lookup.seen.as_deref()
        else {
            break;
        };
        lookup.seen.as_ref().inspect(|marker| marker.touch(1));
        key::write_variant(
            &mut lookup.key,
            &request,
            vary_names,
            &spec.keying,
            context.cache.credentials(),
        );
    }

    let mut is_unvaried = !lookup.unknown.is_empty() && lookup.is_unvaried(&context);
    if !is_whole && request.method == Method::HEAD && !is_unvaried {
        lookup.look_as_head(&context, &request);
        is_unvaried = !lookup.unknown.is_empty() && lookup.is_unvaried(&context);
    }
    if is_unvaried {
        let (request, unknown) = (Request::from_parts(request, body), lookup.unknown);
        return ResponseFuture(State::Waiting(bypass::unknown(
            context,
            request,
            unknown,
            origin(),
        )));
    }

    if let Some(entry) = &lookup.seen
        && let Some(stored) = entry.value::<CachedResponse>()
        && !redirect::loops(&request, stored)
        && let now = engine.clock.now()
        && let decision = engine.decide(entry, &spec.rules, &lookup.demand, now)
        && decision != Decision::Load
    {
        let outcome = engine.count_hit(entry, decision, now);
        if !stored.is_prepared()
            && entry.popularity() >= HITS_TO_PREPARE
            && request.method != Method::HEAD
        {
            stored.prepare();
            engine.store.weigh_again(&lookup.key.finish(lookup.base), entry);
        }
        if is_whole && outcome == Outcome::Hit && decision == Decision::Serve {
            if is_sample {
                engine.store.seat(lookup.key.finish(lookup.base), entry, OwnCopy::of(stored));
            }
            return ResponseFuture(State::Ready(Some(respond::hit(stored, entry.age(now)))));
        }
        let answer = respond::from_entry(entry, stored, now, Status::of(outcome, None));
        let answer = cdn::tailor(engine, spec, entry, answer, (!is_whole).then_some(&request));
        if decision == Decision::Refresh && !session::is_exposed(&context, &request) {
            MissHandler::refresh(context, request, lookup, origin());
        }
        return ResponseFuture(State::Ready(Some(outcome::note(engine, outcome, answer))));
    }
    if session::is_exposed(&context, &request) {
        let request = Request::from_parts(request, body);
        let bypass = bypass::bypass(context, request, Outcome::Session, origin());
        return ResponseFuture(State::Waiting(bypass));
    }
    ResponseFuture(State::Waiting(MissHandler::miss(context, request, lookup, origin())))
}

fn serve_again<S: Origin<B>, B: Body + Default + Send + 'static>(
    context: RouteContext<'_>,
    request: Request<B>,
    origin: S,
) -> ResponseFuture<S::Failure> {
    serve_now(context, request, || origin)
}
