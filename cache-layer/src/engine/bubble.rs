//! Bubbling: a value that is read inside a load passes its tags and its remaining lifetime up to it.
//!
//! The load noted its place in the purge log before it read the value, so any purge that the value had
//! yet to see counts against the load's result too.

use std::sync::Arc;

use super::Engine;
use super::load::Load;
use crate::core::freshness::Demand;
use crate::core::{Dependencies, Entry, Lifetimes, Millis, Moment, Tag};
use crate::guard::{ActiveCall, Read, Work};

/// Nodes differ by a round trip in when they take an entry to expire.
const EXPIRY_SLACK: Millis = 100;

/// What a value is being read for.
pub(crate) enum Dependent {
    Load(Arc<ActiveCall>),
    /// Its middleware, while queries are tracked. The request's loads take the value's tags, but not
    /// its lifetime, since most such values never reach the response.
    Request(Arc<Work>, Moment),
}

/// Tells the code inside a load what it needs to know before it reads a value.
pub(super) fn prepare(dependencies: &mut Dependencies, load: &Load, engine: &Engine) {
    dependencies.families = Some(engine.purge_log.families.clone());
    if engine.limit.running.is_kept() {
        dependencies.began = Some(engine.moment());
        dependencies.lags = load.rules.soft_tracking;
        dependencies.route = Some(load.route.name.clone());
        dependencies.replaces = load.seen.as_ref().map(Arc::downgrade).unwrap_or_default();
    }
    if !load.rules.bubbling {
        dependencies.is_opted_out = true;
    } else if let Some(old) = load.seen.as_ref().filter(|it| load.is_refresh() && !it.is_due())
        && !old.life.is_pinned()
    {
        let now = engine.clock.now();
        let moment = Some(now + old.left(now).max(0) + EXPIRY_SLACK);
        dependencies.must_outlast = dependencies.must_outlast.max(moment);
    }
}

impl Dependent {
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
