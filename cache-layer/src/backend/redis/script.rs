//! The Lua scripts, and what their errors mean.
//!
//! None starts with `#!lua`, which Redis 6.2 cannot read. Without it a full server judges a script by
//! its first write: one that may take memory is refused, and after any other the rest go through.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock};

use redis::{
    ErrorKind, FromRedisValue, RedisError, RedisResult, ServerErrorKind, ToRedisArgs, Value,
};

use super::connection::Connection;
use super::names::Names;
use crate::backend::{BackendError, Slot};
use crate::core::{Millis, SECOND};

/// Longer than the TTL of any entry.
const MARGIN: Millis = 31 * 24 * 3600 * SECOND;

pub(super) struct Script {
    source: String,
    hash: String,
}

impl Script {
    fn new(source: impl Into<String>) -> Self {
        let source = source.into();
        Self { hash: redis::Script::new(&source).get_hash().into(), source }
    }
}

/// A script that takes, keeps or ends leases.
pub(super) struct LeaseScript {
    plain: Script,
    with_backups: Script,
}

impl LeaseScript {
    fn new(source: &str) -> Self {
        let backup = include_str!("backup.lua");
        let wrapped = format!("local function script(KEYS, ARGV)\n{source}end\n{backup}");
        Self { plain: Script::new(source), with_backups: Script::new(wrapped) }
    }
}

macro_rules! script {
    ($name:ident: $kind:ident = $file:literal) => {
        pub(super) static $name: LazyLock<$kind> =
            LazyLock::new(|| $kind::new(include_str!($file)));
    };
}

script!(CLAIM: LeaseScript = "claim.lua");
script!(RENEW: LeaseScript = "renew.lua");
script!(COMMIT: LeaseScript = "commit.lua");
script!(RELEASE: LeaseScript = "release.lua");
script!(EXTEND: Script = "extend.lua");
script!(CHECKED: Script = "checked.lua");
script!(EXCHANGE: Script = "exchange.lua");
script!(SHARE: Script = "share.lua");
script!(PROBE: Script = "probe.lua");

/// Runs scripts on one connection.
#[derive(Clone)]
pub(super) struct Caller {
    pub(super) connection: Connection,
    pub(super) names: Arc<Names>,
    /// The server evicts the keys that expire soonest, so leases have backups.
    backs_up: Arc<AtomicBool>,
}

impl Caller {
    pub(super) fn new(connection: Connection, names: Arc<Names>) -> Self {
        Self { connection, names, backs_up: Arc::default() }
    }

    pub(super) fn backs_up(&self) -> bool {
        self.backs_up.load(Relaxed)
    }

    /// Adapts to the eviction policy, and returns whether scripts may publish.
    pub(super) async fn probe(&self) -> RedisResult<bool> {
        let reply =
            self.call(&PROBE, std::slice::from_ref(&self.names.log), &self.names.channel).await?;
        let (publishes, evicts_by_ttl) = redis::from_redis_value(reply)?;
        self.backs_up.store(evicts_by_ttl, Relaxed);
        Ok(publishes)
    }

    /// What to add to the TTL of a key that should not be evicted before the entries are.
    pub(super) fn margin(&self) -> Millis {
        if self.backs_up() { MARGIN } else { 0 }
    }

    pub(super) async fn run<T: FromRedisValue>(
        &self,
        script: &Script,
        keys: &[String],
        args: impl ToRedisArgs,
    ) -> Result<T, BackendError> {
        let reply = self.call(script, keys, args).await.map_err(classify)?;
        T::from_redis_value(reply)
            .map_err(|error| BackendError::Refused(format!("an unreadable reply: {error}")))
    }

    /// Runs a script on the leases of `slots`.
    pub(super) async fn run_on_leases<T: FromRedisValue>(
        &self,
        script: &LeaseScript,
        slots: impl IntoIterator<Item = Slot>,
        mut keys: Vec<String>,
        args: impl ToRedisArgs,
    ) -> Result<T, BackendError> {
        if !self.backs_up() {
            return self.run(&script.plain, &keys, args).await;
        }
        let args = (args, keys.len(), MARGIN);
        for slot in slots {
            keys.extend(["entry", "lease", "backup"].map(|role| self.names.key(slot, role)));
        }
        self.run(&script.with_backups, &keys, args).await
    }

    /// Runs a script by its hash, or by its text on a server that has not seen it. That sends it to
    /// the one shard concerned, where `SCRIPT LOAD` would need all of them to be up.
    async fn call(
        &self,
        script: &Script,
        keys: &[String],
        args: impl ToRedisArgs,
    ) -> RedisResult<Value> {
        let command = |verb: &str, script: &str| {
            let mut command = redis::cmd(verb);
            command.arg(script).arg(keys.len()).arg(keys).arg(&args);
            command
        };
        let (mut connection, mut call) =
            (self.connection.clone(), command("EVALSHA", &script.hash));
        // The caller's deadline ends this loop.
        loop {
            let reply = connection.send(&call).await;
            match reply.as_ref().map_err(RedisError::kind) {
                Err(ErrorKind::Server(ServerErrorKind::NoScript)) => {
                    call = command("EVAL", &script.source)
                }
                // A slot is moving, and the cluster client has run out of its own few retries.
                Err(ErrorKind::Server(ServerErrorKind::TryAgain)) => {}
                _ => return reply,
            }
        }
    }
}

/// The error's code. Redis 6.2 buries that of a script's command, and the cluster client a login's.
fn code(error: &RedisError) -> Option<&str> {
    let text = error.to_string();
    let mut words = text.split(|letter: char| !letter.is_ascii_alphanumeric());
    let buried = ["MISCONF", "NOAUTH", "NOREPLICAS", "OOM", "READONLY", "WRONGPASS"];
    words.find_map(|word| buried.into_iter().find(|code| *code == word)).or(error.code())
}

/// Why the node and the server do not accept each other, if that is the error.
fn denial(error: &RedisError) -> Option<String> {
    let text = error.to_string();
    if error.kind() == ErrorKind::AuthenticationFailed
        || matches!(code(error), Some("WRONGPASS" | "NOAUTH"))
    {
        Some("it refused the login: the password or user name is wrong, expired or missing".into())
    } else if text.contains("fatal alert") {
        Some(format!("it refused the TLS handshake: check the client certificate ({text})"))
    } else {
        text.contains("invalid peer certificate").then_some(text)
    }
}

/// What an error in a call means.
pub(super) fn classify(error: RedisError) -> BackendError {
    if let Some(cause) = denial(&error) {
        return BackendError::Away(cause);
    }
    match code(&error) {
        Some("MOVED") => {
            BackendError::Away("the server is part of a cluster: use a redis+cluster:// URL".into())
        }
        Some("OOM") => BackendError::Refused("it has reached maxmemory".into()),
        Some("CROSSSLOT" | "ERR" | "NOPERM" | "WRONGTYPE") => {
            BackendError::Refused(error.to_string())
        }
        _ => BackendError::Away(error.to_string()),
    }
}

/// What an error in connecting means. Here a denial is a refusal, since waiting will not mend it.
pub(super) fn classify_opening(error: RedisError) -> BackendError {
    denial(&error).map_or_else(|| classify(error), BackendError::Refused)
}
