//! Keys: a run of length-framed fields, so that no two lists of fields give the same bytes.

use std::borrow::Borrow;
use std::fmt::Display;
use std::hash::{Hash, Hasher};
use std::io::Write;
use std::sync::Arc;

use smallvec::SmallVec;

/// A longer field is replaced by its cryptographic hash, which bounds the size of a key.
const LONGEST_FIELD: usize = 1024;
const HASHED: u16 = u16::MAX;
const ABSENT: u16 = u16::MAX - 1;

/// How the name of a value begins if it is the cache's own, and outlives a new version.
pub(crate) const LASTING: &str = "cache-layer:";

/// The first `N` bytes, up to 32, of a cryptographic hash.
pub(crate) fn digest<const N: usize>(bytes: &[u8]) -> [u8; N] {
    let hash = blake3::hash(bytes);
    std::array::from_fn(|index| hash.as_bytes()[index])
}

/// Writes what `value` feeds a hasher, which unlike a hash cannot collide.
#[inline]
pub(crate) fn hash_input(value: &(impl Hash + ?Sized), out: &mut impl Write) {
    struct Recorder<W>(W);

    impl<W: Write> Hasher for Recorder<W> {
        #[inline]
        fn write(&mut self, bytes: &[u8]) {
            // Writing to memory cannot fail.
            let _ = self.0.write_all(bytes);
        }

        fn finish(&self) -> u64 {
            0
        }
    }

    value.hash(&mut Recorder(out));
}

/// What an entry is stored under: a base, then the fields that pick a variant, if any.
#[derive(Clone, Debug)]
pub(crate) struct Key {
    bytes: Arc<[u8]>,
    base: usize,
}

impl Key {
    #[inline]
    pub(crate) fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub(crate) fn base_bytes(&self) -> &[u8] {
        &self.bytes[..self.base]
    }

    /// Whether every version of the application shares it, as the key of a [`LASTING`] value.
    pub(crate) fn is_lasting(&self) -> bool {
        Self::names_lasting(&self.bytes)
    }

    pub(crate) fn names_lasting(bytes: &[u8]) -> bool {
        let mut fields = Self::fields(bytes).flatten();
        fields.next() == Some(&[])
            && fields.next().is_some_and(|name| name.starts_with(LASTING.as_bytes()))
    }

    /// The first field of a response's key is never empty.
    pub(crate) fn is_of_value(&self) -> bool {
        self.bytes.starts_with(&[0, 0])
    }

    pub(crate) fn is_variant(&self) -> bool {
        self.base < self.bytes.len()
    }

    pub(crate) fn base(&self) -> Self {
        if self.is_variant() {
            KeyBuf::from(self.base_bytes()).finish(self.base)
        } else {
            self.clone()
        }
    }

    /// A value's key without who it is for, which follows an absent field.
    pub(crate) fn without_context(bytes: &[u8]) -> &[u8] {
        let mut end = 0;
        while let Some(&frame) = bytes.get(end..).and_then(<[u8]>::first_chunk) {
            end += match u16::from_le_bytes(frame) {
                ABSENT => return &bytes[..end],
                HASHED => 2 + blake3::OUT_LEN,
                length => 2 + usize::from(length),
            };
        }
        bytes
    }

    /// What the application calls a value, and whether that is a memoized function, whose arguments
    /// follow. `None` for a response's key, whose first field is not empty.
    pub(crate) fn value_name(key: &[u8]) -> Option<(&str, bool)> {
        let mut fields = Self::fields(key);
        fields.next()?.filter(|rules| rules.is_empty())?;
        Some((str::from_utf8(fields.next()??).ok()?, fields.next().flatten().is_some()))
    }

    /// The fields of `bytes`, with `None` for one that is absent or was hashed.
    pub(crate) fn fields(mut bytes: &[u8]) -> impl Iterator<Item = Option<&[u8]>> {
        std::iter::from_fn(move || {
            let (frame, rest) = bytes.split_first_chunk()?;
            let (length, readable) = match u16::from_le_bytes(*frame) {
                ABSENT => (0, false),
                HASHED => (blake3::OUT_LEN, false),
                length => (length.into(), true),
            };
            let (field, rest) = rest.split_at_checked(length)?;
            bytes = rest;
            Some(readable.then_some(field))
        })
    }
}

impl Borrow<[u8]> for Key {
    fn borrow(&self) -> &[u8] {
        &self.bytes
    }
}

impl Hash for Key {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.bytes.hash(state);
    }
}

impl PartialEq for Key {
    fn eq(&self, other: &Self) -> bool {
        self.bytes == other.bytes
    }
}

impl Eq for Key {}

