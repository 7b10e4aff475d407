//! A router served on loopback, and the load for it.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::thread;

use anyhow::{Context, Result, ensure};
use axum::Router;
use axum::serve::ListenerExt;
use tokio::sync::oneshot;

use crate::harness::{PATH, runtime};
use crate::server::output;
use crate::timing::{on_core, pin};

pub(crate) const SERVER_CORE: usize = 0;
const CLIENT_CORE: usize = 1;

/// A server on a thread of its own, until it is dropped.
pub(crate) struct Site {
    pub(crate) address: SocketAddr,
    _stop: oneshot::Sender<()>,
}

impl Site {
    pub(crate) fn start(router: impl FnOnce() -> Router + Send + 'static) -> Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        listener.set_nonblocking(true)?;
        let (address, (_stop, stopped)) = (listener.local_addr()?, oneshot::channel());
        let serve = async move {
            pin(SERVER_CORE)?;
            let listener = tokio::net::TcpListener::from_std(listener)?;
            let listener = listener.tap_io(|stream| _ = stream.set_nodelay(true));
            let server = axum::serve(listener, router());
            anyhow::Ok(server.with_graceful_shutdown(async { _ = stopped.await }).await?)
        };
        thread::spawn(|| runtime().block_on(serve).expect("the server runs"));
        Ok(Self { address, _stop })
    }
}

/// Makes the one request that may miss.
pub(crate) fn prime(address: SocketAddr) -> Result<()> {
    let (mut stream, mut answer) = (TcpStream::connect(address)?, Vec::new());
    write!(stream, "GET {PATH} HTTP/1.1\r\nHost: {address}\r\nConnection: close\r\n\r\n")?;
    stream.read_to_end(&mut answer)?;
    ensure!(answer.starts_with(b"HTTP/1.1 200"), "{}", String::from_utf8_lossy(&answer));
    Ok(())
}

/// Requests a second on 32 connections.
pub(crate) fn wrk(address: SocketAddr, options: &[&str]) -> Result<f64> {
    // wrk runs for whole seconds, but when interrupted it reports on the time that it has had.
    let mut command = on_core(CLIENT_CORE, "timeout");
    command.args(["--foreground", "--preserve-status", "--signal=INT", "0.25"]);
    command.args(["wrk", "--threads=1", "--connections=32", "--duration=1"]).args(options);
    let report = output(command.arg(format!("http://{address}{PATH}")))?;
    ensure!(!report.contains("Non-2xx") && !report.contains("Socket errors"), "{report}");
    let rate = report.lines().find_map(|line| line.strip_prefix("Requests/sec:"));
    let rate = rate.context("wrk reported no rate")?.trim().parse()?;
    ensure!(rate > 0.0, "{address} answered nothing in its turn");
    Ok(rate)
}
