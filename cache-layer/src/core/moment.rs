//! Points in time, as the purge logs count it.

use serde::{Deserialize, Serialize};

use super::Millis;

/// A point in a fleet's purge log. Epoch zero is a node that has never seen it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Position {
    pub(crate) epoch: u64,
    pub(crate) number: u64,
}

impl Position {
    /// Of a purge that the log has yet to number. No node has ever read this far.
    pub(crate) const UNREACHABLE: Self = Self { epoch: u64::MAX, number: u64::MAX };

    /// `other`, if it lies further on in the same log.
    pub(crate) fn advanced_to(self, other: Self) -> Self {
        if other.epoch == self.epoch && other.number > self.number { other } else { self }
    }
}

/// A time, and where this node's purge log and the fleet's stood then.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Moment {
    pub(crate) purge_log: u64,
    pub(crate) at: Millis,
    pub(crate) fleet_log: Position,
}

impl Moment {
    pub(crate) fn or_earlier(self, other: Option<Self>) -> Self {
        self.min(other.unwrap_or(self))
    }
}
