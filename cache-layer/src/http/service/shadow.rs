//! A request in shadow mode: the origin answers it, and the cache notes what it would have done.

use std::sync::Arc;
use std::time::SystemTime;

use futures_util::future::BoxFuture;
use http::{Method, Request, Response};
use http_body::Body;

use super::bypass;
use super::miss::MissHandler;
use crate::Caching;
use crate::core::{Millis, Mode, Outcome};
use crate::engine::{LoadResult, Shadowed, Trace, Watched};
use crate::http::compare::fingerprint::Fingerprinter;
use crate::http::compare::replay::{self, HttpReplay};
use crate::http::compare::tap::tap;
use crate::http::load::origin::Origin;
use crate::http::load::origin_request::OriginRequest;
use crate::http::request::context::RouteContext;
use crate::http::request::lookup::Lookup;
use crate::http::request::nest::Nest;
use crate::http::request::{flags, redirect, session};
use crate::http::response::respond::Answer;
use crate::http::rules::vary;
use crate::http::rules::verdict::{Exchange, judge};

/// What a stored response weighs beyond its body, and what each of its headers adds.
const WEIGHT: usize = 400;
const HEADER_WEIGHT: usize = 50;

#[inline(never)]
pub(super) fn serve<S: Origin<B>, B: Body + Default + Send + 'static>(
    context: RouteContext<'_>,
    request: Request<B>,
    origin: S,
) -> BoxFuture<'static, Result<Answer, S::Failure>> {
    let (mut own, body) = request.into_parts();
    Nest::claim(&mut own);

    // The lookup tidies the query, and the origin is to get the request as it came.
    let (mut keyed, mut lookup) = (own.clone(), Lookup::default());
    let why = match lookup.look(&context, &mut keyed, flags::has_body(&own, &body)) {
        Ok(()) => session::is_exposed(&context, &keyed).then_some(Outcome::Session),
        Err(why) => Some(why),
    };
    if let Some(why) = why {
        return bypass::in_mode(context, Request::from_parts(own, body), why, Mode::Shadow, origin)
            .0;
    }

    let engine = context.cache.engine().clone();
    context.policy.spec().comparison.write_shadow(&mut lookup.key);
    lookup.base = lookup.key.bytes().len();
    lookup.find(&context, &keyed);
    let (MissHandler { request, .. }, load) =
        MissHandler::<S, B>::new(context, keyed, lookup, origin.clone());
    let replay = HttpReplay::new(&engine, request.clone(), &load.key, own.clone(), origin.clone());
    let sent = Request::from_parts(own, body);
    let (passing, nest) = bypass::in_mode(context, sent, Outcome::Shadow, Mode::Shadow, origin);
    Box::pin(async move {
        let watch = engine.watch(&load);
        let shadowed = engine.shadow(load);
        match watch.run(passing).await {
            (Ok(answer), watched) if !nest.is_claimed() => {
                let answer = observe(answer, request.clone(), shadowed, watched, replay);
                Ok(request.restrict(answer, Outcome::Shadow))
            }
            (Err(error), watched) => {
                shadowed.finish(watched, Box::new(replay), |_| {});
                Err(error)
            }
            (claimed, _) => claimed,
        }
    })
}

/// Notes what a load would have made of the answer, which goes on unchanged.
fn observe<S: Origin<B>, B: Default + 'static>(
    answer: Answer,
    request: Arc<OriginRequest>,
    mut shadowed: Shadowed,
    watched: Watched,
    mut replay: HttpReplay<S, B>,
) -> Answer {
    let (head, body) = answer.into_parts();
    let fingerprinter = Fingerprinter::new(&head, &request.policy);
    let Some(fingerprinter) = fingerprinter.filter(|_| request.head.method != Method::HEAD) else {
        shadowed.finish(watched, Box::new(replay), |_| {});
        return Response::from_parts(head, body);
    };

    let caching = head.extensions.get::<Caching>().cloned().unwrap_or_default();
    let exchange = Exchange {
        status: head.status,
        headers: &head.headers,
        ttl: caching.ttl,
        declined: caching.declined || watched.dependencies.declined,
        authorized: request.is_authorized(),
        with_unknown_header: !request.is_varied_enough(&head.headers),
        with_cookies: request.flags.with_cookies && request.is_open_to_credentials(),
        displaces: false,
        delay: watched.took.as_millis() as Millis,
        now: SystemTime::now(),
    };
    match (judge(&exchange, request.policy.spec()), request.labels(&head.headers, caching.tags)) {
        (LoadResult::Entry(life), Ok(mut labels))
            if !redirect::is_to_itself(&request.head, &head) =>
        {
            labels.0.extend(request.not_found_tag(head.status));
            (shadowed.storable, replay.tags) = (Some((life, labels.0)), labels.1);
        }
        (LoadResult::Unshareable(Outcome::Stream, _), _) => {
            shadowed.finish(watched, Box::new(replay), |_| {});
            return Response::from_parts(head, body);
        }
        _ => {}
    }
    shadowed.vary_names = vary::vary_names(&head.headers);

    let (cap, weight) = (request.max_body, WEIGHT + HEADER_WEIGHT * head.headers.len());
    let done = move |fingerprinter: Option<Fingerprinter>| {
        shadowed.without_credentials = replay.without_credentials();
        shadowed.finish(watched, Box::new(replay), move |shadowed| {
            shadowed.trace = fingerprinter.and_then(|it| {
                let weight = u32::try_from(weight + it.length).unwrap_or(u32::MAX);
                Some(Trace { weight, fingerprint: Some(it.finish()?) })
            });
            let kept = request.clone();
            shadowed.caller =
                Some(Box::new(move || replay::keep(&kept.head, &kept.credentials, true)));
            shadowed.variant = Some(Arc::new(move |names| request.variant(names)));
        });
    };
    Response::from_parts(head, tap(body, fingerprinter, cap, done))
}
