//! A request that the store could not answer: it waits for a load, and makes its answer of the result.

use std::marker::PhantomData;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use http::request::Parts;
use http::{Method, StatusCode};
use tokio::sync::oneshot;

use super::bypass;
use crate::Cache;
use crate::core::{Entry, Failure, Key, Outcome, VaryNames};
use crate::engine::{Caller, Load, LoadResult, LoadedEntry, Loader, OutcomeGuard, Partial, Waiter};
use crate::http::load::cdn;
use crate::http::load::loader::{HttpLoader, ToLeader};
use crate::http::load::origin::Origin;
use crate::http::load::origin_request::OriginRequest;
use crate::http::load::partial::PartialResponse;
use crate::http::modes::replay;
use crate::http::request::context::RouteContext;
use crate::http::request::lookup::Lookup;
use crate::http::request::nest::Nest;
use crate::http::request::router::RouterId;
use crate::http::request::tags::PolicyTags;
use crate::http::request::{redirect, unknown};
use crate::http::response::cached::CachedResponse;
use crate::http::response::respond::{self, Answer, Status};
use crate::http::response::{outcome, own};
use crate::policy::Audience;

pub(crate) struct MissHandler<S: Origin<B>, B> {
    cache: Cache,
    pub(crate) request: Arc<OriginRequest>,
    origin: S,
    leader: Option<ToLeader<S::Failure>>,
    body: PhantomData<fn() -> B>,
}

