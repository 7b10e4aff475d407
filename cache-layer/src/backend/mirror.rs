//! This node's copy of the fleet's purge log, and its own purges that are still on their way there.

use std::collections::{BTreeSet, VecDeque};

use super::{Page, Position};
use crate::core::{Millis, Purge, PurgeKind, SECOND, Tag};
use crate::purge::{Log, Validity};

/// Past this many queued purges, the soft ones become one of everything, and then the others do.
const QUEUE: usize = if cfg!(test) { 20_000 } else { 1_000_000 };

/// When the log is lost, the purges of its last so many seconds go into the new one, up to this many.
const RECENT: Millis = 5 * SECOND;
const MOST_RECENT: usize = 5000;

#[derive(Default)]
pub(super) struct Mirror {
    epoch: u64,
    log: Log,
    /// Where the log last ended. In mid-log, a purge that has since been repeated is still to come.
    read_to: Position,
    queued: BTreeSet<Purge>,
    /// Sent, but not yet read back.
    sent: BTreeSet<Purge>,
    /// The latest in the log, whichever node made them, each with its moment.
    recent: VecDeque<(Purge, Millis)>,
}

impl Mirror {
    pub(super) fn position(&self) -> Position {
        Position { epoch: self.epoch, number: self.log.head() }
    }

    pub(super) fn has_read(&self, position: Position) -> bool {
        position.epoch == self.read_to.epoch && position.number <= self.read_to.number
    }

    pub(super) fn undelivered(&self) -> usize {
        self.queued.len() + self.sent.len()
    }

    pub(super) fn queue(&mut self, purge: Purge) {
        self.queued.insert(purge);
        if self.queued.len() > QUEUE {
            self.queued.retain(|purge| purge.kind != PurgeKind::Soft);
            self.queued.insert(Purge::soft(Tag::ALL));
            if self.queued.len() > QUEUE / 2 {
                self.queued = [Purge::hard(Tag::ALL)].into();
            }
        }
    }

    /// Takes all that is queued, in batches to send.
    pub(super) fn send(&mut self, batch: usize) -> Vec<Vec<Purge>> {
        let purges = Vec::from_iter(std::mem::take(&mut self.queued));
        self.sent.extend(&purges);
        purges.chunks(batch).map(Vec::from).collect()
    }

    /// The log has been read to its end, so it holds all that was sent.
    pub(super) fn confirm(&mut self) {
        self.read_to = self.position();
        self.sent.clear();
    }

    pub(super) fn resend_unconfirmed(&mut self) {
        std::mem::take(&mut self.sent).into_iter().for_each(|purge| self.queue(purge));
    }

    /// Takes in a page. Returns the purges for the local log, each with its moment. If the log turns
    /// out to have been lost, it also returns the last purges that were read from it.
    pub(super) fn apply(
        &mut self,
        page: &Page,
        now: Millis,
    ) -> (Vec<(Purge, Millis)>, Option<Vec<Purge>>) {
        let (mut purges, mut lost) = (Vec::with_capacity(page.purges.len()), None);
        if page.epoch != self.epoch && self.epoch != 0 {
            // Stale rather than gone, so that the entries refill the backend at the guard's pace.
            purges.push((Purge::soft(Tag::ALL), now));
            lost = Some(self.recent.drain(..).map(|(purge, _)| purge).collect());
            self.resend_unconfirmed();
        }
        if page.epoch != self.epoch {
            (self.epoch, self.log) = (page.epoch, Log::default());
        }
        if page.floor > self.log.head() {
            self.log.skip_to(page.floor);
            purges.push((Purge::hard(Tag::ALL), now));
        }
        for logged in &page.purges {
            self.log.record(logged.purge, logged.number, now - logged.age);
            purges.push((logged.purge, now - logged.age));
        }
        self.remember(page, now);
        (purges, lost)
    }

    fn remember(&mut self, page: &Page, now: Millis) {
        let repeated = foldhash::HashSet::from_iter(page.purges.iter().map(|logged| logged.purge));
        self.recent.retain(|(purge, at)| now - at <= RECENT && !repeated.contains(purge));
        let new = page.purges.iter().filter(|logged| logged.age <= RECENT);
        self.recent.extend(new.map(|logged| (logged.purge, now - logged.age)));
        self.recent.drain(..self.recent.len().saturating_sub(MOST_RECENT));
    }

    pub(super) fn take_sweep(&mut self) -> bool {
        self.log.take_sweep()
    }

    /// What has become of an entry whose load began at `seen`.
    pub(super) fn validity(&self, tags: &[Tag], seen: Position) -> Validity {
        if seen.epoch != self.epoch || seen.number > self.log.head() {
            return Validity::Purged;
        }
        self.log.validity(tags, seen.number).max(self.undelivered_validity(tags))
    }

    /// Whether such an entry was still good when the log stood at `then`.
    pub(super) fn was_good(&self, tags: &[Tag], seen: Position, then: Position) -> bool {
        seen.epoch == self.epoch
            && then.epoch == self.epoch
            && !self.log.purged_between(tags, seen.number, then.number)
    }

