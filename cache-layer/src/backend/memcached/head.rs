//! The head of the purge log: one item with its epoch and latest purges, of which several servers
//! hold a copy.
//!
//! Purges are appended to one copy, the primary, and the result is copied to the others. A *term* is
//! a run of appends to one primary, as in Raft, so a term and a number name one history. Copies
//! whose histories have forked cannot be merged, and the log then starts again in a new epoch.

use std::hash::{BuildHasher, RandomState};

use serde::{Deserialize, Serialize};

use crate::backend::codec;
use crate::core::{Millis, Purge};

/// How many purges leave the head together, for an item of their own.
pub(super) const SEGMENT: u64 = 64;

/// A copy from before these counts as a fork.
const MAX_TERMS: usize = 32;

/// As [`codec::encode_purge`] makes it.
type StoredPurge = (u64, u8);

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Term {
    id: u64,
    /// The number of its latest purge.
    last: u64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Head {
    pub(super) epoch: u64,
    /// Rises from each epoch to the next.
    began_at: Millis,
    terms: Vec<Term>,
    /// Whether the latest term's purges were appended to this very item.
    pub(super) is_primary: bool,
    /// How many segments come before `latest`.
    pub(super) segments: u64,
    pub(super) latest: Vec<StoredPurge>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Segment {
    /// Of the head that it left, so that a fork's segment is not taken for one's own.
    pub(super) term: Term,
    pub(super) purges: Vec<StoredPurge>,
}

impl Head {
    /// A new epoch, which replaces these copies.
    pub(super) fn after<'a>(others: impl Iterator<Item = &'a Self>, now: Millis) -> Self {
        let mut head = Self { epoch: random(), began_at: now, ..Self::default() };
        for other in others {
            head.began_at = head.began_at.max(other.began_at + 1);
            head.terms.push(other.term());
        }
        head.begin_term();
        head
    }

    /// The copy that holds all that the others do, and all that this node has `known`.
    pub(super) fn newest<'a>(
        copies: &[Option<&'a Self>],
        known: Option<&Self>,
    ) -> Option<&'a Self> {
        let follows_known = |head: &Self| match known {
            Some(known) if known.epoch == head.epoch => head.includes(known.term()),
            Some(known) => head.began_at > known.began_at,
            None => true,
        };
        let copies = || copies.iter().flatten().copied();
        copies().find(|head| follows_known(head) && copies().all(|it| head.includes(it.term())))
    }

    pub(super) fn term(&self) -> Term {
        self.terms.last().copied().unwrap_or_default()
    }

    pub(super) fn includes(&self, term: Term) -> bool {
        self.terms.iter().any(|own| own.id == term.id && own.last >= term.last)
    }

    /// Whether this is the item that `newest` is a copy of.
    pub(super) fn is_primary_of(&self, newest: &Self) -> bool {
        self.is_primary && self.term().id == newest.term().id
    }

    pub(super) fn begin_term(&mut self) {
        self.terms.drain(..self.terms.len().saturating_sub(MAX_TERMS - 1));
        self.terms.push(Term { id: random(), last: self.number() });
    }

    /// Returns the segments that leave the head, by index. They hold only purges that were already in
    /// it, so nodes that race to append write the same ones.
    pub(super) fn append(&mut self, purges: &[Purge], before: Term) -> Vec<(u64, Segment)> {
        let full = self.latest.chunks_exact(SEGMENT as usize);
        let rest = full.remainder().to_vec();
        let segment = |purges: &[StoredPurge]| Segment { term: before, purges: purges.to_vec() };
        let segments: Vec<_> = (self.segments..).zip(full.map(segment)).collect();
        (self.segments, self.latest) = (self.segments + segments.len() as u64, rest);
        self.latest.extend(purges.iter().map(codec::encode_purge));
        let number = self.number();
        self.terms.last_mut().into_iter().for_each(|term| term.last = number);
        self.is_primary = true;
        segments
    }

    fn number(&self) -> u64 {
        self.segments * SEGMENT + self.latest.len() as u64
    }
}

pub(super) fn random() -> u64 {
    RandomState::new().hash_one(()).max(1)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::core::Tag;

    fn appended(head: &Head, purges: usize, new_term: bool) -> Head {
        let mut next = head.clone();
        if new_term {
            next.begin_term();
        }
        next.append(&vec![Purge::hard(Tag(1)); purges], head.term());
        next
    }

    fn newest(copies: &[&Head], known: Option<&Head>) -> Option<Term> {
        Head::newest(&Vec::from_iter(copies.iter().copied().map(Some)), known).map(Head::term)
    }

    #[test]
    fn a_copy_that_lags_is_no_fork_even_across_a_failover() {
        let old = appended(&Head::after([].into_iter(), 0), 100, false);
        let new = appended(&appended(&old, 1, false), 1, true);
        assert_eq!(newest(&[&old, &new], Some(&old)), Some(new.term()));
        assert_eq!((new.segments, new.number()), (1, 102));
    }

    #[test]
    fn a_fork_needs_a_new_epoch_which_replaces_both_sides() {
        let root = Head::after([].into_iter(), 50);
        let (left, right) = (appended(&root, 1, false), appended(&root, 2, true));
        assert_eq!([newest(&[&left, &right], None), newest(&[&right], Some(&left))], [None; 2]);
        let next = Head::after([&left, &right].into_iter(), 0);
        assert_eq!(newest(&[&left, &next, &right], Some(&left)), Some(next.term()));
    }

    #[test]
    fn a_node_never_goes_back_to_an_earlier_number_or_epoch() {
        let old = Head::after([].into_iter(), 50);
        for known in [appended(&old, 1, false), Head::after([&old].into_iter(), 0)] {
            assert_eq!(newest(&[&old], Some(&known)), None);
        }
    }
}
