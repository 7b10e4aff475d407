//! What can be read from how an argument is written: its mark, and the shape of its type.

use syn::{Attribute, Error, FnArg, GenericArgument, PathArguments, PathSegment, Result, Type};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Mark {
    Key,
    Unkeyed,
    /// Only for a handler.
    Check,
    /// Only for a memoized function.
    Batch,
}

impl Mark {
    /// Takes the marks off an argument, even if they are wrong, so that what is left compiles. `own` is
    /// the one that only this attribute has.
    pub(crate) fn take(input: &mut FnArg, own: Self) -> Result<Option<Self>> {
        let of = |attribute: &Attribute| match attribute.path().get_ident()?.to_string().as_str() {
            "key" => Some(Self::Key),
            "unkeyed" => Some(Self::Unkeyed),
            "check" if own == Self::Check => Some(own),
            "batch" if own == Self::Batch => Some(own),
            _ => None,
        };
        let attributes = match input {
            FnArg::Receiver(receiver) => &mut receiver.attrs,
            FnArg::Typed(typed) => &mut typed.attrs,
        };
        match &*Vec::from_iter(attributes.extract_if(.., |attribute| of(attribute).is_some())) {
            [] => Ok(None),
            [mark] => mark.meta.require_path_only().map(|_| of(mark)),
            [_, second, ..] => Err(Error::new_spanned(second, "an argument takes one mark")),
        }
    }
}

/// The last part of the type's path, if it has one of these names.
pub(crate) fn named<'a>(ty: &'a Type, names: &[&str]) -> Option<&'a PathSegment> {
    match ty {
        Type::Path(it) => {
            it.path.segments.last().filter(|last| names.iter().any(|name| last.ident == name))
        }
        // A type that a `macro_rules!` passed on.
        Type::Group(group) => named(&group.elem, names),
        _ => None,
    }
}

/// The first type argument of a type with one of these names.
pub(crate) fn inside<'a>(ty: &'a Type, names: &[&str]) -> Option<&'a Type> {
    let PathArguments::AngleBracketed(inside) = &named(ty, names)?.arguments else { return None };
    match inside.args.first()? {
        GenericArgument::Type(ty) => Some(ty),
        _ => None,
    }
}

pub(crate) fn referent(ty: &Type) -> Option<&Type> {
    match ty {
        Type::Reference(reference) => Some(&reference.elem),
        Type::Group(group) => referent(&group.elem),
        _ => None,
    }
}
