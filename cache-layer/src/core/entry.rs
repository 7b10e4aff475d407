//! What the store holds under a key.

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU8, AtomicU32, AtomicU64};

use parking_lot::Mutex;

use super::{Budget, Key, Lifetimes, Millis, Outcome, Tags};

/// A cached value. The engine never looks inside.
pub(crate) trait Value: Any + Send + Sync {
    /// The bytes of memory that it holds.
    fn weight(&self) -> usize;

    /// Appends the form in which it is kept outside this process.
    fn encode(&self, out: &mut Vec<u8>);

    /// What to call it when a caller wants another type.
    fn type_name(&self) -> &'static str {
        std::any::type_name::<Self>()
    }

    /// Whether the origin may renew it without sending it again.
    fn can_be_revalidated(&self) -> bool {
        false
    }

    /// Learns that its entry lives less long than it was first meant to.
    fn shorten(&mut self, _: &Lifetimes) {}

    /// Counts a decoded value's body against the budget. Returns false if there is no room.
    fn reserve(&mut self, _: &Budget) -> bool {
        true
    }
}

/// The names of what picks a variant. For HTTP, the headers that `Vary` lists.
pub(crate) type VaryNames = Arc<[Box<str>]>;

pub(crate) enum Content {
    Value(Box<dyn Value>),
    /// The last load could not be shared, for this reason, so waiting for one is no use.
    HitForMiss(Outcome),
    /// The values are under variants of this key.
    Varies(VaryNames),
}

/// What only an entry that is refreshed ahead of its expiry has.
#[derive(Default)]
pub(crate) struct RefreshAhead {
    /// How many milliseconds before expiry.
    pub(crate) lead: u32,
    /// What the engine keeps to do it, and its weight. Held here so that eviction frees it.
    pub(crate) refresh: Mutex<Option<Box<dyn Any + Send>>>,
    pub(crate) weight: u32,
}

/// The bits of an entry's `marks`, which share a byte so that a hit reads both at once.
const PURGED: u8 = 1;
const DOUBTED: u8 = 2;

pub(crate) struct Entry {
    /// Names the load that made it, on every node.
    pub(crate) id: u64,
    /// Set before it is stored.
    pub(crate) key: Key,
    pub(crate) content: Content,
    pub(crate) tags: Tags,
    pub(crate) life: Lifetimes,
    pub(crate) loaded_at: Millis,
    /// How many milliseconds the load took.
    pub(crate) cost: u32,
    /// The fading count of hits on the entries that it replaced.
    pub(crate) heat: u32,
    /// The route that its hits are counted on.
    pub(crate) route: u16,
    /// The revision of the policy that it was stored under.
    pub(crate) revision: u32,
    pub(crate) ahead: Option<Box<RefreshAhead>>,
    checked: AtomicU64,
    retry_at: AtomicI64,
    hits: AtomicU32,
    /// Those since eviction last looked.
    recent_hits: AtomicU8,
    /// All the hits on the entries that it replaced.
    earlier_hits: AtomicU64,
    due: AtomicBool,
    marks: AtomicU8,
    refreshing: AtomicBool,
    /// A thread may have it at its front.
    seated: AtomicBool,
}

impl Entry {
    /// An entry whose load began when the purge log stood at `checked`.
    pub(crate) fn new(
        id: u64,
        content: Content,
        life: Lifetimes,
        now: Millis,
        checked: u64,
    ) -> Self {
        Self {
            id,
            key: Key::default(),
            content,
            tags: Tags::new(),
            life,
            loaded_at: now,
            cost: 0,
            heat: 0,
            route: 0,
            revision: 0,
            ahead: None,
            checked: checked.into(),
            retry_at: Millis::MIN.into(),
            hits: 0.into(),
            recent_hits: 0.into(),
            earlier_hits: 0.into(),
            due: false.into(),
            marks: 0.into(),
            refreshing: false.into(),
            seated: false.into(),
        }
    }

    #[inline]
    pub(crate) fn value<T: Value>(&self) -> Option<&T> {
        match &self.content {
            Content::Value(value) => (&**value as &dyn Any).downcast_ref(),
            _ => None,
        }
    }

    /// What it varies by, if it is a marker.
    #[inline]
    pub(crate) fn vary_names(&self) -> Option<&VaryNames> {
        match &self.content {
            Content::Varies(names) => Some(names),
            _ => None,
        }
    }

    /// What stands under the base of a variant.
    #[cold]
    pub(crate) fn marker(&self) -> Arc<Self> {
        let content = Content::Varies(self.key.vary_names().map(Box::from).collect());
        Arc::new(Self { key: self.key.base(), ..Self::new(0, content, self.life, 0, 0) })
    }

