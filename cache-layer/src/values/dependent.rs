//! Bubbling: a value that is read inside a load passes its tags and its remaining lifetime up to it.
//!
//! The load noted its place in the purge log before it read the value, so any purge that the value had
//! yet to see counts against the load's result too.

use std::sync::Arc;

use crate::core::freshness::Demand;
use crate::core::{Entry, Lifetimes, Millis, Moment, Rules, Tag};
use crate::engine::Engine;
use crate::guard::{ActiveCall, Read, Work};

/// What a value is being read for.
pub(crate) enum Dependent {
    Load(Arc<ActiveCall>),
    /// Its middleware, while queries are tracked. The request's loads take the value's tags, but not
    /// its lifetime, since most such values never reach the response.
    Request(Arc<Work>, Moment),
}

impl Dependent {
    /// What a value under these rules is being read for, if that is to inherit from the value.
    #[inline]
    pub(super) fn of(engine: &Engine, rules: &Rules) -> Option<Self> {
        let Some(load) = ActiveCall::current_load() else {
            let request = engine.limit.running.request().filter(|_| rules.bubbling)?;
            return Some(Self::of_request(engine, request));
        };
        let takes =
            rules.bubbling && load.is_in(&engine.limit) && !load.dependencies().is_opted_out;
        takes.then_some(Self::Load(load))
    }

    /// Notes the moment at once, since the value may be loaded before it is inherited from.
    #[inline(never)]
    fn of_request(engine: &Engine, request: Arc<Work>) -> Self {
        let since = engine.moment();
        request.earlier.lock().add(since, []);
        Self::Request(request, since)
    }
    /// A refresh loads the value that made its entry expire. Otherwise the new entry would expire at
    /// the same moment as the old.
    pub(crate) fn demand(&self, now: Millis) -> Demand {
        let Self::Load(load) = self else { return Demand::default() };
        let must_outlast = load.dependencies().must_outlast;
        Demand { fresh_for: must_outlast.map(|moment| (moment - now).max(0)), ..Demand::default() }
    }

    pub(crate) fn inherit(&self, entry: &Entry) {
        self.inherit_parts(&entry.tags, entry.life, entry.loaded_at);
    }

    pub(crate) fn inherit_parts(&self, tags: &[Tag], life: Lifetimes, loaded_at: Millis) {
        // Or a page that does without some value would be purged whenever anything is created.
        let tags = tags.iter().copied().filter(|tag| !tag.is_mark());
        let load = match self {
            Self::Load(load) => load,
            Self::Request(request, since) => {
                let part = Vec::from_iter(tags);
                let read: Read = Arc::new(move |load, _| {
                    if !load.is_opted_out {
                        load.tag(part.iter().copied());
                    }
                });
                return request.earlier.lock().add(*since, [read]);
            }
        };
        let mut dependencies = load.dependencies();
        dependencies.tag(tags);
        dependencies.declined |= life == Lifetimes::DECLINED;
        // A value that its policy does not keep has just been loaded, like any query's result.
        if life.total() > 0 {
            dependencies.expire_at(loaded_at + life.fresh);
        }
    }

    /// For a value that was not to be had.
    pub(crate) fn inherit_tag(&self, tag: Tag) {
        self.inherit_parts(&[tag], Lifetimes::default(), 0);
    }

    /// For one whose read failed. What is built without it lasts briefly, and has the value's tags.
    pub(crate) fn go_without(&self, names: impl IntoIterator<Item = String>, own: &[Tag]) {
        let Self::Load(load) = self else { return };
        let mut dependencies = load.dependencies();
        dependencies.tag(own.iter().copied().chain([Tag::DEGRADED]));
        dependencies.tag_by_name(names);
    }
}
