//! What `#[invalidates]` expands to calls of.

use std::pin::Pin;
use std::task::{Context, Poll};

use axum::extract::FromRequestParts;
use axum::response::Response;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use http::request::Parts;

use super::tagger::Tagger;
use super::typed::Typed;
use crate::core::{PurgeSource, Tag};
use crate::http::service::write::{created, purge_both};
use crate::policy::{Template, names_all};
use crate::values::holes::Values;
use crate::{Invalidate, Purging};

/// What a write handler needs for its purges. It is extracted first, so that a router without the
/// cache refuses the write.
#[derive(Clone, Debug)]
pub struct Write {
    tagger: Tagger,
    hard: Vec<Template>,
    soft: Vec<Template>,
    values: Values,
}

impl<S: Sync> FromRequestParts<S> for Write {
    type Rejection = Response;

    async fn from_request_parts(head: &mut Parts, _: &S) -> Result<Self, Response> {
        let tagger = Tagger::of(head)?;
        Ok(Self { tagger, hard: Vec::new(), soft: Vec::new(), values: Values::default() })
    }
}

impl Write {
    /// Runs the handler to its end, and purges unless it refuses the request. `values` are those of
    /// its arguments, and it gives those of its result.
    pub fn run<F>(
        mut self,
        hard: &[&str],
        soft: &[&str],
        values: Values,
        handler: F,
    ) -> Writing<F> {
        let (hard, soft) = (Template::of_attribute(hard), Template::of_attribute(soft));
        self.tagger.0.trust_query_if(|path| names_all(hard.iter().chain(&soft), path));
        Writing { unstarted: Some((Self { hard, soft, values, ..self }, handler)), started: None }
    }

    async fn complete(
        mut self,
        handler: impl Future<Output = (Response, Values)> + Send + 'static,
    ) -> Response {
        let (cache, early) = (self.tagger.0.cache.clone(), self.clone());
        let write = async move {
            let (mut response, of_result) = handler.await;
            self.values.0.extend(of_result.0);
            let status = response.status();
            // After a 5xx it may have committed.
            if status.is_client_error() {
                (self.hard, self.soft) = Default::default();
            }
            self.purge(Purging::take(response.extensions_mut()), created(status)).await;
            response
        };
        crate::cache::write(&cache, write, move || drop(early.purge(Purging::new(), None))).await
    }

    fn purge(&self, returned: Purging, more: Option<Tag>) -> impl Future<Output = ()> + use<> {
        let hard = self.tags(&self.hard, returned.hard).and(more);
        purge_both(hard, self.tags(&self.soft, returned.soft).soft(), PurgeSource::Attribute)
    }

    fn tags(&self, templates: &[Template], mut names: Vec<String>) -> Invalidate {
        let Self { tagger, values, .. } = self;
        for template in templates {
            tagger.can_fill(template, values, "each parameter of the path is purged in its place");
            let Some(filled) = tagger.fill(template, values) else {
                let template = template.text();
                tracing::warn!(template, "a write names too many tags, so it purges everything");
                return tagger.0.cache.invalidate_all();
            };
            names.extend(filled);
        }
        tagger.0.cache.invalidate_tags(names)
    }
}

/// The future of a write handler.
///
/// It asks for `Send + 'static` only where it is used as a future, which is where the handler is
/// routed. A generic handler may be unable to prove either where it is defined.
#[must_use = "futures do nothing unless polled"]
#[allow(missing_debug_implementations)]
pub struct Writing<F> {
    unstarted: Option<(Write, F)>,
    started: Option<BoxFuture<'static, Response>>,
}

// The handler is pinned only once it has been boxed.
impl<F> Unpin for Writing<F> {}

impl<F, Written: 'static> Future for Writing<F>
where
    F: Future<Output = (Typed<Response, Written>, Values)> + Send + 'static,
{
    type Output = Typed<Response, Written>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        if let Some((write, handler)) = self.unstarted.take() {
            let handler = handler.map(|(response, values)| (response.0, values));
            self.started = Some(Box::pin(write.complete(handler)));
        }
        self.started.as_mut().map_or(Poll::Pending, |write| write.as_mut().poll(cx)).map(Typed::new)
    }
}
