//! The body of a read: taking it in, hashing it for the key, and making it again for the origin.

use std::any::Any;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::header::{
    CACHE_CONTROL, CONTENT_ENCODING, CONTENT_LANGUAGE, CONTENT_LOCATION, CONTENT_TYPE,
};
use http::request::Parts;
use http_body::{Body, Frame, SizeHint};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, BodyStream, Full, StreamBody};
use tower::BoxError;

use crate::ResponseBody;
use crate::core::{Budget, KeyBuf, digest};
use crate::guard::ActiveCall;
use crate::http::rules::{fields, json};

pub(crate) struct RequestBody {
    pub(crate) bytes: Bytes,
    /// Of the method, the content and its metadata (RFC 10008 §2.7).
    pub(crate) hash: [u8; 32],
}

impl RequestBody {
    pub(crate) fn new(request: &Parts, bytes: Bytes, sort_json: bool) -> Self {
        let mut key = KeyBuf::default();
        key.field(request.method.as_str().as_bytes());
        for name in [CONTENT_TYPE, CONTENT_ENCODING, CONTENT_LANGUAGE, CONTENT_LOCATION] {
            request.headers.get_all(name).iter().for_each(|line| key.field(line.as_bytes()));
            key.optional(None);
        }
        let sorted = (sort_json && may_sort(request)).then(|| json::sorted(&bytes)).flatten();
        key.field(&[sorted.is_some().into()]);
        key.field(sorted.as_deref().unwrap_or(&bytes));
        Self { hash: digest(key.bytes()), bytes }
    }
}

fn may_sort(Parts { headers, .. }: &Parts) -> bool {
    let kind = headers.get(CONTENT_TYPE).map_or(&[][..], |kind| kind.as_bytes());
    let kind = fields::split(kind, b";").next().unwrap_or_default().to_ascii_lowercase();
    (kind == b"application/json" || kind.ends_with(b"+json"))
        && !headers.contains_key(CONTENT_ENCODING)
        && !fields::members(headers, CACHE_CONTROL)
            .any(|it| it.eq_ignore_ascii_case(b"no-transform"))
}

/// How to take a body of type `B` apart, and to make one. The layer asks no more of `B` than `Default`,
/// so this is known only for the usual types.
pub(crate) struct Replay<B> {
    erase: fn(B) -> ResponseBody,
    restore: fn(ResponseBody) -> B,
}

impl<B> Clone for Replay<B> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<B> Copy for Replay<B> {}

impl<B: 'static> Replay<B> {
    pub(crate) fn find() -> Option<Self> {
        let known: &[&dyn Any] = &[
            // Without its wrapper, or an extractor would not recognise a length limit's error.
            #[cfg(feature = "axum")]
            &Replay::<axum::body::Body> {
                erase: |body| ResponseBody::streaming(body.map_err(axum::Error::into_inner)),
                restore: axum::body::Body::new,
            },
            &Replay::<UnsyncBoxBody<Bytes, BoxError>> {
                erase: ResponseBody::streaming,
                restore: UnsyncBoxBody::new,
            },
            // Its one frame is always read whole.
            &Replay::<Full<Bytes>> {
                erase: ResponseBody::streaming,
                restore: |body| Full::new(body.as_full().cloned().unwrap_or_default()),
            },
        ];
        known.iter().find_map(|replay| replay.downcast_ref()).copied()
    }

    pub(crate) fn body(self, bytes: Bytes) -> B {
        (self.restore)(ResponseBody::full(bytes))
    }

    /// The same body, for a request that is about to take a permit, so that a client who stalls holds
    /// none. Up to `cap` it has arrived. A larger one gives the permit back when it is waited for.
    pub(crate) async fn without_stalls(self, body: B, cap: usize, budget: &Budget) -> B
    where
        B: Body,
    {
        match self.read(body, cap, budget).await {
            Ok(bytes) => self.body(bytes),
            Err(body) => (self.restore)(ResponseBody::streaming(Upload((self.erase)(body)))),
        }
    }

    /// The whole body, or else one that gives all that it would have given.
    pub(crate) async fn read(self, body: B, cap: usize, budget: &Budget) -> Result<Bytes, B>
    where
        B: Body,
    {
        if body.size_hint().lower() > cap as u64 {
            return Err(body);
        }
        // A copy, which keeps no buffer of the connection alive. Only what has arrived is reserved.
        let (mut bytes, mut reservation) = (Vec::new(), budget.reservation());
        let mut rest = (self.erase)(body);
        let (is_whole, odd_frame) = loop {
            let Some(frame) = rest.frame().await else { break (true, None) };
            match frame.as_ref().ok().and_then(Frame::data_ref) {
                Some(data) => bytes.extend_from_slice(data),
                // Trailers, or an error.
                None => break (false, Some(frame)),
            }
            if bytes.len() > cap || !reservation.try_grow(bytes.len()) {
                break (false, None);
            }
        };
        let bytes = reservation.attach(bytes.into_boxed_slice().into());
        if is_whole {
            return Ok(bytes);
        }
        if odd_frame.is_none() && rest.is_end_stream() {
            return Err(self.body(bytes));
        }
        let taken = stream::iter([Ok(Frame::data(bytes))].into_iter().chain(odd_frame));
        let whole = StreamBody::new(taken.chain(BodyStream::new(rest)));
        Err((self.restore)(ResponseBody::streaming(whole)))
    }
}

struct Upload(ResponseBody);

impl Body for Upload {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let frame = Pin::new(&mut self.0).poll_frame(cx);
        if frame.is_pending() {
            ActiveCall::cede();
        }
        frame
    }

    fn size_hint(&self) -> SizeHint {
        self.0.size_hint()
    }
}
