//! What every way to a value shares: the look in memory, the wait for a load, and the result.
//!
//! Every read enters by [`Cache::value`], [`Cache::stored`] or, for a batch, [`Cache::values`].

use std::any::{TypeId, type_name};
use std::sync::Arc;

use scopeguard::ScopeGuard;

use super::codec::{self, Format, Shareable, Typed};
use super::loader::ValueLoader;
use super::modes::{self, Passing};
use super::{LoadError, terms};
use crate::core::freshness::{Decision, Demand};
use crate::core::{
    Content, Entry, Failure, Key, KeyBuf, Lifetimes, Millis, Mode, Outcome, Purge, Tag,
};
use crate::engine::{Caller, Event, Load, LoadedEntry, Loader, OutcomeGuard, Waiter};
use crate::policy::{Policy, Spec, hash};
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

/// What the wait for a value ends with.
pub(super) type Settled = Result<LoadedEntry, Failure>;

/// `None` if the wait goes on.
pub(super) fn settle(event: Event, caller: &impl Caller) -> Option<Settled> {
    match event {
        Event::Entry(loaded) if caller.accepts(&loaded.entry) => Some(Ok(loaded)),
        Event::Failed(failure) => Some(Err(failure)),
        _ => None,
    }
}

impl<T> ValueLookup<T> {
    /// The tag of the key, if there is no value yet.
    pub(super) fn own_tag(&self) -> Option<Tag> {
        match self {
            Self::Miss(load) => Some(Tag::of_value(load.key.bytes())),
            Self::Pass(passing) => Some(passing.tag),
            _ => None,
        }
    }
    /// Gives loads by the loader `F` a breaker of their own, unless the policy has a name. A loader
    /// that serves several kinds of key, such as `price:7` and `weather:oslo`, has one for each.
    pub(super) fn by_loader<F: 'static>(mut self, spec: &Spec) -> Self {
        if let Self::Refresh(_, load) | Self::Verify(_, load) | Self::Miss(load) = &mut self
            && (spec.name.is_none() || load.rules.source != 0)
        {
            let name = Key::fields(load.key.bytes()).nth(1).flatten().unwrap_or_default();
            let end = name.iter().position(|it| !it.is_ascii_alphabetic() && !b"_-.".contains(it));
            let kind = end.filter(|&end| b":/".contains(&name[end])).map(|end| &name[..end]);
            load.rules.source = hash((TypeId::of::<F>(), kind));
        }
        self
    }
}

