//! Handing this node's purges to the application, for its CDN, once no node would serve the old entries.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::{FutureExt, TryFutureExt};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use crate::core::{Purge, PurgeKind, PurgeSource, Tag, duration};
use crate::engine::{Engine, Observer};
use crate::{Cache, CacheBuilder};

/// Other nodes follow a purge within this time. It also lets answers that were on their way arrive.
const PROPAGATION: Duration = Duration::from_millis(250);

const KEYS_PER_CALL: usize = 100;
const CALL_TIMEOUT: Duration = Duration::from_secs(30);
const FIRST_RETRY: Duration = Duration::from_secs(1);
const LAST_RETRY: Duration = Duration::from_secs(30);

/// Past this many waiting purges, they become one of everything.
const MAX_WAITING: usize = 100_000;

/// What a CDN is to purge. See [`on_cdn_purge`](crate::CacheBuilder::on_cdn_purge).
#[derive(Clone, Debug)]
pub struct CdnPurge {
    keys: Vec<String>,
    is_soft: bool,
}

impl CdnPurge {
    /// From 1 to 100 keys, as [`send_surrogate_key`](crate::Policy::send_surrogate_key) and
    /// [`send_cache_tag`](crate::Policy::send_cache_tag) put them on responses.
    ///
    /// Each is 12 hexadecimal digits: the hash of a tag, a URL or a value's key, the same on every node
    /// and in every release. So none spells out a user, and none needs escaping. The hash has no secret,
    /// so a guess at its text can be checked.
    pub fn keys(&self) -> &[String] {
        &self.keys
    }

    /// Whether the CDN may serve its copies while it refreshes them.
    pub fn is_soft(&self) -> bool {
        self.is_soft
    }
}

/// # A CDN in front
impl CacheBuilder {
    /// Has `hook` pass purges on to a CDN, which knows their keys from
    /// [`send_surrogate_key`](crate::Policy::send_surrogate_key). Set it on every node.
    ///
    /// It gets each purge once, on the node that made it, whether that came from a call, a write, the
    /// admin page, [`set`](crate::Cache::set) or PostgreSQL's log. Purges that are made close together
    /// share a call, and one call runs at a time. No request waits for it.
    ///
    /// It runs after the fleet has the purge, so that the CDN cannot refill from a stale node: 250 ms
    /// after the backend took it, plus any [`replica_lag`](Self::replica_lag). While the backend is
    /// away, and for 5 s after, purges wait.
    ///
    /// ```
    /// # use cache_layer::{Cache, CdnPurge};
    /// # async fn call_the_cdn(_: &[String], _: bool) -> std::io::Result<()> { Ok(()) }
    /// let cache = Cache::builder()
    ///     .on_cdn_purge(|purge: CdnPurge| async move { call_the_cdn(purge.keys(), purge.is_soft()).await })
    ///     .build()?;
    /// # Ok::<(), cache_layer::BuildError>(())
    /// ```
    ///
    /// A call that fails, panics or takes 30 s is logged, and repeated after 1 to 30 s until it
    /// succeeds. More than 100,000 waiting purges become one of everything. They wait in memory, so a
    /// crash loses them; [`shutdown`](crate::Cache::shutdown) gives them up to the load timeout.
    pub fn on_cdn_purge<F, E>(
        mut self,
        hook: impl Fn(CdnPurge) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<(), E>> + Send + 'static,
        E: Display + 'static,
    {
        let hook = move |purge| Box::pin(hook(purge).map_err(|error| error.to_string())) as _;
        let hook = PurgeHook(Arc::new(hook));
        self.attach_cdn = Some(Arc::new(move |cache: &Cache| attach(cache, hook.clone())));
        self
    }
}

fn attach(cache: &Cache, hook: PurgeHook) {
    let queue = Arc::<Queue>::default();
    cache.engine().observers.push(queue.clone());
    cache.engine().run_service(move |engine| queue.clone().feed(engine, hook.clone()));
}

type HookCall = BoxFuture<'static, Result<(), String>>;

#[derive(Clone)]
struct PurgeHook(Arc<dyn Fn(CdnPurge) -> HookCall + Send + Sync>);

impl PurgeHook {
    /// Calls it until it succeeds.
    async fn deliver(&self, purge: CdnPurge) {
        let mut pause = FIRST_RETRY;
        loop {
            let call = AssertUnwindSafe(async { self.0(purge.clone()).await }).catch_unwind();
            let cause = match timeout(CALL_TIMEOUT, call).await {
                Ok(Ok(Ok(()))) if pause == FIRST_RETRY => return,
                Ok(Ok(Ok(()))) => return tracing::info!("the purge hook works again"),
                Ok(Ok(Err(error))) => error,
                Ok(Err(_)) => "it panicked".into(),
                Err(_) => format!("no answer within {CALL_TIMEOUT:?}"),
            };
            if pause == FIRST_RETRY {
                tracing::warn!(cause, "the purge hook failed, and is tried until it succeeds");
            }
            sleep(pause).await;
            pause = LAST_RETRY.min(pause * 2);
        }
    }
}

#[derive(Default)]
struct Queue(watch::Sender<Purges>);

#[derive(Default)]
struct Purges {
    waiting: BTreeSet<(PurgeKind, Tag)>,
    /// Those of the present round. They stay here, so that they outlive a task that is dropped.
    taken: BTreeSet<(PurgeKind, Tag)>,
}

impl Purges {
    fn len(&self) -> usize {
        self.waiting.len() + self.taken.len()
    }

