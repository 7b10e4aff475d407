//! What the admin router may know of requests and responses.

use http::request::Parts;

use crate::Cache;
use crate::http::request::address::Address;
use crate::route::OutcomeGuard;

/// Has the request's outcome noted under its URL, if anyone can ask for it. A write is left out: it
/// would hide why the reads are not cached.
pub(crate) fn watch(cache: &Cache, request: &Parts, recorder: &mut OutcomeGuard) {
    if let Some(notes) = cache.notes().filter(|_| request.method.is_safe()).cloned() {
        let tags = Address::of(request).entry_tags();
        recorder.watch =
            Some(Box::new(move |route, outcome| notes.record(&tags, &route.name, outcome)));
    }
}

/// A stored response, without its key, headers and body.
#[cfg(feature = "admin")]
pub(crate) struct ResponseSummary<'a> {
    pub(crate) status: u16,
    pub(crate) bytes: usize,
    /// Whom it serves, unless its key is the URL alone.
    pub(crate) only_for: Option<&'static str>,
    /// The host, and the path and query, if anyone may ask for that URL and get this.
    pub(crate) public: Option<(&'a str, &'a str)>,
    /// Unless it is public, these may name a user.
    pub(crate) tags: Vec<&'a str>,
}

#[cfg(feature = "admin")]
impl<'a> ResponseSummary<'a> {
    pub(crate) fn of(key: &'a crate::core::Key, entry: &'a crate::core::Entry) -> Option<Self> {
        let stored = entry.value::<crate::http::response::cached::CachedResponse>()?;
        let url = crate::http::request::key::read_url(key.bytes()).filter(|_| stored.replayable);
        let (has_body, extra) = crate::http::request::key::read_extra(key.base_bytes());
        let is_private =
            stored.head().headers.get(http::header::CACHE_CONTROL).is_some_and(|value| {
                value.as_bytes().split(|&byte| byte == b',').any(|it| it.trim_ascii() == b"private")
            });
        let only_for = match extra {
            Some(b":head") => Some("HEAD requests"),
            Some(_) if is_private => Some("the user who asked for it"),
            Some(_) => Some("requests with the same values of what the policy adds to the key"),
            None if has_body => Some("requests with the same body"),
            None => key.is_variant().then_some("requests with the same headers that `Vary` names"),
        };
        Some(Self {
            only_for,
            status: stored.status.as_u16(),
            bytes: stored.body.len(),
            public: url,
            tags: stored.tags(),
        })
    }
}
