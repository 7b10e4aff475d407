//! What is kept of an answer to compare it, and what may be said of it.

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use crate::core::Value;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Fingerprint {
    pub(crate) content: u64,
    /// Two answers in different encodings cannot be compared.
    pub(crate) encoding: u64,
    /// Only to say where a difference lies. A field comes before those that contain it.
    pub(crate) fields: Vec<Field>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Field {
    pub(crate) id: u32,
    pub(crate) hash: u32,
    /// Such as `items[].price`. A trace does not keep it.
    #[serde(skip)]
    name: Box<str>,
}

impl Field {
    pub(crate) fn new(name: &str, hash: u64) -> Self {
        Self { id: Self::id(name), hash: hash as u32, name: name.into() }
    }

    pub(crate) fn id(name: &str) -> u32 {
        xxh3_64(name.as_bytes()) as u32
    }
}

impl PartialEq for Fingerprint {
    fn eq(&self, other: &Self) -> bool {
        (self.content, self.encoding) == (other.content, other.encoding)
    }
}

impl Fingerprint {
    /// A name that only one of the two has may be data, so the field around it is given instead.
    pub(super) fn first_difference(&self, stored: &Self) -> Option<Box<str>> {
        let differs =
            |new: &&Field| stored.fields.iter().any(|old| old.id == new.id && old.hash != new.hash);
        self.fields.iter().find(differs).map(|field| field.name.clone())
    }
}

/// What shadow mode stores in place of an answer.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Trace {
    /// `None` for a value that cannot be compared.
    pub(crate) fingerprint: Option<Fingerprint>,
    /// The answer's.
    pub(crate) weight: u32,
}

impl Trace {
    pub(super) fn without_names(mut self) -> Self {
        let fields = self.fingerprint.iter_mut().flat_map(|it| &mut it.fields);
        fields.for_each(|field| field.name = Box::default());
        self
    }
}

impl Value for Trace {
    fn weight(&self) -> usize {
        self.weight as usize
    }

    fn encode(&self, out: &mut Vec<u8>) {
        out.extend(postcard::to_allocvec(self).unwrap_or_default());
    }
}

/// Whether a programmer may have written it, which a token or an e-mail address rules out.
pub(crate) fn is_word(text: &str) -> bool {
    (1..=30).contains(&text.len())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte))
        && !text.starts_with(|c: char| c.is_ascii_digit())
        && text.bytes().filter(u8::is_ascii_digit).count() <= 2
        && text.bytes().filter(u8::is_ascii_uppercase).count() <= 4
}

/// A key or a tag with only its first word and its short numbers, as `price:7` or `session:…`.
pub(crate) fn masked(text: &str) -> String {
    let parts = text.split(':').take(8).enumerate().map(|(index, part)| {
        let is_number = part.len() <= 8 && part.bytes().all(|byte| byte.is_ascii_digit());
        if is_number || (index == 0 && is_word(part)) { part } else { "…" }
    });
    Vec::from_iter(parts).join(":")
}
