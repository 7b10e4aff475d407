//! A request's key: the policy's fingerprint and the router, the host, the path and query, what the policy adds, and
//! then the variant. A read with a body has that body's hash in front.

use http::header::HOST;
use http::request::Parts;
use http::uri::Scheme;
use http::{HeaderValue, Version};

use super::context::RouteContext;
use super::flags::{RequestFlags, cookies};
use super::target;
use crate::core::{KeyBuf, WriteVaried};
use crate::http::rules::{fields, vary};
use crate::policy::{Audience, Credentials, Keying};

/// The length of the field that `write_url` begins with.
#[cfg(feature = "admin")]
const RULES: usize = 10;

/// Writes what every key has.
#[inline(always)]
pub(crate) fn write_url(
    key: &mut KeyBuf,
    request: &Parts,
    (flags, host): (RequestFlags, Option<&HeaderValue>),
    context: &RouteContext<'_>,
    depth: u8,
) {
    let uri = target::original(request);
    let (authority, host) = (
        request.uri.authority().map(|authority| authority.as_str().as_bytes()),
        host.map(HeaderValue::as_bytes),
    );
    // A handler may believe either of two hosts that disagree, so then both count.
    let ambiguous = flags.several_hosts
        || authority.zip(host).is_some_and(|(authority, host)| authority != host);
    // A server learns the scheme only over HTTP/2, and must not split its entries by version.
    let secure = authority.is_some()
        && request.version < Version::HTTP_2
        && request.uri.scheme() == Some(&Scheme::HTTPS);

    // The handler reads the URI as it is now, which a router or a middleware may have rewritten.
    let (sent, seen) = (target::path_and_query(uri), target::path_and_query(&request.uri));
    let rewritten = !std::ptr::eq(sent, seen) && sent != seen;

    let rules = u64::from_le_bytes(*context.policy.spec().fingerprint()) ^ context.router.in_key;
    let [a, b, c, d, e, f, g, h] = rules.to_le_bytes();
    key.field(&[
        a,
        b,
        c,
        d,
        e,
        f,
        g,
        h,
        depth,
        u8::from(secure) | u8::from(ambiguous) << 1 | u8::from(rewritten) << 2,
    ]);
    key.field(authority.or(host).unwrap_or_default());
    key.field(sent.as_bytes());
    if rewritten {
        key.optional(Some(seen.as_bytes()));
    }
    if ambiguous {
        key.optional(fields::combined(&request.headers, HOST).as_deref());
    }
}

/// The host, and the path and query, of a key that `write_url` began. `None` if one was too long to
/// keep, or the key is a value's. It is not for the key of a read with a body.
pub(crate) fn read_url(key: &[u8]) -> Option<(&str, &str)> {
    let mut fields = crate::core::Key::fields(key);
    fields.next()?.filter(|rules| !rules.is_empty())?;
    let mut text = || str::from_utf8(fields.next()??).ok();
    Some((text()?, text()?))
}

/// Whether a base key is that of a read with a body, and its first field after those of `write_url`.
#[cfg(feature = "admin")]
pub(crate) fn read_extra(base: &[u8]) -> (bool, Option<&[u8]>) {
    let mut fields = crate::core::Key::fields(base).map(Option::unwrap_or_default).peekable();
    let has_body = fields.next_if(|first| first.len() != RULES).is_some();
    let flags = fields.next().and_then(<[u8]>::last).map_or(0, |flags| *flags);
    (has_body, fields.nth(2 + (flags >> 1).count_ones() as usize))
}

/// Writes what the policy adds. Returns false if it needs a user and the request has none.
pub(crate) fn write_extras(
    key: &mut KeyBuf,
    request: &Parts,
    keying: &Keying,
    credentials: &Credentials,
) -> bool {
    for name in &keying.headers {
        vary::write_header(key, &request.headers, name.as_str());
    }
    for name in &keying.cookies {
        // Every cookie of that name, since libraries differ on which one wins.
        cookies(&request.headers, name).for_each(|cookie| key.field(cookie));
        key.optional(None);
    }
    for keyer in &keying.keyers {
        keyer(request, key);
    }
    let write_credentials = |key: &mut KeyBuf| {
        for name in credentials.all_headers() {
            vary::write_header(key, &request.headers, name.as_str());
        }
    };
    match &keying.audience {
        Audience::PerUser { identities, of_client } => {
            if *of_client {
                write_credentials(key);
            }
            return identities.iter().all(|identity| identity(request, key));
        }
        // An extension cannot be written into a key, so a request with one has no key.
        Audience::Client if credentials.has_extension(request) => return false,
        Audience::Client => write_credentials(key),
        Audience::Anonymous | Audience::Public => {}
    }
    true
}

/// Writes the request's part of a variant. A credential that the origin never sees counts as absent.
#[inline(always)]
pub(crate) fn varied(
    request: &Parts,
    keying: &Keying,
    credentials: &Credentials,
) -> impl WriteVaried {
    move |key: &mut KeyBuf, name: &str| {
        if matches!(keying.audience, Audience::Public) && credentials.has_header(name) {
            key.optional(None);
        } else {
            vary::write_header(key, &request.headers, name);
        }
    }
}
