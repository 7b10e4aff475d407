//! Work that is known to be no load, such as a request, and what that read before it began one.

use std::cell::Cell;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use parking_lot::Mutex;

use crate::core::{Dependencies, Moment, Tag};

/// A request that reads more than this before its load is not followed.
pub(super) const MOST_READS: usize = 256;

const NO_STRAYS: u32 = u32::MAX;

// A task-local of tokio's would add more than one percent to a hit.
thread_local! {
    static MARK: Cell<Option<Mark>> = const { Cell::new(None) };
    /// Made when it is first needed, so that a hit allocates nothing.
    static WORK: Cell<Option<Arc<Work>>> = const { Cell::new(None) };
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum WorkKind {
    SafeRequest,
    UnsafeRequest,
    Job,
}

#[derive(Clone, Copy)]
pub(crate) struct Mark {
    pub(crate) kind: WorkKind,
    /// The number of the first statement with no known sender that may be this work's.
    pub(crate) strays_from: u32,
}

pub(crate) struct Work {
    pub(crate) kind: WorkKind,
    pub(crate) earlier: Mutex<Earlier>,
}

/// Charges a load with one read. It is told the tags that the request's own writes will purge.
pub(crate) type Read = Arc<dyn Fn(&mut Dependencies, &[Tag]) + Send + Sync>;

/// What a request has read outside its loads. Its handler may be given any of that in an extension.
#[derive(Clone, Default)]
pub(crate) struct Earlier {
    pub(super) since: Option<Moment>,
    pub(super) reads: Vec<Read>,
    pub(crate) written: Vec<Tag>,
}

impl Earlier {
    pub(crate) fn is_full(&self) -> bool {
        self.reads.len() > MOST_READS
    }

    /// `since` is from before the reads.
    pub(crate) fn add(&mut self, since: Moment, reads: impl IntoIterator<Item = Read>) {
        self.since = Some(since.or_earlier(self.since));
        let room = MOST_READS + 1 - self.reads.len();
        self.reads.extend(reads.into_iter().take(room));
    }
}

impl Work {
    pub(crate) fn current() -> Option<Arc<Self>> {
        let kind = MARK.get()?.kind;
        let work =
            WORK.take().unwrap_or_else(|| Arc::new(Self { kind, earlier: Mutex::default() }));
        WORK.set(Some(work.clone()));
        Some(work)
    }

    pub(crate) fn current_request() -> Option<Arc<Self>> {
        Self::current().filter(|work| work.kind != WorkKind::Job)
    }

    /// Moves the current work's mark on to the stray of this number, and returns where it was.
    pub(super) fn pass_strays(next: u32) -> Option<u32> {
        let mark = MARK.get().filter(|mark| mark.strays_from != NO_STRAYS)?;
        MARK.set(Some(Mark { strays_from: next, ..mark }));
        Some(mark.strays_from)
    }
}

pin_project_lite::pin_project! {
    /// Runs a future as such work, if it has a mark.
    pub(crate) struct Outside<F> {
        mark: Option<Mark>,
        work: Option<Arc<Work>>,
        #[pin]
        future: F,
    }
}

impl<F> Outside<F> {
    #[inline]
    pub(crate) fn new(mark: Option<Mark>, future: F) -> Self {
        Self { mark, work: None, future }
    }

    /// For a task that acts for `work`. Its own statements have a load to be charged to.
    pub(crate) fn carried(work: Arc<Work>, future: F) -> Self {
        let mark = Some(Mark { kind: work.kind, strays_from: NO_STRAYS });
        Self { mark, work: Some(work), future }
    }
}

impl<F: Future> Future for Outside<F> {
    type Output = F::Output;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<F::Output> {
        let this = self.project();
        // Of two layers around one request, the outer has seen more.
        let is_nested = |mark: Mark| MARK.get().is_some_and(|outer| outer.kind == mark.kind);
        let swap = |(mark, work): (&mut Option<Mark>, &mut Option<Arc<Work>>)| {
            (*mark, *work) = (MARK.replace(*mark), WORK.replace(work.take()));
        };
        let _restored = this.mark.filter(|&mark| !is_nested(mark)).map(|_| {
            swap((&mut *this.mark, &mut *this.work));
            scopeguard::guard((this.mark, this.work), swap)
        });
        this.future.poll(cx)
    }
}
