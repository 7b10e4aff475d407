//! What a fleet needs of a backend. Every call may be carried out twice, and must mean the same as once.

use std::future::ready;
use std::sync::Arc;

use futures_util::future::BoxFuture;

use super::notifier::Notifier;
pub(crate) use crate::core::Position;
use crate::core::{Key, Millis, Purge, digest};

pub(crate) type Reply<'a, T> = BoxFuture<'a, Result<T, BackendError>>;

pub(crate) trait Backend: Send + Sync + 'static {
    /// What log lines call it.
    fn name(&self) -> &'static str;

    /// Connects anew. Returns whether `notifier` will hear of leases and purges, which are otherwise
    /// polled for.
    fn connect<'a>(&'a self, notifier: &'a Arc<Notifier>) -> Reply<'a, bool>;

    /// Checks, once a second, that the connection still leads to the right place.
    fn check(&self) -> Reply<'_, ()>;

    /// Finishes what is queued, and lets go of connections and files.
    fn close(&self) -> BoxFuture<'_, ()>;

    /// Gives an entry other than the known one, or else the lease, so that a miss can be one round trip.
    fn claim<'a>(&'a self, claim: &'a Claim) -> Reply<'a, Claimed>;

    /// Writes `records` and ends the lease, if `token` still holds it. Returns whether it did.
    fn commit<'a>(&'a self, slot: Slot, token: u64, records: &'a [Record]) -> Reply<'a, bool>;

    /// Appends `purges` to the log, then reads what lies past `from`, or from the start if the epoch
    /// is another. A log that is missing, or whose head is before `from`, restarts as `spare_epoch`.
    fn exchange<'a>(
        &'a self,
        from: Position,
        purges: &'a [Purge],
        spare_epoch: u64,
    ) -> Reply<'a, Page>;

    /// The most purges that one exchange may carry.
    fn purge_batch(&self) -> usize {
        500
    }

    /// Whether the log may be lost at any moment, as by eviction, and not just in an accident.
    fn is_volatile(&self) -> bool {
        false
    }

    /// Whether the last exchange reached so many of the log's copies that every other such exchange
    /// meets one of them. Without that, nodes may be cut off from each other and not know it.
    fn has_quorum(&self) -> bool {
        true
    }

    /// Hears of each purge as it is made, even when the backend is gone. It must be quick.
    fn note_purge(&self) {}

    /// Hears whether a crash now could lose the purge of a write. It must be quick.
    fn note_dirty(&self, _: bool) {}

    /// Whether other processes use it too. If none does, every lease is free and none is lost, and it
    /// keeps its own entries usable. The defaults of the calls below suit such a backend.
    fn is_shared(&self) -> bool {
        true
    }

    /// Extends a lease. Returns whether the token still holds it.
    fn renew(&self, _: Slot, _token: u64, _term: Millis) -> Reply<'_, bool> {
        Box::pin(ready(Ok(true)))
    }

    /// Ends the lease with nothing stored, if the token still holds it. If it does not, the waiters are
    /// notified all the same, since the note that they wait was lost with the lease.
    fn release(&self, _: Slot, _token: u64, _: Option<ReleaseReason>) -> Reply<'_, ()> {
        Box::pin(ready(Ok(())))
    }

    /// Keeps the entry with this id for a TTL from now, without changing its age.
    fn extend(&self, _: Slot, _id: u64, _ttl: Millis) -> Reply<'_, ()> {
        Box::pin(ready(Ok(())))
    }

    /// Notes that no purge up to this position has touched the entry with this id.
    fn mark_checked(&self, _: Slot, _id: u64, _: Position) -> Reply<'_, ()> {
        Box::pin(ready(Ok(())))
    }

    /// Reports this node's use of the fleet-wide limit on loads, and returns its share.
    fn share(&self, report: Report) -> Reply<'_, usize> {
        Box::pin(ready(Ok(report.budget)))
    }
}

#[derive(Clone, Debug)]
pub(crate) enum BackendError {
    /// It cannot be used now, and is probed until it can.
    Away(String),
    /// It turned this one operation down, as when it is full.
    Refused(String),
    /// It is of no further use to this process.
    #[cfg_attr(not(feature = "disk"), allow(dead_code))]
    Gone(String),
}

impl BackendError {
    pub(super) fn cause(&self) -> &str {
        let (Self::Away(cause) | Self::Refused(cause) | Self::Gone(cause)) = self;
        cause
    }
}

/// Where an entry and its lease are: cryptographic hashes of the base key and of the whole key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Slot {
    pub(crate) base: u128,
    pub(crate) variant: Option<u128>,
    /// Every version of the application shares it.
    pub(crate) lasting: bool,
}

