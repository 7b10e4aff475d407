//! A purge that an operator typed, and a receipt that says what came of it.

use http::Uri;
use serde::{Deserialize, Serialize};

use super::input::{self, Refusal};
use crate::core::{Content, PurgeKind, PurgeSource, Tag};
use crate::http::{path_tag, uri_tag};
use crate::modes::Trace;
use crate::{Cache, Invalidate, Reach};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Order {
    tag: Option<String>,
    url: Option<String>,
    key: Option<String>,
    #[serde(default)]
    soft: bool,
}

#[derive(Serialize)]
pub(super) struct Receipt {
    reach: &'static str,
    /// Whether other nodes can hear of this one's purges.
    fleet: bool,
    kind: &'static str,
    /// What the order was taken to name.
    subject: String,
    soft: bool,
    /// The entries in this node's memory that it names, and that could still have been served.
    matched: usize,
    /// How many of those were shadow mode's traces.
    shadowed: usize,
    /// Why nothing matched, if that can be told.
    hint: Option<&'static str>,
}

/// A name is kept as it was typed, since it may really have spaces around it.
enum Subject {
    Tag(String),
    Key(String),
    Url(Uri),
}

impl Order {
    /// Purges even if nothing here matches: another node, Redis or a load in flight may have it.
    pub(super) async fn carry_out(self, cache: &Cache) -> Result<Receipt, Refusal> {
        let is_given = |name: &str| !input::trim(name).is_empty();
        let subject = match (self.tag, self.url, self.key) {
            (Some(tag), None, None) if is_given(&tag) => Subject::Tag(tag),
            (None, Some(url), None) => Subject::Url(input::url(&url)?),
            (None, None, Some(key)) if is_given(&key) => Subject::Key(key),
            _ => return Err(input::refuse("give either a `tag`, a `url` or a `key`, not blank")),
        };
        let found = count(cache, &subject.tags()).await;
        let (engine, purge) = (cache.engine(), subject.purge(cache).by(PurgeSource::Admin));
        let reach = match if self.soft { purge.soft() } else { purge }.await {
            Reach::Everywhere => "everywhere",
            Reach::Queued => "queued",
        };
        let hint = match found {
            Count { live: 1.., .. } => None,
            Count { all: 1.., .. } => {
                Some("Its entries here were already purged, or have expired.")
            }
            _ => subject.hint(cache).await,
        };
        let fleet = engine.shared_fleet().is_some();
        let (kind, subject) = match subject {
            Subject::Tag(tag) => ("tag", input::trim(&tag).into()),
            Subject::Key(key) => ("key", input::trim(&key).into()),
            Subject::Url(url) => ("url", url.to_string()),
        };
        let (soft, matched, shadowed) = (self.soft, found.live, found.traces);
        Ok(Receipt { reach, fleet, kind, subject, soft, matched, shadowed, hint })
    }
}

impl Subject {
    fn tags(&self) -> Vec<Tag> {
        let mut tags = match self {
            Self::Tag(tag) => vec![Tag::named(tag), Tag::named(input::trim(tag))],
            Self::Key(key) => vec![Tag::of_key(key), Tag::of_key(input::trim(key))],
            Self::Url(url) => vec![uri_tag(url)],
        };
        tags.dedup();
        tags
    }

    fn purge(&self, cache: &Cache) -> Invalidate {
        match self {
            Self::Url(url) => cache.invalidate_uri(url),
            _ => cache.purge(self.tags(), PurgeKind::Hard),
        }
    }

    async fn hint(&self, cache: &Cache) -> Option<&'static str> {
        const NO_PATTERNS: &str = "There are no wildcards or patterns. To purge many entries, purge a tag that they share.";
        let is_pattern = |text: &str| text.contains(['*', '{']);
        match self {
            Self::Url(url) if is_pattern(url.path()) => Some(NO_PATTERNS),
            Self::Url(url) => near_miss(cache, url).await,
            Self::Tag(name) | Self::Key(name) if is_pattern(name) => Some(NO_PATTERNS),
            Self::Tag(name) | Self::Key(name) if input::url(name).is_ok() => {
                Some("It looks like a URL. If it is one, purge it by URL.")
            }
            Self::Tag(tag) if count(cache, &[Tag::of_key(input::trim(tag))]).await.all > 0 => {
                Some("It is the key of a value. Purge it by key.")
            }
            Self::Tag(name) | Self::Key(name) if input::trim(name).contains([',', ';', ' ']) => {
                Some("It was taken as one name. If it is a list, purge each by itself.")
            }
            Self::Tag(tag) if !cache.has_used(input::trim(tag)) => {
                Some("No policy or entry on this node has used that tag. Check its spelling.")
            }
            Self::Tag(_) | Self::Key(_) => None,
        }
    }
}

/// What this node holds that someone who asks for `url` may have meant.
pub(super) async fn near_miss(cache: &Cache, url: &Uri) -> Option<&'static str> {
    let bare = url.query().and_then(|_| url.path().parse().ok());
    if url.authority().is_some() && count(cache, &[path_tag(url)]).await.all > 0 {
        Some("This node has that path under another host. The path alone means every host.")
    } else if let Some(bare) = bare
        && count(cache, &[path_tag(&bare)]).await.all > 0
    {
        Some("This node has that path without a query. Leave out what the policy ignores.")
    } else {
        None
    }
}

#[derive(Default)]
struct Count {
    all: usize,
    /// Neither purged nor past their last window.
    live: usize,
    /// Among the live ones.
    traces: usize,
}

async fn count(cache: &Cache, tags: &[Tag]) -> Count {
    let (engine, mut count) = (cache.engine(), Count::default());
    for entry in engine.store.iter() {
        if matches!(entry.content, Content::Value(_))
            && tags.iter().any(|it| entry.tags.contains(it))
        {
            let is_live = engine.purge_log.keeps(&entry)
                && engine.clock.now() - entry.loaded_at < entry.life.total();
            count.all += 1;
            count.live += usize::from(is_live);
            count.traces += usize::from(is_live && entry.value::<Trace>().is_some());
        }
        tokio::task::consume_budget().await;
    }
    count
}
