//! Doubt: what a node makes of its entries when purges of their tags may be failing to reach it.
//!
//! No write is known, so nothing is purged. A doubted entry is not fresh, but `stale_if_error` may
//! still serve it, and it is fresh again if the purges turn out to have spared it. Doubt is one node's
//! own, and costs the others nothing.

use super::PurgeLog;
use crate::core::{Entry, Tag};

#[cfg_attr(not(feature = "postgres"), allow(dead_code))]
pub(super) struct Doubt {
    /// Who raised it.
    source: Tag,
    tags: Vec<Tag>,
    /// It holds for the loads that began before the log reached this.
    number: u64,
}

impl Doubt {
    fn covers(&self, entry: &Entry) -> bool {
        self.tags.iter().any(|tag| *tag == Tag::ALL || entry.tags.contains(tag))
    }
}

impl PurgeLog {
    /// Doubts the entries so far that have one of `tags`, in place of what `source` doubted before.
    /// With no tags, that doubt ends.
    #[cfg(feature = "postgres")]
    pub(crate) fn doubt(&self, source: Tag, tags: Vec<Tag>) {
        let (mut log, mut doubts) = (self.log.write(), self.doubts.write());
        log.skip_one();
        doubts.retain(|doubt| doubt.source != source);
        doubts.extend((!tags.is_empty()).then(|| Doubt { source, tags, number: log.head() }));
        self.head.store(log.head(), std::sync::atomic::Ordering::SeqCst);
    }

    /// For an entry from the backend, of which this node cannot tell how old its parts are.
    pub(crate) fn doubt_if_covered(&self, entry: &Entry) {
        entry.set_doubted(self.doubts.read().iter().any(|doubt| doubt.covers(entry)));
    }

    pub(super) fn check_doubts(&self, entry: &Entry) {
        let doubts = self.doubts.read();
        match doubts.iter().filter(|doubt| doubt.covers(entry)).map(|doubt| doubt.number).max() {
            Some(number) if entry.checked() < number => entry.set_doubted(true),
            Some(_) => {}
            None => entry.set_doubted(false),
        }
    }
}
