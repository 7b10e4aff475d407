//! Publishing the counts through the `metrics` facade. A task does it once a second, so a hit pays
//! nothing for it.

mod facade;
mod series;

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use self::facade::{v0_24, v0_25};
use crate::engine::Observer;
use crate::route::{PerRoute, Route};
use crate::{Cache, CacheBuilder};

const EVERY: Duration = Duration::from_secs(1);

/// # Metrics
impl CacheBuilder {
    /// Gives this cache's gauges the label `cache`. A process with several caches names all but one,
    /// or they write to the same gauges. Their counters add up.
    pub fn metrics_name(mut self, name: impl Into<String>) -> Self {
        self.metrics_name = name.into();
        self
    }
}

pub(crate) fn attach(cache: &Cache, name: String) {
    let (modes, name) = (cache.modes().clone(), Arc::<str>::from(name));
    let sent = Arc::<Mutex<(v0_24::Sent, v0_25::Sent)>>::default();
    cache.engine().observers.push(Arc::<LoadTimes>::default());
    cache.engine().run_service(move |engine| {
        let (modes, name, sent) = (modes.clone(), name.clone(), sent.clone());
        async move {
            loop {
                let is_last = engine.tasks.aborting.is_cancelled();
                let samples = series::sample(&engine, &modes, &name);
                sent.lock().0.publish(&samples);
                sent.lock().1.publish(&samples);
                if is_last {
                    return;
                }
                let _ = tokio::time::timeout(EVERY, engine.tasks.aborting.cancelled()).await;
            }
        }
    });
}

/// Each route's keys for the histogram, which cannot wait for the task.
#[derive(Default)]
struct LoadTimes(PerRoute<(v0_24::Key, v0_25::Key)>);

impl Observer for LoadTimes {
    fn called(&self, route: &Route, took: Duration) {
        let keys = || (v0_24::load_key(&route.name), v0_25::load_key(&route.name));
        let (older, newer) = self.0.get_or_init(route, keys);
        v0_24::record_load(older, took);
        v0_25::record_load(newer, took);
    }
}
