//! A policy's mode, and how its answers are compared with the origin's.

use std::cell::RefCell;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use serde::de::{DeserializeSeed, Deserializer, Error, MapAccess, SeqAccess, Visitor};
use xxhash_rust::xxh3::{Xxh3Default, xxh3_64};

use super::settings::{self, Value};
use super::{Policy, Spec};
use crate::core::{KeyBuf, Mode};
use crate::modes::{Field, is_word, masked};

/// The fields of a document that a difference can be traced to.
const MOST_FIELDS: usize = 64;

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

    pub(crate) fn hash_body(&self, body: &[u8]) -> (u64, Vec<Field>) {
        if let Some(by) = &self.by {
            return (by(body), Vec::new());
        }
        let (mut json, outline) = (serde_json::Deserializer::from_slice(body), RefCell::default());
        let document = Document { ignored: &self.ignored, is_ordered: true, outline: &outline };
        match document.deserialize(&mut json).ok().filter(|_| json.end().is_ok()) {
            Some(_) if self.ignored.is_empty() => (xxh3_64(body), outline.take().fields),
            Some(hash) => (hash, outline.take().fields),
            None => (xxh3_64(body), Vec::new()),
        }
    }

    /// The order of a sequence does not count, since MessagePack writes a `HashSet` as one.
    pub(crate) fn hash_value(&self, encoded: &[u8]) -> (u64, Vec<Field>) {
        let (mut rest, outline) = (encoded, RefCell::default());
        let document = Document { ignored: &self.ignored, is_ordered: false, outline: &outline };
        let hash = document.deserialize(&mut rmp_serde::Deserializer::new(&mut rest));
        let hash = hash.ok().filter(|_| rest.is_empty()).unwrap_or_else(|| xxh3_64(encoded));
        (hash, outline.take().fields)
    }
}

impl Spec {
    /// An entry's tags as a report may show them, or the policy's if none is known. Not even a number is
    /// shown of a `personal` entry.
    pub(crate) fn show_tags(&self, tags: &[Box<str>], is_personal: bool) -> Vec<Box<str>> {
        let templates = || self.tag_templates();
        if tags.is_empty() {
            let templates = templates().map(|template| template.text().into());
            return self.tags.iter().cloned().chain(templates).collect();
        }
        let mut shown = Vec::new();
        for tag in tags {
            let safe = if is_personal { "…".into() } else { masked(tag) };
            let text: Box<str> = match templates().find(|template| template.fits(tag)) {
                _ if safe == **tag || self.tags.contains(tag) => tag.clone(),
                Some(template) => template.text().into(),
                None => safe.into(),
            };
            if !shown.contains(&text) {
                shown.push(text);
            }
        }
        shown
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
    outline: &'a RefCell<Outline>,
}

/// A hash for each place in a document. The items of a sequence share one place.
#[derive(Default)]
struct Outline {
    fields: Vec<Field>,
    /// The place that is being read, such as `.items[].price`.
    path: String,
    /// The latest text, if it could be the name of a field.
    word: String,
}

impl Outline {
    /// Returns the path's length before.
    fn enter(&mut self, step: Option<&str>) -> usize {
        let before = self.path.len();
        match step {
            Some(step) => self.path.push_str(step),
            None => self.path.extend([".", if self.word.is_empty() { "*" } else { &self.word }]),
        }
        before
    }

    fn add(&mut self, hash: u64) {
        let name = self.path.trim_start_matches('.');
        let (id, has_room) = (Field::id(name), self.fields.len() < MOST_FIELDS);
        match self.fields.iter_mut().find(|field| field.id == id) {
            Some(field) => field.hash = field.hash.wrapping_add(hash as u32),
            None if has_room => self.fields.push(Field::new(name, hash)),
            None => {}
        }
    }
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

    scalars! { visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_bytes: &[u8], }

    fn visit_str<E: Error>(self, text: &str) -> Result<u64, E> {
        if is_word(text) {
            text.clone_into(&mut self.outline.borrow_mut().word);
        }
        Ok(hash(("text", text)))
    }

    fn visit_unit<E: Error>(self) -> Result<u64, E> {
        Ok(0)
    }

    fn visit_f64<E: Error>(self, value: f64) -> Result<u64, E> {
        Ok(hash(("float", value.to_bits())))
    }

    fn visit_newtype_struct<D: Deserializer<'de>>(self, inner: D) -> Result<u64, D::Error> {
        inner.deserialize_any(self)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<u64, A::Error> {
        let (mut sum, mut place) = (0_u64, 0_u64);
        let outside = self.outline.borrow_mut().enter(Some("[]"));
        while let Some(item) = items.next_element_seed(self)? {
            place += u64::from(self.is_ordered);
            sum = sum.wrapping_add(hash((place, item)));
        }
        self.outline.borrow_mut().path.truncate(outside);
        Ok(hash(("sequence", sum)))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<u64, A::Error> {
        let mut sum = 0_u64;
        loop {
            self.outline.borrow_mut().word.clear();
            let Some(key) = entries.next_key_seed(self)? else { return Ok(hash(("map", sum))) };
            if self.ignored.iter().any(|name| hash(("text", &**name)) == key) {
                entries.next_value::<serde::de::IgnoredAny>()?;
                continue;
            }
            let outside = self.outline.borrow_mut().enter(None);
            let member = hash((key, entries.next_value_seed(self)?));
            sum = sum.wrapping_add(member);
            let mut outline = self.outline.borrow_mut();
            outline.add(member);
            outline.path.truncate(outside);
        }
    }
}