impl Slot {
    pub(crate) fn of(key: &Key) -> Self {
        let hash = |bytes: &[u8]| u128::from_be_bytes(digest(bytes));
        Self {
            base: hash(key.base_bytes()),
            variant: key.is_variant().then(|| hash(key.bytes())),
            lasting: key.is_lasting(),
        }
    }

    /// One hash for the slot in this version of the application, and in a namespace if one is given.
    #[cfg(any(feature = "disk", feature = "memcached", feature = "zookeeper"))]
    pub(super) fn name(self, namespace: Option<&str>, version: &str) -> u128 {
        let mut key = crate::core::KeyBuf::default();
        namespace.inspect(|namespace| key.field(namespace.as_bytes()));
        key.field(if self.lasting { b"" } else { version.as_bytes() });
        key.field(&self.variant.unwrap_or(self.base).to_be_bytes());
        u128::from_be_bytes(digest(key.bytes()))
    }

    /// The number in the notice that this slot's lease has ended.
    pub(crate) fn bucket(self) -> u16 {
        self.variant.unwrap_or(self.base) as u16
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Urgency {
    /// Someone is waiting.
    Miss,
    /// Nobody is, so any node's recent failure is reason enough not to load.
    Refresh,
    /// Only an entry will do. Without one the answer is `Ended` with [`ReleaseReason::ALONE`].
    Read,
    /// The value is at hand: take the lease from a load, but not from another write.
    Write,
    /// A write that has waited long enough: take the lease from whoever holds it.
    Seize,
}

#[cfg(any(feature = "disk", feature = "memcached"))]
impl Urgency {
    pub(super) fn writes(self) -> bool {
        matches!(self, Self::Write | Self::Seize)
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Claim {
    pub(crate) slot: Slot,
    pub(crate) token: u64,
    pub(crate) lease: Millis,
    pub(crate) urgency: Urgency,
    /// The id of the entry that the claimant has no use for, or zero.
    pub(crate) known: u64,
    /// The token of the lease that the claimant has been waiting on, or zero.
    pub(crate) awaited: u64,
    pub(crate) fence: Fence,
}

/// Where a claimant stands with the fleet's lock service. A lease that came with a lock gives way to a
/// later lock, and any other lease to none.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fence {
    /// It does without.
    None,
    /// It has yet to ask for the lock, so it is told [`Claimed::Vacant`] in place of getting the lease.
    Pending,
    Held(u64),
}

#[cfg(any(test, feature = "memcached"))]
impl Fence {
    /// Whether a lease that was taken with this fence gives way.
    pub(crate) fn deposes(self, earlier: Option<u64>) -> bool {
        earlier.is_some_and(|earlier| self == Self::Pending || self.number() > Some(earlier))
    }

    pub(crate) fn number(self) -> Option<u64> {
        if let Self::Held(number) = self { Some(number) } else { None }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Claimed {
    Entry {
        id: u64,
        age: Millis,
        bytes: Vec<u8>,
        /// Where a sweep last found it clean. Epoch zero if none has.
        checked: Position,
    },
    Lease,
    Busy {
        holder: u64,
        left: Millis,
    },
    /// The awaited load ended with nothing stored, and this code.
    Ended(u16),
    /// The lease is for whoever holds the lock.
    Vacant,
}

/// What a lease leaves behind when nothing is stored.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ReleaseReason {
    /// A failure's code, or [`ReleaseReason::ALONE`].
    pub(crate) code: u16,
    pub(crate) ttl: Millis,
}

impl ReleaseReason {
    /// The result cannot be passed on, so each waiting node loads for itself, all at once.
    pub(crate) const ALONE: u16 = 0;
}

/// An entry to write. Its id is the token of the lease.
#[derive(Clone, Debug)]
pub(crate) struct Record {
    pub(crate) slot: Slot,
    pub(crate) ttl: Millis,
    /// Zero, except in a node's own copy of an entry that another has loaded.
    #[cfg_attr(not(feature = "disk"), allow(dead_code))]
    pub(crate) age: Millis,
    pub(crate) bytes: Vec<u8>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Page {
    pub(crate) epoch: u64,
    /// Purges up to here have been dropped from the log.
    pub(crate) floor: u64,
    /// In order of their numbers.
    pub(crate) purges: Vec<Logged>,
    /// Whether more purges follow.
    pub(crate) more: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Logged {
    pub(crate) purge: Purge,
    pub(crate) number: u64,
    pub(crate) age: Millis,
}

/// One node's use of the fleet-wide limit.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Report {
    pub(crate) node: u64,
    pub(crate) budget: usize,
    pub(crate) wanted: usize,
    /// The loads that it runs or is entitled to start.
    pub(crate) holding: usize,
    /// How long its share is kept if it falls silent. Zero gives it up.
    pub(crate) ttl: Millis,
}
