//! Plain values, with the same protection as responses.

mod batch;
mod codec;
mod current_load;
mod dependent;
mod error;
mod exact;
#[cfg(feature = "macros")]
pub mod holes;
#[cfg(feature = "macros")]
#[allow(missing_debug_implementations, reason = "only the attributes name its types")]
pub mod key;
mod load;
mod loader;
mod local;
mod lookup;
#[cfg(feature = "macros")]
#[allow(missing_debug_implementations, reason = "only the attributes name its types")]
pub mod memoize;
mod modes;
#[cfg(feature = "macros")]
mod returns;
mod single;
mod terms;

pub use self::current_load::in_current_load;
pub use self::error::LoadError;
pub use self::local::LocalValues;
