//! What the attributes expand to calls of. Apart from `Covered` and `KeyPart`, none of it is stable.

#[cfg(feature = "aide")]
mod aide;
mod arguments;
mod call;
mod front;
mod inner_layer;
mod tagger;
mod typed;
mod write;

pub use axum::extract::{FromRequest, FromRequestParts};
pub use axum::response::Response;

pub use self::arguments::{Covered, Kept, KeyPart, Whole};
pub use self::call::{Call, Vetting};
pub use self::front::{Bare, Serve, Served};
pub use self::tagger::Tagger;
pub use self::typed::{Typed, never, respond};
pub use self::write::{Write, Writing};
pub use crate::policy::settings;
pub use crate::values::{holes, key, memoize};

/// Compiles only for an argument that the key covers.
pub const fn covered<T: Covered>() {}
