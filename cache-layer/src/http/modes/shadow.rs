//! A request in shadow mode: the origin answers it, and the cache notes what it would have done.

use futures_util::future::BoxFuture;
use http::response::Parts;
use http::{Method, Request, Response};
use http_body::Body;

use super::fingerprint::Fingerprinter;
use super::replay::HttpReplay;
use super::tap::tap;
use crate::Caching;
use crate::core::{Mode, Outcome};
use crate::engine::LoadResult;
use crate::http::load::origin::{Origin, share};
use crate::http::load::origin_request::{Labels, OriginRequest};
use crate::http::request::context::RouteContext;
use crate::http::request::lookup::Lookup;
use crate::http::request::nest::Nest;
use crate::http::request::{flags, redirect, session};
use crate::http::response::respond::Answer;
use crate::http::rules::verdict::judge;
use crate::http::service::bypass;
use crate::modes::{DirectLoad, Shadow, Storable, Trace};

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

    let cache = context.cache.clone();
    context.policy.spec().comparison.write_shadow(&mut lookup.key);
    lookup.find(&context, &keyed);
    let (request, load) = OriginRequest::new(context, keyed, lookup, share(origin.clone()));
    let mut replay = HttpReplay::new(&cache, request.clone(), &load.key, own.clone());
    let sent = Request::from_parts(own, body);
    let (passing, nest) = bypass::in_mode(context, sent, Outcome::Shadow, Mode::Shadow, origin);
    Box::pin(async move {
        let shadow = Shadow::begin(cache.engine(), &load);
        let (result, done) = DirectLoad::run(cache.engine(), &load, passing).await;
        let (head, body) = match result {
            Ok(answer) if !nest.is_claimed() => answer.into_parts(),
            Ok(claimed) => return Ok(claimed),
            Err(error) => {
                shadow.finish(cache.check(load, replay), done, None, || None);
                return Err(error);
            }
        };
        let (fingerprinter, storable) = observe(&head, &request, &done, &mut replay.tags);
        let (check, weight) =
            (cache.check(load, replay), WEIGHT + HEADER_WEIGHT * head.headers.len());
        let finish = move |whole: Option<Fingerprinter>| {
            shadow.finish(check, done, storable, move || {
                let weight = u32::try_from(weight + whole.as_ref()?.length).unwrap_or(u32::MAX);
                Some(Trace { weight, fingerprint: Some(whole?.finish()?) })
            });
        };
        let body = match fingerprinter {
            Some(fingerprinter) => tap(body, fingerprinter, request.max_body, finish),
            None => {
                finish(None);
                body
            }
        };
        Ok(request.restrict(Response::from_parts(head, body), Outcome::Shadow))
    })
}

/// What a load would have made of a response: whether its body says anything about an entry, and how it
/// would have been stored, under the tags that go to `names`.
fn observe(
    head: &Parts,
    request: &OriginRequest,
    done: &DirectLoad,
    names: &mut Vec<Box<str>>,
) -> (Option<Fingerprinter>, Option<Storable>) {
    let fingerprinter =
        Fingerprinter::new(head, &request.policy).filter(|_| request.head.method != Method::HEAD);
    let mut caching = head.extensions.get::<Caching>().cloned().unwrap_or_default();
    caching.declined |= done.dependencies().declined;
    let exchange = request.exchange(head, &caching, done.took);
    match (judge(&exchange, request.policy.spec()), request.labels(&head.headers, caching.tags)) {
        (LoadResult::Entry(life), Ok(Labels(mut tags, named)))
            if !redirect::is_to_itself(&request.head, head) =>
        {
            tags.extend(request.not_found_tag(head.status));
            *names = named;
            let variant = request.variant_of(&head.headers);
            (fingerprinter, Some(Storable { life, tags, variant }))
        }
        (LoadResult::Unshareable(Outcome::Stream, _), _) => (None, None),
        _ => (fingerprinter, None),
    }
}
