//! Replacing a layer's table of policies while it runs.

use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::Duration;

use arc_swap::ArcSwap;
use parking_lot::Mutex;

use crate::core::Entry;
use crate::engine::Engine;
use crate::modes::Modes;
use crate::{Cache, Policies, Policy};

const WATCH_EVERY: Duration = Duration::from_millis(500);

/// Replaces the policies of the layer that [`Cache::reloadable_layer`] made. Clones share that layer.
#[derive(Clone)]
pub struct PoliciesHandle(Arc<Shared>);

struct Shared {
    policies: ArcSwap<Policies>,
    replacing: Mutex<()>,
    engine: Weak<Engine>,
    modes: Arc<Modes>,
    reloads: Arc<AtomicU32>,
}

impl PoliciesHandle {
    pub(super) fn new(cache: &Cache, policies: Policies) -> Self {
        Self(Arc::new(Shared {
            policies: ArcSwap::from_pointee(policies),
            replacing: Mutex::new(()),
            engine: Arc::downgrade(cache.engine()),
            modes: cache.modes().clone(),
            reloads: cache.layers().reloads.clone(),
        }))
    }

    #[inline]
    pub(super) fn current(&self) -> arc_swap::Guard<Arc<Policies>> {
        self.0.policies.load()
    }

    /// Applies these policies, on this node, to every request that begins from now on.
    ///
    /// | A route's policy | Its entries |
    /// | --- | --- |
    /// | has a shorter `ttl`, `negative_ttl` or stale window | end as if they had been stored under it, unless the handler chose their TTL |
    /// | has a longer one, or loses a tag | stay as they are |
    /// | gains a tag | are loaded again, since they would escape its purges |
    /// | changes who shares a response, as `public` does | are not used |
    /// | is removed | are not used, and writes to their URLs still purge them, in case it returns |
    ///
    /// Only the routes are replaced. Any other section of the file was read once, by whatever uses it.
    pub fn replace(&self, policies: Policies) {
        let _one_at_a_time = self.0.replacing.lock();
        let old = self.0.policies.load_full();
        if policies.is_same_text(&old) {
            return;
        }
        if !policies.has_same_sections(&old) {
            tracing::warn!("the `[postgres]` section has changed, which takes a restart");
        }
        let revision = self.0.reloads.fetch_add(1, Relaxed) + 1;
        let new = Arc::new(policies.after(&old, revision));
        self.0.policies.store(new.clone());
        tracing::info!(routes = new.iter().count(), "the policies were replaced");

        let Some(engine) = self.0.engine.upgrade() else { return };
        let mut unreachable = Vec::new();
        for route in engine.routes.iter() {
            let is_its = |policy: &&Policy| policy.spec().name.as_deref() == Some(&*route.name);
            if let Some(after) = new.iter().find(is_its) {
                self.0.modes.note_configured(route, after.spec().rules.mode);
            }
            for before in old.iter().filter(is_its) {
                route.revision.store(revision, Relaxed);
                let key = before.spec().fingerprint();
                if !new.iter().filter(is_its).any(|after| after.spec().fingerprint() == key) {
                    unreachable.push(route.id);
                }
            }
        }
        // Nothing else would free a pinned entry that no request can reach any more.
        if !unreachable.is_empty() {
            let is_lost = |it: &Arc<Entry>| it.life.is_pinned() && unreachable.contains(&it.route);
            engine.store.iter().filter(is_lost).for_each(|entry| engine.store.remove(&entry));
        }
    }

    /// Follows a file: about a second after it changes, its policies [replace](Self::replace) the
    /// present ones. That goes on until the cache shuts down or is dropped.
    ///
    /// A file that is refused or cannot be read leaves the policies as they are, and one error in the
    /// log gives its line and the cause. The file is read by its path, so it may be renamed into place
    /// or be a link that moves, as in a Kubernetes ConfigMap.
    ///
    /// # Panics
    ///
    /// Outside a tokio runtime.
    pub fn watch(&self, path: impl Into<PathBuf>) {
        let (handle, path): (_, Arc<Path>) = (self.clone(), path.into().into());
        let Some(engine) = self.0.engine.upgrade() else { return };
        engine.spawn_background(async move {
            let (mut previous, mut judged) = (None, None);
            loop {
                tokio::time::sleep(WATCH_EVERY).await;
                let file = path.clone();
                let read = move || crate::policy::read_file(&file);
                let Ok(text) = tokio::task::spawn_blocking(read).await else { return };
                // Only what two looks agree on, since half of a file can be a valid one.
                if previous.as_ref() == Some(&text) && judged != previous {
                    match Policies::from_text_of(&path, text.clone()) {
                        Ok(policies) => handle.replace(policies),
                        Err(error) => tracing::error!("the policies stay as they were: {error}"),
                    }
                    judged = previous;
                }
                previous = Some(text);
            }
        });
    }
}

impl std::fmt::Debug for PoliciesHandle {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("PoliciesHandle").field(&**self.current()).finish()
    }
}
