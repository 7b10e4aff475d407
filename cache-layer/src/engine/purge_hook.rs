//! Handing this node's purges to the application, for its CDN, once no node would serve the old entries.

use std::collections::BTreeSet;
use std::fmt;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::Engine;
use crate::core::{Purge, PurgeKind, Tag, duration};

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

#[derive(Clone)]
pub(crate) struct PurgeHook(
    pub(crate) Arc<dyn Fn(CdnPurge) -> BoxFuture<'static, Result<(), String>> + Send + Sync>,
);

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

impl fmt::Debug for PurgeHook {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("PurgeHook")
    }
}

#[derive(Default)]
pub(super) struct HookQueue {
    purges: watch::Sender<Purges>,
    has_task: AtomicBool,
    closed: CancellationToken,
}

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

impl HookQueue {
    fn push(&self, Purge { tag, kind }: Purge) {
        let kind = if kind == PurgeKind::Soft { kind } else { PurgeKind::Hard };
        self.purges.send_modify(|Purges { waiting, .. }| {
            waiting.insert((kind, tag));
            if waiting.len() > MAX_WAITING {
                let hardest = waiting.first().map_or(kind, |&(kind, _)| kind);
                *waiting = [(hardest, Tag::ALL)].into();
            }
        });
    }

    /// Waits until the hook has had every purge.
    pub(super) async fn drained(&self) {
        let _ = self.purges.subscribe().wait_for(|purges| purges.len() == 0).await;
    }

    pub(super) fn close(&self) {
        let purges = self.purges.borrow().len();
        if purges > 0 && !self.closed.is_cancelled() {
            tracing::warn!(
                purges,
                "the cache stopped with purges that never reached the purge hook"
            );
        }
        self.closed.cancel();
    }
}

impl Engine {
    pub(crate) fn queue_for_hook(self: &Arc<Self>, purge: Purge) {
        if self.settings.purge_hook.is_some() {
            self.hook_queue.push(purge);
            self.start_hook();
        }
    }

    /// Starts the hook's task, unless it is running. It may have gone with an earlier runtime.
    pub(super) fn start_hook(self: &Arc<Self>) {
        let (Some(hook), queue) = (&self.settings.purge_hook, &self.hook_queue) else { return };
        if queue.closed.is_cancelled()
            || Handle::try_current().is_err()
            || queue.has_task.swap(true, SeqCst)
        {
            return;
        }
        let hook = hook.clone();
        let engine =
            scopeguard::guard(self.clone(), |it| it.hook_queue.has_task.store(false, SeqCst));
        self.supervisor.spawn(async move {
            engine.hook_queue.closed.run_until_cancelled(engine.feed(&hook)).await;
        });
    }

    async fn feed(&self, hook: &PurgeHook) {
        let queue = &self.hook_queue.purges;
        loop {
            let _ = queue.subscribe().wait_for(|purges| purges.len() > 0).await;
            queue.send_modify(|Purges { waiting, taken }| taken.append(waiting));
            self.until_purged_everywhere().await;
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

    /// Waits until no node has an entry that the purges so far have ended, or could load one again.
    async fn until_purged_everywhere(&self) {
        if let Some(fleet) = self.fleet.as_ref().filter(|fleet| fleet.is_shared()) {
            while !(fleet.is_settled() && fleet.catch_up().await && fleet.is_settled()) {
                sleep(PROPAGATION).await;
            }
        }
        sleep(PROPAGATION + duration(self.settings.replica_lag)).await;
    }
}
