//! Becoming the node that reads the slot, and giving it up.
//!
//! A slot that outlives its reader keeps the log until the disk is full, unless the server caps that.
//! So without a cap the slot is temporary, and each new reader makes its own.

use std::convert::Infallible;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::catalog::{Catalog, refuse};
use super::context::Context;
use super::error::{FollowError, Result};
use super::gap::Gap;
use super::purges::Purges;
use super::slot::{self, Announcement, Session, Slot};
use super::stream::Stream;
use super::visibility::Servers;
use super::wire::Client;

/// Between tries for the lease while nobody reads, and at first after a failure.
const RETRY: Duration = Duration::from_millis(100);
const LONGEST_RETRY: Duration = Duration::from_secs(2);

/// A reader that has lost its fleet lets go once another node has had it for this long. Nodes return
/// from an outage of the backend a second apart, and that must not cost the slot.
const HANDOVER: Duration = Duration::from_secs(3);

/// A temporary slot is given up when this much of the log waits for it.
const MOST_UNREAD: u64 = 1 << 30;

const LOCK_NOT_AVAILABLE: &str = "55P03";

pub(super) struct Reader<'a> {
    context: &'a Context,
    /// The last failure that was logged.
    failure: Option<String>,
    pause: Duration,
}

impl<'a> Reader<'a> {
    pub(super) async fn run(context: &'a Context) -> Infallible {
        let mut reader = Self { context, failure: None, pause: RETRY };
        let mut slot = context.slot.subscribe();
        loop {
            let _ = slot.wait_for(|slot| !slot.is_held).await;
            if let Err(error) = reader.lead().await {
                if reader.failure.replace(error.cause().into()).as_deref() != Some(error.cause()) {
                    let cause = error.cause();
                    tracing::warn!(cause, "PostgreSQL's changes are not being read");
                }
                reader.pause = (reader.pause * 2).min(LONGEST_RETRY);
            }
            sleep(reader.pause).await;
        }
    }

    /// Returns `Ok` if it is another node's turn. The lease picks one node to try, and the slot itself
    /// keeps out a second reader.
    async fn lead(&mut self) -> Result<()> {
        let Some(fleet) = self.context.fleet() else { return self.take_slot().await };
        if !fleet.is_joined() {
            return Ok(());
        }
        let (key, token) = (self.context.key("lease"), self.context.engine.next_id());
        let Some(lease) = fleet.try_lease(&key, token).await else { return Ok(()) };
        let outcome = tokio::select! {
            biased;
            never = lease.keep() => match never {},
            outcome = self.take_slot() => outcome,
        };
        lease.release(None).await;
        outcome
    }

    async fn take_slot(&mut self) -> Result<()> {
        let (context, config) = (self.context, &self.context.config);
        let mut servers = Servers::new(config);
        let slot = Slot::look(&mut servers.primary, config).await?;
        if slot.is_held {
            return Ok(());
        }
        let catalog = Catalog::read(&mut servers.primary, config).await?;
        refuse(&catalog.faults)?;
        let is_lasting = catalog.is_capped && context.fleet().is_some();
        let Err(error) = tokio::select! {
            biased;
            failed = self.read(&slot, catalog, is_lasting, &mut servers) => failed,
            failed = give_way(context, is_lasting) => failed,
        };
        if slot::cannot_replay(&error) && is_lasting {
            // The server lets go of the slot a moment after the connection has closed.
            sleep(RETRY).await;
            let _ = slot::remove(&mut servers.primary, &config.slot).await;
        }
        Err(error)
    }

