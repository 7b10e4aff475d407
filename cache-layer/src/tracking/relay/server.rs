//! The relay's own requests, which it slips in between the pool's.
//!
//! They use the pool's connection, so they have its role, its settings, its snapshot and its replica.
//! In a transaction a savepoint surrounds each, so that a failure leaves no trace.

use std::io;

use bytes::{Buf, BufMut};
use parking_lot::Mutex;
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::sync::oneshot;

use super::downstream::{Answers, Exchange, OwnRequest};
use crate::tracking::reads::{Found, Probe};

const SAVEPOINT: [&str; 2] =
    ["SAVEPOINT cache_layer", "ROLLBACK TO cache_layer; RELEASE cache_layer"];
const PRINT_TREES: &str = "SET LOCAL client_min_messages = log; \
    SET LOCAL debug_pretty_print = off; SET LOCAL debug_print_rewritten = on";

const HAS_WRITTEN: &[u8] = b"SELECT pg_catalog.pg_current_xact_id_if_assigned() IS NOT NULL\0\0\0";

pub(super) const SYNC: &[u8] = b"S\0\0\0\x04";

pub(super) struct Server<'a> {
    pub(super) socket: Box<dyn AsyncWrite + Send + Unpin>,
    pub(super) exchange: &'a Mutex<Exchange>,
    /// A request of the relay's has taken the place of the unnamed statement.
    pub(super) has_lost_unnamed: bool,
}

/// Each of these is `Ok(None)` if the server refused.
impl Server<'_> {
    pub(super) async fn send(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.socket.write_all(bytes).await?;
        self.socket.flush().await
    }

    pub(super) fn is_in_transaction(&self) -> bool {
        self.exchange.lock().status != b'I'
    }

    /// The tree that the server makes of a statement, which it does not run.
    pub(super) async fn tree(&mut self, definition: &[u8]) -> io::Result<Option<String>> {
        let [begin, end] = if self.is_in_transaction() { SAVEPOINT } else { ["BEGIN", "ROLLBACK"] };
        let begin = format!("{begin}; {PRINT_TREES}");
        let answers = self.ask(&parse(definition), Some([&begin, end])).await?;
        let notices = answers.iter().flatten().filter(|(kind, _)| *kind == b'N');
        let mut fields = notices.flat_map(|(_, body)| body.split(|&byte| byte == 0));
        let tree = fields.rfind(|field| field.starts_with(b"D({QUERY"));
        Ok(tree.map(|field| String::from_utf8_lossy(&field[1..]).into_owned()))
    }

    /// Its values go as a parameter, which keeps them out of the statement's text.
    pub(super) async fn probe(&mut self, probe: &Probe) -> io::Result<Option<Found>> {
        let definition = [probe.sql.as_bytes(), b"\0\0\x01", &probe.array_type.to_be_bytes()];
        let length = (probe.array.len() as u32).to_be_bytes();
        let request =
            run(&definition.concat(), &[&[0, 1][..], &length, probe.array.as_bytes()].concat());
        let answers = self.ask(&request, self.is_in_transaction().then_some(SAVEPOINT)).await?;
        let rows = |answers: Answers| {
            answers.iter().filter(|(kind, _)| *kind == b'D').map(|(_, body)| row(body)).collect()
        };
        Ok(answers.and_then(rows))
    }

    /// Makes a statement the unnamed one again.
    pub(super) async fn restore(&mut self, definition: &[u8]) -> io::Result<()> {
        self.ask(&parse(definition), None).await.map(drop)
    }

    /// Sends `request` between two simple queries, all at once, and returns the answers to it.
    async fn ask(
        &mut self,
        request: &[u8],
        around: Option<[&str; 2]>,
    ) -> io::Result<Option<Answers>> {
        let simple = |sql: &str| message(b'Q', &[sql.as_bytes(), b"\0"]);
        let [before, after] = around.map(|around| around.map(simple)).unwrap_or_default();
        let (done, answers) = oneshot::channel();
        self.exchange.lock().own =
            Some(OwnRequest::new(if around.is_some() { 3 } else { 1 }, done));
        self.has_lost_unnamed = true;
        self.send(&[&before, request, SYNC, &after].concat()).await?;
        let answers = answers.await.map_err(io::Error::other)?;
        let has_failed = answers.iter().any(|(kind, _)| *kind == b'E');
        let own = answers.split(|(kind, _)| *kind == b'Z').nth(around.is_some().into());
        Ok(own.filter(|_| !has_failed).map(<[_]>::to_vec))
    }
}

pub(super) fn message(kind: u8, parts: &[&[u8]]) -> Vec<u8> {
    let mut bytes = vec![kind];
    bytes.put_u32(4 + parts.iter().map(|part| part.len() as u32).sum::<u32>());
    parts.iter().for_each(|part| bytes.put_slice(part));
    bytes
}

/// The messages of a [write check](super::downstream::WriteCheck).
pub(super) fn write_check() -> Vec<u8> {
    run(HAS_WRITTEN, &[0, 0])
}

fn run(definition: &[u8], parameters: &[u8]) -> Vec<u8> {
    let bind = message(b'B', &[&[0; 4], parameters, &[0; 2]]);
    [parse(definition), bind, message(b'E', &[&[0; 5]])].concat()
}

fn parse(definition: &[u8]) -> Vec<u8> {
    message(b'P', &[b"\0", definition])
}

/// Takes a count and as many values, as rows and parameters have them.
pub(super) fn values<'a>(bytes: &mut &'a [u8]) -> Option<Vec<Option<&'a [u8]>>> {
    let count = bytes.try_get_u16().ok()?;
    let value = |_| match usize::try_from(bytes.try_get_i32().ok()?) {
        Ok(length) => bytes.split_off(..length).map(Some),
        Err(_) => Some(None),
    };
    (0..count).map(value).collect()
}

fn row(mut body: &[u8]) -> Option<Vec<Option<String>>> {
    let text = |value: Option<&[u8]>| value.map(|it| String::from_utf8_lossy(it).into_owned());
    Some(values(&mut body)?.into_iter().map(text).collect())
}
