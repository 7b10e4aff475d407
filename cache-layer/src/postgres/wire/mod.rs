//! Talking to PostgreSQL.
//!
//! `pgwire-replication` frames the messages and `postgres-protocol` logs in. No crate's whole client
//! is used. That of `pgwire-replication` 0.5 installs a crypto provider for the whole process, takes no
//! socket, has no channel binding and reads no rows. `pg_walstream` 0.10 needs libpq or aws-lc and blocks
//! to connect, and sqlx 0.9 has no replication mode.

mod address;
mod certificate;
mod client;
mod connection;
mod login;
pub(crate) mod pgoutput;
mod tls;
mod url;

pub(crate) use self::address::Address;
pub(crate) use self::client::Client;
#[cfg(all(feature = "sqlx", unix))]
pub(crate) use self::connection::dial;
pub(super) use self::connection::{Connection, Receiver, Row, Sender};
pub(super) use self::login::PasswordProvider;

/// What every connection's name in `pg_stat_activity` begins with.
pub(super) const APPLICATION: &str = "cache-layer";

pub(crate) trait Socket:
    tokio::io::AsyncRead + tokio::io::AsyncWrite + Send + Unpin
{
}

impl<T: tokio::io::AsyncRead + tokio::io::AsyncWrite + Send + Unpin> Socket for T {}
