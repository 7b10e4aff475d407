//! `Cache-Control` (RFC 9111 §5.2, RFC 5861) and the targeted fields that stand in for it (RFC 9213).

use http::header::{CACHE_CONTROL, PRAGMA};
use http::{HeaderMap, HeaderName, HeaderValue};
use sfv::{BareItem, Dictionary, ListEntry, Parser};
use smallvec::SmallVec;

use super::fields;
use crate::core::freshness::Demand;
use crate::core::{FOREVER, Lifetimes, Millis, SECOND};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Directives {
    pub(crate) no_store: bool,
    pub(crate) no_cache: bool,
    pub(crate) private: bool,
    pub(crate) public: bool,
    pub(crate) must_revalidate: bool,
    pub(crate) proxy_revalidate: bool,
    pub(crate) must_understand: bool,
    pub(crate) only_if_cached: bool,
    pub(crate) max_age: Option<Millis>,
    pub(crate) s_maxage: Option<Millis>,
    pub(crate) while_revalidating: Option<Millis>,
    pub(crate) if_error: Option<Millis>,
    pub(crate) min_fresh: Option<Millis>,
    pub(crate) max_stale: Option<Millis>,
    /// They come from a targeted field, so `Expires` does not apply.
    pub(crate) targeted: bool,
}

/// Seconds as milliseconds, saturating at 2³¹ s (RFC 9111 §1.2.2).
pub(crate) fn seconds(count: u64) -> Millis {
    count.min(1 << 31) as Millis * SECOND
}

impl Directives {
    /// Errs towards not caching: a bad number is zero, a list of fields after `private` or `no-cache`
    /// is taken for the whole response, and an open quote, which may hide anything, means `no-store`.
    pub(crate) fn parse(headers: &HeaderMap) -> Self {
        let (mut directives, mut open_quote) = (Self::default(), false);
        for line in headers.get_all(CACHE_CONTROL) {
            for directive in fields::split(line.as_bytes(), b",;") {
                let mut halves = directive.splitn(2, |&byte| byte == b'=');
                let (name, argument) = (halves.next().unwrap_or_default(), halves.next());
                let span = argument.map(|argument| match argument {
                    [b'"', digits @ .., b'"'] | digits if !name.ends_with(b" ") => {
                        fields::number(digits).map_or(0, seconds)
                    }
                    _ => 0,
                });
                open_quote |= directive.contains(&b'"') && !directive.ends_with(b"\"");
                let mut name = SmallVec::<[u8; 32]>::from_slice(name.trim_ascii());
                name.make_ascii_lowercase();
                directives.set(&name, span);
            }
        }
        directives.no_store |= open_quote;
        directives.must_understand &= !open_quote;
        directives
    }

    /// The first of `targets` that is present and valid, or else `Cache-Control`.
    pub(crate) fn for_response(headers: &HeaderMap, targets: &[HeaderName]) -> Self {
        targets
            .iter()
            .find_map(|name| Self::targeted(headers, name))
            .unwrap_or_else(|| Self::parse(headers))
    }

    fn targeted(headers: &HeaderMap, name: &HeaderName) -> Option<Self> {
        let dictionary: Dictionary = Parser::new(&fields::combined(headers, name)?).parse().ok()?;
        let mut directives = Self { targeted: true, ..Self::default() };
        for (name, value) in &dictionary {
            let span = match value {
                ListEntry::Item(item) if item.bare_item == BareItem::Boolean(false) => continue,
                ListEntry::Item(item) => {
                    item.bare_item.as_integer().and_then(|count| u64::try_from(count).ok())
                }
                ListEntry::InnerList(_) => None,
            };
            directives.set(name.as_str().as_bytes(), span.map(seconds));
        }
        (!dictionary.is_empty()).then_some(directives)
    }

    /// Of a repeated directive, the first counts (RFC 9111 §4.2.1).
    fn set(&mut self, name: &[u8], span: Option<Millis>) {
        let first = |slot: &mut Option<Millis>| *slot = slot.or(span).or(Some(0));
        match name {
            b"no-store" => self.no_store = true,
            b"no-cache" => self.no_cache = true,
            b"private" => self.private = true,
            b"public" => self.public = true,
            b"must-revalidate" => self.must_revalidate = true,
            b"proxy-revalidate" => self.proxy_revalidate = true,
            b"must-understand" => self.must_understand = true,
            b"only-if-cached" => self.only_if_cached = true,
            b"max-age" => first(&mut self.max_age),
            b"s-maxage" => first(&mut self.s_maxage),
            b"stale-while-revalidate" => first(&mut self.while_revalidating),
            b"stale-if-error" => first(&mut self.if_error),
            b"min-fresh" => first(&mut self.min_fresh),
            b"max-stale" => self.max_stale = self.max_stale.or(span).or(Some(FOREVER)),
            _ => {}
        }
    }

    /// A request's directives (§5.2.1), without those that force a load unless `may_force`.
    pub(crate) fn for_request(headers: &HeaderMap, may_force: bool) -> Self {
        let mut directives = Self::parse(headers);
        if !may_force {
            let Self { max_stale, only_if_cached, .. } = directives;
            return Self { max_stale, only_if_cached, ..Self::default() };
        }
        directives.no_cache |= !headers.contains_key(CACHE_CONTROL)
            && fields::members(headers, PRAGMA)
                .any(|pragma| pragma.eq_ignore_ascii_case(b"no-cache"));
        directives
    }

