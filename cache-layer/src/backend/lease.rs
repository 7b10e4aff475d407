//! One load's dealings with the fleet: get a newer entry or the lease, keep it, and end it.

use std::convert::Infallible;

use parking_lot::Mutex;
use tokio::sync::futures::Notified;
use tokio::time::{sleep, timeout};

use super::orphans::Orphan;
use super::{
    Acquired, Claim, Claimed, Fence, Fleet, Health, LockGuard, Position, Record, ReleaseReason,
    Slot, Urgency, codec,
};
use crate::core::{Content, Entry, FOREVER, Key, Millis, SECOND, Value, duration, millis};
use crate::purge::Validity;

/// Between looks at another node's lease when there are no notices.
const POLL: Millis = 50;

/// Long enough for the nodes that waited to fetch what was stored or read why nothing was.
const SHORTEST_TTL: Millis = SECOND;

/// No key outlives this unless a node extends it, as each does for its pinned entries.
pub(super) const LONGEST_TTL: Millis = 30 * 24 * 3600 * SECOND;

/// Claims one key for one load, and remembers the answers so far.
pub(crate) struct Claimant<'a> {
    fleet: &'a Fleet,
    claim: Claim,
    /// Where the local and the shared log stood when the load began. `None` while the log may lack a
    /// purge that this node made before then.
    began: Option<(u64, Position)>,
    /// The node's own copy comes first, unless the claimant knows an entry, which is at least as new.
    wants_copy: bool,
}

pub(crate) enum Turn<'a> {
    Entry(Fetched),
    Lease(Lease<'a>),
    /// Another node is loading. Ask again once this has passed or a notice has come.
    Busy(Millis),
    Failed(u16),
    /// The fleet is no help: load without it.
    Alone,
}

pub(crate) struct Fetched {
    pub(crate) entry: Entry,
    /// Whether it is the result of the load that this load waited for.
    pub(crate) awaited: bool,
}

impl Fleet {
    pub(super) fn claim(&self, key: &Key, token: u64, urgency: Urgency) -> Claim {
        let (slot, lease) = (Slot::of(key), self.config.lease);
        Claim { slot, token, lease, urgency, known: 0, awaited: 0, fence: Fence::None }
    }

    pub(crate) async fn inquire(
        &self,
        key: &Key,
        token: u64,
        known: u64,
        urgency: Urgency,
    ) -> Option<Claimant<'_>> {
        let claim = Claim { known, ..self.claim(key, token, urgency) };
        let ready = self.is_ready().await;
        let head = self.purge_log.head();
        let mirror = self.mirror.lock();
        let began = (mirror.undelivered() == 0).then(|| (head, mirror.position()));
        let wants_copy = known == 0 && urgency != Urgency::Write;
        ready.then_some(Claimant { fleet: self, claim, began, wants_copy })
    }

    /// Takes the lease for a write. It waits for other writes, but not for one that seems to be stuck.
    pub(crate) async fn seize(&self, key: &Key, token: u64) -> Option<Lease<'_>> {
        let mut claimant = self.inquire(key, token, 0, Urgency::Write).await?;
        // A write holds the lease for an exchange with the log and a commit.
        let one_write = 2 * millis(self.config.deadline);
        let latest = self.clock.now() + self.config.lease;
        let (mut holder, mut until) = (0, 0);
        loop {
            let notice = claimant.listen();
            let left = match claimant.ask(|_| None, &mut |_| true).await {
                Turn::Lease(lease) => return Some(lease),
                Turn::Busy(left) => left,
                _ => return None,
            };
            let now = self.clock.now();
            if holder != claimant.claim.awaited {
                (holder, until) = (claimant.claim.awaited, latest.min(now + one_write));
            }
            if now >= until {
                claimant.claim.urgency = Urgency::Seize;
            } else {
                let _ = timeout(duration(left.min(until - now)), notice).await;
            }
        }
    }

    /// `None` if another node has it, or the backend is away.
    #[cfg(feature = "postgres")]
    pub(crate) async fn try_lease(&self, key: &Key, token: u64) -> Option<Lease<'_>> {
        Lease::claim(self, &self.claim(key, token, Urgency::Miss), None).await.1
    }

    /// Keeps a pinned entry in the backend.
    pub(crate) async fn extend(&self, entry: &Entry) {
        let key = &entry.key;
        let slot = Slot::of(key);
        self.call(Some(slot), self.backend.extend(slot, entry.id, LONGEST_TTL)).await;
    }
}

