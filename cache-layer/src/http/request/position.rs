//! Positions in the purge log and in a database's log, as a client carries them in a header or a cookie.

use http::header::COOKIE;
use http::{HeaderMap, HeaderName, HeaderValue};

use super::flags::cookies;
use crate::backend::Position;

pub(crate) static HEADER: HeaderName = HeaderName::from_static("cache-position");

/// Each is of one length, so that the later of two in the same log also sorts later. A cookie may hold
/// no comma, so dots lie between them.
pub(crate) fn text(positions: &[Position]) -> String {
    let text = |it: &Position| format!("{:016x}{:016x}", it.epoch, it.number);
    Vec::from_iter(positions.iter().map(text)).join(".")
}

fn parse(text: &[u8]) -> Option<Position> {
    let text = str::from_utf8(text.trim_ascii()).ok().filter(|text| text.len() == 32)?;
    let both = u128::from_str_radix(text, 16).ok()?;
    Some(Position { epoch: (both >> 64) as u64, number: both as u64 })
}

/// Those that the request carries. What is not a position is ignored.
pub(crate) fn carried<'a>(
    headers: &'a HeaderMap,
    cookie: Option<&'a str>,
) -> impl Iterator<Item = Position> {
    let lines = headers.get_all(&HEADER).into_iter();
    let listed = lines.flat_map(|line| line.as_bytes().split(|&byte| byte == b','));
    let pairs = cookie.into_iter().flat_map(|name| cookies(headers, name));
    listed
        .chain(pairs.filter_map(|pair| pair.splitn(2, |&byte| byte == b'=').nth(1)))
        .flat_map(|text| text.split(|&byte| byte == b'.'))
        .filter_map(parse)
}

/// Leaves the other cookies as they were, and no `Cookie` header if there are none.
pub(crate) fn remove_cookie(headers: &mut HeaderMap, name: &str) {
    if cookies(headers, name).next().is_none() {
        return;
    }
    let is_other = |pair: &&[u8]| {
        let own_name = pair.split(|&byte| byte == b'=').next().unwrap_or_default();
        !pair.is_empty() && own_name.trim_ascii() != name.as_bytes()
    };
    let without = |line: &HeaderValue| {
        let pairs = line.as_bytes().split(|&byte| byte == b';').map(<[u8]>::trim_ascii);
        let others = Vec::from_iter(pairs.filter(is_other)).join(&b"; "[..]);
        let mut value = HeaderValue::from_bytes(&others).ok().filter(|it| !it.is_empty())?;
        value.set_sensitive(line.is_sensitive());
        Some(value)
    };
    let lines: Vec<_> = headers.get_all(COOKIE).into_iter().filter_map(without).collect();
    headers.remove(COOKIE);
    for line in lines {
        headers.append(COOKIE, line);
    }
}
