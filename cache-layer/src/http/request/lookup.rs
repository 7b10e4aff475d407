//! From a request to its key, or to the reason why it has none.

use std::sync::Arc;

use http::request::Parts;
use http::{HeaderName, Method};

use super::context::RouteContext;
use super::flags::RequestFlags;
use super::nest::Nest;
use super::{key, target, unknown};
use crate::core::freshness::{Decision, Demand};
use crate::core::{Content, Entry, KeyBuf, Outcome};
use crate::http::rules::directives::Directives;
use crate::policy::Audience;

/// What a lookup has found out about a request.
#[derive(Default)]
pub(crate) struct Lookup {
    pub(crate) flags: RequestFlags,
    pub(crate) demand: Demand,
    pub(crate) only_if_cached: bool,
    /// It has no user and no credentials, on a route where signing in is optional.
    pub(crate) is_anonymous: bool,
    /// Its headers that may name a user. It shares only responses that vary by them all.
    pub(crate) unknown: Vec<HeaderName>,
    pub(crate) key: KeyBuf,
    pub(crate) seen: Option<Arc<Entry>>,
}

impl Lookup {
    /// Works out the key, or says why the request is not for the cache.
    #[inline(always)]
    pub(crate) fn look(
        &mut self,
        context: &RouteContext<'_>,
        request: &mut Parts,
        has_body: bool,
    ) -> Result<(), Outcome> {
        let (spec, credentials) = (context.policy.spec(), context.cache.credentials());
        let keying = &spec.keying;
        let depth = Nest::claim(request);
        if request.method != Method::GET && request.method != Method::HEAD {
            // In front, where no key of a `GET` has a field of this length.
            self.key.field(&context.body.ok_or(Outcome::Method)?.hash);
        }
        if keying.tidies() {
            target::tidy(request, keying);
        }
        // A `ttl` policy overrides the response's headers, so they cannot say that it is personal.
        let is_wary = spec.ttl.is_some() && (keying.may_not_know_users() || context.unidentified);
        let is_wary = is_wary && !matches!(keying.audience, Audience::Public);
        let (flags, host) = RequestFlags::of(request, credentials, is_wary);
        self.flags = flags;
        let is_unkeyed = is_wary && matches!(keying.audience, Audience::Anonymous);
        match () {
            () if flags.upgrade => return Err(Outcome::Upgrade),
            () if has_body && context.body.is_none() => return Err(Outcome::RequestBody),
            () if spec.bypass.iter().any(|picks| picks(request)) => return Err(Outcome::Predicate),
            () if is_unkeyed && flags.has_credentials() => return Err(Outcome::Credentials),
            () if flags.precondition => return Err(Outcome::Precondition),
            // On a `POST` a condition gives 412, not 304, and a range means nothing.
            () if flags.selective && request.method == Method::POST => {
                return Err(Outcome::Precondition);
            }
            () => {}
        }
        if flags.directives && (spec.request_directives || spec.ttl.is_none()) {
            let directives = Directives::for_request(&request.headers, spec.request_directives);
            if directives.no_store {
                return Err(Outcome::RequestNoStore);
            }
            (self.demand, self.only_if_cached) = (directives.demand(), directives.only_if_cached);
        }

        key::write_url(&mut self.key, request, (flags, host), context, depth);
        if !keying.is_by_url() && !key::write_extras(&mut self.key, request, keying, credentials) {
            if flags.has_credentials() || !keying.takes_as_anonymous(request) {
                return Err(Outcome::NoUser);
            }
            self.mark_anonymous();
        }
        if !context.keyed.is_empty() {
            self.key.field(context.keyed);
            let is_per_user = matches!(keying.audience, Audience::PerUser { .. });
            if context.unidentified && is_per_user && !flags.has_credentials() {
                self.mark_anonymous();
            }
        }
        if flags.unlisted {
            self.heed_unlisted(context, request, is_wary);
        }
        Ok(())
    }

    #[cold]
    fn heed_unlisted(&mut self, context: &RouteContext<'_>, request: &Parts, is_wary: bool) {
        let keying = &context.policy.spec().keying;
        unknown::write_site(&mut self.key, &request.headers);
        if !is_wary || (matches!(keying.audience, Audience::PerUser { .. }) && !self.is_anonymous) {
            return;
        }
        let names = unknown::find(&request.headers, keying, context.cache.credentials());
        // A client's tokens are its own, and a closure may have been given to key these very headers.
        if matches!(keying.audience, Audience::Client) || !keying.keyers.is_empty() {
            unknown::write(&mut self.key, &request.headers, names);
        } else {
            self.unknown = names;
        }
    }

    /// Whether the store shows that this URL's responses ignore one of the request's unknown headers.
    #[cold]
    pub(crate) fn is_unvaried(&self, context: &RouteContext<'_>) -> bool {
        let base = context.cache.engine().store.get(&KeyBuf::from(self.key.base_bytes()));
        let is_ignored = |entry: &Entry| match &entry.content {
            Content::Varies(names) => unknown::unvaried(&self.unknown, Some(names)).is_some(),
            content => matches!(content, Content::Value(_)),
        };
        base.as_deref()
            .into_iter()
            .chain(self.seen.as_deref().filter(|_| base.is_none()))
            .any(is_ignored)
    }

    /// Its entry is public, so it is kept apart from any that a request with credentials could load.
    fn mark_anonymous(&mut self) {
        self.is_anonymous = true;
        self.key.optional(None);
    }

    /// Looks in the store, for a request that is not on the way of a plain hit.
    pub(crate) fn find(&mut self, context: &RouteContext<'_>, request: &Parts) {
        let (store, keying) = (&context.cache.engine().store, &context.policy.spec().keying);
        let write = key::varied(request, keying, context.cache.credentials());
        self.seen = store.find(&mut self.key, &write);
    }

    /// `HEAD` reads the entry of `GET`, which has been looked up, but loads under a key of its own. A
    /// router may have picked a handler just for `HEAD`, whose answer says nothing of what `GET` gets.
    #[cold]
    pub(crate) fn look_as_head(&mut self, context: &RouteContext<'_>, request: &Parts) {
        let (engine, spec) = (context.cache.engine(), context.policy.spec());
        self.key.cut_to_base();
        self.key.field(b":head");

        let of_get = self.seen.take();
        self.find(context, request);
        let own = std::mem::replace(&mut self.seen, of_get);
        let is_outdone = |own: &Arc<Entry>| {
            self.seen.as_ref().is_some_and(|of_get| {
                let decision = engine.decide(of_get, &spec.rules, &self.demand, engine.clock.now());
                of_get.loaded_at > own.loaded_at && decision != Decision::Load
            })
        };
        if let Some(own) = own.filter(|own| !is_outdone(own)) {
            self.seen = Some(own);
        }
    }
}
