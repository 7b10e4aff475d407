//! Tower middleware that keeps a database alive when a popular cached response expires.
//!
//! A handler goes in, and hundreds of simultaneous misses come out as one call: in one process, or in
//! a whole fleet that shares Redis or Memcached.
//!
//! ```
//! use std::time::Duration;
//! use axum::{Router, routing::get};
//! use cache_layer::{Cache, Policy};
//!
//! # async fn top_products() {}
//! # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), cache_layer::BuildError> {
//! let cache = Cache::builder().build()?; // add .redis("redis://…") for a fleet
//! let policy = Policy::ttl(Duration::from_secs(30))
//!     .stale_while_revalidate(Duration::from_secs(300))
//!     .tag("best-sellers")
//!     .public(); // the same for every visitor
//!
//! let app: Router = Router::new()
//!     .route("/products/top", get(top_products))
//!     .route_layer(cache.layer(policy));
//!
//! cache.invalidate_tag("best-sellers").await; // after the database has committed
//! cache.shutdown().await; // once the server has drained
//! # Ok(()) }
//! ```
//!
//! # Where to start
//!
//! | To | Use |
//! | --- | --- |
//! | Cache a router, or any `http` server or client | [`Cache::layer`] with a [`Policy`] |
//! | Cache one handler, with leaks caught at compile time | [`#[cached]`](cached) and [`#[invalidates]`](invalidates) |
//! | Let operators set lifetimes in a file | [`Cache::layer_from`], or [`Cache::reloadable_layer`] to need no restart |
//! | Cache a function or a value below the handler, as for signed-in users | [`#[memoize]`](memoize), [`Cache::get_or_load`] |
//! | Purge | [`Cache::invalidate_tag`] |
//! | Purge as rows change, whoever changes them | [`Cache::follow_postgres`] |
//! | Do that with no tags at all | [`FollowerBuilder::track_queries`] |
//! | Purge a CDN too | [`Policy::send_surrogate_key`], [`CacheBuilder::on_cdn_purge`] |
//! | Size the memory and the guard, or join a fleet | [`CacheBuilder`] |
//! | Start warm, and survive scans | [`Cache::warm_up`], [`Cache::known_ids`] |
//! | Try it without risk, check its answers, or switch it off | [`Mode`], [`CacheBuilder::verify`], [`Cache::set_mode`] |
//! | See what it is doing | [`Cache::stats`], and the `Cache-Status` header of every response |
//!
//! # What it promises
//!
//! 1. One load for each shareable key at a time: in the whole fleet while its lease holds, and in each
//!    process while Redis is away.
//! 2. Nobody gets another user's response, from the store or by waiting for their load.
//! 3. A hard purge beats a load in flight.
//! 4. Nobody waits at expiry within a stale window.
//! 5. The origin's load is bounded, whatever the number of keys and clients.
//! 6. The cache's own trouble never fails a request: not Redis, not the disk, not a corrupt entry.
//! 7. Memory is bounded.
//! 8. No write to a [followed table](Cache::follow_postgres) is missed, whoever makes it.
//!
//! # What it needs from you
//!
//! - **A hit runs nothing inside the layer.** Put authentication, request ids and tracing outside it.
//! - **Say who a response is for.** A request with a cookie, or any header that may name a user, is not
//!   shared under a `ttl` policy until you choose [`Policy::public`] or [`Policy::per_user`].
//! - **Key what the cache cannot see.** A page that depends on the client's address, or holds a CSP nonce
//!   or a CSRF token, would be shared.
//! - **Give the database a statement timeout.** A query runs on when its [load times
//!   out](CacheBuilder::load_timeout).
//!
//! # Features
//!
//! | Feature | Default | Adds |
//! | --- | --- | --- |
//! | `axum` | yes | Keys that see through `Router::nest`, route names, path parameters and warm-up. **Keep it on under axum**, or nested routers with the same inner path share entries |
//! | `macros` | yes | The attributes |
//! | `redis` | yes | The fleet, on a single server, a cluster or Sentinel |
//! | `toml` | yes | Policies from a file |
//! | `redis-tls` | | `rediss://` URLs, with rustls. It installs ring as the process's crypto provider unless you have installed one first |
//! | `memcached` | | The fleet on Memcached, in place of Redis |
//! | `zookeeper` | | The fleet's locks from ZooKeeper, beside Redis or Memcached |
//! | `disk` | | A store that survives restarts, alone or in a fleet |
//! | `lz4` | | Compression of large entries in Redis, in Memcached and on disk |
//! | `postgres` | | Purges that follow PostgreSQL's log, with rustls |
//! | `sqlx` | | Purges that need no tags, learnt from the queries of an sqlx 0.9 pool. It needs Unix |
//! | `metrics` | | The stats, published through the `metrics` facade |
//! | `admin` | | A router with a live page, lookups and purges |
//! | `aide` | | Handlers under the attributes, in aide 0.15's `api_route` |

#![warn(missing_docs, missing_debug_implementations, unreachable_pub)]
#![cfg_attr(docsrs, feature(doc_cfg))]
// The engine's way to a backend is there whichever backends are compiled in.
#![cfg_attr(not(all(feature = "redis", feature = "axum")), allow(dead_code, unused_imports))]

#[cfg(feature = "admin")]
mod admin;
mod backend;
mod cache;
mod cdn;
mod core;
mod engine;
mod features;
mod guard;
mod http;
#[cfg(feature = "metrics")]
mod metrics;
mod modes;
mod policy;
#[cfg(feature = "postgres")]
mod postgres;
mod purge;
mod route;
#[cfg(test)]
mod simulation;
mod stats;
mod store;
#[cfg(all(feature = "sqlx", unix))]
mod tracking;
mod values;
#[cfg(feature = "axum")]
mod warmup;

#[cfg(feature = "admin")]
pub use crate::admin::{Access, Admin};
#[cfg(feature = "redis")]
pub use crate::backend::redis::RedisCredentials;
pub use crate::cache::{
    BuildError, Cache, CacheBuilder, ErrorCause, Invalidate, KnownIds, ModeChange, Reach,
};
pub use crate::cdn::CdnPurge;
pub use crate::core::Mode;
#[cfg(feature = "toml")]
pub use crate::http::PoliciesHandle;
#[cfg(fuzzing)]
pub use crate::http::fuzzing;
pub use crate::http::{CacheLayer, CacheService, Caching, Purging, ResponseBody, ResponseFuture};
pub use crate::http::{CacheOutcome, OutcomeKind};
pub use crate::http::{ReadYourWritesFuture, ReadYourWritesLayer, ReadYourWritesService};
pub use crate::modes::{Mismatch, MismatchCause, Verification};
pub use crate::policy::Policy;
#[cfg(feature = "toml")]
pub use crate::policy::{Policies, PoliciesError};
#[cfg(feature = "postgres")]
pub use crate::postgres::{FollowError, Follower, FollowerBuilder};
#[cfg(feature = "postgres")]
pub use crate::stats::FollowerStats;
pub use crate::stats::{RouteStats, Stats};
#[cfg(all(feature = "sqlx", unix))]
pub use crate::tracking::{PoolBuilder, TrackedRoute, TrackedTable, outside_loads};
pub use crate::values::{LoadError, LocalValues, in_current_load};
#[cfg(feature = "axum")]
pub use crate::warmup::{WarmUp, WarmUpBuilder};
/// The version of the crate whose pool [`CacheBuilder::redis_pool`] takes.
#[cfg(feature = "redis")]
pub use deadpool_redis;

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

#[cfg(feature = "macros")]
#[doc = include_str!("values/memoize.md")]
pub use cache_layer_macros::memoize;
