//! Reading a body on its way to the client, at the client's pace.

use std::pin::Pin;
use std::task::{Context, Poll, Waker, ready};

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use tower::BoxError;

use super::fingerprint::Fingerprinter;
use crate::ResponseBody;

type Next = Option<Result<Frame<Bytes>, BoxError>>;

/// Calls `done` once: with the fingerprint of the whole body, or without if the body was over `cap`,
/// broke off or was left unread.
pub(crate) fn tap(
    body: ResponseBody,
    fingerprinter: Fingerprinter,
    cap: usize,
    done: impl FnOnce(Option<Fingerprinter>) + Send + 'static,
) -> ResponseBody {
    let reading = Some((fingerprinter, Box::new(done) as _));
    let mut tap = Tap { body, first: None, cap, reading };
    if tap.body.is_end_stream() {
        tap.end(true);
        return std::mem::take(&mut tap.body);
    }
    // Most bodies are at hand, and so count even if their client leaves.
    if tap.body.size_hint().exact().is_some()
        && let Poll::Ready(first) = tap.read(&mut Context::from_waker(Waker::noop()))
    {
        tap.first = Some(first);
    }
    ResponseBody::streaming(tap)
}

type Done = Box<dyn FnOnce(Option<Fingerprinter>) + Send>;

struct Tap {
    body: ResponseBody,
    /// What was read before the client asked.
    first: Option<Next>,
    cap: usize,
    reading: Option<(Fingerprinter, Done)>,
}

impl Tap {
    fn read(&mut self, cx: &mut Context<'_>) -> Poll<Next> {
        let next = ready!(Pin::new(&mut self.body).poll_frame(cx));
        let data = next.as_ref().map(|frame| frame.as_ref().ok().and_then(Frame::data_ref));
        match (data, &mut self.reading) {
            (Some(Some(data)), Some((fingerprinter, _)))
                if fingerprinter.length + data.len() <= self.cap =>
            {
                fingerprinter.add(data);
                // A server that has sent the announced length asks for no more.
                if self.body.is_end_stream() || self.body.size_hint().exact() == Some(0) {
                    self.end(true);
                }
            }
            (data, _) => self.end(data.is_none()),
        }
        Poll::Ready(next)
    }

    fn end(&mut self, is_whole: bool) {
        if let Some((fingerprinter, done)) = self.reading.take() {
            done(is_whole.then_some(fingerprinter));
        }
    }
}

impl Drop for Tap {
    fn drop(&mut self) {
        self.end(false);
    }
}

impl Body for Tap {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Next> {
        self.first.take().map_or_else(|| self.read(cx), Poll::Ready)
    }

    fn is_end_stream(&self) -> bool {
        self.first.is_none() && self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        let first = self.first.iter().flatten().flatten().filter_map(Frame::data_ref);
        let (first, rest) =
            (first.map(|data| data.len() as u64).sum::<u64>(), self.body.size_hint());
        let mut hint = SizeHint::new();
        hint.set_lower(rest.lower() + first);
        rest.upper().inspect(|upper| hint.set_upper(upper + first));
        hint
    }
}
