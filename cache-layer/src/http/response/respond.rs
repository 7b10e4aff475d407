//! Building the answers, each with its `Cache-Status` (RFC 9211).

use std::io::{Cursor, Write};

use bytes::Bytes;
use http::header::{self, HeaderName};
use http::request::Parts;
use http::{HeaderMap, HeaderValue, Method, Response, StatusCode};

use super::cached::{CachedResponse, HIT};
use super::text;
use crate::ResponseBody;
use crate::core::{Entry, Failure, Millis, Outcome, SECOND};
use crate::http::rules::conditions::{Selection, select};
use crate::http::rules::privacy;

/// What this cache calls itself in `Cache-Status`.
pub(super) const NAME: &str = "cache-layer";

pub(crate) type Answer = Response<ResponseBody>;

/// How a request was handled, for `Cache-Status`.
#[derive(Clone, Copy)]
pub(crate) struct Status {
    pub(crate) outcome: Outcome,
    /// Why it went towards the origin, if it did.
    pub(crate) forwarded: Option<&'static str>,
    /// The origin's status, where the client gets another.
    pub(crate) origin_status: Option<u16>,
    pub(crate) stored: bool,
}

impl Status {
    #[inline]
    pub(crate) fn of(outcome: Outcome, forwarded: Option<&'static str>) -> Self {
        Self { outcome, forwarded, origin_status: None, stored: false }
    }

    /// This cache's member, after `earlier` ones. `left` is the entry's time to expiry.
    fn header(self, earlier: &[u8], left: Option<Millis>) -> HeaderValue {
        let [mut status, mut ttl] = [itoa::Buffer::new(); 2];
        let is_plain =
            matches!(self.outcome, Outcome::Loaded | Outcome::Coalesced | Outcome::Method);
        let parameters = [
            self.forwarded.map(|why| ["; fwd=", why]).or(left.map(|_| ["; hit", ""])),
            self.origin_status.map(|code| ["; fwd-status=", status.format(code)]),
            (self.outcome == Outcome::Coalesced).then_some(["; collapsed", ""]),
            self.stored.then_some(["; stored", ""]),
            left.map(|left| ["; ttl=", ttl.format(left.div_euclid(SECOND))]),
            (!is_plain).then(|| ["; detail=", self.outcome.reason()]),
        ];
        let mut own = Cursor::new([0; 192]);
        for part in [NAME].iter().chain(parameters.iter().flatten().flatten()) {
            // The longest member has room to spare.
            let _ = own.write(part.as_bytes());
        }
        let own = &own.get_ref()[..own.position() as usize];
        let text = if earlier.is_empty() { own } else { &[earlier, own].concat() };
        HeaderValue::from_bytes(text).unwrap_or(const { HeaderValue::from_static(NAME) })
    }

    /// Adds the header after any that caches nearer the origin added.
    pub(crate) fn mark(self, mut answer: Answer) -> Answer {
        let _ = answer.headers_mut().try_append(header::CACHE_STATUS, self.header(b"", None));
        answer
    }
}

/// A plain hit. Its `Cache-Status` has no `ttl`, so that it can be built beforehand.
#[inline(always)]
pub(crate) fn hit(stored: &CachedResponse, age: Millis) -> Answer {
    let (body, mut head) = (stored.body.clone(), stored.head());
    set_age(&mut head.headers, age / SECOND);
    Response::from_parts(head, ResponseBody::full(body))
}

#[inline(always)]
fn set_age(stored: &mut HeaderMap, seconds: Millis) {
    let age = text::number(seconds as u64);
    // It was put in first, and looking there is cheaper than hashing. `http` promises no order, though.
    match stored.iter_mut().next() {
        Some((name, value)) if name == header::AGE => *value = age,
        _ => drop(stored.insert(header::AGE, age)),
    }
}

/// A stored response with reference counts of its own, for one thread. The body is not copied.
pub(crate) struct OwnCopy {
    head: http::response::Parts,
    body: Bytes,
    seconds: Millis,
}

impl OwnCopy {
    #[cold]
    pub(crate) fn of(stored: &CachedResponse) -> Box<Self> {
        let head = stored.build_head().clone();
        Box::new(Self { head, body: Bytes::from_owner(stored.body.clone()), seconds: 0 })
    }

    #[inline(always)]
    pub(crate) fn hit(&mut self, age: Millis) -> Answer {
        if self.seconds != age / SECOND {
            self.seconds = age / SECOND;
            set_age(&mut self.head.headers, self.seconds);
        }
        Response::from_parts(self.head.clone(), ResponseBody::full(self.body.clone()))
    }
}

