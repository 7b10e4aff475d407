//! Entries and leases on one server. Each change reads a slot's state and writes it back with CAS,
//! again and again until that holds or the caller's deadline ends it.

use std::sync::Arc;

use futures_util::future::try_join_all;

use super::connection::Connection;
use super::format::{Names, decode, encode};
use super::state::{Ended, State, Stored, Time};
use crate::backend::{BackendError, Claim, Claimed, Position, Record, ReleaseReason, Slot};
use crate::core::{Millis, unix_time};

/// An entry up to this size is kept in its state, which every look at the lease then carries.
const INLINE: usize = 8 << 10;

/// Well within the default limit on an item, of 1 MiB with its key and header.
const PART: usize = 250 << 10;

type Result<T> = std::result::Result<T, BackendError>;

/// A state as it was read.
struct Read {
    key: String,
    cas: Option<u64>,
    state: State,
    now: Time,
}

pub(super) struct Slots<'a> {
    pub(super) connection: Arc<Connection>,
    pub(super) names: &'a Names,
}

impl Slots<'_> {
    pub(super) async fn claim(
        self,
        claim: &Claim,
        next_look: impl Fn(Millis) -> Millis,
    ) -> Result<Claimed> {
        let mut incomplete = None;
        loop {
            let mut read = self.read(claim.slot).await?;
            read.state.entry.take_if(|entry| Some(entry.id) == incomplete);
            if let Some(entry) = read.state.take_entry(claim) {
                let (id, age, checked) =
                    (entry.id, read.now.since(entry.written_at), entry.checked);
                match self.read_parts(claim.slot, entry).await? {
                    Some(bytes) => return Ok(Claimed::Entry { id, age, bytes, checked }),
                    None => incomplete = Some(id),
                }
            } else {
                let claimed = read.state.claim(claim, read.now, &next_look);
                if claimed != Claimed::Lease || self.write(read).await? {
                    return Ok(claimed);
                }
            }
        }
    }

    pub(super) async fn commit(self, slot: Slot, token: u64, records: &[Record]) -> Result<bool> {
        try_join_all(records.iter().map(|record| self.write_parts(token, record))).await?;
        let (own, others): (Vec<_>, Vec<_>) =
            records.iter().partition(|record| record.slot == slot);
        for record in others {
            // The lease is checked between the read and the write, so this replaces nothing that was
            // stored after the lease was lost.
            loop {
                let read = self.read(record.slot).await?;
                if self.read(slot).await?.state.held_by(token).is_none()
                    || self.store(read, token, Some(record)).await?
                {
                    break;
                }
            }
        }
        loop {
            let mut read = self.read(slot).await?;
            if read.state.held_by(token).is_none() {
                // A call that is sent twice finds its own work done.
                return Ok(read.state.entry(token).is_some());
            }
            read.state.lease = None;
            if self.store(read, token, own.first().copied()).await? {
                return Ok(true);
            }
        }
    }

    pub(super) async fn renew(self, slot: Slot, token: u64, term: Millis) -> Result<bool> {
        let renew = |state: &mut State, now: Time| {
            state.held_by(token).map(|lease| lease.term = now.lasting(term))
        };
        Ok(self.update(slot, renew).await?.is_some())
    }

    pub(super) async fn release(
        self,
        slot: Slot,
        token: u64,
        reason: Option<ReleaseReason>,
    ) -> Result<()> {
        let release = |state: &mut State, now: Time| {
            state.held_by(token)?;
            state.lease = None;
            state.ended =
                reason.map(|it| Ended { token, code: it.code, kept: now.lasting(it.ttl) });
            Some(())
        };
        self.update(slot, release).await.map(drop)
    }

    pub(super) async fn extend(self, slot: Slot, id: u64, ttl: Millis) -> Result<()> {
        let extend = |state: &mut State, now: Time| {
            let entry = state.entry(id)?;
            entry.kept = now.lasting(ttl);
            Some((entry.parts, entry.kept.ttl(now)))
        };
        let Some((parts, ttl)) = self.update(slot, extend).await? else { return Ok(()) };
        let keys: Vec<_> = self.names.parts(slot, id, parts).collect();
        try_join_all(keys.iter().map(|key| self.connection.touch(key, ttl))).await.map(drop)
    }

    pub(super) async fn mark_checked(self, slot: Slot, id: u64, position: Position) -> Result<()> {
        self.update(slot, |state, _| state.entry(id).map(|entry| entry.checked = position))
            .await
            .map(drop)
    }

    /// Writes the changed state, unless `change` gives `None`.
    async fn update<T>(
        &self,
        slot: Slot,
        change: impl Fn(&mut State, Time) -> Option<T>,
    ) -> Result<Option<T>> {
        loop {
            let mut read = self.read(slot).await?;
            let result = change(&mut read.state, read.now);
            if result.is_none() || self.write(read).await? {
                return Ok(result);
            }
        }
    }

    /// A damaged state reads as an empty one, and so is replaced.
    async fn read(&self, slot: Slot) -> Result<Read> {
        let key = self.names.state(slot);
        let item = self.connection.get(&key).await?;
        let found = item.as_ref().and_then(|item| Some((decode::<State>(&item.bytes)?, item.ttl)));
        let (mut state, ttl) = found.unwrap_or_default();
        let now = Time { tick: state.expires - ttl, unix: unix_time() };
        state.expire(now);
        Ok(Read { key, cas: item.map(|item| item.cas), state, now })
    }

    /// Returns false if the item has changed since it was read.
    async fn write(&self, Read { key, cas, mut state, now }: Read) -> Result<bool> {
        let ttl = state.ttl(now);
        state.expires = now.tick + ttl;
        self.connection.swap(&key, cas, &encode(&state), ttl).await
    }

    /// Writes the state with `record` as its entry, and deletes the parts of the one before.
    async fn store(&self, mut read: Read, id: u64, record: Option<&Record>) -> Result<bool> {
        let Some(record) = record else { return self.write(read).await };
        let parts = count_parts(record);
        let replaced = read.state.entry.replace(Stored {
            id,
            written_at: read.now,
            kept: read.now.lasting(record.ttl),
            checked: Position::default(),
            bytes: if parts == 0 { record.bytes.clone() } else { Vec::new() },
            parts,
        });
        let is_written = self.write(read).await?;
        if let Some(old) = replaced.filter(|old| is_written && old.id != id) {
            self.names
                .parts(record.slot, old.id, old.parts)
                .for_each(|key| self.connection.delete(&key));
        }
        Ok(is_written)
    }

    /// Parts are named for their load, so they need no fence: only a committed state leads to them.
    async fn write_parts(&self, id: u64, record: &Record) -> Result<()> {
        let ttl = Time::default().lasting(record.ttl).ttl(Time::default());
        let keys: Vec<_> = self.names.parts(record.slot, id, count_parts(record)).collect();
        let parts = keys.iter().zip(record.bytes.chunks(PART));
        let writes: Vec<_> = parts.map(|(key, part)| self.connection.set(key, part, ttl)).collect();
        try_join_all(writes).await.map(drop)
    }

    /// `None` if a part is missing.
    async fn read_parts(&self, slot: Slot, entry: Stored) -> Result<Option<Vec<u8>>> {
        let keys: Vec<_> = self.names.parts(slot, entry.id, entry.parts).collect();
        let parts = try_join_all(keys.iter().map(|key| self.connection.get(key))).await?;
        Ok(parts.into_iter().try_fold(entry.bytes, |mut bytes, part| {
            bytes.extend(part?.bytes);
            Some(bytes)
        }))
    }
}

fn count_parts(record: &Record) -> u8 {
    const { assert!(crate::backend::codec::MAX_BYTES / PART < u8::MAX as usize) };
    if record.bytes.len() <= INLINE { 0 } else { record.bytes.len().div_ceil(PART) as u8 }
}
