//! Refreshing entries ahead of their expiry, with no request to set it off.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::Engine;
use super::load::Load;
use super::loader::Loader;
use crate::core::{Entry, Millis, duration};
use crate::guard::Context;

/// What a refresh weighs beyond its loader, with its place in the queue.
pub(super) const REFRESH_WEIGHT: usize = size_of::<Refresh>() + 96;

struct Refresh {
    load: Load,
    loader: Box<dyn Loader>,
    context: Context,
}

#[derive(Default)]
pub(super) struct RefreshQueue {
    schedule: Mutex<Schedule>,
    changed: Notify,
}

#[derive(Default)]
struct Schedule {
    by_moment: BTreeMap<(Millis, u64), Weak<Entry>>,
    /// The length at which evicted entries are next dropped from it.
    prune_at: usize,
}

impl RefreshQueue {
    fn add(&self, moment: Millis, entry: &Arc<Entry>) {
        let mut schedule = self.schedule.lock();
        if schedule.by_moment.len() >= schedule.prune_at {
            schedule.by_moment.retain(|_, entry| entry.strong_count() > 0);
            schedule.prune_at = schedule.by_moment.len() * 5 / 4 + 64;
        }
        if schedule.by_moment.first_key_value().is_none_or(|(&(first, _), _)| moment < first) {
            self.changed.notify_one();
        }
        schedule.by_moment.insert((moment, entry.id), Arc::downgrade(entry));
    }

    /// Waits for the next entry's moment.
    async fn next(&self, engine: &Engine) -> Weak<Entry> {
        loop {
            let now = engine.clock.now();
            let wait = match self.schedule.lock().by_moment.first_entry() {
                Some(line) if line.key().0 <= now => return line.remove(),
                line => line.map_or(Millis::MAX, |line| line.key().0 - now),
            };
            let _ = tokio::time::timeout(duration(wait), self.changed.notified()).await;
        }
    }

    /// Drops every refresh, since a loader may hold the cache that holds it.
    pub(super) fn clear(&self) {
        let schedule = std::mem::take(&mut self.schedule.lock().by_moment);
        for entry in schedule.values().filter_map(Weak::upgrade) {
            let _refresh = take_refresh(&entry);
        }
    }
}

/// Gives the loader to the entry, to be called its lead before expiry.
pub(super) fn schedule(
    engine: &Arc<Engine>,
    load: &Load,
    mut loader: Box<dyn Loader>,
    entry: &Arc<Entry>,
) {
    let Some(ahead) = entry.ahead.as_ref().filter(|_| !engine.tasks.stopping.is_cancelled()) else {
        return;
    };
    loader.leave_batch();
    let load = Load::new(entry.key.clone(), load.route.clone(), load.rules, None);
    let context = engine.settings.task_locals.capture();
    *ahead.refresh.lock() = Some(Box::new(Refresh { load, loader, context }));
    let fresh = entry.life.fresh;
    let moment = entry.loaded_at + fresh - Millis::from(ahead.lead).min(fresh / 2);
    engine.refresh_queue.add(moment, entry);
    engine.keep_running(&engine.tasks.refresher, follow_queue);
}

async fn follow_queue(engine: Arc<Engine>) {
    loop {
        if let Some(entry) = engine.refresh_queue.next(&engine).await.upgrade() {
            refresh_if_wanted(&engine, entry);
        }
        tokio::task::consume_budget().await;
    }
}

/// An entry that nobody has asked for is left to expire. A late request still refreshes it.
fn refresh_if_wanted(engine: &Arc<Engine>, entry: Arc<Entry>) {
    let Some(Refresh { load, loader, context }) = take_refresh(&entry) else { return };
    if engine.store.holds(&entry) && entry.hits() > 0 && !engine.is_paused(&load) {
        engine.refresh_in(|| context, Load { seen: Some(entry), ..load }, |_| loader);
    }
}

fn take_refresh(entry: &Entry) -> Option<Refresh> {
    let refresh = entry.ahead.as_ref()?.refresh.lock().take()?;
    refresh.downcast().ok().map(|refresh| *refresh)
}
