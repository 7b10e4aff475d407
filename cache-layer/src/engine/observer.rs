//! The one seam through which a feature learns what the engine does. A hit calls no observer.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use super::{Load, NewEntry, Route};
use crate::core::{Dependencies, Entry, Purge, PurgeSource};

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

pub(crate) type Observers = Chain<Arc<dyn Observer>>;

/// A list that only grows, so that reading it takes no lock.
pub(crate) struct Chain<T>(OnceLock<Box<(T, Self)>>);

impl<T> Default for Chain<T> {
    fn default() -> Self {
        Self(OnceLock::new())
    }
}

impl<T> Chain<T> {
    pub(crate) fn push(&self, item: T) {
        let (mut end, mut link) = (self, Some(Box::new((item, Self::default()))));
        while let Some(new) = link.take() {
            link = end.0.set(new).err();
            end = end.0.get().map_or(end, |taken| &taken.1);
        }
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &T> {
        std::iter::successors(self.0.get(), |link| link.1.0.get()).map(|link| &link.0)
    }
}
