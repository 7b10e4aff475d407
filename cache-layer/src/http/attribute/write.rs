//! What `#[invalidates]` expands to calls of.

use axum::extract::FromRequestParts;
use axum::response::Response;
use futures_util::future::join;
use http::request::Parts;

use super::no_cache;
use crate::http::request;
use crate::policy::Template;
use crate::{Cache, Invalidate};

/// What a write handler needs for its purges. It is extracted first, so that a router without the
/// cache refuses the write.
#[derive(Debug)]
pub struct Write {
    cache: Cache,
    parameters: Vec<(String, String)>,
}

impl<S: Sync> FromRequestParts<S> for Write {
    type Rejection = Response;

    async fn from_request_parts(head: &mut Parts, _: &S) -> Result<Self, Response> {
        let cache = head.extensions.get::<Cache>().cloned().ok_or_else(|| no_cache(head))?;
        Ok(Self { cache, parameters: request::parameters(head) })
    }
}

impl Write {
    /// Runs the handler, and purges unless it answers with an error.
    pub async fn run(
        self,
        hard: &[&str],
        soft: &[&str],
        handler: impl Future<Output = Response>,
    ) -> Response {
        let mut owed = Owed(Some((self.purge(hard), self.purge(soft).soft())));
        let response = handler.await;
        let succeeded = response.status().is_success() || response.status().is_redirection();
        if let Some((hard, soft)) = owed.0.take().filter(|_| succeeded) {
            join(hard.into_future(), soft.into_future()).await;
        }
        response
    }

    fn purge(&self, templates: &[&str]) -> Invalidate {
        // They were checked when the handler was compiled.
        let templates = templates.iter().flat_map(|text| Template::parse(text));
        self.cache.invalidate_tags(templates.map(|template| template.render(&self.parameters)))
    }
}

/// Purges if the handler never answers: its client hung up, or it panicked, perhaps after the commit.
struct Owed(Option<(Invalidate, Invalidate)>);

impl Drop for Owed {
    fn drop(&mut self) {
        if let Some((hard, soft)) = self.0.take() {
            // A purge is applied and queued once it is a future, which only waits for the fleet.
            drop((hard.into_future(), soft.into_future()));
        }
    }
}