    fn undelivered_validity(&self, tags: &[Tag]) -> Validity {
        let waits = |kind: PurgeKind| {
            let mut purges = tags.iter().chain([&Tag::ALL]).map(|&tag| Purge { tag, kind });
            purges.any(|purge| self.queued.contains(&purge) || self.sent.contains(&purge))
        };
        match () {
            () if waits(PurgeKind::Hard) || waits(PurgeKind::Added) => Validity::Purged,
            () if waits(PurgeKind::Soft) => Validity::Stale,
            () => Validity::Clean,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::backend::Logged;

    const A: Purge = Purge::hard(Tag(1));

    fn page(epoch: u64, floor: u64, numbers: &[u64]) -> Page {
        let purges = numbers.iter().map(|&number| Logged { purge: A, number, age: 10 }).collect();
        Page { epoch, floor, purges, more: false }
    }

    fn at(epoch: u64, number: u64) -> Position {
        Position { epoch, number }
    }

    #[test]
    fn an_entry_is_trusted_only_within_what_the_mirror_has_seen() {
        let mut mirror = Mirror::default();
        assert_eq!(mirror.apply(&page(7, 0, &[5]), 100), (vec![(A, 90)], None));
        assert_eq!(mirror.log.last_purges(&[A.tag]), (Some(90), None));
        let validities =
            [at(7, 4), at(7, 5), at(7, 6), at(8, 5)].map(|seen| mirror.validity(&[A.tag], seen));
        assert_eq!(
            validities,
            [Validity::Purged, Validity::Clean, Validity::Purged, Validity::Purged]
        );
        let good = |seen, then| mirror.was_good(&[A.tag], seen, then);
        assert!(good(at(7, 3), at(7, 4)) && !good(at(7, 3), at(7, 5)));
        assert!(!good(at(8, 3), at(7, 4)) && !good(at(7, 3), at(8, 4)));
    }

    #[test]
    fn a_purge_hides_entries_until_it_has_been_read_back() {
        let mut mirror = Mirror::default();
        mirror.apply(&page(7, 0, &[]), 0);
        mirror.queue(Purge::soft(A.tag));
        assert_eq!(mirror.validity(&[A.tag], at(7, 0)), Validity::Stale);
        mirror.queue(A);
        assert_eq!(mirror.send(500), [[A, Purge::soft(A.tag)]]);
        assert_eq!(
            (mirror.validity(&[A.tag], at(7, 0)), mirror.undelivered()),
            (Validity::Purged, 2)
        );
        mirror.confirm();
        assert_eq!(mirror.validity(&[A.tag], at(7, 0)), Validity::Clean);
    }

    #[test]
    fn a_new_epoch_makes_all_stale_and_gives_back_the_purges_that_were_recent_at_the_last_look() {
        let lost_after = |last_look| {
            let mut mirror = Mirror::default();
            mirror.apply(&page(7, 0, &[5]), 10);
            mirror.apply(&page(7, 0, &[]), last_look);
            let (purges, lost) = mirror.apply(&page(8, 0, &[]), 60_000);
            assert_eq!(
                (purges, mirror.position()),
                (vec![(Purge::soft(Tag::ALL), 60_000)], at(8, 0))
            );
            lost.unwrap()
        };
        assert_eq!([RECENT, RECENT + 1].map(lost_after), [vec![A], vec![]]);
    }

    #[test]
    fn a_lost_log_costs_what_was_unconfirmed_and_a_bounded_part_of_the_rest() {
        let mut mirror = Mirror::default();
        let logged = |number| Logged { purge: Purge::soft(Tag(number)), number, age: 0 };
        let purges = (1..=QUEUE as u64).map(logged).collect();
        mirror.apply(&Page { epoch: 7, purges, ..Page::default() }, 0);
        mirror.queue(A);
        mirror.send(500);
        let lost = mirror.apply(&page(8, 0, &[]), 0).1.unwrap();
        assert_eq!((lost.len(), lost.last()), (MOST_RECENT, Some(&logged(QUEUE as u64).purge)));
        assert_eq!(mirror.send(500), [[A]]);
    }

    #[test]
    fn missed_or_overflowing_purges_become_one_of_everything() {
        let mut mirror = Mirror::default();
        assert_eq!(mirror.apply(&page(7, 3, &[]), 9).0, [(Purge::hard(Tag::ALL), 9)]);
        assert_eq!(mirror.apply(&page(7, 3, &[]), 9).0, []);
        (1..=QUEUE as u64).for_each(|n| mirror.queue(Purge::hard(Tag(n))));
        assert_eq!(mirror.undelivered(), QUEUE);
        mirror.queue(Purge::soft(Tag(1)));
        assert_eq!(mirror.send(500), [[Purge::hard(Tag::ALL)]]);
    }

    #[test]
    fn overflowing_soft_purges_stay_soft() {
        let mut mirror = Mirror::default();
        mirror.queue(A);
        (1..=QUEUE as u64).for_each(|n| mirror.queue(Purge::soft(Tag(n))));
        assert_eq!(mirror.send(500), [[Purge::soft(Tag::ALL), A]]);
    }
}
