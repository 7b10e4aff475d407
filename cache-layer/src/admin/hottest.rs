//! The entries in memory with the most hits.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use serde::Serialize;

use crate::Cache;
use crate::core::{Content, Entry, Key, Millis, Outcome};
use crate::engine::Engine;
use crate::http::ResponseSummary;
use crate::route::Route;

const LISTED: usize = 20;

/// An entry as an operator may see it. Nothing that a policy adds to a key is ever shown, and of a
/// response that is not the same for everyone, neither the URL nor what fills its tags.
#[derive(Serialize)]
pub(super) struct Summary {
    /// A response's path and query, or a value's key.
    key: Option<String>,
    host: Option<String>,
    pub(super) route: Option<Arc<str>>,
    pub(super) state: State,
    /// Whom it serves, unless that is everyone who asks for its URL.
    pub(super) only_for: Option<&'static str>,
    /// The key's hits for as long as it has been in memory, across refreshes and purges.
    hits: u64,
    age_ms: Millis,
    /// Negative once expired, and `None` if pinned.
    expires_in_ms: Option<Millis>,
    status: Option<u16>,
    bytes: Option<usize>,
    tags: Vec<Box<str>>,
    /// How many more it has, of which nothing can be shown.
    withheld_tags: usize,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum State {
    Fresh,
    /// Served while it is refreshed.
    Stale,
    /// Stored under a policy that has since been reloaded.
    Outdated,
    Expired,
    Purged,
}

impl State {
    pub(super) fn of(engine: &Engine, entry: &Entry) -> Self {
        let is_reloaded = |route: &Arc<Route>| entry.predates(route.revision.load(Relaxed));
        match entry.left(engine.clock.now()) {
            _ if !engine.purge_log.clears(entry) => Self::Purged,
            _ if engine.routes.by_id(entry.route).is_some_and(is_reloaded) => Self::Outdated,
            left if left > 0 && !entry.is_due() => Self::Fresh,
            left if left > -entry.life.while_revalidating => Self::Stale,
            _ => Self::Expired,
        }
    }
}

impl Summary {
    /// `public_tags` are those that public responses have too.
    fn of(cache: &Cache, key: &Key, entry: &Entry, public_tags: &HashSet<Box<str>>) -> Self {
        let engine = cache.engine();
        let (now, route) = (engine.clock.now(), engine.routes.by_id(entry.route));
        let turns_away = route.is_some_and(|route| route.total(Outcome::Credentials) > 0);
        let anonymous = turns_away.then_some("requests without credentials");
        let response = ResponseSummary::of(key, entry);
        let public = response.as_ref().and_then(|response| response.public);
        let all = response.as_ref().map_or(&[][..], |response| &response.tags);
        let show = |tag: &str| match public.is_some() || public_tags.contains(tag) {
            true => Some(tag.into()),
            false => cache.tag_use().as_written(tag),
        };
        let mut tags = Vec::from_iter(all.iter().filter_map(|tag| show(tag)));
        let withheld_tags = all.len() - tags.len();
        tags.dedup();
        Self {
            key: public
                .map(|(_, target)| target)
                .or_else(|| Some(Key::value_name(key.bytes())?.0))
                .map(Into::into),
            host: public.map(|(host, ..)| host.into()),
            route: route.map(|route| route.name.clone()),
            state: State::of(engine, entry),
            only_for: response.as_ref().and_then(|response| response.only_for.or(anonymous)),
            hits: entry.total_hits(),
            age_ms: entry.age(now),
            expires_in_ms: (!entry.life.is_pinned()).then(|| entry.left(now)),
            status: response.as_ref().map(|response| response.status),
            bytes: response.as_ref().map(|response| response.bytes),
            tags,
            withheld_tags,
        }
    }
}

pub(super) async fn list(cache: &Cache) -> Vec<Summary> {
    let engine = cache.engine();
    let hits = |entry: &Entry| {
        Some(entry.total_hits()).filter(|&hits| hits > 0 && engine.purge_log.clears(entry))
    };
    rank(cache, hits).await.0
}

/// The entries with the highest `score`, and how many had one. It visits every entry, and yields as it
/// goes.
pub(super) async fn rank<S: Ord>(
    cache: &Cache,
    score: impl Fn(&Entry) -> Option<S>,
) -> (Vec<Summary>, usize) {
    let engine = cache.engine();
    let (mut ranked, mut picked) = (Vec::<(S, Key, Arc<Entry>)>::new(), 0);
    for entry in engine.store.iter() {
        if matches!(entry.content, Content::Value(_))
            && entry.value::<crate::modes::Trace>().is_none()
            && let Some(score) = score(&entry)
        {
            ranked.insert(
                ranked.partition_point(|other| other.0 >= score),
                (score, entry.key.clone(), entry),
            );
            ranked.truncate(LISTED);
            picked += 1;
        }
        tokio::task::consume_budget().await;
    }
    let public_tags = public_tags(engine, &ranked).await;
    let summaries =
        ranked.iter().map(|(_, key, entry)| Summary::of(cache, key, entry, &public_tags));
    (summaries.collect(), picked)
}

/// The tags of the private responses among these that some public response has too.
async fn public_tags<S>(engine: &Engine, ranked: &[(S, Key, Arc<Entry>)]) -> HashSet<Box<str>> {
    let responses = ranked.iter().filter_map(|(_, key, entry)| ResponseSummary::of(key, entry));
    let private = responses.filter(|response| response.public.is_none());
    let (mut wanted, mut found) =
        (HashSet::<_>::from_iter(private.flat_map(|it| it.tags)), HashSet::new());
    for entry in engine.store.iter() {
        if wanted.is_empty() {
            break;
        }
        if let Some(response) =
            ResponseSummary::of(&entry.key, &entry).filter(|it| it.public.is_some())
        {
            found.extend(response.tags.iter().filter_map(|tag| wanted.take(*tag).map(Box::from)));
        }
        tokio::task::consume_budget().await;
    }
    found
}
