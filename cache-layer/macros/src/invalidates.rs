//! `#[invalidates]`: a handler with one more extractor, which purges once the original has answered.

use proc_macro2::{Span, TokenStream};
use quote::quote;
use syn::parse::Parser;
use syn::{Error, Ident, Result};

use crate::handler::{Argument, Handler};
use crate::settings;
use crate::tags::{self, Holes};

pub(crate) fn wrap(settings: TokenStream, handler: &Handler) -> Result<TokenStream> {
    let (mut hard, mut soft, mut holes) = (Vec::new(), Vec::new(), Holes::default());
    let parser = syn::meta::parser(|setting| {
        let tags = match &setting.path {
            path if path.is_ident("tags") => &mut hard,
            path if path.is_ident("soft") => &mut soft,
            _ => return Err(setting.error("unknown setting: expected `tags` or `soft`")),
        };
        for template in settings::list(&setting)? {
            holes.read(&template, handler)?;
            tags.push(settings::template(&template));
        }
        Ok(())
    });
    parser.parse2(settings)?;
    if hard.is_empty() && soft.is_empty() && handler.has_no_output() {
        let message = "name what to purge, as in `#[invalidates(tags(\"product:{id}\"))]`, or \
                       return a `cache_layer::Purging`";
        return Err(Error::new(Span::call_site(), message));
    }
    if let Some(marked) = handler.arguments.iter().find(|argument| argument.mark.is_some()) {
        let message = "a write runs on every request, so its arguments take no marks";
        return Err(Error::new_spanned(&marked.ty, message));
    }

    let library = quote!(::cache_layer::__private);
    let signature = &handler.function.sig;
    let (name, generics, clause) =
        (&signature.ident, &signature.generics, &signature.generics.where_clause);
    let (write, values) = (Ident::new("write", Span::mixed_site()), tags::values());
    // It shares the first argument's place, so that `#[debug_handler]` finds as many as were written.
    let inputs = match &*handler.arguments {
        [] => quote!(#write: #library::Write),
        [Argument { name, ty, .. }, rest @ ..] => {
            let rest = rest.iter().map(|Argument { name, ty, .. }| quote!(#name: #ty));
            quote!((#write, #name): (#library::Write, #ty), #(#rest),*)
        }
    };
    let Holes { before, after, warnings, .. } = holes;
    let (response, original) = (handler.response_type(), handler.call(&after));
    let start = quote!(#[allow(unused_mut)] let mut #values = #library::holes::Values::default(););
    Ok(quote! {
        fn #name #generics(#inputs) -> #library::Writing<
            impl ::core::future::Future<Output = (#response, #library::holes::Values)>
        > #clause {
            #warnings #start #before
            #write.run(&[#(#hard),*], &[#(#soft),*], #values, async move {
                #start
                (#original, #values)
            })
        }
    })
}
