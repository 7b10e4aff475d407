//! A policy's templates, filled for one request.

use std::sync::Arc;

use http::request::Parts;

use super::context::RouteContext;
use super::flags::route_name;
use crate::Cache;
use crate::core::Tag;
use crate::policy::{Parameters, Template};
use crate::purge::Filter;

#[derive(Clone)]
pub(crate) struct PolicyTags {
    /// `None` if one could not be filled, so that a purge would miss the response.
    pub(crate) names: Option<Vec<Box<str>>>,
    /// The ids to ask the filters about.
    pub(crate) ids: Vec<(Arc<Filter>, Tag)>,
}

impl PolicyTags {
    pub(crate) fn of(context: &RouteContext<'_>, request: &mut Parts) -> Self {
        let spec = context.policy.spec();
        if context.cache.notes().is_some() {
            context.cache.tag_use().learn(spec);
        }
        let implied: Vec<_> = spec.tags.iter().filter_map(|tag| Template::within(tag)).collect();
        let mut names = spec.tags.clone();
        if spec.templates.is_empty() && spec.known.is_empty() && implied.is_empty() {
            return Self { names: Some(names), ids: Vec::new() };
        }
        let parameters = &(context.parameters)(request);
        let filler = Filler { cache: context.cache, route: route_name(request), parameters };

        let as_text = "the tag is taken as plain text";
        names.extend(implied.iter().filter_map(|tag| filler.fill(tag, as_text)));
        let expected = names.len() + spec.templates.len();
        let not_stored = "the response is not stored";
        names.extend(spec.templates.iter().filter_map(|tag| filler.fill(tag, not_stored)));

        let ids = spec.known.iter().filter_map(|(filter, id)| {
            filler.fill(id, "the request is admitted")?;
            Some((filter.clone(), filter.tag(&id.render_whole(parameters)?)))
        });
        Self { ids: ids.collect(), names: (names.len() == expected).then_some(names) }
    }
}

pub(crate) struct Filler<'a> {
    pub(crate) cache: &'a Cache,
    pub(crate) route: &'a str,
    pub(crate) parameters: &'a Parameters,
}

impl Filler<'_> {
    fn fill(&self, template: &Template, consequence: &str) -> Option<Box<str>> {
        let unknown = template.required().filter(|name| !self.knows(template, name, consequence));
        (unknown.count() == 0).then(|| template.render(self.parameters).into())
    }

    /// False if the name may be misspelt, which is logged with its `consequence`. One that an earlier
    /// request to the route had is not misspelt, but optional.
    pub(crate) fn knows(&self, template: &Template, name: &str, consequence: &str) -> bool {
        let (seen, route) = (self.cache.seen(), self.route);
        if self.parameters.iter().any(|(given, _)| given == name) {
            seen.insert(("parameter", route, name));
            return true;
        }
        let is_optional = seen.contains(("parameter", route, name));
        if !is_optional && seen.insert(("missing", route, name, consequence)) {
            tracing::warn!(
                route,
                template = template.text(),
                "a request has no path or query parameter `{name}`, so {consequence}: check \
                 the spelling, or write `{{{name}?}}` if it is optional"
            );
        }
        is_optional
    }
}
