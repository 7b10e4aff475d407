//! Values whose route is off, in shadow mode or verified.

use std::any::Any;
use std::sync::Arc;

use futures_util::future::BoxFuture;

use super::LoadError;
use super::codec::{Shareable, Typed};
use crate::core::{Content, Entry, KeyBuf, Mode, Outcome, Tag, Value};
use crate::engine::{DirectLoad, Engine, Load, LoadResult, Loader, NewEntry};
use crate::modes::{Asking, Fingerprint, Replay, Shadow, Storable, Subject, Trace};
use crate::{Cache, Policy};

/// A value whose loader is simply called.
pub(super) struct Passing {
    /// Under the shadow's key in either mode, so that the call is not taken for a load of the real one.
    pub(super) load: Load,
    /// The value's own.
    pub(super) tag: Tag,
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
        load.key = key.finish(usize::MAX);
        load.seen = (mode == Mode::Shadow).then(|| engine.store.get(key.bytes())).flatten();
        load.route.count(if mode == Mode::Shadow { Outcome::Shadow } else { Outcome::Off });
        let shadow = (mode == Mode::Shadow).then(|| Shadow::begin(engine, &load));
        Self { load, tag: Tag::of_value(real.key.bytes()), shadow }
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
        engine.pass_up(&self.load.rules, &done, &tags, life);
        let Some(shadow) = self.shadow else {
            return Some((value as Box<dyn Any>).downcast::<Typed<T>>().ok()?.value);
        };
        let own = (&*value as &dyn Any).downcast_ref::<Typed<T>>()?.value.clone();
        let (replay, policy) =
            (ValueReplay::new(engine, policy, self.tag, loader()), policy.clone());
        let storable = Storable { life, tags, variant: None };
        shadow.finish(cache.check(self.load, replay), done, Some(storable), move || {
            let weight = u32::try_from(value.weight()).unwrap_or(u32::MAX);
            Some(Trace { fingerprint: fingerprint(&*value, &policy), weight })
        });
        Some(own)
    }

    /// What is built without the value is purged when that is set.
    pub(super) fn go_without(&self, cache: &Cache) {
        cache.engine().dependent(&self.load.rules).inspect(|it| it.inherit_tag(self.tag));
    }

    pub(super) fn fail(self, cache: &Cache, done: &DirectLoad) {
        self.go_without(cache);
        if self.shadow.is_some() {
            cache.modes().tally(&self.load.route, |it| it.count_shadow(done.took, false, false));
        }
    }

    /// Calls the loader on the caller's task, with no permit and no timeout.
    pub(super) async fn call<T: Shareable, E: Send + Sync + 'static>(
        self,
        cache: &Cache,
        policy: &Policy,
        mut loader: impl Loader,
    ) -> Result<T, LoadError<E>> {
        let engine = cache.engine();
        let loading = async { loader.load(engine.direct_context()).await };
        match engine.load_directly(&self.load, loading).await {
            (LoadResult::Entry(new_entry), done) => {
                let value = self.finish(cache, policy, (new_entry, done), || Box::new(loader));
                value.ok_or(LoadError::Remote)
            }
            (LoadResult::Failed(failure), done) => {
                self.fail(cache, &done);
                Err(LoadError::of(failure))
            }
            _ => unreachable!("a value's loader gives a value or fails"),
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
    if load.rules.is_local {
        return None;
    }
    let replay = ValueReplay::new(cache.engine(), policy, Tag::of_value(load.key.bytes()), loader);
    cache.check(load, replay).verify()
}

/// `None` for a value that has no encoding.
fn fingerprint(value: &dyn Value, policy: &Policy) -> Option<Fingerprint> {
    let mut encoded = Vec::new();
    value.encode(&mut encoded);
    let content = policy.spec().comparison.hash_value(&encoded);
    (!encoded.is_empty()).then_some(Fingerprint { content, encoding: 0 })
}

struct ValueReplay {
    engine: Arc<Engine>,
    policy: Policy,
    tag: Tag,
    /// It is called from within each future, so that it begins only with its permit.
    loader: Arc<parking_lot::Mutex<Box<dyn Loader>>>,
}

impl ValueReplay {
    fn new(engine: &Arc<Engine>, policy: &Policy, tag: Tag, loader: Box<dyn Loader>) -> Self {
        let loader = Arc::new(loader.into());
        Self { engine: engine.clone(), policy: policy.clone(), tag, loader }
    }
}

impl Replay for ValueReplay {
    fn fingerprint(&self, entry: &Entry) -> Option<Fingerprint> {
        let Content::Value(value) = &entry.content else { return None };
        fingerprint(&**value, &self.policy)
    }

    fn again(&self) -> Asking {
        let (loader, policy) = (self.loader.clone(), self.policy.clone());
        let context = self.engine.direct_context();
        Box::pin(async move {
            let loading = loader.lock().load(context);
            match loading.await {
                LoadResult::Entry(new_entry) => fingerprint(&*new_entry.value, &policy),
                _ => None,
            }
        })
    }

    fn subject(&self) -> Subject {
        let tags = self.policy.spec().tags.clone();
        Subject { tags, tag: self.tag, is_value: true, other_credential: None, is_by_user: false }
    }
}
