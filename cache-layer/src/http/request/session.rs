//! Session layers outside the cache.
//!
//! Such a layer hands the handler its session in an extension, and saves it and adds `Set-Cookie` after
//! the response has left the cache. None of that shows in the headers, so the cache can tell neither that
//! a page is one visitor's nor that its handler wrote to the session. Nothing is stored, therefore, that
//! a handler made while it could reach one.

use std::any::type_name;
use std::fmt::Write;

use http::Extensions;
use http::request::Parts;

use super::context::RouteContext;
use super::flags::route_name;
use super::key;
use super::nest::Withheld;
use crate::core::KeyBuf;
use crate::policy::{Audience, Credentials, ExtensionType};

/// Crates, and the last part of the name of the extension that each inserts. Names serve for every
/// version of those crates, and depend on none.
const EXTENSIONS: [(&str, &str); 4] = [
    ("tower_cookies::", "::Cookies"),
    ("tower_sessions", "::Session"),
    ("axum_session::", "::Session"),
    ("axum_login::", "::AuthSession"),
];

fn is_session(name: &str) -> bool {
    EXTENSIONS.iter().any(|it| name.starts_with(it.0) && without_generics(name).ends_with(it.1))
}

fn without_generics(name: &str) -> &str {
    name.split_once('<').map_or(name, |(name, _)| name)
}

/// The session types that the builder names, and that the cache can therefore take off a request.
fn declared(credentials: &Credentials) -> impl Iterator<Item = &ExtensionType> {
    credentials.extensions.iter().filter(|extension| is_session(extension.name))
}

/// Whether the handler could reach a session, or the key comes from one.
#[inline(never)]
pub(crate) fn is_exposed(context: &RouteContext<'_>, request: &Parts) -> bool {
    if context.vetted {
        return false;
    }
    let credentials = context.cache.credentials();
    let mut listing = String::with_capacity(512);
    let _ = write!(listing, "{:?}", request.extensions);
    // An application has few sets of extensions, so each is read once.
    let (seen, count) = (context.cache.seen(), request.extensions.len());
    let is_clean = ("no session", &listing, count);
    let is_known = seen.contains(is_clean);
    let names = if is_known { Some(Vec::new()) } else { undeclared(&listing, count, credentials) };
    let (fault, extensions) = match names {
        None => (
            "the cache cannot list a request's extensions with this version of `http`, so it \
             cannot rule out a session layer, and requests bypass it: use `#[cached]`",
            String::new(),
        ),
        Some(names) if !names.is_empty() => (
            "a session or cookie layer is outside the cache, so requests bypass it: move that layer \
             inside, or keep its extensions from cached handlers with `.credential_extension::<T>()` \
             on the cache's builder, once for each",
            names.join(", "),
        ),
        Some(_) if is_in_key(context, request) => (
            "a session's id outlives a logout, so requests that are keyed by it bypass the cache: \
             have an auth layer insert the verified user, and key by that",
            String::new(),
        ),
        Some(_) if is_known => return false,
        Some(_) => {
            seen.insert(is_clean);
            return false;
        }
    };
    let route = route_name(request);
    if seen.insert(("session", route)) {
        tracing::warn!(route, extensions, "{fault}");
    }
    true
}

/// The session types in the `Debug` text of `count` extensions that the builder does not name. `http`
/// does not promise that text, so this is `None` unless it reads as that many names of types.
fn undeclared<'a>(
    listing: &'a str,
    count: usize,
    credentials: &Credentials,
) -> Option<Vec<&'a str>> {
    let list = listing.strip_prefix('{')?.strip_suffix('}')?;
    let is_path = |byte: u8| byte == b':' || byte.is_ascii_alphabetic();
    let is_readable = list.bytes().filter(|&byte| byte == b',').count() + 1 >= count
        && (count == 0 || (list.bytes().any(is_path) && lists_type_names()));
    let is_declared =
        |name| declared(credentials).any(|it| without_generics(it.name) == without_generics(name));
    let names = list.split(", ");
    is_readable.then(|| names.filter(|&name| is_session(name) && !is_declared(name)).collect())
}

fn lists_type_names() -> bool {
    static DOES: std::sync::LazyLock<bool> = std::sync::LazyLock::new(|| {
        let mut extensions = Extensions::new();
        extensions.insert(Credentials::default());
        format!("{extensions:?}") == format!("{{{}}}", type_name::<Credentials>())
    });
    *DOES
}

/// Whether the request would have another key without its session.
fn is_in_key(context: &RouteContext<'_>, request: &Parts) -> bool {
    let (keying, credentials) = (&context.policy.spec().keying, context.cache.credentials());
    let is_there = |extension: &ExtensionType| (extension.is_in)(&request.extensions);
    if !matches!(keying.audience, Audience::PerUser { .. }) || !declared(credentials).any(is_there)
    {
        return false;
    }
    let mut without = request.clone();
    withhold(&mut without, credentials);
    let [with, without] = [request, &without].map(|request| {
        let mut key = KeyBuf::default();
        // The closure may count on the session being there.
        let write = || key::write_extras(&mut key, request, keying, credentials);
        std::panic::catch_unwind(std::panic::AssertUnwindSafe(write)).ok().map(|_| key.finish())
    });
    with != without
}

/// Takes the declared sessions off a request, if it has any.
pub(crate) fn withhold(request: &mut Parts, credentials: &Credentials) -> Option<Box<Withheld>> {
    let mut withheld = None;
    for extension in
        declared(credentials).filter(|it| (it.is_in)(&request.extensions)).collect::<Vec<_>>()
    {
        let to: &mut Box<Withheld> = withheld.get_or_insert_default();
        (extension.transfer)(&mut request.extensions, &mut to.extensions);
    }
    withheld
}

/// Keeps a `#[cached]` handler's response from being stored if the handler takes a session.
#[cfg(feature = "macros")]
#[inline]
pub(crate) fn decline_if_taken<T>(request: &Parts) {
    use super::nest::Nest;
    use crate::guard::ActiveCall;

    // A `#[check]` runs before the load, and hides its value from the handler.
    let is_in_load = || request.extensions.get::<Nest>().is_some_and(|nest| !nest.is_claimed());
    if let Some(load) = ActiveCall::current_load()
        && type_name::<T>().split(['<', '>', ',', ' ', '(', ')']).any(is_session)
        && is_in_load()
    {
        load.dependencies().declined = true;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_listing_in_another_form_rules_out_nothing() {
        let read = |listing, count| undeclared(listing, count, &Credentials::default());
        assert_eq!(read("{a::B, tower_cookies::Cookies}", 2), Some(vec!["tower_cookies::Cookies"]));
        assert_eq!(read("{a::B<u8, u16>}", 1), Some(vec![]));
        assert_eq!(read("{}", 0), Some(vec![]));
        for listing in ["Extensions", "Extensions { .. }", "{}", "{..}", "{a::B}", "{1, 2}"] {
            assert_eq!(read(listing, 2), None, "{listing}");
        }
    }
}
