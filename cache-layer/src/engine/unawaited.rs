//! Ways to an entry that wait for no flight: refreshing in the background, finding one without a load,
//! and storing the result of a load that ran on its caller's task.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::time::{Instant, sleep};

use super::Engine;
use super::context::Context;
use super::flight::{self, End};
use super::leader::{Leader, Snapshot};
use super::load::{Load, Rules};
use super::loader::{LoadContext, Loader, NewEntry};
use crate::backend::Decode;
use crate::core::freshness::{Demand, pause_before_refresh};
use crate::core::{Dependencies, Entry, Lifetimes, Tag, duration};
use crate::guard::{ActiveCall, Interest, InterestGuard, Priority};

/// What the engine saw of a load that ran with no permit, no timeout and nobody else waiting.
#[derive(Clone)]
pub(crate) struct DirectLoad {
    pub(crate) took: Duration,
    snapshot: Snapshot,
}

impl DirectLoad {
    /// Where the purge log stood when it began.
    pub(crate) fn since(&self) -> u64 {
        self.snapshot.purge_log
    }

    pub(crate) fn dependencies(&self) -> &Dependencies {
        &self.snapshot.dependencies
    }
}

impl Engine {
    /// Refreshes the entry that `load` has seen, unless that is being done.
    pub(crate) fn refresh(
        self: &Arc<Self>,
        load: Load,
        loader: impl FnOnce(&Load) -> Box<dyn Loader>,
    ) {
        self.refresh_in(|| self.settings.task_locals.capture(), load, loader);
    }

    pub(super) fn refresh_in(
        self: &Arc<Self>,
        context: impl FnOnce() -> Context,
        load: Load,
        loader: impl FnOnce(&Load) -> Box<dyn Loader>,
    ) {
        let Some(entry) = load.seen.clone() else { return };
        if self.tasks.stopping.is_cancelled() || entry.set_refreshing(true) {
            return;
        }
        let (priority, demand) = (Priority::Background, Demand::default());
        let alone = load.alone || !load.rules.single_flight;
        let load = Load { priority, demand, alone, parent: None, client: 0, ..load };
        let (loader, context, engine) = (loader(&load), context(), self.clone());
        let pause = pause_before_refresh(&entry, self.clock.now());
        let begin = move || match flight::join(&engine, &load) {
            (_, Some(mut guard)) => {
                guard.refreshed = Some(entry);
                Leader::spawn(guard, load, loader, context);
            }
            (_, None) => _ = entry.set_refreshing(false),
        };
        // It is no flight yet, so a miss does not wait out the pause.
        match pause {
            Some(pause) => self.spawn_background(sleep(duration(pause)).map(|()| begin())),
            None => begin(),
        }
    }

    /// An entry that needs no load: the one seen, or else the backend's.
    pub(crate) async fn find(
        self: &Arc<Self>,
        load: &Load,
        decode: Decode,
        conform: impl FnMut(&mut Entry) -> bool + Send,
    ) -> Option<Arc<Entry>> {
        self.start();
        let found = Leader::without_loader(self, load.clone()).find(decode, conform).await;
        let End::Entry(loaded) = found? else { return None };
        self.note_if_outdated(&loaded.entry);
        Some(loaded.entry)
    }

    /// Runs `work` as a load, so that the values that it reads pass their tags up to it.
    pub(crate) async fn load_directly<T>(
        self: &Arc<Self>,
        load: &Load,
        work: impl Future<Output = T>,
    ) -> (T, DirectLoad) {
        self.start();
        let (interest, parent) = (Arc::<Interest>::default(), ActiveCall::current());
        super::bubble::prepare(&mut interest.dependencies.lock(), load, self);
        let _interest = InterestGuard::new(interest.clone(), parent.as_ref());
        let call = ActiveCall::unguarded(&self.limit, load.key.clone(), parent, interest);
        let (began, mut snapshot) = (Instant::now(), Snapshot::take(self, 0));
        let result = self.spawners.watch(&call, call.clone().scope(work)).await;
        snapshot.dependencies = call.dependencies().clone();
        (result, DirectLoad { took: began.elapsed(), snapshot })
    }

    /// What a loader is told when it replaces nothing.
    pub(crate) fn direct_context(&self) -> LoadContext {
        LoadContext {
            previous: None,
            has_fallback: false,
            displaces: false,
            deadline: None,
            budget: self.store.bodies.clone(),
            flight: Arc::default(),
            since: self.purge_log.head(),
        }
    }

    /// Stores a direct load's result, here and in the backend, unless it was purged meanwhile.
    pub(crate) async fn commit_directly(
        self: &Arc<Self>,
        load: &Load,
        new: NewEntry,
        done: DirectLoad,
    ) {
        let mut snapshot = done.snapshot;
        snapshot.id = self.next_id();
        let lease = match self.fleet.as_ref().filter(|_| !load.rules.is_local) {
            Some(fleet) => fleet.seize(&load.key, snapshot.id).await,
            None => None,
        };
        Leader::without_loader(self, load.clone()).commit_entry(new, snapshot, lease).await;
    }

    /// Passes on to the load around it what a value would have, had it been an entry.
    pub(crate) fn pass_up(&self, rules: &Rules, done: &DirectLoad, tags: &[Tag], life: Lifetimes) {
        let (mut tags, mut life, now) = (tags.to_vec(), life, self.clock.now());
        done.dependencies().clone().apply(&mut tags, &mut life, now);
        self.dependent(rules).inspect(|dependent| dependent.inherit_parts(&tags, life, now));
        if done.dependencies().is_private {
            ActiveCall::note_private();
        }
        if done.dependencies().is_outdated {
            ActiveCall::note_outdated();
        }
    }
}
