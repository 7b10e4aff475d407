//! Writes that outlive their caller.
//!
//! A database carries on with a statement when its future is dropped. A purge at that moment would
//! come before the commit, and a read between the two would store the old row for a whole TTL.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::Semaphore;
use tracing::{Instrument, Span};

use super::Engine;
use super::cancel::on_cancel;

/// How long a write runs on without its caller, and how many do so at once.
const TIMEOUT: Duration = Duration::from_mins(1);
const MAX_DETACHED: usize = 10_000;

const RISK: &str = "it is cancelled, and if it commits later the cache may keep the old value";

pub(crate) struct Writes {
    /// The number of the latest write, and those of the writes that are running.
    running: Mutex<(u64, BTreeSet<u64>)>,
    /// A permit for each write that may run without its caller.
    detached: Arc<Semaphore>,
}

impl Default for Writes {
    fn default() -> Self {
        Self { running: Mutex::default(), detached: Semaphore::new(MAX_DETACHED).into() }
    }
}

impl Writes {
    fn begin(&self) -> u64 {
        let (latest, running) = &mut *self.running.lock();
        *latest += 1;
        running.insert(*latest);
        *latest
    }

    pub(crate) fn latest(&self) -> u64 {
        self.running.lock().0
    }

    pub(crate) fn are_running_up_to(&self, number: u64) -> bool {
        self.running.lock().1.first().is_some_and(|&oldest| oldest <= number)
    }
}

/// Runs `write`, which ends with its own purges, on the caller's task. If the caller drops it, it
/// moves to a task of its own.
///
/// `purge` is called whenever the write may have committed without saying so: when it loses its
/// caller, panics, or is cancelled.
pub(crate) async fn write<T: Send + 'static>(
    engine: &Arc<Engine>,
    write: impl Future<Output = T> + Send + 'static,
    purge: impl Fn() + Send + 'static,
) -> T {
    let (runtime, span) = (Handle::try_current(), Span::current());
    let context = engine.settings.task_locals.capture();
    // A disk store learns from this, at its next start, that a crash interrupted a write.
    let count =
        |engine: &Engine, change| engine.fleet.iter().for_each(|fleet| fleet.count_writes(change));
    count(engine, 1);
    let number = engine.writes.begin();
    let running = scopeguard::guard(engine.clone(), move |engine| {
        engine.writes.running.lock().1.remove(&number);
        count(&engine, -1);
    });

    let detach = move |left: Option<_>| {
        purge();
        let (Some(left), Ok(runtime)) = (left, runtime) else { return };
        let Ok(permit) = running.writes.detached.clone().try_acquire_owned() else {
            return tracing::warn!(parent: &span, "too many writes have lost their callers; {RISK}");
        };
        let (tasks, aborting) = (running.tasks.work.clone(), running.tasks.aborting.clone());
        let write = on_cancel(left, move |left| {
            purge();
            drop((left, running, permit));
        });
        let task = async move {
            tokio::select! {
                biased;
                _ = write => {}
                () = tokio::time::sleep(TIMEOUT) => {
                    tracing::warn!("a write is still running {TIMEOUT:?} after its caller left; {RISK}");
                }
                () = aborting.cancelled() => tracing::warn!("a write is still running at shutdown; {RISK}"),
            }
        };
        tasks.spawn_on(context.scope(task).instrument(span), &runtime);
    };
    on_cancel(Box::pin(write), detach).await
}
