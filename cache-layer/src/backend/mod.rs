//! The second tier: leases, shared entries and the purge log, and carrying on without them.

pub(crate) mod codec;
mod compression;
mod copies;
mod deadline;
#[cfg(feature = "disk")]
pub(crate) mod disk;
#[cfg(feature = "postgres")]
mod duty;
mod fleet;
mod follower;
#[cfg(any(feature = "memcached", feature = "zookeeper"))]
mod host;
mod lease;
mod lock_service;
#[cfg(feature = "memcached")]
pub(crate) mod memcached;
mod notifier;
mod orphans;
#[cfg(feature = "redis")]
pub(crate) mod redis;

mod register;
mod share;
mod supervise;
mod sweep;
mod traits;
#[cfg(feature = "zookeeper")]
pub(crate) mod zookeeper;

pub(crate) use self::copies::Copies;
pub(crate) use self::fleet::{BackendConfig, Fleet, Health, Register};
pub(crate) use self::lease::{Decode, Fetched, Lease, Turn};
pub(crate) use self::lock_service::{Acquired, LockGuard, LockService};
pub(crate) use self::notifier::Notifier;
pub(crate) use self::traits::*;
