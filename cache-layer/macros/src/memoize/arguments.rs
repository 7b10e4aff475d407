//! The arguments of a memoized function: what each adds to the key, and how a load gets its copy.

use proc_macro2::{Span, TokenStream, TokenTree};
use quote::{ToTokens, format_ident, quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{Error, FnArg, Ident, Pat, ReceiverKind, Result, Type, parse_quote};

use crate::argument::{Mark, inside, named, referent};
use crate::key::{witness, witness_of_part};

pub(super) struct Argument {
    /// What the function calls it.
    pub(super) name: Ident,
    /// What the load calls its copy.
    pub(super) copy: Ident,
    /// What the body calls it.
    pattern: TokenStream,
    pub(super) ty: Type,
    pub(super) mark: Option<Mark>,
}

/// What the body calls `self`, which cannot be bound anew.
pub(super) fn own_self(span: Span) -> Ident {
    Ident::new("__self", span)
}

impl Argument {
    /// Leaves `input` as a plain name and a type.
    pub(super) fn take(index: usize, input: &mut FnArg) -> Result<Self> {
        let mark = Mark::take(input, Mark::Batch)?;
        let (name, pattern, ty) = match input {
            FnArg::Receiver(receiver) => {
                let (span, mutability) = (receiver.self_token.span, receiver.mutability.take());
                let own = Ident::new("Self", span);
                let ty = match &receiver.kind {
                    ReceiverKind::Reference(and, _, mutable) => parse_quote!(#and #mutable #own),
                    ReceiverKind::Typed(_, ty) => Type::clone(ty),
                    _ => parse_quote!(#own),
                };
                let renamed = own_self(span);
                (Ident::new("self", span), quote!(#mutability #renamed), ty)
            }
            FnArg::Typed(typed) => {
                let name = match &*typed.pat {
                    Pat::Ident(pattern) => pattern.ident.clone(),
                    _ => format_ident!("argument_{index}", span = Span::mixed_site()),
                };
                let pattern = std::mem::replace(&mut *typed.pat, parse_quote!(#name));
                (name, pattern.into_token_stream(), Type::clone(&typed.ty))
            }
        };
        if matches!(&ty, Type::Reference(reference) if reference.mutability.is_some()) {
            let message = "a load runs on a task of its own, so it cannot borrow mutably: pass a \
                           handle that can be cloned, such as a pool";
            return Err(Error::new_spanned(&ty, message));
        }
        let copy = Ident::new(&format!("copy_{index}"), Span::mixed_site().located_at(ty.span()));
        Ok(Self { name, copy, pattern, ty, mark })
    }

    /// Only its name says so, and a type of the application's may have the same.
    pub(super) fn may_be_cache(&self) -> bool {
        self.mark != Some(Mark::Key) && named(self.borrowed().0, &["Cache"]).is_some()
    }

    /// The type that it is or refers to, and a reference to that.
    pub(super) fn borrowed(&self) -> (&Type, TokenStream) {
        let name = &self.name;
        referent(&self.ty).map_or_else(|| (&self.ty, quote!(&#name)), |ty| (ty, quote!(#name)))
    }

    fn optional_referent(&self) -> Option<&Type> {
        referent(inside(&self.ty, &["Option"])?)
    }

    pub(super) fn add_to_key(&self, key: &TokenStream) -> TokenStream {
        let (ty, value) = self.borrowed();
        let (span, named) = (ty.span(), nameable(ty));
        let (name, it) = (&self.name, Ident::new("it", Span::mixed_site().located_at(span)));
        let inner = witness(key, &quote!(#it), span);
        let witness = match self.mark {
            None if self.may_be_cache() => {
                return quote!({
                    use ::cache_layer::__private::key::{Namesake as _, Part as __Part};
                    if let ::core::option::Option::Some(#it) = (&&__Part(#value)).unless_cache() {
                        #key.add(#it);
                        #inner
                    }
                });
            }
            None if self.optional_referent().is_some() => {
                quote!(if let ::core::option::Option::Some(#it) = #name #inner)
            }
            None => witness(key, &value, span),
            Some(Mark::Key) => {
                let witness = witness_of_part(key, &value, span);
                return quote!(#key.add(&<#named as ::cache_layer::KeyPart>::key_part(#value)); #witness);
            }
            Some(_) => return TokenStream::new(),
        };
        quote!(#key.add::<#named>(#value); #witness)
    }

    pub(super) fn make_copy(&self) -> TokenStream {
        let (Self { name, copy, .. }, (ty, value)) = (self, self.borrowed());
        let make = |ty: TokenStream| quote!(::cache_layer::__private::memoize::copy::<#ty>);
        match (self.optional_referent().map(nameable).map(make), make(nameable(ty))) {
            (Some(make), _) => quote!(let #copy = #name.map(#make);),
            (None, make) => quote!(let #copy = #make(#value);),
        }
    }

    /// Gives the body the argument as it declared it.
    pub(super) fn bind(&self) -> TokenStream {
        let Self { copy, pattern, ty, .. } = self;
        let borrow = |ty: &Type| match is_opaque(ty.to_token_stream()) {
            true => quote!(::core::convert::identity),
            false => quote_spanned!(ty.span()=> ::core::borrow::Borrow::<#ty>::borrow),
        };
        let value = match (referent(ty).map(borrow), self.optional_referent().map(borrow)) {
            (Some(borrow), _) => quote!(#borrow(&#copy)),
            (_, Some(borrow)) => quote!(#copy.as_ref().map(#borrow)),
            _ => quote!(::core::clone::Clone::clone(&#copy)),
        };
        quote!(#[allow(unused_variables)] let #pattern = #value;)
    }
}

/// Whether the type has an `impl Trait` in it.
fn is_opaque(ty: TokenStream) -> bool {
    ty.into_iter().any(|token| match token {
        TokenTree::Group(group) => is_opaque(group.stream()),
        token => matches!(token, TokenTree::Ident(word) if word == "impl"),
    })
}

/// The type as an expression can name it.
fn nameable(ty: &Type) -> TokenStream {
    let written = ty.to_token_stream();
    if is_opaque(written.clone()) { quote_spanned!(ty.span()=> _) } else { written }
}
