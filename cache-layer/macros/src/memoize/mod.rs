//! `#[memoize]`: the function's body becomes a loader, which owns copies of the arguments.
//!
//! The body stays inside the function, since a method in a trait's `impl` can have no neighbour.

mod arguments;
mod options;

use std::hash::{DefaultHasher, Hash, Hasher};

use proc_macro2::{Group, Span, TokenStream, TokenTree};
use quote::{ToTokens, quote, quote_spanned};
use syn::ext::IdentExt;
use syn::spanned::Spanned;
use syn::{Error, Ident, ItemFn, Result, ReturnType, Type, parse_quote};

use self::arguments::{Argument, own_self};
use self::options::Options;
use crate::argument::Mark;
use crate::tags;

pub(crate) fn expand(settings: TokenStream, function: TokenStream) -> TokenStream {
    let mut original: ItemFn = match syn::parse2(function.clone()) {
        Ok(function) => function,
        Err(error) => return TokenStream::from_iter([error.into_compile_error(), function]),
    };
    Function::read(settings, original.clone()).map(|it| it.wrap()).unwrap_or_else(|error| {
        // The function as it was keeps its callers from adding errors of their own.
        original.sig.inputs.iter_mut().for_each(|input| drop(Mark::take(input, Mark::Batch)));
        TokenStream::from_iter([error.into_compile_error(), original.into_token_stream()])
    })
}

struct Function {
    item: ItemFn,
    options: Options,
    arguments: Vec<Argument>,
    cache: TokenStream,
    output: Type,
    /// Statements that give the values of the holes which name arguments, the batch's id, and the result.
    holes: [TokenStream; 3],
}

/// A name that the function's own code cannot see.
fn private(name: &str) -> Ident {
    Ident::new(name, Span::mixed_site())
}

impl Function {
    fn read(settings: TokenStream, mut item: ItemFn) -> Result<Self> {
        if item.sig.asyncness.is_none() {
            return Err(Error::new_spanned(item.sig.fn_token, "`#[memoize]` is for an `async fn`"));
        }
        let options = Options::parse(settings)?;
        let inputs = item.sig.inputs.iter_mut().enumerate();
        let arguments: Vec<_> =
            inputs.map(|(index, input)| Argument::take(index, input)).collect::<Result<_>>()?;
        let given =
            arguments.iter().find(|it| it.may_be_cache()).map(|it| it.name.to_token_stream());
        let message = "say which cache to use, as in `cache = self.cache`, or take a `&Cache`";
        let cache = options.cache.as_ref().map(ToTokens::to_token_stream).or(given);
        let cache = cache.ok_or_else(|| Error::new(Span::call_site(), message))?;
        let output = match &item.sig.output {
            ReturnType::Type(_, output) => Type::clone(output),
            ReturnType::Default => parse_quote!(()),
        };
        let mut function =
            Self { item, options, arguments, cache, output, holes: Default::default() };
        function.check()?;
        function.read_holes().map(|()| function)
    }

    fn check(&self) -> Result<()> {
        if let Some(second) = self.batches().nth(1) {
            return Err(Error::new_spanned(&second.ty, "only one argument can be the `#[batch]`"));
        }
        if let (Some(answer), Some(_)) = (self.options.answers.first(), self.batches().next()) {
            let message = "a batch has no answers: leave an id out of the result instead";
            return Err(Error::new_spanned(&answer.pattern, message));
        }
        Ok(())
    }