impl<'a> Claimant<'a> {
    /// Listens for the end of the lease. Call it before `ask`, so that no notice falls between.
    pub(crate) fn listen(&self) -> Notified<'a> {
        self.fleet.notifier.lease(self.claim.slot.bucket()).notified()
    }

    pub(crate) fn has_waited(&self) -> bool {
        self.claim.awaited != 0
    }

    /// `conform` may refuse an entry, or give it tags, before it is checked against the purges.
    pub(crate) async fn ask(&mut self, decode: Decode, conform: Conform<'_>) -> Turn<'a> {
        let fleet = self.fleet;
        if let Some(entry) = self.read_copy(decode, conform).await {
            return Turn::Entry(Fetched { entry, awaited: false });
        }
        loop {
            let is_load = matches!(self.claim.urgency, Urgency::Miss | Urgency::Refresh);
            let locks = fleet.config.locks.as_ref().filter(|locks| is_load && locks.is_up());
            self.claim.fence = if locks.is_some() { Fence::Pending } else { Fence::None };
            let (mut claimed, mut lease) = Lease::claim(fleet, &self.claim, None).await;
            if let (Some(Claimed::Vacant), Some(locks)) = (&claimed, locks) {
                let guard;
                (self.claim.fence, guard) =
                    match locks.acquire(self.claim.slot, self.claim.token).await {
                        Some(Acquired::Held { fence, guard }) => (Fence::Held(fence), Some(guard)),
                        Some(Acquired::Busy { holder }) => {
                            self.wait_for(holder).await;
                            return Turn::Busy(fleet.config.lease);
                        }
                        None => (Fence::None, None),
                    };
                (claimed, lease) = Lease::claim(fleet, &self.claim, guard).await;
            }
            if let Some(lease) = lease {
                return Turn::Lease(lease);
            }
            return match claimed {
                Some(Claimed::Entry { id, age, bytes, checked }) if id != self.claim.known => {
                    self.claim.known = id;
                    let Some((mut entry, seen)) = codec::decode(&bytes, decode) else { continue };
                    (entry.id, entry.loaded_at) = (id, fleet.clock.now() - age.clamp(0, FOREVER));
                    if !conform(&mut entry)
                        || !self.validate(&entry, seen.advanced_to(checked)).await
                    {
                        continue;
                    }
                    if let Some(copies) = &fleet.config.copies {
                        let (slot, ttl) = (self.claim.slot, entry.life.total());
                        copies.write(id, &[Record { slot, ttl, age, bytes }]).await;
                    }
                    Turn::Entry(Fetched { entry, awaited: id == self.claim.awaited })
                }
                Some(Claimed::Busy { holder, left }) => {
                    self.wait_for(holder).await;
                    let longest =
                        if fleet.state.lock().has_notices { fleet.config.lease } else { POLL };
                    Turn::Busy(left.clamp(1, longest))
                }
                Some(Claimed::Ended(code)) if code != ReleaseReason::ALONE => Turn::Failed(code),
                _ => Turn::Alone,
            };
        }
    }

    async fn read_copy(&mut self, decode: Decode, conform: Conform<'_>) -> Option<Entry> {
        let (fleet, is_wanted) = (self.fleet, std::mem::take(&mut self.wants_copy));
        let copies = fleet.config.copies.as_ref().filter(|_| is_wanted)?;
        let Claimed::Entry { id, age, bytes, .. } = copies.read(&self.claim).await? else {
            return None;
        };
        let (mut entry, seen) = codec::decode(&bytes, decode)?;
        (entry.id, entry.loaded_at) = (id, fleet.clock.now() - age.clamp(0, FOREVER));
        let is_current = age < entry.life.total() && seen.epoch == fleet.position().epoch;
        if !is_current || !conform(&mut entry) || !self.validate(&entry, seen).await {
            return None;
        }
        self.claim.known = id;
        Some(entry)
    }

    async fn wait_for(&mut self, holder: u64) {
        self.claim.awaited = holder;
        let head = self.fleet.purge_log.head();
        if self.began.is_none() && self.fleet.catch_up().await {
            self.began = Some((head, self.fleet.position()));
        }
    }

    /// Checks an entry against the shared log and gives it its place in the local one. One that was purged
    /// only after this load began still serves those who came before the purge.
    async fn validate(&self, entry: &Entry, seen: Position) -> bool {
        if matches!(entry.content, Content::Varies(..)) {
            return true;
        }
        let fleet = self.fleet;
        if matches!(entry.content, Content::Value(_))
            && !(self.claim.slot.lasting || fleet.purge_log.is_stamped(&entry.tags))
        {
            return false;
        }
        let mine = fleet.position();
        if seen.epoch != mine.epoch || seen.number > mine.number {
            fleet.catch_up().await;
        }
        let head = fleet.purge_log.head();
        fleet.purge_log.doubt_if_covered(entry);
        let mirror = fleet.mirror.lock();
        match mirror.validity(&entry.tags, seen) {
            Validity::Clean => entry.checked_up_to(head),
            Validity::Stale => {
                entry.mark_due();
                entry.checked_up_to(head);
            }
            Validity::Purged
                if let Some((head, then)) = self.began.filter(|_| self.has_waited())
                    && mirror.was_good(&entry.tags, seen, then) =>
            {
                entry.mark_purged();
                entry.checked_up_to(head);
            }
            Validity::Purged => return false,
        }
        true
    }
}

