//! A value's exact encoding, for keys. Unlike MessagePack it tells `Some(None)` from `None`, and it
//! writes equal hash sets and hash maps alike. Nothing reads it back.

use std::alloc::Layout;
use std::any::type_name;
use std::fmt;

use serde::ser::{self, Serialize, Serializer};
use smallvec::SmallVec;

pub(crate) type Bytes = SmallVec<[u8; 96]>;

/// The whole encoding of `None`.
pub(crate) const NONE: &[u8] = b"N";

type Result<T = ()> = std::result::Result<T, serde::de::value::Error>;

/// Appends the value, and says how much of it that shows.
#[inline]
pub(super) fn write<T: Serialize + ?Sized>(value: &T, out: &mut Bytes) -> Result<Shown> {
    let mut exact = Exact::new(out);
    exact.value(value).map(|()| exact.shown)
}

/// How much of a value its serialized form shows, as far as the sizes of its types can tell.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Shown {
    /// The fields of each struct fill it, so none is skipped.
    All,
    /// They fill it but for what looks like padding.
    AllButPadding,
    /// Something is left out, or a size is not known.
    Unknown,
}

pub(super) fn shown<T: Serialize + ?Sized>(value: &T) -> Shown {
    write(value, &mut Bytes::new()).unwrap_or(Shown::Unknown)
}

/// Each value begins with a letter for its kind, and one with members ends with a full stop.
struct Exact<'a> {
    out: &'a mut Bytes,
    /// The type that is being written.
    current: (&'static str, Layout),
    shown: Shown,
}

impl<'a> Exact<'a> {
    fn new(out: &'a mut Bytes) -> Self {
        Self { out, current: ("", Layout::new::<()>()), shown: Shown::All }
    }

    fn value<T: Serialize + ?Sized>(&mut self, value: &T) -> Result {
        self.current = (type_name::<T>(), Layout::for_value(value));
        value.serialize(self)
    }

    fn put(&mut self, kind: u8, bytes: &[u8]) -> Result {
        self.out.push(kind);
        self.out.extend_from_slice(bytes);
        Ok(())
    }

    fn sized(&mut self, kind: u8, bytes: &[u8]) -> Result {
        self.put(kind, &(bytes.len() as u64).to_le_bytes())?;
        self.out.extend_from_slice(bytes);
        Ok(())
    }

    /// `Some(None)` and `Some(())` are `None` in MessagePack.
    fn option(&mut self, kind: u8) -> Result {
        let inside = self.current.0.split_once("Option<").map_or("", |it| it.1);
        if inside.starts_with("core::option::") || inside.starts_with("()") {
            self.shown = Shown::Unknown;
        }
        self.put(kind, &[])
    }

    fn members<'b>(&'b mut self, kind: u8, whole: Option<Layout>) -> Result<Members<'a, 'b>> {
        self.out.push(kind);
        Ok(Members { exact: self, whole, seen: 0 })
    }

    /// Begins a struct, whose size is not known behind a pointer.
    fn fields<'b>(&'b mut self, kind: u8) -> Result<Members<'a, 'b>> {
        let (name, layout) = self.current;
        if name.starts_with('&') || name.starts_with("alloc::") {
            self.shown = Shown::Unknown;
        }
        self.members(kind, Some(layout))
    }

    /// Writes the items of a collection, in the order of their bytes if its own order is chance.
    fn collection<I: IntoIterator<Item: Serialize>>(&mut self, items: I) -> Result {
        let name = type_name::<I>().split('<').next().unwrap_or_default();
        let is_unordered = name.ends_with("HashSet") || name.ends_with("HashMap");
        self.out.push(b'[');
        let mut encoded = Vec::new();
        for item in items {
            let start = self.out.len();
            self.value(&item)?;
            if is_unordered {
                encoded.push(Vec::from_iter(self.out.drain(start..)));
            }
        }
        encoded.sort_unstable();
        encoded.iter().for_each(|item| self.out.extend_from_slice(item));
        self.put(b'.', &[])
    }
}

macro_rules! numbers {
    ($($method:ident: $type:ty = $kind:literal,)+) => {$(
        #[inline]
        fn $method(self, value: $type) -> Result {
            self.put($kind, &value.to_le_bytes())
        }
    )+};
}

impl<'a, 'b> Serializer for &'b mut Exact<'a> {
    type Ok = ();
    type Error = serde::de::value::Error;
    type SerializeSeq = Members<'a, 'b>;
    type SerializeTuple = Members<'a, 'b>;
    type SerializeTupleStruct = Members<'a, 'b>;
    type SerializeTupleVariant = Members<'a, 'b>;
    type SerializeMap = Members<'a, 'b>;
    type SerializeStruct = Members<'a, 'b>;
    type SerializeStructVariant = Members<'a, 'b>;

    numbers! {
        serialize_i8: i8 = b'a', serialize_i16: i16 = b'b', serialize_i32: i32 = b'c',
        serialize_i64: i64 = b'd', serialize_i128: i128 = b'e', serialize_u8: u8 = b'f',
        serialize_u16: u16 = b'g', serialize_u32: u32 = b'h', serialize_u64: u64 = b'i',
        serialize_u128: u128 = b'j', serialize_f32: f32 = b'k', serialize_f64: f64 = b'l',
    }

