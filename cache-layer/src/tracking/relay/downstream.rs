//! From the server to the pool. Results pass as they arrive, and answers to the relay are held back.

use std::io;
use std::time::Instant;

use bytes::{Buf, BytesMut};
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::oneshot;

pub(super) const BUFFER: usize = 32 << 10;

/// No more than this is kept of the answers to one request of the relay's.
const MOST_HELD: usize = 8 << 20;

/// Each message's type and body.
pub(super) type Answers = Vec<(u8, Vec<u8>)>;

/// What the two directions of a connection share.
pub(super) struct Exchange {
    /// How many of the pool's requests have yet to end with `ReadyForQuery`.
    pub(super) pending: usize,
    /// What the last of those said: `I` outside a transaction, `T` in one, and `E` in a failed one.
    pub(super) status: u8,
    /// When the server last spoke, if all that it said has been passed on and ends with a whole message.
    pub(super) quiet_since: Option<Instant>,
    pub(super) own: Option<OwnRequest>,
    pub(super) check: Option<WriteCheck>,
}

/// A query at the end of one of the pool's requests, which asks whether that has written.
pub(super) struct WriteCheck {
    /// Its answers begin with `ParseComplete`, since the pool's request began with `Bind`.
    has_begun: bool,
    on_write: Box<dyn Fn() + Send>,
}

impl WriteCheck {
    pub(super) fn new(on_write: impl Fn() + Send + 'static) -> Self {
        Self { has_begun: false, on_write: Box::new(on_write) }
    }
}

pub(super) struct OwnRequest {
    pending: usize,
    answers: Answers,
    size: usize,
    done: oneshot::Sender<Answers>,
}

impl OwnRequest {
    pub(super) fn new(pending: usize, done: oneshot::Sender<Answers>) -> Self {
        Self { pending, answers: Vec::new(), size: 0, done }
    }
}

impl Exchange {
    fn is_asking(&self) -> bool {
        self.own.is_some() || self.check.is_some()
    }

    /// Whether [`take`](Self::take) must see the whole message. Notifications, changed settings and
    /// the errors of the pool's own requests always pass.
    fn wants(&self, kind: u8) -> bool {
        match (&self.own, &self.check) {
            (Some(_), _) => !matches!(kind, b'A' | b'S'),
            (None, Some(check)) => kind == b'1' || check.has_begun && b"2DC".contains(&kind),
            (None, None) => false,
        }
    }

    /// Returns whether the message was for the relay.
    fn take(&mut self, kind: u8, body: &[u8]) -> bool {
        if let Some(check) = self.check.as_mut().filter(|_| kind != b'Z') {
            check.has_begun = true;
            if kind == b'D' && body.ends_with(b"t") {
                (check.on_write)();
            }
            return true;
        }
        let Some(own) = &mut self.own else {
            self.check = None;
            self.pending = self.pending.saturating_sub(1);
            self.status = body.first().copied().unwrap_or(b'E');
            return false;
        };
        own.size += body.len();
        own.answers.push(if own.size > MOST_HELD {
            (b'E', Vec::new())
        } else {
            (kind, body.into())
        });
        own.pending -= usize::from(kind == b'Z');
        if let Some(own) = self.own.take_if(|own| own.pending == 0) {
            let _ = own.done.send(own.answers);
        }
        true
    }
}

/// The size of the message at the start of `bytes`, once its header is there.
pub(super) fn message_size(bytes: &[u8]) -> Option<usize> {
    Some(1 + (bytes.get(1..5)?.get_u32() as usize).max(4))
}

pub(super) async fn run(
    mut server: impl AsyncRead + Unpin,
    mut pool: impl AsyncWrite + Unpin,
    exchange: &Mutex<Exchange>,
) -> io::Result<()> {
    // `unseen` is what has yet to arrive of a message that is passing through.
    let (mut buffer, mut unseen) = (BytesMut::with_capacity(BUFFER), 0);
    while server.read_buf(&mut buffer).await? > 0 {
        exchange.lock().quiet_since = None;
        let (mut passing, is_asking) = (0, exchange.lock().is_asking());
        loop {
            let arrived = unseen.min(buffer.len() - passing);
            (passing, unseen) = (passing + arrived, unseen - arrived);
            let Some(size) = message_size(&buffer[passing..]) else { break };
            let kind = buffer[passing];
            if kind != b'Z' && !(is_asking && exchange.lock().wants(kind)) {
                unseen = size;
                continue;
            }
            let Some(body) = buffer.get(passing + 5..passing + size) else { break };
            if exchange.lock().take(kind, body) {
                pool.write_all(&buffer[..passing]).await?;
                buffer.advance(passing + size);
                passing = 0;
            } else {
                passing += size;
            }
        }
        pool.write_all(&buffer[..passing]).await?;
        buffer.advance(passing);
        exchange.lock().quiet_since = (unseen == 0 && buffer.is_empty()).then(Instant::now);
        buffer.reserve(BUFFER / 2);
    }
    Ok(())
}