    /// The next tags of the round that are all of one kind.
    fn next_call(&self) -> Option<(PurgeKind, Vec<Tag>)> {
        let &(kind, _) = self.taken.first()?;
        let alike = self.taken.iter().take_while(|(other, _)| *other == kind);
        Some((kind, alike.take(KEYS_PER_CALL).map(|&(_, tag)| tag).collect()))
    }
}

impl Observer for Queue {
    fn purged(&self, Purge { tag, kind }: Purge, _: PurgeSource) {
        let kind = if kind == PurgeKind::Soft { kind } else { PurgeKind::Hard };
        self.0.send_modify(|Purges { waiting, .. }| {
            waiting.insert((kind, tag));
            if waiting.len() > MAX_WAITING {
                let hardest = waiting.first().map_or(kind, |&(kind, _)| kind);
                *waiting = [(hardest, Tag::ALL)].into();
            }
        });
    }

    fn stopped(&self) {
        let purges = self.0.borrow().len();
        if purges > 0 {
            tracing::warn!(
                purges,
                "the cache stopped with purges that never reached the purge hook"
            );
        }
    }
}

impl Queue {
    /// Runs until the cache stops and the hook has had every purge.
    async fn feed(self: Arc<Self>, engine: Arc<Engine>, hook: PurgeHook) {
        let (queue, mut changes) = (&self.0, self.0.subscribe());
        loop {
            tokio::select! {
                biased;
                () = changes.wait_for(|purges| purges.len() > 0).map(drop) => {}
                () = engine.tasks.aborting.cancelled() => return,
            }
            queue.send_modify(|Purges { waiting, taken }| taken.append(waiting));
            until_purged_everywhere(&engine).await;
            let next_call = || queue.borrow().next_call();
            while let Some((kind, tags)) = next_call() {
                let keys = tags.iter().map(|tag| tag.cdn_key()).collect();
                hook.deliver(CdnPurge { keys, is_soft: kind == PurgeKind::Soft }).await;
                queue.send_modify(|it| {
                    tags.iter().for_each(|&tag| _ = it.taken.remove(&(kind, tag)))
                });
            }
        }
    }
}

/// Waits until no node has an entry that the purges so far have ended, or could load one again.
async fn until_purged_everywhere(engine: &Engine) {
    if let Some(fleet) = engine.shared_fleet() {
        while !(fleet.is_settled() && fleet.catch_up().await && fleet.is_settled()) {
            sleep(PROPAGATION).await;
        }
    }
    sleep(PROPAGATION + duration(engine.settings.replica_lag)).await;
}
