//! One request as a load needs it: what to send the origin, and how to tag the response.

use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use http::header::{self, HeaderName};
use http::request::Parts;
use http::{HeaderMap, HeaderValue, Method};

use super::origin::{Asking, SharedOrigin};
use crate::cache::Seen;
use crate::core::{Key, KeyBuf, MAX_TAGS, Millis, Outcome, Tag, VaryNames};
use crate::engine::Load;
use crate::http::request::address::Address;
use crate::http::request::context::RouteContext;
use crate::http::request::flags::{RequestFlags, SELECTORS, withhold};
use crate::http::request::lookup::Lookup;
use crate::http::request::nest::Nest;
use crate::http::request::router::RouterId;
use crate::http::request::tags::PolicyTags;
use crate::http::request::{key, session, unknown};
use crate::http::response::cached::MAX_HEADERS;
use crate::http::response::respond::Answer;
use crate::http::rules::verdict::Exchange;
use crate::http::rules::{directives, groups, privacy, rpc, vary};
use crate::policy::{Audience, Credentials};
use crate::{Caching, Policy};

/// It holds no `Cache`, so a load in the background does not keep one alive.
#[derive(Clone)]
pub(crate) struct OriginRequest {
    origin: Arc<dyn SharedOrigin>,
    pub(crate) head: Parts,
    /// The body of a `QUERY` or a `POST`.
    pub(crate) body: Option<Bytes>,
    pub(crate) flags: RequestFlags,
    /// Its headers that may name a user.
    pub(crate) unknown: Vec<HeaderName>,
    pub(crate) base: Key,
    /// The mark of its router.
    pub(crate) router: NonZeroU32,
    /// A response with no such mark can be neither another router's nor, by some header, one user's.
    pub(crate) trusts_unmarked: bool,
    pub(crate) policy: Policy,
    pub(crate) credentials: Credentials,
    pub(crate) seen: Arc<Seen>,
    pub(crate) max_body: usize,
    pub(crate) tags: PolicyTags,
    /// Other caches must not share the response.
    pub(crate) restricted: bool,
    pub(crate) has_keyed_arguments: bool,
    /// The key has more in it than the URL.
    pub(crate) keyed: bool,
    /// Despite those two, its entry is for anyone who sends no credentials.
    pub(crate) anonymous: bool,
    /// Its key names the user who sent it.
    pub(crate) is_per_user: bool,
}

/// The tags of a response: all of them, and the text of those that the application gave.
pub(crate) struct Labels(pub(crate) Vec<Tag>, pub(crate) Vec<Box<str>>);

impl OriginRequest {
    /// The request, and the load that would answer it.
    pub(crate) fn new(
        context: RouteContext<'_>,
        mut head: Parts,
        lookup: Lookup,
        origin: Arc<dyn SharedOrigin>,
    ) -> (Arc<Self>, Load) {
        let (cache, spec) = (context.cache, context.policy.spec());
        let key = lookup.key.finish();
        let mut load = Load::new(key, context.route(&head), spec.rules, lookup.seen);
        let request = Arc::new(Self {
            origin,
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
            seen: cache.seen().clone(),
            max_body: cache.engine().settings.max_body,
            restricted: context.is_restricted(),
            is_per_user: matches!(spec.keying.audience, Audience::PerUser { .. })
                && !(lookup.is_anonymous || context.unidentified),
            keyed: !context.keyed.is_empty() || context.body.is_some() || !spec.keying.is_by_url(),
            anonymous: lookup.is_anonymous && context.body.is_none() && spec.keying.has_no_extras(),
        });
        load.demand = lookup.demand;
        load.exempt_from = match spec.ttl {
            Some(_) => request.unknown.is_empty().then_some(Outcome::UnknownHeader),
            None => (!request.is_authorized()).then_some(Outcome::Authorized),
        };
        load.client = request.credentials.client(&request.head.headers);
        (request, load)
    }

    /// Sends the origin `head`, with this request's body.
    pub(crate) fn ask(&self, head: Parts) -> Asking {
        self.origin.clone().ask(head, self.body.clone())
    }
    /// Whether the origin sees credentials that are not in the key.
    pub(crate) fn is_open_to_credentials(&self) -> bool {
        matches!(self.policy.spec().keying.audience, Audience::Anonymous)
    }

