//! The headers by which a request names its read, and a response its load.

use http::HeaderMap;

pub(super) const READ: &str = "x-request-id";
pub(super) const LOAD: &str = "x-load";

pub(super) fn number<T: std::str::FromStr>(headers: &HeaderMap, name: &str) -> Option<T> {
    headers.get(name)?.to_str().ok()?.parse().ok()
}
