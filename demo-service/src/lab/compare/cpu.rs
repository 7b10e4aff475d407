//! The CPU time that the database uses, read from Linux's `/proc`.
//!
//! There is no figure on another system, or for a PostgreSQL on another machine.

use std::fs;
use std::path::Path;
use std::time::Duration;

use crate::db::{Db, Dialect};

/// The unit of `/proc/PID/stat`.
const TICK: Duration = Duration::from_millis(10);

pub struct Meter {
    server: Server,
    ticks_at_start: u64,
}

enum Server {
    /// Runs on sqlx's threads, inside this process.
    Sqlite,
    /// Runs as the children of one process.
    Postgres { parent: u64 },
}

impl Meter {
    pub async fn start(db: &Db) -> Option<Self> {
        let server = match db.dialect() {
            Dialect::Sqlite => Server::Sqlite,
            Dialect::Postgres => {
                let backend = Stat::read(format!("/proc/{}", db.backend_pid().await.ok()?))?;
                (backend.name == "postgres")
                    .then_some(Server::Postgres { parent: backend.parent })?
            }
        };
        Some(Self { ticks_at_start: server.ticks()?, server })
    }

    pub fn used(&self) -> Option<Duration> {
        let ticks = self.server.ticks()?.saturating_sub(self.ticks_at_start);
        Some(TICK * u32::try_from(ticks).ok()?)
    }
}

impl Server {
    /// Both sums keep the time of connections that have closed.
    fn ticks(&self) -> Option<u64> {
        match *self {
            Self::Sqlite => {
                let others = Stat::all("/proc/self/task")?
                    .filter(|stat| !stat.name.starts_with("sqlx-sqlite"));
                let others: u64 = others.map(|stat| stat.ticks).sum();
                Some(Stat::read("/proc/self")?.ticks.saturating_sub(others))
            }
            Self::Postgres { parent } => {
                let living = Stat::all("/proc")?.filter(|stat| stat.parent == parent);
                let living: u64 = living.map(|stat| stat.ticks).sum();
                Some(living + Stat::read(format!("/proc/{parent}"))?.ticks_of_ended_children)
            }
        }
    }
}

struct Stat {
    name: String,
    parent: u64,
    ticks: u64,
    ticks_of_ended_children: u64,
}

impl Stat {
    fn all(folder: &str) -> Option<impl Iterator<Item = Self>> {
        Some(fs::read_dir(folder).ok()?.filter_map(|entry| Self::read(entry.ok()?.path())))
    }

    fn read(folder: impl AsRef<Path>) -> Option<Self> {
        let text = fs::read_to_string(folder.as_ref().join("stat")).ok()?;
        let (name, rest) = text.split_once('(')?.1.rsplit_once(')')?;
        // Numbered as in proc(5), where the name is the second field.
        let field = |number: usize| rest.split_whitespace().nth(number - 3)?.parse::<u64>().ok();
        Some(Self {
            name: name.to_owned(),
            parent: field(4)?,
            ticks: field(14)? + field(15)?,
            ticks_of_ended_children: field(16)? + field(17)?,
        })
    }
}
