//! The settings of `#[memoize]`: its own, and those that it shares with `#[cached]`.

use proc_macro2::TokenStream;
use quote::ToTokens;
use syn::meta::ParseNestedMeta;
use syn::parse::{Parse, ParseStream, Parser};
use syn::punctuated::Punctuated;
use syn::{Expr, LitStr, Pat, Result, Token, parenthesized, token};

use crate::settings::{self, Settings};

#[derive(Default)]
pub(super) struct Options {
    pub(super) settings: Settings,
    pub(super) cache: Option<Expr>,
    pub(super) map_error: Option<Expr>,
    pub(super) tags: Vec<LitStr>,
    pub(super) answers: Vec<Answer>,
}

/// An error that is an answer: how to know it, and how to make it again.
pub(super) struct Answer {
    pub(super) pattern: Pat,
    pub(super) error: TokenStream,
}

impl Parse for Answer {
    fn parse(input: ParseStream<'_>) -> Result<Self> {
        let pattern = Pat::parse_single(input)?;
        let error = match input.parse::<Option<Token![=>]>>()? {
            Some(_) => input.parse::<Expr>()?.into_token_stream(),
            None => pattern.to_token_stream(),
        };
        Ok(Self { pattern, error })
    }
}

impl Options {
    pub(super) fn parse(tokens: TokenStream) -> Result<Self> {
        let mut options = Self::default();
        syn::meta::parser(|setting| options.read(&setting)).parse2(tokens)?;
        Ok(options)
    }

    fn read(&mut self, setting: &ParseNestedMeta<'_>) -> Result<()> {
        match self.settings.name(setting)?.as_str() {
            "cache" => self.cache = Some(setting.value()?.parse()?),
            "map_error" => self.map_error = Some(setting.value()?.parse()?),
            "tags" => {
                self.tags = settings::list(setting)?;
                self.tags.iter().for_each(|tag| self.settings.add_tag(tag.clone(), true));
            }
            "answers" if setting.input.peek(token::Paren) => {
                let list;
                parenthesized!(list in setting.input);
                self.answers.extend(Punctuated::<Answer, Token![,]>::parse_terminated(&list)?);
                if self.answers.len() > usize::from(u8::MAX) {
                    return Err(setting.error("a function has at most 255 answers"));
                }
            }
            "answers" => {
                return Err(setting.error("expected a list, as in `answers(Error::NotFound)`"));
            }
            name => self.settings.read(name, setting)?,
        }
        Ok(())
    }
}
