//! Where a server is, and how to log in to it.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::login::{Login, PasswordProvider};
use super::tls::Tls;
use super::url::{FORM, Options};
use crate::postgres::error::{FollowError, Result};

#[derive(Clone)]
pub(crate) struct Address {
    /// With several, the one that is the primary is meant.
    pub(super) hosts: Vec<Host>,
    pub(super) login: Login,
    pub(super) database: String,
    pub(super) options: Option<String>,
    pub(super) tls: Tls,
    pub(super) connect_timeout: Duration,
    /// How the last connection was made. Clones share it.
    pub(super) last_way: Arc<Mutex<Option<Way>>>,
}

#[derive(Clone)]
pub(super) struct Host {
    /// A name, an IP address, or the folder of a Unix socket.
    pub(super) name: String,
    /// What to connect to in place of the name.
    pub(super) ip: Option<String>,
    pub(super) port: u16,
}

#[derive(Clone, Copy)]
pub(super) struct Way {
    pub(super) host: usize,
    pub(super) tries_tls: bool,
}

impl Address {
    pub(crate) fn parse(url: &str) -> Result<Self> {
        let options = Options::parse(url)?;
        let login = Login::new(&options)?;
        let seconds = options.get("connect_timeout").map_or(Ok(0), str::parse::<u32>);
        let seconds = seconds.map_err(|_| FollowError::new("`connect_timeout` must be seconds"))?;
        let hosts = hosts(&options)?;
        Ok(Self {
            database: options.get("dbname").unwrap_or(&login.user).into(),
            options: options.get("options").map(String::from),
            tls: if hosts.iter().all(Host::is_socket) { Tls::NONE } else { Tls::new(&options)? },
            connect_timeout: Duration::from_secs(if seconds == 0 { 10 } else { seconds.into() }),
            last_way: Arc::default(),
            hosts,
            login,
        })
    }

    pub(crate) fn with_password(mut self, provider: Option<&PasswordProvider>) -> Self {
        self.login.provider = provider.cloned();
        self
    }

    pub(crate) fn is_one_server(&self) -> bool {
        self.hosts.len() == 1
    }
}

impl Host {
    pub(super) fn is_socket(&self) -> bool {
        self.ip.is_none() && self.name.starts_with('/')
    }
}

fn hosts(options: &Options) -> Result<Vec<Host>> {
    let list = |name| options.get(name).map_or(Vec::new(), |it| it.split(',').collect());
    let (names, ips, ports) = (list("host"), list("hostaddr"), list("port"));
    let count = names.len().max(ips.len()).max(1);
    if ![names.len(), ips.len()].iter().all(|&length| length == 0 || length == count)
        || (ports.len() > 1 && ports.len() != count)
    {
        return Err(FollowError::new("`host`, `hostaddr` and `port` must list as many servers"));
    }
    let host = |index: usize| {
        let given =
            |list: &[&str]| list.get(index).filter(|it| !it.is_empty()).map(|it| it.to_string());
        let port = ports.get(index).or(ports.first()).filter(|it| !it.is_empty());
        Ok(Host {
            name: given(&names).or(given(&ips)).unwrap_or_else(|| "localhost".into()),
            ip: given(&ips),
            port: (port.map_or(Ok(5432), |port| port.parse()))
                .map_err(|_| FollowError::new("the port is not a number").context(FORM))?,
        })
    };
    (0..count).map(host).collect()
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.name, self.port)
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&Vec::from_iter(self.hosts.iter().map(Host::to_string)).join(","))
    }
}
