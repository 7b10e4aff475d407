//! The header rules of RFC 9110, 9111 and their kin, as pure functions.

pub(super) mod conditions;
pub(super) mod directives;
pub(super) mod fields;
mod freshness;
pub(super) mod groups;
pub(super) mod json;
pub(super) mod privacy;
pub(super) mod rpc;
pub(super) mod vary;
pub(super) mod verdict;

/// Headers from lines of `name: value`, for table tests.
#[cfg(test)]
fn headers(lines: &str) -> http::HeaderMap {
    let mut headers = http::HeaderMap::new();
    for (name, value) in lines.lines().filter_map(|line| line.split_once(':')) {
        headers.append(name.parse::<http::HeaderName>().unwrap(), value.trim().parse().unwrap());
    }
    headers
}
