//! The function under an attribute: its marked arguments, and what stays of it as `NAME_uncached`.

use proc_macro2::{Group, Span, TokenStream, TokenTree};
use quote::{ToTokens, format_ident, quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{Attribute, Error, FnArg, GenericParam, Ident, ItemFn, Pat, Result, ReturnType, Type};

use crate::argument::Mark;

pub(crate) struct Argument {
    /// The wrapper's name for its value.
    pub(crate) name: Ident,
    pub(crate) pattern: Pat,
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
            #(#docs)* #[allow(non_upper_case_globals, private_bounds, private_interfaces)]
            #[allow(clippy::too_many_arguments, clippy::type_complexity)]
            #visibility #wrapper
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
        if !matches!(Mark::take(&mut input, Mark::Check), Ok(Some(Mark::Check))) {
            original.sig.inputs.push(input);
        }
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
        let arguments = function.sig.inputs.iter().cloned().enumerate().map(Argument::read);
        Ok(Self { arguments: arguments.collect::<Result<_>>()?, function })
    }

    pub(crate) fn has_no_output(&self) -> bool {
        matches!(self.function.sig.output, ReturnType::Default)
    }

    /// The arguments' types, in nested pairs.
    pub(crate) fn input_types(&self) -> TokenStream {
        self.arguments
            .iter()
            .rev()
            .fold(quote!(()), |rest, Argument { ty, .. }| quote!((#ty, #rest)))
    }

    /// A response that stands in for the original function's result.
    pub(crate) fn response_type(&self) -> TokenStream {
        let written = match &self.function.sig.output {
            ReturnType::Type(_, output) => without_captures(output.to_token_stream()),
            ReturnType::Default => quote!(()),
        };
        quote!(::cache_layer::__private::Typed<::cache_layer::__private::Response, #written>)
    }

    /// Those that the original function takes.
    pub(crate) fn passed(&self) -> impl Iterator<Item = &Argument> {
        self.arguments.iter().filter(|argument| argument.mark != Some(Mark::Check))
    }

    /// A call of the original function that only names its type.
    pub(crate) fn uncalled(&self) -> TokenStream {
        let arguments = self.passed().map(|_| quote!(::cache_layer::__private::never()));
        let name = uncached_name(&self.function);
        quote!(#name(#(#arguments),*))
    }

    /// Awaits the original function, lets `inspect` see its `output()`, and makes a response of that.
    pub(crate) fn call(&self, inspect: &TokenStream) -> TokenStream {
        let (name, signature) = (uncached_name(&self.function), &self.function.sig);
        let generics = signature.generics.params.iter().filter_map(|parameter| match parameter {
            GenericParam::Type(parameter) => Some(&parameter.ident),
            GenericParam::Const(parameter) => Some(&parameter.ident),
            GenericParam::Lifetime(_) => None,
        });
        let passed = self.passed().map(|argument| &argument.name);
        let span = match &signature.output {
            ReturnType::Type(_, output) => output.span(),
            ReturnType::Default => name.span(),
        };
        // So that a result which is no response is reported at the return type.
        let output = output();
        let response = quote_spanned!(span=> ::cache_layer::__private::respond((#output,).0));
        quote!({
            let #output = #name::<#(#generics),*>(#(#passed),*).await;
            #inspect
            #response
        })
    }
}

/// The original function's result, in the code that is written around it.
pub(crate) fn output() -> Ident {
    Ident::new("output", Span::mixed_site())
}

/// Turns each `use<..>` into `Sized`, since it would have to list the wrapper's own parameters.
fn without_captures(written: TokenStream) -> TokenStream {
    let (mut tokens, mut kept) = (written.into_iter(), TokenStream::new());
    while let Some(token) = tokens.next() {
        kept.extend(match token {
            TokenTree::Ident(word) if word == "use" => {
                tokens.find(|it| matches!(it, TokenTree::Punct(mark) if mark.as_char() == '>'));
                quote!(::core::marker::Sized)
            }
            TokenTree::Group(group) => {
                Group::new(group.delimiter(), without_captures(group.stream())).into_token_stream()
            }
            token => token.into(),
        });
    }
    kept
}

impl Argument {
    fn read((index, mut input): (usize, FnArg)) -> Result<Self> {
        let mark = Mark::take(&mut input, Mark::Check)?;
        let FnArg::Typed(typed) = input else {
            return Err(Error::new_spanned(input, "a handler does not take `self`"));
        };
        let is_unused = matches!(*typed.pat, Pat::Wild(_) | Pat::Ident(_))
            && typed.pat.to_token_stream().to_string().starts_with('_');
        if mark == Some(Mark::Check) && !is_unused {
            let message = "the body cannot use a `#[check]` argument, since everyone who passes \
                           shares the response: name it `_`, or mark it `#[key]`";
            return Err(Error::new_spanned(&typed.pat, message));
        }
        let span = Span::mixed_site().located_at(typed.ty.span());
        let name = Ident::new(&format!("argument_{index}"), span);
        Ok(Self { name, pattern: *typed.pat, ty: *typed.ty, mark })
    }
}
