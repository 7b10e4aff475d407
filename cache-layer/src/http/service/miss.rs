//! A request that the store could not answer: it waits for a load, and makes its answer of the result.

use std::sync::Arc;

use http::request::Parts;
use http::{HeaderMap, Method, StatusCode};

use super::bypass;
use crate::Cache;
use crate::core::{Entry, Failure, Key, Outcome, SECOND};
use crate::engine::{Caller, Event, Load, LoadedEntry, Partial, Waiter};
use crate::http::load::cdn;
use crate::http::load::loader::{HttpLoader, Own};
use crate::http::load::origin::{AnyError, Asking, SharedOrigin};
use crate::http::load::origin_request::OriginRequest;
use crate::http::load::partial::PartialResponse;
use crate::http::modes::replay;
use crate::http::request::context::RouteContext;
use crate::http::request::lookup::Lookup;
use crate::http::request::nest::Nest;
use crate::http::request::{redirect, unknown};
use crate::http::response::cached::CachedResponse;
use crate::http::response::respond::{self, Answer, Status};
use crate::http::response::{outcome, own};
use crate::route::OutcomeGuard;

/// How a request ended, and what its client gets.
type Ending = (Outcome, Result<Answer, AnyError>);

#[derive(Clone)]
struct Miss {
    cache: Cache,
    request: Arc<OriginRequest>,
}

#[inline(never)]
pub(super) fn refresh(
    context: RouteContext<'_>,
    head: Parts,
    lookup: Lookup,
    origin: Arc<dyn SharedOrigin>,
) {
    let (request, load) = OriginRequest::new(context, head, lookup, origin);
    let mut miss = Miss { cache: context.cache.clone(), request };
    context.cache.engine().refresh(load, |load| miss.loader(load));
}

#[inline(never)]
pub(super) fn begin(
    context: RouteContext<'_>,
    head: Parts,
    lookup: Lookup,
    origin: Arc<dyn SharedOrigin>,
) -> Asking {
    let only_if_cached = lookup.only_if_cached;
    let (request, load) = OriginRequest::new(context, head, lookup, origin);
    // Made here, so that a future which is never polled is still counted.
    let mut recorder = OutcomeGuard::of_miss(&load.route, load.seen.as_deref());
    super::inspect::watch(context.cache, &request.head, &mut recorder);
    let mut miss = Miss { cache: context.cache.clone(), request };
    Box::pin(async move {
        let (outcome, answer) = match miss.refusal(only_if_cached).await {
            Some((outcome, status)) => miss.refuse(&load.route.name, outcome, status),
            None => miss.wait(load).await,
        };
        // An inner layer that has claimed the request counts it.
        recorder.set(Some(outcome).filter(|&outcome| outcome != Outcome::Nested));
        answer.map(|answer| outcome::note(miss.cache.engine(), outcome, answer))
    })
}

impl Miss {
    /// Why the request is to be answered without the origin, if it is.
    async fn refusal(&self, only_if_cached: bool) -> Option<(Outcome, StatusCode)> {
        for (filter, id) in &self.request.tags.ids {
            if Box::pin(self.cache.is_unknown(filter, *id)).await {
                return Some((Outcome::UnknownId, StatusCode::NOT_FOUND));
            }
        }
        only_if_cached.then_some((Outcome::OnlyIfCached, StatusCode::GATEWAY_TIMEOUT))
    }

    fn refuse(&self, route: &str, outcome: Outcome, status: StatusCode) -> Ending {
        let error = own::shape(&self.cache, route, outcome, respond::bare(status));
        (outcome, Ok(Status::of(outcome, None).mark(self.request.restrict(error, outcome))))
    }

