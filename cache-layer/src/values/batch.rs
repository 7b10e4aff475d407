//! Many keys with one call to the loader.
//!
//! Each key has its own flight and lease, as if asked for alone. The flights that do have to load meet
//! in a channel, which closes when every other has found its value or is waiting for another node.

use std::collections::{HashMap, HashSet};
use std::fmt::Display;
use std::hash::Hash;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, join_all};
use scopeguard::ScopeGuard;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::{mpsc, oneshot};
use tracing::Instrument;

use super::codec::{self, Format, IsSame, Storable};
use super::current_load;
use super::loader::ValueLoader;
use super::lookup::{Settled, ValueLookup, settle};
use super::modes::{self, Passing};
use crate::backend::Decode;
use crate::core::{Entry, Failure, Key, KeyBuf, Millis, Shed};
use crate::engine::{Caller, Engine, Load, LoadContext, LoadResult, Loader, OutcomeGuard, Waiter};
use crate::guard::{Call, Interest};
use crate::policy::Policy;
use crate::{Cache, LoadError};

impl Cache {
    /// Like [`get_or_load`](Self::get_or_load) for many ids, calling `loader` once with just those
    /// that are missing and that nobody else is loading. That call takes one permit.
    ///
    /// Each id's value is an `Option<T>` under the key `{prefix}:{id}`. An id that the loader leaves
    /// out is left out of the result, and remembered as `None`. Stale values are refreshed
    /// together in the background.
    ///
    /// What the loader [applies](crate::Caching::apply) or inherits counts for every id of that call.
    ///
    /// An id is loaded by itself in two cases: to [refresh it ahead](Policy::refresh_ahead), and when
    /// it waited for another node whose load was then purged or lost.
    ///
    /// ```
    /// # use {cache_layer::{Cache, Policy}, std::{collections::HashMap, io, time::Duration}};
    /// async fn read_prices(ids: Vec<u64>) -> io::Result<HashMap<u64, u32>> {
    ///     // SELECT id, price FROM products WHERE id = ANY($1)
    /// #   Ok(ids.into_iter().map(|id| (id, 499)).collect())
    /// }
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let (cache, policy) = (Cache::builder().build()?, Policy::ttl(Duration::from_secs(30)));
    /// let prices = cache.get_or_load_many("price", [7, 8, 9], &policy, read_prices).await?;
    /// # assert_eq!(prices.len(), 3); Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// If the load of any id fails and no stale value may stand in.
    pub async fn get_or_load_many<K, T, E, F, Fut>(
        &self,
        prefix: &str,
        ids: impl IntoIterator<Item = K>,
        policy: &Policy,
        loader: F,
    ) -> Result<HashMap<K, T>, LoadError<E>>
    where
        K: Clone + Display + Eq + Hash + Send + Sync + 'static,
        T: Clone + PartialEq + Serialize + DeserializeOwned + Send + Sync + 'static,
        E: Send + Sync + 'static,
        F: FnOnce(Vec<K>) -> Fut + Clone + Send + 'static,
        Fut: Future<Output = Result<HashMap<K, T>, E>> + Send + 'static,
    {
        let untagged = |values| Found { values, tags: HashMap::new() };
        let loader = move |ids| loader(ids).map(move |result| result.map(untagged));
        let key_of = |id: &K| codec::key(&format!("{prefix}:{id}"));
        self.values(ids, key_of, policy, Vec::new, PartialEq::eq, loader).await
    }

