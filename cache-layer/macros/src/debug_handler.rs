//! Living below `#[axum::debug_handler]`.
//!
//! That attribute calls the handler with as many arguments as were written, and with nothing to infer
//! a type parameter from. So `#[cached]` then adds a front that has neither difference, and whose last
//! extractor does the work. Other handlers are spared its cost.

use proc_macro2::TokenStream;
use quote::{format_ident, quote};
use syn::Generics;

use crate::handler::Handler;

/// An attribute is not told of those above it, so this reads the source. Where it cannot, the
/// compiler's complaint about `#[debug_handler]` stands.
pub(crate) fn is_above() -> bool {
    let site = proc_macro::Span::call_site();
    let source = site.local_file().and_then(|path| std::fs::read_to_string(path).ok());
    source.is_some_and(|source| {
        let mut lines = Vec::from_iter(source.lines().take(site.line()).map(str::trim));
        let own = lines.pop();
        let above = lines
            .into_iter()
            .rev()
            .take_while(|line| line.starts_with("//") || !line.ends_with(['}', '{', ';']));
        own.into_iter().chain(above).any(|it| !it.starts_with("//") && it.contains("debug_handler"))
    })
}

/// The front for `wrapper`, the handler with these `generics`.
pub(crate) fn front(handler: &Handler, wrapper: &TokenStream, generics: &Generics) -> TokenStream {
    let library = quote!(::cache_layer::__private);
    let (name, visibility) = (&handler.function.sig.ident, &handler.function.vis);
    let (marker, clause) = (format_ident!("__cached_{}", name), &generics.where_clause);
    let parameters = Vec::from_iter(generics.type_params().map(|parameter| &parameter.ident));
    let via = parameters.get(1).map_or(quote!(()), |via| quote!(#via));
    let fillers = handler.arguments.iter().skip(1).map(|_| quote!(_: ()));
    let (inputs, response) = (handler.input_types(), handler.response_type());
    let original = handler.uncalled();
    let front = match handler.arguments.is_empty() {
        true => quote!(const #name: #library::Bare<#marker> = #library::Bare(#marker);),
        false => quote! {
            async fn #name(#(#fillers,)* served: #library::Served<#marker, #inputs>) -> #response {
                served.like(|| #original)
            }
        },
    };
    quote! {
        #front

        #[doc(hidden)]
        #[derive(Clone, Copy)]
        #[allow(non_camel_case_types)]
        #visibility struct #marker;

        impl #generics #library::Serve<__State, #via> for #marker #clause {
            async fn serve(call: #library::Call<__State>) -> #library::Response {
                #[allow(private_bounds, private_interfaces)]
                #wrapper
                #name::<#(#parameters),*>(#library::Typed::new(call)).await.0
            }
        }
    }
}
