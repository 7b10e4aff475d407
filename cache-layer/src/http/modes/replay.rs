//! Sending a request to the origin again: as it came, as another caller sent it, or in between.

use std::sync::Arc;

use http::header::{self, HeaderName};
use http::request::Parts;
use http::{HeaderMap, HeaderValue, Method};
use http_body_util::BodyExt;

use super::fingerprint::Fingerprinter;
use crate::Cache;
use crate::core::{Entry, Key, Tag};
use crate::http::load::origin_request::OriginRequest;
use crate::http::request::address::Address;
use crate::http::request::flags::{SELECTORS, cookies};
use crate::http::request::nest::Nest;
use crate::http::request::target;
use crate::http::response::cached::CachedResponse;
use crate::http::rules::vary;
use crate::modes::{Asking, Fingerprint, Modes, Replay, masked};
use crate::policy::{Audience, hash};

/// A request with more bytes of headers is not kept.
const LARGEST_KEPT: usize = 8 << 10;

/// These are in every key, or describe the caller's body.
const ALWAYS_OWN: [HeaderName; 5] = [
    header::HOST,
    header::ACCEPT_ENCODING,
    header::CONTENT_TYPE,
    header::CONTENT_LENGTH,
    header::CONTENT_ENCODING,
];

/// The request that loaded an entry, with a hash in place of each credential.
struct Kept {
    head: Parts,
    credentials: Vec<(HeaderName, u64)>,
}

/// Remembers a request that loads an entry, to compare later callers with.
#[inline]
pub(crate) fn note_loader(cache: &Cache, request: &OriginRequest) {
    let spec = request.policy.spec();
    if cache.modes().share(&spec.rules) > 0.0 {
        remember(cache.modes(), request, !matches!(spec.keying.audience, Audience::Public));
    }
}

/// `sees_credentials` says whether the origin got those of the request.
fn remember(modes: &Modes, request: &OriginRequest, sees_credentials: bool) -> Option<()> {
    let (mut head, credentials) = (request.head.clone(), &request.credentials);
    Nest::forget_withheld(&mut head);
    head.extensions.remove::<Cache>();
    for extension in &credentials.extensions {
        (extension.transfer)(&mut head.extensions, &mut Default::default());
    }
    let hashed = credentials.all_headers().filter_map(|name| {
        let hash = hash_of(&head.headers, &name);
        head.headers.remove(&name).filter(|_| sees_credentials).map(|_| (name, hash))
    });
    let credentials = hashed.collect();
    let mut size = 0;
    for (name, value) in &mut head.headers {
        // A value is a slice of the connection's read buffer, which it would keep alive.
        *value = HeaderValue::from_bytes(value.as_bytes()).ok()?;
        size += name.as_str().len() + value.len();
    }
    head.uri = head.uri.to_string().parse().ok()?;
    #[cfg(feature = "axum")]
    if let Some(axum::extract::OriginalUri(uri)) = head.extensions.get_mut() {
        *uri = uri.to_string().parse().ok()?;
    }
    let kept = Arc::new(Kept { head, credentials });
    (size <= LARGEST_KEPT).then(|| modes.callers.insert(request.base.clone(), kept))
}

fn hash_of(headers: &HeaderMap, name: &HeaderName) -> u64 {
    hash(Vec::from_iter(headers.get_all(name)))
}

pub(crate) struct HttpReplay {
    modes: Arc<Modes>,
    /// The request as the cache keyed it.
    request: Arc<OriginRequest>,
    /// The request as it came.
    own: Parts,
    /// The headers that pick its variant.
    varied: Vec<Box<str>>,
    /// The entry's, as far as they are known.
    pub(crate) tags: Vec<Box<str>>,
}

impl HttpReplay {
    pub(crate) fn new(cache: &Cache, request: Arc<OriginRequest>, key: &Key, own: Parts) -> Self {
        let names = Key::fields(&key.bytes()[key.base_bytes().len()..]).step_by(2).flatten();
        let varied = names.map(|name| String::from_utf8_lossy(name).into()).collect();
        let (modes, tags) = (cache.modes().clone(), request.tags.names.clone().unwrap_or_default());
        Self { modes, request, own, varied, tags }
    }

    /// Asks for the whole response, in the encoding that a load would get.
    fn ask(&self, mut head: Parts) -> Asking {
        let request = self.request.clone();
        Box::pin(async move {
            if head.method == Method::HEAD {
                head.method = Method::GET;
            }
            SELECTORS.iter().for_each(|name| drop(head.headers.remove(name)));
            if let Some(codings) = vary::accept_encoding(&head.headers) {
                head.headers.insert(header::ACCEPT_ENCODING, HeaderValue::from_static(codings));
            }
            Nest::attach(&mut head, None, false);
            let asking = request.ask(head);
            let (head, mut body) = asking.await.ok()?.into_parts();
            let mut fingerprinter = Fingerprinter::new(&head, &request.policy)?;
            while let Some(frame) = body.frame().await {
                fingerprinter.add(frame.ok()?.data_ref()?);
                if fingerprinter.length > request.max_body {
                    return None;
                }
            }
            fingerprinter.finish()
        })
    }

    fn kept(&self) -> Option<Arc<Kept>> {
        self.modes.callers.get(&self.request.base)?.downcast().ok()
    }

    fn is_by_user(&self) -> bool {
        self.request.policy.spec().keying.audience.is_by_user()
    }

