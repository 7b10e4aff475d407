//! Many keys with one call to the loader.
//!
//! Each key has its own flight and lease, as if asked for alone. The flights that do have to load meet
//! in a channel, which closes when every other has found its value or is waiting for another node.

use std::collections::{HashMap, HashSet};
use std::fmt::Display;
use std::hash::Hash;
use std::sync::{Arc, OnceLock};

use futures_util::FutureExt;
use futures_util::future::join_all;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::mpsc;
use tracing::Instrument;

use super::codec::{self, Format, Shareable};
use super::loader::{Member, Sender, Source};
use crate::core::{Failure, KeyBuf};
use crate::engine::{Engine, Load};
use crate::guard::{Call, Interest};
use crate::{Cache, LoadError, Policy};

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
        let source =
            Source::of_many(Format::serialized(self, policy, PartialEq::eq), loader, |_, _| {
                Vec::new()
            });
        let write_key = |id: &K, key: &mut KeyBuf| codec::write_key(&format!("{prefix}:{id}"), key);
        self.values(ids, write_key, Vec::new, &source).await
    }

    /// The values of those ids that have one. `tags` are as for [a single one](Self::value).
    pub(super) async fn values<K: Shareable + Eq + Hash, T: Shareable, E: Send + Sync + 'static>(
        &self,
        ids: impl IntoIterator<Item = K>,
        write_key: impl Fn(&K, &mut KeyBuf),
        tags: impl FnOnce() -> Vec<String>,
        source: &Arc<Source<K, Option<T>>>,
    ) -> Result<HashMap<K, T>, LoadError<E>> {
        let policy = &source.format.policy;
        let read = move |is_behind| {
            let (mut asked, mut lookups) = (HashSet::new(), Vec::new());
            for id in ids.into_iter().filter(|id| asked.insert(id.clone())) {
                let lookup = self.look_up(|key| write_key(&id, key), policy, is_behind);
                lookups.push((id, lookup));
            }
            self.or_load(lookups, tags, source)
        };
        let values = Box::pin(self.prepared(policy, read)).await?;
        Ok(values.into_iter().filter_map(|(id, value)| Some((id, value?))).collect())
    }
}

/// The loads that begin together. Its call to the loader cannot begin until it is dropped.
pub(super) struct Batch<'a, K, T> {
    engine: &'a Arc<Engine>,
    source: &'a Arc<Source<K, T>>,
    pub(super) interest: Arc<Interest>,
    sender: OnceLock<Sender<K, T>>,
}

impl<'a, K: Shareable, T: Shareable> Batch<'a, K, T> {
    pub(super) fn new(engine: &'a Arc<Engine>, source: &'a Arc<Source<K, T>>) -> Self {
        Self { engine, source, interest: Arc::default(), sender: OnceLock::new() }
    }

    /// The way for `load` to join it.
    pub(super) fn sender(&self, load: &Load) -> Sender<K, T> {
        self.sender.get_or_init(|| self.spawn(load)).clone()
    }

    /// Starts the task that calls the loader with what is sent to it, once every sender has been dropped.
    fn spawn(&self, first: &Load) -> Sender<K, T> {
        let (sender, mut receiver) = mpsc::unbounded_channel::<Member<K, T>>();
        let (engine, source, route) =
            (self.engine.clone(), self.source.clone(), first.route.clone());
        let call = first.call(&engine.settings, Vec::new(), self.interest.clone());
        let (context, patience) = (engine.settings.task_locals.capture(), first.rules.patience);
        let task = async move {
            let mut members = Vec::new();
            while receiver.recv_many(&mut members, usize::MAX).await > 0 {}
            if members.is_empty() {
                return;
            }
            let (ids, keys) = members.iter().map(|it| (it.id.clone(), it.key.clone())).unzip();
            let guarded = async {
                let admission =
                    route.guard.admit(Call { keys, ..call }).await.map_err(Failure::Shed)?;
                let start = |_| source.load(ids).boxed();
                engine.call_origin(&route, admission, patience, start, Result::is_ok).await?
            };
            let result = tokio::select! {
                biased;
                result = guarded => result,
                // The flights were cut short, as at shutdown.
                _ = join_all(members.iter_mut().map(|it| it.reply.closed())) => return,
            };
            let replies = members.into_iter().map(|it| it.reply);
            match result {
                Ok(all) => replies.zip(all).for_each(|(to, loaded)| _ = to.send(Ok(loaded))),
                Err(failure) => replies.for_each(|to| _ = to.send(Err(failure.clone()))),
            }
        };
        tokio::spawn(context.scope(task).in_current_span());
        sender
    }
}
