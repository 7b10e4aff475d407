//! Building the answers, each with its `Cache-Status` (RFC 9211).

use std::fmt::Write;

use http::header::{self, HeaderName};
use http::request::Parts;
use http::{HeaderMap, HeaderValue, Method, Response, StatusCode};

use super::ResponseBody;
use super::rules::conditions::{Selection, select};
use super::stored::{HIT, Stored};
use crate::model::{Entry, Failure, Millis, Outcome, SECOND};

pub(super) type Answer = Response<ResponseBody>;

/// How a request was handled, for `Cache-Status`.
#[derive(Clone, Copy)]
pub(super) struct Status {
    pub(super) outcome: Outcome,
    /// Why it went towards the origin, if it did.
    pub(super) forwarded: Option<&'static str>,
    /// The origin's status, where the client gets another.
    pub(super) origin_status: Option<u16>,
    pub(super) stored: bool,
}

impl Status {
    #[inline]
    pub(super) fn of(outcome: Outcome, forwarded: Option<&'static str>) -> Self {
        Self { outcome, forwarded, origin_status: None, stored: false }
    }

    /// This cache's member, after `earlier` ones. `left` is the entry's time to expiry.
    fn header(self, earlier: &[u8], left: Option<Millis>) -> HeaderValue {
        let mut text = String::with_capacity(96);
        text.push_str("cache-layer");
        match self.forwarded {
            Some(why) => text.extend(["; fwd=", why]),
            None if left.is_some() => text.push_str("; hit"),
            None => {}
        }
        if let Some(status) = self.origin_status {
            let _ = write!(text, "; fwd-status={status}");
        }
        match self.outcome {
            Outcome::Coalesced => text.push_str("; collapsed"),
            _ if self.stored => text.push_str("; stored"),
            _ => {}
        }
        if let Some(left) = left {
            let _ = write!(text, "; ttl={}", left.div_euclid(SECOND));
        }
        if !matches!(self.outcome, Outcome::Loaded | Outcome::Coalesced | Outcome::Method) {
            text.extend(["; detail=", self.outcome.reason()]);
        }
        [earlier, text.as_bytes()]
            .concat()
            .try_into()
            .unwrap_or(HeaderValue::from_static("cache-layer"))
    }

    /// Adds the header after any that caches nearer the origin added.
    pub(super) fn mark(self, mut answer: Answer) -> Answer {
        let _ = answer.headers_mut().try_append(header::CACHE_STATUS, self.header(b"", None));
        answer
    }
}

/// A plain hit. Its `Cache-Status` has no `ttl`, so that it can be built beforehand.
#[inline]
pub(super) fn hit(stored: &Stored, age: Millis) -> Answer {
    let mut answer = Response::new(ResponseBody::full(stored.body.clone()));
    *answer.status_mut() = stored.status;
    *answer.headers_mut() = stored.headers.clone();
    if let Some(value) = answer.headers_mut().values_mut().next() {
        *value = age_value(age / SECOND);
    }
    answer
}

/// Any other answer from an entry.
pub(super) fn from_entry(entry: &Entry, stored: &Stored, now: Millis, status: Status) -> Answer {
    let mut answer = hit(stored, entry.age(now));
    let headers = answer.headers_mut();
    if let Some(value) = headers.values_mut().nth(1) {
        let earlier = value.as_bytes().strip_suffix(HIT.as_bytes()).unwrap_or_default();
        *value = status.header(earlier, Some(entry.left(now)));
    }
    if status.outcome == Outcome::Loaded && entry.age(now) < SECOND {
        headers.remove(header::AGE);
    }
    answer
}

/// Ages under 10,000 s are slices of one static string, so they need no allocation.
#[inline]
fn age_value(seconds: Millis) -> HeaderValue {
    static DIGITS: [u8; 40_000] = {
        let (mut digits, mut index) = ([0; 40_000], 0);
        while index < digits.len() {
            digits[index] = b'0' + (index / 4 / [1000, 100, 10, 1][index % 4] % 10) as u8;
            index += 1;
        }
        digits
    };
    static AGES: &str = match str::from_utf8(&DIGITS) {
        Ok(ages) => ages,
        Err(_) => "",
    };
    let (end, width) =
        (4 * seconds as usize + 4, seconds.checked_ilog10().unwrap_or(0) as usize + 1);
    AGES.get(end - width..end).map_or_else(|| seconds.into(), HeaderValue::from_static)
}

/// Applies the method, conditions and range that a load leaves off.
pub(super) fn tailor(mut answer: Answer, request: &Parts) -> Answer {
    let is_get = request.method == Method::GET;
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
        Selection::Whole => (answer.status(), Default::default()),
        Selection::Part(range) => {
            describe(format!("{}-{}", range.start, range.end - 1), range.len());
            (StatusCode::PARTIAL_CONTENT, full.slice(range))
        }
        Selection::Unsatisfiable => {
            describe("*".into(), 0);
            // Its lifetime is the whole response's, and a cache further on must not keep this instead.
            remove(headers, [header::CACHE_CONTROL, header::EXPIRES, header::CONTENT_ENCODING]);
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

fn remove<const N: usize>(headers: &mut HeaderMap, names: [HeaderName; N]) {
    for name in names {
        headers.remove(name);
    }
}

pub(super) fn bare(status: StatusCode) -> Answer {
    let mut answer = Answer::default();
    *answer.status_mut() = status;
    answer
}

/// What a client gets of a load that failed. `cooldown` is the breaker's.
pub(super) fn from_failure(failure: &Failure, cooldown: Millis) -> Answer {
    let code = match failure {
        Failure::Origin { detail: Some(detail), .. }
            if let Some(stored) = detail.downcast_ref::<Stored>() =>
        {
            let mut answer = Response::new(ResponseBody::full(stored.body.clone()));
            (*answer.status_mut(), *answer.headers_mut()) = (stored.status, stored.original());
            return answer;
        }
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
