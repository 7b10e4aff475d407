//! From the pool to the server. Each statement is shown to the session before it goes on.

use std::io;
use std::time::Duration;

use bytes::{Buf, BytesMut};
use foldhash::HashMap;
use tokio::io::AsyncReadExt;
use tokio::net::UnixStream;
use tokio::net::unix::ReadHalf;

use super::downstream::{BUFFER, message_size};
use super::leases::Leases;
use super::server::{SYNC, write_check};
use super::session::Session;
use crate::tracking::statement::{Change, Statement};

/// A server that spoke this recently need not be pinged.
const JUST_NOW: Duration = Duration::from_millis(5);

struct Upstream<'a> {
    session: Session<'a>,
    leases: &'a Leases,
    /// By name. The pool closes those that leave its own bounded cache.
    prepared: HashMap<Vec<u8>, (Statement, Vec<Change>)>,
    /// A lease has been announced, which is answered with the ping that follows it.
    owes_answer: bool,
    /// Messages have gone by that no `Sync` has ended.
    is_in_request: bool,
}

pub(super) async fn run(
    mut pool: ReadHalf<'_>,
    session: Session<'_>,
    leases: &Leases,
) -> io::Result<()> {
    let mut upstream = Upstream {
        session,
        leases,
        prepared: HashMap::default(),
        owes_answer: false,
        is_in_request: false,
    };
    let (mut input, mut output) = (BytesMut::with_capacity(BUFFER), Vec::new());
    while pool.read_buf(&mut input).await? > 0 {
        let mut was_large = false;
        while let Some(size) = message_size(&input).filter(|&size| size <= input.len()) {
            if !upstream.answers_ping(&input[..size], pool.as_ref())? {
                upstream.take(&input[..size], &mut output).await?;
            }
            input.advance(size);
            was_large |= size > BUFFER;
        }
        if !output.is_empty() {
            upstream.session.server.send(&output).await?;
        }
        output.clear();
        if was_large {
            (input, output) = (BytesMut::from(&*input), Vec::new());
        }
        input.reserve(BUFFER / 2);
    }
    Ok(())
}

impl Upstream<'_> {
    /// The pool pings each connection that it hands out, and each that comes back, which so loses its
    /// owner. Answering those here saves round trips, and makes up for much of the relay's cost.
    fn answers_ping(&mut self, request: &[u8], pool: &UnixStream) -> io::Result<bool> {
        if request != SYNC || self.is_in_request {
            return Ok(false);
        }
        if !self.session.lease.is_in_hook() {
            self.session.lend(Default::default());
        }
        let exchange = self.session.server.exchange.lock();
        if exchange.pending > 0 || exchange.quiet_since.is_none_or(|at| at.elapsed() > JUST_NOW) {
            return Ok(false);
        }
        let ready = [b'Z', 0, 0, 0, 5, exchange.status].repeat(1 + usize::from(self.owes_answer));
        match pool.try_write(&ready) {
            Ok(written) if written < ready.len() => Err(io::ErrorKind::WriteZero.into()),
            written => {
                self.owes_answer &= written.is_err();
                Ok(written.is_ok())
            }
        }
    }

    async fn take(&mut self, message: &[u8], output: &mut Vec<u8>) -> io::Result<()> {
        let (kind, mut body) = (message[0], &message[5..]);
        let exchange = self.session.server.exchange;
        if std::mem::take(&mut self.owes_answer) {
            exchange.lock().pending += 1;
            output.extend_from_slice(SYNC);
        }
        let is_idle = !self.is_in_request && exchange.lock().pending == 0;
        if is_idle && matches!(kind, b'B' | b'Q') && !self.session.server.is_in_transaction() {
            self.session.begin();
        }
        match kind {
            b'P' => {
                let (name, sql) = (text(&mut body), text(&mut body));
                self.prepared.insert(name.into(), (Statement::new(sql, body), Change::all_in(sql)));
            }
            b'C' if body.split_off_first() == Some(&b'S') => {
                drop(self.prepared.remove(text(&mut body)))
            }
            b'B' => {
                let (_portal, name) = (text(&mut body), text(&mut body));
                let unknown = (Statement::Other { returns: true }, Vec::new());
                let (statement, changes) = self.prepared.get(name).unwrap_or(&unknown);
                self.session.server.has_lost_unnamed = false;
                self.session.observe(statement, changes, Some(body), is_idle).await?;
                if let Statement::Query(query) | Statement::Write { query, .. } = statement
                    && name.is_empty()
                    && self.session.server.has_lost_unnamed
                {
                    self.session.server.restore(&query.definition).await?;
                }
            }
            b'Q' => {
                let sql = text(&mut body);
                if let Some(lease) = self.leases.take(sql) {
                    self.session.lend(lease);
                    self.owes_answer = true;
                    return Ok(());
                }
                let (statement, changes) = (Statement::new(sql, &[0, 0]), Change::all_in(sql));
                self.session.observe(&statement, &changes, None, is_idle).await?;
            }
            b'S' if let Some(check) = self.session.check.take() => {
                exchange.lock().check = Some(check);
                output.extend(write_check());
            }
            _ => {}
        }
        match kind {
            b'S' | b'Q' => {
                exchange.lock().pending += 1;
                self.is_in_request = false;
            }
            b'P' | b'B' | b'D' | b'E' | b'C' => self.is_in_request = true,
            _ => {}
        }
        output.extend_from_slice(message);
        Ok(())
    }
}

/// Takes a string that ends in NUL.
fn text<'a>(bytes: &mut &'a [u8]) -> &'a [u8] {
    let end = bytes.iter().position(|&byte| byte == 0).unwrap_or(bytes.len());
    let (text, rest) = bytes.split_at(end);
    *bytes = rest.get(1..).unwrap_or_default();
    text
}
