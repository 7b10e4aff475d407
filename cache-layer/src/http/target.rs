//! A request's URL: as the client sent it, as a policy tidies it, and as a tag.

use http::header::HOST;
use http::request::Parts;
use http::uri::PathAndQuery;
use http::{HeaderValue, Uri};
use iri_string::types::{UriAbsoluteStr, UriReferenceStr};
use smallvec::SmallVec;

use crate::model::{PurgeKind, Tag};
use crate::policy::Keying;
use crate::{Cache, Invalidate};

/// The URI before any `Router::nest` took its prefix off.
#[inline(always)]
pub(super) fn original(request: &Parts) -> &Uri {
    #[cfg(feature = "axum")]
    if let Some(axum::extract::OriginalUri(uri)) = request.extensions.get() {
        return uri;
    }
    &request.uri
}

#[inline]
pub(super) fn path_and_query(uri: &Uri) -> &str {
    uri.path_and_query().map_or("/", PathAndQuery::as_str)
}

/// Sorts and thins the query as the policy says. The handler sees the result too, so nothing that the
/// key leaves out can shape the response.
pub(super) fn tidy_query(request: &mut Parts, keying: &Keying) {
    #[cfg(feature = "axum")]
    if let Some(axum::extract::OriginalUri(uri)) = request.extensions.get_mut() {
        tidy(uri, keying);
    }
    tidy(&mut request.uri, keying);
}

fn name(parameter: &str) -> &str {
    parameter.split_once('=').map_or(parameter, |(name, _)| name)
}

fn tidy(uri: &mut Uri, keying: &Keying) {
    let Some(query) = uri.query() else { return };
    let is_kept = |parameter: &&str| {
        let matches = |pattern: &str| match pattern.strip_suffix('*') {
            Some(prefix) => name(parameter).starts_with(prefix),
            None => name(parameter) == pattern,
        };
        !parameter.is_empty() && !keying.ignored_query.iter().any(|pattern| matches(pattern))
    };
    let in_order = !keying.sort_query || query.split('&').map(name).is_sorted();
    if in_order && query.split('&').all(|parameter| is_kept(&parameter)) {
        return;
    }
    let mut parameters: Vec<&str> = query.split('&').filter(is_kept).collect();
    if keying.sort_query {
        parameters.sort_by_key(|parameter| name(parameter));
    }
    let mark = if parameters.is_empty() { "" } else { "?" };
    let mut parts = uri.clone().into_parts();
    parts.path_and_query = format!("{}{mark}{}", uri.path(), parameters.join("&")).parse().ok();
    if let (true, Ok(tidied)) = (parts.path_and_query.is_some(), Uri::from_parts(parts)) {
        *uri = tidied;
    }
}

/// A URL as purges name it. Spellings that differ only in the order of parameters, the host's case or
/// a default port are one, since purging too much is harmless.
pub(super) struct Address {
    host: String,
    target: String,
}

impl Address {
    pub(super) fn of(request: &Parts) -> Self {
        let uri = original(request);
        let header = || request.headers.get(HOST).and_then(|host| host.to_str().ok());
        Self::new(
            uri.authority().map(|authority| authority.as_str()).or_else(header).unwrap_or(""),
            uri,
        )
    }

    pub(super) fn new(host: &str, uri: &Uri) -> Self {
        let host = [":80", ":443"].iter().find_map(|port| host.strip_suffix(port)).unwrap_or(host);
        let mut target = String::with_capacity(path_and_query(uri).len() + 1);
        target.push_str(uri.path());
        let parameters = uri.query().unwrap_or("").split('&').filter(|part| !part.is_empty());
        let mut parameters: SmallVec<[&str; 8]> = parameters.collect();
        parameters.sort_unstable();
        for (index, parameter) in parameters.iter().enumerate() {
            target.push(if index == 0 { '?' } else { '&' });
            target.push_str(parameter);
        }
        Self { host: host.to_ascii_lowercase(), target }
    }

    pub(super) fn tag(&self) -> Tag {
        Tag::derive("url", &[self.host.as_bytes(), self.target.as_bytes()])
    }

    pub(super) fn tag_on_any_host(&self) -> Tag {
        Tag::derive("path", &[self.target.as_bytes()])
    }

    /// A group belongs to one host (RFC 9875 §2.1).
    pub(super) fn group_tag(&self, group: &str) -> Tag {
        Tag::derive("group", &[self.host.as_bytes(), group.as_bytes()])
    }

    /// Where a `Location` or `Content-Location` leads, if on the same host (RFC 9111 §4.4).
    pub(super) fn resolve(&self, reference: &HeaderValue) -> Option<Self> {
        let base = format!("http://{}{}", self.host, self.target.split('?').next()?);
        let reference = UriReferenceStr::new(reference.to_str().ok()?).ok()?;
        let uri: Uri = reference
            .resolve_against(UriAbsoluteStr::new(&base).ok()?)
            .to_string()
            .replace("http:///", "/")
            .parse()
            .ok()?;
        let address = Self::new(uri.authority().map_or("", |authority| authority.as_str()), &uri);
        (address.host == self.host).then_some(address)
    }
}

/// The tag that the entries of this URL have. Without a host, those on every host.
pub(crate) fn uri_tag(uri: &Uri) -> Tag {
    match uri.authority() {
        Some(authority) => Address::new(authority.as_str(), uri).tag(),
        None => Address::new("", uri).tag_on_any_host(),
    }
}

impl Cache {
    /// Purges every variant of one URL, for every user. A URI without a host purges that path and
    /// query on every host.
    ///
    /// A successful `POST`, `PUT`, `PATCH` or `DELETE` through the layer does this for its own URL.
    pub fn invalidate_uri(&self, uri: &Uri) -> Invalidate {
        self.purge(vec![uri_tag(uri)], PurgeKind::Hard)
    }
}
