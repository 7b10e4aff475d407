//! What the follower's tasks share.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use super::config::Config;
use super::feed::Feed;
use super::purges::Purges;
use super::slot::{Announcement, Slot};
use super::source::{Following, Source};
use crate::backend::Fleet;
use crate::core::{Key, Purge, PurgeKind, PurgeSource};
use crate::engine::Engine;
use crate::modes::Modes;
use crate::purge::FollowerState;

pub(super) struct Context {
    pub(super) config: Config,
    pub(super) engine: Arc<Engine>,
    pub(super) modes: Arc<Modes>,
    pub(super) state: Arc<FollowerState>,
    pub(super) source: OnceLock<Arc<dyn Source>>,
    /// Tells this server's slot from one of the same name on another.
    pub(super) server: String,
    /// Until then the follower is starting, and the bound is not yet in force.
    pub(super) bound_from: Instant,
    /// As it was at the last look.
    pub(super) slot: watch::Sender<Slot>,
    /// What this node has to say as the slot's reader.
    pub(super) announcement: Mutex<Option<Announcement>>,
}

impl Context {
    pub(super) fn fleet(&self) -> Option<&Fleet> {
        self.engine.shared_fleet()
    }

    pub(super) fn source(&self) -> Option<&dyn Source> {
        self.source.get().map(|source| &**source)
    }

    pub(super) fn following(&self) -> Following {
        let config = &self.config;
        let family = |feed: &Feed| Some((feed.table.clone(), feed.family()?.tag));
        Following {
            engine: self.engine.clone(),
            state: self.state.clone(),
            primary: config.primary.clone(),
            has_replicas: !config.replicas.is_empty(),
            publication: config.publication.clone(),
            max_staleness: config.max_staleness,
            tick: self.tick(),
            tracks: config.tracks,
            pure: config.pure.clone(),
            families: config.feeds.iter().filter_map(family).collect(),
        }
    }

    /// Between looks at the slot, and at the tables.
    pub(super) fn tick(&self) -> Duration {
        (self.config.max_staleness / 5).min(Duration::from_secs(1))
    }

    /// Every version of the application shares it, as they share the slot.
    pub(super) fn key(&self, what: &str) -> Key {
        Fleet::key(&format!("postgres:{}:{}:{what}", self.server, self.config.slot))
    }

    /// Names the fleet's purge log. It changes when the log is lost.
    pub(super) fn epoch(&self) -> u64 {
        self.fleet().map_or(0, |fleet| fleet.position().epoch)
    }

    /// Whether purges can pass between this node and the others, if there are any.
    pub(super) fn reaches_fleet(&self) -> bool {
        self.fleet().is_none_or(Fleet::is_joined)
    }

    /// Waits until the fleet has the purges that were just made.
    pub(super) async fn deliver(&self, purges: usize) {
        let Some(fleet) = self.fleet() else { return };
        while !fleet.deliver(purges).await {
            sleep(self.tick() / 10).await;
        }
    }

    /// Purges on this node at once, and queues for the others. Returns how many purges that took.
    pub(super) fn purge(&self, purges: Purges) -> usize {
        self.state.full_purges.fetch_add(purges.any_is_whole().into(), Relaxed);
        let purges = purges.into_set();
        purges.iter().for_each(|&purge| self.engine.purge(purge, PurgeSource::Database));
        purges.len()
    }

    /// Ends the freshness of all that is followed, on this node alone. No write is known, so entries
    /// stay as fallbacks, and a CDN's are only made stale.
    pub(super) fn doubt_everything(&self) {
        let (feeds, mut doubted) = (&self.config.feeds, Vec::new());
        for purge in self.everything().into_set() {
            if purge.kind == PurgeKind::Hard && !feeds.iter().any(|feed| feed.is_refill(purge)) {
                doubted.push(purge.tag);
                self.engine.announce(Purge::soft(purge.tag), PurgeSource::Database);
            } else {
                self.engine.purge(purge, PurgeSource::Database);
            }
        }
        self.engine.purge_log.doubt(self.state.stamp, doubted);
    }

    pub(super) fn purge_everything(&self) -> usize {
        self.purge(self.everything())
    }

    pub(super) fn everything(&self) -> Purges {
        let mut purges = Purges::default();
        let of_source = self.source().map(|_| Purge::hard(Purges::EVERYTHING));
        let of_feeds = self.config.feeds.iter().map(|feed| feed.whole);
        of_feeds.chain(of_source).for_each(|whole| purges.add_whole(whole));
        purges
    }
}
