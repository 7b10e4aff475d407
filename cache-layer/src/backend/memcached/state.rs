//! What Memcached holds for one slot. The entry and the lease are one item, so the CAS that stores an
//! entry also proves that nobody has taken the lease.
//!
//! The server's clock shows only as the whole seconds that an item has left. The nodes' own clocks
//! refine that, as far as they agree with it.

use serde::{Deserialize, Serialize};

use super::connection::MAX_TTL;
use crate::backend::{Claim, Claimed, Fence, Position, ReleaseReason, Urgency};
use crate::core::{Millis, SECOND};

/// The server's clock may be this many seconds behind, and then catches up at once.
const SLACK: i64 = 2;

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(super) struct Time {
    /// The server's seconds since the item was made.
    pub(super) tick: i64,
    pub(super) unix: Millis,
}

impl Time {
    /// Where the clocks disagree, it errs on the old side.
    pub(super) fn since(self, then: Self) -> Millis {
        let (coarse, fine) = ((self.tick - then.tick) * SECOND, self.unix - then.unix);
        let agree = (fine - coarse).abs() <= SLACK * SECOND;
        if agree { fine.max(coarse - SECOND) } else { coarse + SECOND }.max(0)
    }

    pub(super) fn lasting(self, length: Millis) -> Span {
        Span { from: self, length }
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Span {
    from: Time,
    length: Millis,
}

impl Span {
    /// A wrong clock moves the end by about a second at most.
    fn is_over(self, now: Time) -> bool {
        let ticks = now.tick - self.from.tick;
        ticks > seconds(self.length)
            || (ticks >= self.length / SECOND && now.unix - self.from.unix >= self.length)
    }

    /// The TTL of an item that must outlast it.
    pub(super) fn ttl(self, now: Time) -> i64 {
        (self.from.tick + seconds(self.length) + SLACK - now.tick).clamp(SLACK, MAX_TTL)
    }
}

fn seconds(span: Millis) -> i64 {
    (span + SECOND - 1) / SECOND
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct State {
    /// The tick at which the item expires, so that its TTL tells the time.
    pub(super) expires: i64,
    pub(super) entry: Option<Stored>,
    /// It stays past its term, and its holder may commit until another takes it.
    pub(super) lease: Option<Held>,
    pub(super) ended: Option<Ended>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Stored {
    pub(super) id: u64,
    pub(super) written_at: Time,
    pub(super) kept: Span,
    pub(super) checked: Position,
    /// A small entry. A larger one is in so many `parts`, which are items of their own.
    pub(super) bytes: Vec<u8>,
    pub(super) parts: u8,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Held {
    token: u64,
    writes: bool,
    fence: Option<u64>,
    taken_at: Time,
    pub(super) term: Span,
}

/// Why the latest lease ended with nothing stored.
#[derive(Serialize, Deserialize)]
pub(super) struct Ended {
    pub(super) token: u64,
    pub(super) code: u16,
    pub(super) kept: Span,
}

impl State {
    pub(super) fn expire(&mut self, now: Time) {
        self.entry.take_if(|entry| entry.kept.is_over(now));
        self.ended.take_if(|ended| ended.kept.is_over(now));
    }

    pub(super) fn ttl(&self, now: Time) -> i64 {
        let spans = [
            self.entry.as_ref().map(|entry| entry.kept),
            self.lease.as_ref().map(|lease| lease.term),
            self.ended.as_ref().map(|ended| ended.kept),
        ];
        spans.into_iter().flatten().map(|span| span.ttl(now)).max().unwrap_or(SLACK)
    }

    pub(super) fn held_by(&mut self, token: u64) -> Option<&mut Held> {
        self.lease.as_mut().filter(|lease| lease.token == token)
    }

    pub(super) fn entry(&mut self, id: u64) -> Option<&mut Stored> {
        self.entry.as_mut().filter(|entry| entry.id == id)
    }

    /// Takes out the entry, if that is the answer to `claim`.
    pub(super) fn take_entry(&mut self, claim: &Claim) -> Option<Stored> {
        let wants_entry = !claim.urgency.writes() && self.held_by(claim.token).is_none();
        self.entry.take_if(|entry| wants_entry && entry.id != claim.known)
    }

    /// Any other answer. A lease is the claimant's only once the state is written. `next_look` says how
    /// long to wait for one that has been held so long.
    pub(super) fn claim(
        &mut self,
        claim: &Claim,
        now: Time,
        next_look: impl Fn(Millis) -> Millis,
    ) -> Claimed {
        let writes = claim.urgency.writes();
        if self.held_by(claim.token).is_none() {
            if claim.urgency == Urgency::Read {
                return Claimed::Ended(ReleaseReason::ALONE);
            }
            if let Some(Ended { token, code, .. }) = self.ended
                && !writes
                && (token == claim.awaited || (claim.urgency == Urgency::Refresh && code > 0))
            {
                return Claimed::Ended(code);
            }
            if let Some(lease) = &self.lease
                && !lease.term.is_over(now)
                && !claim.fence.deposes(lease.fence)
                && (!writes || (claim.urgency == Urgency::Write && lease.writes))
            {
                let left = next_look(now.unix - lease.taken_at.unix);
                return Claimed::Busy { holder: lease.token, left };
            }
            if claim.fence == Fence::Pending {
                return Claimed::Vacant;
            }
        }
        let (token, fence, term) = (claim.token, claim.fence.number(), now.lasting(claim.lease));
        self.lease = Some(Held { token, writes, fence, taken_at: now, term });
        Claimed::Lease
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: Millis = 3600 * SECOND;

    /// The time on a node whose clock is `ahead`, `elapsed` after the server's last tick.
    fn at(elapsed: Millis, ahead: Millis) -> Time {
        Time { tick: elapsed / SECOND, unix: elapsed + ahead }
    }

    #[test]
    fn a_lease_ends_on_time_or_within_a_second_if_a_clock_is_wrong() {
        let term = at(400, 0).lasting(3000);
        let end = |ahead| (400..).find(|&now| term.is_over(at(now, ahead))).unwrap() - 400;
        assert_eq!([0, HOUR, -HOUR].map(end), [3000, 2600, 3600]);
    }

    #[test]
    fn an_age_is_exact_or_within_two_seconds_if_a_clock_is_wrong() {
        assert_eq!(at(7250, 0).since(at(400, 0)), 6850);
        for ahead in (-5000..5000).step_by(50).chain([HOUR, -HOUR]) {
            for (written, read) in [(0, 7999), (999, 7000), (999, 1000), (0, 1)] {
                let error = at(read, ahead).since(at(written, 0)) - (read - written);
                assert!((-2000..3000).contains(&error), "{error} with a clock {ahead} ahead");
                assert!(ahead.abs() < HOUR || error >= 0);
            }
        }
    }

    #[test]
    fn a_ttl_outlasts_its_span_and_is_never_a_date() {
        let ttl = |length| at(0, 0).lasting(length).ttl(at(0, 0));
        assert_eq!([1, 1000, 1001, 9000 * HOUR].map(ttl), [3, 3, 4, MAX_TTL]);
    }
}
