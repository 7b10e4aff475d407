//! The purges that this node knows of.
//!
//! Nothing is searched for or deleted. Each purge takes the next number, a load notes the latest
//! number before it calls the origin, and an entry is purged if one of its tags has a later one. So a
//! purge costs the same for any number of entries, needs no clocks, and covers tags that are only
//! learnt from the result.
//!
//! The log is bounded, so before it forgets a purge every entry is checked against it: a sweep, which
//! runs in the background.

mod behind;
mod counts;
mod doubt;
mod filter;
mod follower;
mod log;

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, OnceLock, Weak};

use parking_lot::RwLock;

pub(crate) use self::behind::{BEHIND, Behind};
pub(crate) use self::filter::Filter;
pub(crate) use self::follower::FollowerState;
#[cfg(feature = "postgres")]
pub(crate) use self::follower::PATIENCE;
pub(crate) use self::log::{CAPACITY, Log, Validity};
use crate::core::{Entry, Families, Lifetimes, Millis, Purge, Tag};

/// What the log asks of whoever holds the entries.
pub(crate) trait Owner: Send + Sync {
    /// Has every entry passed to [`PurgeLog::keeps`] soon, and then [`PurgeLog::swept`] called.
    fn sweep_soon(self: Arc<Self>);

    /// Starts following the fleet's purges again.
    fn resume(self: Arc<Self>);
}

#[derive(Default)]
pub(crate) struct PurgeLog {
    pub(crate) counts: counts::Counts,
    pub(crate) families: Arc<Families>,
    /// The log's head, readable without the lock.
    head: AtomicU64,
    log: RwLock<Log>,
    filters: RwLock<Vec<Weak<Filter>>>,
    followers: RwLock<Vec<Arc<FollowerState>>>,
    /// Changed only while `log` is locked for writing.
    doubts: RwLock<Vec<doubt::Doubt>>,
    pub(crate) sweep_wanted: tokio::sync::Notify,
    owner: OnceLock<Weak<dyn Owner>>,
    interrupted: AtomicBool,
}

impl PurgeLog {
    #[inline]
    pub(crate) fn head(&self) -> u64 {
        self.head.load(SeqCst)
    }

    pub(crate) fn record(&self, purge: Purge, at: Millis) {
        for filter in self.filters.read().iter().filter_map(Weak::upgrade) {
            filter.observe(purge);
        }
        let mut log = self.log.write();
        let number = log.head() + 1;
        log.record(purge, number, at);
        self.head.store(number, SeqCst);
        let sweeps = log.take_sweep();
        drop(log);
        if sweeps && let Some(owner) = self.owner() {
            owner.sweep_soon();
        }
    }

    pub(crate) fn set_owner(&self, owner: Weak<dyn Owner>) {
        let _ = self.owner.set(owner);
        self.swept(0);
    }

    /// Every entry has been checked against the purges up to `position`.
    pub(crate) fn swept(&self, position: u64) {
        self.log.write().keep_after(position);
    }

    fn owner(&self) -> Option<Arc<dyn Owner>> {
        self.owner.get()?.upgrade()
    }

    /// Notes that nothing follows the fleet's purges any more. The head moves, so that the next hit
    /// leaves its fast path and resumes that.
    pub(crate) fn interrupt(&self) {
        let mut log = self.log.write();
        self.interrupted.store(true, SeqCst);
        log.skip_one();
        self.head.store(log.head(), SeqCst);
    }

    pub(crate) fn attach(&self, filter: &Arc<Filter>) {
        let mut filters = self.filters.write();
        filters.retain(|filter| filter.strong_count() > 0);
        filters.push(Arc::downgrade(filter));
    }

    /// Whether the entry is known to have escaped every hard purge. Marks it stale after a soft one.
    #[inline]
    pub(crate) fn clears(&self, entry: &Entry) -> bool {
        if entry.checked() != self.head() {
            self.check(entry);
        }
        !entry.is_purged_or_doubted()
    }

    /// The same, except that a doubted entry passes: it is worth storing, and may be a fallback.
    pub(crate) fn keeps(&self, entry: &Entry) -> bool {
        self.clears(entry) || !entry.is_purged()
    }

    fn check(&self, entry: &Entry) {
        if self.interrupted.load(SeqCst)
            && tokio::runtime::Handle::try_current().is_ok()
            && self.interrupted.swap(false, SeqCst)
            && let Some(owner) = self.owner()
        {
            owner.resume();
        }
        let log = self.log.read();
        match log.validity(&entry.tags, entry.checked()) {
            Validity::Clean => {}
            Validity::Stale => entry.mark_due(),
            Validity::Purged => entry.mark_purged(),
        }
        self.check_doubts(entry);
        entry.checked_up_to(log.head());
    }

