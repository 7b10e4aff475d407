//! Which call spawned the current task.
//!
//! A task inherits no task-locals, but tokio numbers all tasks from one counter. So the tasks that a
//! call spawns have numbers between those taken just before and just after one of its polls. A task
//! that another thread spawned in that moment is taken for the call's too, which can only make the
//! call's result depend on too much.

use std::hash::{Hash, Hasher};
use std::pin::pin;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::runtime::{Builder, Handle};
use tokio::task::Id;

use super::reentry::{ActiveCall, Interest};
use crate::core::KeyBuf;

/// A call with this many spans has its last one widened instead.
const MAX_SPANS: usize = 32;

/// The numbers that were given out during one poll of a call, without the two at its ends.
struct Span {
    call: Weak<ActiveCall>,
    start: u64,
    end: u64,
}

pub(crate) struct Spawners {
    /// A runtime that has shut down. To spawn on it takes a number and runs nothing.
    counter: Option<Handle>,
    spans: Mutex<Vec<Span>>,
    /// No task with a number up to this is in a span. It spares most hits the lock.
    earliest: AtomicU64,
}

impl Default for Spawners {
    fn default() -> Self {
        let counter = Builder::new_current_thread().build().ok().map(|runtime| {
            let handle = runtime.handle().clone();
            runtime.shutdown_background();
            handle
        });
        Self { counter, spans: Mutex::default(), earliest: u64::MAX.into() }
    }
}

impl Spawners {
    /// Runs `work`, and until it ends knows the tasks that it has spawned as `call`'s.
    pub(crate) async fn watch<F: Future>(&self, call: &Arc<ActiveCall>, work: F) -> F::Output {
        let is_own = |span: &Span| std::ptr::eq(span.call.as_ptr(), Arc::as_ptr(call));
        let _ends = scopeguard::guard((), |()| self.change(|spans| spans.retain(|it| !is_own(it))));
        let mut work = pin!(work);
        std::future::poll_fn(|cx| {
            // Open, since another thread may run a new task before this poll ends.
            let (call, start) = (Arc::downgrade(call), self.take_number());
            self.change(|spans| spans.push(Span { call, start, end: u64::MAX }));
            let poll = work.as_mut().poll(cx);
            if poll.is_pending() {
                let end = self.take_number();
                self.change(|spans| close(spans, is_own, end));
            }
            poll
        })
        .await
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.earliest.load(Acquire) == u64::MAX
    }

    /// The running calls that may have spawned the current task.
    #[inline]
    pub(crate) fn of_this_task(&self) -> Vec<Arc<ActiveCall>> {
        let earliest = self.earliest.load(Acquire);
        let task = (earliest < u64::MAX).then(tokio::task::try_id).flatten().map(number);
        task.filter(|&task| task > earliest).map_or_else(Vec::new, |task| self.of_task(task))
    }

    #[cold]
    fn of_task(&self, task: u64) -> Vec<Arc<ActiveCall>> {
        let spans = self.spans.lock();
        let around = spans.iter().filter(|span| span.start < task && task < span.end);
        around.filter_map(|span| span.call.upgrade()).collect()
    }

    fn take_number(&self) -> u64 {
        self.counter.as_ref().map_or(0, |counter| number(counter.spawn(async {}).id()))
    }

    fn change(&self, change: impl FnOnce(&mut Vec<Span>)) {
        let mut spans = self.spans.lock();
        change(&mut spans);
        self.earliest.store(spans.iter().map(|it| it.start).min().unwrap_or(u64::MAX), Release);
    }
}

/// What a task runs as, in place of the calls that may have spawned it.
///
/// It can borrow a permit, and passes on what it has read. Since a call need not wait for its task, the
/// task is not refused that call's own key as a cycle.
pub(crate) struct StandIn(Vec<Arc<ActiveCall>>);

impl StandIn {
    #[inline]
    pub(crate) fn of(calls: Vec<Arc<ActiveCall>>) -> Option<Self> {
        (!calls.is_empty() && ActiveCall::current().is_none()).then_some(Self(calls))
    }

    pub(crate) async fn run<F: Future>(self, work: F) -> F::Output {
        let Some(first) = self.0.first() else { return work.await };
        let (key, interest) = (KeyBuf::default().finish(), Arc::<Interest>::default());
        let loads = Vec::from_iter(self.0.iter().filter_map(|call| call.clone().nearest_load()));
        for load in &loads {
            let (mut own, its) = (interest.dependencies.lock(), load.dependencies());
            own.must_outlast = own.must_outlast.max(its.must_outlast);
            own.families.clone_from(&its.families);
        }
        let call = ActiveCall::unguarded(&first.cache, key, Some(first.clone()), interest);
        let output = call.clone().scope(work).await;
        let read = call.dependencies().clone();
        loads.iter().for_each(|load| load.dependencies().inherit(&read));
        output
    }
}

/// Ends a call's open span, and drops it if no task is in it.
fn close(spans: &mut Vec<Span>, is_own: impl Fn(&Span) -> bool, end: u64) {
    let Some(open) = spans.iter().rposition(&is_own) else { return };
    spans[open].end = end;
    if end == spans[open].start + 1 {
        spans.remove(open);
    } else if spans.iter().filter(|span| is_own(span)).count() > MAX_SPANS {
        spans.remove(open);
        spans.iter_mut().rfind(|span| is_own(span)).into_iter().for_each(|last| last.end = end);
    }
}

/// An id shows its number only to `Display` and `Hash`.
fn number(id: Id) -> u64 {
    struct Reader(u64);

    impl Hasher for Reader {
        fn write(&mut self, bytes: &[u8]) {
            self.0 = bytes.try_into().map_or(self.0, u64::from_ne_bytes);
        }

        fn finish(&self) -> u64 {
            self.0
        }
    }

    let mut reader = Reader(0);
    id.hash(&mut reader);
    reader.finish()
}
