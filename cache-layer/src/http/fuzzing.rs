//! What the fuzzers under `fuzz/` call. Each function takes any bytes, and panics if a rule breaks.

use std::time::{Duration, UNIX_EPOCH};

use http::header::{self, HeaderName};
use http::{HeaderMap, HeaderValue, Request, StatusCode, Uri};

use super::request::address::Address;
use super::request::target;
use super::response::cached::CachedResponse;
use super::response::respond::{self, Status};
use super::rules::conditions::{Selection, select};
use super::rules::directives::{Directives, made_private};
use super::rules::verdict::{Exchange, judge, may_share_failure};
use super::rules::{fields, groups, vary};
use crate::Policy;
use crate::backend::codec;
use crate::core::freshness::{Demand, decide};
use crate::core::{FOREVER, Key, KeyBuf, MAX_INHERITED_TAGS, Outcome, Value};
use crate::engine::LoadResult;
use crate::policy::Template;

const NAMES: [&str; 22] = [
    "accept-encoding",
    "accept-language",
    "cache-control",
    "date",
    "expires",
    "if-modified-since",
    "cache-groups",
    "age",
    "if-none-match",
    "if-range",
    "cdn-cache-control",
    "location",
    "last-modified",
    "connection",
    "content-encoding",
    "pragma",
    "content-type",
    "range",
    "set-cookie",
    "etag",
    "host",
    "vary",
];

/// The header rules and URL handling. The input is a line with a status and a length in its first two
/// bytes and then a URL, followed by lines of one byte that picks a header's name and then its value.
pub fn headers(input: &[u8]) {
    let mut lines = input.split(|&byte| byte == b'\n');
    let Some([status, length, url @ ..]) = lines.next() else { return };
    let (mut request, mut response) = (HeaderMap::new(), HeaderMap::new());
    for (&pick, value) in lines.filter_map(<[u8]>::split_first) {
        let Ok(value) = HeaderValue::from_bytes(value) else { continue };
        let name = HeaderName::from_static(NAMES[usize::from(pick & 31) % NAMES.len()]);
        if pick & 32 == 0 { &mut request } else { &mut response }.append(name, value);
    }
    let statuses = [200, 204, 206, 302, 304, 404, 429, 500, 599, 101];
    let status = StatusCode::from_u16(statuses[usize::from(*status) % statuses.len()]).unwrap();

    check_request(&request, &response, (*length).into());
    check_verdicts(status, &response);
    check_storing(status, &response);
    if let Ok(uri) = Uri::try_from(url) {
        check_url(uri, request, &response);
    }
}

fn check_request(request: &HeaderMap, response: &HeaderMap, length: usize) {
    if let Selection::Part(part) = select(request, response, length) {
        assert!(part.start < part.end && part.end <= length, "{part:?} of {length}");
    }
    let Demand { younger_than, fresh_for, .. } = Directives::for_request(request, false).demand();
    assert_eq!((younger_than, fresh_for), (None, None), "a client forced a load");
    let Demand { younger_than, fresh_for, stale_up_to, .. } =
        Directives::for_request(request, true).demand();
    let mut spans = [younger_than, fresh_for, stale_up_to].into_iter().flatten();
    assert!(spans.all(|span| (0..=FOREVER).contains(&span)));

    if let Some(form) = vary::accept_encoding(request) {
        let sent = [(header::ACCEPT_ENCODING, HeaderValue::from_static(form))];
        assert_eq!(vary::accept_encoding(&HeaderMap::from_iter(sent)), Some(form));
    }
    if let Some(names) = vary::vary_names(response).filter(|_| !vary::is_unmatchable(response)) {
        let mut key = KeyBuf::default();
        names.iter().for_each(|name| vary::write_header(&mut key, request, name));
        assert!(names.len() <= 65 && names.iter().all(|name| name.parse::<HeaderName>().is_ok()));
        assert_eq!(Key::fields(key.bytes()).count(), names.len(), "the fields ran together");
    }
}

