//! One PostgreSQL server.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use tempfile::TempDir;

use crate::process::{Process, find, run};
use crate::{Port, certificates};

/// A PostgreSQL server with one empty database, whose log can be followed and whose slots are capped.
///
/// It is the system's, or with `POSTGRES_VERSION` one that `scripts/test` has installed.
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
        let mut postgres = Self::unstarted();
        let settings = "-D data -U postgres --auth=trust --encoding=UTF8 --locale=C --no-sync";
        run(postgres.command("initdb").args(settings.split(' ')));
        postgres
            .write("postgresql.auto.conf", b"wal_level = logical\nmax_slot_wal_keep_size = 1GB\n");
        postgres.restart();
        postgres
    }

    /// Starts a standby that streams from this server.
    pub fn replica(&self) -> Self {
        let mut replica = Self::unstarted();
        let settings = "-D data --write-recovery-conf --checkpoint=fast --no-sync --no-manifest -d";
        run(replica.command("pg_basebackup").args(settings.split(' ')).arg(self.url()));
        replica.restart();
        replica
    }

    /// Restarts it so that every role but the superuser needs TLS and its password. Returns the path of
    /// the root certificate. The server's is for 127.0.0.1. Beside them are `root.crl`, which revokes
    /// the server's, and `v1.crt`, an X.509 v1 certificate for the same key.
    pub fn require_tls(&mut self) -> PathBuf {
        let issued = certificates::issue();
        certificates::add_unusual(issued.path());
        for name in ["root.crt", "root.crl", "server.crt", "server.key", "v1.crt"] {
            self.write(name, &fs::read(issued.path().join(name)).expect("a certificate"));
        }
        self.write("pg_hba.conf", b"host all postgres all trust\nhostssl all all all md5\n");
        self.query("ALTER SYSTEM SET ssl = on");
        self.restart();
        self.folder.path().join("data/root.crt")
    }

    /// Writes a file of the data folder, which only the server's user may read.
    pub fn write(&self, name: &str, bytes: &[u8]) {
        let path = self.folder.path().join("data").join(name);
        fs::write(&path, bytes).expect("a file in the data folder");
        fs::set_permissions(&path, Permissions::from_mode(0o600)).expect("our own file");
        if let Some((user, group)) = self.owner {
            std::os::unix::fs::chown(&path, Some(user), Some(group)).expect("root can chown");
        }
    }

    fn unstarted() -> Self {
        let folder = TempDir::with_prefix("cache-layer-postgres-").expect("a temporary folder");
        let owner = (id(&["-u"]) == 0).then(|| (id(&["-u", "nobody"]), id(&["-g", "nobody"])));
        if let Some((user, group)) = owner {
            std::os::unix::fs::chown(&folder, Some(user), Some(group)).expect("root can chown");
        }
        Self { process: None, port: Port::free(), folder, programs: programs(), owner }
    }

    /// Such as 13 or 18.
    pub fn version(&self) -> u32 {
        let version = fs::read_to_string(self.folder.path().join("data/PG_VERSION"));
        version.expect("a data folder").trim().parse().expect("a version")
    }

    /// Shuts the server down cleanly, runs `script` in the folder that holds `data`, and starts it again.
    pub fn while_stopped(&mut self, script: &str) {
        assert!(self.process.as_ref().is_some_and(|process| process.signal("INT")));
        let pid = self.folder.path().join("data/postmaster.pid");
        crate::eventually_blocking("PostgreSQL has shut down", || !pid.exists());
        run(Command::new("sh").current_dir(&self.folder).args(["-ec", script]));
        self.restart();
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
    if let Ok(version) = std::env::var("POSTGRES_VERSION") {
        let root = std::env::var("POSTGRES_ROOT").unwrap_or_else(|_| "/opt/cache-layer".into());
        let folder = PathBuf::from(format!("{root}/postgresql-{version}/bin"));
        assert!(folder.is_dir(), "{} is missing. Run scripts/test", folder.display());
        return folder;
    }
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