    /// The values of those ids that have one. `tags` are as for [a single one](Self::value).
    pub(super) async fn values<K, T, E, F, Fut>(
        &self,
        ids: impl IntoIterator<Item = K>,
        key_of: impl Fn(&K) -> KeyBuf,
        policy: &Policy,
        tags: impl FnOnce() -> Vec<String>,
        is_same: IsSame<Option<T>>,
        loader: F,
    ) -> Result<HashMap<K, T>, LoadError<E>>
    where
        K: Clone + Eq + Hash + Send + Sync + 'static,
        T: Storable,
        E: Send + Sync + 'static,
        F: FnOnce(Vec<K>) -> Fut + Clone + Send + 'static,
        Fut: Future<Output = Result<Found<K, T>, E>> + Send + 'static,
    {
        if let Some(stand_in) = self.stand_in() {
            return Box::pin(stand_in.run(self.values(ids, key_of, policy, tags, is_same, loader)))
                .await;
        }
        let (engine, is_behind) = (self.engine(), self.is_behind(policy).await);
        let format = &Format::serialized(self, is_same);
        let new_batch = |loader| Batch {
            cache: self,
            format,
            policy,
            loader,
            ids: Vec::new(),
            turn: 0,
            interest: None,
            sender: None,
        };
        let (mut missing, mut refreshed) = (new_batch(loader.clone()), new_batch(loader));
        let (mut passing, mut verifying) = (Vec::new(), Vec::new());
        let (mut values, mut asked) = (HashMap::new(), HashSet::new());
        let (mut waiters, mut recorders, mut own_tags) = (Vec::new(), Vec::new(), Vec::new());
        for id in ids.into_iter().filter(move |id| asked.insert(id.clone())) {
            let lookup = self.look_up::<Option<T>>(&mut key_of(&id), policy, is_behind);
            own_tags.extend(lookup.own_tag());
            match lookup.by_loader::<F>(policy.spec()) {
                ValueLookup::Hit(value) => values.extend(value.map(|value| (id, value))),
                ValueLookup::Refresh(value, mut load) => {
                    refreshed.enlist(refreshed.ids.len(), &mut load);
                    refreshed.ids.push(id.clone());
                    engine.refresh(*load, |load| refreshed.loader(load));
                    values.extend(value.map(|value| (id, value)));
                }
                ValueLookup::Verify(value, load) => {
                    let loader = alone(format, &load, policy, id.clone(), missing.loader.clone());
                    verifying.extend(modes::verify(self, *load, policy, Box::new(loader)));
                    values.extend(value.map(|value| (id, value)));
                }
                ValueLookup::Pass(it) => passing.push((id, *it)),
                ValueLookup::Miss(load) => {
                    recorders.push(OutcomeGuard::of_miss(&load.route, load.seen.as_deref()));
                    missing.ids.push(id);
                    waiters.push(Waiter::new(engine, *load));
                }
            }
        }
        drop(refreshed);
        let unread = self.unread(policy, own_tags, tags);
        let settled = missing.wait(&mut waiters).await;

        // Each id is counted, even after one has failed.
        let results = (waiters.iter().zip(settled).zip(&mut recorders))
            .map(|((waiter, result), it)| self.value_of(&waiter.load, &result, policy, it));
        let results: Vec<Result<Option<T>, _>> = results.collect();
        for (id, value) in missing.ids.into_iter().zip(results) {
            values.extend(value?.map(|value| (id, value)));
        }
        join_all(verifying).await;
        if !passing.is_empty() {
            values.extend(Box::pin(self.pass_many(passing, policy, format, missing.loader)).await?);
        }
        ScopeGuard::into_inner(unread);
        Ok(values)
    }

    /// Calls the loader for ids whose route is not on.
    async fn pass_many<K, T, E, F, Fut>(
        &self,
        passing: Vec<(K, Passing)>,
        policy: &Policy,
        format: &Format<Option<T>>,
        loader: F,
    ) -> Result<Vec<(K, T)>, LoadError<E>>
    where
        K: Clone + Eq + Hash + Send + Sync + 'static,
        T: Storable,
        E: Send + Sync + 'static,
        F: FnOnce(Vec<K>) -> Fut + Clone + Send + 'static,
        Fut: Future<Output = Result<Found<K, T>, E>> + Send + 'static,
    {
        let (ids, call) = (passing.iter().map(|(id, _)| id.clone()).collect(), loader.clone());
        let work = async move { call(ids).await };
        let (result, mut done) = passing[0].1.run(self, work, Result::is_ok).await;
        done.took = done.took.div_f64(passing.len() as f64);
        let mut found = match result {
            Ok(found) => found,
            Err(error) => {
                passing.into_iter().for_each(|(_, it)| it.fail(self, &done));
                return Err(LoadError::Loader(Arc::new(error)));
            }
        };
        let finish = |(id, it): (K, Passing)| {
            let ((value, tags), ttl) = (found.take(&id), done.dependencies().ttl);
            let mut entry = format.new_entry(value, it.tag, policy.spec(), ttl);
            entry.tags.extend(format.families.entry_tags(tags));
            let again = Box::new(alone(format, &it.load, policy, id.clone(), loader.clone()));
            let value = it.finish::<Option<T>>(self, policy, (entry, done.clone()), || again);
            Some((id, value??))
        };
        Ok(passing.into_iter().filter_map(finish).collect())
    }
}