    async fn read(
        &mut self,
        slot: &Slot,
        catalog: Catalog,
        is_lasting: bool,
        servers: &mut Servers,
    ) -> Result<Infallible> {
        let (context, config) = (self.context, &self.context.config);
        let mut connection = slot::connect(config).await?;
        let session = Session::of(&mut connection).await?;
        let can_replay = is_lasting && slot.is_there && !slot.is_lost;
        let gap = Gap::find(context, &session, &catalog, can_replay).await?;
        if !can_replay {
            if slot.is_there {
                slot::remove(&mut servers.primary, &config.slot).await?;
            }
            slot::create(&mut connection, &config.slot, !is_lasting).await?;
        }
        let from = Slot::look(&mut servers.primary, config).await?.confirmed;
        let (stream, queue) = Stream::new(context, from);
        stream.set_catalog(&catalog);
        let (receiver, sender) = slot::read(connection, config, catalog.server_version).await?;
        tracing::info!(slot = config.slot, "this node reads PostgreSQL's changes");
        context.state.is_reading.store(true, Relaxed);
        let _reading = scopeguard::guard((), |()| {
            *context.announcement.lock() = None;
            context.state.is_reading.store(false, Relaxed);
            context.state.faults.store(0, Relaxed);
        });
        tokio::select! {
            biased;
            failed = stream.acknowledge(sender) => failed,
            failed = stream.purge(queue, Servers::new(config)) => failed,
            failed = self.keep_checking(&stream, catalog, gap, session.pid, servers) => failed,
            // Last, since it uses up the task's budget.
            failed = stream.receive(receiver) => failed,
        }
    }

    /// The stream says nothing of changes to the tables themselves, so the catalog is read again and again.
    async fn keep_checking(
        &mut self,
        stream: &Stream<'_>,
        mut known: Catalog,
        mut gap: Gap<'_>,
        pid: u32,
        servers: &mut Servers,
    ) -> Result<Infallible> {
        let (context, was_capped) = (self.context, known.is_capped);
        report(context, &known, None);
        loop {
            gap.close(stream, servers).await?;
            let stamp = context.state.stamp.0;
            let announcement = gap.closed_in.map(|epoch| Announcement { stamp, epoch, pid });
            if std::mem::replace(&mut *context.announcement.lock(), announcement) != announcement {
                context.state.is_awaited.notify_one();
            }
            sleep(context.tick()).await;
            known = self.check(stream, known, &mut servers.primary).await?;
            if was_capped && !known.is_capped && context.fleet().is_some() {
                return Err(FollowError::new("the server no longer caps its slots"));
            }
        }
    }

    async fn check(
        &mut self,
        stream: &Stream<'_>,
        known: Catalog,
        client: &mut Client,
    ) -> Result<Catalog> {
        let catalog = match Catalog::read(client, &self.context.config).await {
            Err(error) if error.code() == LOCK_NOT_AVAILABLE => None,
            catalog => Some(catalog?),
        };
        let latest = catalog.as_ref().unwrap_or(&known);
        refuse(&latest.faults)?;
        (self.failure, self.pause) = (None, RETRY);
        report(self.context, latest, Some(&known));
        stream.set_catalog(latest);
        let (feeds, mut purges) = (&self.context.config.feeds, Purges::default());
        for (table, before) in latest.tables.iter().zip(&known.tables) {
            if table.is_unpublished || table.version != before.version {
                table.feeds.iter().for_each(|&index| purges.add_whole(feeds[index].whole));
            }
        }
        if purges.any_is_whole() {
            stream.purge_at(slot::flush(client, false).await?, purges).await;
        }
        Ok(catalog.unwrap_or(known))
    }
}

/// Fails when holding the slot does more harm than making it again would.
async fn give_way(context: &Context, is_lasting: bool) -> Result<Infallible> {
    let mut unwanted_at = Instant::now();
    loop {
        sleep(context.tick()).await;
        let slot = context.slot.borrow().clone();
        if context.reaches_fleet() || !slot.is_wanted {
            unwanted_at = Instant::now();
        } else if unwanted_at.elapsed() > HANDOVER {
            return Err(FollowError::new("the backend is away, and another node has it"));
        }
        if !is_lasting && slot.is_held && slot.unread > MOST_UNREAD {
            return Err(FollowError::new("the slot is over 1 GiB behind, and nothing caps it"));
        }
    }
}

fn report(context: &Context, catalog: &Catalog, before: Option<&Catalog>) {
    context.state.faults.store(catalog.table_faults().count() as u64, Relaxed);
    for fault in catalog.table_faults() {
        if !before.is_some_and(|before| before.table_faults().any(|known| known == fault)) {
            tracing::error!(
                "a followed table has a fault, and is purged widely enough to be safe: {fault}"
            );
        }
    }
    for note in
        catalog.notes.iter().filter(|note| before.is_some_and(|it| !it.notes.contains(note)))
    {
        tracing::warn!("{note}");
    }
}