    async fn wait(&mut self, load: Load) -> Ending {
        let engine = self.cache.engine().clone();
        let mut waiter = Waiter::new(&engine, load);
        // A range and `store_if` need the whole body, and a condition the `ETag` that is made of it.
        waiter.streams =
            !self.request.flags.selective && self.request.policy.spec().bodies.store.is_empty();
        let mut left_for_it = None;
        loop {
            let event = waiter.next(self).await;
            let (load, own) = (&mut waiter.load, left_for_it.take());
            match event {
                Event::Entry(loaded) => match self.own_variant(&loaded.entry.key) {
                    Some(key) => load.key = key,
                    None if self.accepts(&loaded.entry) => {
                        return self.serve_loaded(load, &loaded, own);
                    }
                    None => {}
                },
                Event::Own(own) => match own.downcast().map(|own| *own) {
                    Ok(Own::Unshareable(answer, why)) => {
                        return (why, Ok(self.finish(load, answer, why)));
                    }
                    own => left_for_it = own.ok(),
                },
                Event::Arriving { partial, is_starter } => {
                    if let Some((answer, outcome)) = self.stream(load, &partial, is_starter) {
                        return (outcome, Ok(self.finish(load, answer, outcome)));
                    }
                }
                Event::Varies(names) => {
                    load.key = self.request.variant(names.iter().map(|it| &**it))
                }
                Event::Unshareable(why) if self.passes(why, load) => {
                    return Box::pin(self.pass(load, why)).await;
                }
                Event::Failed(failure) => {
                    // A 429 may be about the client who asked first.
                    let is_theirs = failure.code() == Some(StatusCode::TOO_MANY_REQUESTS.as_u16())
                        && own.is_none()
                        && waiter.rounds == 1
                        && engine.stand_in(load, None).is_none();
                    if !is_theirs {
                        return self.fail(load, &failure, own);
                    }
                }
                Event::Unshareable(_) | Event::Retry => {}
            }
        }
    }

    /// The key of this request's variant, if a load has brought another.
    fn own_variant(&self, loaded: &Key) -> Option<Key> {
        let own = loaded.is_variant().then(|| self.request.variant(loaded.vary_names()));
        own.filter(|own| own != loaded)
    }

    fn serve_loaded(&self, load: &Load, loaded: &LoadedEntry, own: Option<Own>) -> Ending {
        let (mut status, is_own) =
            (self.status(load, loaded.outcome), loaded.outcome == Outcome::Loaded);
        status.stored = loaded.stored && is_own;
        let was_stored = matches!(loaded.outcome, Outcome::Backend | Outcome::Hit | Outcome::Stale);
        status.forwarded = status.forwarded.filter(|_| !was_stored);
        let response = loaded.entry.value::<CachedResponse>();
        status.origin_status = response.filter(|response| response.revalidated).map(|_| 304);
        let headers = match own {
            Some(Own::Headers(headers)) if is_own => Some(headers),
            _ => None,
        };
        self.serve(&loaded.entry, status, headers)
    }

    /// `headers` are the entry's, if they are at hand unpacked.
    fn serve(&self, entry: &Entry, status: Status, headers: Option<HeaderMap>) -> Ending {
        let stored = entry.value().expect("the entry was accepted");
        let (engine, spec) = (self.cache.engine(), self.request.policy.spec());
        let now = engine.clock.now();
        let answer = match headers.filter(|_| entry.age(now) < SECOND) {
            Some(headers) => respond::to_starter(stored, headers, entry.left(now), status),
            None => respond::from_entry(entry, stored, now, status),
        };
        let selective = (!self.is_plain_get()).then_some(&self.request.head);
        (status.outcome, Ok(cdn::tailor(engine, spec, entry, answer, selective)))
    }

    /// An answer whose body is still arriving, if it is for this request.
    fn stream(
        &self,
        load: &Load,
        partial: &Partial,
        is_starter: bool,
    ) -> Option<(Answer, Outcome)> {
        let response = partial.value.downcast_ref::<PartialResponse>()?;
        if redirect::is_to_itself(&self.request.head, &response.head)
            || !self.request.is_varied_enough(&response.head.headers)
            || (!is_starter
                && partial.variant.as_ref().and_then(|it| self.own_variant(it)).is_some())
        {
            return None;
        }
        let (miss, load) =
            (self.clone(), Load::new(load.key.clone(), load.route.clone(), load.rules, None));
        let reload = async move { Box::pin(miss.pass(&load, Outcome::TooLarge)).await.1.ok() };
        Some(response.answer(is_starter, Box::pin(reload)))
    }

    /// Whether the request goes to the origin unchanged, since its response cannot be shared. A range of
    /// a large file or a condition on a private page is then the origin's to answer.
    fn passes(&self, why: Outcome, load: &Load) -> bool {
        let can_revalidate = load.seen.as_ref().is_some_and(|entry| entry.life.exclusive);
        matches!(why, Outcome::Nested | Outcome::Session)
            || !(self.is_plain_get() || can_revalidate)
    }

