//! The part of a key that an attribute makes of arguments.
//!
//! What an argument serializes to need not tell it from another, since serde may skip a field. So each
//! also needs a second witness, the first of these that its type has:
//!
//! 1. What it feeds a hasher.
//! 2. That it equals what its serialized form reads back as, so nothing was left out.
//! 3. A number that this node gives it, by comparing it with the others that serialize alike.
//!
//! A type with none of them is a key only if its fields plainly fill it, and the compiler warns of it.
//!
//! A macro sees no types, so method lookup picks the witness of a [`Part`]: it tries the implementation
//! behind the most references first.

use std::any::type_name;
use std::borrow::Borrow;
use std::hash::Hash;

use serde::{Deserialize, Serialize};

use super::exact::{self, Shown};
use crate::Cache;
use crate::cache::Twin;
use crate::core::hash_input;

/// The arguments so far.
#[derive(Default)]
pub struct Key {
    bytes: exact::Bytes,
    /// Copies of those that have only the third witness.
    twins: Vec<Box<dyn Twin>>,
    /// The type that was added last, if what it serializes to may not show all of it.
    in_doubt: Option<&'static str>,
    /// The type of an argument that cannot be a key, and why.
    fault: Option<(&'static str, &'static str)>,
}

impl Key {
    /// Adds what an argument serializes to. Returns whether that is just `None`.
    #[inline]
    pub fn add<T: Keyed + ?Sized>(&mut self, argument: &T) -> bool {
        let start = self.bytes.len();
        match exact::write(argument, &mut self.bytes) {
            Ok(shown) => self.in_doubt = (shown != Shown::All).then(type_name::<T>),
            Err(_) => self.fault = Some((type_name::<T>(), "it cannot be serialized")),
        }
        self.bytes[start..] == *exact::NONE
    }

    /// Whether the part that was added last is the whole `argument`, and may have left some of it out.
    #[inline]
    pub fn needs_witness_of<T: ?Sized>(&self, _argument: &T) -> bool {
        self.in_doubt.is_some_and(|part| type_name::<T>().contains(&part.replace('&', "")))
    }

    #[inline]
    pub(super) fn add_hash(&mut self, argument: &(impl Hash + ?Sized)) {
        let start = self.bytes.len();
        self.bytes.extend_from_slice(b"#\0\0\0\0");
        hash_input(argument, &mut self.bytes);
        let length = (self.bytes.len() - start) as u32;
        self.bytes[start + 1..start + 5].copy_from_slice(&length.to_le_bytes());
    }

    /// The whole of it, unless an argument cannot be a key.
    #[inline]
    pub(crate) fn finish(&mut self, cache: &Cache) -> Option<&[u8]> {
        if !self.twins.is_empty() {
            let number = cache.number_of(&self.bytes, std::mem::take(&mut self.twins));
            self.add_hash(&number);
        }
        if let Some((argument, fault)) = self.fault.filter(|&it| cache.seen().insert(it)) {
            tracing::error!(argument, "calls with this argument are not cached, since {fault}");
        }
        self.bytes()
    }

    /// A copy of a [finished](Self::finish) key, with one id more.
    pub(super) fn with(&self, id: &(impl Keyed + Hash)) -> Self {
        let mut key = Self { bytes: self.bytes.clone(), twins: Vec::new(), ..*self };
        key.add(id);
        key.add_hash(id);
        key
    }

    pub(super) fn bytes(&self) -> Option<&[u8]> {
        self.fault.is_none().then_some(&self.bytes)
    }
}

/// An argument that can be a part of the key.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be part of the key, so calls that differ in it would share a result",
    label = "mark this argument `#[unkeyed]` if it does not affect the result",
    note = "otherwise derive `Serialize` and `Hash` for it, or mark it `#[key]` and implement `cache_layer::KeyPart`"
)]
pub trait Keyed: Serialize {}

#[diagnostic::do_not_recommend]
impl<T: Serialize + ?Sized> Keyed for T {}

/// An argument whose witness is to be added.
pub struct Part<'a, T: ?Sized>(pub &'a T);

/// An unmarked argument whose type is called `Cache`.
pub trait Namesake<'a, T: ?Sized> {
    /// The argument, unless it is the library's cache, which is no part of a key.
    fn unless_cache(&self) -> Option<&'a T> {
        None
    }
}

impl<'a> Namesake<'a, ()> for &Part<'a, Cache> {}

impl<'a, T: ?Sized> Namesake<'a, T> for Part<'a, T> {
    fn unless_cache(&self) -> Option<&'a T> {
        Some(self.0)
    }
}

/// A way to tell arguments apart.
pub trait Witness {
    /// Adds the witness.
    fn witness(&self, _: &mut Key) {}
}

impl<T: Hash + ?Sized> Witness for &&&&Part<'_, T> {
    #[inline]
    fn witness(&self, key: &mut Key) {
        key.add_hash(self.0);
    }
}

impl<T> Witness for &&&Part<'_, T>
where
    T: Serialize + PartialEq + ToOwned<Owned: Deserialize<'static> + Twin> + ?Sized,
{
    fn witness(&self, key: &mut Key) {
        // It reads from a stream, which lends nothing, so a type with a `&'static str` does not read back.
        let reads_back = rmp_serde::to_vec_named(self.0).is_ok_and(|bytes| {
            let again = T::Owned::deserialize(&mut rmp_serde::Deserializer::new(&*bytes));
            again.is_ok_and(|again| again.borrow() == self.0)
        });
        if !reads_back {
            key.twins.push(Box::new(self.0.to_owned()));
        }
    }
}

impl<T: ToOwned<Owned: Twin> + ?Sized> Witness for &&Part<'_, T> {
    fn witness(&self, key: &mut Key) {
        key.twins.push(Box::new(self.0.to_owned()));
    }
}

/// It cannot be serialized, so [`Key::add`] has refused it already.
impl<T: ?Sized> Witness for Part<'_, T> {}

/// An argument that has no witness.
pub trait BySize {
    /// Refuses it unless its fields plainly fill it.
    #[deprecated = "derive `Hash` for this argument's type, or else `PartialEq`: `Serialize` may skip a field, so without one the call may not be cached"]
    fn witness(&self, key: &mut Key);
}

impl<T: Serialize + ?Sized> BySize for &Part<'_, T> {
    fn witness(&self, key: &mut Key) {
        if exact::shown(self.0) != Shown::All {
            key.fault = Some((type_name::<T>(), "its type has neither `Hash` nor `PartialEq`"));
        }
    }
}
