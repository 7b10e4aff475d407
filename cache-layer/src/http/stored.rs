//! A response as an entry holds it: one buffer for the body and the header values, shared by every hit.

use std::ops::Range;

use bytes::Bytes;
use http::header::{AGE, CONTENT_LENGTH};
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use serde::{Deserialize, Serialize};

use super::rules::fields;
use crate::model::Value;

/// A response with more headers is not stored, which keeps every header map far below its limit.
pub(super) const MAX_HEADERS: usize = 1024;

/// The allocator's headers and the buffer's count.
const BOOKKEEPING: usize = 80;

type Field = (HeaderName, HeaderValue);

pub(super) struct Stored {
    pub(super) status: StatusCode,
    /// In three runs: the origin's that the cache replaced, the origin's others, and the cache's own.
    fields: Box<[Field]>,
    /// The bounds of the middle run.
    kept: Range<u16>,
    pub(super) body: Bytes,
    /// The tags from the policy and the handler, which a 304 carries over.
    pub(super) tags: Box<[Box<str>]>,
    /// Anyone may ask for its URL and get this, so a warm-up may remember it.
    pub(super) replayable: bool,
    /// The origin answered 304 to the load that made it.
    pub(super) revalidated: bool,
}

impl Stored {
    /// `added` are the cache's own headers, each replacing any of the origin's with that name.
    pub(super) fn new(
        status: StatusCode,
        mut origin: HeaderMap,
        mut added: Vec<Field>,
        body: Vec<u8>,
    ) -> Self {
        fields::remove_unstorable(&mut origin);
        origin.remove(AGE);
        origin.remove(CONTENT_LENGTH);
        if status != StatusCode::NO_CONTENT {
            added.push((CONTENT_LENGTH, body.len().into()));
        }
        let is_replaced =
            |(name, _): &(&HeaderName, &HeaderValue)| added.iter().any(|(own, _)| own == *name);
        let (mut all, kept): (Vec<_>, Vec<_>) = origin.iter().partition(is_replaced);
        let range = all.len() as u16..(all.len() + kept.len()) as u16;
        all.extend(kept.into_iter().chain(added.iter().map(|(name, value)| (name, value))));
        Self::pack(
            status,
            all.into_iter().map(|(name, value)| (name.clone(), value.as_bytes())).collect(),
            range,
            body,
        )
    }

    /// Copies the values in after the body. Each may be a slice of a large read buffer, which it would
    /// otherwise keep alive outside the budget.
    fn pack(
        status: StatusCode,
        fields: Vec<(HeaderName, &[u8])>,
        kept: Range<u16>,
        mut buffer: Vec<u8>,
    ) -> Self {
        let length = buffer.len();
        buffer.reserve_exact(fields.iter().map(|(_, value)| value.len()).sum());
        fields.iter().for_each(|(_, value)| buffer.extend_from_slice(value));
        let mut rest = Bytes::from(buffer.into_boxed_slice());
        let body = rest.split_to(length);
        let field = |(name, value): (HeaderName, &[u8])| {
            let value = HeaderValue::from_maybe_shared(rest.split_to(value.len()));
            (name, value.unwrap_or(HeaderValue::from_static("")))
        };
        Self {
            status,
            fields: fields.into_iter().map(field).collect(),
            kept,
            body,
            tags: Box::default(),
            replayable: false,
            revalidated: false,
        }
    }

    /// The headers that a client gets.
    #[inline]
    pub(super) fn served(&self) -> &[Field] {
        &self.fields[self.kept.start.into()..]
    }

    /// The headers as the origin sent them.
    pub(super) fn original(&self) -> HeaderMap {
        self.fields[..self.kept.end.into()].iter().cloned().collect()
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
        let fields = head.fields.into_iter().map(field).collect::<Option<_>>()?;
        let stored =
            Self::pack(StatusCode::from_u16(head.status).ok()?, fields, start..end, body.to_vec());
        Some(Box::new(Self {
            tags: head.tags.into_iter().map(Box::from).collect(),
            replayable: head.replayable,
            ..stored
        }))
    }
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
        let fields = self
            .fields
            .iter()
            .map(|(name, value)| size_of::<Field>() + name.as_str().len() + value.len());
        let tags = self.tags.iter().map(|tag| tag.len() + 40);
        size_of::<Self>() + BOOKKEEPING + self.body.len() + fields.chain(tags).sum::<usize>()
    }

    fn encode(&self, out: &mut Vec<u8>) {
        let head = Head {
            status: self.status.as_u16(),
            fields: self
                .fields
                .iter()
                .map(|(name, value)| (name.as_ref(), value.as_bytes()))
                .collect(),
            kept: (self.kept.start, self.kept.end),
            tags: self.tags.iter().map(|tag| &**tag).collect(),
            replayable: self.replayable,
        };
        out.extend(postcard::to_allocvec(&head).unwrap_or_default());
        out.extend_from_slice(&self.body);
    }
}
