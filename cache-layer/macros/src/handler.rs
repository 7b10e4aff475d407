//! The function under an attribute: its marked arguments, and what stays of it as `NAME_uncached`.

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, format_ident, quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{Attribute, Error, FnArg, GenericParam, Ident, ItemFn, Pat, Result, ReturnType, Type};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Mark {
    Key,
    Check,
    Unkeyed,
}

impl Mark {
    fn of(attribute: &Attribute) -> Option<Self> {
        match attribute.path().get_ident()?.to_string().as_str() {
            "key" => Some(Self::Key),
            "check" => Some(Self::Check),
            "unkeyed" => Some(Self::Unkeyed),
            _ => None,
        }
    }
}

pub(crate) struct Argument {
    /// The wrapper's name for its value.
    pub(crate) name: Ident,
    pub(crate) ty: Type,
    pub(crate) mark: Option<Mark>,
}

pub(crate) struct Handler {
    pub(crate) function: ItemFn,
    pub(crate) arguments: Vec<Argument>,
}

/// The original function under its new name, and the handler that `wrap` makes of it.
pub(crate) fn expand(
    function: TokenStream,
    wrap: impl FnOnce(&Handler) -> Result<TokenStream>,
) -> TokenStream {
    let function: ItemFn = match syn::parse2(function.clone()) {
        Ok(function) => function,
        Err(error) => return TokenStream::from_iter([error.into_compile_error(), function]),
    };
    let (name, visibility) = (&function.sig.ident, &function.vis);
    let (original, docs) = (original(&function), function.attrs.iter().filter(|it| is_doc(it)));
    match Handler::read(function.clone()).and_then(|handler| wrap(&handler)) {
        Ok(wrapper) => quote! {
            #original
            #(#docs)* #[allow(private_bounds, clippy::too_many_arguments)] #visibility #wrapper
        },
        // A stand-in keeps the routes that name the handler from adding errors of their own.
        Err(error) => {
            let error = error.into_compile_error();
            quote!(#error #[allow(unused)] #original #[allow(unused)] #visibility async fn #name() {})
        }
    }
}

fn is_doc(attribute: &Attribute) -> bool {
    attribute.path().is_ident("doc") && matches!(attribute.style, syn::AttrStyle::Outer)
}

fn uncached_name(function: &ItemFn) -> Ident {
    format_ident!("{}_uncached", function.sig.ident)
}

/// The function as written, without its marks and its `#[check]` arguments.
fn original(function: &ItemFn) -> ItemFn {
    let mut original = function.clone();
    let doc = format!("`{}` as it was written, without the cache.", function.sig.ident);
    original.attrs.retain(|attribute| !is_doc(attribute));
    original.attrs.insert(0, syn::parse_quote!(#[doc = #doc]));
    original.sig.ident = uncached_name(function);
    original.sig.inputs.clear();
    for mut input in function.sig.inputs.iter().cloned() {
        if let FnArg::Typed(typed) = &mut input {
            if typed.attrs.iter().any(|attribute| Mark::of(attribute) == Some(Mark::Check)) {
                continue;
            }
            typed.attrs.retain(|attribute| Mark::of(attribute).is_none());
        }
        original.sig.inputs.push(input);
    }
    original
}

impl Handler {
    fn read(function: ItemFn) -> Result<Self> {
        if function.sig.asyncness.is_none() {
            return Err(Error::new_spanned(function.sig.fn_token, "a handler is an `async fn`"));
        }
        let is_ours = |attribute: &&Attribute| {
            let name = attribute.path().segments.last();
            name.is_some_and(|name| name.ident == "cached" || name.ident == "invalidates")
        };
        if let Some(second) = function.attrs.iter().find(is_ours) {
            let message = "a handler takes one `#[cached]` or one `#[invalidates]`";
            return Err(Error::new_spanned(second, message));
        }
        let arguments = function.sig.inputs.iter().enumerate().map(Argument::read);
        Ok(Self { arguments: arguments.collect::<Result<_>>()?, function })
    }

    /// Awaits the original function, and makes a response of its result.
    pub(crate) fn call(&self) -> TokenStream {
        let (mut name, signature) = (uncached_name(&self.function), &self.function.sig);
        let generics = signature.generics.params.iter().filter_map(|parameter| match parameter {
            GenericParam::Type(parameter) => Some(&parameter.ident),
            GenericParam::Const(parameter) => Some(&parameter.ident),
            GenericParam::Lifetime(_) => None,
        });
        let passed = self.arguments.iter().filter(|argument| argument.mark != Some(Mark::Check));
        let passed = passed.map(|argument| &argument.name);
        let span = match &signature.output {
            ReturnType::Type(_, output) => output.span(),
            ReturnType::Default => name.span(),
        };
        // So that a result which is no response is reported at the return type.
        name.set_span(name.span().located_at(span));
        quote_spanned! {span=>
            ::cache_layer::__private::IntoResponse::into_response(
                #name::<#(#generics),*>(#(#passed),*).await
            )
        }
    }
}

impl Argument {
    fn read((index, input): (usize, &FnArg)) -> Result<Self> {
        let FnArg::Typed(typed) = input else {
            return Err(Error::new_spanned(input, "a handler does not take `self`"));
        };
        let mut mark = None;
        for attribute in typed.attrs.iter().filter(|attribute| Mark::of(attribute).is_some()) {
            attribute.meta.require_path_only()?;
            if std::mem::replace(&mut mark, Mark::of(attribute)).is_some() {
                return Err(Error::new_spanned(attribute, "an argument takes one mark"));
            }
        }
        let is_unused = matches!(*typed.pat, Pat::Wild(_) | Pat::Ident(_))
            && typed.pat.to_token_stream().to_string().starts_with('_');
        if mark == Some(Mark::Check) && !is_unused {
            let message = "the body cannot use a `#[check]` argument, since everyone who passes \
                           shares the response: name it `_`, or mark it `#[key]`";
            return Err(Error::new_spanned(&typed.pat, message));
        }
        let span = Span::mixed_site().located_at(typed.ty.span());
        let name = Ident::new(&format!("argument_{index}"), span);
        Ok(Self { name, ty: Type::clone(&typed.ty), mark })
    }
}
