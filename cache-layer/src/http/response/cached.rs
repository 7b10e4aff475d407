//! A response as an entry holds it: its headers packed, and its body shared by every hit.

use std::num::NonZeroU32;

use bytes::Bytes;
use http::header::{AGE, CACHE_CONTROL, CACHE_STATUS, CONTENT_LENGTH, ETAG, LAST_MODIFIED};
use http::response::Parts;
use http::{HeaderMap, HeaderName, HeaderValue, Response, StatusCode};
use once_cell::race::OnceBox;
use serde::{Deserialize, Serialize};

use super::packed::Packed;
use super::text;
use crate::core::{Budget, Lifetimes, Value};
use crate::http::rules::{directives, fields};

/// A response with more headers is not stored, which keeps every header map far below its limit.
pub(crate) const MAX_HEADERS: usize = 1024;

/// This cache's member of `Cache-Status` on a plain hit.
pub(crate) const HIT: &str = "cache-layer; hit";

/// The allocator's headers and the buffers' counts.
const BOOKKEEPING: usize = 88;

/// The cache's own headers, each replacing any of the origin's with that name.
pub(crate) type OwnFields = smallvec::SmallVec<[(HeaderName, HeaderValue); 4]>;

/// What a header map spends on a header beyond its text: a bucket and a share of the index.
const HEADER_SLOT: usize = 116;

pub(crate) struct CachedResponse {
    pub(crate) status: StatusCode,
    /// Its fields are in three runs: the origin's that the cache's own replaced, the origin's others, and
    /// the cache's.
    packed: Packed,
    /// Where the second run begins and ends.
    kept: (u16, u16),
    /// The head of a hit, once there have been enough. To clone it costs a third of building it, but it
    /// takes more memory than all the rest of a small entry.
    prepared: OnceBox<Parts>,
    pub(crate) body: Bytes,
    /// Anyone may ask for its URL and get this, so a warm-up may remember it.
    pub(crate) replayable: bool,
    /// The mark of the router that stored it. Responses of the first two releases have none.
    pub(crate) router: Option<NonZeroU32>,
    /// The origin answered 304 to the load that made it.
    pub(crate) revalidated: bool,
}

impl CachedResponse {
    /// `origin` is left with the headers of a hit, but for `Age` and this cache's `Cache-Status`.
    pub(crate) fn new(
        status: StatusCode,
        origin: &mut HeaderMap,
        mut own: OwnFields,
        tags: &[&str],
        body: Bytes,
    ) -> Self {
        fields::remove_unstorable(origin);
        let given = own.len();
        if status != StatusCode::NO_CONTENT && own.iter().all(|(name, _)| name != CONTENT_LENGTH) {
            own.push((CONTENT_LENGTH, text::number(body.len() as u64)));
        }
        let is_replaced = |name: &HeaderName| {
            name == CACHE_STATUS || own[..given].iter().any(|own| own.0 == name)
        };
        let mut all = Vec::with_capacity(origin.len() + own.len());
        all.extend(origin.iter().filter(|(name, _)| is_replaced(name)));
        let start = all.len() as u16;
        let is_kept = |name| !is_replaced(name) && name != AGE && name != CONTENT_LENGTH;
        all.extend(origin.iter().filter(|(name, _)| is_kept(name)));
        let kept = (start, all.len() as u16);
        let packed = Packed::new(all.into_iter().chain(pairs(&own)), tags);
        if usize::from(kept.1 - kept.0) < origin.len() {
            [AGE, CONTENT_LENGTH].iter().chain(own.iter().map(|own| &own.0)).for_each(|name| {
                origin.remove(name);
            });
        }
        own.into_iter().for_each(|(name, value)| _ = origin.append(name, value));
        Self::of(status, packed, kept, body)
    }

    fn of(status: StatusCode, packed: Packed, kept: (u16, u16), body: Bytes) -> Self {
        let (prepared, replayable, router, revalidated) = Default::default();
        Self { status, packed, kept, prepared, body, replayable, router, revalidated }
    }

    /// The tags from the policy and the handler, which a 304 carries over.
    pub(crate) fn tags(&self) -> Vec<&str> {
        self.packed.tags()
    }

    /// The head of a hit, which shares nothing with any other: `Age` first, `Cache-Status`, the origin's
    /// headers and the cache's own.
    pub(crate) fn build_head(&self) -> Parts {
        let mut fields = self.packed.unpack();
        let status = cache_status(fields.by_ref().take(self.kept.0.into()));
        let (mut head, ()) = Response::new(()).into_parts();
        head.status = self.status;
        head.headers.reserve(usize::from(self.kept.1 - self.kept.0) + 5);
        head.headers.append(AGE, const { HeaderValue::from_static("0") });
        head.headers.append(CACHE_STATUS, status);
        for (name, value) in fields {
            head.headers.append(name, value);
        }
        head
    }

    #[inline(always)]
    pub(crate) fn head(&self) -> Parts {
        match self.prepared.get() {
            Some(head) => Parts::clone(head),
            None => self.build_head(),
        }
    }

    #[inline(always)]
    pub(crate) fn is_prepared(&self) -> bool {
        self.prepared.get().is_some()
    }

