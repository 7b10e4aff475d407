//! The meta protocol on one pipelined connection, which every call to a server shares.
//!
//! async-memcached takes a connection for one call at a time, and a call that is dropped at its
//! deadline leaves its reply to the next. Here a task reads every reply, wanted or not.

use std::convert::Infallible;
use std::io;
use std::time::Duration;

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, BufWriter};
use tokio::net::TcpStream;
use tokio::net::tcp::OwnedReadHalf;
use tokio::sync::{mpsc, oneshot};
use tokio_util::task::AbortOnDropHandle;

use crate::backend::deadline::Answers;
use crate::backend::{BackendError, codec};

/// Memcached reads a longer TTL as a date.
pub(super) const MAX_TTL: i64 = 30 * 24 * 3600;

const MAX_LINE: u64 = 1024;

type Caller = oneshot::Sender<Result<Response, BackendError>>;

#[derive(Default)]
struct Response {
    code: String,
    item: Item,
}

#[derive(Default)]
pub(super) struct Item {
    pub(super) bytes: Vec<u8>,
    pub(super) cas: u64,
    /// In whole seconds.
    pub(super) ttl: i64,
}

/// A CAS value means nothing on another connection, since the server may have restarted.
pub(super) struct Connection {
    commands: mpsc::UnboundedSender<(Vec<u8>, Caller)>,
    deadline: Duration,
    answers: Answers,
    task: AbortOnDropHandle<()>,
}

impl Connection {
    pub(super) async fn open(address: &str, deadline: Duration) -> Result<Self, BackendError> {
        let failed = |error| BackendError::Away(format!("{address}: {error}"));
        let stream = TcpStream::connect(address).await.map_err(failed)?;
        stream.set_nodelay(true).map_err(failed)?;
        let (commands, queue) = mpsc::unbounded_channel();
        let task = AbortOnDropHandle::new(tokio::spawn(run(stream, queue)));
        let connection = Self { commands, deadline, answers: Answers::default(), task };
        connection.ping().await?;
        Ok(connection)
    }

    pub(super) fn is_open(&self) -> bool {
        !self.commands.is_closed()
    }

    pub(super) async fn ping(&self) -> Result<(), BackendError> {
        self.call("mn".into(), None).await.map(drop)
    }

    pub(super) async fn get(&self, key: &str) -> Result<Option<Item>, BackendError> {
        match self.call(format!("mg {key} v c t"), None).await? {
            Response { code, .. } if code != "VA" => Ok(None),
            Response { item: Item { cas: 0, .. }, .. } => {
                Err(BackendError::Refused("it runs without CAS: start it without -C".into()))
            }
            Response { item, .. } => Ok(Some(item)),
        }
    }

    pub(super) async fn set(&self, key: &str, bytes: &[u8], ttl: i64) -> Result<(), BackendError> {
        self.call(format!("ms {key} {} T{ttl}", bytes.len()), Some(bytes)).await.map(drop)
    }

    /// Writes the item if it is as it was read: with this CAS value, or missing. Returns whether it was.
    pub(super) async fn swap(
        &self,
        key: &str,
        cas: Option<u64>,
        bytes: &[u8],
        ttl: i64,
    ) -> Result<bool, BackendError> {
        let condition = cas.map_or("ME".into(), |cas| format!("C{cas}"));
        let command = format!("ms {key} {} T{ttl} {condition}", bytes.len());
        Ok(self.call(command, Some(bytes)).await?.code == "HD")
    }

    pub(super) async fn touch(&self, key: &str, ttl: i64) -> Result<(), BackendError> {
        self.call(format!("mg {key} T{ttl}"), None).await.map(drop)
    }

    /// Does not wait for the reply.
    pub(super) fn delete(&self, key: &str) {
        let _ = self.commands.send((format!("md {key}\r\n").into(), oneshot::channel().0));
    }

    /// A call that passes the deadline closes the connection, so the others fail with it.
    async fn call(&self, line: String, data: Option<&[u8]>) -> Result<Response, BackendError> {
        let command = match data {
            Some(data) => [line.as_bytes(), b"\r\n", data, b"\r\n"].concat(),
            None => (line + "\r\n").into(),
        };
        let (caller, response) = oneshot::channel();
        let _ = self.commands.send((command, caller));
        let closed = |_| BackendError::Away("the connection has closed".into());
        let response = Box::pin(async { response.await.map_err(closed)? });
        let result = self.answers.within(self.deadline, response).await;
        if let Err(BackendError::Away(_)) = result {
            self.task.abort();
            self.commands.closed().await;
        }
        result
    }
}

async fn run(stream: TcpStream, mut queue: mpsc::UnboundedReceiver<(Vec<u8>, Caller)>) {
    let (reader, writer) = stream.into_split();
    let (mut reader, mut writer) = (BufReader::new(reader), BufWriter::new(writer));
    let (sent, mut callers) = mpsc::unbounded_channel::<Caller>();
    let write = async {
        while let Some((command, caller)) = queue.recv().await {
            let _ = sent.send(caller);
            writer.write_all(&command).await?;
            if queue.is_empty() {
                writer.flush().await?;
            }
        }
        io::Result::Ok(())
    };
    let read = async {
        loop {
            let response = read_response(&mut reader).await?;
            let caller = callers.try_recv().map_err(|_| io::Error::other("a reply to nothing"))?;
            let _ = caller.send(response);
        }
    };
    let ended: io::Result<Infallible> = tokio::select! {
        _ = write => return,
        ended = read => ended,
    };
    let Err(error) = ended;
    while let Ok(caller) = callers.try_recv() {
        let _ = caller.send(Err(BackendError::Away(error.to_string())));
    }
}

/// The inner error is the server's refusal of one command, after which the connection is still in step.
async fn read_response(
    reader: &mut BufReader<OwnedReadHalf>,
) -> io::Result<Result<Response, BackendError>> {
    let mut line = Vec::new();
    if (&mut *reader).take(MAX_LINE).read_until(b'\n', &mut line).await? == 0 {
        return Err(io::Error::other("the server closed the connection"));
    }
    let line = String::from_utf8_lossy(&line);
    let unexpected = || {
        let start: String = line.trim_end().chars().take(60).collect();
        io::Error::other(format!(
            "it answered {start:?}, where Memcached 1.6.10 or later without a login is expected"
        ))
    };
    let mut words = line.strip_suffix("\r\n").ok_or_else(unexpected)?.split(' ');
    let mut response =
        Response { code: words.next().unwrap_or_default().into(), ..Response::default() };
    match &*response.code {
        "HD" | "EN" | "NS" | "EX" | "NF" | "MN" => return Ok(Ok(response)),
        "SERVER_ERROR" => return Ok(Err(BackendError::Refused(line.trim_end().into()))),
        "VA" => {}
        _ => return Err(unexpected()),
    }
    let length = words.next().and_then(|length| length.parse::<usize>().ok());
    let length = length.filter(|&length| length <= codec::MAX_BYTES).ok_or_else(unexpected)?;
    let item = &mut response.item;
    for flag in words {
        match flag.split_at_checked(1) {
            Some(("c", cas)) => item.cas = cas.parse().map_err(|_| unexpected())?,
            Some(("t", ttl)) => item.ttl = ttl.parse().map_err(|_| unexpected())?,
            _ => {}
        }
    }
    item.bytes = vec![0; length + 2];
    reader.read_exact(&mut item.bytes).await?;
    item.bytes.truncate(length);
    Ok(Ok(response))
}
