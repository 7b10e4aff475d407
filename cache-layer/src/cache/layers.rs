//! How many layers each line of the application has made on one cache.

use std::panic::Location;

use foldhash::HashMap;
use parking_lot::Mutex;

#[derive(Default)]
pub(crate) struct Layers {
    sites: Mutex<HashMap<&'static Location<'static>, u32>>,
    /// One count for all of them, since two can meet at the same entry.
    #[cfg(feature = "toml")]
    pub(crate) reloads: std::sync::Arc<std::sync::atomic::AtomicU32>,
}

impl Layers {
    /// Counts a layer. Returns whether it is the cache's first, and how many its line has made before.
    pub(crate) fn add(&self, site: &'static Location<'static>) -> (bool, u32) {
        let mut sites = self.sites.lock();
        let is_first = sites.is_empty();
        let count = sites.entry(site).or_default();
        (is_first, std::mem::replace(count, count.wrapping_add(1)))
    }

    pub(crate) fn is_single(&self) -> bool {
        self.sites.lock().values().eq([&1])
    }
}