    /// Makes [`head`](Self::head) quick, and the response heavier.
    pub(crate) fn prepare(&self) {
        // A clone has no spare buckets.
        self.prepared.get_or_init(|| Box::new(self.build_head().clone()));
    }

    /// The headers as the origin sent them.
    pub(crate) fn original(&self) -> HeaderMap {
        self.packed.unpack().take(self.kept.1.into()).collect()
    }

    pub(crate) fn decode(bytes: &[u8]) -> Option<Box<dyn Value>> {
        let (head, body): (Head<'_>, _) = postcard::take_from_bytes(bytes).ok()?;
        let (start, end) = head.kept;
        if start > end
            || usize::from(end) > head.fields.len()
            || head.fields.len() > 2 * MAX_HEADERS
        {
            return None;
        }
        let field = |&(name, value)| {
            HeaderName::from_bytes(name).ok().zip(HeaderValue::from_bytes(value).ok())
        };
        let all: Vec<_> = head.fields.iter().map(field).collect::<Option<_>>()?;
        if all[start.into()..].iter().any(|(name, _)| name == AGE || name == CACHE_STATUS) {
            return None;
        }
        let packed = Packed::new(pairs(&all), &head.tags);
        let status = StatusCode::from_u16(head.status).ok()?;
        let stored = Self::of(status, packed, head.kept, Bytes::copy_from_slice(body));
        let (replayable, router) = match head.source {
            Source::Personal => (false, None),
            Source::Replayable => (true, None),
            Source::Router { mark, replayable } => (replayable, Some(mark)),
        };
        Some(Box::new(Self { replayable, router, ..stored }))
    }
}

fn pairs(
    fields: &[(HeaderName, HeaderValue)],
) -> impl Iterator<Item = (&HeaderName, &HeaderValue)> {
    fields.iter().map(|(name, value)| (name, value))
}

/// A plain hit's `Cache-Status`, after the members of caches nearer the origin.
fn cache_status(replaced: impl Iterator<Item = (HeaderName, HeaderValue)>) -> HeaderValue {
    let hit = const { HeaderValue::from_static(HIT) };
    let mut members = Vec::new();
    for (_, value) in replaced.filter(|(name, _)| name == CACHE_STATUS) {
        members.extend([value.as_bytes(), b", "].concat());
    }
    if members.is_empty() {
        return hit;
    }
    members.extend(HIT.as_bytes());
    members.try_into().unwrap_or(hit)
}

/// What precedes the body in the backend, in postcard.
#[derive(Serialize, Deserialize)]
struct Head<'a> {
    status: u16,
    #[serde(borrow)]
    fields: Vec<(&'a [u8], &'a [u8])>,
    kept: (u16, u16),
    tags: Vec<&'a str>,
    source: Source,
}

/// The first two variants have the bytes of the `bool` that earlier entries have in this place.
#[derive(Serialize, Deserialize)]
enum Source {
    Personal,
    Replayable,
    Router { mark: NonZeroU32, replayable: bool },
}

impl Value for CachedResponse {
    fn weight(&self) -> usize {
        let prepared = self.prepared.get().map_or(0, |head| {
            let text = head.headers.values().map(|value| HEADER_SLOT + value.len());
            size_of::<Parts>() + BOOKKEEPING + text.sum::<usize>()
        });
        size_of::<Self>() + BOOKKEEPING + self.packed.size() + self.body.len() + prepared
    }

    fn can_be_revalidated(&self) -> bool {
        let mut original = self.packed.fields().take(self.kept.1.into());
        original.any(|(name, _)| {
            name == ETAG.as_str().as_bytes() || name == LAST_MODIFIED.as_str().as_bytes()
        })
    }

    fn encode(&self, out: &mut Vec<u8>) {
        let head = Head {
            status: self.status.as_u16(),
            fields: self.packed.fields().collect(),
            kept: self.kept,
            tags: self.tags(),
            source: match (self.router, self.replayable) {
                (Some(mark), replayable) => Source::Router { mark, replayable },
                (None, true) => Source::Replayable,
                (None, false) => Source::Personal,
            },
        };
        out.extend(postcard::to_allocvec(&head).unwrap_or_default());
        out.extend_from_slice(&self.body);
    }

    /// Rewrites the lifetimes that the cache advertises, which it does only if the origin names none.
    fn shorten(&mut self, life: &Lifetimes) {
        let name = CACHE_CONTROL.as_str().as_bytes();
        let Some((index, (_, old))) = self.packed.fields().enumerate().find(|(_, it)| it.0 == name)
        else {
            return;
        };
        let (privacy, lifetimes) = old.split_at(if old.starts_with(b"private, ") { 9 } else { 0 });
        let is_advertised = index >= self.kept.1.into() && lifetimes.starts_with(b"max-age=");
        let new = directives::advertisement(life).filter(|_| is_advertised);
        if let Some(Ok(new)) = new.map(|new| [privacy, new.as_bytes()].concat().try_into()) {
            let mut all = Vec::from_iter(self.packed.unpack());
            all[index].1 = new;
            self.packed = Packed::new(pairs(&all), &self.tags());
        }
    }

    fn reserve(&mut self, budget: &Budget) -> bool {
        let mut reservation = budget.reservation();
        let fits = reservation.try_grow(self.body.len());
        self.body = reservation.attach(std::mem::take(&mut self.body));
        fits
    }
}
