//! The loads that are running, for code that sees their work from outside their tasks.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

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

/// Loads by the order in which they began. It stays empty until somebody asks for it to be kept.
pub(crate) struct Running<T> {
    is_kept: AtomicBool,
    next: AtomicU64,
    loads: Mutex<BTreeMap<u64, Listed<T>>>,
}

pub(crate) struct Listed<T> {
    pub(crate) load: Arc<T>,
    /// The work that began it.
    pub(crate) begun_by: Option<Arc<()>>,
}

impl<T> Running<T> {
    pub(super) const fn new() -> Self {
        let loads = Mutex::new(BTreeMap::new());
        Self { is_kept: AtomicBool::new(false), next: AtomicU64::new(0), loads }
    }

    pub(crate) fn keep(&self) {
        self.is_kept.store(true, Relaxed);
    }

    /// Loads that begin from now on have this number or a later one.
    pub(crate) fn now(&self) -> u64 {
        self.next.load(SeqCst)
    }

    /// Returns its number, unless no list is kept.
    pub(super) fn add(&self, load: &Arc<T>) -> Option<u64> {
        let number = self.is_kept.load(Relaxed).then(|| self.next.fetch_add(1, SeqCst))?;
        let listed = Listed { load: load.clone(), begun_by: Outside::current() };
        self.loads.lock().insert(number, listed);
        Some(number)
    }

    pub(super) fn remove(&self, number: u64) {
        let _dropped_unlocked = self.loads.lock().remove(&number);
    }

    pub(crate) fn with<R>(&self, read: impl FnOnce(&BTreeMap<u64, Listed<T>>) -> R) -> R {
        read(&self.loads.lock())
    }
}