/// A key being written. Unless it is long it lives on the stack, so a lookup allocates nothing.
pub(crate) struct KeyBuf {
    short: [u8; 192],
    length: usize,
    /// The whole key, once it has outgrown `short`.
    long: Vec<u8>,
}

impl Default for KeyBuf {
    #[inline]
    fn default() -> Self {
        Self { short: [0; _], length: 0, long: Vec::new() }
    }
}

impl KeyBuf {
    #[inline(always)]
    pub(crate) fn field(&mut self, field: &[u8]) {
        if field.len() > LONGEST_FIELD {
            return self.hashed(field);
        }
        self.framed(field.len() as u16, field);
    }

    #[cold]
    fn hashed(&mut self, field: &[u8]) {
        self.framed(HASHED, blake3::hash(field).as_bytes());
    }

    pub(crate) fn optional(&mut self, field: Option<&[u8]>) {
        match field {
            Some(field) => self.field(field),
            None => self.framed(ABSENT, &[]),
        }
    }

    pub(crate) fn display(&mut self, field: impl Display) {
        let mut text = SmallVec::<[u8; 128]>::new();
        // Writing to memory cannot fail.
        let _ = write!(text, "{field}");
        self.field(&text);
    }

    #[inline]
    pub(crate) fn hash_input(&mut self, field: &impl Hash) {
        let mut bytes = SmallVec::<[u8; 64]>::new();
        hash_input(field, &mut bytes);
        self.field(&bytes);
    }

    #[inline(always)]
    fn framed(&mut self, frame: u16, bytes: &[u8]) {
        let end = self.length + 2 + bytes.len();
        match self.short.get_mut(self.length..end) {
            Some([low, high, room @ ..]) => {
                [*low, *high] = frame.to_le_bytes();
                room.copy_from_slice(bytes);
                self.length = end;
            }
            _ => self.outgrow(&[&frame.to_le_bytes(), bytes]),
        }
    }

    #[cold]
    fn outgrow(&mut self, pieces: &[&[u8]]) {
        if self.long.is_empty() {
            self.long.reserve(4 * self.short.len());
            self.long.extend_from_slice(&self.short[..self.length]);
        }
        pieces.iter().for_each(|piece| self.long.extend_from_slice(piece));
        self.length = self.long.len();
    }

    #[inline]
    pub(crate) fn bytes(&self) -> &[u8] {
        self.short.get(..self.length).unwrap_or(&self.long)
    }

    /// The owned key, whose first `base` bytes are its base.
    pub(crate) fn finish(&self, base: usize) -> Key {
        Key { bytes: self.bytes().into(), base: base.min(self.length) }
    }
}

impl From<&[u8]> for KeyBuf {
    fn from(bytes: &[u8]) -> Self {
        let mut key = Self::default();
        match key.short.get_mut(..bytes.len()) {
            Some(room) => room.copy_from_slice(bytes),
            None => key.long = bytes.into(),
        }
        key.length = bytes.len();
        key
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn key(fields: &[Option<&[u8]>]) -> Vec<u8> {
        let mut key = KeyBuf::default();
        fields.iter().for_each(|field| key.optional(*field));
        key.bytes().to_vec()
    }

    #[test]
    fn different_fields_never_run_together() {
        assert_ne!(key(&[Some(b"ab"), Some(b"c")]), key(&[Some(b"a"), Some(b"bc")]));
        assert_ne!(key(&[Some(b"")]), key(&[None]));
        assert_ne!(key(&[None]), key(&[]));
    }

    #[test]
    fn a_long_field_is_hashed_and_stays_distinct() {
        let (a, b) = (key(&[Some(&[1; 70_000])]), key(&[Some(&[1; 70_001])]));
        assert_eq!(a.len(), 34);
        assert_ne!(a, b);
    }

    #[test]
    fn a_key_is_the_same_on_the_stack_and_off_it() {
        for length in 180..200 {
            let field = vec![7; length];
            let whole = key(&[Some(&field), None, Some(b"ab")]);
            assert_eq!(Vec::from_iter(Key::fields(&whole)), [Some(&*field), None, Some(b"ab")]);
            let mut resumed = KeyBuf::from(&whole[..length + 4]);
            resumed.field(b"ab");
            assert_eq!(resumed.bytes(), whole);
        }
    }

    #[test]
    fn fields_read_back() {
        let bytes = key(&[Some(b"a"), None, Some(&[0; 1025]), Some(&[7; 1024])]);
        let fields: Vec<_> = Key::fields(&bytes).collect();
        assert_eq!(fields, [Some(&b"a"[..]), None, None, Some(&[7; 1024][..])]);
    }
}
