//! Whether a response may be shared and stored, and for how long (RFC 9111 §3).

use std::time::SystemTime;

use http::header::{CONTENT_TYPE, ETAG, LAST_MODIFIED, SET_COOKIE};
use http::{HeaderMap, StatusCode};

use super::directives::Directives;
use super::freshness::Freshness;
use super::vary;
use crate::core::{Failure, Lifetimes, Millis, Outcome};
use crate::engine::{LoadResult, Marker};
use crate::policy::{Audience, Spec};

/// One response, and what matters of how it came about.
pub(crate) struct Exchange<'a> {
    pub(crate) status: StatusCode,
    pub(crate) headers: &'a HeaderMap,
    /// The lifetime that the handler gave it.
    pub(crate) ttl: Option<Millis>,
    pub(crate) declined: bool,
    /// The origin saw a credential, other than a cookie, that is not in the key.
    pub(crate) authorized: bool,
    /// The origin saw a header that may name a user, and the response does not vary by it.
    pub(crate) with_unknown_header: bool,
    /// The origin saw cookies that are not in the key.
    pub(crate) with_cookies: bool,
    /// Storing it could displace a response that may still be served, and is no rejection.
    pub(crate) displaces: bool,
    pub(crate) delay: Millis,
    pub(crate) now: SystemTime,
}

pub(crate) fn is_failure(status: StatusCode) -> bool {
    status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS
}

/// Whether the status may be about the request, such as one of its headers, and not the resource.
pub(crate) fn is_rejection(status: StatusCode) -> bool {
    status.is_client_error() && !matches!(status, StatusCode::NOT_FOUND | StatusCode::GONE)
}

pub(crate) fn judge(exchange: &Exchange<'_>, spec: &Spec) -> LoadResult<Lifetimes> {
    let directives = directives(exchange, spec);
    let life = match (objection(exchange, &directives, spec), exchange.ttl, spec.ttl) {
        (Some(why), ..) => Err(why),
        (None, Some(ttl), _) => Ok(spec.lifetimes(ttl)),
        (None, None, Some(ttl)) => match exchange.status.as_u16() {
            200 | 203 | 204 | 301 | 308 => Ok(spec.lifetimes(ttl)),
            404 | 410 => Ok(spec.negative_lifetimes()),
            _ => Err(Outcome::Status),
        },
        (None, None, None) => from_headers(exchange, &directives, spec),
    };
    // §3.5.
    let invited = directives.public || directives.must_revalidate || directives.s_maxage.is_some();
    let personal = (exchange.authorized && !invited) || exchange.with_unknown_header;
    let rejected = is_rejection(exchange.status);
    // An error is stored only for a lifetime of its own, and a rejection only where nothing is lost.
    let lasts = !personal && life.is_ok_and(|life| life.fresh > 0);
    let is_kept = lasts && !(rejected && exchange.displaces);
    if is_failure(exchange.status) && !is_kept {
        return LoadResult::Failed(Failure::Origin {
            code: exchange.status.as_u16(),
            detail: None,
        });
    }
    // What such a request got says nothing of what others would.
    let for_its_kind = match exchange.with_unknown_header {
        true => Some(Outcome::UnknownHeader),
        false => exchange.authorized.then_some(Outcome::Authorized),
    };
    match life {
        _ if rejected && !is_kept => {
            LoadResult::Unshareable(life.err().unwrap_or(Outcome::Status), Marker::None)
        }
        Ok(_) if personal && let Some(why) = for_its_kind => {
            LoadResult::Unshareable(why, Marker::Partial(why))
        }
        Ok(life) => LoadResult::Entry(life),
        Err(why) => {
            LoadResult::Unshareable(why, for_its_kind.map_or(Marker::Shared, Marker::Partial))
        }
    }
}

/// Whether those who waited for a failed load may see more than its status.
pub(crate) fn may_share_failure(exchange: &Exchange<'_>, spec: &Spec) -> bool {
    !exchange.authorized
        && !exchange.with_cookies
        && !exchange.with_unknown_header
        && vary::vary_names(exchange.headers).is_none()
        && objection(exchange, &directives(exchange, spec), spec).is_none()
}

fn directives(exchange: &Exchange<'_>, spec: &Spec) -> Directives {
    let targets = if spec.ttl.is_none() { &*spec.targeted_fields } else { &[] };
    Directives::for_response(exchange.headers, targets)
}

/// What forbids sharing under every policy.
fn objection(exchange: &Exchange<'_>, directives: &Directives, spec: &Spec) -> Option<Outcome> {
    let Exchange { status, headers, .. } = *exchange;
    let is_stream = headers.get(CONTENT_TYPE).is_some_and(|value| {
        value
            .as_bytes()
            .get(..17)
            .is_some_and(|kind| kind.eq_ignore_ascii_case(b"text/event-stream"))
    });
    // §5.2.2.3: `must-understand` sets `no-store` aside for a status that the cache knows.
    let no_store = match directives.must_understand && spec.ttl.is_none() {
        true => status.canonical_reason().is_none(),
        false => directives.no_store,
    };
    let objections = [
        (headers.contains_key(SET_COOKIE), Outcome::SetCookie),
        (directives.private && !matches!(spec.keying.audience, Audience::Client), Outcome::Private),
        (no_store, Outcome::NoStore),
        (vary::is_unmatchable(headers), Outcome::VaryStar),
        (exchange.declined, Outcome::Declined),
        (is_stream, Outcome::Stream),
        (matches!(status.as_u16(), ..200 | 206 | 304), Outcome::Status),
    ];
    objections.into_iter().find_map(|(holds, why)| holds.then_some(why))
}

fn from_headers(
    exchange: &Exchange<'_>,
    directives: &Directives,
    spec: &Spec,
) -> Result<Lifetimes, Outcome> {
    let Exchange { status, headers, now, .. } = *exchange;
    let shared = !matches!(spec.keying.audience, Audience::Client);
    let freshness = Freshness { headers, directives, shared, now };
    // RFC 9110 §15.1. A page that says nothing about caching may well depend on the cookies.
    let by_default =
        matches!(status.as_u16(), 200 | 203 | 204 | 300 | 301 | 308 | 404 | 405 | 410 | 414 | 501);
    let may_guess = directives.public || (by_default && !exchange.with_cookies);
    let lifetime = freshness.explicit().or_else(|| may_guess.then(|| freshness.heuristic()));
    let lifetime = lifetime.ok_or(Outcome::NoLifetime)?;
    // "Never fresh" is how many personal pages are marked. The policy's stale windows do not override
    // that, and with cookies it is not kept at all, or a client's `max-stale` could read it.
    let never_fresh = lifetime == 0 || directives.no_cache;
    let invited = directives.public || directives.while_revalidating.is_some();
    if never_fresh && exchange.with_cookies && !invited {
        return Err(Outcome::NoLifetime);
    }
    let windows = if never_fresh { Lifetimes::default() } else { spec.lifetimes(0) };
    let life = freshness.lifetimes(lifetime, exchange.delay, windows);
    let has_validator = headers.contains_key(ETAG) || headers.contains_key(LAST_MODIFIED);
    let is_of_use = !life.exclusive || has_validator || life.total() > 0;
    if is_of_use { Ok(life) } else { Err(Outcome::NoLifetime) }
}

#[cfg(test)]
mod tests;