    /// Whether the result of a load that began at `since` is too old for a caller who came at `came`.
    pub(crate) fn purged_between(&self, tags: &[Tag], since: u64, came: u64) -> bool {
        since < came && self.log.read().purged_between(tags, since, came)
    }

    /// Whether any purge, hard or soft, has named one of these tags after `since`.
    pub(crate) fn has_touched(&self, tags: &[Tag], since: u64) -> bool {
        self.log.read().validity(tags, since) != Validity::Clean
    }

    /// When one of `tags` last had a hard purge.
    #[cfg(all(feature = "sqlx", unix))]
    pub(crate) fn purged_at(&self, tags: &[Tag]) -> Option<Millis> {
        self.log.read().last_purges(tags).0
    }

    #[cfg(all(feature = "sqlx", unix))]
    pub(crate) fn last_purged(&self, tags: &[Tag]) -> Option<Tag> {
        self.log.read().last_purged(tags)
    }

    /// Shortens the life of a value whose load began within `lag` of a purge, since it may have been
    /// read from a replica that had yet to see the write.
    pub(crate) fn allow_for_lag(
        &self,
        life: &mut Lifetimes,
        tags: &[Tag],
        lag: Millis,
        began: Millis,
        now: Millis,
    ) {
        let (hard, soft) = self.log.read().last_purges(tags);
        let left = |purged_at: Option<Millis>| {
            let caught_up = purged_at? + lag;
            (began < caught_up).then_some(caught_up - now)
        };
        if let Some(left) = left(soft) {
            life.refresh_within(left);
        }
        if let Some(left) = left(hard) {
            life.end_within(left);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::core::{Content, Outcome, PurgeKind};

    #[test]
    fn an_entry_remembers_what_a_check_found() {
        let purge_log = PurgeLog::default();
        let mut entry =
            Entry::new(1, Content::HitForMiss(Outcome::Status), Lifetimes::default(), 0, 0);
        entry.tags = vec![Tag(1)].into();
        purge_log.record(Purge::soft(Tag(1)), 0);
        assert!(purge_log.clears(&entry) && entry.is_due() && entry.checked() == 1);
        purge_log.record(Purge::hard(Tag(1)), 0);
        assert!(!purge_log.clears(&entry) && !purge_log.clears(&entry));
        assert_eq!(
            [1, 2].map(|came| purge_log.purged_between(&entry.tags, 0, came)),
            [false, true]
        );
    }

    #[test]
    fn a_load_soon_after_a_purge_lives_until_the_replica_has_caught_up() {
        let purge_log = PurgeLog::default();
        purge_log.record(Purge::hard(Tag(1)), 1000);
        purge_log.record(Purge::soft(Tag(2)), 1000);
        let life = |tag, began| {
            let mut life = Lifetimes::fresh_for(9000);
            purge_log.allow_for_lag(&mut life, &[Tag(tag)], 2000, began, began + 100);
            (life.fresh, life.total())
        };
        assert_eq!([life(1, 1500), life(2, 1500)], [(1400, 1400), (1400, 9000)]);
        assert_eq!([life(1, 3000), life(3, 1500)], [(9000, 9000); 2]);
    }

    #[test]
    fn dropped_filters_do_not_pile_up() {
        let purge_log = PurgeLog::default();
        (0..3).for_each(|_| purge_log.attach(&Arc::new(Filter::new("a", 100))));
        assert_eq!(purge_log.filters.read().len(), 1);
    }

    #[test]
    fn a_filter_refuses_only_while_it_is_whole() {
        let (purge_log, filter) = (PurgeLog::default(), Arc::new(Filter::new("a", 100)));
        purge_log.attach(&filter);
        // A later one must not displace it.
        purge_log.attach(&Arc::new(Filter::new("c", 100)));
        let (id, foreign) = (filter.tag("7"), Filter::new("b", 100).tag("7"));
        assert!(!filter.refuses(id));
        filter.mark_filled(filter.fill_needed().unwrap());
        purge_log.record(Purge::hard(id), 0);
        purge_log.record(Purge { tag: foreign, kind: PurgeKind::Added }, 0);
        assert!(filter.refuses(id) && filter.refuses(foreign));
        purge_log.record(Purge { tag: id, kind: PurgeKind::Added }, 0);
        assert!(!filter.refuses(id) && filter.refuses(filter.tag("8")));
        purge_log.record(Purge::soft(Tag::ALL), 0);
        assert!(!filter.refuses(filter.tag("8")));
    }
}
