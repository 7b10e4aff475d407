//! GraphQL and JSON-RPC, which send writes and errors where HTTP sees only a read and a 200.

use std::borrow::Cow;

use http::header::CONTENT_TYPE;
use http::{HeaderMap, Uri};
use serde::Deserialize;
use serde::de::IgnoredAny;

#[derive(Deserialize)]
struct Request<'a> {
    #[serde(borrow)]
    query: Option<Cow<'a, str>>,
    /// A persisted query has these in place of its text.
    extensions: Option<IgnoredAny>,
    jsonrpc: Option<IgnoredAny>,
}

#[derive(Deserialize)]
struct Reply {
    errors: Option<Vec<IgnoredAny>>,
    error: Option<IgnoredAny>,
    jsonrpc: Option<IgnoredAny>,
}

/// The message, or each one of a batch.
fn messages<'a, T: Deserialize<'a>>(json: &'a [u8]) -> Vec<T> {
    match json.trim_ascii_start().first() {
        Some(b'[') => serde_json::from_slice(json).unwrap_or_default(),
        _ => serde_json::from_slice(json).into_iter().collect(),
    }
}

/// Whether a request is in one of the two protocols.
pub(crate) fn is_call(uri: &Uri, headers: &HeaderMap, body: Option<&[u8]>) -> bool {
    let Some(body) = body else {
        let is_document = |(name, text): (Cow<'_, str>, Cow<'_, str>)| {
            matches!(&*name, "query" | "extensions") && text.contains('{')
        };
        let query = uri.query().unwrap_or_default().as_bytes();
        let may_have_braces = query.iter().any(|byte| matches!(byte, b'{' | b'%'));
        return may_have_braces && form_urlencoded::parse(query).any(is_document);
    };
    let is_call = |it: &Request<'_>| {
        it.query.as_ref().is_some_and(|text| text.contains('{'))
            || it.extensions.is_some()
            || it.jsonrpc.is_some()
    };
    is_bare_graphql(headers) || messages(body).iter().any(is_call)
}

fn is_bare_graphql(headers: &HeaderMap) -> bool {
    let kind = headers.get(CONTENT_TYPE).map_or(&[][..], |kind| kind.as_bytes());
    kind.split(|&byte| byte == b';')
        .next()
        .is_some_and(|it| it.trim_ascii() == b"application/graphql")
}

/// Whether a body holds a GraphQL mutation or subscription. Hits ask this, so most bodies are not parsed.
pub(crate) fn is_mutation(headers: &HeaderMap, body: &[u8]) -> bool {
    let Ok(text) = str::from_utf8(body) else { return false };
    if !["mutation", "subscription", "\\u"].iter().any(|word| text.contains(word)) {
        return false;
    }
    match is_bare_graphql(headers) {
        true => writes(text),
        false => {
            messages(body).iter().any(|it: &Request<'_>| it.query.as_deref().is_some_and(writes))
        }
    }
}

/// Whether one of those two words stands before a selection set, outside any other. Braces in a string
/// or a comment can hide the depth, so with either of those the word counts wherever it is.
fn writes(document: &str) -> bool {
    let (is_simple, mut depth) = (!document.contains(['"', '#']), 0);
    document.split_inclusive(['{', '}']).any(|piece| {
        let mut words = piece.split(|it: char| !it.is_alphanumeric() && it != '_');
        let opens = piece.ends_with('{');
        let is_operation = if is_simple { depth == 0 && opens } else { document.contains('{') };
        depth += if opens { 1 } else { -1 };
        is_operation && words.any(|word| matches!(word, "mutation" | "subscription"))
    })
}

/// Whether a reply, or any one of a batch, reports an error.
pub(crate) fn reports_error(body: &[u8]) -> bool {
    messages(body).iter().any(|reply: &Reply| {
        reply.errors.as_ref().is_some_and(|errors| !errors.is_empty())
            || (reply.error.is_some() && reply.jsonrpc.is_some())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_operation_of_that_kind_is_a_write() {
        for (document, is_write) in [
            ("mutation { a }", true),
            ("query A { a } mutation B($x: In = {y: 1}) { b }", true),
            ("query A { a(x: \"{\") } mutation { b }", true),
            ("# {\nsubscription{a}", true),
            ("{ mutation { id } }", false),
            ("query mutations { subscription { plan } }", false),
            ("gene mutation", false),
        ] {
            assert_eq!(writes(document), is_write, "{document}");
        }
    }
}
