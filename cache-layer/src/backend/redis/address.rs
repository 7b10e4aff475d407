//! Reading a Redis URL. Errors name the fault and never repeat the URL, which may hold a password.

use percent_encoding::percent_decode_str;
use redis::{ConnectionAddr, ConnectionInfo, IntoConnectionInfo};

use super::credentials::RedisCredentials;

pub(super) enum Address {
    Single(ConnectionInfo),
    Cluster(Vec<ConnectionInfo>),
    /// Each of `sentinels` has a sentinel's address and the login of the primary.
    Sentinel {
        sentinels: Vec<ConnectionInfo>,
        service: String,
        /// The sentinels' own.
        login: RedisCredentials,
    },
}

impl Address {
    /// Never empty.
    pub(super) fn nodes(&self) -> &[ConnectionInfo] {
        match self {
            Self::Single(node) => std::slice::from_ref(node),
            Self::Cluster(nodes) | Self::Sentinel { sentinels: nodes, .. } => nodes,
        }
    }
}

/// The same transport and login at another host and port.
pub(super) fn moved(info: &ConnectionInfo, (host, port): (String, u16)) -> ConnectionInfo {
    info.clone().set_addr(match *info.addr() {
        ConnectionAddr::TcpTls { insecure, .. } => {
            ConnectionAddr::TcpTls { host, port, insecure, tls_params: None }
        }
        _ => ConnectionAddr::Tcp(host, port),
    })
}

const SCHEMES: &str = "it must start with redis://, redis+cluster://, redis+sentinel:// \
    (rediss for TLS) or unix://";
const NO_SERVICE: &str =
    "a Sentinel URL needs the primary's name: redis+sentinel://host:26379/mymaster";
const OTHER_OPTION: &str = "a Sentinel URL takes only sentinel_username and sentinel_password";

pub(super) fn parse(url: &str) -> Result<Address, String> {
    let url = url.trim();
    let (scheme, rest) = url.split_once("://").ok_or(SCHEMES)?;
    let (transport, topology) = scheme.split_once('+').unwrap_or((scheme, ""));
    let tls = matches!(transport, "rediss" | "valkeys");
    if tls && !cfg!(feature = "redis-tls") {
        return Err("TLS needs the `redis-tls` feature of cache-layer".into());
    }
    if !tls && !matches!(transport, "redis" | "valkey" | "unix") {
        return Err(SCHEMES.into());
    }

    let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
    let (authority, path) = rest.split_once('/').unwrap_or((rest, ""));
    let (login, hosts) = authority.split_at(authority.rfind('@').map_or(0, |at| at + 1));
    let each = |database: &str, default_port: u16| -> Result<Vec<ConnectionInfo>, String> {
        let node = |host: &str| {
            let has_port = host.rsplit_once(':').is_some_and(|(_, port)| !port.ends_with(']'));
            let port = if has_port { String::new() } else { format!(":{default_port}") };
            info(&format!("{transport}://{login}{}{port}/{database}", host.trim()))
        };
        hosts.split(',').map(node).collect()
    };
    match topology {
        "" | "unix" if hosts.contains(',') => {
            Err("several hosts need redis+cluster:// or redis+sentinel://".into())
        }
        "" | "unix" => info(url).map(Address::Single),
        _ if transport == "unix" => Err(SCHEMES.into()),
        "cluster" if !matches!(path, "" | "0") || !query.is_empty() => {
            Err("a cluster's URL takes no database and no query".into())
        }
        "cluster" => each(path, 6379).map(Address::Cluster),
        "sentinel" => {
            let (service, database) = path.split_once('/').unwrap_or((path, ""));
            if service.is_empty() {
                return Err(NO_SERVICE.into());
            }
            let mut login = RedisCredentials::new("", "");
            for (name, value) in form_urlencoded::parse(query.as_bytes()) {
                match &*name {
                    "sentinel_username" => login.username = value.into(),
                    "sentinel_password" => login.password = value.into(),
                    _ => return Err(OTHER_OPTION.into()),
                }
            }
            let service = percent_decode_str(service).decode_utf8_lossy().into();
            Ok(Address::Sentinel { sentinels: each(database, 26379)?, service, login })
        }
        _ => Err(SCHEMES.into()),
    }
}

fn info(url: &str) -> Result<ConnectionInfo, String> {
    let hint = "check its host, port, database and query, and percent-encode the password";
    // The client's own message can quote parts of the URL.
    url.into_connection_info().map_err(|_| format!("the URL is malformed: {hint}"))
}
