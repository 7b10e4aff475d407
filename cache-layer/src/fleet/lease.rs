//! One flight's dealings with the fleet: get a newer entry or the lease, keep it, and end it.

use std::convert::Infallible;

use tokio::sync::futures::Notified;
use tokio::time::sleep;

use super::{Claim, Claimed, Fleet, Health, Position, Record, Slot, Urgency, Word, format};
use crate::ledger::Standing;
use crate::model::{Content, Dimensions, Entry, FOREVER, Key, Millis, SECOND, Value, duration};

/// Between looks at another node's lease when there is no bell.
const POLL: Millis = 50;

/// Long enough for the nodes that waited to fetch what was stored or read why nothing was.
const SHORTEST_TTL: Millis = SECOND;

/// No key outlives this unless a node extends it, as each does for its pinned entries.
const LONGEST_TTL: Millis = 30 * 24 * 3600 * SECOND;

/// The questions of one flight, which remembers what it has been told.
pub(crate) struct Inquiry<'a> {
    fleet: &'a Fleet,
    claim: Claim,
    /// Where the ledger and the log stood when the flight began. `None` while the log may lack a
    /// purge that this node made before then.
    began: Option<(u64, Position)>,
}

pub(crate) enum Turn<'a> {
    Entry(Fetched),
    Lease(Lease<'a>),
    /// Another node is loading. Ask again once this has passed or the bell has rung.
    Busy(Millis),
    Failed(u16),
    /// The fleet is no help: load without it.
    Alone,
}

pub(crate) struct Fetched {
    pub(crate) entry: Entry,
    /// Whether it is the result of the load that this flight waited for.
    pub(crate) awaited: bool,
}

impl Fleet {
    pub(crate) async fn inquire(
        &self,
        key: &Key,
        token: u64,
        known: u64,
        urgency: Urgency,
    ) -> Option<Inquiry<'_>> {
        let claim = Claim {
            slot: Slot::of(key),
            token,
            lease: self.terms.lease,
            urgency,
            known,
            awaited: 0,
        };
        let ready = self.is_ready().await;
        let head = self.ledger.head();
        let mirror = self.mirror.lock();
        let began = (mirror.undelivered() == 0).then(|| (head, mirror.position()));
        ready.then_some(Inquiry { fleet: self, claim, began })
    }

    /// Keeps a pinned entry in the second tier.
    pub(crate) async fn extend(&self, key: &Key, entry: &Entry) {
        let slot = Slot::of(key);
        self.call(Some(slot), self.remote.extend(slot, entry.id, LONGEST_TTL)).await;
    }
}

