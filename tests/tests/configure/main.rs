//! The three ways to configure a route, and values below the handler.

mod agreement;
#[cfg(feature = "aide")]
mod aide;
mod attribute;
mod batch;
mod bodies;
mod bubbling;
mod builder;
mod cdn;
mod client;
mod compile_errors;
mod distinct;
mod ecosystem;
mod failed_values;
mod file;
mod invalidates;
mod loaders;
mod memoize;
mod modes;
mod nesting;
mod optional_sign_in;
mod origin;
mod panics;
mod protocol;
mod reentry;
mod reload;
mod responses;
mod spellings;
mod templates;
mod terms;
mod values;
mod writes;
