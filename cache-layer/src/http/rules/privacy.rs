//! Keeping a response out of the shared caches further on.

use http::header::CACHE_CONTROL;
use http::{HeaderMap, HeaderName, HeaderValue};

use super::directives::made_private;

/// What a field must say to stop its cache from storing, if it stands in for `Cache-Control`. Any name
/// in the convention of RFC 9213 does, and so do the policy's own `targeted` ones.
pub(crate) fn refusal(name: &HeaderName, targeted: &[HeaderName]) -> Option<&'static str> {
    match name.as_str() {
        "surrogate-control" | "edge-control" => Some("no-store"),
        "x-accel-expires" => Some("0"),
        text => (text.ends_with("-cache-control") || targeted.contains(name)).then_some("private"),
    }
}

/// The fields that make a response with these headers private.
pub(crate) fn fields(
    headers: &HeaderMap,
    targeted: &[HeaderName],
) -> Vec<(HeaderName, HeaderValue)> {
    let refuse = |name: &HeaderName| {
        Some((name.clone(), HeaderValue::from_static(refusal(name, targeted)?)))
    };
    let others = headers.keys().filter(|&name| name != CACHE_CONTROL).filter_map(refuse);
    [(CACHE_CONTROL, made_private(headers))].into_iter().chain(others).collect()
}

pub(crate) fn make_private(headers: &mut HeaderMap, targeted: &[HeaderName]) {
    for (name, value) in fields(headers, targeted) {
        let _ = headers.try_insert(name, value);
    }
}
