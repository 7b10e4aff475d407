//! Collecting a body up to the cap, while it may also be flowing to the first client.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http_body::{Body, Frame};
use tokio::sync::mpsc;
use tokio::time::Instant;
use tower::BoxError;

use super::ResponseBody;
use crate::model::Outcome;

pub(super) enum End {
    Whole,
    /// It cannot be stored, for this reason, but its client can have all of it.
    FlowsThrough(Outcome),
    Broken,
}

pub(super) struct Collector {
    body: ResponseBody,
    cap: usize,
    pub(super) bytes: Vec<u8>,
    /// A frame that was read but not collected.
    overflow: Option<Frame<Bytes>>,
    /// When the body last gave anything, once it is flowing.
    pub(super) progressed_at: Option<Instant>,
    /// Unbounded, so that a client who stops reading holds up nobody. The cap bounds what it holds.
    flow: Option<mpsc::UnboundedSender<Piece>>,
}

impl Collector {
    pub(super) fn new(body: ResponseBody, cap: usize) -> Self {
        Self { body, cap, bytes: Vec::new(), overflow: None, progressed_at: None, flow: None }
    }

    /// It can be dropped and called again without loss.
    pub(super) async fn run(&mut self) -> End {
        if self.body.size_hint().lower() > self.cap as u64 {
            return End::FlowsThrough(Outcome::TooLarge);
        }
        while let Some(frame) = self.body.next_frame().await {
            let Ok(frame) = frame else { return End::Broken };
            let why = match frame.data_ref() {
                // Most bodies are one buffer that nobody else holds, which is taken over and not copied.
                Some(data)
                    if self.bytes.is_empty() && self.flow.is_none() && data.len() <= self.cap =>
                {
                    self.bytes = frame.into_data().unwrap_or_default().into();
                    continue;
                }
                Some(data) if self.bytes.len() + data.len() <= self.cap => {
                    self.bytes.extend_from_slice(data);
                    self.send(|| Piece::Frame(frame));
                    self.progressed_at = self.progressed_at.map(|_| Instant::now());
                    continue;
                }
                Some(_) => Outcome::TooLarge,
                // Trailers are not stored, and a response is not whole without them.
                None => Outcome::Stream,
            };
            self.overflow = Some(frame);
            return End::FlowsThrough(why);
        }
        self.body = ResponseBody::default();
        self.send(|| Piece::Rest(ResponseBody::default()));
        End::Whole
    }

    fn send(&self, piece: impl FnOnce() -> Piece) {
        if let Some(flow) = &self.flow {
            let _ = flow.send(piece());
        }
    }

    /// A body that gives what has been collected, and then whatever else is.
    pub(super) fn flow(&mut self) -> ResponseBody {
        let (flow, pieces) = mpsc::unbounded_channel();
        self.flow = Some(flow);
        if !self.bytes.is_empty() {
            self.send(|| Piece::Frame(Frame::data(Bytes::copy_from_slice(&self.bytes))));
        }
        ResponseBody::streaming(Flow { pieces, rest: None })
    }

    /// Stops collecting, and leaves the rest of the body to the flow's reader.
    pub(super) fn hand_over(self) {
        if let Some(flow) = self.flow {
            for piece in self.overflow.map(Piece::Frame).into_iter().chain([Piece::Rest(self.body)])
            {
                let _ = flow.send(piece);
            }
        }
    }
}

enum Piece {
    Frame(Frame<Bytes>),
    Rest(ResponseBody),
}

struct Flow {
    pieces: mpsc::UnboundedReceiver<Piece>,
    rest: Option<ResponseBody>,
}

impl Body for Flow {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        loop {
            if let Some(rest) = &mut self.rest {
                return Pin::new(rest).poll_frame(cx);
            }
            match ready!(self.pieces.poll_recv(cx)) {
                Some(Piece::Frame(frame)) => return Poll::Ready(Some(Ok(frame))),
                Some(Piece::Rest(rest)) => self.rest = Some(rest),
                // Half a body must not pass for a whole one.
                None => {
                    return Poll::Ready(Some(Err(
                        "the origin's body broke off or timed out".into()
                    )));
                }
            }
        }
    }
}