type Conform<'a> = &'a mut (dyn FnMut(&mut Entry) -> bool + Send);

/// Turns the bytes that `Value::encode` wrote back into a value, if they are of the expected shape.
pub(crate) type Decode = fn(&[u8]) -> Option<Box<dyn Value>>;

/// The right to load one key. Renewing, committing and releasing all check its token. One that is
/// dropped before the backend has confirmed its end becomes an orphan.
pub(crate) struct Lease<'a> {
    pub(super) fleet: &'a Fleet,
    /// Boxed, since every load has room for a lease, with a fleet or without.
    pub(super) claim: Box<Claim>,
    state: Box<Mutex<LeaseState>>,
    /// What is left to do if it is dropped.
    orphan: Option<Box<Orphan>>,
}

struct LeaseState {
    /// When the latest call that confirmed it was sent.
    held_at: Millis,
    /// It was found missing, so the backend no longer knows who waits for it.
    was_lost: bool,
    /// The lock that its fence came from. It is given up with the lease, or others would wait in vain.
    guard: Option<LockGuard>,
}

impl<'a> Lease<'a> {
    /// The lease exists before the call, since a claim that gets no answer may still land.
    async fn claim(
        fleet: &'a Fleet,
        claim: &Claim,
        guard: Option<LockGuard>,
    ) -> (Option<Claimed>, Option<Self>) {
        if fleet.health() != Health::Up {
            return (None, None);
        }
        let state = LeaseState { held_at: fleet.clock.now(), was_lost: false, guard };
        let state = Box::new(Mutex::new(state));
        let mut lease = Self { fleet, claim: Box::new(claim.clone()), state, orphan: None };
        lease.if_dropped(Vec::new(), None);
        let claimed = fleet.call(Some(claim.slot), fleet.backend.claim(claim)).await;
        if claimed == Some(Claimed::Lease) {
            return (claimed, Some(lease));
        }
        if claimed.is_some() || fleet.health() == Health::Up {
            lease.orphan = None;
        }
        (claimed, None)
    }

    fn if_dropped(&mut self, records: Vec<Record>, reason: Option<ReleaseReason>) {
        let Claim { slot, token, .. } = *self.claim;
        self.orphan = Some(Box::new(Orphan { slot, token, records, reason }));
    }