/// Any other answer from an entry.
pub(crate) fn from_entry(
    entry: &Entry,
    stored: &CachedResponse,
    now: Millis,
    status: Status,
) -> Answer {
    let mut answer = hit(stored, entry.age(now));
    let headers = answer.headers_mut();
    if status.outcome != Outcome::Hit
        && let Some(value) = headers.get_mut(header::CACHE_STATUS)
    {
        let earlier = value.as_bytes().strip_suffix(HIT.as_bytes()).unwrap_or_default();
        *value = status.header(earlier, Some(entry.left(now)));
    }
    if status.outcome == Outcome::Loaded && entry.age(now) < SECOND {
        headers.remove(header::AGE);
    }
    answer
}

/// The same for the client whose load has just made the entry, from the headers that it was made of.
pub(crate) fn to_starter(
    stored: &CachedResponse,
    headers: HeaderMap,
    left: Millis,
    status: Status,
) -> Answer {
    let mut answer = Response::new(ResponseBody::full(stored.body.clone()));
    (*answer.status_mut(), *answer.headers_mut()) = (stored.status, headers);
    answer.headers_mut().append(header::CACHE_STATUS, status.header(b"", Some(left)));
    answer
}

/// Applies the method, conditions and range that a load leaves off.
pub(crate) fn tailor(mut answer: Answer, request: &Parts) -> Answer {
    let is_get = request.method != Method::HEAD;
    let full = answer.body().as_full().filter(|_| is_get).cloned().unwrap_or_default();
    let selection = match answer.status() {
        StatusCode::OK => select(&request.headers, answer.headers(), full.len()),
        _ => Selection::Whole,
    };
    let headers = answer.headers_mut();
    let mut describe = |range: String, length: usize| {
        headers.extend(
            HeaderValue::try_from(format!("bytes {range}/{}", full.len()))
                .map(|range| (header::CONTENT_RANGE, range)),
        );
        headers.insert(header::CONTENT_LENGTH, length.into());
    };
    let (status, body) = match selection {
        Selection::Whole if is_get => return answer,
        Selection::Whole => return answer.map(ResponseBody::withheld),
        Selection::Part(range) => {
            describe(format!("{}-{}", range.start, range.end - 1), range.len());
            (StatusCode::PARTIAL_CONTENT, full.slice(range))
        }
        Selection::Unsatisfiable => {
            describe("*".into(), 0);
            // Its lifetime is the whole response's, and a cache further on must not keep this instead.
            remove(headers, [header::CACHE_CONTROL, header::EXPIRES, header::CONTENT_ENCODING]);
            let is_targeted = |name: &&HeaderName| privacy::refusal(name, &[]).is_some();
            let targeted = Vec::from_iter(headers.keys().filter(is_targeted).cloned());
            remove(headers, targeted);
            (StatusCode::RANGE_NOT_SATISFIABLE, Default::default())
        }
        Selection::NotModified => {
            remove(
                headers,
                [
                    header::CONTENT_LENGTH,
                    header::CONTENT_TYPE,
                    header::CONTENT_ENCODING,
                    header::CONTENT_LANGUAGE,
                ],
            );
            (StatusCode::NOT_MODIFIED, Default::default())
        }
    };
    *answer.status_mut() = status;
    answer.map(|_| ResponseBody::full(body))
}

fn remove(headers: &mut HeaderMap, names: impl IntoIterator<Item = HeaderName>) {
    for name in names {
        headers.remove(name);
    }
}

pub(crate) fn bare(status: StatusCode) -> Answer {
    let mut answer = Answer::default();
    *answer.status_mut() = status;
    answer
}

/// The origin's own response to a load that failed, if all who waited may have it.
pub(crate) fn shared_failure(failure: &Failure) -> Option<Answer> {
    let Failure::Origin { detail: Some(detail), .. } = failure else { return None };
    let stored = detail.downcast_ref::<CachedResponse>()?;
    let mut answer = Response::new(ResponseBody::full(stored.body.clone()));
    (*answer.status_mut(), *answer.headers_mut()) = (stored.status, stored.original());
    Some(answer)
}

/// What a client gets of any other failure. `cooldown` is the breaker's.
pub(crate) fn from_failure(failure: &Failure, cooldown: Millis) -> Answer {
    let code = match failure {
        Failure::Cycle => return bare(StatusCode::LOOP_DETECTED),
        failure => failure.code(),
    };
    let mut answer = bare(match code {
        Some(Failure::TIMEOUT_CODE) => StatusCode::GATEWAY_TIMEOUT,
        Some(Failure::PANIC_CODE) => StatusCode::INTERNAL_SERVER_ERROR,
        Some(code @ 400..600) => StatusCode::from_u16(code).unwrap_or(StatusCode::BAD_GATEWAY),
        Some(_) => StatusCode::BAD_GATEWAY,
        None => StatusCode::SERVICE_UNAVAILABLE,
    });
    if code.is_none() {
        let wait = if failure.outcome() == Outcome::BreakerOpen { cooldown } else { SECOND };
        answer.headers_mut().insert(header::RETRY_AFTER, ((wait + SECOND - 1) / SECOND).into());
    }
    answer
}
