//! Reading and writing the purge log: its head, and the segments that hold the older purges.
//!
//! Any item may be evicted. A reader that misses a segment is told that the log's floor lies past
//! it, and one that misses the head is given a new epoch. Either makes it drop what it holds.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};

use super::connection::{Connection, MAX_TTL};
use super::format::{Names, decode, encode};
use super::head::{Head, SEGMENT, Segment};
use super::servers::not_connected;
use crate::backend::{BackendError, Logged, Page, Position, codec};
use crate::core::{Purge, unix_time};
use crate::purge::CAPACITY;

const KEPT_SEGMENTS: u64 = (CAPACITY as u64).div_ceil(SEGMENT);

/// The most segments read in one exchange.
const PAGE: u64 = 32;

/// One server's copy of the head, as it was read.
struct Replica {
    connection: Arc<Connection>,
    cas: Option<u64>,
    head: Option<Head>,
}

/// What a node keeps from one exchange to the next.
#[derive(Default)]
pub(super) struct History {
    /// The latest head that it has read or written.
    known: Option<Head>,
    /// A node that had to race for an append leaves the head to the others until then. Otherwise the
    /// nodes of a fleet that purges without pause undo each other's reads until one passes its deadline.
    next_append: Option<Instant>,
}

pub(super) struct Log<'a> {
    pub(super) names: &'a Names,
    pub(super) history: &'a Mutex<History>,
    pub(super) deadline: Duration,
    pub(super) connections: Vec<Arc<Connection>>,
}

