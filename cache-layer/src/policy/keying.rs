//! The settings that decide who shares a response.

use std::fmt::Display;
use std::sync::Arc;

use http::HeaderName;
use http::request::Parts;

use super::{Policy, TagHeader};
use crate::core::{KeyBuf, digest};

/// Adds to a key. Returns false if the request has nothing to add.
pub(crate) type Keyer = Arc<dyn Fn(&Parts, &mut KeyBuf) -> bool + Send + Sync>;

#[derive(Clone, Default)]
pub(crate) enum Audience {
    /// Nothing was said, so credentials are reason for caution.
    #[default]
    Anonymous,
    Public,
    PerUser {
        /// Each narrows the one before.
        identities: Vec<Keyer>,
        /// It narrows a client's cache, whose credential headers stay in the key.
        of_client: bool,
    },
    /// A client's own cache.
    Client,
}

impl Audience {
    pub(crate) fn is_by_user(&self) -> bool {
        matches!(self, Self::PerUser { .. } | Self::Client)
    }
}

#[derive(Clone, Default)]
pub(crate) struct Keying {
    pub(crate) audience: Audience,
    pub(crate) scopes: Vec<Box<str>>,
    pub(crate) headers: Vec<HeaderName>,
    pub(crate) cookies: Vec<Box<str>>,
    pub(crate) keyers: Vec<Keyer>,
    allows_anonymous: bool,
    pub(crate) sort_query: bool,
    pub(crate) ignored_query: Vec<Box<str>>,
    pub(crate) ignore_host: bool,
    /// They count as a rule of the key, so that no entry without them reaches a CDN.
    pub(crate) tag_headers: Vec<TagHeader>,
}

impl Keying {
    /// Whether the URL is changed before it is keyed.
    #[inline]
    pub(crate) fn tidies(&self) -> bool {
        self.sort_query || self.ignore_host || !self.ignored_query.is_empty()
    }

    /// Whether the key is the URL and nothing else.
    #[inline]
    pub(crate) fn is_by_url(&self) -> bool {
        matches!(self.audience, Audience::Anonymous | Audience::Public) && self.has_no_extras()
    }

    /// Whether the key is the URL and, at most, the user.
    #[inline]
    pub(crate) fn has_no_extras(&self) -> bool {
        self.headers.is_empty() && self.cookies.is_empty() && self.keyers.is_empty()
    }

    /// Whether a request may come from a user that the key does not name.
    #[inline]
    pub(crate) fn may_not_know_users(&self) -> bool {
        !matches!(self.audience, Audience::PerUser { .. }) || self.allows_anonymous
    }

    /// Whether signing in is optional, and nothing identifies the request.
    pub(crate) fn takes_as_anonymous(&self, request: &Parts) -> bool {
        let Audience::PerUser { identities, .. } = &self.audience else { return false };
        self.allows_anonymous && !identities.iter().any(|it| it(request, &mut KeyBuf::default()))
    }

    /// Equal for equal rules, in every build and on every node.
    pub(super) fn fingerprint(&self, follows_headers: bool) -> [u8; 8] {
        let audience = match self.audience {
            Audience::Anonymous => 0,
            Audience::Public => 1,
            Audience::PerUser { of_client: false, .. } => 2,
            Audience::Client => 3,
            Audience::PerUser { of_client: true, .. } => 4,
        };
        let mut rules = KeyBuf::default();
        rules.field(&[
            follows_headers.into(),
            audience,
            self.sort_query.into(),
            self.keyers.len() as u8,
        ]);
        rules.field(self.scopes.first().map_or(&[], |scope| scope.as_bytes()));
        self.headers.iter().for_each(|name| rules.field(name.as_ref()));
        for names in [&self.cookies, &self.ignored_query] {
            rules.optional(None);
            names.iter().for_each(|name| rules.field(name.as_bytes()));
        }
        // Only repeated settings add to it, since stored keys hold the fingerprints of the others.
        let identities = match &self.audience {
            Audience::PerUser { identities, .. } => identities.len(),
            _ => 0,
        };
        if identities > 1 || self.scopes.len() > 1 {
            rules.optional(None);
            rules.display(identities);
            self.scopes.iter().for_each(|scope| rules.field(scope.as_bytes()));
        }
        for header in &self.tag_headers {
            rules.optional(Some(header.name().as_ref()));
        }
        digest(rules.bytes())
    }
}

