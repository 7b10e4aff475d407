//! A bounded map from tag to the number of its latest purge.

use std::collections::BTreeMap;

use foldhash::HashMap;

use crate::core::{Millis, Purge, PurgeKind, Tag};

/// How many tags a log remembers, here and in the backend.
pub(crate) const CAPACITY: usize = 100_000;

/// How far a log grows while it waits for a sweep.
const OVERDRAFT: usize = 4 * CAPACITY;

/// How many buckets the tags share. Few enough to stay in a processor's cache.
const BUCKETS: usize = 1 << 15;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Validity {
    Clean,
    Stale,
    Purged,
}

#[derive(Clone, Copy, Default)]
struct Latest {
    hard: u64,
    earlier_hard: u64,
    soft: u64,
    hard_at: Millis,
    soft_at: Millis,
}

impl Latest {
    fn number(&self) -> u64 {
        self.hard.max(self.soft)
    }
}

#[derive(Default)]
pub(crate) struct Log {
    by_tag: HashMap<Tag, Latest>,
    by_number: BTreeMap<u64, Tag>,
    /// The low bits of the latest purge of any tag in each bucket, from the first purge on. Like a Bloom
    /// filter, it spares a hit on an entry with many tags nearly all of its lookups in `by_tag`.
    by_bucket: Vec<u16>,
    /// Purges up to here may have been forgotten.
    floor: u64,
    head: u64,
    /// Purges since the last sweep.
    unswept: usize,
    /// Entries may have yet to be checked against the purges after this one.
    kept_after: Option<u64>,
}

impl Log {
    pub(crate) fn head(&self) -> u64 {
        self.head
    }

    /// Notes a purge made at `at`. Numbers must rise; one that does not has been seen.
    pub(crate) fn record(&mut self, purge: Purge, number: u64, at: Millis) {
        if number <= self.head {
            return;
        }
        self.head = number;
        self.unswept += 1;
        let latest = self.by_tag.entry(purge.tag).or_default();
        self.by_number.remove(&latest.number());
        if purge.kind == PurgeKind::Soft {
            (latest.soft, latest.soft_at) = (number, at);
        } else {
            (latest.earlier_hard, latest.hard, latest.hard_at) = (latest.hard, number, at);
        }
        self.by_number.insert(number, purge.tag);
        self.by_bucket.resize(BUCKETS, 0);
        buckets(purge.tag).into_iter().for_each(|bucket| self.by_bucket[bucket] = number as u16);
        // Twice, so that an overdraft is paid back.
        self.forget_oldest();
        self.forget_oldest();
    }

    fn forget_oldest(&mut self) {
        let Some(oldest) = self.by_number.first_entry() else { return };
        let is_needed = self.kept_after.is_some_and(|swept| *oldest.key() > swept);
        if self.by_tag.len() > if is_needed { OVERDRAFT } else { CAPACITY } {
            let (number, tag) = oldest.remove_entry();
            self.by_tag.remove(&tag);
            self.floor = self.floor.max(number);
        }
    }

    /// Puts off forgetting the purges after `swept`.
    pub(super) fn keep_after(&mut self, swept: u64) {
        self.kept_after = Some(swept);
    }

    /// Whether it is time to check every entry against the log. One that is checked each time this
    /// says so is never older than a purge that has been forgotten.
    pub(crate) fn take_sweep(&mut self) -> bool {
        let is_due = self.unswept.min(self.by_tag.len()) >= CAPACITY / 2;
        if is_due {
            self.unswept = 0;
        }
        is_due
    }

    /// Takes a number for no purge.
    pub(super) fn skip_one(&mut self) {
        self.head += 1;
    }

    /// Admits that the purges up to `floor` will never be known.
    pub(crate) fn skip_to(&mut self, floor: u64) {
        self.floor = self.floor.max(floor);
        self.head = self.head.max(floor);
    }

    /// Leaves out most tags that have no purge after `since`.
    fn latest(&self, tags: &[Tag], since: u64) -> impl Iterator<Item = &Latest> {
        let (all, mut tags) = (self.by_bucket.first_chunk::<BUCKETS>(), tags.iter());
        // An old number that has wrapped round can only seem later than it is.
        let (head, unseen) = (self.head as u16, self.head.saturating_sub(since));
        let is_recent = move |number: u16| u64::from(head.wrapping_sub(number)) < unseen;
        // One search for each tag that it finds, since a chain of adapters takes four times as long.
        let suspects = std::iter::from_fn(move || {
            let all = all?;
            tags.find(|tag| buckets(**tag).into_iter().all(|bucket| is_recent(all[bucket])))
        });
        suspects.chain([&Tag::ALL]).filter_map(|tag| self.by_tag.get(tag))
    }

    /// What the purges after `since` did to an entry with these tags.
    pub(crate) fn validity(&self, tags: &[Tag], since: u64) -> Validity {
        if since < self.floor {
            return Validity::Purged;
        }
        let of = |latest: &Latest| match latest {
            _ if latest.hard > since => Validity::Purged,
            _ if latest.soft > since => Validity::Stale,
            _ => Validity::Clean,
        };
        self.latest(tags, since).map(of).max().unwrap_or(Validity::Clean)
    }

