//! Layers inside layers. The innermost wins: it claims the request, and the outer ones stand back.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use http::request::Parts;
use http::{Extensions, HeaderMap};

use crate::guard::ActiveCall;

/// Credentials that a `public` policy took off a request.
#[derive(Default)]
pub(crate) struct Withheld {
    pub(crate) headers: HeaderMap,
    pub(crate) extensions: Extensions,
}

/// Rides on every request that a layer passes on.
#[derive(Clone)]
pub(crate) struct Nest(Arc<Inner>);

struct Inner {
    /// Part of the key, or an inner layer would wait for the outer one's flight.
    depth: u8,
    claimed: AtomicBool,
    /// The layer holds a permit for the request, which it gives up to one that claims it.
    guarded: bool,
    withheld: Option<Box<Withheld>>,
}

impl Nest {
    pub(crate) fn attach(
        request: &mut Parts,
        withheld: Option<Box<Withheld>>,
        guarded: bool,
    ) -> Self {
        let depth =
            request.extensions.get::<Self>().map_or(0, |outer| outer.0.depth).saturating_add(1);
        let nest = Self(Arc::new(Inner { depth, claimed: false.into(), guarded, withheld }));
        request.extensions.insert(nest.clone());
        nest
    }

    /// Claims the request from any outer layer, and returns how many there are. What one withheld is
    /// put back, for this layer's policy to judge.
    #[inline(always)]
    pub(crate) fn claim(request: &mut Parts) -> u8 {
        request.extensions.get::<Self>().cloned().map_or(0, |outer| outer.give_way(request))
    }

    #[cold]
    fn give_way(self, request: &mut Parts) -> u8 {
        let Self(outer) = self;
        if !outer.claimed.swap(true, Relaxed) && outer.guarded {
            ActiveCall::cede();
        }
        if let Some(withheld) = &outer.withheld {
            request.headers.extend(withheld.headers.clone());
            request.extensions.extend(withheld.extensions.clone());
        }
        outer.depth
    }

    /// Lets go of the credentials that an outer layer withheld, for a request that is to be kept.
    pub(crate) fn forget_withheld(request: &mut Parts) {
        if let Some(Self(outer)) = request.extensions.get_mut() {
            let (depth, claimed) = (outer.depth, true.into());
            *outer = Arc::new(Inner { depth, claimed, guarded: false, withheld: None });
        }
    }

    pub(crate) fn has_withheld(&self) -> bool {
        self.0.withheld.is_some()
    }

    pub(crate) fn is_claimed(&self) -> bool {
        self.0.claimed.load(Relaxed)
    }
}

/// Rides on a write, so that the innermost layer can tell every layer not to purge the request's URL.
#[derive(Clone, Default)]
pub(crate) struct KeepsUrl(Arc<AtomicBool>);

impl KeepsUrl {
    pub(crate) fn attach(request: &mut Parts, keeps: bool) {
        request.extensions.get_or_insert_default::<Self>().0.store(keeps, Relaxed);
    }

    pub(crate) fn tell_outer(request: &Parts) {
        request.extensions.get::<Self>().inspect(|outer| outer.0.store(true, Relaxed));
    }

    pub(crate) fn is_set(&self) -> bool {
        self.0.load(Relaxed)
    }
}
