//! Values whose route is off, in shadow mode or verified.

use std::any::Any;
use std::sync::Arc;

use futures_util::future::BoxFuture;

use super::codec::{Shareable, Typed};
use super::dependent::Dependent;
use crate::core::{
    Content, Dependencies, Entry, Key, KeyBuf, Lifetimes, Mode, Outcome, Rules, Tag, Value,
};
use crate::engine::{Engine, Load, LoadContext, LoadResult, Loader, NewEntry};
use crate::guard::ActiveCall;
use crate::modes::{
    Asking, DirectLoad, Fingerprint, Reader, Replay, Shadow, Storable, Trace, masked,
};
use crate::{Cache, Policy};

/// A value whose loader is simply called.
pub(super) struct Passing {
    /// Under the shadow's key in either mode, so that the call is not taken for a load of the real one.
    pub(super) load: Load,
    /// The value's own.
    pub(super) tag: Tag,
    real: Key,
    shadow: Option<Shadow>,
}

impl Passing {
    /// `real` is the load that a miss would have made.
    pub(super) fn new(cache: &Cache, real: &Load, policy: &Policy, mode: Mode) -> Self {
        let engine = cache.engine();
        cache.modes().note_configured(&real.route, real.rules.mode);
        let mut key = KeyBuf::from(real.key.bytes());
        policy.spec().comparison.write_shadow(&mut key);
        let mut load = real.clone();
        load.key = key.finish();
        // A check's own loads would count one wrong answer several times.
        let is_judged =
            mode == Mode::Shadow && !Reader::current(engine).is_some_and(|it| it.is_check);
        load.seen = is_judged.then(|| engine.store.get(&key)).flatten();
        load.route.count(if mode == Mode::Shadow { Outcome::Shadow } else { Outcome::Off });
        let shadow = is_judged.then(|| Shadow::begin(engine, &load));
        Self { load, tag: Tag::of_value(real.key.bytes()), real: real.key.clone(), shadow }
    }

    /// Runs its loader on the caller's task, with no permit and no timeout.
    pub(super) async fn run<T>(
        &self,
        cache: &Cache,
        work: impl Future<Output = T>,
        succeeded: fn(&T) -> bool,
    ) -> (T, DirectLoad) {
        let (engine, mode) = (cache.engine(), self.shadow.map_or(Mode::Off, |_| Mode::Shadow));
        let read = (&*self.load.route, mode, Some(self.tag));
        let loading = DirectLoad::run(engine, &self.load, work);
        cache.modes().pass(engine, read, loading, |(result, _)| Some(succeeded(result))).await
    }

    /// Takes the value out of what would have been its entry. `loader` could load it again.
    pub(super) fn finish<T: Shareable>(
        self,
        cache: &Cache,
        policy: &Policy,
        (new_entry, done): (NewEntry, DirectLoad),
        loader: impl FnOnce() -> Box<dyn Loader>,
    ) -> Option<T> {
        let (engine, NewEntry { value, life, tags, .. }) = (cache.engine(), new_entry);
        pass_up(engine, &self.load.rules, done.dependencies(), tags.clone(), life);
        let Some(shadow) = self.shadow else {
            return Some((value as Box<dyn Any>).downcast::<Typed<T>>().ok()?.value);
        };
        // So that an entry that is built from it can be purged if it is found wrong, and its trace not.
        if Reader::current(engine).is_some_and(|reader| reader.mode == Mode::On) {
            let tag = Tag::of_entry(self.load.key.base_bytes());
            Dependent::of(engine, &self.load.rules).inspect(|it| it.inherit_tag(tag));
        }
        let own = (&*value as &dyn Any).downcast_ref::<Typed<T>>()?.value.clone();
        let (replay, policy) =
            (ValueReplay::new(engine, policy, self.real, loader()), policy.clone());
        let storable = Storable { life, tags, variant: None };
        shadow.finish(cache.check(self.load, replay), done, Some(storable), move || {
            let weight = u32::try_from(value.weight()).unwrap_or(u32::MAX);
            Some(Trace { fingerprint: fingerprint(&*value, &policy), weight })
        });
        Some(own)
    }

    /// What is built without the value is purged when that is set.
    pub(super) fn go_without(&self, cache: &Cache) {
        Dependent::of(cache.engine(), &self.load.rules).inspect(|it| it.inherit_tag(self.tag));
    }

    pub(super) fn fail(self, cache: &Cache, done: &DirectLoad) {
        self.go_without(cache);
        if self.shadow.is_some() {
            cache.modes().tally(&self.load.route, |it| it.count_shadow(done.took, false, false));
        }
    }
}

/// Verifies the entry that `load` has seen. The hit must wait for the future, if there is one.
pub(super) fn verify(
    cache: &Cache,
    load: Load,
    policy: &Policy,
    loader: Box<dyn Loader>,
) -> Option<BoxFuture<'static, ()>> {
    if load.rules.is_local || load.key.is_lasting() {
        return None;
    }
    let replay = ValueReplay::new(cache.engine(), policy, load.key.clone(), loader);
    cache.check(load, replay).verify()
}

/// `None` for a value that has no encoding.
/// Passes on to the load around it what a value would have, had it been an entry.
fn pass_up(
    engine: &Engine,
    rules: &Rules,
    read: &Dependencies,
    mut tags: Vec<Tag>,
    mut life: Lifetimes,
) {
    let now = engine.clock.now();
    read.clone().apply(&mut tags, &mut life, now);
    Dependent::of(engine, rules).inspect(|dependent| dependent.inherit_parts(&tags, life, now));
    if read.is_outdated {
        ActiveCall::note_outdated();
    }
    if read.is_private {
        ActiveCall::note_private();
    }
}

fn fingerprint(value: &dyn Value, policy: &Policy) -> Option<Fingerprint> {
    let mut encoded = Vec::new();
    value.encode(&mut encoded);
    let (content, fields) = policy.spec().comparison.hash_value(&encoded);
    (!encoded.is_empty()).then_some(Fingerprint { content, encoding: 0, fields })
}

struct ValueReplay {
    engine: Arc<Engine>,
    policy: Policy,
    key: Key,
    /// It is called from within each future, so that it begins only with its permit.
    loader: Arc<parking_lot::Mutex<Box<dyn Loader>>>,
}

impl ValueReplay {
    fn new(engine: &Arc<Engine>, policy: &Policy, key: Key, loader: Box<dyn Loader>) -> Self {
        let loader = Arc::new(loader.into());
        Self { engine: engine.clone(), policy: policy.clone(), key, loader }
    }
}

impl Replay for ValueReplay {
    fn fingerprint(&self, entry: &Entry) -> Option<Fingerprint> {
        let Content::Value(value) = &entry.content else { return None };
        fingerprint(&**value, &self.policy)
    }

    fn again(&self) -> Asking {
        let (loader, policy) = (self.loader.clone(), self.policy.clone());
        let context = LoadContext::alone(&self.engine);
        Box::pin(async move {
            let loading = loader.lock().load(context);
            match loading.await {
                LoadResult::Entry(new_entry) => fingerprint(&*new_entry.value, &policy),
                _ => None,
            }
        })
    }

    fn tag(&self) -> Tag {
        Tag::of_value(self.key.bytes())
    }

    fn shown(&self, tags: &[Box<str>]) -> (Option<Box<str>>, Vec<Box<str>>) {
        let key = Key::value_name(self.key.bytes()).map(|(name, is_function)| {
            if is_function { format!("{name}(…)") } else { masked(name) }.into()
        });
        (key, self.policy.spec().show_tags(tags, false))
    }
}
