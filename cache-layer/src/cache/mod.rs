//! The public handle and its builder.

mod builder;
mod error;
mod invalidate;
mod known;
mod layers;
mod modes;
#[cfg_attr(not(feature = "admin"), allow(dead_code))]
mod notes;
#[cfg_attr(not(feature = "admin"), allow(dead_code))]
mod recent;
mod seen;
mod set;
#[cfg_attr(not(feature = "admin"), allow(dead_code))]
mod tag_use;
#[cfg(feature = "macros")]
mod twins;
mod write;

use std::fmt;
use std::sync::{Arc, Weak};

pub use self::builder::CacheBuilder;
pub use self::builder::responses::ErrorCause;
use self::builder::responses::Responses;
pub use self::error::BuildError;
pub use self::invalidate::{Invalidate, Reach};
pub use self::known::KnownIds;
use self::layers::Layers;
pub use self::modes::ModeChange;
pub(crate) use self::notes::Notes;
pub(crate) use self::seen::Seen;
pub(crate) use self::set::set;
use self::tag_use::TagUse;
#[cfg(feature = "macros")]
pub(crate) use self::twins::Twin;
pub(crate) use self::write::write;
use crate::core::Families;
use crate::engine::Engine;
use crate::guard::{ActiveCall, StandIn};
use crate::modes::{ModeSettings, Modes};
use crate::policy::Credentials;

/// A cache: its entries, its guard on the origin, and its link to the fleet.
///
/// Build one for the process and clone it freely; clones share everything. Background work ends at
/// [`shutdown`](Self::shutdown), or when the last clone is dropped.
pub struct Cache(Arc<Shared>, Option<Weak<ActiveCall>>);

/// A clone that is made inside a load reads values for that load, on whatever task.
impl Clone for Cache {
    #[inline]
    fn clone(&self) -> Self {
        let call = ActiveCall::current().filter(|call| call.is_in(&self.engine().limit));
        Self(self.0.clone(), call.as_ref().map(Arc::downgrade).or_else(|| self.1.clone()))
    }
}

struct Shared {
    engine: Arc<Engine>,
    modes: Arc<Modes>,
    /// Set once there is an admin router.
    notes: std::sync::OnceLock<Arc<Notes>>,
    credentials: Credentials,
    responses: Responses,
    layers: Layers,
    seen: Arc<Seen>,
    sets: Arc<set::Sets>,
    /// A permit for each write that may run without its caller.
    detached_writes: Arc<tokio::sync::Semaphore>,
    #[cfg(feature = "macros")]
    twins: twins::Twins,
    tag_use: Arc<TagUse>,
    /// The state of services. It may hold the engine, so the engine must not hold it.
    #[cfg(feature = "postgres")]
    services: parking_lot::Mutex<Vec<Arc<dyn Send + Sync>>>,
}

impl Drop for Shared {
    fn drop(&mut self) {
        self.engine.stop();
    }
}

impl Cache {
    /// Starts from the default settings, which protect the origin as they are.
    pub fn builder() -> CacheBuilder {
        CacheBuilder::default()
    }

    pub(crate) fn from_parts(
        engine: Arc<Engine>,
        modes: ModeSettings,
        credentials: Credentials,
        responses: Responses,
    ) -> Self {
        let modes = Modes::attach(&engine, modes);
        engine.start();
        let shared = Arc::new(Shared {
            engine,
            modes,
            notes: std::sync::OnceLock::new(),
            credentials,
            responses,
            layers: Layers::default(),
            seen: Arc::default(),
            sets: Arc::default(),
            detached_writes: tokio::sync::Semaphore::new(write::MAX_DETACHED).into(),
            #[cfg(feature = "macros")]
            twins: Default::default(),
            tag_use: Arc::default(),
            #[cfg(feature = "postgres")]
            services: Default::default(),
        });
        Self(shared, None)
    }

    /// Stops background work, gives running loads up to the load timeout to finish, releases their
    /// leases, and flushes queued purges and disk writes.
    ///
    /// Call it once the server has drained. Later requests are still answered, from this process alone.
    ///
    /// Writes whose clients have left get the load timeout too.
    pub async fn shutdown(&self) {
        self.engine().shutdown().await;
    }

    #[inline]
    pub(crate) fn engine(&self) -> &Arc<Engine> {
        &self.0.engine
    }

    #[inline]
    pub(crate) fn modes(&self) -> &Arc<Modes> {
        &self.0.modes
    }

    /// Runs `work` until the cache is shut down or dropped, and again if its runtime ends first.
    #[cfg(feature = "postgres")]
    pub(crate) fn run_service<T, F>(&self, state: Arc<T>, work: fn(Arc<T>) -> F)
    where
        T: Send + Sync + 'static,
        F: Future<Output: Send> + Send + 'static,
    {
        let weak = Arc::downgrade(&state);
        self.0.services.lock().push(state);
        self.engine().run_service(move |engine| {
            let work = futures_util::future::OptionFuture::from(weak.upgrade().map(work));
            async move { _ = engine.tasks.aborting.run_until_cancelled(work).await }
        });
    }

    pub(crate) fn notes(&self) -> Option<&Arc<Notes>> {
        self.0.notes.get()
    }

    #[cfg(feature = "admin")]
    pub(crate) fn keep_notes(&self) {
        self.0.notes.get_or_init(|| {
            let notes = Arc::new(Notes::new(self.engine().clock, self.modes().clone()));
            self.engine().observers.push(self.0.tag_use.clone());
            self.engine().observers.push(notes.clone());
            notes
        });
    }

    /// What to read values as, on a task that a running load may have spawned.
    #[inline(always)]
    pub(crate) fn stand_in(&self) -> Option<StandIn> {
        if self.1.is_none() && self.engine().spawners.is_empty() {
            None
        } else {
            self.find_stand_in()
        }
    }

    fn find_stand_in(&self) -> Option<StandIn> {
        let cloned_in = self.1.as_ref().and_then(Weak::upgrade);
        StandIn::of(cloned_in.map_or_else(|| self.engine().spawners.of_this_task(), |it| vec![it]))
    }

    #[inline]
    pub(crate) fn credentials(&self) -> &Credentials {
        &self.0.credentials
    }

    pub(crate) fn tag_use(&self) -> &TagUse {
        &self.0.tag_use
    }

    #[inline]
    pub(crate) fn responses(&self) -> &Responses {
        &self.0.responses
    }

    pub(crate) fn layers(&self) -> &Layers {
        &self.0.layers
    }

    pub(crate) fn families(&self) -> &Arc<Families> {
        &self.engine().purge_log.families
    }

    pub(crate) fn seen(&self) -> &Arc<Seen> {
        &self.0.seen
    }
}

impl fmt::Debug for Cache {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cache").field("entries", &self.engine().store.len()).finish_non_exhaustive()
    }
}
