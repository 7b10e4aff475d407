//! Redis as the backend. Each operation is one call of a Lua script in this folder.

mod address;
mod claims;
mod connection;
mod connector;
mod credentials;
mod log;
mod names;
mod script;
mod sentinel;
mod servers;
mod session;
mod tls;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use futures_util::future::BoxFuture;
use redis::{FromRedisValue, ToRedisArgs};

use self::connector::Connector;
pub(crate) use self::connector::Location;
pub use self::credentials::RedisCredentials;
use self::log::LogReader;
#[cfg(test)]
pub(crate) use self::log::PAGE;
use self::names::{Names, hex};
use self::script::{CHECKED, COMMIT, EXTEND, LeaseScript, RELEASE, RENEW, SHARE, Script};
use super::{
    Backend, BackendError, Claim, Claimed, Lock, Notices, Notifier, Page, Position, Record,
    ReleaseReason, Reply, Report, SharedBudget, Slot, Upkeep,
};
use crate::core::{Millis, Purge};

pub(crate) struct Redis {
    connector: Connector,
    names: Arc<Names>,
    log: LogReader,
}

impl Redis {
    pub(crate) fn new(location: Location, namespace: &str, version: &str) -> Result<Self, String> {
        let names = Arc::new(Names::new(namespace, version));
        let connector = Connector::new(location, names.clone())?;
        Ok(Self { connector, names, log: LogReader::default() })
    }

    async fn run<T: FromRedisValue>(
        &self,
        script: &Script,
        keys: &[String],
        args: impl ToRedisArgs,
    ) -> Result<T, BackendError> {
        self.connector.session()?.caller.run(script, keys, args).await
    }

    /// Runs a script that answers whether the caller held the lease of `slot`.
    async fn run_as_holder(
        &self,
        script: &LeaseScript,
        slot: Slot,
        keys: Vec<String>,
        args: impl ToRedisArgs,
    ) -> Result<bool, BackendError> {
        let session = self.connector.session()?;
        let is_held: bool = session.caller.run_on_leases(script, [slot], keys, args).await?;
        session.wants_probe.fetch_or(!is_held, Relaxed);
        Ok(is_held)
    }
}

impl Backend for Redis {
    fn name(&self) -> &'static str {
        "Redis"
    }

    fn connect<'a>(&'a self, notifier: &'a Arc<Notifier>) -> Reply<'a, Notices> {
        Box::pin(async move {
            let subscribed = self.connector.connect(notifier).await?;
            Ok(Notices { leases: subscribed, purges: subscribed })
        })
    }

    fn check(&self) -> Reply<'_, ()> {
        Box::pin(self.connector.check())
    }

    fn close(&self) -> BoxFuture<'_, ()> {
        Box::pin(async { self.connector.close() })
    }

    fn claim<'a>(&'a self, claim: &'a Claim) -> Reply<'a, Claimed> {
        Box::pin(async move { self.connector.session()?.claims.claim(claim).await })
    }

    fn commit<'a>(&'a self, slot: Slot, token: u64, records: &'a [Record]) -> Reply<'a, bool> {
        Box::pin(async move {
            let mut keys = vec![self.names.key(slot, "lease")];
            keys.extend(records.iter().map(|record| self.names.key(record.slot, "entry")));
            let entries: Vec<(Millis, &[u8])> =
                records.iter().map(|record| (record.ttl, &*record.bytes)).collect();
            let args = (hex(token), &self.names.channel, slot.bucket(), entries);
            self.run_as_holder(&COMMIT, slot, keys, args).await
        })
    }

    fn exchange<'a>(
        &'a self,
        from: Position,
        purges: &'a [Purge],
        spare_epoch: u64,
    ) -> Reply<'a, Page> {
        Box::pin(async move {
            self.log.exchange(&self.connector.session()?.caller, from, purges, spare_epoch).await
        })
    }

    fn lock(&self) -> Option<&dyn Lock> {
        Some(self)
    }

    fn upkeep(&self) -> Option<&dyn Upkeep> {
        Some(self)
    }

    fn budget(&self) -> Option<&dyn SharedBudget> {
        Some(self)
    }
}

impl Lock for Redis {
    fn renew(&self, slot: Slot, token: u64, lease: Millis) -> Reply<'_, bool> {
        Box::pin(async move {
            let keys = vec![self.names.key(slot, "lease")];
            self.run_as_holder(&RENEW, slot, keys, (hex(token), lease)).await
        })
    }

    fn release(&self, slot: Slot, token: u64, reason: Option<ReleaseReason>) -> Reply<'_, ()> {
        Box::pin(async move {
            let keys = ["lease", "ended"].map(|role| self.names.key(slot, role));
            let reason = reason.map(|reason| (reason.code, reason.ttl));
            let args = (hex(token), &self.names.channel, slot.bucket(), reason);
            self.run_as_holder(&RELEASE, slot, keys.into(), args).await.map(drop)
        })
    }
}

impl Upkeep for Redis {
    fn extend(&self, slot: Slot, id: u64, ttl: Millis) -> Reply<'_, ()> {
        Box::pin(async move {
            self.run(&EXTEND, &[self.names.key(slot, "entry")], (hex(id), ttl)).await
        })
    }

    fn mark_checked(&self, slot: Slot, id: u64, position: Position) -> Reply<'_, ()> {
        Box::pin(async move {
            let args = (hex(id), names::checked(position));
            self.run(&CHECKED, &[self.names.key(slot, "entry")], args).await
        })
    }
}

impl SharedBudget for Redis {
    fn share(&self, report: Report) -> Reply<'_, usize> {
        Box::pin(async move {
            let Report { node, budget, wanted, holding, ttl } = report;
            let margin = self.connector.session()?.caller.margin();
            let args = (hex(node), budget, wanted, holding, ttl, margin);
            self.run(&SHARE, std::slice::from_ref(&self.names.shares), args).await
        })
    }
}