    /// Whether a hard purge of one of `tags` may lie after `since` and no later than `until`.
    pub(crate) fn purged_between(&self, tags: &[Tag], since: u64, until: u64) -> bool {
        let may_lie = |latest: &Latest| {
            since < if latest.hard <= until { latest.hard } else { latest.earlier_hard }
        };
        since < until && (since < self.floor || self.latest(tags, since).any(may_lie))
    }

    /// Which of `tags` was purged last.
    #[cfg(all(feature = "sqlx", unix))]
    pub(super) fn last_purged(&self, tags: &[Tag]) -> Option<Tag> {
        tags.iter()
            .filter_map(|&tag| Some((self.by_tag.get(&tag)?.number(), tag)))
            .max()
            .map(|it| it.1)
    }

    /// When one of `tags` was last purged: hard, and softly.
    pub(crate) fn last_purges(&self, tags: &[Tag]) -> (Option<Millis>, Option<Millis>) {
        let hard = self.latest(tags, 0).filter(|r| r.hard > 0).map(|r| r.hard_at).max();
        let soft = self.latest(tags, 0).filter(|r| r.soft > 0).map(|r| r.soft_at).max();
        (hard, soft)
    }
}

/// A tag is a hash already.
#[inline(always)]
fn buckets(tag: Tag) -> [usize; 2] {
    [tag.0, tag.0 >> 32].map(|bits| bits as usize % BUCKETS)
}

#[cfg(test)]
mod tests {
    use super::Validity::*;
    use super::*;

    const A: Tag = Tag(1);
    const B: Tag = Tag(2);

    #[test]
    fn only_later_purges_of_its_tags_touch_an_entry() {
        let mut log = Log::default();
        log.record(Purge::hard(A), 5, 50);
        log.record(Purge::soft(A), 7, 70);
        log.record(Purge::hard(B), 7, 70);
        assert_eq!(
            [4, 5, 6, 7].map(|since| log.validity(&[B, A], since)),
            [Purged, Stale, Stale, Clean]
        );
        assert_eq!(log.validity(&[B], 0), Clean);
        assert_eq!(log.last_purges(&[A]), (Some(50), Some(70)));
        log.record(Purge::hard(Tag::ALL), 8, 80);
        assert_eq!(log.validity(&[], 7), Purged);
        assert_eq!(log.last_purges(&[B]), (Some(80), None));
        log.record(Purge::soft(B), 9, 90);
        assert_eq!(log.head(), 9);
    }

    #[test]
    fn tags_that_share_a_bucket_do_not_share_their_purges() {
        let (mut log, neighbour) = (Log::default(), Tag(A.0 + BUCKETS as u64));
        log.record(Purge::hard(A), 1, 0);
        log.record(Purge::hard(neighbour), 2, 0);
        assert_eq!([0, 1].map(|since| log.validity(&[A], since)), [Purged, Clean]);
    }

    #[test]
    fn a_purge_is_found_however_many_have_followed_it() {
        for (number, later) in [(1, 65_535), (65_535, 2), (65_536, 65_536), (7, 1 << 40)] {
            let mut log = Log::default();
            log.record(Purge::hard(A), number, 0);
            log.record(Purge::hard(B), number + later, 0);
            assert_eq!(
                [number - 1, number].map(|since| log.validity(&[A], since)),
                [Purged, Clean]
            );
        }
    }

    #[test]
    fn a_soft_purge_has_no_hard_time() {
        let mut log = Log::default();
        log.record(Purge::soft(A), 1, 10);
        assert_eq!(log.last_purges(&[A]), (None, Some(10)));
    }

    #[test]
    fn a_waiter_is_judged_by_the_purges_before_it_came() {
        let mut log = Log::default();
        log.record(Purge::hard(A), 5, 0);
        assert_eq!(
            [3, 4, 5, 6].map(|until| log.purged_between(&[A], 3, until)),
            [false, false, true, true]
        );
        assert!(!log.purged_between(&[A], 5, 6));
        log.record(Purge::hard(A), 9, 0);
        assert!(log.purged_between(&[A], 3, 7));
        assert!(!log.purged_between(&[A], 5, 7));
        assert!(!log.purged_between(&[A], 3, 3));
    }

    #[test]
    fn a_tag_purged_again_and_again_takes_one_place() {
        let mut log = Log::default();
        for (number, purge) in (1..).zip([Purge::hard(A), Purge::soft(A), Purge::hard(A)]) {
            log.record(purge, number, 0);
            assert_eq!(Vec::from_iter(&log.by_number), [(&number, &A)]);
        }
    }

    #[test]
    fn a_forgotten_purge_counts_against_every_older_entry() {
        let mut log = Log::default();
        let last = CAPACITY as u64;
        (1..=last).for_each(|n| log.record(Purge::soft(Tag(n)), n, 0));
        log.record(Purge::soft(A), last + 1, 0);
        assert_eq!(log.validity(&[], 0), Clean);
        log.record(Purge::soft(Tag(last + 2)), last + 2, 0);
        assert_eq!((log.by_tag.len(), log.by_number.len()), (CAPACITY, CAPACITY));
        assert_eq!([1, 2].map(|since| log.validity(&[], since)), [Purged, Clean]);
        assert_eq!([1, 2].map(|since| log.purged_between(&[], since, 3)), [true, false]);
        log.skip_to(last + 9);
        assert_eq!((log.head(), log.validity(&[], last + 8)), (last + 9, Purged));
    }
}
