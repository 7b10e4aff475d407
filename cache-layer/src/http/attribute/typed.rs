//! The types that a handler was written with, kept in the signature that an attribute gives it, where
//! a generator of API documents looks for them.

use std::marker::PhantomData;

use axum::response::{IntoResponse, Response};

/// A `T` that stands in for a `Written`.
#[derive(Debug)]
pub struct Typed<T, Written>(pub T, PhantomData<fn() -> Written>);

impl<T, Written> Typed<T, Written> {
    /// Wraps a stand-in.
    #[inline(always)]
    pub fn new(value: T) -> Self {
        Self(value, PhantomData)
    }
}

/// Makes a response of a handler's result.
#[inline]
pub fn respond<Written: IntoResponse>(result: Written) -> Typed<Response, Written> {
    Typed::new(result.into_response())
}

impl<Written> IntoResponse for Typed<Response, Written> {
    #[inline(always)]
    fn into_response(self) -> Response {
        self.0
    }
}

/// An argument for a call that is there only to name its result's type.
pub fn never<T>() -> T {
    unreachable!("it is named in a closure that nothing calls")
}