    fn serialize_bool(self, value: bool) -> Result {
        self.put(b'B', &[value.into()])
    }

    fn serialize_char(self, value: char) -> Result {
        self.put(b'C', &u32::from(value).to_le_bytes())
    }

    fn serialize_str(self, value: &str) -> Result {
        if self.current.1.size() > size_of::<String>() && self.current.0 != "str" {
            self.shown = Shown::Unknown;
        }
        self.sized(b'T', value.as_bytes())
    }

    fn serialize_bytes(self, value: &[u8]) -> Result {
        self.sized(b'Y', value)
    }

    fn serialize_none(self) -> Result {
        self.option(NONE[0])
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Result {
        self.option(b'S')?;
        self.value(value)
    }

    fn serialize_unit(self) -> Result {
        self.put(b'U', &[])
    }

    fn serialize_unit_struct(self, _: &'static str) -> Result {
        self.serialize_unit()
    }

    fn serialize_unit_variant(self, _: &'static str, _: u32, variant: &'static str) -> Result {
        self.sized(b'V', variant.as_bytes())
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, _: &'static str, value: &T) -> Result {
        self.value(value)
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        _: &'static str,
        _: u32,
        variant: &'static str,
        value: &T,
    ) -> Result {
        self.sized(b'W', variant.as_bytes())?;
        self.value(value)
    }

    fn serialize_seq(self, _: Option<usize>) -> Result<Members<'a, 'b>> {
        self.members(b'[', None)
    }

    fn serialize_tuple(self, _: usize) -> Result<Members<'a, 'b>> {
        self.members(b'(', None)
    }

    fn serialize_tuple_struct(self, _: &'static str, _: usize) -> Result<Members<'a, 'b>> {
        self.fields(b'(')
    }

    fn serialize_tuple_variant(
        self,
        _: &'static str,
        _: u32,
        variant: &'static str,
        _: usize,
    ) -> Result<Members<'a, 'b>> {
        self.sized(b'W', variant.as_bytes())?;
        self.fields(b'(')
    }

    /// A struct with a flattened field comes this way.
    fn serialize_map(self, _: Option<usize>) -> Result<Members<'a, 'b>> {
        self.shown = Shown::Unknown;
        self.members(b'{', None)
    }

    fn serialize_struct(self, _: &'static str, _: usize) -> Result<Members<'a, 'b>> {
        self.fields(b'{')
    }

    fn serialize_struct_variant(
        self,
        _: &'static str,
        _: u32,
        variant: &'static str,
        _: usize,
    ) -> Result<Members<'a, 'b>> {
        self.sized(b'W', variant.as_bytes())?;
        self.fields(b'{')
    }

    fn collect_seq<I: IntoIterator<Item: Serialize>>(self, items: I) -> Result {
        self.collection(items)
    }

    fn collect_map<K: Serialize, V: Serialize, I: IntoIterator<Item = (K, V)>>(
        self,
        map: I,
    ) -> Result {
        self.out.push(b'M');
        self.collection(map)
    }

    fn collect_str<T: fmt::Display + ?Sized>(self, value: &T) -> Result {
        self.serialize_str(&value.to_string())
    }

    fn is_human_readable(&self) -> bool {
        false
    }
}

struct Members<'a, 'b> {
    exact: &'b mut Exact<'a>,
    /// The struct, and how many of its bytes its fields have accounted for.
    whole: Option<Layout>,
    seen: usize,
}

impl Members<'_, '_> {
    fn member<T: Serialize + ?Sized>(&mut self, name: Option<&str>, value: &T) -> Result {
        self.seen += size_of_val(value);
        name.map_or(Ok(()), |name| self.exact.sized(b'T', name.as_bytes()))?;
        self.exact.value(value)
    }
}

macro_rules! members {
    ($($trait:ident: $($method:ident($($name:ident)?))+;)+) => {$(
        impl ser::$trait for Members<'_, '_> {
            type Ok = ();
            type Error = serde::de::value::Error;

            $(fn $method<T: Serialize + ?Sized>(&mut self, $($name: &'static str,)? value: &T) -> Result {
                self.member(None$(.or(Some($name)))?, value)
            })+

            fn end(self) -> Result {
                let shown = self.whole.map(|whole| match whole.size().wrapping_sub(self.seen) {
                    0 => Shown::All,
                    unseen if unseen < whole.align() => Shown::AllButPadding,
                    _ => Shown::Unknown,
                });
                self.exact.shown = self.exact.shown.max(shown.unwrap_or(Shown::All));
                self.exact.put(b'.', &[])
            }
        }
    )+};
}

members! {
    SerializeSeq: serialize_element();
    SerializeTuple: serialize_element();
    SerializeTupleStruct: serialize_field();
    SerializeTupleVariant: serialize_field();
    SerializeMap: serialize_key() serialize_value();
    SerializeStruct: serialize_field(name);
    SerializeStructVariant: serialize_field(name);
}
