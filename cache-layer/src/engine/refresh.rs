//! Refreshing an entry in the background.

use std::sync::Arc;

use futures_util::FutureExt;
use tokio::time::sleep;

use super::leader::Leader;
use super::load::Load;
use super::loader::Loader;
use super::{Engine, flight};
use crate::core::duration;
use crate::core::freshness::{Demand, pause_before_refresh};
use crate::guard::{Context, Priority};

impl Engine {
    /// Refreshes the entry that `load` has seen, unless that is being done.
    pub(crate) fn refresh(
        self: &Arc<Self>,
        load: Load,
        loader: impl FnOnce(&Load) -> Box<dyn Loader>,
    ) {
        self.refresh_in(|| self.settings.task_locals.capture(), load, loader);
    }

    pub(super) fn refresh_in(
        self: &Arc<Self>,
        context: impl FnOnce() -> Context,
        load: Load,
        loader: impl FnOnce(&Load) -> Box<dyn Loader>,
    ) {
        let Some(entry) = load.seen.clone() else { return };
        if self.tasks.stopping.is_cancelled() || entry.set_refreshing(true) {
            return;
        }
        let (priority, demand) = (Priority::Background, Demand::default());
        let alone = load.alone || !load.rules.single_flight;
        let load = Load { priority, demand, alone, parent: None, client: 0, ..load };
        let (loader, context, engine) = (loader(&load), context(), self.clone());
        let pause = pause_before_refresh(&entry, self.clock.now());
        let begin = move || match flight::find_or_begin(&engine, &load) {
            (_, Some(mut guard)) => {
                guard.refreshed = Some(entry);
                Leader::spawn(guard, load, loader, context);
            }
            (_, None) => _ = entry.set_refreshing(false),
        };
        // It is no flight yet, so a miss does not wait out the pause.
        match pause {
            Some(pause) => self.spawn_background(sleep(duration(pause)).map(|()| begin())),
            None => begin(),
        }
    }
}
