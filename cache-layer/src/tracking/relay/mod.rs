//! The relay between a pool and its server, which is where statements and their parameters can be seen.
//!
//! The pool connects to a Unix socket in a private folder. Logins pass through as they are, and TLS
//! to the server is the relay's job.

mod downstream;
mod leases;
mod server;
mod session;
mod state;
mod upstream;

use std::fs::Permissions;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Once};
use std::time::Duration;

use parking_lot::Mutex;
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{UnixListener, UnixStream};
use tokio_util::task::AbortOnDropHandle;

use self::downstream::Exchange;
use self::leases::Leases;
use self::server::{Server, message};
use self::session::Session;
use super::settings::Settings;
use super::tracker::Tracker;
use crate::postgres::{Address, dial};

/// After a failure to accept, as when the process has no descriptor left.
const PAUSE: Duration = Duration::from_millis(50);

/// A connection with this user's name is let in, and leads nowhere.
pub(super) const PLACEHOLDER: &str = "cache-layer placeholder";

/// It accepts connections until it is dropped. Those that are open outlive it.
pub(super) struct Relay {
    pub(super) shared: Arc<Shared>,
    folder: TempDir,
    _accepting: AbortOnDropHandle<()>,
}

pub(super) struct Shared {
    pub(super) tracker: Arc<Tracker>,
    pub(super) leases: Leases,
    pub(super) settings: Settings,
    /// The pool has been handed to the application. No statement before that is a load's.
    pub(super) is_open: AtomicBool,
    /// A connection of the pool has been seen to go past the relay.
    pub(super) bypassed: Once,
    address: Address,
}

impl Relay {
    /// `port` is only a part of the socket's name.
    pub(super) fn start(tracker: Arc<Tracker>, address: Address, port: u16) -> io::Result<Self> {
        let private = Permissions::from_mode(0o700);
        let folder =
            tempfile::Builder::new().prefix("cache-layer-").permissions(private).tempdir()?;
        let listener = UnixListener::bind(folder.path().join(format!(".s.PGSQL.{port}")))?;
        let ((leases, is_open), settings) = (Default::default(), Settings::new());
        let shared =
            Arc::new(Shared { tracker, leases, settings, is_open, bypassed: Once::new(), address });
        let _accepting = AbortOnDropHandle::new(tokio::spawn(accept(listener, shared.clone())));
        Ok(Self { shared, folder, _accepting })
    }

    pub(super) fn folder(&self) -> &Path {
        self.folder.path()
    }
}

async fn accept(listener: UnixListener, shared: Arc<Shared>) {
    // The relay may hold a client certificate, which is not for this user's other processes either.
    let is_ours = |pool: &UnixStream| {
        let is_this_process = |pid| i64::from(pid) == i64::from(std::process::id());
        pool.peer_cred().is_ok_and(|peer| peer.pid().is_none_or(is_this_process))
    };
    loop {
        match listener.accept().await {
            Ok((pool, _)) if is_ours(&pool) => drop(tokio::spawn(relay(pool, shared.clone()))),
            Ok(_) => {}
            Err(_) => tokio::time::sleep(PAUSE).await,
        }
    }
}

async fn relay(mut pool: UnixStream, shared: Arc<Shared>) -> io::Result<()> {
    // The first message has a length and no type.
    let length = pool.read_u32().await?;
    let mut startup = length.to_be_bytes().to_vec();
    (&mut pool).take(length.saturating_sub(4).into()).read_to_end(&mut startup).await?;
    if startup.split(|&byte| byte == 0).any(|field| field == PLACEHOLDER.as_bytes()) {
        pool.write_all(&[message(b'R', &[&[0; 4]]), message(b'Z', &[b"I"])].concat()).await?;
        return pool.read_u8().await.map(drop);
    }
    let socket = match dial(&shared.address).await {
        Ok(socket) => socket,
        Err(error) => {
            // The code tells the pool whether to try again.
            let code = Some(error.code()).filter(|code| !code.is_empty()).unwrap_or("08001");
            let fields = format!("SFATAL\0VFATAL\0C{code}\0M{}\0\0", error.cause());
            return pool.write_all(&message(b'E', &[fields.as_bytes()])).await;
        }
    };
    let ((from_server, to_server), (from_pool, to_pool)) = (tokio::io::split(socket), pool.split());
    let exchange = &Mutex::new(Exchange {
        pending: 1,
        status: b'I',
        quiet_since: None,
        own: None,
        check: None,
    });
    let mut server = Server { socket: Box::new(to_server), exchange, has_lost_unnamed: false };
    server.send(&startup).await?;
    let session = Session::new(server, &shared);
    tokio::select! {
        biased;
        ended = downstream::run(from_server, to_pool, exchange) => ended,
        ended = upstream::run(from_pool, session, &shared.leases) => ended,
    }
}
