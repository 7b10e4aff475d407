//! A load that runs on its caller's task, with no permit, no timeout and nobody else waiting.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use crate::core::Dependencies;
use crate::engine::{self, Engine, Load, NewEntry, Snapshot};
use crate::guard::{ActiveCall, Interest, InterestGuard};

#[derive(Clone)]
pub(crate) struct DirectLoad {
    pub(crate) took: Duration,
    snapshot: Snapshot,
}

impl DirectLoad {
    /// Runs `work` as a load, so that the values that it reads pass their tags up to it.
    pub(crate) async fn run<T>(
        engine: &Arc<Engine>,
        load: &Load,
        work: impl Future<Output = T>,
    ) -> (T, Self) {
        engine.start();
        let (interest, parent) = (Arc::<Interest>::default(), ActiveCall::current());
        load.prepare(engine, &mut interest.dependencies.lock());
        let _interest = InterestGuard::new(interest.clone(), parent.as_ref());
        let call = ActiveCall::unguarded(&engine.limit, load.key.clone(), parent, interest);
        let (began, mut snapshot) = (Instant::now(), Snapshot::take(engine));
        let result = engine.spawners.watch(&call, call.clone().scope(work)).await;
        snapshot.dependencies = call.dependencies().clone();
        (result, Self { took: began.elapsed(), snapshot })
    }

    /// Where the purge log stood when it began.
    pub(crate) fn since(&self) -> u64 {
        self.snapshot.began.purge_log
    }

    pub(crate) fn dependencies(&self) -> &Dependencies {
        &self.snapshot.dependencies
    }

    /// Stores its result, here and in the backend, unless that was purged meanwhile.
    pub(super) async fn commit(self, engine: &Arc<Engine>, load: &Load, new: NewEntry) {
        let lease = match engine.fleet.as_ref().filter(|_| !load.rules.is_local) {
            Some(fleet) => fleet.seize(&load.key, self.snapshot.id).await,
            None => None,
        };
        engine::commit(engine, load.clone(), new, self.snapshot, lease).await;
    }
}