    /// Renews it for as long as this is polled.
    pub(crate) async fn keep(&self) -> Infallible {
        let (fleet, &Claim { slot, token, lease: term, .. }) = (self.fleet, &*self.claim);
        loop {
            sleep(duration(term / 3)).await;
            let sent_at = fleet.clock.now();
            match fleet.call(Some(slot), fleet.backend.renew(slot, token, term)).await {
                Some(false) if !self.retake().await => break,
                Some(_) => self.state.lock().held_at = sent_at,
                None => {
                    let mut state = self.state.lock();
                    if fleet.clock.now() - state.held_at >= term {
                        state.guard = None;
                    }
                }
            }
        }
        self.state.lock().guard = None;
        std::future::pending().await
    }

    /// Claims it again if it vanished within its term, as by eviction. That fails if another node has
    /// taken it or stored an entry since.
    async fn retake(&self) -> bool {
        let fleet = self.fleet;
        let held_at = {
            let mut state = self.state.lock();
            state.was_lost = true;
            state.held_at
        };
        if fleet.clock.now() - held_at >= self.claim.lease {
            return false;
        }
        let claim = Claim { urgency: Urgency::Miss, awaited: 0, ..*self.claim };
        let claimed = fleet.call(Some(claim.slot), fleet.backend.claim(&claim)).await;
        let is_held = claimed == Some(Claimed::Lease);
        if is_held {
            fleet.note_eviction(held_at);
        }
        is_held
    }

    /// Shares an entry whose load began at `seen`. Returns false if the lease has passed to another
    /// node, in which case the entry must be kept nowhere.
    pub(crate) async fn commit(self, entry: &Entry, seen: Position) -> bool {
        let fleet = self.fleet;
        let ttl = entry.life.total().clamp(SHORTEST_TTL, LONGEST_TTL);
        let record = |entry: &Entry| {
            let bytes = codec::encode(entry, seen, fleet.config.compress_over)?;
            Some(Record { slot: Slot::of(&entry.key), ttl, age: 0, bytes })
        };
        let varies = entry.key.is_variant() && matches!(entry.content, Content::Value(_));
        let marker = varies.then(|| record(&entry.marker()));
        let records: Option<Vec<Record>> = [record(entry)].into_iter().chain(marker).collect();
        let Some(records) = records else {
            self.release(Some(ReleaseReason::ALONE)).await;
            return true;
        };
        self.store(records).await != Some(false)
    }

    /// Ends it with these records. Returns whether it was still held, or `None` if the backend did not
    /// take them.
    pub(super) async fn store(mut self, records: Vec<Record>) -> Option<bool> {
        let (fleet, &Claim { slot, token, .. }) = (self.fleet, &*self.claim);
        let commit = || fleet.call(Some(slot), fleet.backend.commit(slot, token, &records));
        let mut held = commit().await;
        if held == Some(false) && self.retake().await {
            held = commit().await;
        }
        match held {
            Some(held) => {
                fleet.note_write();
                if let Some(copies) = fleet.config.copies.as_ref().filter(|_| held) {
                    copies.write(token, &records).await;
                }
                if self.state.lock().was_lost {
                    self.release(None).await;
                } else {
                    self.orphan = None;
                }
            }
            None if fleet.health() == Health::Up => self.release(Some(ReleaseReason::ALONE)).await,
            None => self.if_dropped(records, None),
        }
        held
    }

    /// Ends it with nothing stored. With no `code`, the next node in line simply takes over.
    pub(crate) async fn release(mut self, code: Option<u16>) {
        let (fleet, &Claim { slot, token, .. }) = (self.fleet, &*self.claim);
        let reason =
            code.map(|code| ReleaseReason { code, ttl: fleet.config.backoff.max(SHORTEST_TTL) });
        self.if_dropped(Vec::new(), reason);
        if fleet.call(Some(slot), fleet.backend.release(slot, token, reason)).await.is_some() {
            self.orphan = None;
        }
    }
}

impl Drop for Lease<'_> {
    fn drop(&mut self) {
        if let Some(orphan) = self.orphan.take() {
            self.fleet.orphans.add(*orphan);
        }
    }
}
