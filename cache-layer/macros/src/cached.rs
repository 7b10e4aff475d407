//! `#[cached]`: a handler that vets the request, and hands the cache the original as its origin.

use proc_macro2::{Span, TokenStream};
use quote::{quote, quote_spanned};
use syn::parse::Parser;
use syn::spanned::Spanned;
use syn::{Ident, Result, Type, parse_quote};

use crate::argument::{Mark, inside, named};
use crate::handler::{Argument, Handler};
use crate::settings::{self, Settings};
use crate::tags::{self, Holes};
use crate::{debug_handler, key};

pub(crate) fn wrap(settings: TokenStream, handler: &Handler) -> Result<TokenStream> {
    let (signature, arguments) = (&handler.function.sig, &handler.arguments);
    let has_key = arguments.iter().any(|argument| argument.mark == Some(Mark::Key));
    let library = quote!(::cache_layer::__private);
    let (mut holes, mut given, mut calls) = (Holes::default(), Settings::default(), quote!());
    let parser = syn::meta::parser(|setting| {
        match given.name(&setting)?.as_str() {
            "tags" => {
                for template in settings::list(&setting)? {
                    let is_late = holes.read(&template, handler)?;
                    given.add_tag(template, is_late);
                }
            }
            // Code, which a file cannot have and the library's table therefore lacks.
            "bypass_if_body" | "store_if" => {
                let (method, function) = (&setting.path, setting.value()?.parse::<syn::Expr>()?);
                calls.extend(quote!(.#method(#function)));
            }
            name => given.read(name, &setting)?,
        }
        Ok(())
    });
    parser.parse2(settings)?;
    let policy = given.policy(if has_key { "KeyedRoute" } else { "Route" });
    let [call, vetting] = ["call", "vetting"].map(|name| Ident::new(name, Span::mixed_site()));

    let mut generics = signature.generics.clone();
    generics.params.push(parse_quote! {
        __State: ::core::clone::Clone + ::core::marker::Send + ::core::marker::Sync + 'static
    });
    // What runs for every request, and what runs only for a load.
    let (mut always, mut on_load) = (TokenStream::new(), TokenStream::new());
    for (index, Argument { name, ty, mark, .. }) in arguments.iter().enumerate() {
        let mut bound = quote!(#library::FromRequestParts<__State>);
        let vet = quote! {
            let #name = match #call.0.extract::<#ty>().await {
                ::core::result::Result::Ok(value) => value,
                ::core::result::Result::Err(rejection) => return #library::Typed::new(rejection),
            };
        };
        match mark {
            Some(Mark::Check) => always.extend(quote!(#vet #vetting.check(#name);)),
            Some(Mark::Key) => {
                let witness =
                    key::witness_of_part(&quote!(#vetting.key), &quote!(&#name), ty.span());
                always.extend(quote! {
                    #vet #vetting.add::<#ty>(&#name); #witness
                    let #name = #library::Kept::<#ty>::new(#name);
                });
                on_load.extend(quote!(let #name = #name.take();));
            }
            _ => {
                if mark.is_none() {
                    on_load.extend(quote_spanned!(ty.span()=> #library::covered::<#ty>();));
                }
                if index + 1 == arguments.len() && (mark.is_some() || is_body(ty)) {
                    generics.params.push(parse_quote!(__Via: 'static));
                    bound = quote!(#library::FromRequest<__State, __Via>);
                    on_load.extend(quote!(let #name = #call.extract_last::<#ty, __Via>().await?;));
                } else {
                    on_load.extend(quote!(let #name = #call.extract::<#ty>().await?;));
                }
            }
        }
        generics.make_where_clause().predicates.push(parse_quote!(#ty: #bound));
    }

    let (name, clause) = (&signature.ident, &generics.where_clause);
    let (load, warnings) = (load(handler, &call, &on_load, &holes), &holes.warnings);
    let serve = |vetting: TokenStream| {
        quote! {{
            #warnings
            static __POLICY: ::std::sync::LazyLock<::cache_layer::Policy> =
                ::std::sync::LazyLock::new(|| (#policy) #calls);
            #call.0.serve(&__POLICY, &mut #vetting, move |#[allow(unused)] mut #call| async move { #load })
        }}
    };
    let (inputs, response) = (handler.input_types(), handler.response_type());
    let input = quote!(#call: #library::Typed<#library::Call<__State>, #inputs>);
    let wrapper = if always.is_empty() {
        // Not `async`, whose future would have to carry the request.
        let serve = serve(quote!(#library::Vetting::default()));
        quote! {
            fn #name #generics(#input)
                -> impl ::core::future::Future<Output = #response> + ::core::marker::Send
            #clause #serve
        }
    } else {
        let serve = serve(quote!(#vetting));
        quote! {
            async fn #name #generics(mut #input) -> #response #clause {
                let mut #vetting = #call.0.vet();
                #always
                let response = #serve;
                response.await
            }
        }
    };
    let needs_front = signature.generics.params.is_empty() && debug_handler::is_above();
    Ok(if needs_front { debug_handler::front(handler, &wrapper, &generics) } else { wrapper })
}

/// What the origin does: it extracts the other arguments, calls the original, and tags its response.
fn load(handler: &Handler, call: &Ident, extract: &TokenStream, holes: &Holes) -> TokenStream {
    let (library, before) = (quote!(::cache_layer::__private), &holes.before);
    let original = handler.call(&holes.after);
    let answer =
        quote!(#extract #before ::core::result::Result::Ok::<_, #library::Response>(#original));
    if holes.is_empty() {
        return answer;
    }
    let [tagger, result] = ["tagger", "result"].map(|name| Ident::new(name, Span::mixed_site()));
    let values = tags::values();
    quote! {
        let #tagger = #call.tagger(&__POLICY)?;
        let mut #values = #library::holes::Values::default();
        let #result = async { #answer }.await;
        ::core::result::Result::Ok(#tagger.tag(&__POLICY, &#values, #result))
    }
}

/// Whether the type is named like an extractor of the body. Only then does the handler gain the type
/// parameter that such a one needs; `Covered` still decides whether it is safe.
fn is_body(ty: &Type) -> bool {
    named(ty, &["Json", "Form", "Bytes"]).is_some()
        || inside(ty, &["Option", "Result"]).is_some_and(is_body)
}
