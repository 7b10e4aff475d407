//! The look in memory, with which every read of a value begins.

use std::any::type_name;
use std::sync::Arc;

use super::codec::{self, Format, Shareable, Typed};
use super::dependent::Dependent;
use super::loader::Source;
use super::modes::Passing;
use super::{LoadError, terms};
use crate::core::freshness::{Decision, Demand};
use crate::core::{Content, Entry, Key, KeyBuf, Lifetimes, Millis, Mode, Outcome, Purge, Tag};
use crate::engine::Load;
use crate::policy::{Policy, Spec};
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
    /// The value under the key, or else that of a load. A hit calls neither `tags` nor `source`.
    #[inline(always)]
    pub(super) fn value<T: Shareable, E: Send + Sync + 'static>(
        &self,
        write_key: impl FnOnce(&mut KeyBuf),
        policy: &Policy,
        tags: impl FnOnce() -> Vec<String>,
        source: impl FnOnce() -> Arc<Source<(), T>>,
    ) -> impl Future<Output = Result<T, LoadError<E>>> {
        self.read(write_key, policy, Ok, move |lookup| async move {
            let source = source();
            let mut values = self.or_load(vec![((), lookup)], tags, &source).await?;
            values.pop().map(|((), value)| value).ok_or(LoadError::Remote)
        })
    }

    /// The value under the key, in memory or in the backend.
    #[inline(always)]
    pub(super) fn stored<T: Shareable>(
        &self,
        key: &str,
        policy: &Policy,
        format: impl FnOnce() -> Format<T>,
    ) -> impl Future<Output = Option<T>> {
        let write_key = move |buffer: &mut KeyBuf| codec::write_key(key, buffer);
        self.read(write_key, policy, Some, move |lookup| self.or_stored(lookup, format()))
    }

    /// Whatever has to wait is boxed, so that a hit pays for none of it.
    async fn read<T: Shareable, Fut: Future>(
        &self,
        write_key: impl FnOnce(&mut KeyBuf),
        policy: &Policy,
        hit: impl FnOnce(T) -> Fut::Output,
        otherwise: impl FnOnce(ValueLookup<T>) -> Fut,
    ) -> Fut::Output {
        if policy.spec().checks_purges
            || self.engine().behind.has_caller()
            || self.stand_in().is_some()
        {
            let read = move |is_behind| otherwise(self.look_up(write_key, policy, is_behind));
            return Box::pin(self.prepared(policy, read)).await;
        }
        let rest = match self.look_up(write_key, policy, false) {
            ValueLookup::Hit(value) => return hit(value),
            lookup => Box::pin(otherwise(lookup)),
        };
        rest.await
    }

    /// Runs `read` as a part of any load that has spawned this task, and after a check for purges if the
    /// policy says so. It is told whether the caller may have missed a purge.
    pub(super) async fn prepared<Fut: Future>(
        &self,
        policy: &Policy,
        read: impl FnOnce(bool) -> Fut,
    ) -> Fut::Output {
        let read = async {
            let engine = self.engine();
            let checks = policy.spec().checks_purges && self.mode_for(policy) == Mode::On;
            read((checks && !engine.check_purges().await) || engine.behind.has_caller()).await
        };
        match self.stand_in() {
            Some(stand_in) => stand_in.run(read).await,
            None => read.await,
        }
    }

    /// Adds who a value is for to its key: the policy's scopes, and the caller's task-locals.
    #[inline(always)]
    fn add_context(&self, key: &mut KeyBuf, spec: &Spec) {
        if !spec.keying.scopes.is_empty() || self.engine().settings.task_locals.are_keyed() {
            self.write_context(key, spec);
        }
    }

    fn write_context(&self, key: &mut KeyBuf, spec: &Spec) {
        if !Key::names_lasting(key.bytes()) {
            key.optional(None);
            spec.keying.scopes.iter().for_each(|scope| key.field(scope.as_bytes()));
            self.engine().settings.task_locals.write_key(key);
        }
    }

    #[inline(always)]
    pub(super) fn look_up<T: Shareable>(
        &self,
        write_key: impl FnOnce(&mut KeyBuf),
        policy: &Policy,
        is_behind: bool,
    ) -> ValueLookup<T> {
        let key = &mut KeyBuf::default();
        write_key(key);
        self.add_context(key, policy.spec());
        let (engine, rules) = (self.engine(), &policy.spec().rules);
        let is_engaged = self.modes().concern_value(rules);
        let is_sampled = is_engaged && self.modes().note_read(engine, key.bytes(), rules);
        if is_engaged && let Some(passing) = self.passing(key, policy) {
            return ValueLookup::Pass(passing);
        }
        let (seen, dependent) = (engine.store.get(&*key), Dependent::of(engine, rules));
        let now = engine.clock.now();
        // While its loads fail, asking for a newer value would only add to them.
        let asks = |_: &_| !seen.as_ref().is_some_and(|entry| entry.is_backing_off(now));
        let mut demand =
            dependent.as_ref().filter(asks).map_or(Demand::default(), |it| it.demand(now));
        if is_behind {
            demand.behind = engine.behind.ticket();
        }
        if let Some(entry) = &seen
            && let Some(typed) = entry.value::<Typed<T>>()
            && let decision = engine.decide(entry, rules, &demand, now)
            && let (decision, life) = match typed.terms == policy.spec().terms {
                true => (decision, entry.life),
                false => under_other_terms(entry, policy.spec(), decision, &mut demand, now),
            }
            && decision != Decision::Load
        {
            engine.count_hit(entry, decision, now);
            dependent.inspect(|it| it.inherit_parts(&entry.tags, life, entry.loaded_at));
            let value = typed.value.clone();
            return match decision {
                Decision::Refresh => ValueLookup::Refresh(value, self.load_of(key, policy, seen)),
                _ if is_sampled => ValueLookup::Verify(value, self.load_of(key, policy, seen)),
                _ => ValueLookup::Hit(value),
            };
        }
        let mut load = self.load_of(key, policy, seen);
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

    /// The value that `lookup` found, or else the backend's.
    async fn or_stored<T: Shareable>(
        &self,
        lookup: ValueLookup<T>,
        format: Format<T>,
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
        let conform = |entry: &mut Entry| format.conform(entry, &load.key);
        let entry = crate::engine::find(self.engine(), &load, format.decode, conform).await;
        let value = entry.as_deref().and_then(|entry| self.take(&load, entry));
        match value {
            Some(_) => load.route.count(Outcome::Backend),
            None => {
                // A load may bring it at any time, and that purges nothing.
                let spec = format.policy.spec();
                let (rules, life) = (&load.rules, spec.negative_lifetimes());
                let mut tags = self.families().entry_tags(terms::tag_names(spec));
                tags.push(Tag::of_value(load.key.bytes()));
                let now = self.engine().clock.now();
                Dependent::of(self.engine(), rules)
                    .inspect(|it| it.inherit_parts(&tags, life, now));
            }
        }
        value
    }

    pub(super) async fn write<T: Shareable>(
        &self,
        key: &str,
        format: &Format<T>,
        value: T,
    ) -> Reach {
        let (mut buffer, tag, policy) = (KeyBuf::default(), Tag::of_key(key), &format.policy);
        codec::write_key(key, &mut buffer);
        self.add_context(&mut buffer, policy.spec());
        let load = self.load_of(&buffer, policy, self.engine().store.get(&buffer));
        self.warn_of_another_type::<T>(&load);
        let new_entry = format.new_entry(value, tag, None);
        Reach::of(crate::cache::set(self, *load, Purge::hard(tag), new_entry).await)
    }

    #[cold]
    fn load_of(&self, key: &KeyBuf, policy: &Policy, seen: Option<Arc<Entry>>) -> Box<Load> {
        let spec = policy.spec();
        let route = self.engine().route(spec.name.as_deref().unwrap_or("values"));
        terms::warn_of_request_settings(self.seen(), &route.name, spec);
        let mut load = Load::new(key.finish(), route, spec.rules, seen);
        load.alone = terms::keys_by_request(spec);
        Box::new(load)
    }

    #[cold]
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

    /// The entry's value, on which the load around the read then depends.
    pub(super) fn take<T: Shareable>(&self, load: &Load, entry: &Entry) -> Option<T> {
        let value = entry.value::<Typed<T>>()?.value.clone();
        Dependent::of(self.engine(), &load.rules).inspect(|dependent| dependent.inherit(entry));
        Some(value)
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
