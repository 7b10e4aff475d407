//! Loads that nobody waits for: refreshing entries, also ahead of expiry, and renewing pinned ones.
//! Each task starts with the first entry that needs it.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::context::Context;
use super::loader::LoaderSlot;
use super::tasks::Job;
use super::{Engine, Load, Loader};
use crate::core::{Content, Entry, Key, Millis, duration};
use crate::origin::{Priority, Waiters};

/// What a refresh weighs beyond its loader, with its place in the queue.
pub(super) const REFRESH_WEIGHT: usize = size_of::<Refresh>() + 96;

const PINNED_RENEWAL: Duration = Duration::from_secs(3600);

struct Refresh {
    load: Load,
    loader: Box<dyn Loader>,
    context: Context,
}

#[derive(Default)]
pub(super) struct RefreshQueue {
    schedule: Mutex<Schedule>,
    changed: Notify,
    scheduler: Job,
    renewer: Job,
}

#[derive(Default)]
struct Schedule {
    by_moment: BTreeMap<(Millis, u64), Weak<Entry>>,
    /// The length at which evicted entries are next swept out.
    sweep_at: usize,
}

impl RefreshQueue {
    fn add(&self, moment: Millis, entry: &Arc<Entry>) {
        let mut schedule = self.schedule.lock();
        if schedule.by_moment.len() >= schedule.sweep_at {
            schedule.by_moment.retain(|_, entry| entry.strong_count() > 0);
            schedule.sweep_at = schedule.by_moment.len() * 5 / 4 + 64;
        }
        if schedule.by_moment.first_key_value().is_none_or(|(&(first, _), _)| moment < first) {
            self.changed.notify_one();
        }
        schedule.by_moment.insert((moment, entry.id), Arc::downgrade(entry));
    }

    /// The next entry whose moment has come, or else how long until one does.
    fn next(&self, now: Millis) -> Result<Weak<Entry>, Millis> {
        match self.schedule.lock().by_moment.first_entry() {
            Some(line) if line.key().0 <= now => Ok(line.remove()),
            line => Err(line.map_or(Millis::MAX, |line| line.key().0 - now)),
        }
    }

    /// Drops every refresh, since a loader may hold the cache that holds it.
    pub(super) fn clear(&self) {
        let schedule = std::mem::take(&mut self.schedule.lock().by_moment);
        for entry in schedule.values().filter_map(Weak::upgrade) {
            let _refresh = entry.refresh.lock().take();
        }
    }
}

impl Engine {
    /// Refreshes the entry that `load` has seen. The refreshes of a batch share their `waiters`.
    pub(crate) fn refresh(
        self: &Arc<Self>,
        load: Load,
        waiters: Option<Arc<Waiters>>,
        loader: impl FnOnce(&Load) -> Box<dyn Loader>,
    ) {
        self.refresh_in(|| self.settings.task_locals.capture(), load, waiters, loader);
    }

    fn refresh_in(
        self: &Arc<Self>,
        context: impl FnOnce() -> Context,
        mut load: Load,
        waiters: Option<Arc<Waiters>>,
        loader: impl FnOnce(&Load) -> Box<dyn Loader>,
    ) {
        let Some(entry) = load.seen.clone() else { return };
        if self.tasks.stopping.is_cancelled() || entry.set_refreshing(true) {
            return;
        }
        (load.priority, load.parent, load.demand) =
            (Priority::Background, None, Default::default());
        load.client = 0;
        let (_, Some(mut leader)) = self.join(&mut load, waiters) else {
            entry.set_refreshing(false);
            return;
        };
        leader.refreshed = Some(entry);
        let loader = loader(&load);
        self.spawn(leader, load, loader, context());
    }

    /// Gives the loader to the entry, to be called `entry.lead` before expiry.
    pub(super) fn schedule_refresh(
        self: &Arc<Self>,
        load: &Load,
        key: &Key,
        loader: &mut LoaderSlot,
        entry: &Arc<Entry>,
    ) {
        let Some(mut loader) = loader.take().filter(|_| !self.tasks.stopping.is_cancelled()) else {
            return;
        };
        loader.leave_batch();
        let load = Load::new(key.clone(), load.route.clone(), load.rules, None);
        let context = self.settings.task_locals.capture();
        *entry.refresh.lock() = Some(Box::new(Refresh { load, loader, context }));
        let fresh = entry.life.fresh;
        let moment = entry.loaded_at + fresh - Millis::from(entry.lead).min(fresh / 2);
        self.refresh_queue.add(moment, entry);
        self.keep_running(&self.refresh_queue.scheduler, Self::follow_refresh_queue);
    }

    async fn follow_refresh_queue(self: Arc<Self>) {
        loop {
            match self.refresh_queue.next(self.clock.now()) {
                Ok(entry) => {
                    entry.upgrade().into_iter().for_each(|entry| self.refresh_if_wanted(entry));
                    tokio::task::consume_budget().await;
                }
                Err(wait) => drop(
                    tokio::time::timeout(duration(wait), self.refresh_queue.changed.notified())
                        .await,
                ),
            }
        }
    }

    /// An entry that nobody has asked for is left to expire. A late request still refreshes it.
    fn refresh_if_wanted(self: &Arc<Self>, entry: Arc<Entry>) {
        let refresh = entry.refresh.lock().take();
        let Some(Ok(refresh)) = refresh.map(|refresh| refresh.downcast::<Refresh>()) else {
            return;
        };
        let Refresh { mut load, loader, context } = *refresh;
        let is_current =
            self.store.peek(load.key.bytes()).is_some_and(|stored| Arc::ptr_eq(&stored, &entry));
        let is_paused = || self.observers.iter().any(|observer| observer.pauses(&load));
        if is_current && entry.hits() > 0 && !is_paused() {
            load.seen = Some(entry);
            self.refresh_in(|| context, load, None, |_| loader);
        }
    }

    pub(super) fn keep_renewing_pinned(self: &Arc<Self>) {
        self.keep_running(&self.refresh_queue.renewer, Self::renew_pinned);
    }

    async fn renew_pinned(self: Arc<Self>) {
        loop {
            tokio::time::sleep(PINNED_RENEWAL).await;
            let is_live = |entry: &Entry| {
                matches!(entry.content, Content::Varies(..)) || self.purge_log.keeps(entry)
            };
            for (key, entry) in self.store.pinned(is_live) {
                if let Some(fleet) = &self.fleet {
                    fleet.extend(&key, &entry).await;
                }
            }
        }
    }
}