    /// Another request with the same key. Its credentials are the caller's if they say who it is for.
    fn another(&self) -> Parts {
        let (keying, credentials) = (&self.request.policy.spec().keying, &self.request.credentials);
        let mut head = self.request.head.clone();
        let kept = self.kept();
        match &kept {
            Some(kept) => {
                (head.uri, head.headers) = (kept.head.uri.clone(), kept.head.headers.clone());
                head.extensions.extend(kept.head.extensions.clone());
            }
            // What a key function reads is not known, so no other header is sure to be outside the key.
            None if self.request.keyed => {
                credentials.all_headers().for_each(|name| drop(head.headers.remove(name)));
            }
            None => head.headers.clear(),
        }
        let is_public = matches!(keying.audience, Audience::Public);
        let is_keyed = |name: &HeaderName| {
            let is_credential = credentials.has_header(name.as_str());
            ALWAYS_OWN.contains(name)
                || crate::http::request::unknown::names_a_site(name.as_str())
                || keying.headers.contains(name)
                || (is_credential && self.is_by_user())
                || (self.varied.iter().any(|it| **it == *name) && !(is_credential && is_public))
        };
        let names = head.headers.keys().chain(self.own.headers.keys());
        let varied = self.varied.iter().filter_map(|name| name.parse().ok());
        for name in Vec::from_iter(names.cloned().chain(varied).filter(is_keyed)) {
            copy(&name, &self.own.headers, &mut head.headers);
        }
        let keyed = keying.cookies.iter().flat_map(|name| cookies(&self.own.headers, name));
        if let Ok(value) = HeaderValue::from_bytes(&Vec::from_iter(keyed).join(&b"; "[..]))
            && !value.is_empty()
        {
            head.headers.entry(header::COOKIE).or_insert(value);
        }
        for extension in credentials.extensions.iter().filter(|_| !self.is_by_user()) {
            (extension.transfer)(&mut head.extensions, &mut Default::default());
        }
        head
    }
}

/// A query may hold a token even where the answer is shared.
fn shown_url(request: &Parts) -> Box<str> {
    let uri = &request.uri;
    #[cfg(feature = "axum")]
    let uri = request.extensions.get::<axum::extract::OriginalUri>().map_or(uri, |it| &it.0);
    let Some((path, _)) = target::path_and_query(uri).split_once('?') else {
        return uri.path().into();
    };
    let pairs = request.uri.query().into_iter().flat_map(|query| query.split('&').take(8));
    let pairs = pairs.map(|pair| masked(&pair.replacen('=', ":", 1)).replacen(':', "=", 1));
    format!("{path}?{}", Vec::from_iter(pairs).join("&")).trim_end_matches('?').into()
}

fn copy(name: &HeaderName, from: &HeaderMap, to: &mut HeaderMap) {
    to.remove(name);
    for value in from.get_all(name) {
        let _ = to.try_append(name, value.clone());
    }
}

impl Replay for HttpReplay {
    fn fingerprint(&self, entry: &Entry) -> Option<Fingerprint> {
        let stored = entry.value::<CachedResponse>()?;
        let mut fingerprinter = Fingerprinter::new(&stored.head(), &self.request.policy)?;
        fingerprinter.add(&stored.body);
        fingerprinter.finish()
    }

    fn again(&self) -> Asking {
        self.ask(self.own.clone())
    }

    fn as_another(&self) -> Option<Asking> {
        Some(self.ask(self.another()))
    }

    fn differences(&self) -> Vec<(Box<str>, Asking)> {
        let (other, own) = (self.another().headers, &self.own.headers);
        let mut names = Vec::from_iter(own.keys().chain(other.keys()));
        names.retain(|name| {
            hash_of(own, name) != hash_of(&other, name) && !SELECTORS.contains(name)
        });
        // The likeliest first, since only so many are tried.
        let is_usual =
            |name: &str| ["sec-", "x-forwarded-", "trace"].iter().any(|it| name.starts_with(it));
        let credentials = &self.request.credentials;
        names.sort_by_key(|name| {
            (!credentials.has_header(name.as_str()), is_usual(name.as_str()), name.as_str())
        });
        names.dedup();
        let with_other = |name: &HeaderName| {
            let mut head = self.own.clone();
            copy(name, &other, &mut head.headers);
            (name.as_str().into(), self.ask(head))
        };
        names.into_iter().map(with_other).collect()
    }

    fn without_credentials(&self) -> Option<(Box<str>, Asking)> {
        let (head, ..) = self.request.plain_get(None);
        let is_withheld =
            |name: &_| hash_of(&head.headers, name) != hash_of(&self.own.headers, name);
        let name = self.request.credentials.all_headers().find(is_withheld)?;
        Some((name.as_str().into(), self.ask(head)))
    }

    fn note_as_loader(&self) {
        remember(&self.modes, &self.request, true);
    }

    fn other_credential(&self, known_to_matter: bool) -> Option<Box<str>> {
        let kept = self.kept().filter(|_| known_to_matter || self.is_by_user())?;
        let differs = |(name, hash): &&_| *hash != hash_of(&self.own.headers, name);
        kept.credentials.iter().find(differs).map(|(name, _)| name.as_str().into())
    }

    fn tag(&self) -> Tag {
        Address::of(&self.request.head).tag()
    }

    fn shown(&self, tags: &[Box<str>]) -> (Option<Box<str>>, Vec<Box<str>>) {
        let spec = self.request.policy.spec();
        let is_personal =
            (self.request.restricted || self.request.keyed) && !self.request.anonymous;
        // Those that are not the response's own came from its values, which the policy says nothing of.
        let others = tags.iter().filter(|it| !self.tags.contains(it));
        if is_personal {
            return (
                None,
                spec.show_tags(&Vec::from_iter(self.tags.iter().chain(others).cloned()), true),
            );
        }
        let tags = self.tags.iter().cloned().chain(others.map(|it| masked(it).into()));
        (Some(shown_url(&self.request.head)), tags.collect())
    }
}
