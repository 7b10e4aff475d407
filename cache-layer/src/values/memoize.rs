//! What `#[memoize]` expands to calls of. None of it is stable.

use std::any::{TypeId, type_name};
use std::borrow::Cow;
use std::collections::HashMap;
use std::hash::Hash;
use std::time::Duration;

use futures_util::FutureExt;
use parking_lot::Mutex;
use serde::Serialize;

use super::codec::{self, Format, IsSame, Storable};
use super::holes::Values;
use super::key::{Key, Keyed};
use super::loader::Source;
pub use super::returns::*;
use super::{LoadError, current_load, exact};
use crate::core::KeyBuf;
use crate::policy::hash;
use crate::{Cache, Policy};

/// How many load timeouts the first load has, if its callers cannot be told that it timed out.
const FIRST_PATIENCE: u8 = 6;

/// The first and the longest pause of such a caller before it asks again.
const PAUSES: [Duration; 2] = [Duration::from_millis(20), Duration::from_secs(1)];

/// An argument of which a load can have a copy.
#[diagnostic::on_unimplemented(
    message = "a load runs on a task of its own, and cannot have a copy of `{Self}`",
    label = "this argument must be `Clone`, or a reference to something that is",
    note = "put it in an `Arc`, as in `self: &Arc<Self>`"
)]
pub trait Copied: ToOwned {}

#[diagnostic::do_not_recommend]
impl<T: ToOwned + ?Sized> Copied for T {}

/// The load's copy of an argument.
pub fn copy<T: Copied + ?Sized>(argument: &T) -> T::Owned {
    argument.to_owned()
}

/// What all calls of one function have in common.
pub struct Function {
    policy: Policy,
    /// For callers who cannot be told of a shed or a timeout, and so wait.
    patient: Policy,
    text: u64,
}

impl Function {
    /// `name` is for the stats, unless the policy has one. `text` stands for the function's source, so
    /// that another build's results are taken only from the same code.
    pub fn new(policy: Policy, name: &str, text: impl Hash) -> Self {
        let policy = policy.edit(|spec| {
            spec.rules.source = spec.name.is_none().into();
            spec.name.get_or_insert_with(|| name.into());
        });
        let patient = policy.clone().edit(|spec| {
            spec.rules.patience = FIRST_PATIENCE;
            spec.rules.breaker.get_or_insert(false);
        });
        Self { policy, patient, text: hash(text) }
    }

    /// The type of a closure in the function names it, with its `impl` and its type arguments.
    #[inline]
    pub fn call<F: Fn() + 'static>(&'static self, _: F) -> Call {
        let path = type_name::<F>().trim_end_matches("::{{closure}}");
        Call { function: self, path, type_id: TypeId::of::<F>(), key: Key::default() }
    }

    /// The tags of a call with these values, unless they are too many.
    fn tags(&self, values: &Values) -> Option<Vec<String>> {
        let templates = self.policy.spec().argument_templates.iter();
        let filled = templates.map(|it| it.tags(|hole| values.texts(hole, Vec::new())));
        Some(filled.collect::<Option<Vec<_>>>()?.concat())
    }

    /// The same inside a load, which is not stored if they are too many.
    fn tags_of_load(&self, values: &Values) -> Vec<String> {
        self.tags(values).unwrap_or_else(|| {
            let route = self.policy.spec().name.as_deref();
            tracing::warn!(route, "a result with too many tags is not cached");
            current_load::decline();
            Vec::new()
        })
    }
}

/// One call: the function, and its keyed arguments.
pub struct Call {
    function: &'static Function,
    path: &'static str,
    type_id: TypeId,
    /// The arguments are added here.
    pub key: Key,
}

/// An error that goes to all who waited for its load.
type Shared<E> = Mutex<Option<E>>;

impl Call {
    #[inline]
    fn write_key(&self, cache: &Cache, arguments: &[u8], key: &mut KeyBuf) {
        codec::write_key(self.path, key);
        key.field(&self.function.text.to_le_bytes());
        // It tells any two functions apart, but changes with the compiler and the dependencies.
        if !cache.engine().settings.is_versioned {
            key.hash_input(&self.type_id);
        }
        key.field(arguments);
    }

    /// The function's result. `known` gives the values of the arguments that its tags name, and
    /// `of_result` those of the result. A hit calls none of the closures.
    #[allow(clippy::too_many_arguments)]
    pub async fn run<O: 'static, T: Storable, E: Send + 'static, F, Fut>(
        mut self,
        cache: &Cache,
        is_same: IsSame<Result<T, u8>>,
        Returns { split, join, share, answer }: Returns<O, T, E>,
        convert: Option<impl FnOnce(LoadError) -> E>,
        from_answer: impl FnOnce(u8) -> E,
        known: impl Fn() -> Values,
        of_result: fn(&T, &mut Values),
        body: impl Fn() -> F,
    ) -> O
    where
        F: FnOnce() -> Fut + Clone + Send + 'static,
        Fut: Future<Output = O> + Send + 'static,
    {
        let function = self.function;
        let mut caller = Caller::new(function, share, convert);
        self.key.finish(cache);
        while let Some(arguments) = self.key.bytes() {
            let source = || {
                let (body, mut values) = (body(), known());
                let tagged = move |result: Result<T, E>| {
                    if let Ok(value) = &result {
                        of_result(value, &mut values);
                        is_hidden_error(value).then(current_load::decline);
                    }
                    current_load::tag(function.tags_of_load(&values));
                    result.map(Ok).or_else(|error| answer(error).map(Err)).map_err(shared)
                };
                let format = Format::with_answers(cache, &caller.policy, is_same);
                Source::of_one(format, move || body().map(split).map(tagged))
            };
            let key = |key: &mut KeyBuf| self.write_key(cache, arguments, key);
            let tags = || function.tags(&known()).unwrap_or_default();
            let error = match cache.value(key, &caller.policy, tags, source).await {
                Ok(result) => return join(result.map_err(from_answer)),
                Err(error) => error,
            };
            match Box::pin(caller.after(error)).await {
                Next::Fail(error) => return join(Err(error)),
                Next::AskAgain => {}
                Next::Run => break,
            }
        }
        Box::pin(body()()).await
    }