impl Log<'_> {
    /// The caller's deadline ends the loop, which repeats when another node has written meanwhile. It also
    /// returns the servers that now hold all that was read.
    pub(super) async fn exchange(
        mut self,
        from: Position,
        mut purges: &[Purge],
    ) -> Result<(Page, Vec<Arc<Connection>>), BackendError> {
        let next_append = self.history.lock().next_append;
        if let Some(at) = next_append.filter(|&at| !purges.is_empty() && at > Instant::now()) {
            sleep_until(at).await;
        }
        let began = Instant::now();
        loop {
            let mut replicas = self.read_all().await?;
            let (known, mut reached) = (self.history.lock().known.clone(), Vec::new());
            let heads: Vec<_> = replicas.iter().map(|replica| replica.head.as_ref()).collect();
            let newest = Head::newest(&heads, known.as_ref());
            let head = match newest {
                Some(newest) if purges.is_empty() => newest.clone(),
                _ => {
                    // The primary stays where it is when another server returns, so that nodes which
                    // notice that at different moments still append to the same one.
                    let is_primary = |head: &Option<&Head>| {
                        head.zip(newest).is_some_and(|(head, newest)| head.is_primary_of(newest))
                    };
                    let primary = heads.iter().position(is_primary);
                    let all = heads.iter().flatten().copied().chain(&known);
                    let mut head = newest.cloned().unwrap_or_else(|| Head::after(all, unix_time()));
                    let before = head.term();
                    if newest.is_some() && primary.is_none() {
                        head.begin_term();
                    }
                    let segments = head.append(purges, before);
                    self.write_segments(head.epoch, &segments).await;
                    let primary = replicas.remove(primary.unwrap_or(0));
                    match self.write(&primary, &head).await {
                        Ok(true) => (purges, reached) = (&[], vec![primary.connection]),
                        Ok(false) => {
                            let pause = (4 * began.elapsed()).min(self.deadline / 4);
                            self.history.lock().next_append = Some(Instant::now() + pause);
                            continue;
                        }
                        Err(error) if replicas.is_empty() => return Err(error),
                        Err(_) => {
                            self.connections.retain(|it| !Arc::ptr_eq(it, &primary.connection));
                            continue;
                        }
                    }
                    head
                }
            };
            self.history.lock().known = Some(head.clone());
            let others = Vec::from_iter(replicas.iter().map(|it| it.connection.clone()));
            let copied = join_all(replicas.into_iter().map(|it| self.copy(&head, it))).await;
            if !copied.contains(&Some(false)) {
                reached
                    .extend(others.into_iter().zip(copied).filter_map(|(it, is)| is.map(|_| it)));
                return Ok((self.page(&head, from).await, reached));
            }
        }
    }

    /// At least one.
    async fn read_all(&self) -> Result<Vec<Replica>, BackendError> {
        let (mut replicas, mut error) = (Vec::new(), not_connected());
        for result in join_all(self.connections.iter().map(|it| self.read(it))).await {
            match result {
                Ok(replica) => replicas.push(replica),
                Err(latest) => error = latest,
            }
        }
        if replicas.is_empty() { Err(error) } else { Ok(replicas) }
    }

    async fn read(&self, connection: &Arc<Connection>) -> Result<Replica, BackendError> {
        let item = connection.get(&self.names.log()).await?;
        let head = item.as_ref().and_then(|item| decode(&item.bytes));
        Ok(Replica { connection: connection.clone(), cas: item.map(|item| item.cas), head })
    }

    async fn write(&self, replica: &Replica, head: &Head) -> Result<bool, BackendError> {
        replica.connection.swap(&self.names.log(), replica.cas, &encode(head), 0).await
    }

    /// Brings a replica up to `head`. Gives false if it has forked, and `None` if its server fails.
    async fn copy(&self, head: &Head, mut replica: Replica) -> Option<bool> {
        loop {
            match &replica.head {
                Some(own) if own.includes(head.term()) => return Some(true),
                Some(own) if !head.includes(own.term()) => return Some(false),
                _ => {}
            }
            let mut copy = head.clone();
            copy.is_primary = false;
            if self.write(&replica, &copy).await.ok()? {
                return Some(true);
            }
            replica = self.read(&replica.connection).await.ok()?;
        }
    }

    /// One that cannot be written is as one that was evicted.
    async fn write_segments(&self, epoch: u64, segments: &[(u64, Segment)]) {
        let mut writes = Vec::new();
        for (index, segment) in segments {
            for connection in &self.connections {
                if let Some(oldest) = index.checked_sub(KEPT_SEGMENTS) {
                    connection.delete(&self.names.segment(epoch, oldest));
                }
                let (key, bytes) = (self.names.segment(epoch, *index), encode(segment));
                writes.push(async move { connection.set(&key, &bytes, MAX_TTL).await });
            }
        }
        join_all(writes).await;
    }

    async fn read_segment(&self, head: &Head, index: u64) -> Option<Segment> {
        for connection in &self.connections {
            if let Ok(Some(item)) = connection.get(&self.names.segment(head.epoch, index)).await
                && let Some(segment) = decode::<Segment>(&item.bytes)
                && head.includes(segment.term)
            {
                return Some(segment);
            }
        }
        None
    }

    /// The server cannot say when a purge was made, so each counts as just made. That only lengthens
    /// the allowance for a replica's lag.
    async fn page(&self, head: &Head, from: Position) -> Page {
        let after = if from.epoch == head.epoch { from.number } else { 0 };
        let oldest = head.segments.saturating_sub(KEPT_SEGMENTS);
        let first = (after / SEGMENT).clamp(oldest, head.segments);
        let end = head.segments.min(first + PAGE);
        let (mut floor, mut purges) = (oldest * SEGMENT, Vec::new());
        let segments = join_all((first..end).map(|index| self.read_segment(head, index))).await;
        for (index, segment) in (first..).zip(segments) {
            match segment {
                Some(segment) => purges.extend(segment.purges),
                None => (floor, purges) = ((index + 1) * SEGMENT, Vec::new()),
            }
        }
        let more = end < head.segments;
        if !more {
            purges.extend(&head.latest);
        }
        let start = floor.max(first * SEGMENT);
        let numbered = (start + 1..).zip(purges).filter(|(number, _)| *number > after);
        let purges = numbered
            .map(|(number, it)| Logged { purge: codec::decode_purge(it), number, age: 0 })
            .collect();
        Page { epoch: head.epoch, floor, purges, more }
    }
}
