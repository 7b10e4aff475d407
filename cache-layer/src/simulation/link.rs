//! What a node has in place of a Redis client, and of a ZooKeeper client.

use std::convert::Infallible;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use tokio::sync::oneshot;
use tokio::time::sleep;

use super::history::{FaultKind, NodeId};
use super::network::{Command, SLOW};
use super::redis::Model;
use super::scenario::DEADLINE;
use super::world::Shared;
use super::zookeeper::is_reachable;
use crate::backend::{
    Acquired, Backend, BackendError, Claim, Claimed, LockService, Notifier, Page, Position, Record,
    ReleaseReason, Reply, Slot,
};
use crate::core::{Millis, Purge, duration};

pub(super) struct Link {
    pub(super) node: NodeId,
    pub(super) shared: Shared,
}

impl Link {
    /// `grows` says whether a full Redis refuses the command.
    fn send<T: Send + 'static>(
        &self,
        grows: bool,
        script: impl Fn(&mut Model) -> T + Send + 'static,
    ) -> Reply<'_, T> {
        Box::pin(async move {
            let (sender, reply) = oneshot::channel();
            {
                let world = &mut *self.shared.lock();
                let now = world.network.redis.now;
                let is = |kind| world.history.is_on(kind, self.node, now);
                if is(FaultKind::RedisDown) {
                    return Err(BackendError::Away("connection refused".into()));
                }
                if grows && is(FaultKind::RedisFull) {
                    return Err(BackendError::Refused("it has reached maxmemory".into()));
                }
                let delay = if is(FaultKind::SlowLink) { world.random.i64(SLOW) } else { 0 };
                let command: Command = Box::new(move |redis, twice| {
                    if twice {
                        script(redis);
                    }
                    let result = script(redis);
                    Box::new(move || drop(sender.send(result)))
                });
                world.network.wires[self.node].commands.push_back((now + delay, command));
            }
            Ok(reply.await.expect("every command is carried out"))
        })
    }
}

impl Backend for Link {
    fn name(&self) -> &'static str {
        "the model"
    }

    fn connect<'a>(&'a self, notifier: &'a Arc<Notifier>) -> Reply<'a, bool> {
        self.shared.lock().network.wires[self.node].notifier = Arc::downgrade(notifier);
        self.send(false, |_| true)
    }

    fn check(&self) -> Reply<'_, ()> {
        self.send(false, |_| ())
    }

    fn close(&self) -> BoxFuture<'_, ()> {
        Box::pin(async {})
    }

    fn claim<'a>(&'a self, claim: &'a Claim) -> Reply<'a, Claimed> {
        let claim = claim.clone();
        self.send(true, move |redis| redis.claim(&claim))
    }

    fn commit<'a>(&'a self, slot: Slot, token: u64, records: &'a [Record]) -> Reply<'a, bool> {
        let records = records.to_vec();
        self.send(true, move |redis| redis.commit(slot, token, &records))
    }

    fn exchange<'a>(&'a self, from: Position, purges: &'a [Purge], spare: u64) -> Reply<'a, Page> {
        let purges = purges.to_vec();
        self.send(false, move |redis| redis.exchange(from, &purges, spare))
    }

    fn renew(&self, slot: Slot, token: u64, lease: Millis) -> Reply<'_, bool> {
        self.send(false, move |redis| redis.renew(slot, token, lease))
    }

    fn release(&self, slot: Slot, token: u64, reason: Option<ReleaseReason>) -> Reply<'_, ()> {
        self.send(false, move |redis| redis.release(slot, token, reason))
    }

    fn extend(&self, slot: Slot, id: u64, ttl: Millis) -> Reply<'_, ()> {
        self.send(false, move |redis| redis.extend(slot, id, ttl))
    }

    fn mark_checked(&self, slot: Slot, id: u64, position: Position) -> Reply<'_, ()> {
        self.send(false, move |redis| redis.mark_checked(slot, id, position))
    }
}

impl LockService for Link {
    fn run<'a>(&'a self, _: &'a Notifier) -> BoxFuture<'a, Infallible> {
        Box::pin(std::future::pending())
    }

    fn close(&self) -> BoxFuture<'_, ()> {
        Box::pin(async {})
    }

    fn is_up(&self) -> bool {
        let world = self.shared.lock();
        is_reachable(&world.history, self.node, world.network.redis.now)
    }

    /// Each way takes a while, in which another node may store its entry or this one be paused.
    fn acquire(&self, slot: Slot, token: u64) -> BoxFuture<'_, Option<Acquired>> {
        let delay = |most| duration(self.shared.lock().random.i64(0..most));
        Box::pin(async move {
            sleep(delay(DEADLINE - 20)).await;
            let acquired = self.is_up().then(|| {
                let network = &mut self.shared.lock().network;
                network.locks.acquire(slot, token, self.node, network.redis.now)
            });
            sleep(delay(20)).await;
            acquired
        })
    }
}
