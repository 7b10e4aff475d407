//! One PostgreSQL server.

use std::fs;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use tempfile::TempDir;

use crate::Port;
use crate::process::{Process, find, run};

/// A PostgreSQL server with one empty database.
#[derive(Debug)]
pub struct Postgres {
    // First, so that it ends before its port and folder are given up.
    process: Option<Process>,
    port: Port,
    folder: TempDir,
    programs: PathBuf,
    /// The user and group to run as, since PostgreSQL refuses root.
    owner: Option<(u32, u32)>,
}

impl Postgres {
    /// Makes a database and starts its server, and returns once it answers.
    pub fn start() -> Self {
        let folder = TempDir::with_prefix("cache-layer-postgres-").expect("a temporary folder");
        let owner = (id(&["-u"]) == 0).then(|| (id(&["-u", "nobody"]), id(&["-g", "nobody"])));
        if let Some((user, group)) = owner {
            std::os::unix::fs::chown(&folder, Some(user), Some(group)).expect("root can chown");
        }
        let mut postgres =
            Self { process: None, port: Port::free(), folder, programs: programs(), owner };
        let settings = "-D data -U postgres --auth=trust --encoding=UTF8 --locale=C --no-sync";
        run(postgres.command("initdb").args(settings.split(' ')));
        postgres.restart();
        postgres
    }

    /// The URL of the database, as its superuser.
    pub fn url(&self) -> String {
        format!("postgres://postgres@127.0.0.1:{}/postgres", self.port)
    }

    /// Ends the server and its connections at once, as a crash would. Its port stays reserved.
    pub fn kill(&mut self) {
        self.process = None;
    }

    /// Kills the server if it runs, and starts it with the same data on the same port.
    pub fn restart(&mut self) {
        self.kill();
        let port = self.port.to_string();
        let mut server = self.command("postgres");
        server.args(["-D", "data", "-h", "127.0.0.1", "-p", &port]);
        server.args(["-c", "unix_socket_directories=", "-c", "fsync=off"]);
        let mut probe = self.command("pg_isready");
        probe.args(["-q", "-h", "127.0.0.1", "-p", &port, "-U", "postgres"]);
        let answers = || probe.status().is_ok_and(|status| status.success());
        // SIGKILL would leave its children and shared memory behind.
        self.process = Some(Process::start(&mut server, self.folder.path(), "QUIT", answers));
    }

    /// Runs SQL that must succeed, and returns its rows: one a line, with `|` between columns.
    pub fn query(&self, sql: &str) -> String {
        run(self.command("psql").args(["-XAtq", "-d", &self.url(), "-c", sql]))
    }

    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(self.programs.join(program));
        command.current_dir(&self.folder).env("HOME", self.folder.path());
        if let Some((user, group)) = self.owner {
            command.uid(user).gid(group);
        }
        command
    }
}

/// The folder of PostgreSQL's programs. Debian keeps it off `PATH`, one for each version.
fn programs() -> PathBuf {
    let versions = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    let mut folders: Vec<PathBuf> = versions.map(|version| version.path().join("bin")).collect();
    folders.sort_by(|a, b| b.cmp(a));
    let initdb = find("initdb", &folders, "apt-get install postgresql");
    let mut folder = initdb.canonicalize().expect("the path of initdb");
    folder.pop();
    folder
}

fn id(arguments: &[&str]) -> u32 {
    run(Command::new("id").args(arguments)).parse().expect("a number from id")
}
