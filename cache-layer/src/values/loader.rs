//! The application's loader, as the engine calls it. It takes ids, and that of a single value is `()`.

use std::any::TypeId;
use std::collections::HashMap;
use std::hash::Hash;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use futures_util::{FutureExt, TryFutureExt};
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};

use super::codec::{self, Format, Shareable};
use super::current_load;
use crate::backend::Decode;
use crate::core::{Entry, Failure, Key, Millis, Shed, Tag};
use crate::engine::{Load, LoadContext, LoadResult, Loader, NewEntry};
use crate::policy::hash;

/// What the loader gave for one id.
pub(super) struct Loaded<T> {
    value: T,
    /// Those that belong to this id, and not to the whole call.
    tags: Vec<String>,
    /// The lifetime that the loader chose, if it did.
    ttl: Option<Millis>,
}

impl<T> Loaded<T> {
    /// For the end of a load, when the loader has had its say.
    fn new(value: T, tags: Vec<String>) -> Self {
        Self { value, tags, ttl: current_load::chosen_ttl() }
    }
}

type Loading<T> = BoxFuture<'static, Result<Vec<Loaded<T>>, Failure>>;

/// Where the values of one read come from, and how they are kept.
pub(super) struct Source<K, T> {
    pub(super) format: Format<T>,
    loader: Box<dyn Fn(Vec<K>) -> Loading<T> + Send + Sync>,
    loader_type: TypeId,
}

impl<T: Shareable> Source<(), T> {
    pub(super) fn of_one<E, F, Fut>(format: Format<T>, loader: F) -> Arc<Self>
    where
        E: Send + Sync + 'static,
        F: FnOnce() -> Fut + Clone + Send + 'static,
        Fut: Future<Output = Result<T, E>> + Send + 'static,
    {
        Self::new(format, |_| loader().map_ok(|value| vec![Loaded::new(value, Vec::new())]))
    }
}

impl<K: Shareable + Eq + Hash, T: Shareable> Source<K, Option<T>> {
    pub(super) fn of_many<E, Fut>(
        format: Format<Option<T>>,
        loader: impl FnOnce(Vec<K>) -> Fut + Clone + Send + 'static,
        tags_of: impl Fn(&K, Option<&T>) -> Vec<String> + Clone + Send + 'static,
    ) -> Arc<Self>
    where
        E: Send + Sync + 'static,
        Fut: Future<Output = Result<HashMap<K, T>, E>> + Send + 'static,
    {
        Self::new(format, |ids: Vec<K>| {
            loader(ids.clone()).map_ok(move |mut found| {
                let take = |id| {
                    let tags = tags_of(id, found.get(id));
                    Loaded::new(found.remove(id), tags)
                };
                ids.iter().map(take).collect()
            })
        })
    }
}

impl<K: Shareable, T: Shareable> Source<K, T> {
    fn new<E, F, Fut>(format: Format<T>, loader: F) -> Arc<Self>
    where
        E: Send + Sync + 'static,
        F: FnOnce(Vec<K>) -> Fut + Clone + Send + 'static,
        Fut: Future<Output = Result<Vec<Loaded<T>>, E>> + Send + 'static,
    {
        // It need not be `Sync`.
        let original = Mutex::new(loader);
        let loader = Box::new(move |ids| {
            let loader = original.lock().clone();
            loader(ids).map_err(codec::failure).boxed()
        });
        Arc::new(Self { format, loader, loader_type: TypeId::of::<F>() })
    }

    /// Gives one result for each id, in their order. The loader is not called until this is polled.
    pub(super) async fn load(self: Arc<Self>, ids: Vec<K>) -> Result<Vec<Loaded<T>>, Failure> {
        (self.loader)(ids).await
    }

    pub(super) fn new_entry(&self, loaded: Loaded<T>, own_tag: Tag) -> NewEntry {
        let mut entry = self.format.new_entry(loaded.value, own_tag, loaded.ttl);
        entry.tags.extend(self.format.families.entry_tags(loaded.tags));
        entry
    }

    /// Gives its loads a breaker of their own, unless the policy has a name. A loader that serves
    /// several kinds of key, such as `price:7` and `weather:oslo`, has one for each.
    pub(super) fn choose_breaker(&self, load: &mut Load) {
        if self.format.policy.spec().name.is_none() || load.rules.source != 0 {
            let name = Key::fields(load.key.bytes()).nth(1).flatten().unwrap_or_default();
            let end = name.iter().position(|it| !it.is_ascii_alphabetic() && !b"_-.".contains(it));
            let kind = end.filter(|&end| b":/".contains(&name[end])).map(|end| &name[..end]);
            load.rules.source = hash((self.loader_type, kind));
        }
    }

    /// The engine's loader for one id.
    pub(super) fn loader(
        self: &Arc<Self>,
        id: &K,
        load: &Load,
        batch: Option<Sender<K, T>>,
    ) -> Box<dyn Loader> {
        Box::new(ValueLoader { source: self.clone(), id: id.clone(), key: load.key.clone(), batch })
    }
}

/// The way into a batch.
pub(super) type Sender<K, T> = mpsc::UnboundedSender<Member<K, T>>;

/// One id of a batch.
pub(super) struct Member<K, T> {
    pub(super) id: K,
    pub(super) key: Key,
    pub(super) reply: oneshot::Sender<Result<Loaded<T>, Failure>>,
}

struct ValueLoader<K, T> {
    source: Arc<Source<K, T>>,
    id: K,
    key: Key,
    /// Its first load goes with the batch, unless it has left that.
    batch: Option<Sender<K, T>>,
}

impl<K: Shareable, T: Shareable> Loader for ValueLoader<K, T> {
    fn load(&mut self, _: LoadContext) -> BoxFuture<'static, LoadResult> {
        let (source, id, tag) =
            (self.source.clone(), self.id.clone(), Tag::of_value(self.key.bytes()));
        let loading = match self.batch.take() {
            Some(batch) => {
                let (reply, loading) = oneshot::channel();
                let _ = batch.send(Member { id, key: self.key.clone(), reply });
                loading.map(|reply| reply.ok()).left_future()
            }
            None => {
                let only = |all: Result<Vec<_>, _>| all.map(|mut all| all.pop()).transpose();
                source.clone().load(vec![id]).map(only).right_future()
            }
        };
        Box::pin(loading.map(move |reply| match reply {
            Some(Ok(loaded)) => LoadResult::Entry(source.new_entry(loaded, tag)),
            Some(Err(failure)) => LoadResult::Failed(failure),
            None => LoadResult::Failed(Failure::Shed(Shed::ShuttingDown)),
        }))
    }

    fn decoder(&self) -> Decode {
        self.source.format.decode
    }

    fn conform(&self, entry: &mut Entry) -> bool {
        self.source.format.conform(entry, &self.key)
    }

    fn retain(&mut self) -> Option<usize> {
        Some(size_of::<Self>() + size_of::<Source<K, T>>() + size_of_val(&*self.source.loader))
    }

    fn is_batched(&self) -> bool {
        self.batch.is_some()
    }

    fn leave_batch(&mut self) {
        self.batch = None;
    }
}
