//! One request or value that is being checked against the origin.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::sync::oneshot;
use tracing::Instrument;

use super::fingerprint::Fingerprint;
use super::mismatch::Evidence;
use super::readers::Reader;
use super::state::{Modes, RouteState};
use crate::core::{Entry, KeyBuf, Mode, Tag, with_tag_names};
use crate::engine::{Engine, Load};
use crate::guard::{ActiveCall, Call, Interest, Priority};

/// The most checks that are under way at once.
const MAX_PENDING: usize = 8192;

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

    /// A credential that the entry's loader had and the caller has not, if the answer is known or meant
    /// to depend on credentials. It was not kept, so it cannot be tried.
    fn other_credential(&self, _known_to_matter: bool) -> Option<Box<str>> {
        None
    }

    /// The narrowest tag that the entry is sure to have: a URL's, or a value's own.
    fn tag(&self) -> Tag;

    /// What may be shown of the entry's key and tags. `tags` are some that it is known to have.
    fn shown(&self, tags: &[Box<str>]) -> (Option<Box<str>>, Vec<Box<str>>);
}

pub(crate) struct Check {
    pub(super) engine: Arc<Engine>,
    pub(super) modes: Arc<Modes>,
    /// It has the entry's key, and what the store held under that.
    pub(super) load: Load,
    pub(super) replay: Box<dyn Replay>,
    /// Who asked for the value.
    pub(super) reader: Option<Reader>,
    /// From its first call to the origin.
    pub(super) evidence: Option<Arc<Evidence>>,
}

impl Check {
    pub(crate) fn new(
        engine: &Arc<Engine>,
        modes: &Arc<Modes>,
        load: Load,
        replay: impl Replay,
    ) -> Self {
        modes.switches.watch_values();
        let (reader, replay) = (Reader::current(engine), Box::new(replay));
        Self { engine: engine.clone(), modes: modes.clone(), load, replay, reader, evidence: None }
    }

    pub(super) fn route(&self) -> &RouteState {
        self.modes.routes.of(&self.load.route)
    }

    /// The tag of the value that is checked, unless it is a request.
    pub(super) fn value(&self) -> Option<Tag> {
        self.load.key.is_of_value().then(|| self.replay.tag())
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
        let Self { engine, modes, load, .. } = &*self;
        // A key that nothing asks for: the call is a load, but not the entry's.
        let (key, interest) = (KeyBuf::default().finish(), Arc::<Interest>::default());
        interest.dependencies.lock().tables = Some(Vec::new());
        let reader = Reader::new(&load.route, self.value(), Mode::On, true);
        let asking = Box::pin(reader.scope(engine, with_tag_names(asking)));
        let (answer, tags) = if modes.settings.every_hit {
            // The hit that waits for this may hold the last permit.
            let call = ActiveCall::unguarded(&engine.limit, key, None, interest.clone());
            AssertUnwindSafe(call.scope(asking)).catch_unwind().await.ok()?
        } else if load.route.guard.is_open() || engine.limit.usage().queued > 0 {
            return None;
        } else {
            let call = load.call(&engine.settings, vec![key], interest.clone());
            let call = Call { priority: Priority::Background, breaker: None, client: 0, ..call };
            let admission = load.route.guard.admit(call).await.ok()?;
            engine
                .call_origin(&load.route, admission, 1, |_| asking, |it| it.0.is_some())
                .await
                .ok()?
        };
        let tables = interest.dependencies.lock().tables.take().unwrap_or_default();
        self.evidence.get_or_insert_with(|| Arc::new(Evidence { tags, tables }));
        answer
    }

    pub(super) async fn ask_again(&mut self) -> Option<Fingerprint> {
        let asking = self.replay.again();
        self.ask(asking).await
    }
}
