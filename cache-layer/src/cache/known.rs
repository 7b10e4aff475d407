//! Turning away requests for ids that do not exist.

use std::fmt::{self, Display};
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::FutureExt;

use crate::core::{PurgeKind, Tag};
use crate::policy::{Policy, expect_template};
use crate::purge::Filter;
use crate::{Cache, Reach};

/// Between attempts at a fill, and between looks at whether anyone still uses the filter.
const RETRY: Duration = Duration::from_secs(5);

/// A Bloom filter of the ids that exist, so that a scan for others costs the origin nothing.
///
/// About one unknown id in a thousand is admitted. It admits everything while it is being filled or
/// Redis is away, and never refuses an id whose [`add`](Self::add) has reached
/// [everywhere](Reach::Everywhere). Ids are compared as text.
///
/// A deleted id stays in the filter, and more unknown ids get through once it holds more than its
/// capacity. It also admits everything for 5 s after Redis returns. In a fleet, a node reads the latest
/// additions from Redis before it refuses an id; requests that arrive together share that call.
///
/// ```
/// # use {cache_layer::{Cache, Policy}, std::{io, time::Duration}};
/// # async fn all_product_ids() -> io::Result<Vec<u64>> { Ok(vec![7]) }
/// # #[tokio::main(flavor = "current_thread")] async fn main() {
/// # let cache = Cache::builder().build().unwrap();
/// let products = cache.known_ids("products", 1_000_000, all_product_ids);
/// let policy = Policy::ttl(Duration::from_secs(30)).only_known(&products, "{id}");
///
/// products.add(8).await; // after the insert has committed
/// # products.ready().await;
/// # assert!(products.may_exist(8).await && !products.may_exist(9).await);
/// # }
/// ```
#[derive(Clone)]
pub struct KnownIds {
    cache: Cache,
    filter: Arc<Filter>,
}

impl Cache {
    /// Makes a filter for up to `capacity` ids, at 1.8 bytes each, which `fill` lists in the background.
    ///
    /// Use the same `name` on every node. `fill` is called again if it fails, and whenever additions
    /// may have been missed, as when Redis loses its data. It should read from the primary.
    ///
    /// # Panics
    ///
    /// Outside a tokio runtime.
    pub fn known_ids<F, Fut, I, E>(&self, name: &str, capacity: usize, fill: F) -> KnownIds
    where
        F: FnOnce() -> Fut + Clone + Send + 'static,
        Fut: Future<Output = Result<I, E>> + Send + 'static,
        I: IntoIterator<Item: Display, IntoIter: Send> + Send + 'static,
        E: Display + 'static,
    {
        let (engine, filter) = (self.engine(), Arc::new(Filter::new(name, capacity)));
        engine.start();
        engine.purge_log.attach(&filter);
        engine.spawn_background(keep_filled(name.into(), Arc::downgrade(&filter), fill));
        KnownIds { cache: self.clone(), filter }
    }
}

async fn keep_filled<F, Fut, I, E>(name: String, filter: Weak<Filter>, fill: F)
where
    F: FnOnce() -> Fut + Clone,
    Fut: Future<Output = Result<I, E>>,
    I: IntoIterator<Item: Display>,
    E: Display,
{
    let mut warned = false;
    while let Some(filter) = filter.upgrade() {
        let changed = filter.changed.notified();
        let Some(number) = filter.fill_needed() else {
            let _ = tokio::time::timeout(RETRY, changed).await;
            continue;
        };
        let fill = fill.clone();
        let filling = async {
            let ids = fill().await.map_err(|error| error.to_string())?;
            for tag in ids.into_iter().map(|id| filter.tag(&id.to_string())) {
                filter.insert(tag);
                tokio::task::consume_budget().await;
            }
            Ok::<_, String>(())
        };
        let caught = AssertUnwindSafe(filling).catch_unwind().await;
        match caught.unwrap_or_else(|_| Err("it panicked".into())) {
            Ok(()) => {
                filter.mark_filled(number);
                warned = false;
            }
            Err(error) => {
                if !std::mem::replace(&mut warned, true) {
                    tracing::warn!(
                        name,
                        error,
                        "the known ids could not be listed, so all are admitted until they can"
                    );
                }
                tokio::time::sleep(RETRY).await;
            }
        }
    }
}

impl KnownIds {
    #[cfg(feature = "postgres")]
    pub(crate) fn filter(&self) -> &Arc<Filter> {
        &self.filter
    }

    /// Admits `id` here and on every node that shares this Redis, and purges any 404 that is cached for it.
    ///
    /// [`Reach::Queued`] means that this node has lost Redis. Nodes that still have it may refuse the
    /// id until this one is back.
    pub fn add(&self, id: impl Display) -> impl Future<Output = Reach> + Send + 'static {
        self.cache.purge(vec![self.filter.tag(&id.to_string())], PurgeKind::Added).into_future()
    }

    /// False only if `id` surely does not exist. Ask before [`Cache::get_or_load`].
    pub fn may_exist(&self, id: impl Display) -> impl Future<Output = bool> + Send {
        let tag = self.filter.tag(&id.to_string());
        async move { !self.cache.is_unknown(&self.filter, tag).await }
    }

    /// Waits until the filter has been filled.
    pub async fn ready(&self) {
        loop {
            let changed = self.filter.changed.notified();
            if self.filter.fill_needed().is_none() {
                return;
            }
            changed.await;
        }
    }
}

impl fmt::Debug for KnownIds {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("KnownIds")
            .field("ready", &self.filter.fill_needed().is_none())
            .finish_non_exhaustive()
    }
}

impl Policy {
    /// Answers 404 without a load when the id is not among `known`. `id` is a
    /// [template](Self::tag_template), usually `{id}`. A request without that parameter is admitted.
    /// Calls add up: every id must be known.
    ///
    /// # Panics
    ///
    /// If the template is malformed.
    #[track_caller]
    pub fn only_known(self, known: &KnownIds, id: &str) -> Self {
        let id = expect_template(id);
        self.edit(|spec| spec.known.push((known.filter.clone(), id)))
    }
}

impl Cache {
    /// Whether an id surely does not exist. Another node may have just added it, so a refusal is
    /// confirmed against the log.
    pub(crate) async fn is_unknown(&self, filter: &Filter, id: Tag) -> bool {
        let engine = self.engine();
        filter.refuses(id)
            && !engine.behind.has_caller()
            && engine.catch_up().await
            && engine.fleet.as_ref().is_none_or(|fleet| fleet.is_settled())
            && filter.refuses(id)
    }
}
