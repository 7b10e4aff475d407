//! One call to the origin, and what its response turns out to be good for.

use std::mem::take;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use http::header::{CONTENT_LENGTH, LAST_MODIFIED};
use http::response::Parts;
use http::{HeaderMap, Method, Response, StatusCode};
use tokio::time::{Instant, timeout_at};

use super::collect::Collector;
use super::origin::AnyError;
use super::origin_request::{Labels, OriginRequest};
use super::partial::{self, PartialResponse};
use crate::backend::Decode;
use crate::core::{Entry, Failure, Lifetimes, Outcome, SECOND};
use crate::engine::{LoadContext, LoadResult, Loader, Marker, Partial};
use crate::guard::ActiveCall;
use crate::http::request::nest::Nest;
use crate::http::request::redirect;
use crate::http::response::cached::{CachedResponse, MAX_HEADERS};
use crate::http::response::respond::Answer;
use crate::http::rules::verdict::{is_failure, is_rejection, judge, may_share_failure};
use crate::http::rules::{conditions, fields, vary};
use crate::{Caching, ResponseBody};

/// A body that takes longer than this flows to those who wait while it is collected. One that is
/// quicker reaches them with an `ETag` and its length.
const SLOW_BODY: Duration = Duration::from_millis(100);

/// The same where a stale entry could stand in if the body broke, and for an error's body.
const SLOW_REPLACEMENT: Duration = Duration::from_secs(1);

/// The collector gives up this long before the load would be cut off, so that it can hand over.
const HANDOVER: Duration = Duration::from_millis(10);

/// An inner layer has the key for as long as this process's router lasts. Other nodes may run another
/// release, so they are not told.
const NESTED: Marker = Marker::Local(30 * 24 * 3600 * SECOND);

/// A handler that fails without its session is given it, uncached, for this long.
const NEEDS_SESSION: Marker = Marker::Local(60 * SECOND);

/// What only the client that began a load gets.
pub(crate) enum Own {
    /// Its answer.
    Unshareable(Answer, Outcome),
    /// Its answer, unless a stale entry stands in.
    Failure(Result<Answer, AnyError>),
    /// The new entry's headers, which spares it unpacking them.
    Headers(HeaderMap),
}

pub(crate) struct HttpLoader(pub(crate) Arc<OriginRequest>);

impl Loader for HttpLoader {
    fn load(&mut self, context: LoadContext) -> BoxFuture<'static, LoadResult> {
        let (request, began) = (self.0.clone(), Instant::now());
        let mut reader = ResponseReader { request, has_told: false, context, began };
        Box::pin(async move { reader.load().await })
    }

    fn decoder(&self) -> Decode {
        CachedResponse::decode
    }

    fn conform(&self, entry: &mut Entry) -> bool {
        self.0.conform(entry)
    }

    fn retain(&mut self) -> Option<usize> {
        let (request, weight) = self.0.to_keep()?;
        self.0 = Arc::new(request);
        Some(weight + size_of::<Self>())
    }
}

/// Gives back the 304 with the headers that it renews, or if it names another `ETag`, the result of
/// asking again without conditions.
async fn confirm(
    request: &OriginRequest,
    not_modified: Answer,
    stored: HeaderMap,
) -> (Result<Answer, AnyError>, Option<HeaderMap>) {
    if conditions::names_another(not_modified.headers(), &stored) {
        let asking = request.ask(request.plain_get(None).0);
        let result = asking.await;
        // Where no date was sent, the origin did say that the stored tag matches, and nothing better
        // is to be had.
        let has_answered = result.as_ref().is_ok_and(|answer| answer.status().as_u16() < 500);
        if has_answered || stored.contains_key(LAST_MODIFIED) {
            return (result, None);
        }
    }
    (Ok(not_modified), Some(stored))
}

fn failed(status: StatusCode, shared: Option<CachedResponse>) -> LoadResult {
    LoadResult::Failed(Failure::Origin {
        code: status.as_u16(),
        detail: shared.map(|stored| Arc::new(stored) as _),
    })
}

struct ResponseReader {
    request: Arc<OriginRequest>,
    /// The starter has its own response, and must not get that of a second opinion.
    has_told: bool,
    context: LoadContext,
    began: Instant,
}

impl ResponseReader {
    async fn load(&mut self) -> LoadResult {
        let earlier = ActiveCall::respond(self.request.is_per_user, !self.request.keyed);
        self.context.since = self.context.since.min(earlier.unwrap_or(u64::MAX));
        let stored = self.previous().map(CachedResponse::original);
        let (asking, nest, stored) = {
            let (head, nest, conditional) = self.request.plain_get(stored.as_ref());
            (self.request.ask(head), nest, stored.filter(|_| conditional))
        };
        let (result, validated) = match (asking.await, stored) {
            (Ok(answer), _) if nest.is_claimed() => {
                return self.unshareable(answer, Outcome::Nested, NESTED);
            }
            (Ok(answer), Some(stored)) if answer.status() == StatusCode::NOT_MODIFIED => {
                Box::pin(confirm(&self.request, answer, stored)).await
            }
            (result, _) => (result, None),
        };
        match result {
            Ok(answer) if self.may_need_session(&nest, answer.status()) => {
                LoadResult::Unshareable(Outcome::Session, NEEDS_SESSION)
            }
            Ok(answer) => {
                let status = answer.status();
                let result = self.receive(answer, validated).await;
                if self.context.has_fallback && self.may_be_withdrawn(status) {
                    return Box::pin(self.ask_as_nobody(status)).await;
                }
                result
            }
            Err(error) => {
                self.tell(Own::Failure(Err(error)));
                failed(StatusCode::BAD_GATEWAY, None)
            }
        }
    }

