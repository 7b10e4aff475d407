//! Switching the cache off and on, and reading what comparisons have found.

use futures_util::future::BoxFuture;

use super::Reach;
use crate::Cache;
use crate::core::Mode;
use crate::engine::Load;
use crate::modes::{Check, Mismatch, MismatchCause, Replay};

/// A change of mode, which has already happened on this node and is on its way to the others. Await it
/// to learn whether it got there.
#[derive(Debug)]
pub struct ModeChange(Cache);

impl IntoFuture for ModeChange {
    type Output = Reach;
    type IntoFuture = BoxFuture<'static, Reach>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move {
            let Some(fleet) = &self.0.engine().fleet else { return Reach::Everywhere };
            Reach::of(fleet.sync_register().await && fleet.catch_up().await)
        })
    }
}

/// # Modes and verification
impl Cache {
    /// The mode of the cache as a whole. A [route's](crate::RouteStats::mode) may be less.
    pub fn mode(&self) -> Mode {
        self.modes().cache_mode()
    }

    /// Switches the whole cache, on every node of the fleet and those that join later. `None` goes back
    /// to each node's [configured mode](crate::CacheBuilder::mode).
    ///
    /// A switch outlasts restarts and new [versions](crate::CacheBuilder::version), as long as there
    /// is a backend. While that is away or refuses writes, it holds on this node and is retried.
    ///
    /// ```
    /// # use cache_layer::{Cache, Mode};
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), cache_layer::BuildError> {
    /// let cache = Cache::builder().build()?;
    /// cache.set_mode(Mode::Off);
    /// assert_eq!(cache.mode(), Mode::Off);
    /// cache.set_mode(None).await;
    /// # assert_eq!(cache.mode(), Mode::On); Ok(()) }
    /// ```
    pub fn set_mode(&self, mode: impl Into<Option<Mode>>) -> ModeChange {
        self.switch(None, mode.into())
    }

    /// The same for the route with this [name](crate::Policy::name), in place of its
    /// [policy's mode](crate::Policy::mode). It never does more than the cache's own mode allows.
    ///
    /// While any route is switched, a hit on every route pays for one look at the switches.
    pub fn set_route_mode(&self, route: &str, mode: impl Into<Option<Mode>>) -> ModeChange {
        self.switch(Some(route), mode.into())
    }

    fn switch(&self, route: Option<&str>, mode: Option<Mode>) -> ModeChange {
        self.modes().switches.set(route, mode);
        self.modes().resume(self.engine());
        let mode = mode.map_or("as configured".into(), |mode| mode.to_string());
        tracing::info!(route, mode, "the mode was switched");
        self.engine().start();
        self.engine().fleet.iter().for_each(|fleet| fleet.want_register());
        ModeChange(self.clone())
    }

    pub(crate) fn check(&self, load: Load, replay: impl Replay) -> Check {
        Check::new(self.engine(), self.modes(), load, replay)
    }

    /// What [verification](crate::CacheBuilder::verify) and [shadow mode](Mode::Shadow) have lately
    /// found on this node, the latest first: up to four cases for each route and cause, and 64 in all.
    pub fn mismatches(&self) -> Vec<Mismatch> {
        self.modes().mismatches.lock().iter().cloned().collect()
    }

    /// For the end of a test. It waits for the comparisons that are under way.
    ///
    /// ```
    /// # use {cache_layer::{Cache, Policy}, std::{io, time::Duration}};
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let policy = Policy::ttl(Duration::from_secs(30));
    /// let cache = Cache::builder().verify_every_hit().build()?;
    /// for _ in 0..2 {
    ///     cache.get_or_load("price", &policy, || async { io::Result::Ok(499) }).await?;
    /// }
    /// cache.assert_no_mismatch().await;
    /// # Ok(()) }
    /// ```
    ///
    /// # Panics
    ///
    /// With the explanation of each missing purge and leak that was found. [Noise](MismatchCause::Noise) is
    /// only logged. It also panics if the cache does not verify every hit and has compared nothing,
    /// since it would then prove nothing.
    pub async fn assert_no_mismatch(&self) {
        let modes = self.modes();
        modes.checks.wait().await;
        let wrong = self.mismatches().into_iter().filter(|it| it.cause() != MismatchCause::Noise);
        let lines: String = wrong.map(|mismatch| format!("\n- {mismatch}")).collect();
        assert!(lines.is_empty(), "the cache gave wrong answers:{lines}");
        assert!(
            modes.settings.every_hit
                || self.engine().routes.iter().any(|route| modes.verdict(route).compared() > 0),
            "the cache has compared nothing: build it with `.verify_every_hit()`"
        );
    }
}