impl Cache {
    /// The value under the key, or else that of a load. A hit makes no loader. `tags` are those beside
    /// the policy's that are known without the value.
    #[inline]
    pub(super) async fn value<T, E, F: 'static>(
        &self,
        key: impl FnOnce() -> KeyBuf,
        policy: &Policy,
        tags: impl FnOnce() -> Vec<String>,
        loader: impl FnOnce(&Load) -> ValueLoader<T, F>,
    ) -> Result<T, LoadError<E>>
    where
        T: Shareable,
        E: Send + Sync + 'static,
        ValueLoader<T, F>: Caller + Loader,
    {
        if let Some(stand_in) = self.stand_in() {
            return Box::pin(stand_in.run(self.value(key, policy, tags, loader))).await;
        }
        let is_behind = self.is_behind(policy).await;
        let lookup = match self.look_up(&mut key(), policy, is_behind) {
            ValueLookup::Hit(value) => return Ok(value),
            lookup => lookup.by_loader::<F>(policy.spec()),
        };
        let unread = self.unread(policy, Vec::from_iter(lookup.own_tag()), tags);
        let value = self.or_load(lookup, policy, loader).await?;
        ScopeGuard::into_inner(unread);
        Ok(value)
    }

    /// The value under the key, in memory or in the backend.
    #[inline]
    pub(super) async fn stored<T: Shareable>(
        &self,
        key: &str,
        policy: &Policy,
        format: impl FnOnce() -> Format<T>,
    ) -> Option<T> {
        if let Some(stand_in) = self.stand_in() {
            return Box::pin(stand_in.run(self.stored(key, policy, format))).await;
        }
        let is_behind = self.is_behind(policy).await;
        let lookup = self.look_up(&mut codec::key(key), policy, is_behind);
        self.or_stored(lookup, policy, format).await
    }

    /// Adds who a value is for to its key: the policy's scopes, and the caller's task-locals.
    #[inline]
    fn add_context(&self, key: &mut KeyBuf, spec: &Spec) {
        let (scopes, task_locals) = (&spec.keying.scopes, &self.engine().settings.task_locals);
        if (!scopes.is_empty() || task_locals.are_keyed()) && !Key::names_lasting(key.bytes()) {
            key.optional(None);
            scopes.iter().for_each(|scope| key.field(scope.as_bytes()));
            task_locals.write_key(key);
        }
    }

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
        key: &mut KeyBuf,
        policy: &Policy,
        is_behind: bool,
    ) -> ValueLookup<T> {
        self.add_context(key, policy.spec());
        let (engine, rules) = (self.engine(), &policy.spec().rules);
        let is_engaged = self.modes().concern_value(rules);
        let is_sampled = is_engaged && self.modes().note_read(engine, key.bytes(), rules);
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
            && let (decision, life) = match typed.terms == policy.spec().terms() {
                true => (decision, entry.life),
                false => under_other_terms(entry, policy.spec(), decision, &mut demand, now),
            }
            && decision != Decision::Load
        {
            engine.count_hit(entry, decision, now);
            dependent.inspect(|it| it.inherit_parts(&entry.tags, life, entry.loaded_at));
            let value = typed.value.clone();
            return match decision {
                Decision::Refresh => {
                    ValueLookup::Refresh(value, Box::new(self.load_of(key, policy, seen)))
                }
                _ if is_sampled => {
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

    /// The value that `lookup` found, or else that of a load.
    async fn or_load<T, E, F>(
        &self,
        lookup: ValueLookup<T>,
        policy: &Policy,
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
                self.engine().refresh(*load, |load| Box::new(loader(load)));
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
            let mut waiter = Waiter::new(self.engine(), *load);
            loop {
                if let Some(result) = settle(waiter.next(&mut caller).await, &caller) {
                    return self.value_of(&waiter.load, &result, policy, &mut recorder);
                }
            }
        });
        waiting.await
    }

    /// The value that `lookup` found, or else the backend's.
    async fn or_stored<T: Shareable>(
        &self,
        lookup: ValueLookup<T>,
        policy: &Policy,
        format: impl FnOnce() -> Format<T>,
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
        let (format, is_lasting) = (format(), load.key.is_lasting());
        let conform = |entry: &mut Entry| format.conform(entry, policy.spec(), is_lasting);
        let entry = Box::pin(self.engine().find(&load, format.decode, conform)).await;
        let value = entry.as_deref().and_then(|entry| self.read(&load, entry));
        match value {
            Some(_) => load.route.count(Outcome::Backend),
            None => {
                // A load may bring it at any time, and that purges nothing.
                let (rules, life) = (&load.rules, policy.spec().negative_lifetimes());
                let mut tags = self.families().entry_tags(terms::tag_names(policy.spec()));
                tags.push(Tag::of_value(load.key.bytes()));
                let now = self.engine().clock.now();
                self.engine().dependent(rules).inspect(|it| it.inherit_parts(&tags, life, now));
            }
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
        let (mut buffer, tag) = (codec::key(key), Tag::of_key(key));
        self.add_context(&mut buffer, policy.spec());
        let load = self.load_of(&buffer, policy, self.engine().store.peek(buffer.bytes()));
        self.warn_of_another_type::<T>(&load);
        let new_entry = format.new_entry(value, tag, policy.spec(), None);
        Reach::of(crate::engine::set(self.engine(), load, Purge::hard(tag), new_entry).await)
    }

    fn load_of(&self, key: &KeyBuf, policy: &Policy, seen: Option<Arc<Entry>>) -> Load {
        let spec = policy.spec();
        let route = self.engine().route(spec.name.as_deref().unwrap_or("values"));
        terms::warn_of_request_settings(self.seen(), &route.name, spec);
        let mut load = Load::new(key.finish(usize::MAX), route, spec.rules, seen);
        load.alone = terms::keys_by_request(spec);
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

    /// The value that a wait ended with, or a stale one in place of a failure.
    pub(super) fn value_of<T: Shareable, E: Send + Sync + 'static>(
        &self,
        load: &Load,
        result: &Settled,
        policy: &Policy,
        recorder: &mut OutcomeGuard,
    ) -> Result<T, LoadError<E>> {
        let (outcome, result) = match result {
            Ok(loaded) => (loaded.outcome, self.read(load, &loaded.entry).ok_or(LoadError::Remote)),
            Err(failure) => {
                let now = self.engine().clock.now();
                let is_allowed = |it: &Arc<Entry>| terms::may_fall_back(it, policy.spec(), now);
                let stale = self.engine().fallback(load, None).filter(is_allowed);
                match stale.and_then(|it| self.read(load, &it)) {
                    Some(stale) => (Outcome::StaleIfError, Ok(stale)),
                    None => (failure.outcome(), Err(LoadError::of(failure.clone()))),
                }
            }
        };
        recorder.set(Some(outcome));
        result
    }

    fn read<T: Shareable>(&self, load: &Load, entry: &Entry) -> Option<T> {
        let value = entry.value::<Typed<T>>()?.value.clone();
        self.engine().dependent(&load.rules).inspect(|dependent| dependent.inherit(entry));
        Some(value)
    }

    /// Unless it is disarmed, it tells the load around a read that the read failed, or was dropped as by
    /// its caller's own timeout.
    pub(super) fn unread(
        &self,
        policy: &Policy,
        own: Vec<Tag>,
        more: impl FnOnce() -> Vec<String>,
    ) -> ScopeGuard<(), impl FnOnce(())> {
        let dependent = self.engine().dependent(&policy.spec().rules);
        scopeguard::guard((), move |()| {
            if let Some(dependent) = dependent {
                dependent.go_without(terms::tag_names(policy.spec()).chain(more()), &own);
            }
        })
    }
}

/// What becomes of a `decision` about an entry that another policy stored, and the lifetimes that the
/// reader's policy gives it. If it will not do, `demand` asks for a newer one.
#[cold]
fn under_other_terms(
    entry: &Entry,
    spec: &Spec,
    decision: Decision,
    demand: &mut Demand,
    now: Millis,
) -> (Decision, Lifetimes) {
    let life = terms::life_under(entry, spec).unwrap_or_default();
    let overdue = now - entry.loaded_at - life.fresh;
    let decision = match decision {
        _ if overdue < 0 || life == entry.life => decision,
        Decision::Load => decision,
        _ if overdue < life.if_error && entry.is_backing_off(now) => Decision::FallBack,
        _ if overdue >= life.while_revalidating => Decision::Load,
        _ if entry.is_backing_off(now) => Decision::Serve,
        _ => Decision::Refresh,
    };
    if decision == Decision::Load && life != entry.life {
        demand.younger_than = Some(entry.age(now));
    }
    (decision, life)
}
