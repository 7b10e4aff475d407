//! A PostgreSQL server, and the processor time that it has used.

use std::fs;

use anyhow::{Context, Result};
use cache_layer_tests::Postgres;
use sqlx::{AssertSqlSafe, Connection, PgConnection};
use tokio::runtime::Runtime;

/// Linux counts time in hundredths of a second.
const MS_A_TICK: f64 = 10.0;

pub(super) struct Server {
    postgres: Postgres,
    /// The process that starts all the others.
    parent: String,
}

impl Server {
    pub(super) fn start() -> Result<Self> {
        let postgres = Postgres::start();
        let parent = postgres.query("SELECT split_part(pg_read_file('postmaster.pid'), E'\\n', 1)");
        // Its work would fall on whichever contender happened to be running.
        postgres.query("ALTER SYSTEM SET autovacuum = off");
        postgres.query("SELECT pg_reload_conf()");
        fields(&parent).context("the server's time can be read only on Linux")?;
        Ok(Self { postgres, parent })
    }

    /// Gives `work` the URL of a new database, and a runtime whose end closes all its connections.
    pub(super) fn with_database<T>(
        &self,
        scripts: &[&str],
        work: impl AsyncFnOnce(&str) -> Result<T>,
    ) -> Result<T> {
        let name = format!("bench_{}", fastrand::u64(..));
        self.postgres.query(&format!("CREATE DATABASE {name}"));
        let url = format!("{}?dbname={name}", self.postgres.url());
        Runtime::new()?.block_on(async {
            let mut connection = PgConnection::connect(&url).await?;
            for &script in scripts.iter().chain(&["VACUUM ANALYZE"]) {
                sqlx::raw_sql(AssertSqlSafe(script)).execute(&mut connection).await?;
            }
            connection.close().await?;
            work(&url).await
        })
    }

    /// Of all its processes, so that it covers probes, checks of the schema and decoding the log.
    pub(super) fn cpu_ms(&self) -> f64 {
        let ids = fs::read_dir("/proc").into_iter().flatten().flatten();
        let ticks = ids.filter_map(|entry| {
            let id = entry.file_name().into_string().ok()?;
            let fields = fields(&id).filter(|it| id == self.parent || it[1] == self.parent)?;
            // Its own time and that of its ended children, each in user and in kernel mode.
            fields[11..15].iter().map(|it| it.parse::<f64>().ok()).sum::<Option<f64>>()
        });
        ticks.sum::<f64>() * MS_A_TICK
    }
}

/// Those of `/proc/ID/stat` that follow the program's name.
fn fields(id: &str) -> Option<Vec<String>> {
    let text = fs::read_to_string(format!("/proc/{id}/stat")).ok()?;
    Some(text.rsplit_once(") ")?.1.split(' ').map(String::from).collect())
}
