//! How much the cache does.

use std::fmt;

use serde::{Deserialize, Serialize};

/// How much the cache does. The cache has a mode and so has each route, and the lesser of the two
/// applies.
///
/// Once the origin has answered a read in place of a route that was on, the route's entries are purged.
/// So switching on again never takes a client back to an older answer.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    /// Requests pass as if the layer were not there, and loaders are simply called. The guard does not
    /// protect the origin, and [`get`](crate::Cache::get) finds nothing.
    Off,
    /// As `Off`. Beside that, the cache works out what it would have served, and
    /// [compares](crate::Verification).
    ///
    /// It keeps a hash of each answer in place of the answer, which counts against the memory budget
    /// as the answer would. It makes loads of its own to find the cause of a mismatch. At most once in
    /// ten seconds, it also sees what a `public` route answers without credentials, and verifies each
    /// cached value that the route reads.
    Shadow,
    /// It caches.
    #[default]
    On,
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Off => "off",
            Self::Shadow => "shadow",
            Self::On => "on",
        })
    }
}
