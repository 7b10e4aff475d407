//! Which arguments of a cached handler the key accounts for.

use std::sync::Arc;

use axum::extract::{
    MatchedPath, NestedPath, OriginalUri, Path, Query, RawPathParams, RawQuery, State,
};
use axum::{Extension, Form, Json};
use bytes::Bytes;
use http::Uri;
use serde::Serialize;

use crate::Cache;
use crate::values::key::Part;

/// An extractor whose value follows from the URL, the body and the router's state alone, so that a
/// [`#[cached]`](crate::cached) handler may take it without a mark.
///
/// Implement it for an extractor of your own if that reads no header and no extension.
///
/// ```
/// /// Extracted from `?page=`.
/// struct Page(u32);
///
/// impl cache_layer::Covered for Page {}
/// ```
#[diagnostic::on_unimplemented(
    message = "the cache key does not cover `{Self}`, so one client could get another's response",
    label = "mark this argument `#[key]`, `#[check]` or `#[unkeyed]`",
    note = "`#[key]` makes its value part of the key, so each value has an entry of its own",
    note = "`#[check]` extracts it on every request, hits included, and hides its value from the body",
    note = "`#[unkeyed]` is your word that it does not affect the response",
    note = "`Path`, `Query`, `State` and other types that implement `cache_layer::Covered` need no mark"
)]
pub trait Covered {}

macro_rules! covered {
    ($(impl $(<$($parameter:ident $(: $bound:ident)?),+>)? for $extractor:ty;)+) => {$(
        // The list would crowd out the advice above, and `Extension<Cache>` would be offered as a fix.
        #[diagnostic::do_not_recommend]
        impl $(<$($parameter $(: $bound)?),+>)? Covered for $extractor {}
    )+};
}

covered! {
    impl<T> for Path<T>;
    impl<T> for Query<T>;
    impl<T> for State<T>;
    impl for Uri;
    impl for OriginalUri;
    impl for MatchedPath;
    impl for NestedPath;
    impl for RawPathParams;
    impl for RawQuery;
    impl<T> for Json<T>;
    impl<T> for Form<T>;
    impl for Bytes;
    impl for Extension<Cache>;
    impl<T: Covered> for Option<T>;
    impl<T: Covered, E> for Result<T, E>;
}

/// An argument that [`#[cached]`](crate::cached) and [`#[memoize]`](crate::memoize) can mark `#[key]`.
/// It must be `Clone` too, since a load has a copy of it.
///
/// ```
/// #[derive(Clone)]
/// struct User {
///     id: u64,
///     name: String,
/// }
///
/// impl cache_layer::KeyPart for User {
///     fn key_part(&self) -> impl serde::Serialize {
///         self.id
///     }
/// }
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be part of a cache key",
    label = "this argument is marked `#[key]`",
    note = "implement `cache_layer::KeyPart` for it, returning what tells its values apart, such as an id"
)]
pub trait KeyPart: Send + 'static {
    /// What tells this value from every other that should get another response. Requests share an
    /// entry when their parts serialize alike, and bypass the cache when serializing fails. Return
    /// the ids themselves. A field that serde skips counts only if you return `self`, and then the type
    /// needs `Hash` or `PartialEq`.
    ///
    /// `None` says that nobody is signed in, so the response [may be public](crate::cached#optional-sign-in).
    fn key_part(&self) -> impl Serialize;
}

/// The whole value counts, with any field that its `Serialize` skips. For that it must also be `Hash`,
/// or else `PartialEq`.
impl<T: Serialize + Clone + Send + 'static> KeyPart for Extension<T> {
    fn key_part(&self) -> impl Serialize {
        &self.0
    }
}

/// Requests without the value share one entry.
impl<T: KeyPart> KeyPart for Option<T> {
    fn key_part(&self) -> impl Serialize {
        self.as_ref().map(T::key_part)
    }
}

impl<T: KeyPart + Sync> KeyPart for Arc<T> {
    fn key_part(&self) -> impl Serialize {
        T::key_part(self)
    }
}

/// An argument whose [`KeyPart`] is a whole value, which the application did not pick.
pub trait Wrapper {
    type Inner;

    fn inner(&self) -> Option<&Self::Inner>;
}

impl<T> Wrapper for Extension<T> {
    type Inner = T;

    fn inner(&self) -> Option<&T> {
        Some(&self.0)
    }
}

impl<W: Wrapper> Wrapper for Option<W> {
    type Inner = W::Inner;

    fn inner(&self) -> Option<&W::Inner> {
        self.as_ref()?.inner()
    }
}

impl<W: Wrapper> Wrapper for Arc<W> {
    type Inner = W::Inner;

    fn inner(&self) -> Option<&W::Inner> {
        W::inner(self)
    }
}

/// A `#[key]` argument.
pub trait Whole<'a, T> {
    /// The value that needs a witness in the key, if the argument is a `Wrapper`.
    fn whole(&self) -> Option<&'a T> {
        None
    }
}

impl<'a, W: Wrapper> Whole<'a, W::Inner> for &Part<'a, W> {
    fn whole(&self) -> Option<&'a W::Inner> {
        self.0.inner()
    }
}

impl<'a, T: ?Sized> Whole<'a, ()> for Part<'a, T> {}

/// A `#[key]` argument on its way to a load. It is `Clone` whatever it holds, so that the compiler
/// complains once, of [`new`](Self::new).
#[derive(Debug)]
pub struct Kept<T>(T, fn(&T) -> T);

impl<T> Kept<T> {
    /// Keeps it.
    pub fn new(argument: T) -> Self
    where
        T: CloneArgument,
    {
        Self(argument, T::clone)
    }

    /// Gives it back.
    pub fn take(self) -> T {
        self.0
    }
}

impl<T> Clone for Kept<T> {
    fn clone(&self) -> Self {
        Self(self.1(&self.0), self.1)
    }
}

#[diagnostic::on_unimplemented(
    message = "a `#[key]` argument must be `Clone`, since a load may run again to refresh",
    label = "derive `Clone` for `{Self}`"
)]
pub trait CloneArgument: Clone {}

#[diagnostic::do_not_recommend]
impl<T: Clone> CloneArgument for T {}
