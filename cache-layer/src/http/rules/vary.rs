//! `Vary` (RFC 9111 §4.1), and the few forms to which `Accept-Encoding` is reduced.

use http::header::{ACCEPT_ENCODING, CONTENT_ENCODING, VARY};
use http::{HeaderMap, HeaderName, HeaderValue};

use super::fields;
use crate::core::{KeyBuf, LONGEST_FIELD, VaryNames};

const MAX_DIMENSIONS: usize = 64;

/// Whether no other request can be known to match: `*`, or a list that is malformed or too long.
pub(crate) fn is_unmatchable(response: &HeaderMap) -> bool {
    fields::members(response, VARY).enumerate().any(|(index, name)| {
        // The store reads the names back from a variant's key, where a longer one would be a hash.
        let is_name = name.len() <= LONGEST_FIELD && HeaderName::from_bytes(name).is_ok();
        index >= MAX_DIMENSIONS || name == b"*" || !is_name
    })
}

/// The request headers that pick a variant. An encoded response varies by `Accept-Encoding` even if
/// it forgets to say so.
pub(crate) fn vary_names(response: &HeaderMap) -> Option<VaryNames> {
    let implied = response.contains_key(CONTENT_ENCODING).then_some(&b"accept-encoding"[..]);
    let name = |name| String::from_utf8_lossy(name).to_ascii_lowercase().into();
    let mut names: Vec<Box<str>> =
        fields::members(response, VARY).chain(implied).map(name).collect();
    names.sort();
    names.dedup();
    (!names.is_empty()).then(|| names.into())
}

/// A `Vary` with the response's own names and these.
pub(crate) fn including(
    response: &HeaderMap,
    more: impl Iterator<Item = HeaderName>,
) -> Option<HeaderValue> {
    let mut names = vary_names(response).map_or(Vec::new(), |names| names.to_vec());
    names.extend(more.map(|name| name.as_str().into()));
    names.sort();
    names.dedup();
    names.join(", ").try_into().ok()
}

/// Adds a request header to a key, in a form that equal requests share.
pub(crate) fn write_header(key: &mut KeyBuf, request: &HeaderMap, name: &str) {
    if name == "accept-encoding" {
        return key.optional(accept_encoding(request).map(str::as_bytes));
    }
    let mut lines = request.get_all(name).iter();
    match (lines.next(), lines.next()) {
        (line, None) if name != "accept-language" => key.optional(line.map(|line| line.as_bytes())),
        // Spaces between languages mean nothing. Their order and case may, to the handler.
        (Some(_), _) if name == "accept-language" => {
            key.field(&Vec::from_iter(fields::members(request, name)).join(&b","[..]));
        }
        _ => key.optional(fields::combined(request, name).as_deref()),
    }
}

/// The codings that the request accepts (RFC 9110 §12.5.3), of those that matter. The origin sees this
/// in place of what the client sent, so whatever it picks suits every client with the same form.
pub(crate) fn accept_encoding(request: &HeaderMap) -> Option<&'static str> {
    const FORMS: [[&str; 4]; 3] = [
        ["identity", "br", "zstd", "zstd, br"],
        ["gzip", "br, gzip", "zstd, gzip", "zstd, br, gzip"],
        ["deflate", "br, deflate", "zstd, deflate", "zstd, br, deflate"],
    ];
    const CODINGS: [&[u8]; 5] = [b"gzip", b"deflate", b"br", b"zstd", b"*"];

    let mut lines = request.get_all(ACCEPT_ENCODING).into_iter();
    // Nearly every client sends one of these, and to parse it would take a sixth of a hit.
    match (lines.next()?.as_bytes(), lines.next()) {
        (b"gzip, deflate, br, zstd", None) => return Some("zstd, br, gzip"),
        (b"gzip, deflate, br" | b"br, gzip", None) => return Some("br, gzip"),
        (b"gzip, deflate" | b"gzip", None) => return Some("gzip"),
        _ => {}
    }
    let mut stated = [None; CODINGS.len()];
    for member in fields::members(request, ACCEPT_ENCODING) {
        let mut pieces = member.split(|&byte| byte == b';').map(<[u8]>::trim_ascii);
        let coding = pieces.next().unwrap_or_default();
        let accepted = pieces.all(|weight| matches!(weight, [b'q' | b'Q', b'=', q @ ..] if q.iter().any(|digit| matches!(digit, b'1'..=b'9')) && !q.contains(&b'-')));
        if let Some(index) = CODINGS.iter().position(|known| coding.eq_ignore_ascii_case(known)) {
            stated[index] = Some(accepted && stated[index] != Some(false));
        }
    }
    let [named @ .., any] = stated;
    let [gzip, deflate, br, zstd] = named.map(|accepted| accepted.or(any) == Some(true));
    let classic = if gzip { 1 } else { 2 * usize::from(deflate) };
    Some(FORMS[classic][usize::from(br) + 2 * usize::from(zstd)])
}