    fn tell(&mut self, own: Own) {
        if !std::mem::replace(&mut self.has_told, true) {
            self.context.flight.tell_starter(Box::new(own));
        }
    }

    fn unshareable(&mut self, answer: Answer, why: Outcome, marker: Marker) -> LoadResult {
        self.tell(Own::Unshareable(answer, why));
        LoadResult::Unshareable(why, marker)
    }

    fn previous(&self) -> Option<&CachedResponse> {
        self.context.previous.as_ref()?.value()
    }

    /// Whether the handler may have failed only because its session was withheld.
    fn may_need_session(&self, nest: &Nest, status: StatusCode) -> bool {
        status == StatusCode::INTERNAL_SERVER_ERROR
            && self.request.policy.spec().keying.audience.is_by_user()
            && nest.has_withheld()
            && self.previous().is_none()
    }

    /// Whether this status leaves an entry in service that the origin may now refuse to everyone.
    fn may_be_withdrawn(&self, status: StatusCode) -> bool {
        let request = &self.request;
        // Without its credentials, any request would get the same.
        let is_about_them = status == StatusCode::UNAUTHORIZED
            && request.flags.has_credentials()
            && request.is_open_to_credentials();
        is_rejection(status)
            && !is_failure(status)
            && !is_about_them
            && self.previous().is_some_and(|stored| !is_rejection(stored.status))
    }

    /// Finds out whether a rejection was about one client or about the page. The entry is withdrawn if a
    /// request from nobody in particular gets it too, and otherwise renewed.
    async fn ask_as_nobody(&mut self, rejection: StatusCode) -> LoadResult {
        let varies = self.previous().and_then(|stored| vary::vary_names(&stored.original()));
        let withdrawn = LoadResult::Unshareable(Outcome::Status, Marker::Shared);
        let Some(neutral) = self.request.neutral(varies.as_ref()) else { return withdrawn };
        let asking = neutral.ask(neutral.plain_get(None).0);
        match asking.await.ok() {
            Some(answer) if answer.status() == rejection => withdrawn,
            // The key of a closure may come from a header that is now gone.
            Some(answer) if answer.status().is_success() && !neutral.is_keyed_by_code() => {
                self.request = Arc::new(neutral);
                self.receive(answer, None).await
            }
            _ => LoadResult::Unshareable(Outcome::Status, Marker::None),
        }
    }

    /// `validated` has the stored headers, if the answer is a 304 that renews them.
    async fn receive(&mut self, answer: Answer, validated: Option<HeaderMap>) -> LoadResult {
        let (mut head, mut body) = answer.into_parts();
        let mut caching: Caching = head.extensions.remove().unwrap_or_default();
        let load = ActiveCall::current_load();
        caching.declined |= load.as_ref().is_some_and(|load| load.dependencies().declined);
        let mut revalidated = false;
        if let Some((headers, stored)) = validated.zip(self.previous()) {
            (head.status, head.headers) = (stored.status, fields::updated(headers, head.headers));
            body = ResponseBody::full(stored.body.clone());
            caching.tags.extend(stored.tags().into_iter().map(Box::from));
            revalidated = true;
            // A handler that answers 304 may not have read the values that the body was built from.
            if let Some((load, previous)) = load.zip(self.context.previous.as_ref()) {
                load.dependencies().tag(previous.tags.iter().copied());
            }
        }

        let request = &self.request;
        let mut exchange = request.exchange(&head, &caching, self.began.elapsed());
        exchange.displaces = self.context.displaces
            && !self.previous().is_some_and(|stored| is_rejection(stored.status));
        let (why, marker) = match judge(&exchange, request.policy.spec()) {
            // A marker would displace the page that the redirect leads to.
            LoadResult::Entry(_) | LoadResult::Unshareable(_, Marker::Shared)
                if redirect::is_to_itself(&request.head, &head) =>
            {
                (Outcome::SelfRedirect, Marker::None)
            }
            LoadResult::Entry(life) => match request.labels(&head.headers, caching.tags) {
                Ok(labels) => return self.collect(head, body, life, labels, revalidated).await,
                Err(why) => (why, Marker::Shared),
            },
            LoadResult::Unshareable(why, marker) => (why, marker),
            _ => {
                let shareable = may_share_failure(&exchange, request.policy.spec());
                return Box::pin(self.fail(head, body, shareable)).await;
            }
        };
        self.unshareable(Response::from_parts(head, body), why, marker)
    }

