//! A response's header fields and tags in one small allocation. A `HeaderMap` takes over 100 bytes for
//! each field.

use bytes::Bytes;
use http::header::{self, HeaderName, HeaderValue};

use super::text;
use crate::http::rules::fields;

/// Each of these is written as its index, a byte that no name can hold.
static NAMES: [HeaderName; 8] = [
    header::CONTENT_LENGTH,
    header::CONTENT_TYPE,
    header::ETAG,
    header::DATE,
    header::CACHE_CONTROL,
    header::VARY,
    header::CONTENT_ENCODING,
    header::LAST_MODIFIED,
];

/// The same for values. A static one also has no count that all threads would write on a hit.
static VALUES: [HeaderValue; 8] = [
    HeaderValue::from_static("application/json"),
    HeaderValue::from_static("text/html; charset=utf-8"),
    HeaderValue::from_static("text/plain; charset=utf-8"),
    HeaderValue::from_static("private"),
    HeaderValue::from_static("accept-encoding"),
    HeaderValue::from_static("gzip"),
    HeaderValue::from_static("br"),
    HeaderValue::from_static("zstd"),
];

/// The length of the fields, then each name and each value on a line of its own, then the tags in
/// postcard. Neither a name nor a value can hold a line feed.
///
/// It is a copy, since a value may be a slice of a large read buffer, which it would keep alive.
pub(super) struct Packed(Box<[u8]>);

impl Packed {
    pub(super) fn new<'a>(
        fields: impl IntoIterator<Item = (&'a HeaderName, &'a HeaderValue)>,
        tags: &[&str],
    ) -> Self {
        let mut bytes = Vec::with_capacity(256);
        bytes.extend([0; 4]);
        let mut line = |index: Option<usize>, text: &[u8]| {
            match index {
                Some(index) => bytes.push(index as u8),
                None => bytes.extend_from_slice(text),
            }
            bytes.push(b'\n');
        };
        for (name, value) in fields {
            line(NAMES.iter().position(|it| it == name), name.as_ref());
            line(VALUES.iter().position(|it| it == value), value.as_bytes());
        }
        let length = bytes.len() as u32 - 4;
        bytes[..4].copy_from_slice(&length.to_le_bytes());
        // To shrink it in place would leave a gap in the heap beside every entry.
        Self(postcard::to_extend(tags, bytes).unwrap_or_default()[..].into())
    }

    pub(super) fn size(&self) -> usize {
        self.0.len()
    }

    /// The fields and the tags.
    fn halves(&self) -> (&[u8], &[u8]) {
        let Some((length, rest)) = self.0.split_first_chunk() else { return (&[], &[]) };
        rest.split_at(u32::from_le_bytes(*length) as usize)
    }

    pub(super) fn tags(&self) -> Vec<&str> {
        postcard::from_bytes(self.halves().1).unwrap_or_default()
    }

    fn lines(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        let mut lines = self.halves().0.split(|&byte| byte == b'\n');
        std::iter::from_fn(move || lines.next().zip(lines.next()))
    }

    pub(super) fn fields(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        self.lines().map(|(name, value)| {
            let name = listed(&NAMES, name).map_or(name, AsRef::as_ref);
            (name, listed(&VALUES, value).map_or(value, AsRef::as_ref))
        })
    }

    /// The values share one new buffer.
    pub(super) fn unpack(&self) -> impl Iterator<Item = (HeaderName, HeaderValue)> {
        let (buffer, mut end) = (Bytes::copy_from_slice(self.halves().0), 0);
        self.lines().filter_map(move |(name, value)| {
            end += name.len() + value.len() + 2;
            let name =
                listed(&NAMES, name).cloned().or_else(|| HeaderName::from_bytes(name).ok())?;
            let length = (name == header::CONTENT_LENGTH).then(|| fields::number(value));
            let value = match (listed(&VALUES, value), length.flatten()) {
                (Some(value), _) => value.clone(),
                (_, Some(length @ ..10_000)) => text::number(length),
                _ => HeaderValue::from_maybe_shared(buffer.slice(end - 1 - value.len()..end - 1))
                    .ok()?,
            };
            Some((name, value))
        })
    }
}

fn listed<'a, T>(list: &'a [T], line: &[u8]) -> Option<&'a T> {
    list.get(usize::from(*line.first()?))
}
