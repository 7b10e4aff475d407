//! The code that tells an argument from others that serialize alike.

use proc_macro2::{Span, TokenStream};
use quote::{quote, quote_spanned};

/// Adds the witness of `value`, a reference, to `key`. The compiler warns of a type without one at `span`.
pub(crate) fn witness(key: &TokenStream, value: &TokenStream, span: Span) -> TokenStream {
    let library = quote!(::cache_layer::__private::key);
    let witness = quote_spanned!(span=> witness);
    quote!({
        #[allow(unused_imports)]
        use #library::{BySize as _, Witness as _};
        (&&&&&#library::Part(#value)).#witness(&mut #key);
    })
}

/// The same for a `#[key]` argument, which needs one only if its part is the whole of it.
pub(crate) fn witness_of_part(key: &TokenStream, value: &TokenStream, span: Span) -> TokenStream {
    let library = quote!(::cache_layer::__private);
    let whole = syn::Ident::new("whole", Span::mixed_site());
    let [inner, own] = [&quote!(#whole), value].map(|value| witness(key, value, span));
    quote!({
        use #library::Whole as _;
        if let ::core::option::Option::Some(#whole) = (&&#library::key::Part(#value)).whole() #inner
        else if #key.needs_witness_of(#value) {
            #[allow(deprecated)] #own
        }
    })
}
