//! Other programs: servers on loopback that end when dropped, and commands that run once.

use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};

const PATIENCE: Duration = Duration::from_secs(30);

/// Runs a command to its end and returns what it printed.
pub(crate) fn output(command: &mut Command) -> Result<String> {
    let program = command.get_program().to_owned();
    let done = command.output().with_context(|| format!("cannot run {}", program.display()))?;
    ensure!(done.status.success(), "{command:?} failed: {}", String::from_utf8_lossy(&done.stderr));
    Ok(String::from_utf8(done.stdout)?)
}

pub(crate) struct Server {
    pub(crate) address: SocketAddr,
    process: Child,
}

impl Server {
    /// Starts the command that `command` makes for a free address, and waits until it listens.
    pub(crate) fn start(command: impl FnOnce(SocketAddr) -> Result<Command>) -> Result<Self> {
        let address = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?;
        let mut command = command(address)?;
        let process = command.stdin(Stdio::null()).stdout(Stdio::null()).spawn();
        let process = process.with_context(|| format!("cannot run {command:?}"))?;
        let (mut server, began) = (Self { address, process }, Instant::now());
        while TcpStream::connect(address).is_err() {
            if server.process.try_wait()?.is_some() || began.elapsed() > PATIENCE {
                bail!("{command:?} did not start to listen");
            }
            std::thread::sleep(Duration::from_millis(5));
        }
        Ok(server)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // SIGKILL would leave the workers of nginx and Varnish running.
        _ = Command::new("kill").arg(self.process.id().to_string()).status();
        _ = self.process.wait();
    }
}

pub(crate) struct Redis(Server);

impl Redis {
    pub(crate) fn start() -> Result<Self> {
        let server = Server::start(|address| {
            let mut command = Command::new("redis-server");
            command.args(["--bind", "127.0.0.1", "--save", "", "--port"]);
            command.arg(address.port().to_string());
            Ok(command)
        });
        server.map(Self)
    }

    pub(crate) fn url(&self) -> String {
        format!("redis://{}", self.0.address)
    }

    pub(crate) fn connect(&self) -> Result<redis::Connection> {
        Ok(redis::Client::open(self.url())?.get_connection()?)
    }

    /// Waits until a cache has written here, which shows that it does use Redis.
    pub(crate) async fn await_entry(&self) -> Result<()> {
        let mut connection = self.connect()?;
        until("a key in Redis", || redis::cmd("DBSIZE").query(&mut connection) != Ok(0)).await
    }
}

/// Polls until `holds`, and fails if that takes unreasonably long.
pub(crate) async fn until(what: &str, mut holds: impl FnMut() -> bool) -> Result<()> {
    let began = Instant::now();
    while !holds() {
        ensure!(began.elapsed() < PATIENCE, "gave up waiting for {what}");
        tokio::time::sleep(Duration::from_micros(100)).await;
    }
    Ok(())
}
