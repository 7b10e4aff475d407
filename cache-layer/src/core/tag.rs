//! Tags, and the purges that name them.

use serde::{Deserialize, Serialize};

/// An entry with more tags is not stored: dropping one would let it escape a purge.
pub(crate) const MAX_TAGS: usize = 1024;

/// The same for its tags together with those that bubbled up, of which a long list has many.
pub(crate) const MAX_INHERITED_TAGS: usize = 65_536;

/// Those of an entry. Every response has two for its URL and one for its route.
pub(crate) type Tags = smallvec::SmallVec<[Tag; 3]>;

/// The hash of a tag's text. A collision can only purge too much, never too little.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct Tag(pub(crate) u64);

impl Tag {
    /// The tag that every entry has without listing it.
    pub(crate) const ALL: Self = Self(0);

    /// The tag of whatever is kept for the negative TTL: a 404, a 410, a `None` or an answer.
    pub(crate) const NOT_FOUND: Self = Self(1);

    /// It marks what was built without a value that failed to load, and bubbles up like any tag.
    pub(crate) const DEGRADED: Self = Self(u64::from_be_bytes(*b"degraded"));

    /// These mark a value: its loader chose its lifetime; it is known to survive its encoding; and it
    /// was set, not loaded. Nothing purges them.
    pub(crate) const OWN_TTL: Self = Self(2);
    pub(crate) const CHECKED: Self = Self(3);
    pub(crate) const SET: Self = Self(4);

    /// Whether it is about one entry alone, and so does not bubble up.
    pub(crate) fn is_mark(self) -> bool {
        (Self::NOT_FOUND..=Self::SET).contains(&self)
    }

    /// A tag that the application chose, to purge. An entry takes its tags from `entry_tags`.
    pub(crate) fn named(name: &str) -> Self {
        Self::derive("tag", &[name.as_bytes()])
    }

    /// The tag that a value has by its key.
    pub(crate) fn of_key(key: &str) -> Self {
        Self::derive("key", &[key.as_bytes()])
    }

    /// The same from the whole key, whose first field is empty. It is the same whoever the value is for.
    pub(crate) fn of_value(key: &[u8]) -> Self {
        let mut kind = super::KeyBuf::default();
        kind.field(b"key");
        Self::of_bytes(&[kind.bytes(), &super::Key::without_context(key)[2..]].concat())
    }

    /// What a CDN knows it by. It is short, since a header holds hundreds, and must never change.
    pub(crate) fn cdn_key(self) -> String {
        // Cut short like the others, it would be the key of `ALL`.
        let short = if self == Self::NOT_FOUND { 1 } else { self.0 >> 16 };
        format!("{short:012x}")
    }

    /// The tag that a verified entry has by its base key, so that it can be purged alone.
    pub(crate) fn of_entry(key: &[u8]) -> Self {
        Self::derive("entry", &[key])
    }

    fn of_bytes(bytes: &[u8]) -> Self {
        Self(u64::from_be_bytes(super::digest(bytes)).max(1))
    }

    /// A tag of the given kind. Kinds keep an application's text from naming, say, a URI's tag.
    pub(crate) fn derive(kind: &str, parts: &[&[u8]]) -> Self {
        let mut key = super::KeyBuf::default();
        key.field(kind.as_bytes());
        parts.iter().for_each(|part| key.field(part));
        Self::of_bytes(key.bytes())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum PurgeKind {
    /// Entries become unusable, even as a fallback.
    Hard,
    /// Entries become due: served while one refresh runs.
    Soft,
    /// A hard purge that also tells the filters of known ids that this id now exists.
    Added,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Purge {
    pub(crate) tag: Tag,
    pub(crate) kind: PurgeKind,
}

impl Purge {
    pub(crate) const fn hard(tag: Tag) -> Self {
        Self { tag, kind: PurgeKind::Hard }
    }

    pub(crate) const fn soft(tag: Tag) -> Self {
        Self { tag, kind: PurgeKind::Soft }
    }
}

/// What asked for a purge, as the stats count it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum PurgeSource {
    Application,
    #[cfg_attr(not(feature = "macros"), allow(dead_code))]
    Attribute,
    Write,
    Set,
    #[cfg_attr(not(feature = "admin"), allow(dead_code))]
    Admin,
    Fleet,
    #[cfg_attr(not(feature = "postgres"), allow(dead_code))]
    Database,
    Verification,
    Mode,
}

impl PurgeSource {
    /// In the order of the variants.
    pub(crate) const NAMES: &[&str] = &[
        "application",
        "attribute",
        "write",
        "set",
        "admin",
        "fleet",
        "database",
        "verification",
        "mode",
    ];
}