    async fn collect(
        &mut self,
        head: Parts,
        body: ResponseBody,
        life: Lifetimes,
        labels: Labels,
        revalidated: bool,
    ) -> LoadResult {
        let mut collector = Collector::new(body, self.request.max_body, &self.context.budget);
        // An answer to `HEAD` may describe a body that it does not send.
        let has_body =
            self.request.head.method != Method::HEAD && head.status != StatusCode::NO_CONTENT;
        let length = head.headers.get(CONTENT_LENGTH).filter(|_| has_body);
        collector.announced = length.and_then(|length| fields::number(length.as_bytes()));
        let (timing, mut unpublished) = (self.timing(), true);
        let (context, request) = (&self.context, &self.request);
        let mut publish = |collector: &Collector, outcome| {
            if take(&mut unpublished) {
                let response =
                    PartialResponse { head: head.clone(), outcome, start: collector.start() };
                context.flight.publish(Partial {
                    value: Box::new(response),
                    variant: request.variant_of(&head.headers),
                    exclusive: life.exclusive || ActiveCall::may_be_private(),
                    since: context.since,
                    revision: request.policy.spec().rules.revision,
                });
            }
        };
        // Most bodies are at hand, and need no timer.
        let collected = match collector.run().now_or_never() {
            Some(collected) => collected,
            None => Box::pin(timing.collect(&mut collector, &mut publish)).await,
        };
        match collected {
            // Like a rejection, it says nothing of the next response.
            Ok(body) if !self.request.may_store(&head, &body) => {
                let answer = Response::from_parts(head, ResponseBody::full(body));
                self.unshareable(answer, Outcome::Declined, Marker::None)
            }
            Ok(body) => {
                let (new, headers) = self.request.new_entry(head, body, life, labels, revalidated);
                headers.into_iter().for_each(|headers| self.tell(Own::Headers(headers)));
                LoadResult::Entry(new)
            }
            Err(Outcome::OriginFailed) => failed(StatusCode::BAD_GATEWAY, None),
            Err(Outcome::TimedOut) => LoadResult::Failed(Failure::Timeout),
            Err(why) => {
                publish(&collector, why);
                collector.hand_over();
                // There may be room for the next, and the old entry should serve until then.
                let marker = if why == Outcome::MemoryFull { Marker::None } else { Marker::Shared };
                LoadResult::Unshareable(why, marker)
            }
        }
    }

    fn timing(&self) -> Timing {
        let (began, deadline) = (self.began, self.context.deadline);
        let cutoff = deadline.map(|deadline| deadline - HANDOVER.min((deadline - began) / 4));
        let slow = if self.context.has_fallback { SLOW_REPLACEMENT } else { SLOW_BODY };
        Timing { began, cutoff, slow }
    }

    async fn fail(&mut self, head: Parts, body: ResponseBody, shareable: bool) -> LoadResult {
        let (status, mut shared) = (head.status, None);
        let mut collector = Collector::new(body, self.request.max_body, &self.context.budget);
        let own = partial::body(&collector.start(), Box::pin(async { None }));
        if shareable && head.headers.len() <= MAX_HEADERS {
            let patience = Timing { slow: SLOW_REPLACEMENT, ..self.timing() }.patience();
            match timeout_at(patience, collector.run()).await {
                Ok(Ok(body)) => {
                    let (headers, own) = (&mut head.headers.clone(), Default::default());
                    shared = Some(CachedResponse::new(status, headers, own, &[], body));
                }
                Ok(Err(Outcome::OriginFailed)) => return failed(status, None),
                Ok(Err(_)) | Err(_) => {}
            }
        }
        self.tell(Own::Failure(Ok(Response::from_parts(head, own))));
        collector.hand_over();
        failed(status, shared)
    }
}

/// How long a body may take.
struct Timing {
    began: Instant,
    /// The last moment at which it can be handed over before the load is cut off.
    cutoff: Option<Instant>,
    slow: Duration,
}

impl Timing {
    /// When a body that begins now has kept its clients waiting long enough.
    fn patience(&self) -> Instant {
        let slow = Instant::now() + self.slow;
        self.cutoff.map_or(slow, |cutoff| cutoff.min(slow))
    }

    /// At the load timeout, a body that is still arriving is a stream, and one that has stalled fails.
    async fn collect(
        self,
        collector: &mut Collector,
        publish: &mut impl FnMut(&Collector, Outcome),
    ) -> Result<Bytes, Outcome> {
        collector.progressed_at = Some(Instant::now());
        let patience = self.patience();
        if Some(patience) != self.cutoff {
            if let Ok(collected) = timeout_at(patience, collector.run()).await {
                return collected;
            }
            publish(collector, Outcome::Loaded);
        }
        let Some(cutoff) = self.cutoff else { return collector.run().await };
        let collected = timeout_at(cutoff, collector.run()).await;
        let is_arriving = collector.progressed_at > Some(self.began + (cutoff - self.began) / 2);
        collected.unwrap_or(Err(if is_arriving { Outcome::Stream } else { Outcome::TimedOut }))
    }
}
