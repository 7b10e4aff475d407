//! Requests that go to the origin as they are: bypassed reads through the guard, and the rest past it.

use std::sync::Arc;

use futures_util::TryFutureExt;
use futures_util::future::BoxFuture;
use http::request::Parts;
use http::{HeaderMap, HeaderName, Method, Request, Uri};
use http_body::Body;
use tokio::time::Instant;

use super::write;
use crate::core::{Failure, Mode, Outcome};
use crate::engine::Observer;
use crate::guard::{ActiveCall, Call, Interest, Priority};
use crate::http::load::origin::Origin;
use crate::http::request::body::Replay;
use crate::http::request::context::RouteContext;
use crate::http::request::flags::{RequestFlags, withhold};
use crate::http::request::nest::{KeepsUrl, Nest};
use crate::http::request::{target, unknown};
use crate::http::response::respond::{self, Answer, Status};
use crate::http::response::{outcome, own};
use crate::http::rules::{privacy, verdict};
use crate::route::{OutcomeGuard, Route};
use crate::{Cache, Policy};

#[inline(never)]
pub(crate) fn bypass<S: Origin<B>, B: Body + Send + 'static>(
    context: RouteContext<'_>,
    request: Request<B>,
    why: Outcome,
    origin: S,
) -> BoxFuture<'static, Result<Answer, S::Failure>> {
    let (head, body) = request.into_parts();
    let mode = context.mode(&head);
    in_mode(context, Request::from_parts(head, body), why, mode, origin).0
}

/// A request with headers that may name a user, for a URL whose responses do not vary by them.
#[inline(never)]
pub(super) fn unknown<S: Origin<B>, B: Body + Send + 'static>(
    context: RouteContext<'_>,
    request: Request<B>,
    names: Vec<HeaderName>,
    origin: S,
) -> BoxFuture<'static, Result<Answer, S::Failure>> {
    let (head, body) = request.into_parts();
    let (cache, route) = (context.cache.clone(), context.route(&head));
    let passing = bypass(context, Request::from_parts(head, body), Outcome::UnknownHeader, origin);
    Box::pin(passing.map_ok(move |mut answer| {
        unknown::explain(&cache, &route.name, &names, answer.headers_mut());
        answer
    }))
}

/// A request whose route is off. Its body is not looked at, so it is a write if it could be one.
#[inline(never)]
pub(crate) fn off<S: Origin<B>, B: Body + Send + 'static>(
    context: RouteContext<'_>,
    request: Request<B>,
    origin: S,
) -> BoxFuture<'static, Result<Answer, S::Failure>> {
    let (spec, (mut head, body)) = (context.policy.spec(), request.into_parts());
    Nest::claim(&mut head);
    let is_read = matches!(head.method, Method::GET | Method::HEAD)
        || (spec.bodies.covers(&head.method)
            && spec.bodies.bypass.is_empty()
            && spec.bypass.is_empty());
    if is_read && head.method == Method::POST {
        KeepsUrl::tell_outer(&head);
    }
    let why = if is_read { Outcome::Off } else { Outcome::Method };
    in_mode(context, Request::from_parts(head, body), why, Mode::Off, origin).0
}