    /// The same for each of `ids`, with one call for those that are missing.
    #[allow(clippy::too_many_arguments)]
    pub async fn run_batch<O: 'static, K, T: Storable, E: Send + 'static, F, Fut>(
        mut self,
        cache: &Cache,
        is_same: IsSame<Option<T>>,
        Returns { split, join, share, .. }: Returns<O, HashMap<K, T>, E>,
        convert: Option<impl FnOnce(LoadError) -> E>,
        ids: &[K],
        known: Values,
        of_id: fn(&K, &mut Values),
        of_result: fn(&T, &mut Values),
        body: F,
    ) -> O
    where
        K: Keyed + Clone + Eq + Hash + Send + Sync + 'static,
        F: FnOnce(Vec<K>) -> Fut + Clone + Send + 'static,
        Fut: Future<Output = O> + Send + 'static,
    {
        let function = self.function;
        let mut caller = Caller::new(function, share, convert);
        let tags_of = move |id: &K, value: Option<&T>| {
            let mut values = known.clone();
            of_id(id, &mut values);
            value.inspect(|value| of_result(value, &mut values));
            function.tags_of_load(&values)
        };
        let loader = body.clone();
        let loader = move |ids| loader(ids).map(move |output| split(output).map_err(shared));
        self.key.finish(cache);
        let has_keys = ids.iter().all(|id| self.key.with(id).bytes().is_some());
        let key = |id: &K, key: &mut KeyBuf| {
            self.write_key(cache, self.key.with(id).bytes().unwrap_or_default(), key);
        };
        while self.key.bytes().is_some() && has_keys {
            let tags = || ids.iter().flat_map(|id| tags_of(id, None)).collect();
            let format = Format::serialized(cache, &caller.policy, is_same);
            let source = Source::of_many(format, loader.clone(), tags_of.clone());
            let error = match cache.values(ids.to_vec(), key, tags, &source).await {
                Ok(values) => return join(Ok(values)),
                Err(error) => error,
            };
            match Box::pin(caller.after(error)).await {
                Next::Fail(error) => return join(Err(error)),
                Next::AskAgain => {}
                Next::Run => break,
            }
        }
        Box::pin(body(ids.to_vec())).await
    }
}

fn shared<E>(error: E) -> Shared<E> {
    Mutex::new(Some(error))
}

/// Whether a generic function, whose type said nothing of failing, has returned an `Err`.
fn is_hidden_error<T: Serialize>(value: &T) -> bool {
    let (mut bytes, mut error) = (exact::Bytes::new(), exact::Bytes::new());
    type_name::<T>().starts_with("core::result::Result<")
        && exact::write(value, &mut bytes).and(exact::write(&Err::<(), ()>(()), &mut error)).is_ok()
        && bytes.starts_with(&error[..error.len() - 1])
}

/// What a caller does about loads that give it nothing.
struct Caller<E, C> {
    policy: Cow<'static, Policy>,
    share: fn(&mut Option<E>) -> Option<E>,
    convert: Option<C>,
    pause: Duration,
}

enum Next<E> {
    Fail(E),
    AskAgain,
    /// Run the function on the caller's own task.
    Run,
}

impl<E, C: FnOnce(LoadError) -> E> Caller<E, C> {
    #[inline]
    fn new(
        function: &'static Function,
        share: fn(&mut Option<E>) -> Option<E>,
        convert: Option<C>,
    ) -> Self {
        let policy = if convert.is_some() { &function.policy } else { &function.patient };
        Self { policy: Cow::Borrowed(policy), share, convert, pause: PAUSES[0] }
    }

    async fn after(&mut self, error: LoadError<Shared<E>>) -> Next<E> {
        let why = match error.own().map(|own| (self.share)(&mut own.lock())) {
            Ok(Some(own)) => return Next::Fail(own),
            Ok(None) => LoadError::Coalesced,
            Err(why) => why,
        };
        match (self.convert.take(), why) {
            (Some(convert), why) => return Next::Fail(convert(why)),
            // It is inside that very load, and has its permit.
            (None, LoadError::Cycle) => return Next::Run,
            // Without the cache, each caller would have met the panic itself.
            (None, LoadError::Panicked) => panic!("a memoized function panicked"),
            // It may be hung, or merely slower than that.
            (None, LoadError::Timeout) => {
                let longer = |it: &mut crate::policy::Spec| {
                    it.rules.patience = it.rules.patience.saturating_mul(2);
                };
                self.policy = Cow::Owned(self.policy.as_ref().clone().edit(longer));
            }
            (None, _) => {}
        }
        tokio::time::sleep(self.pause).await;
        self.pause = (2 * self.pause).min(PAUSES[1]);
        Next::AskAgain
    }
}
