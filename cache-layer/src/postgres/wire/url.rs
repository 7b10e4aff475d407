//! The options in a connection URL, as libpq and sqlx spell them, and their environment variables.

use std::collections::BTreeMap;

use percent_encoding::percent_decode_str;

use crate::postgres::error::{FollowError, Result};

pub(super) const FORM: &str = "the URL must be postgres://USER:PASSWORD@HOST:PORT/DATABASE";

/// Each option that is honoured: its name, its variable, and sqlx's other names for it.
const HONOURED: &[(&str, &str, &[&str])] = &[
    ("host", "PGHOST", &[]),
    ("hostaddr", "PGHOSTADDR", &[]),
    ("port", "PGPORT", &[]),
    ("user", "PGUSER", &[]),
    ("password", "PGPASSWORD", &[]),
    ("dbname", "PGDATABASE", &[]),
    ("options", "PGOPTIONS", &[]),
    ("connect_timeout", "PGCONNECT_TIMEOUT", &[]),
    ("channel_binding", "PGCHANNELBINDING", &[]),
    ("require_auth", "PGREQUIREAUTH", &[]),
    ("sslmode", "PGSSLMODE", &["ssl-mode"]),
    ("sslrootcert", "PGSSLROOTCERT", &["ssl-root-cert", "ssl-ca"]),
    ("sslcrl", "PGSSLCRL", &[]),
    ("sslcert", "PGSSLCERT", &["ssl-cert"]),
    ("sslkey", "PGSSLKEY", &["ssl-key"]),
    ("sslsni", "PGSSLSNI", &[]),
    ("ssl_min_protocol_version", "PGSSLMINPROTOCOLVERSION", &[]),
    ("ssl_max_protocol_version", "PGSSLMAXPROTOCOLVERSION", &[]),
];

/// Each option that is refused: its name, its variable, and the values that ask for nothing.
const REFUSED: &[(&str, &str, &[&str])] = &[
    ("gssencmode", "PGGSSENCMODE", &["disable", "prefer"]),
    ("requirepeer", "PGREQUIREPEER", &[]),
    ("requiressl", "PGREQUIRESSL", &["0"]),
    ("service", "PGSERVICE", &[]),
    ("sslcertmode", "PGSSLCERTMODE", &["allow"]),
    ("sslcrldir", "PGSSLCRLDIR", &[]),
    ("sslnegotiation", "PGSSLNEGOTIATION", &["postgres"]),
    ("target_session_attrs", "PGTARGETSESSIONATTRS", &["any", "read-write", "primary"]),
];

/// These tune the application's own connections, and bear on neither safety nor what is read.
const IRRELEVANT: &str = "application_name fallback_application_name client_encoding keepalives \
    keepalives_idle keepalives_interval keepalives_count tcp_user_timeout load_balance_hosts \
    sslcompression statement-cache-capacity";

pub(super) struct Options(BTreeMap<String, String>);

impl Options {
    /// No error quotes the URL, which may hold a password. No crate for URLs takes a list of hosts.
    pub(super) fn parse(url: &str) -> Result<Self> {
        let rest = url.strip_prefix("postgres://").or(url.strip_prefix("postgresql://"));
        let rest = rest.ok_or_else(|| FollowError::new(FORM))?;
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (authority, database) = rest.split_once('/').unwrap_or((rest, ""));
        let (login, servers) = authority.rsplit_once('@').unwrap_or(("", authority));
        let (user, password) = login.split_once(':').unwrap_or((login, ""));
        let (hosts, ports): (Vec<_>, Vec<_>) = servers.split(',').map(host_and_port).unzip();
        let (host, port) = (hosts.join(","), ports.join(","));

        let mut options = BTreeMap::new();
        for (name, variable, _) in HONOURED.iter().chain(REFUSED) {
            options.extend(std::env::var(variable).ok().map(|value| (name.to_string(), value)));
        }
        let parts = [user, password, &host, &port, database];
        for (name, part) in ["user", "password", "host", "port", "dbname"].into_iter().zip(parts) {
            if !part.trim_matches(',').is_empty() {
                options.insert(name.into(), percent_decode_str(part).decode_utf8_lossy().into());
            }
        }
        for (name, value) in form_urlencoded::parse(query.as_bytes()) {
            if let Some(setting) = name.strip_prefix("options[").and_then(|it| it.strip_suffix(']'))
            {
                let value = value.replace('\\', r"\\").replace(' ', r"\ ");
                *options.entry("options".into()).or_default() += &format!(" -c {setting}={value}");
                continue;
            }
            let known = HONOURED.iter().find(|(.., others)| others.contains(&&*name));
            options.insert(known.map_or(&*name, |(name, ..)| name).into(), value.into());
        }
        options.retain(|_, value| !value.is_empty());
        options.iter().try_for_each(|(name, value)| check(name, value))?;
        Ok(Self(options))
    }

    pub(super) fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }
}

fn host_and_port(server: &str) -> (&str, &str) {
    match server.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
        Some((host, rest)) => (host, rest.strip_prefix(':').unwrap_or(rest)),
        None => server.split_once(':').unwrap_or((server, "")),
    }
}

fn check(name: &str, value: &str) -> Result<()> {
    let is_named = |option: &&(&str, &str, &[&str])| option.0 == name;
    let fault = match REFUSED.iter().find(is_named) {
        _ if value.contains('\0') => "the URL holds a NUL character".into(),
        Some((.., harmless)) if harmless.contains(&value) => return Ok(()),
        Some((_, variable, _)) => {
            format!("this `{name}` or {variable} is not supported: leave it out")
        }
        None if HONOURED.iter().any(|it| is_named(&it)) => return Ok(()),
        None if IRRELEVANT.split(' ').any(|it| it == name) => return Ok(()),
        // What follows a `?` in a password is no name, and must not be shown.
        None if !name.bytes().all(|byte| byte.is_ascii_lowercase() || b"_-".contains(&byte)) => {
            FORM.into()
        }
        None => format!("the option `{name}` is not supported: leave it out"),
    };
    Err(FollowError::new(fault))
}
