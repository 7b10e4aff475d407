//! An attribute's settings, as written. The library's table knows their names and ranges, and judges
//! each in a constant.

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, quote, quote_spanned};
use syn::meta::ParseNestedMeta;
use syn::punctuated::Punctuated;
use syn::spanned::Spanned;
use syn::{Expr, ExprLit, Ident, Lit, LitStr, Result, Token, parenthesized, token};

#[derive(Default)]
pub(crate) struct Settings {
    seen: Vec<String>,
    /// A name, an expression for its `Value`, and where each of them was written.
    given: Vec<(String, TokenStream, [Span; 2])>,
    /// The templates that the function's arguments or result fill.
    late: Vec<LitStr>,
}

impl Settings {
    /// The setting's name, unless it has been given before.
    pub(crate) fn name(&mut self, setting: &ParseNestedMeta<'_>) -> Result<String> {
        let name = setting.path.to_token_stream().to_string();
        if self.seen.contains(&name) {
            return Err(setting.error(format!("`{name}` is given twice")));
        }
        self.seen.push(name.clone());
        Ok(name)
    }

    /// Reads `name`, `name = value` or `name("one", "two")`.
    pub(crate) fn read(&mut self, name: &str, setting: &ParseNestedMeta<'_>) -> Result<()> {
        let at = setting.path.span();
        if setting.input.peek(token::Paren) {
            list(setting)?.iter().for_each(|member| self.add_member(name, at, member));
        } else if setting.input.peek(Token![=]) {
            let written: Expr = setting.value()?.parse()?;
            self.given.push((name.into(), value(&written), [at, written.span()]));
        } else {
            self.given.push((name.into(), quote!(Flag(true)), [at; 2]));
        }
        Ok(())
    }

    fn add_member(&mut self, name: &str, at: Span, member: &LitStr) {
        self.given.push((name.into(), quote!(Member(#member)), [at, member.span()]));
    }

    /// `is_late` says that it names more than the URL.
    pub(crate) fn add_tag(&mut self, template: LitStr, is_late: bool) {
        if is_late {
            self.late.push(template)
        } else {
            self.add_member("tags", template.span(), &template)
        }
    }

    /// An expression for the policy of a `Subject`.
    pub(crate) fn policy(&self, subject: &str) -> TokenStream {
        let library = quote!(::cache_layer::__private::settings);
        let subject = Ident::new(subject, Span::call_site());
        let given =
            self.given.iter().map(|(name, value, _)| quote!((#name, #library::Value::#value)));
        let values = self.given.iter().enumerate().map(|(index, (.., [_, span]))| {
            refuse(&quote!(#library::value_fault(__GIVEN[#index])), *span)
        });
        let spans = self.given.iter().map(|(.., [span, _])| *span).chain([Span::call_site()]);
        let checks = spans.enumerate().map(|(index, span)| {
            refuse(&quote!(#library::fault(__GIVEN, #index, #library::Subject::#subject)), span)
        });
        let late = self.late.iter().map(template);
        quote!({
            #[allow(clippy::unnecessary_cast, trivial_numeric_casts)]
            const __GIVEN: &[#library::Given<'static>] = &[#(#given),*];
            #(#values)* #(#checks)*
            #library::policy(__GIVEN, &[#(#late),*], #library::Subject::#subject)
        })
    }
}

fn value(written: &Expr) -> TokenStream {
    match written {
        // A value that a `macro_rules!` passed on.
        Expr::Group(group) => value(&group.expr),
        Expr::Lit(ExprLit { lit: Lit::Bool(on), .. }) => quote!(Flag(#on)),
        Expr::Lit(ExprLit { lit: Lit::Str(text), .. }) => {
            let duration = humantime::parse_duration(&text.value()).ok();
            match duration.map(|it| (it.as_secs(), it.subsec_nanos())) {
                Some((seconds, nanos)) => quote! {
                    Text(#text, ::core::option::Option::Some(::core::time::Duration::new(#seconds, #nanos)))
                },
                None => quote!(Text(#text, ::core::option::Option::None)),
            }
        }
        // Such as `30s`, which no setting takes.
        Expr::Lit(ExprLit { lit: Lit::Int(number), .. }) => {
            let is_plain = number.suffix().is_empty() || number.suffix().starts_with('u');
            let number = number.base10_parse().ok().filter(|_| is_plain).unwrap_or(-1.0_f64);
            quote!(Number(#number))
        }
        _ => quote!(Number((#written) as f64)),
    }
}

/// `name("one", "two")`.
pub(crate) fn list(setting: &ParseNestedMeta<'_>) -> Result<Vec<LitStr>> {
    if !setting.input.peek(token::Paren) {
        let name = setting.path.to_token_stream();
        return Err(setting.error(format!("expected a list, as in `{name}(\"one\", \"two\")`")));
    }
    let items;
    parenthesized!(items in setting.input);
    Ok(Punctuated::<LitStr, Token![,]>::parse_terminated(&items)?.into_iter().collect())
}

/// The text of a template, which the library's own parser has judged.
pub(crate) fn template(literal: &LitStr) -> TokenStream {
    let fault = quote!(::cache_layer::__private::settings::template_fault(#literal));
    let check = refuse(&fault, literal.span());
    quote!({ #check #literal })
}

/// A constant that does not compile if `fault` is some.
fn refuse(fault: &TokenStream, span: Span) -> TokenStream {
    let (name, fail) =
        (quote_spanned!(span=> fault), quote_spanned!(span=> ::core::panic!("{}", fault)));
    quote! {
        const _: () = match #fault {
            ::core::option::Option::Some(#name) => #fail,
            ::core::option::Option::None => {}
        };
    }
}