fn check_verdicts(status: StatusCode, response: &HeaderMap) {
    let verdict = |headers: &HeaderMap, policy: &Policy| {
        let exchange = Exchange {
            with_unknown_header: false,
            status,
            headers,
            ttl: None,
            declined: false,
            authorized: false,
            with_cookies: false,
            displaces: false,
            delay: 20,
            now: UNIX_EPOCH + Duration::from_secs(1_800_000_000),
        };
        match judge(&exchange, policy.spec()) {
            LoadResult::Entry(life) => (true, Some(life)),
            LoadResult::Failed(_) => (may_share_failure(&exchange, policy.spec()), None),
            _ => (false, None),
        }
    };
    let is_shared = |(is_shared, _)| is_shared;
    let targeted = Policy::http().targeted_field(HeaderName::from_static("cdn-cache-control"));
    let policies = [Policy::http(), Policy::ttl(Duration::from_secs(30)), targeted];
    for policy in &policies {
        let verdict = verdict(response, policy);
        assert!(!is_shared(verdict) || !response.contains_key(header::SET_COOKIE));
        if let (_, Some(life)) = verdict {
            assert!(life.is_sound() && !life.is_pinned(), "{life:?}");
        }
    }

    // Whatever comes before it, `private` at the end of the field is never overlooked.
    let mut private = response.clone();
    let mut field = fields::combined(response, header::CACHE_CONTROL).unwrap_or_default();
    field.extend(b", private");
    private.insert(header::CACHE_CONTROL, field.try_into().unwrap());
    assert!(policies[..2].iter().all(|policy| !is_shared(verdict(&private, policy))));
    private.insert(header::CACHE_CONTROL, made_private(response));
    assert!(Directives::parse(&private).private);
}

fn check_storing(status: StatusCode, response: &HeaderMap) {
    let length = fields::combined(response, groups::GROUPS).map_or(0, |field| field.len());
    let groups = groups::names(response, groups::GROUPS);
    assert!(groups.iter().map(|name| name.len() + 2).sum::<usize>() <= length);

    let stored =
        CachedResponse::new(status, &mut response.clone(), Default::default(), &[], "body".into());
    let own = [header::CONTENT_LENGTH, header::AGE, header::CACHE_STATUS];
    for name in stored.head().headers.keys().filter(|&name| !own.contains(name)) {
        let mut listed = fields::members(response, header::CONNECTION);
        assert!(!listed.any(|listed| listed.eq_ignore_ascii_case(name.as_ref())), "{name} kept");
    }
    let bytes = encoded(&stored);
    assert_eq!(encoded(&*CachedResponse::decode(&bytes).expect("it reads back")), bytes);
}

fn encoded(value: &dyn Value) -> Vec<u8> {
    let mut bytes = Vec::new();
    value.encode(&mut bytes);
    bytes
}

fn check_url(uri: Uri, headers: HeaderMap, response: &HeaderMap) {
    let (mut request, ()) = Request::new(()).into_parts();
    (request.uri, request.headers) = (uri.clone(), headers);
    let address = Address::of(&request);
    if let Some(there) = response.get(header::LOCATION).and_then(|there| address.resolve(there)) {
        assert_eq!(there.group_tag(""), address.group_tag(""), "a purge left its host");
    }

    let sorting = Policy::http().sort_query();
    target::tidy(&mut request, &sorting.spec().keying);
    assert_eq!(Address::of(&request).tag(), address.tag(), "sorting hid {uri} from a purge");

    let thinning = sorting.ignore_query("u*");
    target::tidy(&mut request, &thinning.spec().keying);
    let parameters = |uri: &Uri| {
        let query = uri.query().unwrap_or("").split('&').filter(|part| !part.is_empty());
        query.map(str::to_owned).collect::<Vec<_>>()
    };
    let mut expected = parameters(&uri);
    expected.retain(|parameter| !parameter.starts_with('u'));
    expected.sort_by(|a, b| a.split('=').next().cmp(&b.split('=').next()));
    assert_eq!((request.uri.path(), parameters(&request.uri)), (uri.path(), expected));
}

