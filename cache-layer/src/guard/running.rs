//! The loads that are running, for code that sees their work from outside their tasks.

use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::sync::{Arc, OnceLock};

use parking_lot::{Mutex, MutexGuard};

use super::outside::{MOST_READS, Mark, Read, Work, WorkKind};
use crate::core::{Dependencies, Moment};

/// Strays are numbered modulo this, which leaves `u32::MAX` to mean none of them.
const STRAY_NUMBERS: u32 = 1 << 31;

/// A cache's loads, by the order in which they began. It stays empty until it is asked to be kept.
#[derive(Default)]
pub(crate) struct Running {
    is_kept: AtomicBool,
    next: AtomicU64,
    loads: Mutex<BTreeMap<u64, Arc<RunningLoad>>>,
    /// Set once requests hand their earlier reads to their loads. It stands for more than are kept.
    too_many: OnceLock<Read>,
    /// The latest reads whose senders are unknown, and the number of the next.
    strays: Mutex<VecDeque<(Moment, Read)>>,
    next_stray: AtomicU32,
    /// Some requests give their connections a session of their own.
    pub(crate) sessions_vary: AtomicBool,
}

pub(crate) struct RunningLoad {
    pub(crate) number: u64,
    /// The loads that it began in.
    pub(crate) inside: Vec<u64>,
    /// The work that began it.
    pub(crate) begun_by: Option<Arc<Work>>,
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

    pub(crate) fn follow_requests(&self, too_many: Read) {
        let _ = self.too_many.set(too_many);
    }

    /// The request that the caller is a part of, if its reads are to be handed over.
    #[inline]
    pub(crate) fn request(&self) -> Option<Arc<Work>> {
        self.too_many.get().and_then(|_| Work::current_request())
    }

    /// For a request that begins now.
    #[inline]
    pub(crate) fn mark(&self, is_safe: bool) -> Option<Mark> {
        let kind = if is_safe { WorkKind::SafeRequest } else { WorkKind::UnsafeRequest };
        self.is_kept().then(|| Mark { kind, strays_from: self.next_stray.load(SeqCst) })
    }

    /// Notes a read that may be any running request's. Those are not listed, for the sake of hits.
    pub(crate) fn add_stray(&self, since: Moment, read: Read) {
        let mut strays = self.strays.lock();
        if strays.len() > MOST_READS {
            strays.pop_front();
        }
        strays.push_back((since, read));
        self.next_stray.store((self.next_stray.load(SeqCst) + 1) % STRAY_NUMBERS, SeqCst);
    }

    /// The current work, to be carried into a load. A request first takes on the strays of its time.
    pub(crate) fn carry(&self) -> Option<Arc<Work>> {
        if let Some(request) = self.request() {
            let (strays, next) = (self.strays.lock(), self.next_stray.load(SeqCst));
            let count =
                Work::pass_strays(next).map_or(0, |from| next.wrapping_sub(from) % STRAY_NUMBERS);
            for (since, read) in strays.iter().rev().take(count as usize) {
                request.earlier.lock().add(*since, [read.clone()]);
            }
        }
        Work::current()
    }

    /// Charges a response's load with what its request read before it.
    ///
    /// If the response `is_for_all`, rows that the request goes on to write are most likely its
    /// visitor's own, and must not end the entry at once.
    pub(super) fn hand_over(&self, load: &mut Dependencies, is_for_all: bool) {
        let Some((request, too_many)) = self.request().zip(self.too_many.get()) else { return };
        let earlier = request.earlier.lock().clone();
        let reads = if earlier.is_full() { std::slice::from_ref(too_many) } else { &earlier.reads };
        let written = if is_for_all { &earlier.written[..] } else { &[] };
        reads.iter().for_each(|read| read(load, written));
        load.since = earlier.since.filter(|_| !reads.is_empty());
    }

    /// Loads that begin from now on have this number or a later one.
    pub(crate) fn now(&self) -> u64 {
        self.next.load(SeqCst)
    }

    /// Returns its number.
    pub(super) fn add(&self, call: Arc<dyn HasDependencies>, inside: Vec<u64>) -> u64 {
        let number = self.next.fetch_add(1, SeqCst);
        let load = Arc::new(RunningLoad { number, inside, begun_by: Work::current(), call });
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
