//! A URL as purges name it. A purge may match too much, so every spelling of a URL is one address.

use std::borrow::Cow;

use http::header::HOST;
use http::request::Parts;
use http::{HeaderValue, Uri};
use iri_string::types::{UriAbsoluteStr, UriReferenceStr};
use percent_encoding::{AsciiSet, CONTROLS, percent_decode, percent_encode};
use smallvec::SmallVec;

use super::target;
use crate::core::{PurgeKind, Tag};
use crate::{Cache, Invalidate};

/// What RFC 3986 allows nowhere in a URL.
const ILLEGAL: &AsciiSet = &CONTROLS
    .add(b' ')
    .add(b'"')
    .add(b'<')
    .add(b'>')
    .add(b'\\')
    .add(b'^')
    .add(b'`')
    .add(b'{')
    .add(b'|')
    .add(b'}');
const ILLEGAL_IN_QUERY: &AsciiSet = &ILLEGAL.add(b'[').add(b']');

pub(crate) struct Address {
    host: String,
    uri: Uri,
}

impl Address {
    pub(crate) fn of(request: &Parts) -> Self {
        let uri = target::original(request);
        let header = || request.headers.get(HOST).and_then(|host| host.to_str().ok());
        Self::new(
            uri.authority().map(|authority| authority.as_str()).or_else(header).unwrap_or(""),
            uri,
        )
    }

    fn of_uri(uri: &Uri) -> Self {
        Self::new(uri.authority().map_or("", |authority| authority.as_str()), uri)
    }

    fn new(host: &str, uri: &Uri) -> Self {
        let host = [":80", ":443"].iter().find_map(|port| host.strip_suffix(port)).unwrap_or(host);
        Self { host: host.to_ascii_lowercase(), uri: uri.clone() }
    }

    pub(crate) fn tag(&self) -> Tag {
        Tag::derive("url", &[self.normal_host().as_bytes(), &self.normal_target()])
    }

    pub(crate) fn tag_on_any_host(&self) -> Tag {
        Tag::derive("path", &[&self.normal_target()])
    }

    /// An entry has both.
    pub(crate) fn entry_tags(&self) -> [Tag; 2] {
        let (host, target) = (self.normal_host(), self.normal_target());
        [Tag::derive("url", &[host.as_bytes(), &target]), Tag::derive("path", &[&target])]
    }

    /// A group belongs to one host (RFC 9875 §2.1).
    pub(crate) fn group_tag(&self, group: &str) -> Tag {
        Tag::derive("group", &[self.normal_host().as_bytes(), group.as_bytes()])
    }

    /// The host's name, and its port unless that is a default one.
    pub(crate) fn name_and_port(&self) -> (&str, Option<&str>) {
        if !self.host.bytes().any(|byte| matches!(byte, b'@' | b':')) {
            return (self.host.trim_end_matches('.'), None);
        }
        let host = self.host.rsplit('@').next().unwrap_or_default();
        let is_number = |(_, port): &(&str, &str)| port.bytes().all(|byte| byte.is_ascii_digit());
        let (name, port) = host.rsplit_once(':').filter(is_number).unwrap_or((host, ""));
        let port = Some(port.trim_start_matches('0'));
        (name.trim_end_matches('.'), port.filter(|port| !matches!(*port, "" | "80" | "443")))
    }

