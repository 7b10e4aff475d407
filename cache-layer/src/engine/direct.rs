//! A load outside the flights: on its caller's task, with no permit, no timeout and nobody else waiting.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::commit::PurgeSnapshot;
use super::single_flight::Flight;
use super::{Engine, Load, LoadContext, NewEntry, Rules};
use crate::core::{Dependencies, Lifetimes, Tag};
use crate::origin::{ActiveCall, Waiters};

/// What the engine saw of a direct load that has ended.
#[derive(Clone)]
pub(crate) struct DirectLoad {
    pub(crate) took: Duration,
    snapshot: PurgeSnapshot,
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
    /// Runs `work` as a load, so that the values that it reads pass their tags up to it.
    pub(crate) async fn load_directly<T>(
        self: &Arc<Self>,
        load: &Load,
        work: impl Future<Output = T>,
    ) -> (T, DirectLoad) {
        self.start();
        let (waiters, parent) = (Arc::<Waiters>::default(), ActiveCall::current());
        waiters.dependencies.lock().is_opted_out = !load.rules.bubbling;
        waiters.dependencies.lock().families = Some(self.purge_log.families.clone());
        let _waiting = waiters.join(parent.as_ref());
        let call = ActiveCall::unguarded(&self.limit, load.key.clone(), parent, waiters);
        let (began, mut snapshot) = (Instant::now(), self.snapshot(0));
        let result = call.clone().scope(work).await;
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
            flight: Arc::new(Flight::default()),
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
        self.commit_value(load, &mut None, new, snapshot, lease).await;
    }

    /// Passes on to the load around it what a value would have, had it been an entry.
    pub(crate) fn pass_up(&self, rules: &Rules, done: &DirectLoad, tags: &[Tag], life: Lifetimes) {
        let (mut tags, mut life, now) = (tags.to_vec(), life, self.clock.now());
        done.dependencies().clone().apply(&mut tags, &mut life, now);
        self.dependent(rules).inspect(|dependent| dependent.inherit_parts(&tags, life, now));
        if done.dependencies().is_outdated {
            ActiveCall::note_outdated();
        }
    }
}