/// # Who shares a response
impl Policy {
    /// Declares that the response is the same for every visitor, signed in or not.
    ///
    /// Credentials no longer cause a bypass. They are removed before the handler sees the request, so
    /// it cannot leak them by mistake; only those named by [`key_header`](Self::key_header) or
    /// [`key_cookie`](Self::key_cookie) stay. An extension, such as the user that an auth layer inserts,
    /// is removed only if you name it as a [credential](crate::CacheBuilder::credential_extension). A hit
    /// runs no handler, so any check of who may see the route belongs in a layer outside the cache.
    ///
    /// A session layer outside the cache, such as tower-sessions or tower-cookies, passes its session
    /// in an extension and sets its cookie afterwards. Requests with such an extension bypass the
    /// cache, and that is logged, until you name it as a
    /// [credential](crate::CacheBuilder::credential_extension), which removes it as well. A session
    /// layer inside the cache needs nothing.
    ///
    /// Do not cache a page that holds a CSP nonce or a CSRF token: every visitor would get the same one.
    ///
    /// # Panics
    ///
    /// If the policy is already keyed by user, which this would undo.
    #[track_caller]
    pub fn public(self) -> Self {
        assert!(
            !self.spec().keying.audience.is_by_user(),
            "`.public()` would share the responses of a policy that is keyed by user"
        );
        self.edit(|spec| spec.keying.audience = Audience::Public)
    }

    /// Keeps a separate entry for each user, as `user` identifies them. `None` bypasses the cache.
    ///
    /// The identity must already have been verified, by a layer outside the cache. Responses go out
    /// marked `Cache-Control: private`. A session's id is only what a cookie claims, so a request whose
    /// key comes from a session layer's extension is not cached. Calls add up: after `.per_user(tenant).per_user(id)`, requests
    /// share an entry only if both agree.
    ///
    /// ```
    /// # use {cache_layer::Policy, std::time::Duration};
    /// #[derive(Clone)]
    /// struct UserId(u64);
    ///
    /// Policy::ttl(Duration::from_secs(30))
    ///     .per_user(|request| request.extensions.get::<UserId>().map(|user| user.0));
    /// ```
    ///
    /// # Panics
    ///
    /// If the policy refreshes ahead, which would act in a user's name after they have gone.
    #[track_caller]
    pub fn per_user<K: Display>(
        self,
        user: impl Fn(&Parts) -> Option<K> + Send + Sync + 'static,
    ) -> Self {
        let keyer: Keyer =
            Arc::new(move |request, key| user(request).map(|user| key.display(user)).is_some());
        self.edit(|spec| match &mut spec.keying.audience {
            Audience::PerUser { identities, .. } => identities.push(keyer),
            audience => {
                let of_client = matches!(audience, Audience::Client);
                *audience = Audience::PerUser { identities: vec![keyer], of_client };
            }
        })
    }

    /// For a [`per_user`](Self::per_user) route where signing in is optional: requests with no user
    /// and no credentials share one entry, in place of bypassing the cache.
    ///
    /// That entry goes out without `private`, so [`advertise`](Self::advertise) and a CDN work for it.
    /// Its `Vary` names every [credential header](crate::CacheBuilder::credential_header), which keeps a
    /// CDN from giving it to those who are signed in.
    ///
    /// A request with no user, but with credentials or an unknown header, is not cached, since that is
    /// also how an auth layer on the wrong side of the cache looks.
    pub fn allow_anonymous(self) -> Self {
        self.edit(|spec| spec.keying.allows_anonymous = true)
    }