/// What one call to a batch's loader gives.
pub(super) struct Found<K, T> {
    pub(super) values: HashMap<K, T>,
    /// Those that belong to one id, and not to the whole call.
    pub(super) tags: HashMap<K, Vec<String>>,
}

impl<K: Eq + Hash, T> Found<K, T> {
    fn take(&mut self, id: &K) -> (Option<T>, Vec<String>) {
        (self.values.remove(id), self.tags.remove(id).unwrap_or_default())
    }
}

/// One id's value and tags, and the lifetime that the loader chose.
type Reply<T> = Result<((Option<T>, Vec<String>), Option<Millis>), Failure>;

type Sender<K, T> = mpsc::UnboundedSender<BatchItem<K, T>>;

struct BatchItem<K, T> {
    id: K,
    key: Key,
    reply: oneshot::Sender<Reply<T>>,
}

/// The ids that load together.
struct Batch<'a, K, T, F> {
    cache: &'a Cache,
    format: &'a Format<Option<T>>,
    policy: &'a Policy,
    loader: F,
    ids: Vec<K>,
    /// Which of them is being asked for.
    turn: usize,
    /// These two are of the round that is beginning.
    interest: Option<Arc<Interest>>,
    sender: Option<Sender<K, T>>,
}

impl<K, T, F> Batch<'_, K, T, F>
where
    Self: Caller,
{
    fn enlist(&mut self, turn: usize, load: &mut Load) {
        self.turn = turn;
        load.batch = Some(self.interest.get_or_insert_default().clone());
    }

    /// In each round, all who still wait join their flights before any flight is awaited.
    async fn wait(&mut self, waiters: &mut [Waiter<'_>]) -> Vec<Settled> {
        let mut results = vec![None; waiters.len()];
        while results.iter().any(Option::is_none) {
            for (turn, (waiter, result)) in waiters.iter_mut().zip(&mut results).enumerate() {
                self.enlist(turn, &mut waiter.load);
                while result.is_none()
                    && let Some(event) = waiter.join(self)
                {
                    *result = settle(event, self);
                }
            }
            (self.interest, self.sender) = (None, None);
            for (waiter, result) in waiters.iter_mut().zip(&mut results) {
                if result.is_none() {
                    *result = settle(waiter.next(self).await, self);
                }
            }
        }
        results.into_iter().flatten().collect()
    }
}

impl<K, T, E, F, Fut> Caller for Batch<'_, K, T, F>
where
    K: Clone + Eq + Hash + Send + Sync + 'static,
    T: Storable,
    E: Send + Sync + 'static,
    F: FnOnce(Vec<K>) -> Fut + Clone + Send + 'static,
    Fut: Future<Output = Result<Found<K, T>, E>> + Send + 'static,
{
    fn loader(&mut self, load: &Load) -> Box<dyn Loader> {
        if self.sender.is_none() {
            let interest = self.interest.get_or_insert_default().clone();
            let call = load.call(&self.cache.engine().settings, Vec::new(), interest);
            self.sender = Some(spawn_load(self.cache.engine(), load, call, self.loader.clone()));
        }
        let (id, loader) = (self.ids[self.turn].clone(), self.loader.clone());
        let batch = self.sender.clone().map(|sender| (sender, id.clone(), load.key.clone()));
        let alone = alone(self.format, load, self.policy, id, loader);
        Box::new(Member { batch, alone })
    }

    fn accepts(&self, entry: &Entry) -> bool {
        codec::accepts::<Option<T>>(entry, self.policy.spec())
    }
}

/// A loader for one id by itself.
fn alone<K, T, E, F, Fut>(
    format: &Format<Option<T>>,
    load: &Load,
    policy: &Policy,
    id: K,
    loader: F,
) -> ValueLoader<Option<T>, impl FnOnce() -> Alone<T, E> + Clone + Send + use<K, T, E, F, Fut>>
where
    K: Clone + Eq + Hash + Send + Sync + 'static,
    T: Storable,
    F: FnOnce(Vec<K>) -> Fut + Clone + Send + 'static,
    Fut: Future<Output = Result<Found<K, T>, E>> + Send + 'static,
{
    ValueLoader::new(load, policy, format.clone(), move || -> Alone<T, E> {
        Box::pin(async move {
            let (value, tags) = loader(vec![id.clone()]).await?.take(&id);
            current_load::tag(tags);
            Ok(value)
        })
    })
}

type Alone<T, E> = BoxFuture<'static, Result<Option<T>, E>>;

/// Starts the task that calls `loader` with what is sent to it, once every sender has been dropped.
fn spawn_load<K, T, E, Fut>(
    engine: &Arc<Engine>,
    first: &Load,
    call: Call,
    loader: impl FnOnce(Vec<K>) -> Fut + Send + 'static,
) -> Sender<K, T>
where
    K: Clone + Eq + Hash + Send + 'static,
    T: Storable,
    E: Send + Sync + 'static,
    Fut: Future<Output = Result<Found<K, T>, E>> + Send + 'static,
{
    let (sender, mut receiver) = mpsc::unbounded_channel::<BatchItem<K, T>>();
    let (context, engine, route) =
        (engine.settings.task_locals.capture(), engine.clone(), first.route.clone());
    let patience = first.rules.patience;
    let task = async move {
        let mut items = Vec::new();
        while receiver.recv_many(&mut items, usize::MAX).await > 0 {}
        if items.is_empty() {
            return;
        }
        let (ids, keys) = items.iter().map(|item| (item.id.clone(), item.key.clone())).unzip();
        let guarded = async {
            let admission =
                route.guard.admit(Call { keys, ..call }).await.map_err(Failure::Shed)?;
            let with_ttl = |result: Result<_, E>| Ok((result?, current_load::chosen_ttl()));
            let start = |_| loader(ids).map(with_ttl).boxed();
            let result =
                engine.call_origin(&route, admission, patience, start, Result::is_ok).await?;
            result.map_err(|error: E| codec::failure(error))
        };
        let mut result = tokio::select! {
            biased;
            result = guarded => result,
            // The flights were cut short, as at shutdown.
            _ = join_all(items.iter_mut().map(|item| item.reply.closed())) => return,
        };
        for BatchItem { id, reply, .. } in items {
            let value = result.as_mut().map(|(found, ttl)| (found.take(&id), *ttl));
            let _ = reply.send(value.map_err(|failure| failure.clone()));
        }
    };
    tokio::spawn(context.scope(task).in_current_span());
    sender
}

/// One key's loader. Its first load goes with the batch, unless it has left that.
struct Member<K, T, F> {
    batch: Option<(Sender<K, T>, K, Key)>,
    alone: ValueLoader<Option<T>, F>,
}

impl<K: Send + 'static, T: Storable, F: 'static> Loader for Member<K, T, F>
where
    ValueLoader<Option<T>, F>: Loader,
{
    fn load(&mut self, context: LoadContext) -> BoxFuture<'static, LoadResult> {
        let Some((sender, id, key)) = self.batch.take() else { return self.alone.load(context) };
        let (reply, result) = oneshot::channel();
        let _ = sender.send(BatchItem { id, key, reply });
        let (tag, policy) = (self.alone.tag, self.alone.policy.clone());
        let format = self.alone.format.clone();
        Box::pin(async move {
            match result.await.unwrap_or(Err(Failure::Shed(Shed::ShuttingDown))) {
                Ok(((value, tags), ttl)) => {
                    let mut entry = format.new_entry(value, tag, policy.spec(), ttl);
                    entry.tags.extend(format.families.entry_tags(tags));
                    LoadResult::Entry(entry)
                }
                Err(failure) => LoadResult::Failed(failure),
            }
        })
    }

    fn decoder(&self) -> Decode {
        self.alone.decoder()
    }

    fn conform(&self, entry: &mut Entry) -> bool {
        self.alone.conform(entry)
    }

    fn retain(&mut self) -> Option<usize> {
        Some(size_of::<Self>())
    }

    fn is_batched(&self) -> bool {
        self.batch.is_some()
    }

    fn leave_batch(&mut self) {
        self.batch = None;
    }
}
