//! The attributes of `cache-layer`. Use them through that crate, where they are documented.

mod argument;
mod cached;
mod debug_handler;
mod handler;
mod invalidates;
mod key;
mod memoize;
mod settings;
mod tags;

use proc_macro::TokenStream;

// The documentation is on the re-exports, where its examples can be compiled.
#[proc_macro_attribute]
pub fn cached(settings: TokenStream, function: TokenStream) -> TokenStream {
    handler::expand(function.into(), |handler| cached::wrap(settings.into(), handler)).into()
}

#[proc_macro_attribute]
pub fn invalidates(settings: TokenStream, function: TokenStream) -> TokenStream {
    handler::expand(function.into(), |handler| invalidates::wrap(settings.into(), handler)).into()
}

#[proc_macro_attribute]
pub fn memoize(settings: TokenStream, function: TokenStream) -> TokenStream {
    memoize::expand(settings.into(), function.into()).into()
}
