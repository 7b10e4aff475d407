//! A response as an entry holds it: its body and its header values are shared by every hit.

use bytes::Bytes;
use http::header::{AGE, CACHE_STATUS, CONTENT_LENGTH};
use http::response::Parts;
use http::{HeaderMap, HeaderName, HeaderValue, Response, StatusCode};
use serde::{Deserialize, Serialize};

use super::rules::fields;
use super::text;
use crate::model::Value;

/// A response with more headers is not stored, which keeps every header map far below its limit.
pub(super) const MAX_HEADERS: usize = 1024;

/// This cache's member of `Cache-Status` on a plain hit.
pub(super) const HIT: &str = "cache-layer; hit";

/// The allocator's headers and the buffers' counts.
const BOOKKEEPING: usize = 160;

/// What a header map spends on a header beyond its text: a bucket and a share of the index.
const HEADER_SLOT: usize = 116;

type Field = (HeaderName, HeaderValue);

pub(super) struct Stored {
    /// Ready to be cloned for a hit, which costs a third of building it: `Age` and `Cache-Status`
    /// first, then the origin's headers, then the cache's own.
    pub(super) head: Parts,
    /// How many of the origin's headers that has.
    kept: u16,
    /// The origin's headers that the cache's own replaced.
    replaced: Box<[Field]>,
    pub(super) body: Bytes,
    /// The tags from the policy and the handler, which a 304 carries over.
    pub(super) tags: Box<[Box<str>]>,
    /// Anyone may ask for its URL and get this, so a warm-up may remember it.
    pub(super) replayable: bool,
    /// The origin answered 304 to the load that made it.
    pub(super) revalidated: bool,
}

impl Stored {
    /// `own` are the cache's own headers, each replacing any of the origin's with that name.
    pub(super) fn new(
        status: StatusCode,
        mut origin: HeaderMap,
        mut own: Vec<Field>,
        body: Vec<u8>,
    ) -> Self {
        fields::remove_unstorable(&mut origin);
        if status != StatusCode::NO_CONTENT {
            own.push((CONTENT_LENGTH, text::number(body.len() as u64)));
        }
        let (mut replaced, mut served) = (Vec::new(), Vec::with_capacity(origin.len() + own.len()));
        for (name, value) in &origin {
            let is_replaced = name == CACHE_STATUS || own.iter().any(|(own, _)| own == name);
            match name {
                _ if name == AGE || name == CONTENT_LENGTH => {}
                _ if is_replaced => replaced.push((name.clone(), value.as_bytes())),
                _ => served.push((name.clone(), value.as_bytes())),
            }
        }
        let kept = served.len() as u16;
        served.extend(own.iter().map(|(name, value)| (name.clone(), value.as_bytes())));
        Self::pack(status, replaced, served, kept, body)
    }

    /// Copies the values into one buffer. Each may be a slice of a large read buffer, which it would
    /// otherwise keep alive outside the budget.
    fn pack(
        status: StatusCode,
        replaced: Vec<(HeaderName, &[u8])>,
        served: Vec<(HeaderName, &[u8])>,
        kept: u16,
        body: Vec<u8>,
    ) -> Self {
        let values = || replaced.iter().chain(&served).map(|(_, value)| *value);
        let mut buffer = Vec::with_capacity(values().map(<[u8]>::len).sum());
        values().for_each(|value| buffer.extend_from_slice(value));
        let (mut rest, length, body) =
            (Bytes::from(buffer), body.len(), body.into_boxed_slice().into());
        let mut field = |(name, value): (HeaderName, &[u8])| {
            let shared = rest.split_to(value.len());
            let value = match name {
                // Each shared value is a count that all threads write on a hit.
                _ if name == CONTENT_LENGTH && length < 10_000 => Ok(text::number(length as u64)),
                _ => HeaderValue::from_maybe_shared(shared),
            };
            (name, value.unwrap_or(const { HeaderValue::from_static("") }))
        };
        let replaced: Box<[Field]> = replaced.into_iter().map(&mut field).collect();

        let mut headers = HeaderMap::with_capacity(served.len() + 2);
        headers.append(AGE, const { HeaderValue::from_static("0") });
        headers.append(CACHE_STATUS, cache_status(&replaced));
        for (name, value) in served.into_iter().map(field) {
            headers.append(name, value);
        }
        if headers.capacity() > headers.keys_len() + 1 {
            // A clone has no spare buckets.
            headers = headers.clone();
        }
        let (mut head, ()) = Response::new(()).into_parts();
        (head.status, head.headers) = (status, headers);
        Self {
            head,
            kept,
            replaced,
            body,
            tags: Box::default(),
            replayable: false,
            revalidated: false,
        }
    }

