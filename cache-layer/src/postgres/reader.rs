//! Becoming the node that reads the slot, and making up for whatever no reader saw.

use std::convert::Infallible;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::time::sleep;
use xxhash_rust::xxh3::xxh3_64;

use super::catalog::{self, Catalog, refuse};
use super::context::Context;
use super::error::{FollowError, Result};
use super::feed::Purges;
use super::slot::{self, Slot};
use super::stream::{Stream, deliver, fleet_is_away};
use super::visibility::Servers;
use super::wire::{Client, Connection};
use crate::backend::Health;
use crate::core::{Key, KeyBuf, LASTING};

/// Between tries for the lease while nobody reads, and at first after a failure.
const RETRY: Duration = Duration::from_millis(100);
const LONGEST_RETRY: Duration = Duration::from_secs(2);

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
        let mut is_vacant = context.is_vacant.subscribe();
        loop {
            let _ = is_vacant.wait_for(|&is_vacant| is_vacant).await;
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
        let Some(fleet) = self.context.fleet() else { return self.read().await };
        let (key, token) = (key(self.context, "lease"), self.context.engine.next_id());
        let Some(lease) = fleet.try_lease(&key, token).await else { return Ok(()) };
        let outcome = tokio::select! {
            biased;
            never = lease.keep() => match never {},
            outcome = self.read() => outcome,
        };
        lease.release(None).await;
        outcome
    }

    async fn read(&mut self) -> Result<()> {
        let (context, config) = (self.context, &self.context.config);
        let (mut client, mut servers) = (Client::new(&config.primary), Servers::new(config));
        let slot = Slot::look(&mut client, &config.slot).await?;
        if slot.reader.is_some() {
            return Ok(());
        }
        let catalog = Catalog::read(&mut client, config).await?;
        refuse(&catalog.faults)?;
        let epoch = context.epoch();
        let mut connection = catalog::open_for_replication(config).await?;
        servers.view().await?;
        close_gap(context, &slot, &catalog, &mut connection, &mut servers).await?;

        let from = Slot::look(&mut client, &config.slot).await?.confirmed;
        let (stream, queue) = Stream::new(context, from);
        stream.set_relations(catalog.relations.clone());
        let reading = async {
            let name = context.reader_name(epoch);
            let (receiver, sender) =
                slot::read(connection, config, &name, catalog.server_version).await?;
            tracing::info!(slot = config.slot, "this node reads PostgreSQL's changes");
            context.state.is_reading.store(true, Relaxed);
            let _reading = scopeguard::guard((), |()| {
                context.state.is_reading.store(false, Relaxed);
                context.state.faults.store(0, Relaxed);
            });
            context.state.is_awaited.notify_one();
            tokio::select! {
                biased;
                failed = stream.acknowledge(sender) => failed,
                failed = stream.purge(queue, servers) => failed,
                failed = self.keep_checking(&stream, catalog, &mut client, epoch) => failed,
                // Last, since it uses up the task's budget.
                failed = stream.receive(receiver) => failed,
            }
        };
        let Err(error) = reading.await;
        if slot::cannot_replay(&error) && context.fleet().is_some() {
            // The server lets go of the slot a moment after the connection has closed.
            sleep(RETRY).await;
            let _ = slot::remove(&mut client, &config.slot).await;
        }
        Err(error)
    }

    /// The stream says nothing of changes to the tables themselves, so the catalog is read again and again.
    async fn keep_checking(
        &mut self,
        stream: &Stream<'_>,
        mut known: Catalog,
        client: &mut Client,
        epoch: u64,
    ) -> Result<Infallible> {
        let context = self.context;
        report(context, &known, None);
        loop {
            sleep(context.tick()).await;
            // Another node may still have the fleet, and cannot read until this one lets go.
            if context.fleet().is_some_and(|fleet| fleet.health() != Health::Up) {
                return Err(fleet_is_away());
            }
            if context.epoch() != epoch {
                return Err(FollowError::new("the second tier has lost its data"));
            }
            let catalog = match Catalog::read(client, &context.config).await {
                Err(error) if error.code() == LOCK_NOT_AVAILABLE => continue,
                catalog => catalog?,
            };
            refuse(&catalog.faults)?;
            (self.failure, self.pause) = (None, RETRY);
            report(context, &catalog, Some(&known));
            stream.set_relations(catalog.relations.clone());
            let mut purges = Purges::default();
            for (table, before) in catalog.tables.iter().zip(&known.tables) {
                if table.is_unpublished || table.version != before.version {
                    table.feeds.iter().for_each(|&index| purges.add_whole(index));
                }
            }
            if purges.any_is_whole() {
                stream.purge_at(slot::flush(client).await?, purges).await;
            }
            known = catalog;
        }
    }
}

/// Makes the slot if need be, and purges everything unless the slot holds all that was missed.
///
/// The fleet keeps a note of the feeds and tables that the slot was last read for. It is wiped before a
/// slot is made and written after the purge, so a reader that dies in between leaves the gap known.
async fn close_gap(
    context: &Context,
    slot: &Slot,
    catalog: &Catalog,
    connection: &mut Connection,
    servers: &mut Servers,
) -> Result<()> {
    let (name, fleet, key) = (&context.config.slot, context.fleet(), key(context, "note"));
    let versions = catalog.tables.iter().map(|table| table.version);
    let versions = versions.chain(context.source().map(|source| source.version()));
    let versions = versions.chain([context.state.stamp.0]).flat_map(u64::to_le_bytes);
    let note = xxh3_64(&Vec::from_iter(versions)).to_le_bytes();
    let token = || context.engine.next_id();
    let can_replay = slot.is_there && !slot.is_lost;
    if let Some(fleet) = fleet {
        if can_replay && fleet.read_note(&key, token()).await.ok_or_else(fleet_is_away)? == note {
            return Ok(());
        }
        fleet.write_note(&key, token(), b"gap").await.ok_or_else(fleet_is_away)?;
    }
    if slot.is_lost {
        slot::remove(&mut servers.primary, name).await?;
    }
    if !can_replay {
        slot::create(connection, name, fleet.is_none()).await?;
    }
    servers.settle().await?;
    if context.state.progress.borrow().purged_until.is_some() {
        tracing::warn!(
            slot = name,
            "changes may have been missed, so all followed tags are purged"
        );
    }
    deliver(context, context.purge_everything()).await?;
    match fleet {
        Some(fleet) => fleet.write_note(&key, token(), &note).await.ok_or_else(fleet_is_away),
        None => Ok(()),
    }
}

fn report(context: &Context, catalog: &Catalog, before: Option<&Catalog>) {
    context.state.faults.store(catalog.table_faults().count() as u64, Relaxed);
    for fault in catalog.table_faults() {
        if !before.is_some_and(|before| before.table_faults().any(|known| known == fault)) {
            tracing::error!("a followed table's tags are purged all at once, because {fault}");
        }
    }
}

/// Every version of the application shares it, as they share the slot.
fn key(context: &Context, what: &str) -> Key {
    let mut key = KeyBuf::default();
    key.field(&[]);
    key.display(format_args!(
        "{LASTING}postgres:{}:{}:{what}",
        context.server, context.config.slot
    ));
    let length = key.bytes().len();
    key.finish(length)
}
