//! What the layer needs to know of a request, and the form in which the origin gets it.

use http::header::{self, COOKIE};
use http::request::Parts;
use http::{HeaderName, HeaderValue};

use super::harmless::{is_harmless, is_usual, names_a_site};
use super::nest::Withheld;

use crate::policy::{API_KEY, Audience, Credentials, Keying};

/// The headers that matter, found in one pass, which costs less than a lookup for each.
#[derive(Clone, Copy, Default)]
pub(crate) struct RequestFlags {
    /// It has a credential other than a cookie.
    pub(crate) authorized: bool,
    pub(crate) with_cookies: bool,
    /// It has a condition or a range that the cache can apply.
    pub(crate) selective: bool,
    /// It has a condition that only the origin can judge.
    pub(crate) precondition: bool,
    pub(crate) directives: bool,
    pub(crate) upgrade: bool,
    pub(crate) several_hosts: bool,
    /// It has a header that names a site or, if that was asked, any that is not known to be harmless.
    pub(crate) unlisted: bool,
}

impl RequestFlags {
    /// The flags, and the `Host` header.
    #[inline(always)]
    pub(crate) fn of<'a>(
        request: &'a Parts,
        credentials: &Credentials,
        is_wary: bool,
    ) -> (Self, Option<&'a HeaderValue>) {
        let (mut flags, mut host) = (Self::default(), None);
        for (name, value) in &request.headers {
            // Standard names compare as small integers, so this compiles to one jump.
            if is_usual(name) {
                continue;
            }
            if name == header::HOST {
                flags.several_hosts |= host.replace(value).is_some();
            } else if name == header::AUTHORIZATION {
                flags.authorized = true;
            } else if name == header::COOKIE {
                flags.with_cookies = true;
            } else if name == header::IF_NONE_MATCH
                || name == header::IF_MODIFIED_SINCE
                || name == header::RANGE
            {
                flags.selective = true;
            } else if name == header::IF_MATCH || name == header::IF_UNMODIFIED_SINCE {
                flags.precondition = true;
            } else if name == header::CACHE_CONTROL || name == header::PRAGMA {
                flags.directives = true;
            } else if name == header::UPGRADE {
                // Some clients offer this with every plain request, and a server may ignore it.
                flags.upgrade |= value != "h2c";
            } else if *name == API_KEY {
                flags.authorized = true;
            } else if is_wary {
                flags.unlisted |= !is_harmless(name);
            } else {
                flags.unlisted |= names_a_site(name.as_str());
            }
        }
        flags.authorized |=
            credentials.headers.iter().any(|name| request.headers.contains_key(name))
                || credentials.has_extension(request);
        (flags, host)
    }

    #[inline]
    pub(crate) fn has_credentials(self) -> bool {
        self.authorized || self.with_cookies
    }
}

/// A wrapped body may know nothing of its length, and then the headers say.
#[inline(always)]
pub(crate) fn has_body(request: &Parts, body: &impl http_body::Body) -> bool {
    let is_announced = |headers: &http::HeaderMap| {
        headers.contains_key(header::TRANSFER_ENCODING)
            || headers.get(header::CONTENT_LENGTH).is_some_and(|length| length != "0")
    };
    !body.is_end_stream() && (body.size_hint().lower() > 0 || is_announced(&request.headers))
}

/// Under a `public` policy, takes off every credential that is not in the key.
pub(crate) fn withhold(
    request: &mut Parts,
    flags: RequestFlags,
    keying: &Keying,
    credentials: &Credentials,
) -> Option<Box<Withheld>> {
    if !matches!(keying.audience, Audience::Public) || !flags.has_credentials() {
        return None;
    }
    let mut withheld = Box::<Withheld>::default();
    let keyed_cookies: Vec<&[u8]> =
        keying.cookies.iter().flat_map(|name| cookies(&request.headers, name)).collect();
    let keyed_cookies = HeaderValue::from_bytes(&keyed_cookies.join(&b"; "[..]))
        .ok()
        .filter(|value| !value.is_empty());
    for name in credentials.all_headers().filter(|name| !keying.headers.contains(name)) {
        for value in request.headers.get_all(&name) {
            withheld.headers.append(&name, value.clone());
        }
        request.headers.remove(&name);
    }
    if let Some(value) = keyed_cookies {
        request.headers.entry(COOKIE).or_insert(value);
    }
    for extension in &credentials.extensions {
        (extension.transfer)(&mut request.extensions, &mut withheld.extensions);
    }
    Some(withheld)
}

/// What a load leaves off, so that it gets the whole response whoever happened to ask first.
pub(crate) const SELECTORS: [HeaderName; 4] =
    [header::IF_NONE_MATCH, header::IF_MODIFIED_SINCE, header::RANGE, header::IF_RANGE];

/// The route's label in stats and logs, unless its policy has a name.
pub(crate) fn route_name(request: &Parts) -> &str {
    #[cfg(feature = "axum")]
    if let Some(path) = request.extensions.get::<axum::extract::MatchedPath>() {
        return path.as_str();
    }
    let _ = request;
    "*"
}

/// The decoded path parameters, for templates.
pub(crate) fn parameters(_request: &mut Parts) -> Vec<(String, String)> {
    #[cfg(feature = "axum")]
    {
        use axum::extract::{FromRequestParts, RawPathParams};
        use futures_util::FutureExt;
        if let Some(Ok(path)) = RawPathParams::from_request_parts(_request, &()).now_or_never() {
            return path.iter().map(|(name, value)| (name.into(), value.into())).collect();
        }
    }
    Vec::new()
}

/// Each `name=value` pair of the request's cookies with this name.
pub(crate) fn cookies<'a>(
    request: &'a http::HeaderMap,
    name: &'a str,
) -> impl Iterator<Item = &'a [u8]> {
    let pairs = request
        .get_all(COOKIE)
        .into_iter()
        .flat_map(|line| line.as_bytes().split(|&byte| byte == b';'));
    let has_name = |pair: &&[u8]| {
        pair.split(|&byte| byte == b'=').next().map(<[u8]>::trim_ascii) == Some(name.as_bytes())
    };
    pairs.map(<[u8]>::trim_ascii).filter(has_name)
}
