//! Making up for the changes that no reader saw, or that the database has since lost.
//!
//! The fleet keeps a note of what the slot was last read for. It is wiped before a reader that differs
//! from it touches the slot, and written after the purge, so one that dies in between leaves the gap
//! known.

use std::hash::Hash;
use std::sync::Arc;

use xxhash_rust::xxh3::Xxh3;

use super::catalog::Catalog;
use super::context::Context;
use super::error::{FollowError, Result};
use super::slot::Session;
use super::stream::Stream;
use super::visibility::Servers;

pub(super) struct Gap<'a> {
    context: &'a Context,
    session: &'a Session,
    /// The epoch of the fleet's log that has the purges of every change before the stream's.
    pub(super) closed_in: Option<u64>,
    /// While the note is still to be written. Each purge that is yet to come has a clone.
    pending: Option<Arc<()>>,
    /// Of the tables as they were when the reader began.
    versions: Vec<u64>,
}

impl<'a> Gap<'a> {
    /// There is none if the slot `can_replay` from where a reader like this one stopped.
    pub(super) async fn find(
        context: &'a Context,
        session: &'a Session,
        catalog: &Catalog,
        can_replay: bool,
    ) -> Result<Self> {
        let versions = catalog.tables.iter().map(|table| table.version);
        let versions = versions.chain(context.source().map(|source| source.version())).collect();
        let mut gap = Self { context, session, closed_in: None, pending: None, versions };
        let Some(fleet) = context.fleet() else { return Ok(gap) };
        let (epoch, away) = (context.epoch(), || FollowError::new("the backend is away"));
        if can_replay
            && fleet.read_document(&context.key("note")).await.ok_or_else(away)?.0
                == gap.note(epoch)
        {
            gap.closed_in = Some(epoch);
        } else if !gap.write_note(b"gap").await {
            return Err(away());
        }
        Ok(gap)
    }

    /// Purges everything, unless that has been done in the fleet's present log.
    pub(super) async fn close(&mut self, stream: &Stream<'_>, servers: &mut Servers) -> Result<()> {
        let (context, epoch) = (self.context, self.context.epoch());
        if self.closed_in != Some(epoch) {
            let pending = self.pending.get_or_insert_default();
            for xid in servers.settle(&context.config).await? {
                stream.purge_everything_after(xid, pending.clone()).await;
            }
            if context.state.progress.borrow().purged_until.is_some() {
                let slot = &context.config.slot;
                tracing::warn!(
                    slot,
                    "changes may have been missed, so all followed tags are purged"
                );
            }
            context.deliver(context.purge_everything()).await;
            self.closed_in = Some(epoch);
        }
        if self.pending.as_ref().is_some_and(|pending| Arc::strong_count(pending) == 1)
            && self.write_note(&self.note(epoch)).await
        {
            self.pending = None;
        }
        Ok(())
    }

    fn note(&self, epoch: u64) -> [u8; 8] {
        let mut hash = Xxh3::new();
        (&self.versions, self.context.state.stamp.0, &self.session.history, epoch).hash(&mut hash);
        hash.digest().to_le_bytes()
    }

    async fn write_note(&self, note: &[u8]) -> bool {
        let Some(fleet) = self.context.fleet() else { return true };
        match fleet.seize(&self.context.key("note"), self.context.engine.next_id()).await {
            Some(lease) => lease.write_document(note).await,
            None => false,
        }
    }
}
