//! The usual spelling of an id that a parser or a database would take in several.
//!
//! It is only ever used beside the spelling that was given, so taking two ids for one can only purge
//! too much.

use std::borrow::Cow;

/// A UUID in lower case with hyphens, a number without `+` or leading zeros, and other text in lower
/// case. Space around it goes.
pub(crate) fn usual_spelling(id: &str) -> Cow<'_, str> {
    let lower = id.trim().to_lowercase();
    let number = || Some(lower.parse::<i128>().ok()?.to_string());
    let usual = uuid(&lower).or_else(number).unwrap_or(lower);
    if usual == id { id.into() } else { usual.into() }
}

/// A tag such as `row:007` with the ids after its first colon in their usual spelling, if they are not.
pub(crate) fn usual_tag(tag: &str) -> Option<String> {
    let (kind, ids) = tag.split_once(':')?;
    let usual = Vec::from_iter(ids.split(':').map(usual_spelling)).join(":");
    (usual != ids).then(|| format!("{kind}:{usual}"))
}

fn uuid(text: &str) -> Option<String> {
    let bare = text.trim_start_matches("urn:uuid:").trim_matches(['{', '}']);
    let hex = (bare.len() >= 32).then(|| bare.replace('-', ""))?;
    (hex.len() == 32 && hex.bytes().all(|byte| byte.is_ascii_hexdigit()))
        .then(|| [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-"))
}