    /// Whether one of those is not a cookie.
    pub(crate) fn is_authorized(&self) -> bool {
        self.flags.authorized && self.is_open_to_credentials()
    }

    /// Whether a response varies by all of this request's unknown headers, so that they may share it.
    pub(crate) fn is_varied_enough(&self, response: &HeaderMap) -> bool {
        self.unknown.is_empty()
            || unknown::unvaried(&self.unknown, vary::vary_names(response).as_ref()).is_none()
    }

    fn is_rpc(&self) -> bool {
        rpc::is_call(&self.head.uri, &self.head.headers, self.body.as_deref())
    }

    /// How stale an answer the request accepts in place of an error (RFC 5861 §4).
    pub(crate) fn stale_if_error(&self) -> Option<Millis> {
        let spec = self.policy.spec();
        let is_heard = spec.request_directives || spec.ttl.is_none();
        is_heard.then(|| directives::Directives::parse(&self.head.headers).if_error)?
    }

    /// This request's key, if its response has these headers and they make it a variant.
    pub(crate) fn variant_of(&self, response: &HeaderMap) -> Option<Key> {
        Some(self.variant(vary::vary_names(response)?.iter().map(|name| &**name)))
    }

    pub(crate) fn variant<'a>(&self, vary_names: impl Iterator<Item = &'a str>) -> Key {
        let mut key = KeyBuf::from(self.base.bytes());
        let write = key::varied(&self.head, &self.policy.spec().keying, &self.credentials);
        key.vary(vary_names, &write);
        key.finish()
    }

    /// What the rules need to know of a response that took `delay`, and displaces nothing.
    pub(crate) fn exchange<'a>(
        &self,
        head: &'a http::response::Parts,
        caching: &Caching,
        delay: Duration,
    ) -> Exchange<'a> {
        Exchange {
            status: head.status,
            headers: &head.headers,
            ttl: caching.ttl,
            declined: caching.declined,
            authorized: self.is_authorized(),
            with_unknown_header: !self.is_varied_enough(&head.headers),
            with_cookies: self.flags.with_cookies && self.is_open_to_credentials(),
            displaces: false,
            delay: delay.as_millis() as Millis,
            now: SystemTime::now(),
        }
    }

    /// Whether the response reports no error in its body, and the policy's predicates accept it.
    pub(crate) fn may_store(&self, head: &http::response::Parts, body: &[u8]) -> bool {
        !(self.is_rpc() && rpc::reports_error(body))
            && self.policy.spec().bodies.store.iter().all(|accepts| accepts(head, body))
    }

    /// A request for the whole response, whoever asked first. It is conditional on `stored`, the headers
    /// of the entry being replaced, if they have validators; the flag says whether it is.
    pub(crate) fn plain_get(&self, stored: Option<&HeaderMap>) -> (Parts, Nest, bool) {
        let mut request = self.head.clone();
        if request.method == Method::HEAD {
            request.method = Method::GET;
        }
        // A `POST` whose condition fails gets 412.
        let stored = stored.filter(|_| request.method != Method::POST);
        let headers = &mut request.headers;
        if self.flags.selective {
            SELECTORS.iter().for_each(|name| drop(headers.remove(name)));
        }
        if let Some(codings) = vary::accept_encoding(headers) {
            // An error in the body has to be readable.
            let codings = if self.is_rpc() { "identity" } else { codings };
            headers.insert(header::ACCEPT_ENCODING, HeaderValue::from_static(codings));
        }
        let mut conditional = false;
        for (validator, condition) in [
            (header::ETAG, header::IF_NONE_MATCH),
            (header::LAST_MODIFIED, header::IF_MODIFIED_SINCE),
        ] {
            if let Some(value) = stored.and_then(|stored| stored.get(validator)) {
                conditional |= headers.try_insert(condition, value.clone()).is_ok();
            }
        }
        let withheld =
            withhold(&mut request, self.flags, &self.policy.spec().keying, &self.credentials)
                .or_else(|| session::withhold(&mut request, &self.credentials));
        let nest = Nest::attach(&mut request, withheld, true);
        (request, nest, conditional)
    }

    /// A copy to keep for refreshing ahead, and its weight. `None` if it would need credentials.
    pub(crate) fn to_keep(&self) -> Option<(Self, usize)> {
        let mut kept = self.clone();
        Nest::forget_withheld(&mut kept.head);
        withhold(&mut kept.head, self.flags, &self.policy.spec().keying, &self.credentials);
        let (flags, _) = RequestFlags::of(&kept.head, &self.credentials, false);
        if flags.authorized || (flags.with_cookies && self.is_open_to_credentials()) {
            return None;
        }
        // The values and the URI are slices of the connection's read buffer, which they would keep alive.
        let mut weight = size_of::<Self>() + size_of_val(&*self.origin);
        weight += 256 * kept.head.extensions.len();
        weight += kept.body.as_ref().map_or(0, Bytes::len);
        for (name, value) in &mut kept.head.headers {
            *value = HeaderValue::from_bytes(value.as_bytes()).ok()?;
            weight += 160 + name.as_str().len() + value.len();
        }
        let mut detach = |uri: &mut http::Uri| {
            let text = uri.to_string();
            weight += text.len();
            *uri = text.parse().unwrap_or_else(|_| uri.clone());
        };
        detach(&mut kept.head.uri);
        #[cfg(feature = "axum")]
        if let Some(axum::extract::OriginalUri(uri)) = kept.head.extensions.get_mut() {
            detach(uri);
        }
        Some((kept, weight))
    }

    /// The response's tags: its URL, its ids, the policy's, `more`, and its groups.
    pub(crate) fn labels(
        &self,
        headers: &HeaderMap,
        more: Vec<Box<str>>,
    ) -> Result<Labels, Outcome> {
        let address = Address::of(&self.head);
        let mut names = more;
        names.extend_from_slice(self.tags.names.as_ref().ok_or(Outcome::MissingParameter)?);
        names.sort_unstable();
        names.dedup();
        let mut tags = Vec::with_capacity(names.len() + 3);
        tags.extend(address.entry_tags());
        tags.extend(self.tags.ids.iter().map(|(_, id)| *id));
        let groups = groups::of_response(headers);
        let groups = || groups.iter().take(MAX_TAGS).map(|group| &**group);
        tags.extend(
            self.tags.families.entry_tags(names.iter().map(|name| &**name).chain(groups())),
        );
        tags.extend(groups().map(|group| address.group_tag(group)));
        if tags.len() > MAX_TAGS {
            return Err(Outcome::TooManyTags);
        }
        if headers.len() > MAX_HEADERS {
            return Err(Outcome::TooLarge);
        }
        Ok(Labels(tags, names))
    }

    /// Marks an answer that did not come from an entry `private`, if it is keyed by user or a CDN
    /// would miss its tags.
    pub(crate) fn restrict(&self, mut answer: Answer, outcome: Outcome) -> Answer {
        let spec = self.policy.spec();
        if (self.restricted || spec.sends_tags()) && outcome != Outcome::Nested {
            privacy::make_private(answer.headers_mut(), &spec.targeted_fields);
        }
        answer
    }

    /// The same request from nobody in particular: without the headers that neither its key nor `varies`
    /// can hold. `None` if it has no others.
    pub(crate) fn neutral(&self, varies: Option<&VaryNames>) -> Option<Self> {
        let keying = &self.policy.spec().keying;
        let is_keyed = |name: &HeaderName| {
            matches!(*name, header::HOST | header::ACCEPT_ENCODING)
                || (self.body.is_some() && name.as_str().starts_with("content-"))
                || unknown::names_a_site(name.as_str())
                || keying.headers.contains(name)
                || (name == header::COOKIE && !keying.cookies.is_empty())
                || varies.is_some_and(|names| names.iter().any(|it| **it == *name))
                // Nothing says which headers a closure or an extractor has read.
                || (self.is_keyed_by_code() && !unknown::is_harmless(name))
        };
        let mut neutral = self.clone();
        for name in self.head.headers.keys().filter(|name| !is_keyed(name)) {
            neutral.head.headers.remove(name);
        }
        neutral.flags = RequestFlags::of(&neutral.head, &self.credentials, false).0;
        neutral.unknown.retain(|name| neutral.head.headers.contains_key(name));
        (neutral.head.headers.len() < self.head.headers.len()).then_some(neutral)
    }

    pub(crate) fn is_keyed_by_code(&self) -> bool {
        let keying = &self.policy.spec().keying;
        self.has_keyed_arguments || !keying.keyers.is_empty() || keying.audience.is_by_user()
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
