//! Entries, leases and the purge log outside the process, and carrying on without them.
//!
//! A [`Backend`] is the server or file that holds them. The nodes that share one are a fleet, and
//! [`Fleet`] is one node's part in that: the same logic over any backend.

pub(crate) mod codec;
mod compression;
mod copies;
mod deadline;
#[cfg(feature = "disk")]
pub(crate) mod disk;
mod document;
mod fleet;
#[cfg(any(feature = "memcached", feature = "zookeeper"))]
mod host;
mod lease;
mod lock_service;
#[cfg(feature = "memcached")]
pub(crate) mod memcached;
mod mirror;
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