    fn normal_host(&self) -> Cow<'_, str> {
        match self.name_and_port() {
            (name, Some(port)) => format!("{name}:{port}").into(),
            (name, None) => name.into(),
        }
    }

    /// The path and query with every escape decoded, and without dot segments or a bare `=`.
    pub(crate) fn normal_target(&self) -> Cow<'_, [u8]> {
        let spelt = self.uri.path_and_query().map_or(&b""[..], |it| it.as_str().as_bytes());
        let is_normal = matches!(spelt, [b'/', .., last] if !matches!(last, b'=' | b'?'))
            && !spelt.iter().any(|byte| matches!(byte, b'%' | b'.' | b'+' | b'&'));
        if is_normal {
            return spelt.into();
        }
        let path = Cow::from(percent_decode(self.uri.path().as_bytes()));
        let mut segments = SmallVec::<[&[u8]; 8]>::new();
        let mut given = path.split(|&byte| byte == b'/').peekable();
        while let Some(segment) = given.next() {
            if segment == b".." && segments.len() > 1 {
                segments.pop();
            }
            match segment {
                b"." | b".." => segments.extend(given.peek().is_none().then_some(&b""[..])),
                _ => segments.push(segment),
            }
        }
        let parameters = self.parameters().map(|parameter| {
            let decoded = percent_decode(parameter.as_bytes());
            // Servers differ on whether `+` is a space or itself, so all three are one.
            let mut bytes: Vec<u8> = decoded.map(|it| if it == b'+' { b' ' } else { it }).collect();
            while bytes.pop_if(|byte| *byte == b'=').is_some() {}
            bytes
        });
        join(segments.join(&b'/'), parameters).into()
    }

    fn parameters(&self) -> impl Iterator<Item = &str> {
        self.uri.query().unwrap_or("").split('&').filter(|parameter| !parameter.is_empty())
    }

    /// Where a `Location` or `Content-Location` leads.
    pub(crate) fn follow(&self, reference: &HeaderValue) -> Option<Self> {
        let path = percent_encode(self.uri.path().as_bytes(), ILLEGAL_IN_QUERY);
        let query = self.uri.query().unwrap_or("");
        let base = legal(format!("http://{}{path}?{query}", self.host).as_bytes());
        let uri = UriReferenceStr::new(&legal(reference.as_bytes()))
            .ok()?
            .resolve_against(UriAbsoluteStr::new(&base).ok()?)
            .to_string();
        let without_host = uri.strip_prefix("http://").filter(|rest| rest.starts_with('/'));
        Some(Self::of_uri(&without_host.unwrap_or(&uri).parse().ok()?))
    }

    /// The same, if that is on this host (RFC 9111 §4.4). Without a host, any may be this one.
    pub(crate) fn resolve(&self, reference: &HeaderValue) -> Option<Self> {
        let mut there = self.follow(reference)?;
        if self.host.is_empty() {
            there.host.clear();
        }
        (there.name_and_port() == self.name_and_port()).then_some(there)
    }
}

/// Adds the parameters to the path in one order, whichever they came in.
fn join(mut target: Vec<u8>, parameters: impl Iterator<Item: AsRef<[u8]> + Ord>) -> Vec<u8> {
    let mut parameters: SmallVec<[_; 8]> = parameters.collect();
    parameters.sort_unstable();
    for (index, parameter) in parameters.iter().enumerate() {
        target.push(if index == 0 { b'?' } else { b'&' });
        target.extend_from_slice(parameter.as_ref());
    }
    target
}

/// Escapes what servers and browsers let through, and a strict parser would refuse.
fn legal(url: &[u8]) -> String {
    let (front, query) = url.split_at(url.iter().position(|&it| it == b'?').unwrap_or(url.len()));
    let url: String =
        percent_encode(front, ILLEGAL).chain(percent_encode(query, ILLEGAL_IN_QUERY)).collect();
    let is_escape = |rest: &str| rest.bytes().take(2).filter(u8::is_ascii_hexdigit).count() == 2;
    let mut pieces = url.split('%');
    let first = pieces.next();
    let others = pieces.flat_map(|rest| [if is_escape(rest) { "%" } else { "%25" }, rest]);
    first.into_iter().chain(others).collect()
}

/// A tag that the entries of this URL have. Without a host, those on every host.
pub(crate) fn uri_tag(uri: &Uri) -> Tag {
    match uri.authority() {
        Some(_) => Address::of_uri(uri).tag(),
        None => path_tag(uri),
    }
}

/// The same on every host, whichever this one names.
pub(crate) fn path_tag(uri: &Uri) -> Tag {
    Address::of_uri(uri).tag_on_any_host()
}

impl Cache {
    /// Purges every variant of one URL, for every user. A URI without a host purges that path and
    /// query on every host.
    ///
    /// Spelling does not matter: `/café`, `/caf%C3%A9` and `/caf%c3%a9` are one URL, whatever the order
    /// of its query's parameters, the case of its host, or a default port.
    ///
    /// A successful `POST`, `PUT`, `PATCH` or `DELETE` through the layer does this for its own URL.
    pub fn invalidate_uri(&self, uri: &Uri) -> Invalidate {
        self.purge(vec![uri_tag(uri)], PurgeKind::Hard)
    }
}
