//! One call to the origin, and what its response turns out to be good for.

use std::marker::PhantomData;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use http::response::Parts;
use http::{HeaderMap, Method, Request, Response, StatusCode};
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout, timeout_at};

use super::collect::{Collector, End};
use super::errand::Errand;
use super::forward::Origin;
use super::respond::Answer;
use super::rules::fields;
use super::rules::verdict::{Exchange, Verdict, judge};
use super::stored::{MAX_HEADERS, Stored};
use super::{Caching, ResponseBody};
use crate::engine::{Loaded, Loader, Order};
use crate::fleet::Decode;
use crate::model::{Failure, Lifetimes, Millis, Outcome};

/// A body that takes longer than this starts to flow to the first client while it is collected.
const SLOW_BODY: Duration = Duration::from_secs(1);

/// The collector gives up this long before the load would be cut off, so that it can hand over.
const HANDOVER: Duration = Duration::from_millis(10);

/// What only the client that began a load gets.
pub(super) enum Own<E> {
    Answer(Answer, Outcome),
    /// It is used unless a stale entry may stand in.
    Failure(Result<Answer, E>),
}

pub(super) struct HttpLoader<S: Origin<B>, B> {
    pub(super) errand: Arc<Errand>,
    pub(super) origin: S,
    pub(super) first: Option<oneshot::Sender<Own<S::Failure>>>,
    pub(super) body: PhantomData<fn() -> B>,
}

impl<S: Origin<B>, B: Default + 'static> Loader for HttpLoader<S, B> {
    fn load(&mut self, order: Order) -> BoxFuture<'static, Loaded> {
        let began = Instant::now();
        let stored_headers =
            order.previous.as_ref().and_then(|entry| entry.value().map(Stored::original));
        let (request, nest, conditional) = self.errand.plain_get(stored_headers.as_ref());
        let asking = self.origin.clone().ask(Request::from_parts(request, B::default()));
        let mut load = Load { errand: self.errand.clone(), first: self.first.take(), order, began };
        Box::pin(async move {
            match asking.await {
                Ok(answer) if nest.is_claimed() => load.unshareable(answer, Outcome::Nested),
                Ok(answer) => load.receive(answer, stored_headers.filter(|_| conditional)).await,
                Err(error) => {
                    load.tell(Own::Failure(Err(error)));
                    failed(StatusCode::BAD_GATEWAY, None)
                }
            }
        })
    }

    fn decoder(&self) -> Decode {
        Stored::decode
    }

    fn retain(&mut self) -> Option<usize> {
        let (errand, weight) = self.errand.to_keep()?;
        self.errand = Arc::new(errand);
        Some(weight + size_of::<Self>())
    }
}

fn failed(status: StatusCode, shared: Option<Stored>) -> Loaded {
    Loaded::Failed(Failure::Origin {
        code: status.as_u16(),
        detail: shared.map(|stored| Arc::new(stored) as _),
    })
}

struct Load<E> {
    errand: Arc<Errand>,
    first: Option<oneshot::Sender<Own<E>>>,
    order: Order,
    began: Instant,
}

impl<E> Load<E> {
    fn tell(&mut self, own: Own<E>) {
        if let Some(first) = self.first.take() {
            let _ = first.send(own);
        }
    }

    fn unshareable(&mut self, answer: Answer, why: Outcome) -> Loaded {
        self.tell(Own::Answer(answer, why));
        Loaded::Unshareable(why)
    }

