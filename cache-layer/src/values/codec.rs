//! An application's value as an entry: kept as it is in memory, and as MessagePack elsewhere.

use std::any::{Any, type_name};
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::exact::{self, Shown};
use super::terms;
use crate::backend::Decode;
use crate::cache::Seen;
use crate::core::{
    Content, Entry, Failure, Families, Key, KeyBuf, Lifetimes, MAX_TAGS, Millis, Tag, Value,
};
use crate::engine::NewEntry;
use crate::policy::Comparison;
use crate::{Cache, Policy};

/// MessagePack's `nil`.
const NIL: u8 = 0xc0;

/// The one byte that MessagePack never uses. The number of an error that is an answer follows it.
const ANSWER: u8 = 0xc1;

/// The code that tells other nodes that a loader returned an error.
const LOADER_FAILED: u16 = 500;

type Encoded = Result<Vec<u8>, rmp_serde::encode::Error>;

/// Whether a value is the same as what its encoding reads back as.
pub(super) type IsSame<T> = fn(&T, &T) -> bool;

type Weigher<T> = Arc<dyn Fn(&T) -> usize + Send + Sync>;

pub(crate) trait Shareable: Clone + Send + Sync + 'static {}

impl<T: Clone + Send + Sync + 'static> Shareable for T {}

/// A value that can go to other nodes.
#[cfg_attr(not(feature = "macros"), allow(unreachable_pub))]
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be cached",
    label = "derive `Clone`, `PartialEq`, `Serialize` and `Deserialize` for it and for what it holds"
)]
pub trait Storable: Clone + Serialize + DeserializeOwned + Send + Sync + 'static {}

#[diagnostic::do_not_recommend]
impl<T: Clone + Serialize + DeserializeOwned + Send + Sync + 'static> Storable for T {}

pub(crate) struct Typed<T> {
    pub(crate) value: T,
    /// Those of the policy that it has been held to.
    pub(super) terms: u64,
    heap: usize,
    encode: fn(&T) -> Encoded,
}

impl<T: Shareable> Value for Typed<T> {
    fn weight(&self) -> usize {
        // No budget is larger, and sums of weights must not overflow.
        size_of::<Self>() + self.heap.min(usize::MAX >> 8)
    }

    fn encode(&self, out: &mut Vec<u8>) {
        out.extend((self.encode)(&self.value).unwrap_or_default());
    }

    fn type_name(&self) -> &'static str {
        type_name::<T>()
    }
}

/// Stands for stored bytes that are not of the type that was asked for.
struct Unreadable;

impl Value for Unreadable {
    fn weight(&self) -> usize {
        0
    }

    fn encode(&self, _: &mut Vec<u8>) {}
}

/// How the values of one type are kept, and under which policy.
#[derive(Clone)]
pub(super) struct Format<T> {
    pub(super) policy: Policy,
    encode: fn(&T) -> Encoded,
    pub(super) decode: Decode,
    read_back: fn(&[u8]) -> Option<T>,
    /// `None` if no value leaves this node.
    is_same: Option<IsSame<T>>,
    shown: fn(&T) -> Shown,
    weigher: Option<Weigher<T>>,
    seen: Arc<Seen>,
    pub(super) families: Arc<Families>,
}

impl<T: Storable> Format<T> {
    pub(super) fn serialized(cache: &Cache, policy: &Policy, is_same: IsSame<T>) -> Self {
        Self {
            encode,
            decode: |bytes| typed(decode::<T>(bytes), bytes, encode),
            read_back,
            is_same: cache.engine().fleet.is_some().then_some(is_same),
            shown: exact::shown,
            ..Self::local(cache, policy, None)
        }
    }
}

#[cfg(feature = "macros")]
impl<T: Storable> Format<Result<T, u8>> {
    /// A value, or the number of an error that is an answer.
    pub(super) fn with_answers(
        cache: &Cache,
        policy: &Policy,
        is_same: IsSame<Result<T, u8>>,
    ) -> Self {
        fn write<T: Serialize>(result: &Result<T, u8>) -> Encoded {
            result.as_ref().map_or_else(|&number| Ok(vec![ANSWER, number]), encode)
        }
        fn read<T>(bytes: &[u8], value: fn(&[u8]) -> Option<T>) -> Option<Result<T, u8>> {
            if let [ANSWER, number] = *bytes { Some(Err(number)) } else { value(bytes).map(Ok) }
        }
        Self {
            encode: write,
            decode: |bytes| typed(read(bytes, decode::<T>), bytes, write),
            read_back: |bytes| read(bytes, read_back),
            ..Self::serialized(cache, policy, is_same)
        }
    }
}

impl<T: Shareable> Format<T> {
    /// For values that never leave the process.
    pub(super) fn local(cache: &Cache, policy: &Policy, weigher: Option<Weigher<T>>) -> Self {
        Self {
            policy: policy.clone(),
            encode: no_bytes,
            decode: |_| None,
            read_back: |_| None,
            is_same: None,
            shown: |_| Shown::Unknown,
            weigher,
            seen: cache.seen().clone(),
            families: cache.families().clone(),
        }
    }

