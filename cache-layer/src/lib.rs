//! Tower middleware that keeps a database alive when a popular cached response expires.

#![warn(missing_docs, missing_debug_implementations, unreachable_pub)]
#![cfg_attr(docsrs, feature(doc_cfg))]
// The engine's way to a second tier is there whichever tiers are compiled in.
#![cfg_attr(not(all(feature = "redis", feature = "axum")), allow(dead_code, unused_imports))]

#[cfg(feature = "admin")]
mod admin;
mod cache;
mod decide;
mod engine;
mod fleet;
mod flight;
mod guard;
mod http;
mod ledger;
mod model;
mod policy;
mod store;

#[cfg(feature = "admin")]
pub use crate::admin::{Access, Admin};
pub use crate::cache::{
    BuildError, Cache, CacheBuilder, Invalidate, KnownIds, LoadError, Reach, RouteStats, Stats,
};
pub use crate::http::{CacheLayer, CacheService, Caching, ResponseBody, ResponseFuture};
#[cfg(feature = "axum")]
pub use crate::http::{WarmUp, WarmUpBuilder};
pub use crate::policy::Policy;
#[cfg(feature = "toml")]
pub use crate::{
    http::{PoliciesLayer, PoliciesService},
    policy::{Policies, PoliciesError},
};

#[cfg(feature = "macros")]
#[doc(hidden)]
pub use crate::http::attribute as __private;
#[cfg(feature = "macros")]
pub use crate::http::attribute::{Covered, KeyPart};

#[cfg(feature = "macros")]
#[doc = include_str!("http/attribute/cached.md")]
pub use cache_layer_macros::cached;

#[cfg(feature = "macros")]
#[doc = include_str!("http/attribute/invalidates.md")]
pub use cache_layer_macros::invalidates;
