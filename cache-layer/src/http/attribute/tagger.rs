//! Filling a handler's templates from its URL, its arguments and its result.

use axum::response::{IntoResponse, Response};
use http::StatusCode;
use http::request::Parts;

use super::typed::Typed;
use crate::http::request::flags;
use crate::http::request::tags::{NOT_STORED, Url};
use crate::policy::{Hole, Template};
use crate::values::holes::Values;
use crate::{Cache, Caching, Policy};

const NO_CACHE: &str = "this handler needs the cache: add `.layer(Extension(cache.clone()))` after the router's routes";

/// One request's part in that.
#[derive(Clone, Debug)]
pub struct Tagger(pub(super) Url);

impl Tagger {
    pub(super) fn of(head: &mut Parts) -> Result<Self, Response> {
        let path = flags::parameters(head);
        let cache = head.extensions.get::<Cache>().ok_or_else(|| no_cache(head))?;
        Ok(Self(Url::new(cache, head, path)))
    }

    /// Whether the URL or `values` has what the template needs. If not, the `consequence` is logged.
    pub(super) fn can_fill(&self, template: &Template, values: &Values, consequence: &str) -> bool {
        self.0.has_all(template, |name| values.get(name).is_some(), consequence)
    }

    /// A tag for each choice of values, or `None` if those are too many. A name that is both an
    /// argument's and a URL parameter's has the value of each.
    pub(super) fn fill(&self, template: &Template, values: &Values) -> Option<Vec<String>> {
        template.tags(|hole| match (values.get(hole.name), self.0.values(hole)) {
            (Some(_), _) if hole.name.contains('.') => values.texts(hole, Vec::new()),
            (None, in_url) if in_url.is_empty() && !hole.is_optional => self.0.guesses(hole),
            (_, in_url) => values.texts(hole, in_url),
        })
    }

    /// Gives a cached handler's response the tags that name its arguments. `Err` is an extractor's
    /// rejection, which has only the URL to go by.
    pub fn tag<Written>(
        &self,
        policy: &Policy,
        values: &Values,
        result: Result<Typed<Response, Written>, Response>,
    ) -> Typed<Response, Written> {
        let is_in_url = |hole: Hole<'_>| hole.is_optional || !self.0.values(hole).is_empty();
        let fill = |template: &Template| {
            let can_fill = match result {
                Ok(_) => self.can_fill(template, values, NOT_STORED),
                Err(_) => template.holes().all(is_in_url),
            };
            can_fill.then(|| self.fill(template, values))?
        };
        let tags: Option<Vec<_>> = policy.spec().argument_templates.iter().map(fill).collect();
        let more = tags.map_or(Caching::never(), |tags| Caching::new().tags(tags.concat()));
        let mut response = result.unwrap_or_else(Typed::new).into_response();
        more.add_to(response.extensions_mut());
        Typed::new(response)
    }
}

#[cold]
pub(super) fn no_cache(request: &Parts) -> Response {
    tracing::error!(route = flags::route_name(request), "{NO_CACHE}");
    (StatusCode::INTERNAL_SERVER_ERROR, NO_CACHE).into_response()
}
