//! What follows a look in memory that was not simply a hit. A single value is a list of one.

use std::sync::Arc;

use futures_util::future::join_all;
use scopeguard::ScopeGuard;

use super::batch::Batch;
use super::codec::Shareable;
use super::dependent::Dependent;
use super::loader::{Loaded, Source};
use super::lookup::ValueLookup;
use super::modes::{self, Passing};
use super::{LoadError, terms};
use crate::core::{Entry, Failure, Outcome, Tag};
use crate::engine::{Caller, Event, Load, LoadedEntry, Loader, Waiter};
use crate::route::OutcomeGuard;
use crate::{Cache, Policy};

/// One id that has no value yet.
struct Miss<'e, K> {
    id: K,
    waiter: Waiter<'e>,
    recorder: OutcomeGuard,
    /// `None` while the wait goes on.
    result: Option<Result<LoadedEntry, Failure>>,
}

impl Cache {
    /// The values that `lookups` found, or else those of loads. `tags` are those beside the policy's
    /// that are known without a value.
    pub(super) async fn or_load<K: Shareable, T: Shareable, E: Send + Sync + 'static>(
        &self,
        lookups: Vec<(K, ValueLookup<T>)>,
        tags: impl FnOnce() -> Vec<String>,
        source: &Arc<Source<K, T>>,
    ) -> Result<Vec<(K, T)>, LoadError<E>> {
        let (engine, policy) = (self.engine(), &source.format.policy);
        // A read that fails, or is dropped as by its caller's own timeout, tells the load around it.
        let own_tags = Vec::from_iter(lookups.iter().filter_map(|(_, lookup)| lookup.own_tag()));
        let unread = Dependent::of(engine, &policy.spec().rules).map(|dependent| {
            scopeguard::guard(dependent, move |it| {
                it.go_without(terms::tag_names(policy.spec()).chain(tags()), &own_tags);
            })
        });

        let refreshes = (lookups.len() > 1).then(|| Batch::new(engine, source));
        let (mut values, mut misses) = (Vec::new(), Vec::new());
        let (mut passing, mut verifying) = (Vec::new(), Vec::new());
        for (id, mut lookup) in lookups {
            lookup.load().into_iter().for_each(|load| source.choose_breaker(load));
            match lookup {
                ValueLookup::Hit(value) => values.push((id, value)),
                ValueLookup::Refresh(value, mut load) => {
                    let mut caller = ValueCaller::new(source, &id, refreshes.as_ref(), &mut load);
                    engine.refresh(*load, |load| caller.loader(load));
                    values.push((id, value));
                }
                ValueLookup::Verify(value, load) => {
                    let loader = source.loader(&id, &load, None);
                    verifying.extend(modes::verify(self, *load, policy, loader));
                    values.push((id, value));
                }
                ValueLookup::Pass(it) => passing.push((id, *it)),
                ValueLookup::Miss(load) => {
                    let recorder = OutcomeGuard::of_miss(&load.route, load.seen.as_deref());
                    let waiter = Waiter::new(engine, *load);
                    misses.push(Miss { id, waiter, recorder, result: None });
                }
            }
        }
        drop(refreshes);

        self.wait(&mut misses, source).await;
        // Each id is counted, even after one has failed.
        let results = Vec::from_iter(misses.into_iter().map(|miss| self.value_of(miss, policy)));
        for result in results {
            values.push(result?);
        }
        join_all(verifying).await;
        if !passing.is_empty() {
            values.extend(Box::pin(self.pass(passing, source)).await?);
        }
        unread.map(ScopeGuard::into_inner);
        Ok(values)
    }

    /// In each round, all who still wait join their flights before any flight is awaited.
    async fn wait<K: Shareable, T: Shareable>(
        &self,
        misses: &mut [Miss<'_, K>],
        source: &Arc<Source<K, T>>,
    ) {
        while misses.iter().any(|miss| miss.result.is_none()) {
            let batch = (misses.len() > 1).then(|| Batch::new(self.engine(), source));
            for Miss { id, waiter, result, .. } in &mut *misses {
                let mut caller = ValueCaller::new(source, id, batch.as_ref(), &mut waiter.load);
                while result.is_none()
                    && let Some(event) = waiter.join(&mut caller)
                {
                    *result = caller.settle(event);
                }
            }
            drop(batch);
            for Miss { id, waiter, result, .. } in &mut *misses {
                if result.is_none() {
                    let mut caller = ValueCaller { source, id, batch: None };
                    let event = waiter.next(&mut caller).await;
                    *result = caller.settle(event);
                }
            }
        }
    }

    /// The value that a wait ended with, or a stale one in place of a failure.
    fn value_of<K, T: Shareable, E: Send + Sync + 'static>(
        &self,
        mut miss: Miss<'_, K>,
        policy: &Policy,
    ) -> Result<(K, T), LoadError<E>> {
        let load = &miss.waiter.load;
        let (outcome, result) = match miss.result.ok_or(LoadError::Remote)? {
            Ok(loaded) => (loaded.outcome, self.take(load, &loaded.entry).ok_or(LoadError::Remote)),
            Err(failure) => {
                let now = self.engine().clock.now();
                let is_allowed = |it: &Arc<Entry>| terms::may_fall_back(it, policy.spec(), now);
                let stale = self.engine().fallback(load, None).filter(is_allowed);
                match stale.and_then(|it| self.take(load, &it)) {
                    Some(stale) => (Outcome::StaleIfError, Ok(stale)),
                    None => (failure.outcome(), Err(LoadError::of(failure))),
                }
            }
        };
        miss.recorder.set(Some(outcome));
        Ok((miss.id, result?))
    }

    /// Calls the loader for ids whose route is not on.
    async fn pass<K: Shareable, T: Shareable, E: Send + Sync + 'static>(
        &self,
        passing: Vec<(K, Passing)>,
        source: &Arc<Source<K, T>>,
    ) -> Result<Vec<(K, T)>, LoadError<E>> {
        let ids = passing.iter().map(|(id, _)| id.clone()).collect();
        let (result, mut done) =
            passing[0].1.run(self, source.clone().load(ids), Result::is_ok).await;
        done.took = done.took.div_f64(passing.len() as f64);
        let all = match result {
            Ok(all) => all,
            Err(failure) => {
                passing.into_iter().for_each(|(_, it)| it.fail(self, &done));
                return Err(LoadError::of(failure));
            }
        };
        let finish = |((id, it), loaded): ((K, Passing), Loaded<T>)| {
            let (entry, again) =
                (source.new_entry(loaded, it.tag), source.loader(&id, &it.load, None));
            Some((id, it.finish(self, &source.format.policy, (entry, done.clone()), || again)?))
        };
        Ok(passing.into_iter().zip(all).filter_map(finish).collect())
    }
}

