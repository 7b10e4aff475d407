//! What the leader of a flight does: it looks in the store again, [claims](claim) the key from the
//! backend, calls the loader with a permit, and [commits](commit) the result.

mod claim;
mod commit;

use std::sync::Arc;

use tracing::Instrument;

use self::claim::Claim;
pub(crate) use self::claim::find;
pub(crate) use self::commit::{Snapshot, commit};
use super::Engine;
use super::flight::{End, Flight, FlightGuard, LoadedEntry};
use super::load::Load;
use super::loader::{LoadContext, LoadResult, Loader};
use crate::core::freshness::{Decision, Demand, decide, may_fall_back};
use crate::core::{Entry, Failure, Outcome, Shed};
use crate::guard::{Context, Wanted};

pub(super) struct Leader<'e> {
    engine: &'e Arc<Engine>,
    load: Load,
    /// `None` if the value is not to be loaded, or once an entry keeps the loader to refresh ahead.
    loader: Option<Box<dyn Loader>>,
}

impl<'e> Leader<'e> {
    /// Runs the flight as a task of its own.
    pub(super) fn spawn(guard: FlightGuard, load: Load, loader: Box<dyn Loader>, context: Context) {
        let engine = guard.engine.clone();
        engine.start();
        let background = load.is_refresh();
        let span = tracing::info_span!("cache_load", route = &*load.route.name, background);
        let flight = async move {
            let engine = guard.engine.clone();
            let mut leader = Leader { engine: &engine, load, loader: Some(loader) };
            let end = leader.run(&guard.flight).await;
            let stale = leader.needs_refresh(&end).filter(|_| !background);
            guard.finish(end);
            if let Some((entry, mut loader)) = stale.zip(leader.loader) {
                loader.leave_batch();
                engine.refresh(Load { seen: Some(entry), batch: None, ..leader.load }, |_| loader);
            }
        };
        engine.tasks.work.spawn(context.scope(flight).instrument(span.or_current()));
    }

    async fn run(&mut self, flight: &Arc<Flight>) -> End {
        if let Some(end) = self.look_again() {
            return end;
        }
        let engine = self.engine;
        let (id, mut aborted) = (engine.next_id(), std::pin::pin!(engine.tasks.abort_signal()));
        let shutting_down = Failure::Shed(Shed::ShuttingDown);
        let mut lease = None;
        if let Some(fleet) = self.fleet() {
            tokio::select! {
                biased;
                claim = Box::pin(self.claim(fleet, id)) => match claim {
                    Claim::Leased(granted) => lease = Some(granted),
                    Claim::Unleased => {}
                    Claim::Ended(end) => return end,
                },
                () = &mut aborted => return End::Failed(shutting_down),
            }
        }

        let renewing = async {
            match &lease {
                Some(lease) => Box::pin(lease.keep()).await,
                None => std::future::pending().await,
            }
        };
        let mut snapshot = Snapshot { id, ..Snapshot::default() };
        let result = tokio::select! {
            biased;
            result = self.call(flight, &mut snapshot) => result,
            never = renewing => match never {},
            () = aborted => Some(LoadResult::Failed(shutting_down)),
        };
        snapshot.dependencies = flight.interest().dependencies.lock().clone();
        self.commit(result, snapshot, lease).await
    }

    /// Gets a permit and calls the loader. `None` if there was no need to after all.
    async fn call(&mut self, flight: &Arc<Flight>, snapshot: &mut Snapshot) -> Option<LoadResult> {
        let (engine, mut loader) = (self.engine, self.loader.take()?);
        let (load, is_batched) = (&self.load, loader.is_batched());
        load.prepare(engine, &mut flight.interest().dependencies.lock());
        let mut start = |deadline| {
            snapshot.began = engine.moment();
            let previous = load.seen.clone().filter(|entry| engine.is_kept(entry));
            let has_fallback =
                previous.as_ref().is_some_and(|it| may_fall_back(it, engine.clock.now()));
            loader.load(LoadContext {
                previous,
                has_fallback,
                displaces: has_fallback || load.key.is_variant(),
                deadline,
                budget: engine.store.bodies.clone(),
                flight: flight.clone(),
                since: snapshot.began.purge_log,
            })
        };
        let result = if is_batched {
            start(None).await
        } else {
            let call = load.call(&engine.settings, vec![load.key.clone()], flight.clone());
            let is_success = |result: &LoadResult| !matches!(result, LoadResult::Failed(_));
            match load.route.guard.admit(call).await {
                Ok(admission) if admission.queued && self.has_arrived() => return None,
                Ok(admission) => engine
                    .call_origin(&load.route, admission, load.rules.patience, start, is_success)
                    .await
                    .unwrap_or_else(LoadResult::Failed),
                Err(shed) => LoadResult::Failed(Failure::Shed(shed)),
            }
        };
        self.loader = Some(loader);
        // Nobody waits, so the flight ends with a retry. Whoever joins it late gets a turn in the queue.
        match result {
            LoadResult::Failed(Failure::Shed(Shed::Abandoned)) => None,
            LoadResult::Failed(Failure::Shed(Shed::QueueFull | Shed::QueueTimeout))
                if flight.interest().is_empty() =>
            {
                None
            }
            result => Some(result),
        }
    }

    /// An entry that was taken in may be good enough to serve and still need refreshing.
    fn needs_refresh(&self, end: &End) -> Option<Arc<Entry>> {
        let End::Entry(LoadedEntry { entry, outcome: Outcome::Backend | Outcome::Stale, .. }) = end
        else {
            return None;
        };
        let decision = decide(entry, &Demand::default(), self.engine.clock.now(), 0.0, || 1.0);
        (decision == Decision::Refresh).then(|| entry.clone())
    }
}