impl<'a> Inquiry<'a> {
    /// Listens for the end of the lease. Call it before `ask`, so that no ring falls between.
    pub(crate) fn listen(&self) -> Notified<'a> {
        self.fleet.bell.lease(self.claim.slot.chime()).notified()
    }

    pub(crate) fn has_waited(&self) -> bool {
        self.claim.awaited != 0
    }

    pub(crate) async fn ask(&mut self, decode: Decode) -> Turn<'a> {
        let (fleet, slot) = (self.fleet, self.claim.slot);
        loop {
            return match fleet.call(Some(slot), fleet.remote.claim(&self.claim)).await {
                Some(Claimed::Entry { id, age, bytes }) if id != self.claim.known => {
                    self.claim.known = id;
                    let Some((mut entry, seen)) = format::decode(&bytes, decode) else { continue };
                    (entry.id, entry.loaded_at) = (id, fleet.clock.now() - age.clamp(0, FOREVER));
                    if !self.vet(&entry, seen).await {
                        continue;
                    }
                    Turn::Entry(Fetched { entry, awaited: id == self.claim.awaited })
                }
                Some(Claimed::Lease) => Turn::Lease(Lease { fleet, slot, token: self.claim.token }),
                Some(Claimed::Busy { holder, left }) => {
                    self.claim.awaited = holder;
                    let head = fleet.ledger.head();
                    if self.began.is_none() && fleet.catch_up().await {
                        self.began = Some((head, fleet.position()));
                    }
                    let longest = if fleet.state.lock().rings { fleet.terms.lease } else { POLL };
                    Turn::Busy(left.clamp(1, longest))
                }
                Some(Claimed::Ended(code)) if code != Word::ALONE => Turn::Failed(code),
                _ => Turn::Alone,
            };
        }
    }

    /// Holds an entry against the purge log and gives it its place in the ledger. One that was purged
    /// only after this flight began still serves those who came before the purge.
    async fn vet(&self, entry: &Entry, seen: Position) -> bool {
        if matches!(entry.content, Content::Varies(..)) {
            return true;
        }
        let fleet = self.fleet;
        let mine = fleet.position();
        if (seen.epoch != mine.epoch || seen.number > mine.number) && !fleet.catch_up().await {
            return false;
        }
        let head = fleet.ledger.head();
        let mirror = fleet.mirror.lock();
        match mirror.standing(&entry.tags, seen) {
            Standing::Clean => entry.checked_up_to(head),
            Standing::Due => {
                entry.mark_due();
                entry.checked_up_to(head);
            }
            Standing::Purged
                if let Some((head, then)) = self.began.filter(|_| self.has_waited())
                    && mirror.was_good(&entry.tags, seen, then) =>
            {
                entry.mark_purged();
                entry.checked_up_to(head);
            }
            Standing::Purged => return false,
        }
        true
    }
}

/// Turns the bytes that `Value::encode` wrote back into a value, if they are of the expected shape.
pub(crate) type Decode = fn(&[u8]) -> Option<Box<dyn Value>>;

/// The right to load one key. Renewing, committing and releasing all check its token.
pub(crate) struct Lease<'a> {
    fleet: &'a Fleet,
    slot: Slot,
    token: u64,
}

impl Lease<'_> {
    /// Renews it for as long as this is polled.
    pub(crate) async fn keep(&self) -> Infallible {
        let (fleet, term) = (self.fleet, self.fleet.terms.lease);
        loop {
            sleep(duration(term / 3)).await;
            if fleet.call(Some(self.slot), fleet.remote.renew(self.slot, self.token, term)).await
                == Some(false)
            {
                return std::future::pending().await;
            }
        }
    }

    /// Shares an entry whose load began at `seen`. Returns false if the lease has passed to another
    /// node, in which case the entry must be kept nowhere.
    pub(crate) async fn commit(
        self,
        key: &Key,
        entry: &Entry,
        dimensions: Option<&Dimensions>,
        seen: Position,
    ) -> bool {
        let fleet = self.fleet;
        if fleet.health() != Health::Up {
            return true;
        }
        let ttl = entry.life.total().clamp(SHORTEST_TTL, LONGEST_TTL);
        let record = |key: &Key, entry: &Entry| {
            Some(Record { slot: Slot::of(key), ttl, bytes: format::encode(entry, seen)? })
        };
        let marker = dimensions.map(|dimensions| {
            let content = Content::Varies(dimensions.clone(), Box::default());
            record(&key.base(), &Entry::new(0, content, entry.life, 0, 0))
        });
        let records: Option<Vec<Record>> = [record(key, entry)].into_iter().chain(marker).collect();
        if let Some(records) = records
            && let Some(held) = fleet
                .call(Some(self.slot), fleet.remote.commit(self.slot, self.token, &records))
                .await
        {
            fleet.note_write();
            return held;
        }
        self.release(Some(Word::ALONE)).await;
        true
    }

    /// Ends it with nothing stored. With no `code`, the next node in line simply takes over.
    pub(crate) async fn release(self, code: Option<u16>) {
        let fleet = self.fleet;
        let word = code.map(|code| Word { code, ttl: fleet.terms.backoff.max(SHORTEST_TTL) });
        fleet.call(Some(self.slot), fleet.remote.release(self.slot, self.token, word)).await;
    }
}