    /// In three runs: the origin's that were replaced, the origin's others, and the cache's own.
    fn fields(&self) -> impl Iterator<Item = (&HeaderName, &HeaderValue)> {
        self.replaced
            .iter()
            .map(|(name, value)| (name, value))
            .chain(self.head.headers.iter().skip(2))
    }

    /// The headers as the origin sent them.
    pub(super) fn original(&self) -> HeaderMap {
        let original = self.fields().take(self.replaced.len() + usize::from(self.kept));
        original.map(|(name, value)| (name.clone(), value.clone())).collect()
    }

    pub(super) fn decode(bytes: &[u8]) -> Option<Box<dyn Value>> {
        let (head, body): (Head<'_>, _) = postcard::take_from_bytes(bytes).ok()?;
        let (start, end) = head.kept;
        if start > end
            || usize::from(end) > head.fields.len()
            || head.fields.len() > 2 * MAX_HEADERS
        {
            return None;
        }
        let field = |(name, value)| {
            Some((
                HeaderName::from_bytes(name).ok()?,
                HeaderValue::from_bytes(value).ok().map(|_| value)?,
            ))
        };
        let mut replaced: Vec<_> = head.fields.into_iter().map(field).collect::<Option<_>>()?;
        let served = replaced.split_off(start.into());
        if served.iter().any(|(name, _)| name == AGE || name == CACHE_STATUS) {
            return None;
        }
        let status = StatusCode::from_u16(head.status).ok()?;
        let stored = Self::pack(status, replaced, served, end - start, body.to_vec());
        Some(Box::new(Self {
            tags: head.tags.into_iter().map(Box::from).collect(),
            replayable: head.replayable,
            ..stored
        }))
    }
}

/// A plain hit's `Cache-Status`, after the members of caches nearer the origin.
fn cache_status(replaced: &[Field]) -> HeaderValue {
    let hit = const { HeaderValue::from_static(HIT) };
    let mut members: Vec<&[u8]> = replaced
        .iter()
        .filter(|(name, _)| name == CACHE_STATUS)
        .map(|(_, value)| value.as_bytes())
        .collect();
    if members.is_empty() {
        return hit;
    }
    members.push(HIT.as_bytes());
    members.join(&b", "[..]).try_into().unwrap_or(hit)
}

/// What precedes the body in the second tier, in postcard.
#[derive(Serialize, Deserialize)]
struct Head<'a> {
    status: u16,
    #[serde(borrow)]
    fields: Vec<(&'a [u8], &'a [u8])>,
    kept: (u16, u16),
    tags: Vec<&'a str>,
    replayable: bool,
}

impl Value for Stored {
    fn weight(&self) -> usize {
        let fields =
            self.fields().map(|(name, value)| HEADER_SLOT + name.as_str().len() + value.len());
        let tags = self.tags.iter().map(|tag| tag.len() + 40);
        let fixed = size_of::<Self>() + BOOKKEEPING + 2 * HEADER_SLOT;
        fixed + self.body.len() + fields.chain(tags).sum::<usize>()
    }

    fn encode(&self, out: &mut Vec<u8>) {
        let head = Head {
            status: self.head.status.as_u16(),
            fields: self.fields().map(|(name, value)| (name.as_ref(), value.as_bytes())).collect(),
            kept: (self.replaced.len() as u16, self.replaced.len() as u16 + self.kept),
            tags: self.tags.iter().map(|tag| &**tag).collect(),
            replayable: self.replayable,
        };
        out.extend(postcard::to_allocvec(&head).unwrap_or_default());
        out.extend_from_slice(&self.body);
    }
}
