//! Collecting a body up to the cap and within the budget, while clients may also be reading it.

use std::mem::take;
use std::sync::OnceLock;

use bytes::Bytes;
use http_body::{Body, Frame};
use http_body_util::BodyExt;
use tokio::time::Instant;

use super::broadcast::{Cursor, State, Writer};
use crate::ResponseBody;
use crate::core::{Budget, Outcome};

pub(super) struct Collector {
    body: ResponseBody,
    cap: usize,
    /// What its `Content-Length` says. A body of another length is broken.
    pub(super) announced: Option<u64>,
    /// A frame that was read but not collected.
    overflow: Option<Frame<Bytes>>,
    /// When the body last gave anything. It is kept up only once it has been set.
    pub(super) progressed_at: Option<Instant>,
    budget: Budget,
    /// Made only for a body that has readers or comes in pieces.
    writer: OnceLock<Writer>,
}

impl Collector {
    pub(super) fn new(body: ResponseBody, cap: usize, budget: &Budget) -> Self {
        let (budget, writer) = (budget.clone(), OnceLock::new());
        Self { body, cap, announced: None, overflow: None, progressed_at: None, budget, writer }
    }

    fn writer(&self) -> &Writer {
        self.writer.get_or_init(|| Writer::new(&self.budget))
    }

    /// The whole body, or why it cannot be stored. Unless the origin failed, its readers can still have
    /// all of it. This can be dropped and called again without loss.
    pub(super) async fn run(&mut self) -> Result<Bytes, Outcome> {
        // The body of an entry that was revalidated, which is counted already.
        if let Some(stored) = self.body.as_full() {
            return Ok(stored.clone());
        }
        if self.body.size_hint().lower() > self.cap as u64 {
            return Err(Outcome::TooLarge);
        }
        while let Some(frame) = self.body.frame().await {
            let Ok(mut frame) = frame else { return Err(Outcome::OriginFailed) };
            if let Some(data) = frame.data_mut().filter(|data| self.is_all(data)) {
                // It may be a slice of a larger buffer, which it would keep alive.
                return Ok(Vec::from(take(data)).into_boxed_slice().into());
            }
            // Trailers are not stored, and a response is not whole without them.
            let collected = frame.data_mut().map_or(Err(Outcome::Stream), |data| {
                self.writer().write(|state| self.add(state, data))
            });
            if let Err(why) = collected {
                self.overflow = Some(frame);
                return Err(why);
            }
            self.progressed_at = self.progressed_at.map(|_| Instant::now());
        }
        let length = || self.writer().write(|state| state.collected.len() as u64);
        match self.announced {
            Some(announced) if announced != length() => Err(Outcome::OriginFailed),
            _ => Ok(self.writer().finish()),
        }
    }

    /// Whether `data` is the whole of a body that is too small to count against the budget.
    fn is_all(&self, data: &Bytes) -> bool {
        self.writer.get().is_none()
            && self.body.is_end_stream()
            && data.len() <= self.cap.min(Budget::SMALL)
            && self.announced.is_none_or(|announced| announced == data.len() as u64)
    }

    fn add(&self, state: &mut State, data: &mut Bytes) -> Result<(), Outcome> {
        let length = state.collected.len() + data.len();
        if length > self.cap {
            return Err(Outcome::TooLarge);
        }
        if state.collected.is_empty() && data.is_unique() && self.body.is_end_stream() {
            // Most bodies are one buffer that nobody else holds. Its client would hold it anyway, so
            // sharing it can only save memory.
            state.reservation.grow(length);
            state.collected = take(data).into();
        } else {
            // A body that states its length is refused at once, or not at all.
            let announced = self.body.size_hint().lower().min((self.cap - length) as u64) as usize;
            if !state.reservation.try_grow(length + announced) {
                return Err(Outcome::MemoryFull);
            }
            state.collected.reserve(data.len() + announced);
            state.collected.extend_from_slice(data);
        }
        Ok(())
    }

    /// The start of the body. Take it once, and before the body has been collected whole.
    pub(super) fn start(&self) -> Cursor {
        self.writer().cursor()
    }

    /// Stops collecting, and leaves the rest of the body to its readers.
    pub(super) fn hand_over(self) {
        if let Some(writer) = self.writer.into_inner() {
            writer.relay(self.overflow, self.body, self.cap);
        }
    }
}