    /// The bytes of memory that it holds.
    pub(crate) fn weight(&self) -> usize {
        let content = match &self.content {
            Content::Value(value) => value.weight(),
            Content::HitForMiss(_) => 0,
            Content::Varies(names) => names.iter().map(|name| name.len() + 48).sum(),
        };
        let ahead = self.ahead.as_deref().map_or(0, |it| size_of_val(it) + it.weight as usize);
        let tags = if self.tags.spilled() { 8 * self.tags.capacity() + 16 } else { 0 };
        size_of::<Self>() + self.key.bytes().len() + content + ahead + tags
    }

    /// How many milliseconds before expiry it is refreshed ahead.
    pub(crate) fn lead(&self) -> u32 {
        self.ahead.as_ref().map_or(0, |ahead| ahead.lead)
    }

    /// Whether its policy has been reloaded since, so that it must be revised before it is served.
    #[inline]
    pub(crate) fn predates(&self, revision: u32) -> bool {
        self.revision < revision
    }

    /// Time to expiry, negative once stale.
    #[inline]
    pub(crate) fn left(&self, now: Millis) -> Millis {
        self.loaded_at + self.life.fresh - now
    }

    #[inline]
    pub(crate) fn age(&self, now: Millis) -> Millis {
        self.life.initial_age + (now - self.loaded_at).max(0)
    }

    /// The purge log's position up to which `is_due` and `is_purged` are known.
    #[inline]
    pub(crate) fn checked(&self) -> u64 {
        self.checked.load(Acquire)
    }

    pub(crate) fn checked_up_to(&self, position: u64) {
        self.checked.fetch_max(position, Release);
    }

    /// Whether it is to be refreshed although it is fresh, as after a soft purge.
    #[inline]
    pub(crate) fn is_due(&self) -> bool {
        self.due.load(Relaxed)
    }

    pub(crate) fn mark_due(&self) {
        self.due.store(true, Relaxed);
    }

    #[inline]
    pub(crate) fn is_purged(&self) -> bool {
        self.marks.load(Relaxed) & PURGED != 0
    }

    pub(crate) fn mark_purged(&self) {
        self.marks.fetch_or(PURGED, Relaxed);
    }

    /// Whether a purge of it may have been missed. It is then not fresh, but still a fallback.
    pub(crate) fn is_doubted(&self) -> bool {
        self.marks.load(Relaxed) & DOUBTED != 0
    }

    pub(crate) fn set_doubted(&self, is_doubted: bool) {
        if is_doubted {
            self.marks.fetch_or(DOUBTED, Relaxed);
        } else if self.is_doubted() {
            self.marks.fetch_and(!DOUBTED, Relaxed);
        }
    }

    #[inline]
    pub(crate) fn is_purged_or_doubted(&self) -> bool {
        self.marks.load(Relaxed) != 0
    }

    pub(crate) fn is_backing_off(&self, now: Millis) -> bool {
        now < self.retry_at.load(Relaxed)
    }

    pub(crate) fn back_off_until(&self, moment: Millis) {
        self.retry_at.store(moment, Relaxed);
    }

    pub(crate) fn is_refreshing(&self) -> bool {
        self.refreshing.load(Acquire)
    }

    /// Returns whether it was being refreshed before.
    pub(crate) fn set_refreshing(&self, refreshing: bool) -> bool {
        self.refreshing.swap(refreshing, AcqRel)
    }

    pub(crate) fn is_seated(&self) -> bool {
        self.seated.load(SeqCst)
    }

    pub(crate) fn mark_seated(&self) {
        self.seated.store(true, SeqCst);
    }

    /// Counts hits. A race may lose some, which ranking can afford and which spares a locked write.
    #[inline]
    pub(crate) fn touch(&self, hits: u32) {
        self.hits.store(self.hits().saturating_add(hits), Relaxed);
        let recent = u8::try_from(hits).unwrap_or(u8::MAX);
        self.recent_hits.store(self.recent_hits.load(Relaxed).saturating_add(recent), Relaxed);
    }

    pub(crate) fn take_recent_hits(&self) -> u8 {
        self.recent_hits.swap(0, Relaxed)
    }

    #[inline]
    pub(crate) fn hits(&self) -> u32 {
        self.hits.load(Relaxed)
    }

    /// The hits on its key, for as long as that has been in the store.
    pub(crate) fn total_hits(&self) -> u64 {
        self.earlier_hits.load(Relaxed) + u64::from(self.hits())
    }

    pub(crate) fn succeed(&self, replaced: &Self) {
        if !std::ptr::eq(self, replaced) {
            self.earlier_hits.store(replaced.total_hits(), Relaxed);
            self.recent_hits.store(replaced.take_recent_hits(), Relaxed);
        }
    }

    pub(crate) fn popularity(&self) -> u32 {
        self.heat.saturating_add(self.hits())
    }
}
