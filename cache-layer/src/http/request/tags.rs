//! A policy's templates, filled for one request.

use std::sync::Arc;

use http::request::Parts;

use super::context::RouteContext;
use super::flags::route_name;
use crate::Cache;
use crate::core::{Families, Tag, usual_spelling};
use crate::policy::{Hole, Template};
use crate::purge::Filter;

#[derive(Clone)]
pub(crate) struct PolicyTags {
    pub(crate) families: Arc<Families>,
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
        let (mut names, families) = (spec.tags.clone(), context.cache.families().clone());
        let unfilled = Vec::from_iter(names.iter().filter_map(|tag| Template::within(tag)));
        if spec.templates.is_empty() && spec.known.is_empty() && unfilled.is_empty() {
            return Self { families, names: Some(names), ids: Vec::new() };
        }
        let path = (context.parameters)(request);
        let mut url = Url::new(context.cache, request, path);
        url.trust_query_if(|path| spec.names_all(path));

        let mut is_whole = true;
        let is_parameter = |name| url.named(name).next().is_some();
        for tag in unfilled.iter().filter(|tag| tag.names().any(is_parameter)) {
            url.report(tag, "`.tag(..)` does not fill braces: use `.tag_template(..)`", NOT_STORED);
            is_whole = false;
        }
        for template in &spec.templates {
            let tags = url.has_all(template, |_| false, NOT_STORED).then(|| url.tags(template));
            match tags.flatten() {
                Some(tags) => names.extend(tags.into_iter().map(Box::from)),
                None => is_whole = false,
            }
        }
        let ids = spec.known.iter().filter_map(|(filter, id)| {
            url.has_all(id, |_| false, "the request is admitted").then_some(())?;
            let id = id.render_with(|name| url.only_value(name))?;
            let [given, usual] = [&id, &*usual_spelling(&id)].map(|id| filter.tag(id));
            let is_respelt = filter.refuses(given) && !filter.refuses(usual);
            Some((filter.clone(), if is_respelt { usual } else { given }))
        });
        Self { families, ids: ids.collect(), names: is_whole.then_some(names) }
    }
}

pub(crate) const NOT_STORED: &str = "the response is not stored";

/// What a request's URL has for templates.
#[derive(Clone, Debug)]
pub(crate) struct Url {
    pub(crate) cache: Cache,
    route: Box<str>,
    path: Vec<(String, String)>,
    query: Vec<(String, String)>,
    /// Whether the query may fill a hole that is not marked optional.
    trusts_query: bool,
}

impl Url {
    pub(crate) fn new(cache: &Cache, request: &Parts, path: Vec<(String, String)>) -> Self {
        let query = request.uri.query().unwrap_or_default();
        Self {
            cache: cache.clone(),
            route: route_name(request).into(),
            trusts_query: false,
            path,
            query: form_urlencoded::parse(query.as_bytes()).into_owned().collect(),
        }
    }

    /// `names_all` says whether the templates name all of the path's parameters.
    pub(crate) fn trust_query_if(&mut self, names_all: impl FnOnce(&[&str]) -> bool) {
        self.trusts_query = names_all(&Vec::from_iter(self.path.iter().map(|(name, _)| &**name)));
    }

    fn has_in_path(&self, name: &str) -> bool {
        self.path.iter().any(|(known, _)| known == name)
    }

    /// All that the name has, since handlers differ on which of a repeated query parameter counts.
    fn named(&self, name: &str) -> impl Iterator<Item = &str> {
        let parameters = if self.has_in_path(name) { &self.path } else { &self.query };
        parameters.iter().filter(move |(known, _)| known == name).map(|(_, value)| &**value)
    }

    fn only_value(&self, name: &str) -> Option<&str> {
        let mut values = self.named(name);
        values.next().filter(|_| values.next().is_none())
    }

    /// The values for a hole, none of which is there if it may be misspelt.
    pub(crate) fn values(&self, hole: Hole<'_>) -> Vec<&str> {
        let is_meant = hole.is_optional || self.trusts_query || self.has_in_path(hole.name);
        self.named(hole.name).filter(|_| is_meant).collect()
    }

    /// What a misspelt hole may have been meant for.
    #[cfg(feature = "macros")]
    pub(crate) fn guesses(&self, hole: Hole<'_>) -> Vec<&str> {
        self.path.iter().map(|(_, value)| &**value).chain(self.named(hole.name)).collect()
    }

    fn tags(&self, template: &Template) -> Option<Vec<String>> {
        template
            .tags(|hole| Some(self.values(hole)).filter(|it| !it.is_empty()).unwrap_or(vec![""]))
    }

    /// Whether each hole is optional, is in the URL, or `is_filled` otherwise. If not, that is logged
    /// with its `consequence`.
    pub(crate) fn has_all(
        &self,
        template: &Template,
        is_filled: impl Fn(&str) -> bool,
        consequence: &str,
    ) -> bool {
        let is_missing =
            |it: &Hole<'_>| !it.is_optional && !is_filled(it.name) && self.values(*it).is_empty();
        let Some(Hole { name, .. }) = template.holes().find(is_missing) else { return true };
        let fault = format!(
            "the path has no parameter `{name}`: check the spelling, or write `{{{name}?}}` for a \
             query parameter"
        );
        self.report(template, &fault, consequence);
        false
    }

    fn report(&self, template: &Template, fault: &str, consequence: &str) {
        let (route, template) = (&*self.route, template.text());
        if self.cache.seen().insert((route, template, consequence)) {
            tracing::error!(route, template, "{consequence}, since {fault}");
        }
    }
}
