//! The one seam through which a feature learns what the engine does. A hit calls no observer.

use std::time::Duration;

use super::{Load, NewEntry};
use crate::core::{Dependencies, Entry, Purge, PurgeSource};
use crate::route::Route;

/// The engine keeps its observers, so one must not keep the engine.
pub(crate) trait Observer: Send + Sync {
    /// A call to the origin that is no load begins.
    fn bypassed(&self, _: &Route) {}

    /// A load has ended.
    fn called(&self, _: &Route, _took: Duration) {}

    /// A result is about to become an entry, and may be given more tags.
    fn loaded(&self, _: &Load, _: &mut NewEntry, _: &Dependencies) {}

    /// An entry has come from the backend, and may be given more tags before it is held to the purges.
    fn fetched(&self, _: &Load, _: &mut Entry) {}

    /// An entry is offered to the store, from a load or from the backend.
    fn stored(&self, _: &Entry) {}

    /// This node has made a purge.
    fn purged(&self, _: Purge, _: PurgeSource) {}

    /// Whether the load's route is out of use for now. It then takes no entry from the backend, and is
    /// not refreshed ahead.
    fn pauses(&self, _: &Load) -> bool {
        false
    }

    /// The cache has been shut down or dropped.
    fn stopped(&self) {}
}
