//! What a handler can say about one response.

use std::time::Duration;

use crate::core::Millis;
use crate::guard::ActiveCall;
use crate::policy::lifetime;

/// A handler's say in how one response is cached.
///
/// With axum, return it as a part of the response. Otherwise insert it into the response's extensions.
/// Or [`apply`](Self::apply) it, which also reaches an error that leaves by `?`.
///
/// ```
/// # use {axum::response::IntoResponse, cache_layer::Caching, std::time::Duration};
/// async fn offer() -> impl IntoResponse {
///     (Caching::new().tag("product:7").ttl(Duration::from_secs(5)), "two for one")
/// }
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Caching {
    pub(crate) tags: Vec<Box<str>>,
    pub(crate) ttl: Option<Millis>,
    pub(crate) declined: bool,
}

impl Caching {
    /// Changes nothing until told to.
    pub fn new() -> Self {
        Self::default()
    }

    /// Keeps this response from being stored or given to any other request.
    pub fn never() -> Self {
        Self { declined: true, ..Self::default() }
    }

    /// Adds a tag to those of the policy. A response with more than 1,024 tags in all is not stored.
    ///
    /// Of those, the URL takes two or more, each `Cache-Groups` name two, and `only_known` one.
    pub fn tag(mut self, tag: impl Into<String>) -> Self {
        self.tags.push(tag.into().into());
        self
    }

    /// Adds several tags.
    pub fn tags(self, tags: impl IntoIterator<Item: Into<String>>) -> Self {
        tags.into_iter().fold(self, Self::tag)
    }

    /// Keeps this response for `ttl`, whatever its status and the policy's lifetime. What forbids
    /// sharing, such as `Set-Cookie`, still does.
    pub fn ttl(mut self, ttl: Duration) -> Self {
        self.ttl = Some(lifetime(ttl));
        self
    }

    /// Says the same of the load that the calling code runs in, at any depth: a value's loader, or a
    /// cached handler. Outside a load it does nothing.
    ///
    /// ```
    /// # use {cache_layer::{Cache, Caching, Policy}, std::{io, time::Duration}};
    /// # async fn request_token() -> io::Result<(String, Duration)> { Ok(("a".into(), Duration::from_secs(9))) }
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let (cache, policy) = (Cache::builder().build()?, Policy::ttl(Duration::from_secs(30)));
    /// let token = cache.get_or_load("token", &policy, || async {
    ///     let (token, expires_in) = request_token().await?;
    ///     Caching::new().tag("tokens").ttl(expires_in).apply();
    ///     Ok::<_, io::Error>(token)
    /// });
    /// # token.await?; Ok(()) }
    /// ```
    ///
    /// Of several lifetimes the shortest counts. It replaces a value's TTL. It can only shorten a
    /// response's, since the code that asks may have made just a part of it. A value that is
    /// [never](Self::never) stored still goes to the callers who waited for its load.
    pub fn apply(self) {
        let Some(load) = ActiveCall::current_load() else { return };
        let mut dependencies = load.dependencies();
        dependencies.tag_by_name(&self.tags);
        self.ttl.into_iter().for_each(|ttl| dependencies.keep_for(ttl));
        dependencies.declined |= self.declined;
    }
}

#[cfg(feature = "axum")]
impl Caching {
    pub(crate) fn add_to(self, response: &mut http::Extensions) {
        let all = response.get_or_insert_default::<Self>();
        all.tags.extend(self.tags);
        all.ttl = self.ttl.or(all.ttl);
        all.declined |= self.declined;
    }
}

#[cfg(feature = "axum")]
impl axum::response::IntoResponseParts for Caching {
    type Error = std::convert::Infallible;

    /// Adds to what an earlier `Caching` on the same response said.
    fn into_response_parts(
        self,
        mut parts: axum::response::ResponseParts,
    ) -> Result<axum::response::ResponseParts, Self::Error> {
        self.add_to(parts.extensions_mut());
        Ok(parts)
    }
}
