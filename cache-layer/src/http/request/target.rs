//! A request's URL: as the client sent it, and as a policy tidies it.

use http::Uri;
use http::header::HOST;
use http::request::Parts;
use http::uri::PathAndQuery;

use crate::policy::Keying;

/// The URI before any `Router::nest` took its prefix off.
#[inline(always)]
pub(crate) fn original(request: &Parts) -> &Uri {
    #[cfg(feature = "axum")]
    if let Some(axum::extract::OriginalUri(uri)) = request.extensions.get() {
        return uri;
    }
    &request.uri
}

#[inline]
pub(crate) fn path_and_query(uri: &Uri) -> &str {
    uri.path_and_query().map_or("/", PathAndQuery::as_str)
}

/// Sorts and thins the query, and drops the host, as the policy says. The handler sees the result too,
/// so nothing that the key leaves out can shape the response.
pub(crate) fn tidy(request: &mut Parts, keying: &Keying) {
    let tidy_uri = |uri: &mut Uri| {
        if keying.sort_query || !keying.ignored_query.is_empty() {
            tidy_query(uri, keying);
        }
        if keying.ignore_host && uri.authority().is_some() {
            *uri = uri.path_and_query().cloned().map(Uri::from).unwrap_or_default();
        }
    };
    #[cfg(feature = "axum")]
    if let Some(axum::extract::OriginalUri(uri)) = request.extensions.get_mut() {
        tidy_uri(uri);
    }
    tidy_uri(&mut request.uri);
    if keying.ignore_host {
        for name in [HOST.as_str(), "forwarded", "x-forwarded-host"] {
            request.headers.remove(name);
        }
    }
}

fn name(parameter: &str) -> &str {
    parameter.split_once('=').map_or(parameter, |(name, _)| name)
}

fn tidy_query(uri: &mut Uri, keying: &Keying) {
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
