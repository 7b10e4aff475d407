//! Purging, as the application asks for it.

use futures_util::future::BoxFuture;

use crate::Cache;
use crate::core::{Purge, PurgeKind, PurgeSource, Tag, usual_tag};

/// How far a purge had got when its call returned. On this node it has always taken effect.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reach {
    /// The backend has it, or there is none. Other nodes follow within 250 ms.
    Everywhere,
    /// The backend is away. It is queued, and goes out when the backend returns.
    Queued,
}

impl Reach {
    pub(crate) fn of(delivered: bool) -> Self {
        if delivered { Self::Everywhere } else { Self::Queued }
    }
}

/// A purge that happens when it is awaited, or [`now`](Self::now). It is hard unless made [`soft`](Self::soft).
///
/// After a hard purge, no request that starts on this node sees the old value, not even from a load
/// that was already running. Purge after the database has committed, not before. The cost does not
/// depend on the number of entries.
#[derive(Debug)]
#[must_use = "a purge does nothing until it is awaited, or given `.now()`"]
pub struct Invalidate {
    cache: Cache,
    tags: Vec<Tag>,
    kind: PurgeKind,
    source: PurgeSource,
}

impl Invalidate {
    /// Keeps the entries usable: they are served while one refresh runs, which happens at most once
    /// a second however often this is repeated.
    ///
    /// An entry that is rebuilt from an inner value that is itself still old is refreshed again each
    /// second, until that value is new.
    pub fn soft(mut self) -> Self {
        self.kind = PurgeKind::Soft;
        self
    }

    /// Purges without being awaited, from code that is not async and from any thread.
    ///
    /// It has taken effect on this node when this returns. It goes to the backend in the
    /// background, or at [shutdown](Cache::shutdown).
    ///
    /// ```
    /// # fn on_change(cache: &cache_layer::Cache) {
    /// cache.invalidate_tag("product:7").now();
    /// # }
    /// ```
    pub fn now(self) {
        drop(self.into_future());
    }

    pub(crate) fn by(self, source: PurgeSource) -> Self {
        Self { source, ..self }
    }

    pub(crate) fn and(mut self, tags: impl IntoIterator<Item = Tag>) -> Self {
        self.tags.extend(tags);
        self
    }
}

impl IntoFuture for Invalidate {
    type Output = Reach;
    type IntoFuture = BoxFuture<'static, Reach>;

    fn into_future(self) -> Self::IntoFuture {
        let Self { cache, tags, kind, source } = self;
        tags.iter().for_each(|&tag| cache.engine().purge(Purge { tag, kind }, source));
        Box::pin(async move {
            let Some(fleet) = &cache.engine().fleet else { return Reach::of(true) };
            Reach::of(fleet.deliver(tags.len()).await)
        })
    }
}

/// # Purging
impl Cache {
    /// Purges every entry with this tag, from a policy, a handler, or a response's `Cache-Groups`,
    /// `Surrogate-Key` or `Cache-Tag`.
    ///
    /// A name from a header is purged on every host. A tag such as `product:007` also purges its
    /// [usual spelling](crate::Policy::tag_template), `product:7`.
    ///
    /// ```
    /// # async fn after_commit(cache: cache_layer::Cache) {
    /// cache.invalidate_tag("product:7").await;
    /// cache.invalidate_tag("best-sellers").soft().await;
    /// # }
    /// ```
    pub fn invalidate_tag(&self, tag: impl AsRef<str>) -> Invalidate {
        self.invalidate_tags([tag])
    }

    /// Purges every entry with any of these tags, in one call to the backend.
    pub fn invalidate_tags(&self, tags: impl IntoIterator<Item: AsRef<str>>) -> Invalidate {
        let (mut hashes, mut is_new) = (Vec::new(), foldhash::HashSet::default());
        for tag in tags {
            self.note_purge(tag.as_ref());
            let usual = usual_tag(tag.as_ref());
            let spellings = [tag.as_ref()].into_iter().chain(usual.as_deref());
            hashes.extend(spellings.map(Tag::named).filter(|&hash| is_new.insert(hash)));
        }
        self.purge(hashes, PurgeKind::Hard)
    }

    /// Purges the value that [`get_or_load`](Self::get_or_load) keeps under `key`.
    pub fn invalidate_key(&self, key: impl AsRef<str>) -> Invalidate {
        self.purge(vec![Tag::of_key(key.as_ref())], PurgeKind::Hard)
    }

    /// Purges everything. Prefer it [`soft`](Invalidate::soft) under traffic, since after a hard one
    /// every key waits for a load.
    pub fn invalidate_all(&self) -> Invalidate {
        self.purge(vec![Tag::ALL], PurgeKind::Hard)
    }

    pub(crate) fn purge(&self, tags: Vec<Tag>, kind: PurgeKind) -> Invalidate {
        Invalidate { cache: self.clone(), tags, kind, source: PurgeSource::Application }
    }
}
