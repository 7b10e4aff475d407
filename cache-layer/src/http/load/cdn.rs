//! What a CDN in front is told: an entry's tags, and which answers it must not keep.

use std::collections::BTreeSet;

use http::request::Parts;
use http::{HeaderMap, HeaderName, HeaderValue, Method, header};

use crate::cache::Seen;
use crate::core::{Entry, Tag};
use crate::engine::Engine;
use crate::guard::ActiveCall;
use crate::http::response::respond::{self, Answer};
use crate::http::rules::{groups, privacy};
use crate::policy::{Spec, TagHeader};

/// By default, Varnish fails a response that has a header line of 8 KiB.
const MAX_HEADER: usize = 8000;

/// Fastly ignores a longer key, and all that follow it.
const MAX_NAME: usize = 1024;

/// The headers that list the tags of the response being loaded, if its policy sends any. `None` if a
/// CDN must not keep it.
pub(super) fn tag_fields(
    spec: &Spec,
    seen: &Seen,
    headers: &HeaderMap,
    tags: &[Tag],
    names: &[&str],
) -> Option<Vec<(HeaderName, HeaderValue)>> {
    if !spec.sends_tags() {
        return Some(Vec::new());
    }
    let mut tags = BTreeSet::from_iter(tags.iter().copied().chain([Tag::ALL]));
    if let Some(load) = ActiveCall::current_load() {
        let dependencies = load.dependencies();
        // Other nodes would take it for fresh.
        if dependencies.is_outdated {
            return None;
        }
        tags.extend(dependencies.with_tags(&[]));
    }
    let (keys, groups) = (tags.into_iter().map(Tag::cdn_key), groups::of_response(headers));
    let keys = Vec::from_iter(keys);
    let names = BTreeSet::from_iter(names.iter().copied().chain(groups.iter().map(|it| &**it)));

    let field = |header: &TagHeader| {
        let is_legal = |name: &&str| {
            (1..=MAX_NAME).contains(&name.len())
                && name.bytes().all(|byte| byte.is_ascii_graphic())
                && !name.contains(header.separator())
        };
        let members = names.iter().copied().filter(is_legal).chain(keys.iter().map(|it| &**it));
        let value = Vec::from_iter(members).join(header.separator());
        if value.len() > MAX_HEADER {
            warn_of_length(seen, keys.len());
            return None;
        }
        Some((header.name(), value.try_into().ok()?))
    };
    spec.keying.tag_headers.iter().map(field).collect()
}

fn warn_of_length(seen: &Seen, tags: usize) {
    if seen.insert("too many tags for a CDN") {
        tracing::warn!(
            tags,
            "a response's tags do not fit a header of {MAX_HEADER} bytes, so it goes out `private` and \
             a CDN does not keep it: give it fewer, or its policy `.bubbling(false)`"
        );
    }
}

/// Applies the request's method, conditions and range to an entry's answer, and keeps it from a CDN
/// unless the entry is fresh. The CDN may already have been told of the purge that outdated it, and
/// would keep it for a whole lifetime.
#[inline]
pub(crate) fn tailor(
    engine: &Engine,
    spec: &Spec,
    entry: &Entry,
    mut answer: Answer,
    selective: Option<&Parts>,
) -> Answer {
    let is_fresh =
        || engine.purge_log.clears(entry) && !entry.is_due() && entry.left(engine.clock.now()) > 0;
    if !spec.sends_tags() || is_fresh() {
        return match selective {
            Some(request) => respond::tailor(answer, request),
            None => answer,
        };
    }
    let headers = answer.headers_mut();
    headers.insert(header::CACHE_CONTROL, const { HeaderValue::from_static("max-age=0") });
    privacy::make_private(headers, &spec.targeted_fields);
    // It is sent whole, since a 304 would renew the CDN's own copy whatever its headers say.
    match selective {
        Some(request) if request.method == Method::HEAD => {
            answer.map(crate::ResponseBody::withheld)
        }
        _ => answer,
    }
}
