//! One connection: simple queries, and then perhaps the replication stream.

use std::str::FromStr;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use bytes::{Buf, BufMut};
use futures_util::FutureExt;
use pgwire_replication::Lsn;
use pgwire_replication::protocol::framing::{MessageReader, write_query, write_startup_message};
use pgwire_replication::protocol::{
    BackendMessage, ReplicationCopyData, parse_copy_data, unix_to_pg_timestamp,
};
use postgres_protocol::escape::escape_literal;
use tokio::io::{AsyncWriteExt, BufReader, ReadHalf, WriteHalf};
use tokio::net::TcpStream;
use tokio::task::unconstrained;
use tokio::time::{sleep, timeout};

use super::address::{Address, Way};
use super::pgoutput::text;
use super::{APPLICATION, Socket};
use crate::postgres::error::{FollowError, Result, from_io, from_wire};

const PROTOCOL: i32 = 3 << 16;

/// Lifts a role's limits on a session, by name since each came with another version.
const PREPARE: &str = include_str!("../sql/session.sql");

/// The stream is asked for a reply every second, so one that says nothing for this long is dead.
const SILENCE: Duration = Duration::from_secs(30);

/// Long enough for TCP to hold the server's small writes back, and send them together.
const GATHERING: Duration = Duration::from_millis(25);

pub(crate) struct Connection {
    receiver: Receiver,
    sender: Sender,
}

pub(crate) struct Receiver {
    socket: BufReader<ReadHalf<Box<dyn Socket>>>,
    messages: MessageReader,
}

pub(crate) struct Sender(WriteHalf<Box<dyn Socket>>);

/// A row's columns as text. `NULL` is empty.
#[derive(Clone, Default, Hash)]
pub(crate) struct Row {
    names: Arc<[String]>,
    values: Vec<String>,
}

impl Connection {
    /// Tries each host, beginning with the one that last served, and each way that `sslmode` allows.
    pub(crate) async fn open(address: &Address, settings: &[(&str, &str)]) -> Result<Self> {
        let (first, count) =
            (address.last_way.lock().map_or(0, |way| way.host), address.hosts.len());
        let mut failure: Option<FollowError> = None;
        for index in (first..first + count).map(|index| index % count) {
            let patience = address.connect_timeout;
            let late = |_| Err(FollowError::new(format!("no answer within {patience:?}")));
            match timeout(patience, Self::to_host(address, index, settings))
                .await
                .unwrap_or_else(late)
            {
                Ok(connection) => return Ok(connection),
                Err(error) => {
                    let error =
                        error.context(format!("cannot connect to {}", address.hosts[index]));
                    failure = Some(error.after(failure));
                }
            }
        }
        Err(failure.unwrap_or_else(FollowError::malformed))
    }

    async fn to_host(address: &Address, host: usize, settings: &[(&str, &str)]) -> Result<Self> {
        let mut failure: Option<FollowError> = None;
        for &tries_tls in address.tls.attempts {
            let way = Way { host, tries_tls };
            let socket = match dial_way(address, way).await {
                Ok(socket) => socket,
                Err(error) => {
                    failure = Some(error.after(failure));
                    continue;
                }
            };
            match Self::log_in(address, way, socket, settings).await {
                Ok(mut connection) => {
                    let rows = connection.query(PREPARE, &[]).await?;
                    if !address.is_one_server() && rows.iter().any(|row| row.is_true("is_standby"))
                    {
                        return Err(FollowError::new("it is a standby"));
                    }
                    *address.last_way.lock() = Some(way);
                    return Ok(connection);
                }
                // The server's rules may admit the other way. A wrong password is not sent again.
                Err(error) if error.code() == "28000" => failure = Some(error.after(failure)),
                Err(error) => return Err(error.after(failure)),
            }
        }
        Err(failure.unwrap_or_else(FollowError::malformed))
    }

    async fn log_in(
        address: &Address,
        way: Way,
        (mut socket, end_point): Dialled,
        settings: &[(&str, &str)],
    ) -> Result<Self> {
        let mut parameters = vec![
            ("user", &*address.login.user),
            ("database", &address.database),
            ("application_name", APPLICATION),
            ("client_encoding", "UTF8"),
            ("DateStyle", "ISO"),
        ];
        parameters.extend(address.options.as_deref().map(|options| ("options", options)));
        parameters.extend(settings);
        write_startup_message(&mut socket, PROTOCOL, &parameters).await.map_err(from_wire)?;
        address.login.run(&mut socket, &address.hosts[way.host].name, end_point).await?;
        let (read, write) = tokio::io::split(socket);
        let socket = BufReader::with_capacity(64 << 10, read);
        let mut receiver = Receiver { socket, messages: MessageReader::new() };
        while receiver.message().await?.tag != b'Z' {}
        Ok(Self { receiver, sender: Sender(write) })
    }

    /// Runs `sql` with each `$1` to `$9` replaced by that argument as a quoted literal, since a
    /// replication connection takes no parameters. After an error the connection is of no use.
    pub(crate) async fn query(&mut self, sql: &str, arguments: &[&str]) -> Result<Vec<Row>> {
        // In a comment, an argument with a line break would go on as SQL.
        let sql =
            Vec::from_iter(sql.lines().filter(|it| !it.trim_start().starts_with("--"))).join("\n");
        let mut pieces = sql.split('$');
        let mut text = String::from(pieces.next().unwrap_or_default());
        for piece in pieces {
            let (digit, rest) = piece.split_at(1);
            let number: usize = digit.parse().map_err(FollowError::new)?;
            text.extend([&escape_literal(arguments[number - 1]), rest]);
        }
        write_query(&mut self.sender.0, &text).await.map_err(from_wire)?;
        let (mut names, mut rows) = (Arc::default(), Vec::new());
        loop {
            let message = self.receiver.message().await?;
            match message.tag {
                b'T' => {
                    names = column_names(&message.payload).ok_or_else(FollowError::malformed)?
                }
                b'D' => {
                    let values = values(&message.payload).ok_or_else(FollowError::malformed)?;
                    rows.push(Row { names: Arc::clone(&names), values });
                }
                b'Z' => return Ok(rows),
                _ => {}
            }
        }
    }

