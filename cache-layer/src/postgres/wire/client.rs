//! A connection for short queries, which is opened again after any trouble.

use std::time::Duration;

use tokio::time::timeout;

use super::APPLICATION;
use super::address::Address;
use super::connection::{Connection, Row};
use crate::postgres::error::{FollowError, Result};

const DEADLINE: Duration = Duration::from_secs(10);

pub(crate) struct Client {
    address: Address,
    name: String,
    connection: Option<Connection>,
}

impl Client {
    pub(crate) fn new(address: &Address) -> Self {
        Self { address: address.clone(), name: APPLICATION.into(), connection: None }
    }

    /// Sets what `pg_stat_activity` calls this connection and its successors.
    pub(crate) async fn rename(&mut self, name: String) -> Result<()> {
        if self.name != name {
            self.name.clone_from(&name);
            self.query("SET application_name = $1", &[&name]).await?;
        }
        Ok(())
    }

    /// `sql` may be run twice.
    pub(crate) async fn query(&mut self, sql: &str, arguments: &[&str]) -> Result<Vec<Row>> {
        loop {
            // Taken out, so that a query which fails or is dropped takes its connection with it.
            let (mut connection, is_new) = match self.connection.take() {
                Some(connection) => (connection, false),
                None => (self.open().await?, true),
            };
            let late =
                |_| FollowError::new(format!("{} did not answer in {DEADLINE:?}", self.address));
            match timeout(DEADLINE, connection.query(sql, arguments)).await.map_err(late)? {
                Ok(rows) => {
                    self.connection = Some(connection);
                    return Ok(rows);
                }
                // The server or a firewall ended it while it was idle.
                Err(error)
                    if !is_new && (error.code().is_empty() || error.code().starts_with("57P")) => {}
                Err(error) => return Err(error),
            }
        }
    }

    /// These queries wait neither for a standby nor behind a migration.
    async fn open(&mut self) -> Result<Connection> {
        let settings = [
            ("application_name", &*self.name),
            ("synchronous_commit", "local"),
            ("lock_timeout", "2s"),
            ("statement_timeout", "10s"),
            ("jit", "off"),
        ];
        Connection::open(&self.address, &settings).await
    }

    /// The first row, or one of `NULL`s.
    pub(crate) async fn row(&mut self, sql: &str, arguments: &[&str]) -> Result<Row> {
        Ok(self.query(sql, arguments).await?.into_iter().next().unwrap_or_default())
    }
}
