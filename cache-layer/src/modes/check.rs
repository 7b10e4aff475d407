//! One request or value that is being checked against the origin.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;
use tracing::Instrument;

use super::state::{Modes, RouteState};
use crate::core::{Entry, KeyBuf, Tag};
use crate::engine::{Engine, Load};
use crate::origin::{ActiveCall, Call, Interest, Priority};

/// The most checks that are under way at once.
const MAX_PENDING: usize = 8192;

/// All that is kept of an answer to compare it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Fingerprint {
    pub(crate) content: u64,
    /// Two answers in different encodings cannot be compared.
    pub(crate) encoding: u64,
}

/// One more call to the origin, not yet begun. It gives nothing if the origin fails.
pub(crate) type Asking = BoxFuture<'static, Option<Fingerprint>>;

/// What a check needs from the way in. A value has no caller, so the defaults suit it.
pub(crate) trait Replay: Send + 'static {
    /// `None` for an entry that cannot be compared.
    fn fingerprint(&self, entry: &Entry) -> Option<Fingerprint>;

    /// Asks as the caller did.
    fn again(&self) -> Asking;

    /// Asks as whoever loaded the entry did, or as nobody in particular if that is not known.
    fn as_another(&self) -> Option<Asking> {
        None
    }

    /// Each header in which those two differ, with a request that differs from the caller's in it alone.
    fn differences(&self) -> Vec<(Box<str>, Asking)> {
        Vec::new()
    }

    /// A credential that a load would go without, and that load.
    fn without_credentials(&self) -> Option<(Box<str>, Asking)> {
        None
    }

    /// Remembers the caller as the one who loaded the entry.
    fn note_as_loader(&self) {}

    fn subject(&self) -> Subject;
}

/// What may be said of the entry.
pub(crate) struct Subject {
    pub(crate) tags: Vec<Box<str>>,
    /// The narrowest tag that it is sure to have.
    pub(crate) tag: Tag,
    pub(crate) is_value: bool,
    /// A credential that the entry's loader had and the caller has not. It was not kept, so it cannot
    /// be tried.
    pub(crate) other_credential: Option<Box<str>>,
    /// The key is meant to keep callers with different credentials apart.
    pub(crate) is_by_user: bool,
}

pub(crate) struct Check {
    pub(super) engine: Arc<Engine>,
    pub(super) modes: Arc<Modes>,
    /// It has the entry's key, and what the store held under that.
    pub(super) load: Load,
    pub(super) replay: Box<dyn Replay>,
}

impl Check {
    pub(crate) fn new(
        engine: &Arc<Engine>,
        modes: &Arc<Modes>,
        load: Load,
        replay: impl Replay,
    ) -> Self {
        Self { engine: engine.clone(), modes: modes.clone(), load, replay: Box::new(replay) }
    }

    pub(super) fn route(&self) -> &RouteState {
        self.modes.routes.of(&self.load.route)
    }

    pub(super) fn skip(&self) {
        self.route().verdict.lock().skipped += 1;
    }

    /// Goes on in the background. The receiver hears when that has ended.
    pub(super) fn spawn<F>(self, work: impl FnOnce(Self) -> F) -> Option<oneshot::Receiver<()>>
    where
        F: Future<Output = ()> + Send + 'static,
    {
        if self.modes.checks.len() >= MAX_PENDING || tokio::runtime::Handle::try_current().is_err()
        {
            self.skip();
            return None;
        }
        let (engine, pending) = (self.engine.clone(), self.modes.checks.token());
        let span = tracing::debug_span!("cache_verify", route = &*self.load.route.name);
        let (running, done) = oneshot::channel();
        let work = work(self).map(|()| drop((pending, running))).instrument(span.or_current());
        engine.spawn_background(engine.settings.task_locals.capture().scope(work));
        Some(done)
    }

    /// Calls the origin at the guard's lowest priority. The breaker neither hears of it nor is probed.
    pub(super) async fn ask(&mut self, asking: Asking) -> Option<Fingerprint> {
        let Self { engine, modes, load, .. } = self;
        // A key that nothing asks for: the call is a load, but not the entry's.
        let key = KeyBuf::default().finish(0);
        if modes.settings.every_hit {
            // The hit that waits for this may hold the last permit.
            let call = ActiveCall::unguarded(&engine.limit, key, None, Arc::<Interest>::default());
            return AssertUnwindSafe(call.scope(asking)).catch_unwind().await.ok()?;
        }
        if load.route.guard.is_open() || engine.limit.usage().queued > 0 {
            return None;
        }
        let call = load.call(&engine.settings, vec![key], Arc::<Interest>::default());
        let call = Call { priority: Priority::Background, breaker: None, client: 0, ..call };
        let admission = load.route.guard.admit(call).await.ok()?;
        engine.call_origin(&load.route, admission, 1, |_| asking, Option::is_some).await.ok()?
    }

    pub(super) async fn ask_again(&mut self) -> Option<Fingerprint> {
        let asking = self.replay.again();
        self.ask(asking).await
    }
}
