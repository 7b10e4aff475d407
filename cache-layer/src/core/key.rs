//! Keys: a run of length-framed fields, so that no two lists of fields give the same bytes.

use std::fmt::Display;
use std::hash::{Hash, Hasher};
use std::io::Write;
use std::sync::Arc;

use smallvec::SmallVec;

/// A longer field is replaced by its cryptographic hash, which bounds the size of a key.
pub(crate) const LONGEST_FIELD: usize = 1024;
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

/// Writes one field: what a request has for a name that its response varies by.
pub(crate) trait WriteVaried: Fn(&mut KeyBuf, &str) {}

impl<F: Fn(&mut KeyBuf, &str)> WriteVaried for F {}

/// The bytes of a [`Key`] or a [`KeyBuf`].
pub(crate) struct KeyRef<'a> {
    pub(crate) whole: &'a [u8],
    pub(crate) base: &'a [u8],
}

impl<'a> From<&'a Key> for KeyRef<'a> {
    fn from(key: &'a Key) -> Self {
        Self { whole: key.bytes(), base: key.base_bytes() }
    }
}

impl<'a> From<&'a KeyBuf> for KeyRef<'a> {
    #[inline]
    fn from(key: &'a KeyBuf) -> Self {
        Self { whole: key.bytes(), base: key.base_bytes() }
    }
}

/// What an entry is stored under: a base, and for a variant, a name and a value for each thing that it
/// varies by.
///
/// The length of the base follows the fields, which keeps every entry eight bytes smaller.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Key(Arc<[u8]>);

impl Key {
    fn new(bytes: &[u8], base: usize) -> Self {
        let mut own = Arc::from_iter(std::iter::repeat_n(0, bytes.len() + 4));
        if let Some((fields, length)) =
            Arc::get_mut(&mut own).and_then(<[u8]>::split_last_chunk_mut)
        {
            fields.copy_from_slice(bytes);
            *length = (base as u32).to_ne_bytes();
        }
        Self(own)
    }

    /// The fields, and the length of the base.
    #[inline]
    fn parts(&self) -> (&[u8], usize) {
        let parts = self.0.split_last_chunk();
        parts.map_or((&[], 0), |(bytes, base)| (bytes, u32::from_ne_bytes(*base) as usize))
    }

    #[inline]
    pub(crate) fn bytes(&self) -> &[u8] {
        self.parts().0
    }

    #[inline]
    pub(crate) fn base_bytes(&self) -> &[u8] {
        let (bytes, base) = self.parts();
        &bytes[..base]
    }

    /// Whether every version of the application shares it, as the key of a [`LASTING`] value.
    pub(crate) fn is_lasting(&self) -> bool {
        Self::names_lasting(self.bytes())
    }

    pub(crate) fn names_lasting(bytes: &[u8]) -> bool {
        let mut fields = Self::fields(bytes).flatten();
        fields.next() == Some(&[])
            && fields.next().is_some_and(|name| name.starts_with(LASTING.as_bytes()))
    }

    /// The first field of a response's key is never empty.
    pub(crate) fn is_of_value(&self) -> bool {
        self.bytes().starts_with(&[0, 0])
    }

    #[inline]
    pub(crate) fn is_variant(&self) -> bool {
        let (bytes, base) = self.parts();
        base < bytes.len()
    }

    pub(crate) fn vary_names(&self) -> impl Iterator<Item = &str> {
        let (bytes, base) = self.parts();
        let names = Self::fields(&bytes[base..]).step_by(2);
        names.filter_map(|name| str::from_utf8(name?).ok())
    }

    pub(crate) fn base(&self) -> Self {
        let base = self.base_bytes();
        if self.is_variant() { Self::new(base, base.len()) } else { self.clone() }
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

/// A key being written. Unless it is long it lives on the stack, so a lookup allocates nothing.
pub(crate) struct KeyBuf {
    short: [u8; 192],
    length: usize,
    /// Where its variant begins, if it has one.
    base: usize,
    /// The whole key, once it has outgrown `short`.
    long: Vec<u8>,
}

impl Default for KeyBuf {
    #[inline]
    fn default() -> Self {
        Self { short: [0; _], length: 0, base: usize::MAX, long: Vec::new() }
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

    #[inline]
    pub(crate) fn base_bytes(&self) -> &[u8] {
        &self.bytes()[..self.base.min(self.length)]
    }

    #[inline]
    pub(crate) fn cut_to_base(&mut self) {
        if self.base < self.length {
            *self = Self::from(self.base_bytes());
        }
    }

    /// Makes a base into the key of one variant, and returns that.
    #[inline(never)]
    pub(crate) fn vary<'a>(
        &mut self,
        names: impl Iterator<Item = &'a str>,
        write: &impl WriteVaried,
    ) -> &[u8] {
        self.base = self.length;
        for name in names {
            self.field(name.as_bytes());
            write(self, name);
        }
        self.bytes()
    }

    pub(crate) fn finish(&self) -> Key {
        Key::new(self.bytes(), self.base.min(self.length))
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
