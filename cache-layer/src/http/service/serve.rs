//! Where every request enters, and where a hit ends: no await, no box, and the key on the stack.

use futures_util::FutureExt;
use futures_util::future::Either;
use http::{Method, Request};
use http_body::Body;

use super::future::{ResponseFuture, State};
use super::miss::MissHandler;
use super::{bypass, checked, shadow, verify, with_body};
use crate::CacheOutcome;
use crate::core::freshness::{Decision, Demand};
use crate::core::{Content, Entry, Mode, Outcome};
use crate::http::load::cdn;
use crate::http::load::origin::Origin;
use crate::http::request::context::RouteContext;
use crate::http::request::lookup::Lookup;
use crate::http::request::{flags, key, redirect, session};
use crate::http::response::cached::CachedResponse;
use crate::http::response::outcome;
use crate::http::response::respond::{self, Answer, OwnCopy, Status};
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
    let spec = context.policy.spec();
    if !spec.checks_purges {
        return serve_now(context, request, origin);
    }
    let (head, body) = request.into_parts();
    let is_read = head.method.is_safe() || spec.bodies.covers(&head.method);
    let (mode, request) = (context.mode(&head), Request::from_parts(head, body));
    if is_read && mode == Mode::On {
        return checked::serve(context, request, origin(), serve_again);
    }
    serve_again(context, request, origin())
}

#[inline]
fn serve_now<S: Origin<B>, B: Body + Default + Send + 'static>(
    context: RouteContext<'_>,
    request: Request<B>,
    origin: impl FnOnce() -> S,
) -> ResponseFuture<S::Failure> {
    if context.cache.engine().is_plain(&context.policy.spec().rules) {
        from_cache(context, request, origin)
    } else {
        by_mode(context, request, origin)
    }
}

/// The way in while anything is switched, verified, or to be given its outcome.
#[cold]
#[inline(never)]
fn by_mode<S: Origin<B>, B: Body + Default + Send + 'static>(
    context: RouteContext<'_>,
    request: Request<B>,
    origin: impl FnOnce() -> S,
) -> ResponseFuture<S::Failure> {
    let (engine, (head, body)) = (context.cache.engine(), request.into_parts());
    let mode = context.mode(&head);
    if mode != Mode::On {
        let needs_body =
            context.body.is_none() && context.policy.spec().bodies.covers(&head.method);
        let request = Request::from_parts(head, body);
        return ResponseFuture(State::Waiting(match mode {
            Mode::Shadow if needs_body => {
                return with_body::serve(context, request, origin(), serve_again);
            }
            Mode::Shadow => shadow::serve(context, request, origin()),
            _ => bypass::off(context, request, origin()),
        }));
    }
    // The inner service is cloned only if something may call it.
    let (origin, verifying) = if engine.samples(&context.policy.spec().rules) {
        let (origin, has_body) = (origin(), flags::has_body(&head, &body));
        (Either::Left(origin.clone()), verify::begin(context, head.clone(), has_body, origin))
    } else {
        (Either::Right(origin), None)
    };
    let origin = || match origin {
        Either::Left(made) => made,
        Either::Right(make) => make(),
    };
    let mut future = from_cache(context, Request::from_parts(head, body), origin);
    if let State::Ready(ready) = &mut future.0 {
        let is_plain_hit = |it: &mut Answer| it.extensions().get::<CacheOutcome>().is_none();
        if let Some(answer) = ready.take_if(is_plain_hit) {
            *ready = Some(outcome::note(engine, Outcome::Hit, answer));
        }
    }
    match verifying {
        Some(done) => ResponseFuture(State::Waiting(Box::pin(done.then(|()| future)))),
        None => future,
    }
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
    let is_plain = is_whole && lookup.demand == Demand::default() && lookup.unknown.is_empty();
    let mut is_sample;
    loop {
        let plain_hit = |entry: &Entry, copy: &mut OwnCopy| {
            let now = is_plain.then(|| engine.clock.now())?;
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
            verify::note_loader(&context, &request, &lookup);
            MissHandler::refresh(context, request, lookup, origin());
        }
        return ResponseFuture(State::Ready(Some(outcome::note(engine, outcome, answer))));
    }
    if session::is_exposed(&context, &request) {
        let request = Request::from_parts(request, body);
        let bypass = bypass::bypass(context, request, Outcome::Session, origin());
        return ResponseFuture(State::Waiting(bypass));
    }
    verify::note_loader(&context, &request, &lookup);
    ResponseFuture(State::Waiting(MissHandler::miss(context, request, lookup, origin())))
}

fn serve_again<S: Origin<B>, B: Body + Default + Send + 'static>(
    context: RouteContext<'_>,
    request: Request<B>,
    origin: S,
) -> ResponseFuture<S::Failure> {
    serve_now(context, request, || origin)
}
