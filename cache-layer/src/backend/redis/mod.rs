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

use futures_util::TryFutureExt;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use redis::ToRedisArgs;

use self::connector::Connector;
pub(crate) use self::connector::Location;
pub use self::credentials::RedisCredentials;
use self::log::History;
#[cfg(test)]
pub(crate) use self::log::PAGE;
use self::names::{Names, hex};
use self::script::{CHECKED, COMMIT, EXTEND, LeaseScript, RELEASE, RENEW, SHARE, Script};
use super::{
    Backend, Claim, Claimed, Notifier, Page, Position, Record, ReleaseReason, Reply, Report, Slot,
};
use crate::core::{Millis, Purge};

pub(crate) struct Redis {
    connector: Connector,
    names: Arc<Names>,
    history: Mutex<History>,
}

impl Redis {
    pub(crate) fn new(location: Location, namespace: &str, version: &str) -> Result<Self, String> {
        let names = Arc::new(Names::new(namespace, version));
        let connector = Connector::new(location, names.clone())?;
        Ok(Self { connector, names, history: Mutex::default() })
    }

    /// Runs a script on the entry in `slot`.
    fn run_on_entry<'a>(
        &'a self,
        script: &'static Script,
        slot: Slot,
        args: impl ToRedisArgs + Send + Sync + 'a,
    ) -> Reply<'a, ()> {
        let keys = [self.names.key(slot, "entry")];
        Box::pin(async move { self.connector.session()?.caller.run(script, &keys, args).await })
    }

    /// Runs a script that answers whether the caller held the lease of `slot`, which is its first key.
    fn run_as_holder<'a>(
        &'a self,
        script: &'static LeaseScript,
        slot: Slot,
        mut keys: Vec<String>,
        args: impl ToRedisArgs + Send + Sync + 'a,
    ) -> Reply<'a, bool> {
        keys.insert(0, self.names.key(slot, "lease"));
        Box::pin(async move {
            let session = self.connector.session()?;
            let is_held: bool = session.caller.run_on_leases(script, [slot], keys, args).await?;
            session.wants_probe.fetch_or(!is_held, Relaxed);
            Ok(is_held)
        })
    }
}

impl Backend for Redis {
    fn name(&self) -> &'static str {
        "Redis"
    }

    fn connect<'a>(&'a self, notifier: &'a Arc<Notifier>) -> Reply<'a, bool> {
        Box::pin(self.connector.connect(notifier))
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
        let keys = records.iter().map(|record| self.names.key(record.slot, "entry")).collect();
        let entries = Vec::from_iter(records.iter().map(|record| (record.ttl, &*record.bytes)));
        let args = (hex(token), &self.names.channel, slot.bucket(), entries);
        self.run_as_holder(&COMMIT, slot, keys, args)
    }

    fn exchange<'a>(
        &'a self,
        from: Position,
        purges: &'a [Purge],
        spare_epoch: u64,
    ) -> Reply<'a, Page> {
        Box::pin(async move {
            let caller = &self.connector.session()?.caller;
            log::exchange(&self.history, caller, from, purges, spare_epoch).await
        })
    }

    fn renew(&self, slot: Slot, token: u64, term: Millis) -> Reply<'_, bool> {
        self.run_as_holder(&RENEW, slot, Vec::new(), (hex(token), term))
    }

    fn release(&self, slot: Slot, token: u64, reason: Option<ReleaseReason>) -> Reply<'_, ()> {
        let reason = reason.map(|reason| (reason.code, reason.ttl));
        let args = (hex(token), &self.names.channel, slot.bucket(), reason);
        let keys = vec![self.names.key(slot, "ended")];
        Box::pin(self.run_as_holder(&RELEASE, slot, keys, args).map_ok(drop))
    }

    fn extend(&self, slot: Slot, id: u64, ttl: Millis) -> Reply<'_, ()> {
        self.run_on_entry(&EXTEND, slot, (hex(id), ttl))
    }

    fn mark_checked(&self, slot: Slot, id: u64, position: Position) -> Reply<'_, ()> {
        self.run_on_entry(&CHECKED, slot, (hex(id), names::checked(position)))
    }

    fn share(&self, report: Report) -> Reply<'_, usize> {
        Box::pin(async move {
            let Report { node, budget, wanted, holding, ttl } = report;
            let caller = &self.connector.session()?.caller;
            let args = (hex(node), budget, wanted, holding, ttl, caller.margin());
            caller.run(&SHARE, std::slice::from_ref(&self.names.shares), args).await
        })
    }
}
