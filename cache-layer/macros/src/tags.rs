//! The holes of an attribute's tag templates that name its arguments or its result.
//!
//! The library fills the templates. This writes the code that gives it those holes' values.

use proc_macro2::{Span, TokenStream};
use quote::{quote, quote_spanned};
use syn::ext::IdentExt;
use syn::{Error, Ident, LitStr, Member, Pat, Result};

use crate::handler::{Argument, Handler, output};

/// Statements that add to the `values()` in scope.
#[derive(Default)]
pub(crate) struct Holes {
    /// They run before the handler takes its arguments.
    pub(crate) before: TokenStream,
    /// They run once it has given its `output()`.
    pub(crate) after: TokenStream,
    pub(crate) warnings: TokenStream,
    names: Vec<String>,
}

pub(crate) fn values() -> Ident {
    Ident::new("values", Span::mixed_site())
}

/// The name of each hole, and whether it is optional. The library judges the rest of the text.
pub(crate) fn holes(template: &str) -> impl Iterator<Item = (&str, bool)> {
    template.split('{').skip(1).filter_map(|rest| {
        let hole = rest.split_once('}')?.0.split(':').next()?;
        Some((hole.trim_end_matches('?'), hole.ends_with('?')))
    })
}

impl Holes {
    pub(crate) fn is_empty(&self) -> bool {
        self.names.is_empty()
    }

    /// Returns whether the template names anything but URL parameters.
    pub(crate) fn read(&mut self, template: &LitStr, handler: &Handler) -> Result<bool> {
        let mut names_values = false;
        for (name, is_optional) in holes(&template.value()) {
            if self.names.iter().any(|known| known == name) || self.add(name, template, handler)? {
                names_values = true;
            } else if !is_optional && name.contains('.') {
                self.warn(name, template);
            }
        }
        Ok(names_values)
    }

    fn add(&mut self, name: &str, template: &LitStr, handler: &Handler) -> Result<bool> {
        let root = name.split('.').next().unwrap_or_default();
        let values = values();
        let find = |wanted: &str| {
            handler.passed().find_map(|argument| {
                let (mut pattern, mut found) = (argument.pattern.clone(), None);
                isolate(&mut pattern, wanted, &mut found);
                Some((argument, pattern, found?))
            })
        };
        // An argument that only a template uses has an underscore, to keep the compiler quiet.
        match find(root).or_else(|| find(&format!("_{root}"))) {
            Some((Argument { name: argument, .. }, pattern, binding)) => {
                let collect = collect(name, &binding, template, true)?;
                self.before.extend(quote!({
                    #[allow(unused_variables, non_shorthand_field_patterns)]
                    let #pattern = &#argument;
                    #collect
                }));
            }
            None if root == "result" && name != root => {
                let (output, collect) = (output(), collect(name, &output(), template, true)?);
                self.before.extend(quote!(#values.begin(#name);));
                self.after.extend(quote!({ let #output = &#output; #collect }));
            }
            None => return Ok(false),
        }
        self.names.push(name.into());
        Ok(true)
    }

    /// It cannot be an error, since a URL parameter may have a dot in its name.
    fn warn(&mut self, name: &str, template: &LitStr) {
        let root = name.split('.').next().unwrap_or_default();
        let note = format!(
            "the handler has no argument `{root}`, so `{{{name}}}` is taken for a URL parameter: \
             name one of its arguments, or write `{{{name}?}}` if that is meant"
        );
        let constant = Ident::new("UNKNOWN_ARGUMENT", template.span());
        self.warnings.extend(quote!(const _: () = {
            #[deprecated(note = #note)]
            const #constant: () = ();
            #constant
        };));
    }
}

/// Loops that follow the hole's fields from `root`, through each `Option`, `Result` and list.
pub(crate) fn collect(
    name: &str,
    root: &Ident,
    template: &LitStr,
    has_url: bool,
) -> Result<TokenStream> {
    let (values, span) = (values(), template.span());
    let field = |field| {
        LitStr::new(field, span).parse::<Member>().map_err(|_| {
            Error::new(span, "write a name and its fields between `{` and `}`, as in `{user.id}`")
        })
    };
    let fields = name.split('.').skip(1).map(field).collect::<Result<Vec<_>>>()?;
    let it = Ident::new("it", Span::mixed_site().located_at(span));
    let library = quote!(::cache_layer::__private::holes);
    let open = |inside: TokenStream| {
        (0..3).fold(
            inside,
            |inside, _| quote!(for #it in (&&&#library::Hole(#it)).each() { #inside }),
        )
    };
    // A bare name may also be a URL parameter's, so its value need not be printable.
    let last = match fields.is_empty() && has_url {
        true => quote!(#values.offer((&&#library::Hole(#it)).text());),
        // In a tuple, so that the compiler reports it at the template.
        false => quote_spanned!(span=> #values.push((#it,).0);),
    };
    let loops = fields.iter().rev().fold(open(last), |inside, field| {
        let step = quote_spanned!(span=> let #it = &#it.#field;);
        open(quote!(#step #inside))
    });
    Ok(quote! {
        #[allow(unused_imports)]
        use #library::{Each as _, Text as _};
        #values.begin(#name);
        let #it = #root;
        #loops
    })
}

/// Makes the pattern one for a reference, and finds the binding called `wanted`.
fn isolate(pattern: &mut Pat, wanted: &str, found: &mut Option<Ident>) {
    let inner: Vec<&mut Pat> = match pattern {
        Pat::Ident(binding) => {
            (binding.by_ref, binding.mutability) = (None, None);
            if binding.ident.unraw() == wanted {
                *found = Some(binding.ident.clone());
            }
            binding.subpat.iter_mut().map(|(_, pattern)| &mut **pattern).collect()
        }
        Pat::Paren(it) => vec![&mut it.pat],
        Pat::Slice(it) => it.elems.iter_mut().collect(),
        Pat::Struct(it) => it.fields.iter_mut().map(|field| &mut *field.pat).collect(),
        Pat::Tuple(it) => it.elems.iter_mut().collect(),
        Pat::TupleStruct(it) => it.elems.iter_mut().collect(),
        Pat::Reference(_) | Pat::Or(_) | Pat::Macro(_) => {
            *pattern = syn::parse_quote!(_);
            Vec::new()
        }
        _ => Vec::new(),
    };
    inner.into_iter().for_each(|pattern| isolate(pattern, wanted, found));
}