    pub(crate) async fn replicate(mut self, command: &str) -> Result<(Receiver, Sender)> {
        write_query(&mut self.sender.0, command).await.map_err(from_wire)?;
        while self.receiver.message().await?.tag != b'W' {}
        Ok((self.receiver, self.sender))
    }
}

/// A socket that is ready for a login, and the hash of the server's certificate if it is encrypted.
type Dialled = (Box<dyn Socket>, Option<Vec<u8>>);

/// A socket that is ready for a login, made in the way that last led to one.
#[cfg(all(feature = "sqlx", unix))]
pub(crate) async fn dial(address: &Address) -> Result<Box<dyn Socket>> {
    let way =
        address.last_way.lock().unwrap_or(Way { host: 0, tries_tls: address.tls.attempts[0] });
    Ok(dial_way(address, way).await?.0)
}

async fn dial_way(address: &Address, way: Way) -> Result<Dialled> {
    let host = &address.hosts[way.host];
    #[cfg(unix)]
    if host.is_socket() {
        let path = format!("{}/.s.PGSQL.{}", host.name, host.port);
        return Ok((Box::new(tokio::net::UnixStream::connect(path).await.map_err(from_io)?), None));
    }
    let socket = TcpStream::connect((host.ip.as_deref().unwrap_or(&host.name), host.port)).await;
    let socket = socket.map_err(from_io)?;
    socket.set_nodelay(true).map_err(from_io)?;
    address.tls.negotiate(socket, &host.name, way.tries_tls).await
}

impl Receiver {
    async fn message(&mut self) -> Result<BackendMessage> {
        let message = self.messages.read(&mut self.socket).await.map_err(from_wire)?;
        if message.is_error() {
            Err(FollowError::from_server(&message.payload))
        } else {
            Ok(message)
        }
    }

    pub(crate) async fn next(&mut self) -> Result<ReplicationCopyData> {
        loop {
            let silent = |_| FollowError::new(format!("the stream was silent for {SILENCE:?}"));
            let message = timeout(SILENCE, self.message()).await.map_err(silent)??;
            match message.tag {
                b'd' => return parse_copy_data(message.payload).map_err(from_wire),
                b'c' | b'C' => return Err(FollowError::new("the server ended the stream")),
                _ => {}
            }
        }
    }

    /// The same, but if nothing is at hand it first lets messages gather. The server sends each row by
    /// itself, and to a reader that keeps up each costs it a packet, which doubles its work.
    pub(crate) async fn next_of_many(&mut self) -> Result<ReplicationCopyData> {
        if let Some(next) = unconstrained(self.next()).now_or_never() {
            return next;
        }
        sleep(GATHERING).await;
        self.next().await
    }
}

impl Sender {
    /// Lets the server forget the log up to `position`.
    ///
    /// The server counts whoever reports a flushed position as a standby that has those commits, should
    /// `synchronous_standby_names` ever match. So the report is taken back in the same packet.
    pub(crate) async fn acknowledge(&mut self, position: Lsn) -> Result<()> {
        self.send(&[status(position, position, false), status(position, Lsn(0), false)].concat())
            .await
    }

    /// Shows that the reader is alive, and asks the same of the server.
    pub(crate) async fn ping(&mut self, position: Lsn) -> Result<()> {
        self.send(&status(position, Lsn(0), true)).await
    }

    async fn send(&mut self, bytes: &[u8]) -> Result<()> {
        self.0.write_all(bytes).await.map_err(from_io)?;
        self.0.flush().await.map_err(from_io)
    }
}

/// A standby status update in its `CopyData`. Nothing is ever reported as applied.
fn status(written: Lsn, flushed: Lsn, wants_reply: bool) -> Vec<u8> {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as i64;
    let mut bytes = Vec::from(b"d\0\0\0\x26r");
    [written.0, flushed.0, 0].into_iter().for_each(|position| bytes.put_u64(position));
    bytes.put_i64(unix_to_pg_timestamp(now));
    bytes.put_u8(wants_reply.into());
    bytes
}

fn column_names(mut bytes: &[u8]) -> Option<Arc<[String]>> {
    let names = (0..bytes.try_get_u16().ok()?).map(|_| {
        let (name, _type_and_format) = (text(&mut bytes)?, bytes.split_off(..18)?);
        Some(String::from_utf8_lossy(name).into_owned())
    });
    names.collect()
}

fn values(mut bytes: &[u8]) -> Option<Vec<String>> {
    let values = (0..bytes.try_get_u16().ok()?).map(|_| {
        let length = bytes.try_get_i32().ok()?.max(0) as usize;
        Some(String::from_utf8_lossy(bytes.split_off(..length)?).into_owned())
    });
    values.collect()
}

impl Row {
    pub(crate) fn text(&self, column: &str) -> &str {
        let mut columns = self.names.iter().zip(&self.values);
        columns.find(|(name, _)| *name == column).map_or("", |(_, value)| value)
    }

    pub(crate) fn is_true(&self, column: &str) -> bool {
        self.text(column) == "t"
    }

    pub(crate) fn parse<T: FromStr>(&self, column: &str) -> Result<T> {
        self.text(column).parse().map_err(|_| FollowError::malformed())
    }
}