    fn read_holes(&mut self) -> Result<()> {
        let it = private("root");
        for template in &self.options.tags {
            for (hole, _) in tags::holes(&template.value()) {
                let root = hole.split('.').next().unwrap_or_default();
                let argument = self.arguments.iter().find(|argument| argument.name.unraw() == root);
                let collect = tags::collect(hole, &it, template, false)?;
                match argument {
                    _ if root == "result" => self.holes[2].extend(quote!({ #collect })),
                    Some(Argument { mark: Some(Mark::Batch), .. }) => {
                        self.holes[1].extend(quote!({ #collect }));
                    }
                    Some(argument) => {
                        let (_, value) = argument.borrowed();
                        self.holes[0].extend(quote!({ let #it = #value; #collect }));
                    }
                    None => {
                        let message =
                            format!("there is no argument `{root}`: name an argument, or `result`");
                        return Err(Error::new(template.span(), message));
                    }
                }
            }
        }
        Ok(())
    }

    fn batches(&self) -> impl Iterator<Item = &Argument> {
        self.arguments.iter().filter(|argument| argument.mark == Some(Mark::Batch))
    }

    fn wrap(&self) -> TokenStream {
        let Self { item: ItemFn { attrs, vis, sig, .. }, options, cache, output, .. } = self;
        let library = quote!(::cache_layer::__private::memoize);
        let [call, returns, convert, it] = ["call", "returns", "convert", "it"].map(private);
        let keys = self.arguments.iter().map(|argument| argument.add_to_key(&quote!(#call.key)));
        let (policy, name, text) =
            (options.settings.policy("Function"), sig.ident.to_string(), self.text());
        let conversion = match &options.map_error {
            Some(map) => quote!(#returns.converting(#map)),
            None => {
                let method = quote_spanned!(output.span()=> convert);
                quote!((&&&#returns.error()).#method())
            }
        };

        let (root, values, body) = (private("root"), tags::values(), self.body());
        let [of_arguments, of_id, of_result] = &self.holes;
        let known = quote!({
            #[allow(unused_mut)]
            let mut #values = ::cache_layer::__private::holes::Values::default();
            #of_arguments
            #values
        });
        let [of_id, of_result] = [of_id, of_result].map(|holes| {
            quote!(|#[allow(unused_variables)] #root, #[allow(unused_variables)] #values| { #holes })
        });
        let copies = self.arguments.iter().filter(|it| it.mark != Some(Mark::Batch));
        let copies = copies.map(Argument::make_copy);
        let (method, first, rest) = match self.batches().next() {
            Some(Argument { name, copy, .. }) => (
                quote!(run_batch),
                quote!(#returns),
                quote!(&#name, #known, #of_id, #of_result, { #(#copies)* move |#copy| #body }),
            ),
            None => {
                let numbers = Vec::from_iter((0..=u8::MAX).take(options.answers.len()));
                let patterns = options.answers.iter().map(|answer| &answer.pattern);
                let errors = options.answers.iter().map(|answer| &answer.error);
                let answers = quote!(#returns.answers(|#it| match #it {
                    #(#patterns => ::core::result::Result::Ok(#numbers),)*
                    #[allow(unreachable_patterns)]
                    #it => ::core::result::Result::Err(#it),
                }));
                let from_answer = quote!(|#it| match #it {
                    #(#numbers => #errors,)*
                    _ => ::core::unreachable!("the key names the answers"),
                });
                let rest =
                    quote!(#from_answer, || #known, #of_result, || { #(#copies)* move || #body });
                (quote!(run), answers, rest)
            }
        };
        let comparison = quote_spanned!(output.span()=> comparison);
        let stored = self.batches().next().map_or(quote!(stored), |_| quote!(stored_for_id));
        quote! {
            #(#attrs)* #vis #sig {
                #[allow(unused_imports)]
                use #library::{Compared as _, Converts as _, Measured as _, Returned as _, Stuck as _};
                static __FUNCTION: ::std::sync::LazyLock<#library::Function> = ::std::sync::LazyLock::new(
                    || #library::Function::new(#policy, ::core::concat!(::core::module_path!(), "::", #name), #text),
                );
                #[allow(unused_mut)]
                let mut #call = __FUNCTION.call(|| ());
                #(#keys)*
                let #returns = (&&&#library::Probe::<#output>(::core::marker::PhantomData)).returns();
                let #convert = #conversion;
                #call.#method(&#cache, (&&#returns.#stored()).#comparison(), #first, #convert, #rest).await
            }
        }
    }

    /// An expression that differs between functions which could give other results or tags.
    fn text(&self) -> TokenStream {
        let Self { item: ItemFn { sig, block, .. }, options, arguments, .. } = self;
        let (tags, answers) = (&options.tags, options.answers.iter().map(|answer| &answer.pattern));
        let bindings = arguments.iter().map(Argument::bind);
        let mut hasher = DefaultHasher::new();
        quote!(#sig #(#bindings)* #block #(#tags)* #(#answers)*).to_string().hash(&mut hasher);
        let text = hasher.finish();
        // In a block, it may have a sibling with the same path and text, but other items in scope.
        let may_be_in_block =
            proc_macro::Span::call_site().column() > 1 && sig.receiver().is_none();
        if may_be_in_block {
            quote!((#text, ::core::line!(), ::core::column!()))
        } else {
            quote!(#text)
        }
    }

    /// A future that runs the body on the copies of the arguments.
    fn body(&self) -> TokenStream {
        let (output, it) = (&self.output, private("it"));
        let (bindings, statements) =
            (self.arguments.iter().map(Argument::bind), &self.item.block.stmts);
        let statements = without_self(quote!(#(#statements)*));
        quote!(async move {
            // Tells the compiler what `?` and `return` convert to.
            if let ::core::option::Option::Some(#it) = ::core::option::Option::None::<#output> {
                return #it;
            }
            #(#bindings)*
            { #statements }
        })
    }
}

/// Renames the value `self`, and leaves the module `self::` alone.
fn without_self(tokens: TokenStream) -> TokenStream {
    let mut tokens = tokens.into_iter().peekable();
    let renamed = std::iter::from_fn(|| {
        let token = tokens.next()?;
        let is_path = matches!(tokens.peek(), Some(TokenTree::Punct(it)) if it.as_char() == ':');
        Some(match token {
            TokenTree::Ident(name) if name == "self" && !is_path => own_self(name.span()).into(),
            TokenTree::Group(group) => {
                let mut renamed = Group::new(group.delimiter(), without_self(group.stream()));
                renamed.set_span(group.span());
                TokenTree::Group(renamed)
            }
            other => other,
        })
    });
    renamed.collect()
}
