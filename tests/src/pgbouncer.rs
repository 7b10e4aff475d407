//! PgBouncer in front of a PostgreSQL server.

use std::fs;
use std::net::TcpStream;
use std::path::PathBuf;
use std::process::Command;

use tempfile::TempDir;

use crate::process::{Process, find, run};
use crate::{Port, Postgres};

/// A pooler that connects as the superuser. In transaction mode, its clients share one connection.
#[derive(Debug)]
pub struct PgBouncer {
    // First, so that it ends before its port and folder are given up.
    _process: Process,
    port: Port,
    _folder: TempDir,
}

impl PgBouncer {
    /// `mode` is its `pool_mode`.
    pub fn start(postgres: &Postgres, mode: &str) -> Self {
        let folder = TempDir::with_prefix("cache-layer-pgbouncer-").expect("a temporary folder");
        let (port, server) = (Port::free(), postgres.query("SHOW port"));
        let size = if mode == "session" { 10 } else { 1 };
        let settings = format!(
            "[databases]\npostgres = host=127.0.0.1 port={server} user=postgres\n\
             [pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n\
             auth_type = any\npool_mode = {mode}\ndefault_pool_size = {size}\n\
             ignore_startup_parameters = extra_float_digits\n"
        );
        fs::write(folder.path().join("pgbouncer.ini"), settings).expect("a file of settings");
        let program = find("pgbouncer", &[PathBuf::from("/usr/sbin")], "apt-get install pgbouncer");
        let mut command = Command::new(program);
        if run(Command::new("id").arg("-u")) == "0" {
            command.args(["-u", "nobody"]);
        }
        let answers = || TcpStream::connect(format!("127.0.0.1:{port}")).is_ok();
        let _process = Process::start(command.arg("pgbouncer.ini"), folder.path(), "KILL", answers);
        Self { _process, port, _folder: folder }
    }

    /// The URL of the database through it.
    pub fn url(&self) -> String {
        format!("postgres://postgres@127.0.0.1:{}/postgres", self.port)
    }
}
