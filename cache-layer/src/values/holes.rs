//! The values of the holes in an attribute's templates that name its function's arguments or its result.
//!
//! A macro sees no types, so method lookup picks what fits a [`Hole`]: of a trait's
//! implementations, it tries the one behind the most references first.

use std::collections::{BTreeSet, HashSet};
use std::fmt::Display;
use std::ops::Deref;

use crate::policy;

/// Each hole's name, and its values.
#[derive(Clone, Debug, Default)]
pub struct Values(pub(crate) Vec<(&'static str, Option<Vec<String>>)>);

impl Values {
    /// Starts a hole, with no values.
    pub fn begin(&mut self, name: &'static str) {
        self.0.push((name, Some(Vec::new())));
    }

    /// Gives it one.
    pub fn push<T: TagText + ?Sized>(&mut self, value: &T) {
        self.offer(Some(value.to_string()));
    }

    /// The same, or leaves the hole to the URL.
    pub fn offer(&mut self, text: Option<String>) {
        match (self.0.last_mut(), text) {
            (Some((_, Some(values))), Some(text)) => values.push(text),
            (Some((_, values)), _) => *values = None,
            (None, _) => {}
        }
    }

    /// The latest values of a hole, if it has any of its own.
    pub(crate) fn get(&self, name: &str) -> Option<&[String]> {
        self.0.iter().rev().find(|(known, _)| *known == name)?.1.as_deref()
    }

    /// A hole's values, with `more` from elsewhere. One that has none is empty, unless it names a field
    /// or the result, and then the template gives no tag.
    pub(crate) fn texts<'a>(
        &'a self,
        hole: policy::Hole<'_>,
        mut more: Vec<&'a str>,
    ) -> Vec<&'a str> {
        more.extend(self.get(hole.name).into_iter().flatten().map(String::as_str));
        let is_left_out = !hole.is_optional && (hole.name.contains('.') || hole.name == "result");
        more.extend((more.is_empty() && !is_left_out).then_some(""));
        more
    }
}

/// A value that can stand in a tag.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be written into a tag",
    label = "name one of its fields here, as in `{{user.id}}`, or implement `Display` for it"
)]
pub trait TagText: Display {}

#[diagnostic::do_not_recommend]
impl<T: Display + ?Sized> TagText for T {}

/// A value on the way along a hole's fields.
#[derive(Debug)]
pub struct Hole<'a, T: ?Sized>(pub &'a T);

/// What a template looks inside.
pub trait Container {
    /// What it holds.
    type Item;

    /// Each of those.
    fn items(&self) -> Vec<&Self::Item>;
}

macro_rules! containers {
    ($([$($parameter:tt)*] $container:ty),+) => {$(
        impl<$($parameter)*> Container for $container {
            type Item = T;

            fn items(&self) -> Vec<&T> {
                self.iter().collect()
            }
        }
    )+};
}

containers! {
    [T] Option<T>, [T, E] Result<T, E>, [T] [T], [T] Vec<T>, [T, const N: usize] [T; N],
    [T] BTreeSet<T>, [T, S] HashSet<T, S>
}

/// The values that a hole has at one step.
pub trait Each<'a, T: ?Sized> {
    /// What a container holds, or else the value itself.
    fn each(&self) -> Vec<&'a T>;
}

impl<'a, C: Container + ?Sized> Each<'a, C::Item> for &&Hole<'a, C> {
    fn each(&self) -> Vec<&'a C::Item> {
        self.0.items()
    }
}

/// A container in a wrapper, such as `Json`.
impl<'a, W, C> Each<'a, C::Item> for &Hole<'a, W>
where
    W: Deref<Target = C> + ?Sized,
    C: Container + ?Sized + 'a,
{
    fn each(&self) -> Vec<&'a C::Item> {
        C::items(self.0)
    }
}

impl<'a, T: ?Sized> Each<'a, T> for Hole<'a, T> {
    fn each(&self) -> Vec<&'a T> {
        vec![self.0]
    }
}

/// A value that may have `Display`.
pub trait Text {
    /// Its text, if it has.
    fn text(&self) -> Option<String> {
        None
    }
}

impl<T: Display + ?Sized> Text for &Hole<'_, T> {
    fn text(&self) -> Option<String> {
        Some(self.0.to_string())
    }
}

impl<T: ?Sized> Text for Hole<'_, T> {}
