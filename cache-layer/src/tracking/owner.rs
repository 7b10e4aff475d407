//! Which loads a connection's statements may be for.

use std::sync::{Arc, Weak};

use crate::guard::{ActiveCall, Limit, Mark, Outside, Running, RunningLoad, Work, WorkKind};

pub(super) type Loads = Vec<Arc<RunningLoad>>;

/// Says that `future` is no part of any load, as a background job that shares a
/// [tracked pool](crate::Follower::pool) with handlers.
///
/// A statement from a spawned task could be for any load that is running, so it is charged to them
/// all: they depend on what it reads, and are not stored if it writes. This spares them that.
/// [`Follower::layer`](crate::Follower::layer) does the same for requests. Loads that `future` itself
/// begins are tracked as usual.
///
/// ```
/// # async fn send_reminders() {}
/// # #[tokio::main(flavor = "current_thread")] async fn main() {
/// tokio::spawn(cache_layer::outside_loads(send_reminders()));
/// # }
/// ```
pub fn outside_loads<F: Future>(future: F) -> impl Future<Output = F::Output> {
    Outside::new(Some(Mark { kind: WorkKind::Job, strays_from: 0 }), future)
}

/// Who took a connection from the pool.
///
/// A spawned task is unknown, even where it is known which load spawned it. It may go on to query for
/// other loads, as the task of a data loader does.
#[derive(Default)]
pub(super) enum Owner {
    #[default]
    Unknown,
    /// Both are places among the running loads: the load's own, and where that stood at the time.
    Load {
        number: u64,
        since: u64,
    },
    Outside {
        work: Weak<Work>,
        since: u64,
    },
}

impl Owner {
    /// `cache` is the limit of the cache that tracks.
    pub(super) fn current(cache: &Arc<Limit>) -> Self {
        let since = cache.running.now();
        let owner = match ActiveCall::current_load() {
            Some(load) if !load.is_in(cache) => None,
            Some(load) => load.number.get().map(|&number| Self::Load { number, since }),
            None => Work::current().map(|it| Self::Outside { work: Arc::downgrade(&it), since }),
        };
        owner.unwrap_or_default()
    }

    pub(super) fn work(&self) -> Option<Arc<Work>> {
        if let Self::Outside { work, .. } = self { work.upgrade() } else { None }
    }

    /// Whether a request or a job took the connection while this load was already running.
    pub(super) fn came_after(&self, load: &RunningLoad) -> bool {
        matches!(self, Self::Outside { since, .. } if load.number < *since)
    }

    /// The owner, and the loads that it may have handed the connection to. `Err` has all that are
    /// running, for a connection whose owner is unknown or has ended.
    pub(super) fn loads(&self, running: &Running) -> Result<Loads, Loads> {
        let running = running.loads();
        match self {
            Self::Load { number, since } if let Some(owner) = running.get(number) => {
                let later = running.range(since..).map(|(_, load)| load);
                let inner = later.filter(|load| load.inside.contains(number));
                Ok(inner.chain([owner]).cloned().collect())
            }
            Self::Outside { work, since } if work.strong_count() > 0 => {
                let is_work = |it: &Arc<Work>| std::ptr::eq(Arc::as_ptr(it), work.as_ptr());
                // A layer that moves the request to another task hides who began its load.
                let is_begun = |load: &&Arc<RunningLoad>| {
                    load.begun_by.as_ref().map_or(load.number >= *since, is_work)
                };
                Ok(running.values().filter(is_begun).cloned().collect())
            }
            _ => Err(running.values().cloned().collect()),
        }
    }
}
