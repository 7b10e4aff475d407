//! Reading the purge log, and writing again what a failover has taken from it.
//!
//! A replica holds a prefix of its primary's history. So each exchange names the latest purges that
//! this node has read: if the log has one under the same number, it has all before it too.

use std::collections::VecDeque;

use foldhash::HashSet;
use parking_lot::Mutex;

use super::names;
use super::script::{Caller, EXCHANGE};
use crate::backend::{BackendError, Logged, Page, Position};
use crate::core::{Millis, Purge};
use crate::purge::CAPACITY;

/// The most purges read in one call.
pub(crate) const PAGE: usize = 2000;

/// The most purges that a node can write again. A log that has lost more starts afresh.
const REMEMBERED: usize = 5000;

/// How many are named, in one call after another. The first is nearly always enough.
const NAMED: [usize; 3] = [8, 256, REMEMBERED];

/// A member of the log and its number.
type Member = (Vec<u8>, u64);

/// The epoch, the floor, the server's time, and the members past the reader's position.
type Reply = (u64, u64, u64, Vec<Member>);

#[derive(Default)]
pub(super) struct History {
    position: Position,
    /// All that was read past `base`, oldest first, with each member at its latest number.
    read: VecDeque<Member>,
    base: u64,
}

pub(super) async fn exchange(
    history: &Mutex<History>,
    caller: &Caller,
    from: Position,
    purges: &[Purge],
    spare_epoch: u64,
) -> Result<Page, BackendError> {
    let purges: Vec<String> = purges.iter().map(names::member).collect();
    for count in NAMED {
        let evidence = history.lock().evidence(from, count);
        let position = (from.epoch, from.number, spare_epoch);
        let args = (position, &caller.names.channel, CAPACITY, PAGE, evidence, &purges);
        let keys = std::slice::from_ref(&caller.names.log);
        if let Some(reply) = caller.run(&EXCHANGE, keys, args).await? {
            return Ok(history.lock().apply(reply));
        }
    }
    Err(BackendError::Refused("an unreadable reply from the purge log".into()))
}

impl History {
    /// `base`, or -1 if more could be named; and those named, latest first.
    fn evidence(&mut self, from: Position, count: usize) -> (i64, Vec<u8>) {
        if self.position != from {
            *self = Self { position: from, base: from.number, ..Self::default() };
        }
        let mut named = Vec::new();
        for (member, number) in self.read.iter().rev().take(count) {
            named.extend(format!("{number} {} ", member.len()).bytes());
            named.extend(member);
        }
        (if count >= self.read.len() { self.base as i64 } else { -1 }, named)
    }

    fn apply(&mut self, (epoch, floor, now, members): Reply) -> Page {
        if epoch != self.position.epoch {
            *self = Self { position: Position { epoch, number: 0 }, ..Self::default() };
        }
        if floor > self.position.number {
            self.read.clear();
            (self.base, self.position.number) = (floor, floor);
        }
        let logged = |(member, number): &Member| Logged {
            purge: names::purge(member),
            number: *number,
            age: (now.saturating_sub(*number) / 1000) as Millis,
        };
        let more = members.len() == PAGE;
        let page = Page { epoch, floor, purges: members.iter().map(logged).collect(), more };
        self.remember(members);
        page
    }

    fn remember(&mut self, members: Vec<Member>) {
        let Some((_, last)) = members.last() else { return };
        self.position.number = *last;
        let repeated: HashSet<&Vec<u8>> = members.iter().map(|(member, _)| member).collect();
        self.read.retain(|(member, _)| !repeated.contains(member));
        self.read.extend(members);
        let excess = self.read.len().saturating_sub(REMEMBERED);
        if let Some((_, number)) = self.read.drain(..excess).next_back() {
            self.base = number;
        }
    }
}
