//! The cache and policy that a request meets.

use std::sync::Arc;

use http::request::Parts;

use super::body::RequestBody;
use super::flags;
use super::router::RouterId;
use crate::core::Mode;
use crate::policy::Audience;
use crate::route::Route;
use crate::{Cache, Policy};

/// The cache and policy that a request meets, and what its way in adds to them.
#[derive(Clone, Copy)]
pub(crate) struct RouteContext<'a> {
    pub(crate) cache: &'a Cache,
    pub(crate) policy: &'a Policy,
    pub(crate) router: RouterId,
    /// A further part of the key.
    pub(crate) keyed: &'a [u8],
    /// The body of a read that has one, once it has arrived.
    pub(crate) body: Option<&'a RequestBody>,
    /// Who may see the response was checked on the way in.
    pub(crate) checked: bool,
    /// Each part of `keyed` says that nobody is signed in, and nothing was checked.
    pub(crate) unidentified: bool,
    /// The handler's arguments were checked when it was compiled.
    pub(crate) vetted: bool,
    /// The parameters for templates. It is called only when a load or refresh needs them.
    pub(crate) parameters: &'a dyn Fn(&mut Parts) -> Vec<(String, String)>,
}

impl<'a> RouteContext<'a> {
    #[inline]
    pub(crate) fn new(cache: &'a Cache, policy: &'a Policy, router: RouterId) -> Self {
        Self {
            cache,
            policy,
            router: if policy.spec().keying.scopes.is_empty() { router } else { RouterId::SCOPED },
            keyed: &[],
            body: None,
            checked: false,
            unidentified: false,
            vetted: false,
            parameters: &flags::parameters,
        }
    }

    /// Whether the response is not for everyone, so that other caches must not share it.
    pub(crate) fn is_restricted(&self) -> bool {
        let spec = self.policy.spec();
        self.checked
            || match spec.keying.audience {
                Audience::PerUser { .. } => true,
                Audience::Client => spec.ttl.is_some(),
                Audience::Anonymous | Audience::Public => false,
            }
    }

    pub(crate) fn to_owned(self, request: &mut Parts) -> OwnedContext {
        OwnedContext {
            cache: self.cache.clone(),
            policy: self.policy.clone(),
            router: self.router,
            keyed: self.keyed.into(),
            checked: self.checked,
            unidentified: self.unidentified,
            vetted: self.vetted,
            parameters: (self.parameters)(request),
        }
    }

    fn name<'r>(&self, request: &'r Parts) -> &'r str
    where
        'a: 'r,
    {
        self.policy.spec().name.as_deref().unwrap_or_else(|| flags::route_name(request))
    }

    pub(crate) fn route(&self, request: &Parts) -> Arc<Route> {
        self.cache.engine().route(self.name(request))
    }

    pub(crate) fn mode(&self, request: &Parts) -> Mode {
        self.cache.modes().mode(self.policy.spec().rules.mode, || self.name(request))
    }
}

/// A [`RouteContext`] that can wait, as for its request's body.
pub(crate) struct OwnedContext {
    pub(crate) cache: Cache,
    pub(crate) policy: Policy,
    router: RouterId,
    keyed: Box<[u8]>,
    checked: bool,
    unidentified: bool,
    vetted: bool,
    parameters: Vec<(String, String)>,
}

impl OwnedContext {
    pub(crate) fn lend<T>(
        &self,
        body: Option<&RequestBody>,
        to: impl FnOnce(RouteContext<'_>) -> T,
    ) -> T {
        to(RouteContext {
            cache: &self.cache,
            policy: &self.policy,
            router: self.router,
            keyed: &self.keyed,
            body,
            checked: self.checked,
            unidentified: self.unidentified,
            vetted: self.vetted,
            parameters: &|_| self.parameters.clone(),
        })
    }
}