impl<S: Origin<B>, B: Default + Send + 'static> MissHandler<S, B> {
    pub(crate) fn new(
        context: RouteContext<'_>,
        mut head: Parts,
        lookup: Lookup,
        origin: S,
    ) -> (Self, Load) {
        let (cache, spec) = (context.cache, context.policy.spec());
        let key = lookup.key.finish(lookup.base);
        let mut load = Load::new(key, context.route(&head), spec.rules, lookup.seen);
        let request = OriginRequest {
            tags: PolicyTags::of(&context, &mut head),
            head,
            body: context.body.map(|body| body.bytes.clone()),
            flags: lookup.flags,
            unknown: lookup.unknown,
            base: load.key.base(),
            router: context.router.mark,
            trusts_unmarked: trusts_unmarked(&context),
            has_keyed_arguments: !context.keyed.is_empty(),
            policy: context.policy.clone(),
            credentials: cache.credentials().clone(),
            max_body: cache.engine().settings.max_body,
            restricted: context.is_restricted(),
            keyed: !context.keyed.is_empty() || context.body.is_some() || !spec.keying.is_by_url(),
            anonymous: lookup.is_anonymous && context.body.is_none() && spec.keying.has_no_extras(),
        };
        load.demand = lookup.demand;
        load.exempt_from = match spec.ttl {
            Some(_) => request.unknown.is_empty().then_some(Outcome::UnknownHeader),
            None => (!request.is_authorized()).then_some(Outcome::Authorized),
        };
        load.client = request.credentials.client(&request.head.headers);
        let (cache, request) = (cache.clone(), Arc::new(request));
        (Self { cache, request, origin, leader: None, body: PhantomData }, load)
    }

    #[inline(never)]
    pub(super) fn refresh(context: RouteContext<'_>, head: Parts, lookup: Lookup, origin: S) {
        let (mut this, load) = Self::new(context, head, lookup, origin);
        context.cache.engine().refresh(load, None, |load| this.loader(0, load));
    }

    #[inline(never)]
    pub(super) fn miss(
        context: RouteContext<'_>,
        head: Parts,
        lookup: Lookup,
        origin: S,
    ) -> BoxFuture<'static, Result<Answer, S::Failure>> {
        let only_if_cached = lookup.only_if_cached;
        let (this, load) = Self::new(context, head, lookup, origin);
        // Made here, so that a future which is never polled is still counted.
        let mut recorder = OutcomeGuard::of_miss(&load.route, load.seen.as_deref());
        super::inspect::watch(context.cache, &this.request.head, &mut recorder);
        Box::pin(async move {
            let engine = this.cache.engine().clone();
            let (outcome, answer) = this.answer(load, only_if_cached).await;
            // An inner layer that has claimed the request counts it.
            recorder.set(Some(outcome).filter(|&outcome| outcome != Outcome::Nested));
            answer.map(|answer| outcome::note(&engine, outcome, answer))
        })
    }

    async fn answer(
        mut self,
        load: Load,
        only_if_cached: bool,
    ) -> (Outcome, Result<Answer, S::Failure>) {
        let engine = self.cache.engine().clone();
        let refuse = |outcome, status| {
            let error = own::shape(&self.cache, &load.route.name, outcome, respond::bare(status));
            (outcome, Ok(Status::of(outcome, None).mark(self.request.restrict(error, outcome))))
        };
        for (filter, id) in &self.request.tags.ids {
            if Box::pin(engine.is_unknown(filter, *id)).await {
                return refuse(Outcome::UnknownId, StatusCode::NOT_FOUND);
            }
        }
        if only_if_cached {
            return refuse(Outcome::OnlyIfCached, StatusCode::GATEWAY_TIMEOUT);
        }

        // A load may answer this request directly, as with a private response or a slow body.
        let (sender, mut receiver) = oneshot::channel();
        self.leader = Some(Arc::new(Some(sender).into()));
        let mut waiters = [Waiter::new(load)];
        let own = {
            let mut waiting = std::pin::pin!(engine.wait(&mut self, &mut waiters));
            tokio::select! {
                biased;
                Ok(own) = &mut receiver => {
                    if own.1 == Outcome::OriginFailed {
                        waiting.await;
                    }
                    Some(own)
                }
                () = &mut waiting => receiver.try_recv().ok(),
            }
        };

        let [Waiter { load, result, .. }] = &waiters;
        match (own, result) {
            (own, LoadResult::Failed(failure))
                if own.as_ref().is_none_or(|own| own.1 == Outcome::OriginFailed) =>
            {
                self.fail(load, failure, own.map(|(response, _)| response))
            }
            (Some((response, outcome)), _) => {
                (outcome, response.map(|answer| self.finish(load, answer, outcome)))
            }
            (None, LoadResult::Entry(loaded)) => {
                (loaded.outcome, Ok(self.serve_loaded(load, loaded)))
            }
            (None, LoadResult::Unshareable(why, _)) => Box::pin(self.pass(load, *why)).await,
            (None, _) => unreachable!("a wait ends with an entry, a failure or being taken back"),
        }
    }

    /// Sends the request as it is, since its response cannot be shared.
    async fn pass(self, load: &Load, why: Outcome) -> (Outcome, Result<Answer, S::Failure>) {
        let status = self.status(load, why);
        let Self { cache, request, origin, .. } = self;
        let mut head = request.head.clone();
        let withheld = bypass::withhold_for(&cache, &request.policy, &mut head);
        Nest::attach(&mut head, withheld, why != Outcome::Nested);
        let sent = request.with_body(head);
        let result = match why {
            // The inner layer guards its own loads, and its hits need no permit.
            Outcome::Nested => Ok(origin.ask(sent).await),
            _ => bypass::read(&cache, &request.policy, &load.route, sent, origin).await,
        };
        match result {
            Ok(result) => {
                let mut result = result.map(|answer| status.mark(request.restrict(answer, why)));
                if let Ok(answer) = &mut result {
                    unknown::explain(
                        &cache,
                        &load.route.name,
                        &request.unknown,
                        answer.headers_mut(),
                    );
                }
                (why, result)
            }
            Err(failure) => (
                failure.outcome(),
                Ok(bypass::refuse(&cache, &request.policy, &load.route, &failure)),
            ),
        }
    }

    fn serve_loaded(&self, load: &Load, loaded: &LoadedEntry) -> Answer {
        let mut status = self.status(load, loaded.outcome);
        status.stored = loaded.stored && loaded.outcome == Outcome::Loaded;
        let was_stored =
            matches!(loaded.outcome, Outcome::SecondTier | Outcome::Hit | Outcome::Stale);
        status.forwarded = status.forwarded.filter(|_| !was_stored);
        let response = loaded.entry.value::<CachedResponse>();
        status.origin_status = response.filter(|response| response.revalidated).map(|_| 304);
        self.serve(&loaded.entry, status)
    }

    /// The stale entry if allowed, else the origin's own failure for the client that caused it, else
    /// as much of it as can be shared.
    fn fail(
        &self,
        load: &Load,
        failure: &Failure,
        own: Option<Result<Answer, S::Failure>>,
    ) -> (Outcome, Result<Answer, S::Failure>) {
        let fallback = self.cache.engine().fallback_within(load, self.request.stale_if_error());
        if let Some(entry) = fallback.filter(|it| self.accepts(it)) {
            let mut status = self.status(load, Outcome::StaleIfError);
            status.origin_status = failure.code().filter(|&code| code >= 400);
            return (status.outcome, Ok(self.serve(&entry, status)));
        }
        let outcome = failure.outcome();
        if let Failure::Shed(_) = failure {
            return (
                outcome,
                Ok(bypass::refuse(&self.cache, &self.request.policy, &load.route, failure)),
            );
        }
        let response = own.unwrap_or_else(|| {
            let made = || {
                own::shape(
                    &self.cache,
                    &load.route.name,
                    outcome,
                    respond::from_failure(failure, 0),
                )
            };
            Ok(respond::shared_failure(failure).unwrap_or_else(made))
        });
        (outcome, response.map(|answer| self.finish(load, answer, outcome)))
    }

    fn serve(&self, entry: &Entry, status: Status) -> Answer {
        let response = entry.value().expect("the entry was accepted");
        let (engine, spec) = (self.cache.engine(), self.request.policy.spec());
        let answer = respond::from_entry(entry, response, engine.clock.now(), status);
        cdn::tailor(
            engine,
            spec,
            entry,
            answer,
            (!self.is_plain_get()).then_some(&self.request.head),
        )
    }

    fn finish(&self, load: &Load, answer: Answer, outcome: Outcome) -> Answer {
        let mut answer = self.status(load, outcome).mark(self.request.restrict(answer, outcome));
        unknown::explain(
            &self.cache,
            &load.route.name,
            &self.request.unknown,
            answer.headers_mut(),
        );
        self.tailor(answer)
    }

    fn is_plain_get(&self) -> bool {
        !self.request.flags.selective && self.request.head.method != Method::HEAD
    }

    fn tailor(&self, answer: Answer) -> Answer {
        if self.is_plain_get() { answer } else { respond::tailor(answer, &self.request.head) }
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

/// Whether a response that an earlier release stored is sure to be right for this route. Those releases
/// kept neither routers apart, nor users who were named by an unknown header.
fn trusts_unmarked(context: &RouteContext<'_>) -> bool {
    let spec = context.policy.spec();
    let knew_users = spec.ttl.is_none()
        || matches!(spec.keying.audience, Audience::Public)
        || !(spec.keying.may_not_know_users() || context.unidentified);
    context.cache.engine().fleet.is_some()
        && knew_users
        && (context.router.mark == RouterId::SCOPED.mark || context.cache.layers().is_single())
}

impl<S: Origin<B>, B: Default + Send + 'static> Caller for MissHandler<S, B> {
    fn loader(&mut self, _: usize, load: &Load) -> Box<dyn Loader> {
        replay::note_loader(&self.cache, &self.request);
        let leader = self.leader.clone().filter(|_| !load.is_refresh());
        let (request, origin) = (self.request.clone(), self.origin.clone());
        Box::new(HttpLoader { request, origin, leader, body: PhantomData })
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

    fn variant(&self, vary_names: &VaryNames) -> Option<Key> {
        Some(self.request.variant(vary_names))
    }

    /// Sent unchanged, a range of a large file or a condition on a private page is the origin's to answer.
    fn takes_back(&self, why: Outcome, load: &Load) -> bool {
        let can_revalidate = load.seen.as_ref().is_some_and(|entry| entry.life.exclusive);
        matches!(why, Outcome::Nested | Outcome::Session)
            || !(self.is_plain_get() || can_revalidate)
    }

    /// A 429 may be about the client who asked first.
    fn retries(&self, failure: &Failure, load: &Load) -> bool {
        failure.code() == Some(StatusCode::TOO_MANY_REQUESTS.as_u16())
            && !self.is_answered()
            && self.cache.engine().fallback(load).is_none()
    }

    /// A range and `store_if` need the whole body, and a condition the `ETag` that is made of it.
    fn streams(&self) -> bool {
        !self.request.flags.selective && self.request.policy.spec().bodies.store.is_empty()
    }

    fn stream(&mut self, partial: &Partial, leads: bool, load: &Load) -> bool {
        let Some(response) = partial.value.downcast_ref::<PartialResponse>() else { return false };
        if redirect::is_to_itself(&self.request.head, &response.head)
            || !self.request.is_varied_enough(&response.head.headers)
        {
            return false;
        }
        let (cache, request, origin) =
            (self.cache.clone(), self.request.clone(), self.origin.clone());
        let again = Self { cache, request, origin, leader: None, body: PhantomData };
        let load = Load::new(load.key.clone(), load.route.clone(), load.rules, None);
        let reload = async move { Box::pin(again.pass(&load, Outcome::TooLarge)).await.1.ok() };
        let (answer, outcome) = response.answer(leads, Box::pin(reload));
        let sender = self.leader.as_ref().and_then(|leader| leader.lock().take());
        sender.is_some_and(|sender| sender.send((Ok(answer), outcome)).is_ok())
    }

    fn is_answered(&self) -> bool {
        self.leader.as_ref().is_some_and(|leader| leader.lock().is_none())
    }
}