/// Unless the route is on, the request and its answer are left as they are. Only a write's purges
/// remain, and the mark that keeps an answer out of a CDN.
pub(crate) fn in_mode<S: Origin<B>, B: Body + Send + 'static>(
    context: RouteContext<'_>,
    request: Request<B>,
    why: Outcome,
    mode: Mode,
    origin: S,
) -> (BoxFuture<'static, Result<Answer, S::Failure>>, Nest) {
    let (mut request, body) = request.into_parts();
    let (cache, policy) = (context.cache.clone(), context.policy.clone());
    let mut recorder = OutcomeGuard::new(context.route(&request));
    super::inspect::watch(&cache, &request, &mut recorder);
    let is_cached_post = request.method == Method::POST && policy.spec().bodies.post;
    // An upgrade too takes a permit, until its response: anyone can send the header.
    let is_read = match why {
        Outcome::Method => false,
        Outcome::Predicate => !is_cached_post,
        // The predicates that tell a write from a read could not see it.
        Outcome::RequestBody => !is_cached_post || policy.spec().bodies.bypass.is_empty(),
        _ => true,
    };
    let is_on = mode == Mode::On;
    let is_guarded = is_read && is_on;
    // Shadow mode judges the others itself, and marks them only after that.
    let is_bypass = is_read && why != Outcome::Shadow;
    let is_predicted_bypass = mode == Mode::Shadow && is_bypass;
    let why = match mode {
        Mode::Off if is_read => Outcome::Off,
        Mode::Shadow if is_read => Outcome::Shadow,
        _ => why,
    };
    // A request that the application itself picked out keeps its credentials; one that merely has an
    // odd header or a large body must not make a public handler personal.
    let is_odd = match why {
        Outcome::Precondition | Outcome::RequestNoStore => true,
        Outcome::RequestBody => is_read && policy.spec().bodies.covers(&request.method),
        _ => false,
    };
    let withheld = is_odd.then(|| withhold_for(&cache, &policy, &mut request)).flatten();
    let restricted = is_bypass && (context.is_restricted() || policy.spec().sends_tags());
    let is_write = !(request.method.is_safe() || (is_cached_post && is_read));
    let written = is_write.then(|| write::address(&request, &policy));
    if is_write {
        KeepsUrl::attach(&mut request, is_cached_post);
    }
    let nest = Nest::attach(&mut request, withheld, is_guarded);
    let request = Request::from_parts(request, body);

    let attached = nest.clone();
    let future = Box::pin(async move {
        let status =
            Status::of(why, Some(if why == Outcome::Method { "method" } else { "bypass" }));
        let began = is_predicted_bypass.then(Instant::now);
        let result = match written {
            Some(address) => {
                cache.modes().bypassed(&recorder.route);
                Ok(write::send(&cache, &policy, address, request, origin).await)
            }
            None if is_guarded => {
                let request = match Replay::find().filter(|_| !request.body().is_end_stream()) {
                    Some(replay) => Box::pin(take_in(&cache, replay, request)).await,
                    None => request,
                };
                let call = call(&cache, &policy, request.uri(), request.headers());
                let asking = Box::pin(origin.ask(request));
                cache.engine().read(&recorder.route, call, asking, is_success).await
            }
            None if is_read => {
                let (read, asking) = ((&*recorder.route, mode, None), origin.ask(request));
                let succeeded = |result: &_| (!nest.is_claimed()).then(|| is_success(result));
                Ok(Box::pin(cache.modes().pass(cache.engine(), read, asking, succeeded)).await)
            }
            None => {
                cache.modes().bypassed(&recorder.route);
                Ok(origin.ask(request).await)
            }
        };
        let result = match result {
            Ok(result) => result,
            Err(failure) => {
                recorder.set(Some(failure.outcome()));
                let refusal = refuse(&cache, &policy, &recorder.route, &failure);
                return Ok(outcome::note(cache.engine(), failure.outcome(), refusal));
            }
        };
        // An inner layer that has claimed the request counts it.
        recorder.set((!nest.is_claimed()).then_some(why));
        if let Some(began) = began.filter(|_| !nest.is_claimed()) {
            let took = began.elapsed();
            cache.modes().tally(&recorder.route, |it| it.count_shadow(took, false, false));
        }
        if why == Outcome::Credentials && !nest.is_claimed() {
            warn_of_credentials(&cache, &recorder.route);
        }
        let counted = if nest.is_claimed() { Outcome::Nested } else { why };
        let mut answer = outcome::note(cache.engine(), counted, result?);
        if restricted && !nest.is_claimed() {
            privacy::make_private(answer.headers_mut(), &policy.spec().targeted_fields);
        }
        Ok(if is_on { status.mark(answer) } else { answer })
    });
    (future, attached)
}

async fn take_in<B: Body + 'static>(
    cache: &Cache,
    replay: Replay<B>,
    request: Request<B>,
) -> Request<B> {
    let (engine, (head, body)) = (cache.engine(), request.into_parts());
    let body = replay.without_stalls(body, engine.settings.max_body, &engine.store.bodies).await;
    Request::from_parts(head, body)
}

pub(crate) fn withhold_for(
    cache: &Cache,
    policy: &Policy,
    request: &mut Parts,
) -> Option<Box<crate::http::request::nest::Withheld>> {
    let (flags, _) = RequestFlags::of(request, cache.credentials(), false);
    withhold(request, flags, &policy.spec().keying, cache.credentials())
}

fn warn_of_credentials(cache: &Cache, route: &Route) {
    if cache.seen().insert(("credentials", route.id)) {
        tracing::warn!(
            route = &*route.name,
            "requests with credentials bypass the cache: add `.public()` to the policy if the response is the same for \
             everyone, or `.per_user(f)` if it is not (in an attribute: `public`, or `#[key]` on an argument)"
        );
    }
}

/// A read that the guard turned away, or that panicked.
pub(crate) fn refuse(cache: &Cache, policy: &Policy, route: &Route, failure: &Failure) -> Answer {
    let breaker = cache.engine().settings.breaker(&policy.spec().rules);
    let cooldown = breaker.map_or(0, |breaker| breaker.cooldown);
    let error =
        own::shape(cache, &route.name, failure.outcome(), respond::from_failure(failure, cooldown));
    Status::of(failure.outcome(), None).mark(error)
}

/// What the guard is to know of a read that goes to the origin as it is.
pub(crate) fn call(cache: &Cache, policy: &Policy, uri: &Uri, headers: &HeaderMap) -> Call {
    let rules = &policy.spec().rules;
    Call {
        priority: Priority::Bypass,
        limit: rules.limit,
        breaker: cache.engine().settings.breaker(rules),
        resource: xxhash_rust::xxh3::xxh3_64(target::path_and_query(uri).as_bytes()),
        client: cache.credentials().client(headers),
        is_stored: false,
        keys: Vec::new(),
        parent: ActiveCall::current(),
        wanted: Arc::<Interest>::default(),
    }
}

pub(crate) fn is_success<E>(result: &Result<Answer, E>) -> bool {
    result.as_ref().is_ok_and(|answer| !verdict::is_failure(answer.status()))
}
