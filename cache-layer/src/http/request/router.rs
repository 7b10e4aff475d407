//! Which router a request came through. Two routers on one cache may serve the same URL with
//! different handlers, and nothing in a request tells them apart.

use std::hash::{BuildHasher, Hash};
use std::num::NonZeroU32;
use std::panic::Location;

use crate::Cache;

/// This many layers from one line are more likely made for each connection than for each router.
const TOO_MANY: u32 = 100;

/// A router, as every node that runs the same code names it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct RouterId {
    /// Stored with each response. Nodes that build different routers may give two the same `in_key`.
    pub(crate) mark: NonZeroU32,
    /// Mixed into each key. It is zero for a cache's first layer, whose keys so stay as format 1 has
    /// always had them.
    pub(crate) in_key: u64,
}

impl RouterId {
    /// For a policy with a scope, which is the application's own name for its router.
    pub(crate) const SCOPED: Self = Self { mark: NonZeroU32::MAX, in_key: 0 };

    #[inline(always)]
    fn of(identity: impl Hash) -> Self {
        let hash = foldhash::quality::FixedState::default().hash_one(identity);
        Self { mark: NonZeroU32::MIN | hash as u32, in_key: hash }
    }

    /// A layer is known by the line that makes it, and by how many that line has made before.
    pub(crate) fn of_layer(cache: &Cache, site: &'static Location<'static>) -> Self {
        let (is_first, earlier) = cache.layers().add(site);
        if earlier == TOO_MANY {
            tracing::warn!(
                "{site} has made {TOO_MANY} cache layers, each with entries of its own: make the \
                 layer once and clone its service, or give the policy a `.scope(name)`"
            );
        }
        let id = Self::of((site.file(), site.line(), site.column(), earlier));
        if is_first { Self { in_key: 0, ..id } } else { id }
    }

    /// A clone that the application makes of a layer may be for another router.
    pub(crate) fn of_clone(self, cache: &Cache, site: &'static Location<'static>) -> Self {
        cache.layers().add(site);
        Self::of((self.mark, site.line(), site.column()))
    }

    /// A handler under an attribute is known by its type. The hash is a constant.
    #[cfg(feature = "macros")]
    #[inline(always)]
    pub(crate) fn of_handler<H: 'static>() -> Self {
        Self::of(std::any::TypeId::of::<H>())
    }
}