    /// `ttl` is the lifetime that the loader chose, if it did.
    pub(super) fn new_entry(&self, value: T, own_tag: Tag, ttl: Option<Millis>) -> NewEntry {
        let (spec, encoded) = (self.policy.spec(), (self.encode)(&value));
        let mut tags = self.families.entry_tags(terms::tag_names(spec));
        tags.push(own_tag);
        let life = match encoded.as_deref() {
            Ok(_) if tags.len() > MAX_TAGS => {
                tracing::warn!("a value with more than {MAX_TAGS} tags is not cached");
                tags = vec![own_tag];
                Lifetimes::default()
            }
            Ok(_) if terms::needs_request(spec) => Lifetimes::default(),
            Ok(bytes) => {
                let is_not_found = matches!(bytes, [NIL, 0] | [ANSWER, _]);
                tags.extend(ttl.map(|_| Tag::OWN_TTL).or(is_not_found.then_some(Tag::NOT_FOUND)));
                spec.allowed_life(ttl, is_not_found)
            }
            Err(error) => {
                let name = type_name::<T>();
                tracing::warn!(%error, "a value of type {name} cannot be serialized, so it is not cached");
                Lifetimes::default()
            }
        };
        let (encoded, mut encode) = (encoded.unwrap_or_default(), self.encode);
        let survives = |is_same: IsSame<T>| {
            (self.read_back)(&encoded).is_some_and(|again| is_same(&value, &again))
        };
        match self.is_same.map(survives) {
            Some(true) => tags.push(Tag::CHECKED),
            Some(false) => {
                self.warn(
                    "a value may not come back from its encoding unchanged, so each node loads it for \
                     itself: look for a field that serde skips, `Some(None)`, a NaN, or no `PartialEq`",
                );
                encode = no_bytes;
            }
            None => {}
        }
        let heap = self.weigher.as_ref().map_or(heap_of(&encoded), |weigher| weigher(&value));
        let value = Box::new(Typed { value, terms: spec.terms, heap, encode });
        NewEntry { value, life, tags, variant: None }
    }

    /// Holds a value from another node or an earlier run to the policy. Returns false if it is of no use.
    pub(super) fn conform(&self, entry: &mut Entry, key: &Key) -> bool {
        let spec = self.policy.spec();
        let life = terms::life_under(entry, spec);
        let Content::Value(value) = &mut entry.content else { return true };
        let Some(typed) = (&mut **value as &mut dyn Any).downcast_mut::<Typed<T>>() else {
            self.warn(
                "a stored value is not of the type that was asked for, so it is a miss: the type has \
                 changed, or its key is also used for another",
            );
            return false;
        };
        // Format 1 also has values that nobody compared with their encoding.
        let is_whole = key.is_lasting()
            || entry.tags.contains(&Tag::CHECKED)
            || (self.shown)(&typed.value) != Shown::Unknown;
        typed.terms = spec.terms;
        life.filter(|_| is_whole).map(|life| entry.life = life).is_some()
    }

    /// Whether the entry is a `T` that the purges of the policy's tags would reach.
    pub(super) fn accepts(&self, entry: &Entry) -> bool {
        let (spec, typed) = (self.policy.spec(), entry.value::<Typed<T>>());
        typed.is_some_and(|typed| typed.terms == spec.terms || terms::has_tags(entry, spec))
    }

    fn warn(&self, fault: &str) {
        if self.seen.insert((type_name::<T>(), fault)) {
            tracing::warn!(r#type = type_name::<T>(), "{fault}");
        }
    }
}

/// No bytes decode as nothing, and so are a miss.
fn no_bytes<T>(_: &T) -> Encoded {
    Ok(Vec::new())
}

/// A value's heap cannot be measured, so its encoding stands in, doubled for pointers and slack.
fn heap_of(encoded: &[u8]) -> usize {
    2 * encoded.len()
}

fn typed<T: Shareable>(
    value: Option<T>,
    bytes: &[u8],
    encode: fn(&T) -> Encoded,
) -> Option<Box<dyn Value>> {
    match value {
        Some(value) => Some(Box::new(Typed { value, terms: 0, heap: heap_of(bytes), encode })),
        None => (!bytes.is_empty()).then(|| Box::new(Unreadable) as _),
    }
}

/// MessagePack writes `None`, `()`, `Some(())` and `Some(None)` alike. So `nil` is followed by the
/// value in postcard, which tells them apart, and writes `None` as a zero.
fn encode<T: Serialize>(value: &T) -> Encoded {
    let mut bytes = rmp_serde::to_vec_named(value)?;
    if bytes == [NIL] {
        bytes.extend(postcard::to_allocvec(value).unwrap_or_default());
    }
    Ok(bytes)
}

fn read_back<T: Storable>(bytes: &[u8]) -> Option<T> {
    match bytes {
        [NIL, rest @ ..] if let Ok(value) = postcard::from_bytes(rest) => Some(value),
        _ => rmp_serde::from_slice(bytes).ok(),
    }
}

/// serde forgives fields that have come or gone. Encoding the value again shows whether any did.
fn decode<T: Storable>(bytes: &[u8]) -> Option<T> {
    // A `HashMap` or a `HashSet` is written in another order each time.
    let unordered = |bytes: &[u8]| Comparison::default().hash_value(bytes).0;
    let is_same = |again: Vec<u8>| {
        again == bytes || (again.len() == bytes.len() && unordered(&again) == unordered(bytes))
    };
    read_back(bytes).filter(|it| encode(it).is_ok_and(is_same))
}

#[inline(always)]
pub(super) fn write_key(name: &str, key: &mut KeyBuf) {
    key.field(&[]);
    key.field(name.as_bytes());
}

pub(super) fn failure(error: impl Any + Send + Sync) -> Failure {
    Failure::Origin { code: LOADER_FAILED, detail: Some(Arc::new(error)) }
}