    pub(crate) fn demand(&self) -> Demand {
        Demand {
            behind: None,
            younger_than: if self.no_cache { Some(0) } else { self.max_age },
            fresh_for: self.min_fresh,
            stale_up_to: self.max_stale,
        }
    }
}

/// The `Cache-Control` that tells other caches these lifetimes.
pub(crate) fn advertisement(life: &Lifetimes) -> Option<HeaderValue> {
    // A pinned entry changes on an event that other caches cannot hear of.
    if life.is_pinned() {
        return Some(HeaderValue::from_static("no-cache"));
    }
    let mut text = format!("max-age={}", life.fresh / SECOND);
    for (name, span) in
        [("stale-while-revalidate", life.while_revalidating), ("stale-if-error", life.if_error)]
    {
        if span >= SECOND {
            text += &format!(", {name}={}", span / SECOND);
        }
    }
    text.try_into().ok()
}

/// The response's `Cache-Control`, made `private` so that no shared cache further on keeps it.
pub(crate) fn made_private(headers: &HeaderMap) -> HeaderValue {
    let is_for_sharing = |directive: &[u8]| {
        let name = directive.split(|&byte| byte == b'=').next().unwrap_or_default();
        ["public", "private", "s-maxage"]
            .iter()
            .any(|word| name.eq_ignore_ascii_case(word.as_bytes()))
    };
    let kept =
        fields::members(headers, CACHE_CONTROL).filter(|directive| !is_for_sharing(directive));
    let directives: Vec<&[u8]> = [&b"private"[..]].into_iter().chain(kept).collect();
    directives.join(&b", "[..]).try_into().unwrap_or(HeaderValue::from_static("private"))
}

#[cfg(test)]
mod tests {
    use super::super::headers;
    use super::*;

    fn parse(value: &str) -> Directives {
        Directives::parse(&headers(&format!("cache-control: {value}")))
    }

    #[test]
    fn rfc_9111_5_2_numbers_are_read_strictly() {
        let cases = [
            ("MaX-AgE=0060", Some(60_000)),
            ("max-age=\"60\"", Some(60_000)),
            ("max-age=1, max-age=9", Some(1000)),
            ("max-age=99999999999999999999", Some(1000 << 31)),
            ("x=\"a, max-age=9\", max-age=1", Some(1000)),
            ("max-age='60'", Some(0)),
            ("max-age=-60", Some(0)),
            ("max-age =60", Some(0)),
            ("max-age= 60", Some(0)),
            ("max-age", Some(0)),
            ("x=\"max-age=9\"", None),
        ];
        for (value, expected) in cases {
            assert_eq!(parse(value).max_age, expected, "{value}");
        }
    }

    #[test]
    fn doubt_means_not_sharing() {
        assert!(parse("private=\"x-a\"").private && parse("max-age=5; private").private);
        assert!(parse("x=\"a, private").no_store && !parse("x=\"a\"").no_store);
    }

    #[test]
    fn rfc_9213_2_2_a_valid_targeted_field_wins() {
        let cdn = [HeaderName::from_static("cdn-cache-control")];
        let read = |value: &str| {
            Directives::for_response(
                &headers(&format!("cache-control: no-store\ncdn-cache-control: {value}")),
                &cdn,
            )
        };
        let valid = read("max-age=9, private=?0");
        assert_eq!(
            (valid.max_age, valid.no_store, valid.private, valid.targeted),
            (Some(9000), false, false, true)
        );
        assert_eq!(read("max-age=\"9\"").max_age, Some(0));
        assert!(["", "max-age =9", "MAX-AGE=9"].iter().all(|value| read(value).no_store));
    }

    #[test]
    fn rfc_9111_5_2_1_only_harmless_request_directives_apply_by_default() {
        let request =
            headers("cache-control: no-cache, no-store, min-fresh=2, max-stale, only-if-cached");
        let (default, opted) =
            (Directives::for_request(&request, false), Directives::for_request(&request, true));
        assert_eq!(default.demand(), Demand { stale_up_to: Some(FOREVER), ..Demand::default() });
        assert!(default.only_if_cached && !default.no_store && opted.no_store);
        assert_eq!((opted.demand().younger_than, opted.demand().fresh_for), (Some(0), Some(2000)));
        assert!(Directives::for_request(&headers("pragma: no-cache"), true).no_cache);
        assert!(
            !Directives::for_request(&headers("pragma: no-cache\ncache-control: x"), true).no_cache
        );
    }

    #[test]
    fn rfc_5861_only_windows_of_a_second_or_more_are_advertised() {
        let life =
            Lifetimes { while_revalidating: 1000, if_error: 999, ..Lifetimes::fresh_for(30_900) };
        assert_eq!(advertisement(&life).unwrap(), "max-age=30, stale-while-revalidate=1");
        assert_eq!(advertisement(&Lifetimes::fresh_for(FOREVER)).unwrap(), "no-cache");
    }

    #[test]
    fn a_private_response_loses_what_invites_sharing() {
        let response = headers("cache-control: Public, max-age=5, s-maxage=9, private=\"a\"");
        assert_eq!(made_private(&response), "private, max-age=5");
    }
}
