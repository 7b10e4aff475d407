//! Answering the server's requests for a password.

use std::sync::Arc;

use bytes::BytesMut;
use futures_util::future::BoxFuture;
use pgwire_replication::protocol::framing::{read_backend_message, write_password_message};
use pgwire_replication::protocol::messages::{auth, parse_auth_request};
use postgres_protocol::authentication::md5_hash;
use postgres_protocol::authentication::sasl::{
    ChannelBinding, SCRAM_SHA_256, SCRAM_SHA_256_PLUS, ScramSha256,
};
use postgres_protocol::message::frontend;
use tokio::io::AsyncWriteExt;

use super::Socket;
use super::url::{FORM, Options};
use crate::postgres::error::{FollowError, Result, from_io, from_wire};

/// Gives the password for a host.
pub(crate) type PasswordProvider =
    Arc<dyn Fn(String) -> BoxFuture<'static, Result<String>> + Send + Sync>;

/// As `require_auth` names them.
const METHODS: [&str; 7] = ["none", "password", "md5", "scram-sha-256", "gss", "sspi", "oauth"];

const UNBOUND: &str = "`channel_binding=require` needs TLS and a SCRAM password";

#[derive(Clone, Copy, PartialEq)]
enum Binding {
    Disable,
    Prefer,
    Require,
}

#[derive(Clone)]
pub(super) struct Login {
    pub(super) user: String,
    password: Option<String>,
    pub(super) provider: Option<PasswordProvider>,
    binding: Binding,
    methods: Vec<&'static str>,
}

impl Login {
    pub(super) fn new(options: &Options) -> Result<Self> {
        let user = options.get("user");
        Ok(Self {
            user: user.ok_or_else(|| FollowError::new("it names no user").context(FORM))?.into(),
            password: options.get("password").map(String::from),
            provider: None,
            binding: match options.get("channel_binding") {
                Some("disable") => Binding::Disable,
                Some("prefer") | None => Binding::Prefer,
                Some("require") => Binding::Require,
                Some(_) => {
                    return Err(FollowError::new(
                        "`channel_binding` must be disable, prefer or require",
                    ));
                }
            },
            methods: options.get("require_auth").map_or(Ok(METHODS.into()), methods)?,
        })
    }

    /// `end_point` is the hash of the server's certificate, if there is TLS.
    pub(super) async fn run(
        &self,
        socket: &mut Box<dyn Socket>,
        host: &str,
        mut end_point: Option<Vec<u8>>,
    ) -> Result<()> {
        let (mut scram, mut is_answered) = (None::<ScramSha256>, false);
        loop {
            let message = read_backend_message(socket).await.map_err(from_wire)?;
            let (request, data) = match message.tag {
                b'R' => parse_auth_request(&message.payload).map_err(from_wire)?,
                b'E' => return Err(FollowError::from_server(&message.payload)),
                _ => return Err(FollowError::malformed()),
            };
            let answer = match (request, &mut scram) {
                (auth::OK, _) if is_answered => return Ok(()),
                (auth::SASL, None) => {
                    let (mechanism, binding) = self.bind(data, end_point.take())?;
                    let password = self.password("scram-sha-256", host).await?;
                    let first = scram.insert(ScramSha256::new(&password, binding)).message();
                    let mut bytes = BytesMut::new();
                    frontend::sasl_initial_response(mechanism, first, &mut bytes)
                        .map_err(from_io)?;
                    socket.write_all(&bytes).await.map_err(from_io)?;
                    socket.flush().await.map_err(from_io)?;
                    is_answered = false;
                    continue;
                }
                (auth::SASL_CONTINUE, Some(scram)) => {
                    scram.update(data).map_err(from_io)?;
                    scram.message().to_vec()
                }
                (auth::SASL_FINAL, Some(scram)) => {
                    scram.finish(data).map_err(from_io)?;
                    is_answered = true;
                    continue;
                }
                (_, Some(_)) => return Err(FollowError::malformed()),
                _ if self.binding == Binding::Require => return Err(FollowError::new(UNBOUND)),
                (auth::OK, _) => return self.allow("none"),
                (auth::CLEARTEXT_PASSWORD, _) => {
                    [self.password("password", host).await?, vec![0]].concat()
                }
                (auth::MD5_PASSWORD, _) if let Ok(salt) = data.try_into() => {
                    let password = self.password("md5", host).await?;
                    (md5_hash(self.user.as_bytes(), &password, salt) + "\0").into()
                }
                _ => {
                    return Err(FollowError::new(
                        "the server asks for a login other than a password",
                    ));
                }
            };
            // SCRAM is over only once the server has proved that it knows the password too.
            is_answered = scram.is_none();
            write_password_message(socket, &answer).await.map_err(from_wire)?;
        }
    }

    fn bind(&self, offered: &[u8], end_point: Option<Vec<u8>>) -> Result<(&str, ChannelBinding)> {
        let is_offered =
            offered.split(|&byte| byte == 0).any(|it| it == SCRAM_SHA_256_PLUS.as_bytes());
        Ok(match end_point.filter(|_| self.binding != Binding::Disable) {
            Some(hash) if is_offered => {
                (SCRAM_SHA_256_PLUS, ChannelBinding::tls_server_end_point(hash))
            }
            _ if self.binding == Binding::Require => return Err(FollowError::new(UNBOUND)),
            // A server that did offer it can then tell that the offer was stripped on the way.
            Some(_) => (SCRAM_SHA_256, ChannelBinding::unrequested()),
            None => (SCRAM_SHA_256, ChannelBinding::unsupported()),
        })
    }

    fn allow(&self, method: &str) -> Result<()> {
        let fault = || format!("the server's login is `{method}`, which `require_auth` forbids");
        self.methods.contains(&method).then_some(()).ok_or_else(|| FollowError::new(fault()))
    }

    async fn password(&self, method: &str, host: &str) -> Result<Vec<u8>> {
        self.allow(method)?;
        let missing = "the server asks for a password, and the URL has none";
        match &self.provider {
            Some(provider) => provider(host.into()).await,
            None => self.password.clone().ok_or_else(|| FollowError::new(missing)),
        }
        .map(String::into_bytes)
    }
}

/// The methods that a `require_auth` allows: those listed, or all but those listed with `!`.
fn methods(list: &str) -> Result<Vec<&'static str>> {
    let prefix = if list.starts_with('!') { "!" } else { "" };
    let known = |name: &str| METHODS.into_iter().find(|&it| Some(it) == name.strip_prefix(prefix));
    let Some(listed) = list.split(',').map(known).collect::<Option<Vec<_>>>() else {
        let all = METHODS.join(", ");
        return Err(FollowError::new(format!(
            "`require_auth` must list some of {all}, all with `!` or none"
        )));
    };
    Ok(METHODS.into_iter().filter(|it| listed.contains(it) == prefix.is_empty()).collect())
}
