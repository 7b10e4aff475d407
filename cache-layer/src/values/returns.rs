//! What a memoized function's return type can say, decided by the type and not by how it is written.
//!
//! Method lookup on a [`Probe`] tries the implementation behind the most references first.

use std::collections::HashMap;
use std::convert::Infallible;
use std::marker::PhantomData;

use serde::Serialize;

use super::LoadError;
use super::codec::IsSame;
use super::exact::{self, Shown};

/// Stands for a type.
#[derive(Debug)]
pub struct Probe<T>(pub PhantomData<T>);

/// The return type `O` as a value `T` or an error `E`.
#[derive(Debug)]
pub struct Returns<O, T, E> {
    pub(super) split: fn(O) -> Result<T, E>,
    pub(super) join: fn(Result<T, E>) -> O,
    /// How one of the callers gets an error that was meant for them all.
    pub(super) share: fn(&mut Option<E>) -> Option<E>,
    /// The number of an error that is an answer.
    pub(super) answer: fn(E) -> Result<u8, E>,
}

impl<O, T, E> Returns<O, T, E> {
    /// Stands for the error.
    pub fn error(&self) -> Probe<E> {
        Probe(PhantomData)
    }

    /// Tells a closure for `map_error` its types.
    pub fn converting<F: FnOnce(LoadError) -> E>(&self, convert: F) -> Option<F> {
        Some(convert)
    }

    /// Stands for what is stored: the value, or the number of an answer.
    pub fn stored(&self) -> Probe<Result<T, u8>> {
        Probe(PhantomData)
    }

    /// Says which errors are answers.
    pub fn answers(self, answer: fn(E) -> Result<u8, E>) -> Self {
        Self { answer, ..self }
    }
}

impl<O, K, T, E> Returns<O, HashMap<K, T>, E> {
    /// Stands for what is stored for one id of a batch.
    pub fn stored_for_id(&self) -> Probe<Option<T>> {
        Probe(PhantomData)
    }
}

/// A value that can be compared with what its encoding reads back as.
pub trait Compared<T> {
    /// With `==`.
    fn comparison(&self) -> IsSame<T>;
}

impl<T: PartialEq> Compared<T> for &Probe<T> {
    fn comparison(&self) -> IsSame<T> {
        T::eq
    }
}

/// Any other value, which leaves its node only if its fields plainly fill it.
pub trait Measured<T: Serialize> {
    /// By its size.
    #[deprecated = "derive `PartialEq` for what this function returns: without it, each node of a fleet may load for itself"]
    fn comparison(&self) -> IsSame<T> {
        |value, _| exact::shown(value) == Shown::All
    }
}

impl<T: Serialize> Measured<T> for Probe<T> {}

/// A return type.
pub trait Returned<O, T, E> {
    /// How it is taken apart.
    fn returns(&self) -> Returns<O, T, E>;
}

/// Each caller gets a clone of the error.
impl<T, E: Clone> Returned<Result<T, E>, T, E> for &&Probe<Result<T, E>> {
    fn returns(&self) -> Returns<Result<T, E>, T, E> {
        Returns { split: |it| it, join: |it| it, share: |error| error.clone(), answer: Err }
    }
}

/// The first caller takes the error.
impl<T, E> Returned<Result<T, E>, T, E> for &Probe<Result<T, E>> {
    fn returns(&self) -> Returns<Result<T, E>, T, E> {
        Returns { split: |it| it, join: |it| it, share: Option::take, answer: Err }
    }
}

impl<T> Returned<T, T, Infallible> for Probe<T> {
    fn returns(&self) -> Returns<T, T, Infallible> {
        Returns { split: Ok, join: |Ok(value)| value, share: Option::take, answer: Err }
    }
}

/// How an error says that a load was shed or timed out. If it cannot, its callers wait.
pub type Convert<E> = Option<fn(LoadError) -> E>;

/// An error that can say so, or else that every caller can have.
pub trait Converts<E> {
    /// With `From`, or in no way.
    fn convert(&self) -> Convert<E> {
        None
    }
}

impl<E: From<LoadError>> Converts<E> for &&Probe<E> {
    fn convert(&self) -> Convert<E> {
        Some(E::from)
    }
}

impl<E: Clone> Converts<E> for &Probe<E> {}

/// Any other error, which does not compile.
pub trait Stuck<E> {
    /// It is never called.
    fn convert(&self) -> Convert<E>
    where
        E: FromLoadError,
    {
        None
    }
}

impl<E> Stuck<E> for Probe<E> {}

/// No type has it.
#[diagnostic::on_unimplemented(
    message = "`{Self}` can neither be cloned for each caller, nor say that a load failed",
    label = "implement `From<cache_layer::LoadError>` for this error",
    note = "or convert it in the attribute, as in `map_error = |error| sqlx::Error::Io(error.into())`"
)]
pub trait FromLoadError {}