/// A stored entry. The input gets a valid version and checksum, so that it reaches the parsers.
pub fn entry(input: &[u8]) {
    let mut bytes = [&[codec::VERSION], input].concat();
    bytes.extend(xxhash_rust::xxh3::xxh3_64(&bytes).to_le_bytes());
    let Some((entry, seen)) = codec::decode(&bytes, CachedResponse::decode) else { return };
    assert!(entry.life.is_sound() && entry.tags.len() <= MAX_INHERITED_TAGS);

    let written = codec::encode(&entry, seen, None).expect("it can be written");
    let (again, seen) = codec::decode(&written, CachedResponse::decode).expect("it reads back");
    assert_eq!(codec::encode(&again, seen, None), Some(written));

    // The arithmetic of serving it must not overflow at any age.
    for now in [0, 1, FOREVER] {
        decide(&entry, &Demand::default(), now, 1.0, || f64::MIN_POSITIVE);
        let Some(stored) = entry.value::<CachedResponse>() else { continue };
        let answer = respond::from_entry(&entry, stored, now, Status::of(Outcome::Stale, None));
        assert!(answer.headers().contains_key(header::CACHE_STATUS));
        assert!(stored.original().len() <= input.len());
        assert!((stored.body.len()..4096 + 256 * input.len()).contains(&stored.weight()));
    }
    if let Some(names) = entry.vary_names() {
        let mut key = KeyBuf::default();
        names.iter().for_each(|name| vary::write_header(&mut key, &HeaderMap::new(), name));
        assert_eq!(Key::fields(key.bytes()).count(), names.len());
    }
}

/// A tag template on the first line, then `name=value` lines, against a second implementation.
pub fn template(input: &[u8]) {
    let input = String::from_utf8_lossy(input);
    let (text, lines) = input.split_once('\n').unwrap_or((&input, ""));
    let pairs = lines.lines().filter_map(|line| line.split_once('='));
    let parameters: Vec<(String, String)> = pairs.map(|(a, b)| (a.into(), b.into())).collect();
    let value = |name: &str| Some(parameters.iter().find(|it| it.0 == name).map_or("", |it| &it.1));
    let rendered = Template::parse(text).ok().and_then(|template| template.render_with(value));
    assert_eq!(rendered, render_plainly(text, &parameters).filter(|_| !text.is_empty()));
}

fn render_plainly(mut rest: &str, parameters: &[(String, String)]) -> Option<String> {
    let mut rendered = String::new();
    loop {
        let (literal, hole) = rest.split_at(rest.find(['{', '}']).unwrap_or(rest.len()));
        rendered += literal;
        if hole.is_empty() {
            return Some(rendered);
        }
        let name;
        (name, rest) = hole.strip_prefix('{')?.split_once('}')?;
        let (name, lower) = name.strip_suffix(":lower").map_or((name, false), |name| (name, true));
        if name.is_empty() || name.contains(|c| c <= ' ' || "{*:".contains(c)) {
            return None;
        }
        let name = name.strip_suffix('?').unwrap_or(name);
        let value = parameters.iter().find(|(known, _)| known == name).map_or("", |pair| &pair.1);
        rendered += &if lower { value.to_lowercase() } else { value.into() };
    }
}

#[cfg(test)]
mod tests {
    /// The inputs that the fuzzers start from, and those with which they found a fault.
    #[test]
    fn the_kept_inputs_break_no_rule() {
        type Target = fn(&[u8]);
        let targets: [(_, Target); 3] =
            [("headers", super::headers), ("entry", super::entry), ("template", super::template)];
        for (name, target) in targets {
            let folder = format!("{}/../fuzz/inputs/{name}", env!("CARGO_MANIFEST_DIR"));
            for file in std::fs::read_dir(folder).unwrap() {
                target(&std::fs::read(file.unwrap().path()).unwrap());
            }
        }
    }
}