    /// Acts as one client's own cache instead of a shared one, around an outgoing HTTP client.
    ///
    /// `private` responses are stored and `s-maxage` is ignored. Credential headers become part of
    /// the key, and under a `ttl` so does every unknown header, so that calls with different tokens stay
    /// apart. A request with a credential extension
    /// bypasses. On a server, use [`per_user`](Self::per_user) instead.
    ///
    /// # Panics
    ///
    /// If the policy refreshes ahead, or is already [`per_user`](Self::per_user).
    #[track_caller]
    pub fn client_cache(self) -> Self {
        assert!(
            !matches!(self.spec().keying.audience, Audience::PerUser { .. }),
            "`.client_cache()` would take the user of `.per_user(f)` out of the key"
        );
        self.edit(|spec| spec.keying.audience = Audience::Client)
    }

    /// Adds a request header to the key, whether or not the response names it in `Vary`.
    pub fn key_header(self, name: HeaderName) -> Self {
        self.edit(|spec| spec.keying.headers.push(name))
    }

    /// Adds one cookie to the key. With [`public`](Self::public), the handler sees that cookie alone.
    pub fn key_cookie(self, name: &str) -> Self {
        self.edit(|spec| spec.keying.cookies.push(name.into()))
    }

    /// Adds anything about the request to the key, such as its tenant.
    ///
    /// Unless the policy is [`public`](Self::public), requests with credentials still bypass a `ttl`
    /// policy. The cache cannot see which headers `part` reads, so all that it does not know join the key.
    pub fn key_by<K: Display>(self, part: impl Fn(&Parts) -> K + Send + Sync + 'static) -> Self {
        let keyer: Keyer = Arc::new(move |request, key| {
            key.display(part(request));
            true
        });
        self.edit(|spec| spec.keying.keyers.push(keyer))
    }

    /// Sorts query parameters by name, so that their order makes no difference. Those with the same
    /// name keep their order.
    pub fn sort_query(self) -> Self {
        self.edit(|spec| spec.keying.sort_query = true)
    }

    /// Removes a query parameter from the key and from the request that the handler sees. A `*` at
    /// the end matches any ending, as in `utm_*`.
    pub fn ignore_query(self, name: &str) -> Self {
        self.edit(|spec| spec.keying.ignored_query.push(name.into()))
    }

    /// Leaves the host out of the key, so that nodes which are reached by their own addresses share
    /// their entries.
    ///
    /// A read reaches the handler without `Host`, and without an authority in its URI, so that one
    /// client's host cannot shape what others get. That rules this out around an outgoing client.
    ///
    /// The entries belong to no host. A write purges them if it passes through a policy with this
    /// setting, and [`invalidate_uri`](crate::Cache::invalidate_uri) if it is given a path alone.
    pub fn ignore_host(self) -> Self {
        self.edit(|spec| spec.keying.ignore_host = true)
    }

    /// Names the router that these entries belong to. Layers and handlers with the same scope share
    /// their entries, and no others do. Calls add up, each narrowing the one before.
    ///
    /// Without a scope, each layer and each `#[cached]` handler has entries of its own. Nodes know a
    /// layer by the line of source that makes it, so a scope also lets its entries outlast an edit to
    /// that file, under one [`version`](crate::CacheBuilder::version).
    pub fn scope(self, scope: &str) -> Self {
        self.edit(|spec| spec.keying.scopes.extend((!scope.is_empty()).then(|| scope.into())))
    }

    /// Sends the requests that `predicate` picks to the handler, uncached but within the origin limit.
    pub fn bypass_if(self, predicate: impl Fn(&Parts) -> bool + Send + Sync + 'static) -> Self {
        self.edit(|spec| spec.bypass.push(Arc::new(predicate)))
    }
}
