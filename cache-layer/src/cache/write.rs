//! Writes that outlive their caller.
//!
//! A database carries on with a statement when its future is dropped. A purge at that moment would
//! come before the commit, and a read between the two would store the old row for a whole TTL.

use std::time::Duration;

use tokio::runtime::Handle;
use tracing::{Instrument, Span};

use super::Cache;
use crate::core::on_cancel;
use crate::engine::Engine;

/// How long a write runs on without its caller, and how many do so at once.
const TIMEOUT: Duration = Duration::from_mins(1);
pub(super) const MAX_DETACHED: usize = 10_000;

const RISK: &str = "it is cancelled, and if it commits later the cache may keep the old value";

/// Runs `write`, which ends with its own purges, on the caller's task. If the caller drops it, it
/// moves to a task of its own.
///
/// `purge` is called whenever the write may have committed without saying so: when it loses its
/// caller, panics, or is cancelled.
pub(crate) async fn write<T: Send + 'static>(
    cache: &Cache,
    write: impl Future<Output = T> + Send + 'static,
    purge: impl Fn() + Send + 'static,
) -> T {
    let (engine, modes, room) =
        (cache.engine(), cache.modes().clone(), cache.0.detached_writes.clone());
    let (runtime, span) = (Handle::try_current(), Span::current());
    let context = engine.settings.task_locals.capture();
    // A disk store learns from this, at its next start, that a crash interrupted a write.
    let count =
        |engine: &Engine, change| engine.fleet.iter().for_each(|fleet| fleet.count_writes(change));
    count(engine, 1);
    let number = modes.writes.begin();
    let running = scopeguard::guard(engine.clone(), move |engine| {
        modes.writes.end(number);
        count(&engine, -1);
    });

    let detach = move |left: Option<_>| {
        purge();
        let (Some(left), Ok(runtime)) = (left, runtime) else { return };
        let Ok(permit) = room.try_acquire_owned() else {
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
