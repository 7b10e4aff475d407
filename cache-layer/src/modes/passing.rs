//! Reads that the origin answers because their route is not on.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use tokio::time::Instant;

use super::readers::Reader;
use super::state::Modes;
use crate::core::{Mode, Purge, PurgeSource, Tag};
use crate::engine::Engine;
use crate::route::Route;

impl Modes {
    /// Runs such a read, and counts it as a load even if its caller leaves. `succeeded` gives `None`
    /// for one that an inner layer counts.
    pub(crate) async fn pass<T>(
        &self,
        engine: &Arc<Engine>,
        (route, mode, value): (&Route, Mode, Option<Tag>),
        work: impl Future<Output = T>,
        succeeded: impl FnOnce(&T) -> Option<bool>,
    ) -> T {
        let (state, began) = (self.routes.of(route), Instant::now());
        self.retire(engine, route, false);
        state.has_passed.store(true, Relaxed);
        state.unguarded.fetch_add(1, Relaxed);
        let mut result = scopeguard::guard(Some(true), |result| {
            state.unguarded.fetch_sub(1, Relaxed);
            if let Some(succeeded) = result {
                state.passed.fetch_add(1, Relaxed);
                engine.count_load(route, began.elapsed(), succeeded);
            }
        });
        if mode == Mode::Shadow {
            self.switches.watch_values();
        }
        let is_check = Reader::current(engine).is_some_and(|outer| outer.is_check);
        let answer = Reader::new(route, value, mode, is_check).scope(engine, work).await;
        *result = succeeded(&answer);
        answer
    }

    /// Purges the route's entries, once for each time that it is taken out of use: its clients now get
    /// newer answers. A node that was only started in another mode leaves the fleet's entries alone,
    /// until it finds the route wrong.
    pub(super) fn retire(&self, engine: &Arc<Engine>, route: &Route, is_wrong: bool) {
        let (state, switch) = (self.routes.of(route), self.switches.pausing(&route.name));
        let period = switch.unwrap_or(1);
        if (switch.is_some() || is_wrong || state.was_on.load(Relaxed))
            && state.retired.swap(period, Relaxed) != period
        {
            engine.purge(Purge::hard(self.tag_of(route)), PurgeSource::Mode);
        }
    }

    /// After a switch: what other nodes stored while this one passed the reads on is older too.
    pub(crate) fn resume(&self, engine: &Arc<Engine>) {
        for route in engine.routes.iter().filter(|route| self.mode_of(route) == Mode::On) {
            if self.routes.of(route).has_passed.swap(false, Relaxed) {
                engine.purge(Purge::hard(self.tag_of(route)), PurgeSource::Mode);
            }
        }
    }
}
