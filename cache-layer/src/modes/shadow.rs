//! What the cache would have done with a request that the origin has answered.
//!
//! A trace of the answer goes into the same store and backend as an entry would, under a key of its
//! own. So the prediction follows lifetimes, purges, eviction and the fleet without a model of any of
//! them, and nothing that one caller's credentials produced can ever be served.

use std::sync::Arc;

use xxhash_rust::xxh3::xxh3_64;

use super::check::Check;
use super::compare::Pair;
use super::direct::DirectLoad;
use super::fingerprint::Trace;
use crate::core::freshness::Decision;
use crate::core::{Entry, Key, Lifetimes, Tag};
use crate::engine::{Engine, Load, NewEntry};

/// How an answer would have been stored.
pub(crate) struct Storable {
    pub(crate) life: Lifetimes,
    pub(crate) tags: Vec<Tag>,
    pub(crate) variant: Option<Key>,
}

/// What a lookup would have decided when a request came.
#[derive(Clone, Copy)]
pub(crate) struct Shadow(Decision);

impl Shadow {
    /// `load` has the trace's key, and what the store holds under it.
    pub(crate) fn begin(engine: &Engine, load: &Load) -> Self {
        let Some(entry) = load.seen.as_deref() else { return Self(Decision::Load) };
        let now = engine.clock.now();
        let decision = engine.decide(entry, &load.rules, &load.demand, now);
        // A real entry would have been refreshed ahead by now, with no request to ride on.
        let is_kept_warm = load.rules.ahead.is_some()
            && entry.hits() > 0
            && -entry.left(now) < entry.life.fresh
            && entry.value::<Trace>().is_some()
            && engine.purge_log.clears(entry);
        Self(if decision == Decision::Load && is_kept_warm { Decision::Refresh } else { decision })
    }

    /// Does the rest in the background, including `trace`, which gives `None` unless the origin's answer
    /// was whole and says anything about the entry.
    pub(crate) fn finish(
        self,
        check: Check,
        done: DirectLoad,
        storable: Option<Storable>,
        trace: impl FnOnce() -> Option<Trace> + Send + 'static,
    ) {
        check.spawn(|check| async move { check.conclude(self.0, done, storable, trace()).await });
    }
}

impl Check {
    async fn conclude(
        mut self,
        decision: Decision,
        done: DirectLoad,
        storable: Option<Storable>,
        trace: Option<Trace>,
    ) {
        let (took, since) = (done.took, done.since());
        let own = trace.as_ref().and_then(|trace| trace.fingerprint.clone());
        let (served, has_loaded) = match (decision, trace.zip(storable)) {
            (Decision::Load | Decision::Refresh, Some((trace, storable))) => {
                self.stand_in_for_load(decision, trace, storable, done).await
            }
            (Decision::Load, None) => (None, true),
            (_, _) => (self.load.seen.clone(), decision == Decision::Refresh),
        };
        let is_saved = served.as_ref().is_some_and(|entry| match self.load.rules.ahead {
            // An entry's first hit is what earns it a refresh.
            Some(_) => {
                entry.hits() > 0 && !(has_loaded && entry.left(self.engine.clock.now()) <= 0)
            }
            None => !has_loaded,
        });
        self.route().verdict.lock().count_shadow(took, served.is_some(), is_saved);
        served.as_ref().inspect(|entry| entry.touch(1));

        let Some(own) = own else { return };
        let Some(entry) = served else { return self.check_credentials(own).await.unwrap_or(()) };
        let stored = entry.value::<Trace>().and_then(|trace| trace.fingerprint.clone());
        if let Some(stored) = stored.filter(|_| self.claims_to_be_current(&entry)) {
            self.compare(Pair { entry, stored, own, since, was_served: false }).await;
        }
    }

    /// Stores the trace, unless another request would have made that load. Returns the entry that this
    /// one would have got without waiting for its own load, and whether it would have made one.
    async fn stand_in_for_load(
        &mut self,
        decision: Decision,
        trace: Trace,
        Storable { life, tags, variant }: Storable,
        done: DirectLoad,
    ) -> (Option<Arc<Entry>>, bool) {
        let Self { engine, modes, load, .. } = self;
        if let Some(key) = &variant {
            load.key = key.clone();
        }
        let turn = xxh3_64(load.key.bytes()) as usize % modes.turns.len();
        let _turn = modes.turns[turn].lock().await;
        let seen = load.seen.take().filter(|_| decision == Decision::Refresh);
        let revision = load.rules.revision;
        load.seen = engine.store.get(&load.key).filter(|entry| !entry.predates(revision));
        if let Some(seen) = &seen {
            if load.seen.as_ref().is_some_and(|stored| stored.id != seen.id) {
                return (Some(seen.clone()), false);
            }
        } else {
            let decode =
                |bytes: &[u8]| Some(Box::new(postcard::from_bytes::<Trace>(bytes).ok()?) as _);
            // A reload may have added the very tag whose purge was found missing.
            let conform = |entry: &mut Entry| {
                entry.life.keep_within(life);
                revision == 0 || tags.iter().all(|tag| entry.tags.contains(tag))
            };
            if let Some(entry) = crate::engine::find(engine, load, decode, conform).await {
                return (Some(entry), false);
            }
        }
        let new_entry = NewEntry { value: Box::new(trace.without_names()), life, tags, variant };
        done.commit(engine, load, new_entry).await;
        self.replay.note_as_loader();
        (seen, true)
    }
}
