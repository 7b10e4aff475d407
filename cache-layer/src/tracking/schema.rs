//! Keeping up with changes to the schema, which are not in the log.
//!
//! Every node compares the catalog with its own copy, and purges what differs for the whole fleet.
//! A node trusts its copy for half the bound, and purges once more after that time. So no entry
//! outlasts the bound that another node made by an older copy, even if that node has died.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::{Mutex, RwLock};
use tokio::time::{Instant, sleep};

use super::catalog::Catalog;
use super::tags;
use crate::core::{Purge, PurgeSource, Tag};
use crate::postgres::{Client, FollowError, Following, Purges};

pub(super) struct Schema {
    following: Following,
    /// With a moment at which it was still the database's.
    known: RwLock<(Arc<Catalog>, Instant)>,
    client: tokio::sync::Mutex<Client>,
    to_repeat: Mutex<Vec<(Instant, Vec<Tag>)>>,
    /// Tells its doubt from the follower's.
    doubt: Tag,
}

impl Schema {
    pub(super) async fn read(following: Following) -> Result<Self, FollowError> {
        let (mut client, now) = (Client::new(&following.primary), Instant::now());
        let catalog = Catalog::read(&mut client, &following.publication, &following.pure).await?;
        let known = RwLock::new((Arc::new(catalog), now));
        let doubt = Tag::derive("schema", &[&following.state.stamp.0.to_le_bytes()]);
        Ok(Self { following, known, client: client.into(), to_repeat: Mutex::default(), doubt })
    }

    pub(super) fn catalog(&self) -> Arc<Catalog> {
        self.known.read().0.clone()
    }

    pub(super) fn is_trusted(&self) -> bool {
        self.known.read().1.elapsed() < self.trust()
    }

    fn trust(&self) -> Duration {
        self.following.max_staleness / 2
    }

    /// Purges for every change to the schema before this call. Callers at the same time share a query.
    pub(super) async fn refresh(&self) -> Result<(), FollowError> {
        let (asked, Following { publication, pure, .. }) = (Instant::now(), &self.following);
        let mut client = self.client.lock().await;
        let ((earlier, checked), now) = (self.known.read().clone(), Instant::now());
        if checked > asked {
            return Ok(());
        }
        if Catalog::read_version(&mut client, publication).await? == earlier.version {
            self.known.write().1 = now;
            return Ok(());
        }
        let catalog = Catalog::read(&mut client, publication, pure).await?;
        let altered = catalog.altered_since(&earlier);
        // Before the purge, so that a load which escapes that goes by the new one.
        *self.known.write() = (Arc::new(catalog), now);
        self.purge(&altered);
        if self.following.engine.shared_fleet().is_some() {
            self.to_repeat.lock().push((Instant::now() + self.trust(), altered));
        }
        Ok(())
    }

    fn purge(&self, tags: &[Tag]) {
        for &tag in tags.iter().filter(|_| self.following.tracks) {
            self.following.engine.purge(Purge::hard(tag), PurgeSource::Database);
        }
    }

    pub(super) async fn watch(&self) -> Infallible {
        let mut has_failed = false;
        loop {
            sleep(self.following.tick).await;
            let refreshed = self.refresh().await;
            if let Some(error) = refreshed.as_ref().err().filter(|_| !has_failed) {
                tracing::warn!(
                    cause = error.cause(),
                    "the schema of tracked tables cannot be read"
                );
            }
            has_failed = refreshed.is_err();
        }
    }

    /// Makes the purges that are due by the clock. While no node reads the slot, the follower itself
    /// keeps the bound.
    pub(super) async fn keep_time(&self) -> Infallible {
        let Following { engine, tick, max_staleness, tracks, .. } = &self.following;
        let (mut bounded_at, mut was_blind) = (Instant::now(), false);
        loop {
            sleep(*tick).await;
            // A change to the schema could otherwise go unseen for longer than the bound.
            let is_blind = *tracks && self.known.read().1.elapsed() + *tick > *max_staleness;
            if std::mem::replace(&mut was_blind, is_blind) != is_blind {
                let doubted = Vec::from_iter(is_blind.then_some(Purges::EVERYTHING));
                engine.purge_log.doubt(self.doubt, doubted);
            }
            let now = Instant::now();
            let due = Vec::from_iter(self.to_repeat.lock().extract_if(.., |(at, _)| *at <= now));
            due.iter().for_each(|(_, tags)| self.purge(tags));
            if self.following.state.is_reading.load(Relaxed) && now >= bounded_at + self.trust() {
                bounded_at = now;
                self.purge(&[tags::BOUNDED]);
            }
        }
    }
}
