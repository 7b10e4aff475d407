//! The loads that are running, for code that sees their work from outside their tasks.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, OnceLock};

use parking_lot::{Mutex, MutexGuard};

use crate::core::Dependencies;

tokio::task_local! {
    /// Set around work that is known to be no load, and carried into the loads that it begins.
    pub(crate) static OUTSIDE: Outside;
}

/// The identity of such work. It is made at the first clone, so a hit allocates nothing.
#[derive(Default)]
pub(crate) struct Outside(OnceLock<Arc<()>>);

impl Outside {
    /// It lives as long as the work does.
    pub(crate) fn current() -> Option<Arc<()>> {
        OUTSIDE.try_with(|outside| outside.0.get_or_init(Arc::default).clone()).ok()
    }
}

impl Clone for Outside {
    fn clone(&self) -> Self {
        Self(self.0.get_or_init(Arc::default).clone().into())
    }
}

/// A cache's loads, by the order in which they began. It stays empty until it is asked to be kept.
#[derive(Default)]
pub(crate) struct Running {
    is_kept: AtomicBool,
    next: AtomicU64,
    loads: Mutex<BTreeMap<u64, Arc<RunningLoad>>>,
}

pub(crate) struct RunningLoad {
    pub(crate) number: u64,
    /// The loads that it began in.
    pub(crate) inside: Vec<u64>,
    /// The work that began it.
    pub(crate) begun_by: Option<Arc<()>>,
    call: Arc<dyn HasDependencies>,
}

pub(super) trait HasDependencies: Send + Sync {
    fn lock_dependencies(&self) -> MutexGuard<'_, Dependencies>;
}

impl RunningLoad {
    pub(crate) fn dependencies(&self) -> MutexGuard<'_, Dependencies> {
        self.call.lock_dependencies()
    }
}

impl Running {
    pub(crate) fn keep(&self) {
        self.is_kept.store(true, Relaxed);
    }

    #[inline]
    pub(crate) fn is_kept(&self) -> bool {
        self.is_kept.load(Relaxed)
    }

    /// Loads that begin from now on have this number or a later one.
    pub(crate) fn now(&self) -> u64 {
        self.next.load(SeqCst)
    }

    /// Returns its number.
    pub(super) fn add(&self, call: Arc<dyn HasDependencies>, inside: Vec<u64>) -> u64 {
        let number = self.next.fetch_add(1, SeqCst);
        let load = Arc::new(RunningLoad { number, inside, begun_by: Outside::current(), call });
        self.loads.lock().insert(number, load);
        number
    }

    pub(super) fn remove(&self, number: u64) {
        let _dropped_unlocked = self.loads.lock().remove(&number);
    }

    pub(crate) fn loads(&self) -> MutexGuard<'_, BTreeMap<u64, Arc<RunningLoad>>> {
        self.loads.lock()
    }
}