    /// `validated` has the stored headers, if the request was conditional on them.
    async fn receive(&mut self, answer: Answer, validated: Option<HeaderMap>) -> Loaded {
        let (mut head, mut body) = answer.into_parts();
        let mut caching: Caching = head.extensions.remove().unwrap_or_default();
        let mut revalidated = false;
        if let (StatusCode::NOT_MODIFIED, Some(headers)) = (head.status, validated)
            && let Some(stored) =
                self.order.previous.as_ref().and_then(|entry| entry.value::<Stored>())
        {
            (head.status, head.headers) =
                (stored.head.status, fields::updated(headers, head.headers));
            body = ResponseBody::full(stored.body.clone());
            caching.tags.extend_from_slice(&stored.tags);
            revalidated = true;
        }

        let errand = &self.errand;
        let exchange = Exchange {
            status: head.status,
            headers: &head.headers,
            ttl: caching.ttl,
            declined: caching.declined,
            authorized: errand.is_authorized(),
            with_cookies: errand.survey.with_cookies && errand.is_open_to_credentials(),
            delay: self.began.elapsed().as_millis() as Millis,
            now: SystemTime::now(),
        };
        match judge(&exchange, errand.policy.spec()) {
            Verdict::Store(life) => self.store(head, body, life, caching.tags, revalidated).await,
            Verdict::Unshareable(why) => self.unshareable(Response::from_parts(head, body), why),
            Verdict::Personal(why) => {
                self.tell(Own::Answer(Response::from_parts(head, body), why));
                Loaded::Personal
            }
            Verdict::Failed { shareable } => Box::pin(self.fail(head, body, shareable)).await,
        }
    }

    async fn store(
        &mut self,
        head: Parts,
        body: ResponseBody,
        life: Lifetimes,
        tags: Vec<Box<str>>,
        revalidated: bool,
    ) -> Loaded {
        let labels = match self.errand.labels(&head.headers, tags) {
            Ok(labels) => labels,
            Err(why) => return self.unshareable(Response::from_parts(head, body), why),
        };
        let mut collector = Collector::new(body, self.errand.max_body);
        // Most bodies are at hand, and need no timer.
        let end = match collector.run().now_or_never() {
            None => Box::pin(self.collect_slowly(&head, &mut collector)).await,
            end => end,
        };
        match end {
            // A router may have picked a handler just for HEAD before the method became GET.
            Some(End::Whole)
                if collector.bytes.is_empty()
                    && self.errand.request.method == Method::HEAD
                    && matches!(head.status.as_u16(), 200 | 203) =>
            {
                self.tell(Own::Answer(
                    Response::from_parts(head, ResponseBody::default()),
                    Outcome::Method,
                ));
                Loaded::Personal
            }
            Some(End::Whole) => Loaded::Shareable(self.errand.draft(
                head,
                collector.bytes,
                life,
                labels,
                revalidated,
            )),
            Some(End::FlowsThrough(why)) => {
                if self.first.is_some() {
                    self.tell(Own::Answer(Response::from_parts(head, collector.flow()), why));
                }
                collector.hand_over();
                Loaded::Unshareable(why)
            }
            Some(End::Broken) => failed(StatusCode::BAD_GATEWAY, None),
            None => Loaded::Failed(Failure::Timeout),
        }
    }

    /// At the load timeout, a body that is still arriving is a stream; one that has stalled is `None`.
    async fn collect_slowly(&mut self, head: &Parts, collector: &mut Collector) -> Option<End> {
        if let Ok(end) = timeout(SLOW_BODY, collector.run()).await {
            return Some(end);
        }
        if self.first.is_some() {
            self.tell(Own::Answer(
                Response::from_parts(head.clone(), collector.flow()),
                Outcome::Loaded,
            ));
        }
        let Some(deadline) = self.order.deadline else { return Some(collector.run().await) };
        collector.progressed_at = Some(self.began);
        let end = timeout_at(deadline - HANDOVER, collector.run()).await.ok();
        let is_arriving = collector.progressed_at > Some(self.began + (deadline - self.began) / 2);
        end.or(is_arriving.then_some(End::FlowsThrough(Outcome::Stream)))
    }

    async fn fail(&mut self, head: Parts, body: ResponseBody, shareable: bool) -> Loaded {
        let status = head.status;
        let mut shared = None;
        let mut collector = Collector::new(body, self.errand.max_body);
        if shareable && head.headers.len() <= MAX_HEADERS {
            match timeout(SLOW_BODY, collector.run()).await {
                Ok(End::Whole) => {
                    shared = Some(Stored::new(
                        status,
                        head.headers.clone(),
                        Vec::new(),
                        collector.bytes.clone(),
                    ))
                }
                Ok(End::Broken) => return failed(status, None),
                Ok(End::FlowsThrough(_)) | Err(_) => {}
            }
        }
        self.tell(Own::Failure(Ok(Response::from_parts(head, collector.flow()))));
        collector.hand_over();
        failed(status, shared)
    }
}
