//! Request headers that may name a user, for all that the cache knows.

use std::hash::BuildHasher;

use http::header::{self, CACHE_STATUS};
use http::{HeaderMap, HeaderName, HeaderValue};

pub(crate) use super::harmless::{is_harmless, names_a_site};
use crate::Cache;
use crate::core::{KeyBuf, Outcome, VaryNames};
use crate::http::rules::{fields, vary};
use crate::policy::{Credentials, Keying};

/// Clients choose the names, so each route warns of only so many.
const WARNINGS: u64 = 8;

/// Adds the site that a proxy says was asked for.
#[cold]
pub(super) fn write_site(key: &mut KeyBuf, headers: &HeaderMap) {
    let pairs = headers.get_all(header::FORWARDED).into_iter();
    let hosts = (pairs.flat_map(|line| fields::split(line.as_bytes(), b",;")))
        .filter_map(|pair| pair.split_at_checked(5))
        .filter_map(|(name, host)| name.eq_ignore_ascii_case(b"host=").then_some(host));
    let own = headers.get(header::HOST).map(HeaderValue::as_bytes);
    let hosts = hosts.chain(fields::members(headers, "x-forwarded-host"));
    let others = hosts.filter(|&host| Some(host) != own);
    for part in others.chain(fields::members(headers, "x-forwarded-prefix")) {
        key.field(b":site");
        key.field(part);
    }
}

/// The names that are neither harmless, nor keyed, nor acted on by the cache.
#[cold]
pub(super) fn find(
    headers: &HeaderMap,
    keying: &Keying,
    credentials: &Credentials,
) -> Vec<HeaderName> {
    let is_known = |name: &HeaderName| {
        matches!(
            *name,
            header::HOST
                | header::CACHE_CONTROL
                | header::PRAGMA
                | header::IF_NONE_MATCH
                | header::IF_MODIFIED_SINCE
                | header::RANGE
                | header::UPGRADE
        ) || is_harmless(name)
            || names_a_site(name.as_str())
            || keying.headers.contains(name)
            || credentials.has_header(name.as_str())
            || credentials.harmless.contains(name)
    };
    headers.keys().filter(|name| !is_known(name)).cloned().collect()
}

/// Adds them to the key.
pub(super) fn write(key: &mut KeyBuf, headers: &HeaderMap, mut unknown: Vec<HeaderName>) {
    unknown.sort_unstable_by(|a, b| a.as_str().cmp(b.as_str()));
    for name in unknown {
        key.field(b":header");
        key.field(name.as_ref());
        vary::write_header(key, headers, name.as_str());
    }
}

/// The first of them that a response does not vary by. Without one, it may be shared.
pub(crate) fn unvaried<'a>(
    unknown: &'a [HeaderName],
    varies: Option<&VaryNames>,
) -> Option<&'a HeaderName> {
    let varies = varies.map_or(&[][..], |names| names);
    unknown.iter().find(|name| !varies.iter().any(|it| **it == *name.as_str()))
}

/// Names the header in `Cache-Status` and in the log, if it kept this response from being shared.
pub(crate) fn explain(
    cache: &Cache,
    route: &str,
    unknown: &[HeaderName],
    response: &mut HeaderMap,
) {
    let Some(name) = unvaried(unknown, vary::vary_names(response).as_ref()).or(unknown.first())
    else {
        return;
    };
    let header::Entry::Occupied(mut lines) = response.entry(CACHE_STATUS) else { return };
    let is_the_reason =
        |it: &&mut HeaderValue| it.as_bytes().ends_with(Outcome::UnknownHeader.reason().as_bytes());
    let Some(status) = lines.iter_mut().next_back().filter(is_the_reason) else { return };
    // A name is a token, so it holds neither a quote nor a comma.
    if let Ok(longer) =
        [status.as_bytes(), b"; header=\"", name.as_ref(), b"\""].concat().try_into()
    {
        *status = longer;
    }
    let bucket = foldhash::fast::FixedState::default().hash_one(name.as_str()) % WARNINGS;
    if cache.seen().insert(("unknown header", route, bucket)) {
        tracing::warn!(
            route,
            "requests with the header `{name}` are not cached, since it may name a user: add \
             `.public()` or `.per_user(f)` to the policy, key the header with `.key_header(name)`, or \
             tell the cache's builder that it is a `.harmless_header(name)`"
        );
    }
}
