//! `#[parl::agent]` and `#[parl::tool]`.
//!
//! Each leaves its function as it is and hands the name to `parl::__export!`. The compiler checks
//! the types there, so finding the name is all the parsing that is needed.

use proc_macro::{Delimiter, Group, Ident, Literal, Punct, Spacing, Span, TokenStream, TokenTree};

/// Makes an `async fn(T) -> Result<Output, parl::Error>` the module's agent.
///
/// `T` is any type that serde can read from the intent, and `Output` any that it can write.
/// A module has one agent or one tool.
#[proc_macro_attribute]
pub fn agent(options: TokenStream, item: TokenStream) -> TokenStream {
    expand("agent", true, options, item)
}

/// Makes a `fn(T) -> Result<Output, parl::Error>` the module's tool.
///
/// `T` is any type that serde can read from the call's arguments, and `Output` any that it can
/// write. A module has one agent or one tool.
#[proc_macro_attribute]
pub fn tool(options: TokenStream, item: TokenStream) -> TokenStream {
    expand("tool", false, options, item)
}

fn expand(kind: &str, waits: bool, options: TokenStream, mut item: TokenStream) -> TokenStream {
    let addition = match function_name(waits, options, item.clone()) {
        Ok(name) => {
            let span = name.span();
            let arguments = [Ident::new(kind, span).into(), name.into()];
            invoke(["parl", "__export"], arguments, span)
        }
        Err((span, problem)) => {
            let message = Literal::string(&format!("#[parl::{kind}] {problem}"));
            invoke(["core", "compile_error"], [message.into()], span)
        }
    };
    item.extend(addition);
    item
}

/// The function's name, or where and how it is unfit.
fn function_name(
    waits: bool,
    options: TokenStream,
    item: TokenStream,
) -> Result<Ident, (Span, &'static str)> {
    if let Some(option) = options.into_iter().next() {
        return Err((option.span(), "takes no options: they go in parl.toml"));
    }
    let tokens: Vec<TokenTree> = item.into_iter().collect();
    let find = |word| {
        let is_word = |token: &_| matches!(token, TokenTree::Ident(it) if it.to_string() == word);
        tokens.iter().position(is_word)
    };
    let Some([_, TokenTree::Ident(name), next, ..]) = find("fn").map(|at| &tokens[at..]) else {
        return Err((Span::call_site(), "goes on a function"));
    };
    let problem = match next {
        _ if waits && find("async").is_none() => "needs an `async fn`",
        _ if !waits && find("async").is_some() => {
            "needs a plain `fn`: to wait for anything, use #[parl::agent]"
        }
        TokenTree::Group(parameters) if parameters.stream().is_empty() => {
            "needs a function with one argument: to ignore it, write `_: parl::Value`"
        }
        _ => return Ok(name.clone()),
    };
    Err((name.span(), problem))
}

/// `::path::to! { arguments }`, with its errors shown at `span`.
fn invoke(
    path: [&str; 2],
    arguments: impl IntoIterator<Item = TokenTree>,
    span: Span,
) -> Vec<TokenTree> {
    let mut tokens: Vec<TokenTree> = Vec::new();
    for part in path {
        tokens.push(Punct::new(':', Spacing::Joint).into());
        tokens.push(Punct::new(':', Spacing::Alone).into());
        tokens.push(Ident::new(part, span).into());
    }
    tokens.push(Punct::new('!', Spacing::Alone).into());
    tokens.push(Group::new(Delimiter::Brace, arguments.into_iter().collect()).into());
    tokens.iter_mut().for_each(|token| token.set_span(span));
    tokens
}
