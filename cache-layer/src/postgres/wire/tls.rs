//! TLS, with libpq's meaning of its options.

use std::fmt::Display;
use std::path::PathBuf;
use std::sync::Arc;

use pgwire_replication::protocol::framing::write_ssl_request;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::version::{TLS12, TLS13};
use rustls::{ClientConfig, RootCertStore, SupportedProtocolVersion};
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use super::Socket;
use super::certificate::{Verifier, end_point};
use super::url::Options;
use crate::postgres::error::{FollowError, Result, from_io, from_wire};

#[derive(Clone)]
pub(super) struct Tls {
    connector: Option<TlsConnector>,
    /// Whether each attempt in turn asks for TLS.
    pub(super) attempts: &'static [bool],
}

impl Tls {
    pub(super) const NONE: Self = Self { connector: None, attempts: &[false] };

    pub(super) fn new(options: &Options) -> Result<Self> {
        let file = |name, default| options.get(name).map(String::from).or_else(|| in_home(default));
        let roots = file("sslrootcert", "root.crt");
        let has_system_roots = roots.as_deref() == Some("system");
        let mode = options.get("sslmode").unwrap_or(if has_system_roots {
            "verify-full"
        } else {
            "prefer"
        });
        let attempts: &[bool] = match mode {
            "disable" => return Ok(Self::NONE),
            // Anyone can get a public certificate, so such a root proves nothing without the name.
            "verify-ca" if roots.is_none() || has_system_roots => {
                let fault =
                    "`sslmode=verify-ca` needs a file as `sslrootcert`: else use verify-full";
                return Err(FollowError::new(fault));
            }
            "allow" | "prefer" if has_system_roots => {
                return Err(FollowError::new("`sslrootcert=system` needs `sslmode=verify-full`"));
            }
            "allow" => &[false, true],
            "prefer" => &[true, false],
            "require" | "verify-ca" | "verify-full" => &[true],
            _ => {
                let modes = "disable, allow, prefer, require, verify-ca or verify-full";
                return Err(FollowError::new(format!("`sslmode` must be {modes}")));
            }
        };
        // One that the application has installed, or else ring, which builds everywhere.
        #[allow(deprecated)]
        let provider = (CryptoProvider::get_default().cloned())
            .unwrap_or_else(|| rustls::crypto::ring::default_provider().into());
        let checks_name = mode == "verify-full" || has_system_roots;
        let verifier = if roots.is_some() || checks_name {
            let revoked = file("sslcrl", "root.crl").map_or(Ok(Vec::new()), |it| read_all(&it))?;
            Verifier::new(root_store(roots.as_deref())?, revoked, checks_name, &provider)?
        } else if options.get("sslcrl").is_some() {
            return Err(FollowError::new("`sslcrl` needs `sslrootcert`"));
        } else {
            Verifier::of_any(&provider)
        };
        let config = ClientConfig::builder_with_provider(provider)
            .with_protocol_versions(&versions(options)?)
            .map_err(FollowError::new)?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        let mut config = match (file("sslcert", "postgresql.crt"), file("sslkey", "postgresql.key"))
        {
            (Some(chain), Some(key)) => {
                let key = read_all::<PrivateKeyDer<'_>>(&key)?.swap_remove(0);
                config.with_client_auth_cert(read_all(&chain)?, key).map_err(FollowError::new)?
            }
            (None, _) if options.get("sslkey").is_none() => config.with_no_client_auth(),
            _ => return Err(FollowError::new("`sslcert` and `sslkey` go together")),
        };
        config.enable_sni = options.get("sslsni") != Some("0");
        Ok(Self { connector: Some(Arc::new(config).into()), attempts })
    }

    /// Returns the socket to use, and the hash of the server's certificate if it is encrypted.
    pub(super) async fn negotiate(
        &self,
        mut socket: TcpStream,
        host: &str,
        tries_tls: bool,
    ) -> Result<(Box<dyn Socket>, Option<Vec<u8>>)> {
        let Some(connector) = self.connector.as_ref().filter(|_| tries_tls) else {
            return Ok((Box::new(socket), None));
        };
        write_ssl_request(&mut socket).await.map_err(from_wire)?;
        match socket.read_u8().await.map_err(from_io)? {
            b'S' => {}
            b'N' if self.attempts.contains(&false) => return Ok((Box::new(socket), None)),
            b'N' => {
                return Err(FollowError::new("`sslmode` requires TLS, and the server has none"));
            }
            _ => return Err(FollowError::malformed()),
        }
        let name = ServerName::try_from(host.to_owned()).map_err(FollowError::new)?;
        let socket = connector.connect(name, socket).await.map_err(from_io)?;
        let hash = socket.get_ref().1.peer_certificates().and_then(<[_]>::first).map(end_point);
        Ok((Box::new(socket), hash))
    }
}

/// The file that libpq uses when an option names none, if it is there.
fn in_home(name: &str) -> Option<String> {
    let path = PathBuf::from_iter([std::env::home_dir()?, ".postgresql".into(), name.into()]);
    path.exists().then(|| path.display().to_string())
}

/// At least one. `source` is a path, or as sqlx allows the PEM text itself, which no error shows.
fn read_all<T: PemObject>(source: &str) -> Result<Vec<T>> {
    let is_text = source.trim_start().starts_with("-----BEGIN");
    let unreadable = |error: &dyn Display| {
        let name = if is_text { "the PEM text in the URL" } else { source };
        FollowError::new(format!("cannot read {name}: {error}"))
    };
    let bytes = if is_text { Ok(source.into()) } else { std::fs::read(source) };
    let bytes = bytes.map_err(|error| unreadable(&error))?;
    match T::pem_slice_iter(&bytes).collect::<std::result::Result<Vec<_>, _>>() {
        Ok(all) if !all.is_empty() => Ok(all),
        _ => Err(unreadable(&"it is not PEM of the right kind")),
    }
}

fn root_store(source: Option<&str>) -> Result<RootCertStore> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(match source {
        None | Some("system") => rustls_native_certs::load_native_certs().certs,
        Some(source) => read_all::<CertificateDer<'_>>(source)?,
    });
    if roots.is_empty() {
        return Err(FollowError::new("there is no root certificate: name one with `sslrootcert`"));
    }
    Ok(roots)
}

fn versions(options: &Options) -> Result<Vec<&'static SupportedProtocolVersion>> {
    let rank = |name, default| {
        let named = options.get(name).unwrap_or(default);
        let known = ["TLSv1", "TLSv1.1", "TLSv1.2", "TLSv1.3"];
        let rank = known.iter().position(|it| it.eq_ignore_ascii_case(named));
        rank.ok_or_else(|| FollowError::new(format!("`{name}` must be TLSv1.2 or TLSv1.3")))
    };
    let allowed =
        rank("ssl_min_protocol_version", "TLSv1.2")?..=rank("ssl_max_protocol_version", "TLSv1.3")?;
    let versions =
        [(2, &TLS12), (3, &TLS13)].into_iter().filter(|(rank, _)| allowed.contains(rank));
    Ok(versions.map(|(_, version)| version).collect())
}
