//! Callers who may have missed a purge.
//!
//! A node that cannot read the fleet's purges does not know which entries are old. A caller who must
//! not see a write undone is then *behind*: it takes no entry, and shares only a flight that another
//! such caller began after it came. The entries stay for everyone else.

use std::num::NonZeroU64;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU64, AtomicUsize};

tokio::task_local! {
    pub(crate) static BEHIND: ();
}

#[derive(Default)]
pub(crate) struct Behind {
    callers: AtomicUsize,
    tickets: AtomicU64,
}

impl Behind {
    /// Runs `work`, and the loads that it starts, as a caller who is behind.
    pub(crate) async fn scope<T>(&self, work: impl Future<Output = T>) -> T {
        self.callers.fetch_add(1, Relaxed);
        let _counted = scopeguard::guard((), |()| _ = self.callers.fetch_sub(1, Relaxed));
        BEHIND.scope((), work).await
    }

    /// While nobody is behind, a hit reads no task-local.
    #[inline]
    pub(crate) fn has_caller(&self) -> bool {
        self.callers.load(Relaxed) > 0 && BEHIND.try_with(|()| ()).is_ok()
    }

    /// Puts callers who are behind, and the flights that they begin, in order.
    #[cold]
    pub(crate) fn ticket(&self) -> Option<NonZeroU64> {
        NonZeroU64::new(self.tickets.fetch_add(1, SeqCst) + 1)
    }
}