impl<T> ValueLookup<T> {
    /// The tag of the key, if there is no value yet.
    fn own_tag(&self) -> Option<Tag> {
        match self {
            Self::Miss(load) => Some(Tag::of_value(load.key.bytes())),
            Self::Pass(passing) => Some(passing.tag),
            _ => None,
        }
    }

    fn load(&mut self) -> Option<&mut Load> {
        match self {
            Self::Refresh(_, load) | Self::Verify(_, load) | Self::Miss(load) => Some(load),
            Self::Hit(_) | Self::Pass(_) => None,
        }
    }
}

/// Asks the engine for one id.
struct ValueCaller<'a, K, T> {
    source: &'a Arc<Source<K, T>>,
    id: &'a K,
    batch: Option<&'a Batch<'a, K, T>>,
}

impl<'a, K: Shareable, T: Shareable> ValueCaller<'a, K, T> {
    /// Makes `load` a part of the batch, if there is one.
    fn new(
        source: &'a Arc<Source<K, T>>,
        id: &'a K,
        batch: Option<&'a Batch<'a, K, T>>,
        load: &mut Load,
    ) -> Self {
        load.batch = batch.map(|batch| batch.interest.clone());
        Self { source, id, batch }
    }

    /// `None` if the wait goes on.
    fn settle(&self, event: Event) -> Option<Result<LoadedEntry, Failure>> {
        match event {
            Event::Entry(loaded) if self.accepts(&loaded.entry) => Some(Ok(loaded)),
            Event::Failed(failure) => Some(Err(failure)),
            _ => None,
        }
    }
}

impl<K: Shareable, T: Shareable> Caller for ValueCaller<'_, K, T> {
    fn loader(&mut self, load: &Load) -> Box<dyn Loader> {
        self.source.loader(self.id, load, self.batch.map(|batch| batch.sender(load)))
    }

    /// Another caller may use the key for another type, or under another policy.
    fn accepts(&self, entry: &Entry) -> bool {
        self.source.format.accepts(entry)
    }
}
