//! Loopback ports that stay ours while a server is down.

use std::fmt;
use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::ops::Range;

use tokio::net::TcpSocket;

/// Below the ports that kernels give to outgoing connections, which could take a stopped server's.
const CANDIDATES: Range<u16> = 12_000..32_000;

/// A free TCP port on 127.0.0.1, which no other test, in any process, takes until this is dropped.
#[derive(Debug)]
pub struct Port {
    number: u16,
    /// The UDP port of the same number is the lock: it is exclusive, and dies with the process.
    _claim: UdpSocket,
}

impl Port {
    /// Claims a port.
    pub fn free() -> Self {
        (0..1000)
            .find_map(|_| Self::claim(fastrand::u16(CANDIDATES)))
            .expect("no free port on 127.0.0.1")
    }

    /// The port's number.
    pub fn number(&self) -> u16 {
        self.number
    }

    fn claim(number: u16) -> Option<Self> {
        let address = SocketAddr::from((Ipv4Addr::LOCALHOST, number));
        let claim = UdpSocket::bind(address).ok()?;
        // The probe never listens, so a copy that another thread's fork inherits blocks nobody.
        let probe = TcpSocket::new_v4().ok()?;
        probe.set_reuseaddr(true).ok()?;
        probe.bind(address).ok()?;
        Some(Self { number, _claim: claim })
    }
}

impl fmt::Display for Port {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.number.fmt(formatter)
    }
}
