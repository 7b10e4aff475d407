//! A response whose body is still arriving, as each of its readers gets it.

use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::stream::try_unfold;
use http::Response;
use http::header::{CONTENT_ENCODING, CONTENT_LENGTH, ETAG};
use http::response::Parts;
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use tower::BoxError;
use xxhash_rust::xxh3::Xxh3Default;

use super::broadcast::{Cursor, Next};
use crate::ResponseBody;
use crate::core::Outcome;
use crate::http::response::respond::Answer;
use crate::http::rules::fields;

const BROKEN: &str = "the origin's body broke off or timed out";
const BEHIND: &str = "the client fell behind on a shared body that the origin did not repeat";

/// Asks the origin again, for a reader that was left behind.
pub(crate) type Reload = BoxFuture<'static, Option<Answer>>;

pub(crate) struct PartialResponse {
    pub(crate) head: Parts,
    /// For the request that began the load.
    pub(super) outcome: Outcome,
    pub(super) start: Cursor,
}

impl PartialResponse {
    /// Those who did not begin the load get only the headers that an entry would keep.
    pub(crate) fn answer(&self, is_starter: bool, reload: Reload) -> (Answer, Outcome) {
        let mut head = self.head.clone();
        if !is_starter {
            head.extensions.clear();
            fields::remove_unstorable(&mut head.headers);
        }
        let (status, names) = (head.status, [ETAG, CONTENT_LENGTH, CONTENT_ENCODING]);
        let expected = names.clone().map(|name| self.head.headers.get(name).cloned());
        let is_same = move |again: &Answer| {
            again.status() == status
                && names.map(|name| again.headers().get(name).cloned()) == expected
        };
        let reload = Box::pin(async move { reload.await.filter(is_same) });
        let answer = Response::from_parts(head, body(&self.start, reload));
        (answer, if is_starter { self.outcome } else { Outcome::Coalesced })
    }
}

pub(super) fn body(start: &Cursor, reload: Reload) -> ResponseBody {
    let reader = Reader::Shared { cursor: start.clone(), sent: Box::default(), reload };
    ResponseBody::streaming(StreamBody::new(try_unfold(reader, Reader::next)))
}

enum Reader {
    Shared { cursor: Cursor, sent: Box<Prefix>, reload: Reload },
    Own(ResponseBody),
}

/// The bytes of a body up to some point.
#[derive(Default)]
struct Prefix {
    length: u64,
    hash: Xxh3Default,
}

impl Prefix {
    fn add(&mut self, data: &[u8]) {
        self.length += data.len() as u64;
        self.hash.update(data);
    }
}

impl Reader {
    async fn next(self) -> Result<Option<(Frame<Bytes>, Self)>, BoxError> {
        let mut body = match self {
            Self::Own(body) => body,
            Self::Shared { mut cursor, mut sent, reload } => match cursor.next().await {
                Next::Data(data) => {
                    sent.add(&data);
                    return Ok(Some((Frame::data(data), Self::Shared { cursor, sent, reload })));
                }
                Next::Whole(trailers) => {
                    let ended = || Self::Own(ResponseBody::default());
                    return Ok(trailers.map(|trailers| (Frame::trailers(trailers), ended())));
                }
                Next::Broken => return Err(BROKEN.into()),
                Next::Rest(body) => body,
                Next::Behind => {
                    drop(cursor);
                    let mut body = reload.await.ok_or(BEHIND)?.into_body();
                    let after = Box::pin(skip(&mut body, &sent)).await?;
                    if !after.is_empty() {
                        return Ok(Some((Frame::data(after), Self::Own(body))));
                    }
                    body
                }
            },
        };
        Ok(body.frame().await.transpose()?.map(|frame| (frame, Self::Own(body))))
    }
}

/// Reads past what has been sent, which must be the same again. Returns the rest of its last frame.
async fn skip(body: &mut ResponseBody, sent: &Prefix) -> Result<Bytes, BoxError> {
    let (mut skipped, mut data) = (Prefix::default(), Bytes::new());
    while skipped.length < sent.length {
        data = body.frame().await.ok_or(BEHIND)??.into_data().map_err(|_| BEHIND)?;
        skipped.add(&data.split_to((sent.length - skipped.length).min(data.len() as u64) as usize));
    }
    if skipped.hash.digest128() == sent.hash.digest128() { Ok(data) } else { Err(BEHIND.into()) }
}
