//! What every way to a value shares: the look in memory, the wait for a load, and the result.

use std::any::type_name;
use std::sync::Arc;

use super::LoadError;
use super::codec::{self, Format, Shareable, Typed};
use super::loader::ValueLoader;
use super::modes::{self, Passing};
use crate::core::freshness::{Decision, Demand};
use crate::core::{Content, Entry, KeyBuf, Mode, Outcome, Purge, Tag};
use crate::engine::{Caller, Load, LoadResult, Loader, OutcomeGuard, Waiter};
use crate::policy::{Policy, Spec, Template};
use crate::{Cache, Reach};

pub(super) enum ValueLookup<T> {
    Hit(T),
    /// A value to serve, and the refresh to start.
    Refresh(T, Box<Load>),
    /// A value to serve, which has been picked to be verified.
    Verify(T, Box<Load>),
    Miss(Box<Load>),
    /// Its route is not on.
    Pass(Box<Passing>),
}

impl Cache {
    /// Checks for purges if the policy says so. Returns whether the caller may have missed one.
    #[inline]
    pub(super) async fn is_behind(&self, policy: &Policy) -> bool {
        let engine = self.engine();
        let checks = policy.spec().checks_purges && self.mode_for(policy) == Mode::On;
        (checks && !Box::pin(engine.check_purges()).await) || engine.is_behind()
    }

    #[inline]
    pub(super) fn look_up<T: Shareable>(
        &self,
        key: &KeyBuf,
        policy: &Policy,
        is_behind: bool,
    ) -> ValueLookup<T> {
        let (engine, rules) = (self.engine(), &policy.spec().rules);
        let is_engaged = self.modes().are_engaged(rules);
        if is_engaged && let Some(passing) = self.passing(key, policy) {
            return ValueLookup::Pass(passing);
        }
        let (seen, dependent) = (engine.store.get(key.bytes()), engine.dependent(rules));
        let now = engine.clock.now();
        // While its loads fail, asking for a newer value would only add to them.
        let asks = |_: &_| !seen.as_ref().is_some_and(|entry| entry.is_backing_off(now));
        let mut demand =
            dependent.as_ref().filter(asks).map_or(Demand::default(), |it| it.demand(now));
        if is_behind {
            demand.behind = engine.ticket();
        }
        if let Some(entry) = &seen
            && let Some(typed) = entry.value::<Typed<T>>()
            && let decision = engine.decide(entry, rules, &demand, now)
            && decision != Decision::Load
        {
            engine.count_hit(entry, decision, now);
            dependent.inspect(|dependent| dependent.inherit(entry));
            let value = typed.value.clone();
            return match decision {
                Decision::Refresh => {
                    ValueLookup::Refresh(value, Box::new(self.load_of(key, policy, seen)))
                }
                _ if is_engaged && self.modes().samples(rules) => {
                    ValueLookup::Verify(value, Box::new(self.load_of(key, policy, seen)))
                }
                _ => ValueLookup::Hit(value),
            };
        }
        let mut load = Box::new(self.load_of(key, policy, seen));
        load.demand = demand;
        self.warn_of_another_type::<T>(&load);
        ValueLookup::Miss(load)
    }

    fn mode_for(&self, policy: &Policy) -> Mode {
        let spec = policy.spec();
        self.modes().mode(spec.rules.mode, || spec.name.as_deref().unwrap_or("values"))
    }

    /// `None` if the value's route is on. The cache's own values have no mode.
    #[cold]
    fn passing(&self, key: &KeyBuf, policy: &Policy) -> Option<Box<Passing>> {
        let mode = self.mode_for(policy);
        let load = (mode != Mode::On).then(|| self.load_of(key, policy, None))?;
        (!load.key.is_lasting()).then(|| Box::new(Passing::new(self, &load, policy, mode)))
    }

    /// The value that `lookup` found, or else that of a load. A hit makes no loader.
    #[inline]
    pub(super) async fn or_load<T, E, F>(
        &self,
        lookup: ValueLookup<T>,
        loader: impl FnOnce(&Load) -> ValueLoader<T, F>,
    ) -> Result<T, LoadError<E>>
    where
        T: Shareable,
        E: Send + Sync + 'static,
        ValueLoader<T, F>: Caller + Loader,
    {
        let load = match lookup {
            ValueLookup::Hit(value) => return Ok(value),
            ValueLookup::Refresh(value, load) => {
                self.engine().refresh(*load, None, |load| Box::new(loader(load)));
                return Ok(value);
            }
            ValueLookup::Verify(value, load) => {
                let loader = loader(&load);
                let policy = loader.policy.clone();
                if let Some(done) = modes::verify(self, *load, &policy, Box::new(loader)) {
                    done.await;
                }
                return Ok(value);
            }
            ValueLookup::Pass(passing) => {
                let mut loader = loader(&passing.load);
                loader.tag = passing.tag;
                let policy = loader.policy.clone();
                return Box::pin(async move { passing.call(self, &policy, loader).await }).await;
            }
            ValueLookup::Miss(load) => load,
        };
        let mut recorder = OutcomeGuard::of_miss(&load.route, load.seen.as_deref());
        let mut caller = loader(&load);
        let waiting = Box::pin(async move {
            let mut waiters = [Waiter::new(*load)];
            self.engine().wait(&mut caller, &mut waiters).await;
            self.value_of(&waiters[0], &mut recorder)
        });
        waiting.await
    }

