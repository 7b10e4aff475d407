//! Reading header fields, and which of them are stored (RFC 9111 §3.1) or updated (§3.2).

use std::time::SystemTime;

use http::header::{self, AsHeaderName};
use http::{HeaderMap, HeaderName};

/// The members of a list, across its lines, trimmed and without empty ones (RFC 9110 §5.6.1).
pub(crate) fn members(headers: &HeaderMap, name: impl AsHeaderName) -> impl Iterator<Item = &[u8]> {
    let lines = headers.get_all(name).into_iter();
    lines.flat_map(|line| split(line.as_bytes(), b",")).filter(|member| !member.is_empty())
}

/// Splits at `separators` outside quoted strings, and trims each piece.
pub(crate) fn split<'a>(text: &'a [u8], separators: &'a [u8]) -> impl Iterator<Item = &'a [u8]> {
    let (mut quoted, mut escaped) = (false, false);
    let is_separator = move |byte: &u8| {
        let literal = std::mem::take(&mut escaped);
        escaped = quoted && !literal && *byte == b'\\';
        quoted ^= !literal && *byte == b'"';
        !quoted && separators.contains(byte)
    };
    text.split(is_separator).map(<[u8]>::trim_ascii)
}

/// A field's lines as one value (RFC 9110 §5.3).
pub(crate) fn combined(headers: &HeaderMap, name: impl AsHeaderName) -> Option<Vec<u8>> {
    let mut lines = headers.get_all(name).into_iter().map(|line| line.as_bytes());
    let first = lines.next()?.to_vec();
    Some(lines.fold(first, |mut value, line| {
        value.extend(b", ".iter().chain(line));
        value
    }))
}

/// A field that holds one date. Given twice, it is as invalid as one that does not parse.
pub(crate) fn date(headers: &HeaderMap, name: HeaderName) -> Option<SystemTime> {
    let mut lines = headers.get_all(name).iter();
    let line = lines.next().filter(|_| lines.next().is_none())?;
    // RFC 9111 §4.2 has a cache ignore the case, which the date's own grammar does not.
    let mut text = line.to_str().ok()?.to_ascii_lowercase().replace("gmt", "GMT");
    let mut starts_word = true;
    text = String::from_iter(text.chars().map(|letter| {
        let is_first = std::mem::replace(&mut starts_word, !letter.is_ascii_alphabetic());
        if is_first { letter.to_ascii_uppercase() } else { letter }
    }));
    httpdate::parse_http_date(&text).ok()
}

/// Digits and nothing else, saturating.
pub(crate) fn number(text: &[u8]) -> Option<u64> {
    let digit = |sum: u64, byte: &u8| {
        Some(sum.saturating_mul(10).saturating_add(char::from(*byte).to_digit(10)?.into()))
    };
    text.iter().try_fold(0, digit).filter(|_| !text.is_empty())
}

/// Removes the fields that describe one connection or one proxy, not the response.
pub(crate) fn remove_unstorable(headers: &mut HeaderMap) {
    let is_for_one_hop = |name: &HeaderName| {
        matches!(
            name.as_str(),
            "connection"
                | "keep-alive"
                | "proxy-connection"
                | "te"
                | "transfer-encoding"
                | "upgrade"
                | "proxy-authenticate"
                | "proxy-authentication-info"
                | "proxy-authorization"
        )
    };
    if !headers.keys().any(is_for_one_hop) {
        return;
    }
    let is_unstorable = |name: &&HeaderName| {
        let mut listed = members(headers, header::CONNECTION);
        is_for_one_hop(name) || listed.any(|listed| listed.eq_ignore_ascii_case(name.as_ref()))
    };
    for name in headers.keys().filter(is_unstorable).cloned().collect::<Vec<_>>() {
        headers.remove(name);
    }
}

/// The stored fields as a 304 updates them. Those that describe the stored bytes stay as they are.
pub(crate) fn updated(mut stored: HeaderMap, mut news: HeaderMap) -> HeaderMap {
    for name in
        ["content-length", "content-encoding", "content-range", "content-md5", "content-digest"]
    {
        news.remove(name);
    }
    if stored.contains_key(header::ETAG) {
        news.remove(header::ETAG);
    }
    // The old date would make the new response look old.
    stored.remove(header::DATE);
    stored.extend(news);
    stored
}

#[cfg(test)]
mod tests {
    use super::super::headers;
    use super::*;

    #[test]
    fn rfc_9110_5_6_lists_respect_quotes() {
        let headers = headers("a: x , \"y,\\\",\" ,, \\\"z,\"\na: \"\\\\\", w");
        let members: Vec<_> = members(&headers, "a").map(String::from_utf8_lossy).collect();
        assert_eq!(members, ["x", r#""y,\",""#, r#"\"z,""#, r#""\\""#, "w"]);
    }

    #[test]
    fn rfc_9111_4_2_a_date_is_read_in_any_case_but_in_no_other_zone() {
        let read = |text: &str| date(&headers(&format!("date: {text}")), header::DATE);
        let expected = Some(SystemTime::UNIX_EPOCH + std::time::Duration::from_secs(100));
        for text in [
            "THU, 01 jAN 1970 00:01:40 gmt",
            "thursday, 01-JAN-70 00:01:40 GMT",
            "thu jan  1 00:01:40 1970",
        ] {
            assert_eq!(read(text), expected, "{text}");
        }
        assert_eq!(read("Thu, 01 Jan 1970 00:01:40 UTC"), None);
    }

    #[test]
    fn numbers_are_strict_and_saturate() {
        let numbers = ["007", "", "-1", "1.5", "+1", "99999999999999999999999"]
            .map(|text| number(text.as_bytes()));
        assert_eq!(numbers, [Some(7), None, None, None, None, Some(u64::MAX)]);
    }

    #[test]
    fn rfc_9111_3_1_connection_fields_are_not_stored() {
        let mut fields =
            headers("connection: X-A, b\nx-a: 1\nkeep-alive: 5\nproxy-authenticate: x\nx-c: 2");
        remove_unstorable(&mut fields);
        assert_eq!(fields, headers("x-c: 2"));
    }

    #[test]
    fn rfc_9111_3_2_a_304_updates_all_but_what_the_body_depends_on() {
        let stored = headers("etag: \"a\"\ncontent-length: 3\ndate: old\nx-a: 1\nx-a: 2\nx-b: 1");
        let news = headers("etag: \"b\"\ncontent-length: 0\ncontent-encoding: br\nx-a: 3");
        assert_eq!(
            updated(stored, news),
            headers("etag: \"a\"\ncontent-length: 3\nx-a: 3\nx-b: 1")
        );
    }
}