#[cfg(test)]
mod tests {
    use super::super::headers;
    use super::*;

    #[test]
    fn rfc_9110_12_5_3_spellings_of_accept_encoding_fall_together() {
        let cases = [
            ("gzip, deflate, br, zstd", "zstd, br, gzip"),
            ("BR;q=0.9 ,gzip; Q=1.0, compress", "br, gzip"),
            ("deflate", "deflate"),
            ("gzip;q=0.000, deflate, zstd", "zstd, deflate"),
            ("*, br;q=0", "zstd, gzip"),
            ("gzip, gzip;q=0, br;q=0, br", "identity"),
            ("gzip;q=-1, br;q=x", "identity"),
            ("*;q=0, br", "br"),
            ("", "identity"),
        ];
        for (value, form) in cases {
            assert_eq!(
                accept_encoding(&headers(&format!("accept-encoding: {value}"))),
                Some(form),
                "{value}"
            );
            assert_eq!(accept_encoding(&headers(&format!("accept-encoding: {form}"))), Some(form));
        }
        for usual in ["gzip, deflate, br, zstd", "gzip, deflate, br", "br, gzip", "gzip, deflate"] {
            let [quick, parsed] = ["", ", x"]
                .map(|more| accept_encoding(&headers(&format!("accept-encoding: {usual}{more}"))));
            assert_eq!(quick, parsed);
        }
        assert_eq!(accept_encoding(&headers("")), None);
    }

    #[test]
    fn rfc_9111_4_1_requests_match_after_normalising() {
        let same = |name: &str, a: &str, b: &str| {
            let [a, b] = [a, b].map(|lines| {
                let mut key = KeyBuf::default();
                write_header(&mut key, &headers(lines), name);
                key.bytes().to_vec()
            });
            a == b
        };
        assert!(same("a", "a: 1, 2", "a: 1\na: 2"));
        assert!(same("accept-language", "accept-language: en , de", "accept-language: en,de"));
        for odd in ["accept-language: d e", "accept-language: DE"] {
            assert!(!same("accept-language", odd, "accept-language: de"));
        }
        assert!(!same("accept-language", "accept-language: en, de", "accept-language: de, en"));
        assert!(!same("a", "a: ", "") && !same("a", "a: x\na: y", "a: X\na: y"));
    }

    #[test]
    fn dimensions_are_sorted_and_bounded() {
        let names = vary_names(&headers("vary: B, a\nvary: b\ncontent-encoding: br")).unwrap();
        assert_eq!(names.join(" "), "a accept-encoding b");
        assert!(vary_names(&headers("vary: ")).is_none());
        let list = |length| headers(&format!("vary: {}", vec!["a"; length].join(",")));
        assert!(
            !is_unmatchable(&list(64))
                && is_unmatchable(&list(65))
                && is_unmatchable(&headers("vary: a b"))
        );
    }
}
