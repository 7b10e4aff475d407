//! Holding a stored value to the policy of whoever reads it, which need not be the one that stored it.

use crate::cache::Seen;
use crate::core::{Entry, Lifetimes, Millis, Tag};
use crate::policy::{Audience, Spec, Template};

/// Whether the policy keeps callers apart by something that only a request has.
pub(super) fn keys_by_request(spec: &Spec) -> bool {
    matches!(spec.keying.audience, Audience::PerUser { .. } | Audience::Client)
        || !spec.keying.has_no_extras()
}

/// Whether a value cannot be stored under the policy, for that reason or for a tag's sake.
pub(super) fn needs_request(spec: &Spec) -> bool {
    keys_by_request(spec) || spec.templates.iter().any(|it| it.required().next().is_some())
}

/// The policy's tags for a value.
pub(super) fn tag_names(spec: &Spec) -> impl Iterator<Item = String> {
    let filled = spec.templates.iter().filter_map(|template| template.render_with(|_| Some("")));
    spec.tags.iter().map(|tag| tag.to_string()).chain(filled)
}

/// Whether the purges of the policy's tags would reach the entry.
pub(super) fn has_tags(entry: &Entry, spec: &Spec) -> bool {
    tag_names(spec).all(|tag| entry.tags.contains(&Tag::named(&tag)))
}

/// The entry's lifetimes had this policy stored it, or `None` if it is of no use to the policy.
#[cold]
pub(super) fn life_under(entry: &Entry, spec: &Spec) -> Option<Lifetimes> {
    let (mut life, has) = (entry.life, |tag| entry.tags.contains(&tag));
    life.keep_within(
        spec.allowed_life(has(Tag::OWN_TTL).then_some(life.fresh), has(Tag::NOT_FOUND)),
    );
    (!needs_request(spec) && has_tags(entry, spec)).then_some(life)
}

/// Whether the policy lets the entry stand in for a load that failed.
pub(super) fn may_fall_back(entry: &Entry, spec: &Spec, now: Millis) -> bool {
    life_under(entry, spec).is_some_and(|life| now - entry.loaded_at < life.total())
}

/// Logs, once for each route, the settings that were meant for a response.
pub(super) fn warn_of_request_settings(seen: &Seen, route: &str, spec: &Spec) {
    let warn = |tag: Option<&str>, fault: &str| {
        if seen.insert((route, fault)) {
            tracing::warn!(route, tag, "a value has no request, so {fault}");
        }
    };
    if keys_by_request(spec) {
        warn(
            None,
            "under `per_user`, `key_by`, `key_header`, `key_cookie` or `client_cache` it is not \
             cached: put what they stand for in its key instead",
        );
    }
    if let Some(template) = spec.templates.iter().find(|it| it.required().next().is_some()) {
        warn(
            Some(template.text()),
            "its tag's template cannot be filled and it is not cached: use `.tag(format!(..))`",
        );
    }
    if let Some(template) = spec.tags.iter().find_map(|tag| Template::within(tag)) {
        warn(
            Some(template.text()),
            "the braces in its tag are plain text: to fill them, use `.tag(format!(..))`",
        );
    }
}
