//! A policy's mode, and how its answers are compared with the origin's.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use serde::de::{DeserializeSeed, Deserializer, Error, MapAccess, SeqAccess, Visitor};
use xxhash_rust::xxh3::{Xxh3Default, xxh3_64};

use super::Policy;
use super::settings::{self, Value};
use crate::core::{KeyBuf, Mode};

#[derive(Clone, Default)]
pub(crate) struct Comparison {
    ignored: Vec<Box<str>>,
    #[allow(clippy::type_complexity)]
    by: Option<Arc<dyn Fn(&[u8]) -> u64 + Send + Sync>>,
}

impl Comparison {
    /// Whether a body is compared byte for byte, so that it can be hashed as it flows.
    pub(crate) fn is_exact(&self) -> bool {
        self.ignored.is_empty() && self.by.is_none()
    }

    /// Makes a key that of shadow mode. Hashes that were made in different ways do not meet there.
    pub(crate) fn write_shadow(&self, key: &mut KeyBuf) {
        key.field(b":shadow");
        key.field(&[self.by.is_some().into()]);
        key.field(self.ignored.join("\0").as_bytes());
    }

    pub(crate) fn hash_body(&self, body: &[u8]) -> u64 {
        if let Some(by) = &self.by {
            return by(body);
        }
        let as_json = || {
            let mut json = serde_json::Deserializer::from_slice(body);
            let hash = Document { ignored: &self.ignored, is_ordered: true }.deserialize(&mut json);
            hash.ok().filter(|_| json.end().is_ok())
        };
        (!self.ignored.is_empty()).then(as_json).flatten().unwrap_or_else(|| xxh3_64(body))
    }

    /// The order of a sequence does not count, since MessagePack writes a `HashSet` as one.
    pub(crate) fn hash_value(&self, encoded: &[u8]) -> u64 {
        let mut rest = encoded;
        let document = Document { ignored: &self.ignored, is_ordered: false };
        let hash = document.deserialize(&mut rmp_serde::Deserializer::new(&mut rest));
        hash.ok().filter(|_| rest.is_empty()).unwrap_or_else(|| xxh3_64(encoded))
    }
}

/// # Modes and verification
impl Policy {
    /// The route's mode until it is [switched](crate::Cache::set_route_mode). The default is
    /// [`Mode::On`]. It never does more than the cache's own mode allows.
    pub fn mode(self, mode: Mode) -> Self {
        self.edit(|spec| spec.rules.mode = mode)
    }

    /// Loads this share of the route's hits again and compares, in place of the
    /// [cache's share](crate::CacheBuilder::verify).
    ///
    /// # Panics
    ///
    /// Unless it is from 0 to 1.
    #[track_caller]
    pub fn verify(self, share: f64) -> Self {
        settings::expect("verify", Value::Number(share));
        self.edit(|spec| spec.rules.verify = Some(share as f32))
    }

    /// Leaves fields with this name out of comparisons, at any depth of a JSON body or a value. The
    /// order of a JSON object's members then does not count either.
    ///
    /// A compression layer inside the cache hides the JSON, so use [`compare_by`](Self::compare_by).
    pub fn compare_ignoring(self, field: &str) -> Self {
        self.edit(|spec| spec.comparison.ignored.push(field.into()))
    }

    /// Compares what `essence` makes of each response body, in place of the body. Only its hash is kept.
    ///
    /// ```
    /// # use {cache_layer::Policy, std::time::Duration};
    /// let policy = Policy::ttl(Duration::from_secs(30)).verify(0.01).compare_by(|body| {
    ///     let page = String::from_utf8_lossy(body);
    ///     page.split("<!-- rendered at").next().map(str::to_owned)
    /// });
    /// ```
    pub fn compare_by<T: Hash>(self, essence: impl Fn(&[u8]) -> T + Send + Sync + 'static) -> Self {
        self.edit(|spec| spec.comparison.by = Some(Arc::new(move |body| hash(essence(body)))))
    }
}

/// The same on every node.
pub(crate) fn hash(content: impl Hash) -> u64 {
    let mut hasher = Xxh3Default::new();
    content.hash(&mut hasher);
    hasher.finish()
}

/// Hashes a document as it is parsed.
#[derive(Clone, Copy)]
struct Document<'a> {
    ignored: &'a [Box<str>],
    is_ordered: bool,
}

impl<'de> DeserializeSeed<'de> for Document<'_> {
    type Value = u64;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<u64, D::Error> {
        deserializer.deserialize_any(self)
    }
}

macro_rules! scalars {
    ($($method:ident: $type:ty,)*) => {$(
        fn $method<E: Error>(self, value: $type) -> Result<u64, E> {
            Ok(hash((stringify!($method), value)))
        }
    )*};
}

impl<'de> Visitor<'de> for Document<'_> {
    type Value = u64;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any value")
    }

    scalars! { visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_str: &str, visit_bytes: &[u8], }

    fn visit_unit<E: Error>(self) -> Result<u64, E> {
        Ok(0)
    }

    fn visit_f64<E: Error>(self, value: f64) -> Result<u64, E> {
        Ok(hash(("float", value.to_bits())))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<u64, A::Error> {
        let (mut sum, mut place) = (0_u64, 0_u64);
        while let Some(item) = items.next_element_seed(self)? {
            place += u64::from(self.is_ordered);
            sum = sum.wrapping_add(hash((place, item)));
        }
        Ok(hash(("sequence", sum)))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<u64, A::Error> {
        let mut sum = 0_u64;
        while let Some((key, value)) = entries.next_entry_seed(self, self)? {
            let is_it = |name: &str| self.visit_str::<A::Error>(name).is_ok_and(|it| it == key);
            if !self.ignored.iter().any(|name| is_it(name)) {
                sum = sum.wrapping_add(hash((key, value)));
            }
        }
        Ok(hash(("map", sum)))
    }
}
