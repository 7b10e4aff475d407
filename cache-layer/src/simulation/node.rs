//! One process: a real cache on a runtime and a paused clock of its own. So a pause is a runtime that
//! is not run, and a crash is one that is dropped.

use std::sync::Arc;

use tokio::runtime::{Builder, Runtime};

use super::history::{Life, Moment, NodeId};
use super::link::Link;
use super::scenario::{DEADLINE, LEASE};
use super::world::{Shared, World};
use crate::Cache;
use crate::backend::BackendConfig;
use crate::core::{Clock, Millis, duration};
use crate::engine::Engine;

/// A node's way to the world outside it.
#[derive(Clone)]
pub(super) struct Host {
    pub(super) id: NodeId,
    born: Millis,
    clock: Clock,
    shared: Shared,
}

impl Host {
    fn now(&self) -> Millis {
        self.born + self.clock.now()
    }

    pub(super) fn note<T>(&self, event: impl FnOnce(&mut World, Moment) -> T) -> T {
        let mut world = self.shared.lock();
        // A crash is one event, since tokio drops tasks in an order that depends on other threads.
        if world.history.nodes[self.id].crashed.is_none() {
            world.events += 1;
        }
        let now = Moment(self.now(), world.events);
        event(&mut world, now)
    }
}

pub(super) struct Node {
    pub(super) host: Host,
    pub(super) cache: Cache,
    pub(super) runtime: Runtime,
    standing_tasks: usize,
}

impl Node {
    pub(super) fn start(shared: &Shared, now: Millis) -> Self {
        let runtime = Builder::new_current_thread().enable_time().start_paused(true).build();
        let runtime = runtime.unwrap();
        let mut world = shared.lock();
        let (id, seed) = (world.history.nodes.len(), world.random.u64(..));
        world.history.nodes.push(Life { born: now, ..Life::default() });
        world.network.add_wire();
        let settings = world.scenario.builder().checked_settings(seed).unwrap();
        let link = || Link { node: id, shared: Arc::clone(shared) };
        let locks = world.scenario.has_locks.then(|| Arc::new(link()) as _);
        drop(world);

        let inside = runtime.enter();
        let backoff = settings.backoff;
        let terms = BackendConfig {
            deadline: duration(DEADLINE),
            lease: LEASE,
            backoff,
            budget: None,
            compress_over: None,
            copies: None,
            locks,
        };
        let link = Box::new(link());
        let cache = Cache::from_parts(
            Engine::new(settings, Some((link, terms))),
            Default::default(),
            Default::default(),
            Default::default(),
        );
        let host = Host { id, born: now, clock: Clock::start(), shared: Arc::clone(shared) };
        drop(inside);
        Self { host, cache, standing_tasks: runtime.metrics().num_alive_tasks(), runtime }
    }

    /// Runs the node through this span. If it was paused before, its clock jumps first.
    pub(super) fn run(&self, from: Millis, until: Millis) {
        self.runtime.block_on(async {
            if self.host.now() < from {
                tokio::time::advance(duration(from - self.host.now())).await;
            }
            tokio::time::sleep(duration(until - self.host.now())).await;
        });
        let engine = self.cache.engine();
        let life = &mut self.host.shared.lock().history.nodes[self.host.id];
        // Measuring is slow, and an excess would last.
        if until % 16 == 0 {
            life.most_bytes = life.most_bytes.max(super::footprint::of(engine));
        }
        life.longest_queue = life.longest_queue.max(engine.limit.usage().queued);
    }

    /// The tasks beyond those that it started with.
    pub(super) fn extra_tasks(&self) -> usize {
        self.runtime.metrics().num_alive_tasks() - self.standing_tasks
    }

    /// Notes what the node still holds, and then what outlives its cache.
    pub(super) fn finish(self) {
        let (stats, before) = (self.cache.stats(), self.extra_tasks());
        let Self { host, cache, runtime, .. } = self;
        let locks = host.shared.lock().network.locks.held_by(host.id);
        runtime.block_on(async {
            drop(cache);
            tokio::time::sleep(duration(2 * DEADLINE)).await;
        });
        let life = &mut host.shared.lock().history.nodes[host.id];
        life.leftovers = stats.running() + stats.queued() + stats.queued_purges() + locks;
        life.tasks = [before, runtime.metrics().num_alive_tasks()];
        let outcomes = stats.routes().iter().flat_map(|route| route.outcomes());
        life.outcomes = outcomes.map(|(_, reason, requests)| (reason, requests)).collect();
    }
}