    /// The value that `lookup` found, or else the second tier's.
    pub(super) async fn or_stored<T: Shareable>(
        &self,
        lookup: ValueLookup<T>,
        policy: &Policy,
        format: &Format<T>,
    ) -> Option<T> {
        let mut load = match lookup {
            ValueLookup::Hit(value)
            | ValueLookup::Refresh(value, _)
            | ValueLookup::Verify(value, _) => return Some(value),
            ValueLookup::Pass(passing) => {
                passing.go_without(self);
                return None;
            }
            ValueLookup::Miss(load) => load,
        };
        // No load will bring a newer value, so the one at hand will do.
        load.demand.fresh_for = None;
        let conform = |entry: &mut Entry| codec::has_tags(entry, policy.spec());
        let entry = Box::pin(self.engine().find(&mut load, format.decode, conform)).await;
        let value = entry.as_deref().and_then(|entry| self.read(&load, entry));
        match value {
            Some(_) => load.route.count(Outcome::SecondTier),
            None => self.depend_on_key(&load),
        }
        value
    }

    pub(super) async fn write<T: Shareable>(
        &self,
        key: &str,
        policy: &Policy,
        format: &Format<T>,
        value: T,
    ) -> Reach {
        let (buffer, tag) = (codec::key(key), Tag::of_key(key));
        let load = self.load_of(&buffer, policy, self.engine().store.peek(buffer.bytes()));
        self.warn_of_another_type::<T>(&load);
        let new_entry = format.new_entry(value, tag, policy.spec(), None);
        Reach::of(self.engine().set(load, Purge::hard(tag), new_entry).await)
    }

    fn load_of(&self, key: &KeyBuf, policy: &Policy, seen: Option<Arc<Entry>>) -> Load {
        let spec = policy.spec();
        let route = self.engine().route(spec.name.as_deref().unwrap_or("values"));
        self.warn_of_request_settings(&route.name, spec);
        let mut load = Load::new(key.finish(usize::MAX), route, spec.rules, seen);
        load.alone = codec::is_per_user(spec);
        load
    }

    fn warn_of_another_type<T: Shareable>(&self, load: &Load) {
        if let Some(entry) = &load.seen
            && let Content::Value(value) = &entry.content
            && entry.value::<Typed<T>>().is_none()
            && let (route, stored, used) = (&*load.route.name, value.type_name(), type_name::<T>())
            && self.seen().insert((route, stored, used))
        {
            tracing::warn!(
                route,
                stored,
                used,
                "one key is used for values of two types, so each is a miss for the other"
            );
        }
    }

    fn warn_of_request_settings(&self, route: &str, spec: &Spec) {
        let warn = |tag: Option<&str>, fault: &str| {
            if self.seen().insert((route, fault)) {
                tracing::warn!(route, tag, "a value has no request, so {fault}");
            }
        };
        if codec::is_per_user(spec) {
            warn(None, "under `.per_user(f)` it is not cached: put the user in its key instead");
        } else if !spec.keying.is_by_url() || !spec.keying.scopes.is_empty() {
            warn(
                None,
                "`key_by`, `key_header`, `key_cookie`, `client_cache` and `scope` do not keep values \
                 apart: put what they stand for in its key",
            );
        }
        if let Some(template) = spec.templates.iter().find(|it| it.required().next().is_some()) {
            warn(
                Some(template.text()),
                "its tag's template cannot be filled and it is not cached: use `.tag(format!(..))`",
            );
        }
        if let Some(template) = spec.tags.iter().find_map(|tag| Template::within(tag)) {
            warn(
                Some(template.text()),
                "the braces in its tag are plain text: to fill them, use `.tag(format!(..))`",
            );
        }
    }

    /// The value that a wait ended with, or a stale one in place of a failure.
    pub(super) fn value_of<T: Shareable, E: Send + Sync + 'static>(
        &self,
        waiter: &Waiter,
        recorder: &mut OutcomeGuard,
    ) -> Result<T, LoadError<E>> {
        let load = &waiter.load;
        let (outcome, result) = match &waiter.result {
            LoadResult::Entry(loaded) => {
                (loaded.outcome, self.read(load, &loaded.entry).ok_or(LoadError::Remote))
            }
            LoadResult::Failed(failure) => {
                match self.engine().fallback(load).and_then(|it| self.read(load, &it)) {
                    Some(stale) => (Outcome::StaleIfError, Ok(stale)),
                    None => {
                        self.depend_on_key(load);
                        (failure.outcome(), Err(LoadError::of(failure.clone())))
                    }
                }
            }
            _ => unreachable!("a value's wait is never taken back"),
        };
        recorder.set(Some(outcome));
        result
    }

    fn read<T: Shareable>(&self, load: &Load, entry: &Entry) -> Option<T> {
        let value = entry.value::<Typed<T>>()?.value.clone();
        self.engine().dependent(&load.rules).inspect(|dependent| dependent.inherit(entry));
        Some(value)
    }

    /// What is built without a value is purged when that value is set.
    fn depend_on_key(&self, load: &Load) {
        if let Some(dependent) = self.engine().dependent(&load.rules) {
            dependent.inherit_tag(Tag::of_value(load.key.bytes()));
        }
    }
}