    async fn pass(&self, load: &Load, why: Outcome) -> Ending {
        let (Self { cache, request }, status) = (self, self.status(load, why));
        let mut head = request.head.clone();
        let withheld = bypass::withhold_for(cache, &request.policy, &mut head);
        Nest::attach(&mut head, withheld, why != Outcome::Nested);
        let call = bypass::call(cache, &request.policy, &head.uri, &head.headers);
        let asking = request.ask(head);
        let result = match why {
            // The inner layer guards its own loads, and its hits need no permit.
            Outcome::Nested => Ok(asking.await),
            _ => cache.engine().read(&load.route, call, asking, bypass::is_success).await,
        };
        match result {
            Ok(result) => (why, result.map(|answer| self.mark(load, answer, status))),
            Err(failure) => self.shed(load, &failure),
        }
    }

    /// The stale entry if allowed, else the origin's own failure for the client that caused it, else
    /// as much of it as can be shared.
    fn fail(&self, load: &Load, failure: &Failure, own: Option<Own>) -> Ending {
        let fallback = self.cache.engine().fallback(load, self.request.stale_if_error());
        if let Some(entry) = fallback.filter(|it| self.accepts(it)) {
            let mut status = self.status(load, Outcome::StaleIfError);
            status.origin_status = failure.code().filter(|&code| code >= 400);
            return self.serve(&entry, status, None);
        }
        let outcome = failure.outcome();
        let made = || {
            own::shape(&self.cache, &load.route.name, outcome, respond::from_failure(failure, 0))
        };
        let response = match (failure, own) {
            (Failure::Shed(_), _) => return self.shed(load, failure),
            (_, Some(Own::Failure(response))) => response,
            _ => Ok(respond::shared_failure(failure).unwrap_or_else(made)),
        };
        (outcome, response.map(|answer| self.finish(load, answer, outcome)))
    }

    fn shed(&self, load: &Load, failure: &Failure) -> Ending {
        (
            failure.outcome(),
            Ok(bypass::refuse(&self.cache, &self.request.policy, &load.route, failure)),
        )
    }

    /// Readies an answer that came from a load and not from an entry.
    fn finish(&self, load: &Load, answer: Answer, outcome: Outcome) -> Answer {
        let answer = self.mark(load, answer, self.status(load, outcome));
        if self.is_plain_get() { answer } else { respond::tailor(answer, &self.request.head) }
    }

    fn mark(&self, load: &Load, answer: Answer, status: Status) -> Answer {
        let mut answer = status.mark(self.request.restrict(answer, status.outcome));
        unknown::explain(
            &self.cache,
            &load.route.name,
            &self.request.unknown,
            answer.headers_mut(),
        );
        answer
    }

    fn is_plain_get(&self) -> bool {
        !self.request.flags.selective && self.request.head.method != Method::HEAD
    }

    /// Says why the request went towards the origin (RFC 9211 §2.2).
    fn status(&self, load: &Load, outcome: Outcome) -> Status {
        let is_fresh = |entry: &Entry| entry.left(self.cache.engine().clock.now()) > 0;
        let seen = load.seen.as_deref().filter(|entry| entry.value::<CachedResponse>().is_some());
        let why = match seen {
            Some(entry) if entry.is_purged() => "miss",
            Some(entry) if load.demand != Default::default() && is_fresh(entry) => "request",
            Some(_) => "stale",
            None if load.key.is_variant() => "vary-miss",
            None => "uri-miss",
        };
        Status::of(outcome, Some(why))
    }
}

impl Caller for Miss {
    fn loader(&mut self, _: &Load) -> Box<dyn crate::engine::Loader> {
        replay::note_loader(&self.cache, &self.request);
        Box::new(HttpLoader(self.request.clone()))
    }

    fn accepts(&self, entry: &Entry) -> bool {
        let revision = self.request.policy.spec().rules.revision;
        let response = entry.value::<CachedResponse>().filter(|_| !entry.predates(revision));
        response.is_some_and(|response| {
            !redirect::loops(&self.request.head, response)
                && (self.request.unknown.is_empty()
                    || self.request.is_varied_enough(&response.original()))
        })
    }
}
