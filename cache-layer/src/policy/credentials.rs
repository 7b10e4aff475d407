//! The parts of a request that say who is asking.

use http::header::{AUTHORIZATION, COOKIE};
use http::{Extensions, HeaderName};

pub(crate) static API_KEY: HeaderName = HeaderName::from_static("x-api-key");
static FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");

/// The credentials that the builder names, beyond the three headers that always are.
#[derive(Clone, Debug, Default)]
pub(crate) struct Credentials {
    pub(crate) headers: Vec<HeaderName>,
    pub(crate) extensions: Vec<ExtensionType>,
    /// The headers that the builder says are none.
    pub(crate) harmless: Vec<HeaderName>,
}

impl Credentials {
    #[inline]
    pub(crate) fn has_extension(&self, request: &http::request::Parts) -> bool {
        self.extensions.iter().any(|extension| (extension.is_in)(&request.extensions))
    }

    pub(crate) fn has_header(&self, name: &str) -> bool {
        matches!(name, "authorization" | "cookie" | "x-api-key")
            || self.headers.iter().any(|known| known == name)
    }

    /// Tells one client from another, for the breaker. It is zero for a request that does not say.
    pub(crate) fn client(&self, headers: &http::HeaderMap) -> u64 {
        // One pass costs less than a lookup for each name, and most requests have none of them.
        let is_there = |name: &HeaderName| self.has_header(name.as_str()) || *name == FORWARDED_FOR;
        let names = || self.all_headers().chain([FORWARDED_FOR.clone()]);
        let find = || names().find_map(|name| headers.get(name));
        let value = headers.keys().any(is_there).then(find).flatten();
        value.map_or(0, |value| xxhash_rust::xxh3::xxh3_64(value.as_bytes()))
    }

    pub(crate) fn all_headers(&self) -> impl Iterator<Item = HeaderName> {
        [AUTHORIZATION, COOKIE, API_KEY.clone()].into_iter().chain(self.headers.iter().cloned())
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct ExtensionType {
    pub(crate) name: &'static str,
    pub(crate) is_in: fn(&Extensions) -> bool,
    /// Moves it from the first map to the second.
    pub(crate) transfer: fn(&mut Extensions, &mut Extensions),
}

impl ExtensionType {
    pub(crate) fn of<T: Clone + Send + Sync + 'static>() -> Self {
        Self {
            name: std::any::type_name::<T>(),
            is_in: |extensions| extensions.get::<T>().is_some(),
            transfer: |from, to| drop(from.remove::<T>().map(|value| to.insert(value))),
        }
    }
}
