//! What is reported when the cache's answer is not the origin's.

use std::collections::{BTreeSet, VecDeque};
use std::fmt;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use serde::Serialize;

use crate::core::Millis;

/// The most cases that are listed.
const RECENT: usize = 64;

#[derive(Clone)]
pub(super) struct Finding {
    pub(super) cause: MismatchCause,
    /// The one that a leak depends on.
    pub(super) header: Option<Box<str>>,
    pub(super) evidence: Option<Arc<Evidence>>,
}

/// What a load showed of itself that its entry does not keep.
#[derive(Default)]
pub(super) struct Evidence {
    pub(super) tags: Vec<Box<str>>,
    /// Each with when it last changed, if that is known.
    pub(super) tables: Vec<(Arc<str>, Option<Millis>)>,
}

impl Evidence {
    /// Names the tables that have changed since a load `began`, or else all of them.
    pub(super) fn tables_since(&self, began: Option<Millis>) -> String {
        let changed = self.tables.iter().filter(|(_, at)| at.is_some() && *at >= began);
        let changed = BTreeSet::from_iter(changed.map(|(name, _)| name));
        match changed.is_empty() {
            true => {
                fact("It was read from", BTreeSet::from_iter(self.tables.iter().map(|it| &it.0)))
            }
            false => fact("Since it was loaded, there was a write to", changed),
        }
    }
}

/// The likely cause of a [`Mismatch`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum MismatchCause {
    /// The origin has changed and agrees with itself, and nothing purged the entry.
    MissingPurge,
    /// The origin answers two callers differently, and they share an entry.
    Leak,
    /// The origin differs from itself, as with a timestamp. The entry does not count as wrong.
    Noise,
}

impl MismatchCause {
    pub(super) fn by(self, header: Option<Box<str>>) -> Finding {
        Finding { cause: self, header, evidence: None }
    }
}

/// An entry that differed from the origin's answer. It displays the explanation and the remedy.
///
/// That names the entry's key and tags, the first field that differs, the other routes that used it
/// and, if queries are tracked, its tables. It shows no field's value and no header's. Of a user's own
/// response it shows no URL. In a query string, and in a value's key and tags, `…` stands for anything
/// but the first word and short numbers.
#[derive(Clone, Debug)]
pub struct Mismatch {
    pub(crate) route: Arc<str>,
    pub(crate) cause: MismatchCause,
    pub(crate) header: Option<Box<str>>,
    pub(super) tags: Vec<Box<str>>,
    /// What else is known, each as a [`fact`].
    pub(super) facts: String,
    pub(crate) age: Duration,
    pub(crate) times: u64,
    pub(crate) was_served: bool,
    pub(crate) is_value: bool,
    #[cfg_attr(not(feature = "admin"), allow(dead_code))]
    pub(crate) at: SystemTime,
}

impl Mismatch {
    /// The route's [name](crate::Policy::name).
    pub fn route(&self) -> &str {
        &self.route
    }

    /// The likely cause.
    pub fn cause(&self) -> MismatchCause {
        self.cause
    }

    /// The name of the request header that a leak depends on, if it was found.
    pub fn header(&self) -> Option<&str> {
        self.header.as_deref()
    }

    /// The tags that the application gave the entry. One that could name a user stands as its template.
    pub fn tags(&self) -> impl Iterator<Item = &str> {
        self.tags.iter().map(|tag| &**tag)
    }

    /// How old the entry was, the last time.
    pub fn age(&self) -> Duration {
        self.age
    }

    /// Whether a client got the entry. In shadow mode none does.
    pub fn was_served(&self) -> bool {
        self.was_served
    }

    /// Puts it first in a list of the latest. Returns whether its route has had that cause lately.
    pub(super) fn add_to(mut self, recent: &mut VecDeque<Self>) -> bool {
        let is_akin = |it: &Self| (&it.route, it.cause) == (&self.route, self.cause);
        let is_same = |it: &Self| {
            is_akin(it)
                && (&it.header, &it.tags, it.was_served)
                    == (&self.header, &self.tags, self.was_served)
        };
        let (akin, same) =
            (recent.iter().filter(|it| is_akin(it)).count(), recent.iter().position(is_same));
        // One route's many entries must not push out the only case of another.
        let displaced = same.or_else(|| recent.iter().rposition(is_akin).filter(|_| akin >= 4));
        self.times += same.map_or(0, |index| recent[index].times);
        displaced.and_then(|index| recent.remove(index));
        recent.push_front(self);
        recent.truncate(RECENT);
        akin > 0
    }
}

/// The first few, in backticks.
fn quoted<'a, T: AsRef<str> + 'a>(names: impl IntoIterator<Item = &'a T>) -> String {
    let mut names = names.into_iter().map(|name| format!("`{}`", name.as_ref().replace('`', "'")));
    let first = Vec::from_iter(names.by_ref().take(8)).join(", ");
    match names.count() {
        0 => first,
        more => format!("{first} and {more} more"),
    }
}

/// A sentence that ends in `names`, with a space before it. It is empty if they are.
pub(super) fn fact<'a, T: AsRef<str> + 'a>(
    words: &str,
    names: impl IntoIterator<Item = &'a T>,
) -> String {
    let names = quoted(names);
    if names.is_empty() { names } else { format!(" {words} {names}.") }
}

impl fmt::Display for Mismatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { route, tags, facts, .. } = self;
        let age = self.age.as_secs_f64();
        match (self.cause, self.header()) {
            (MismatchCause::MissingPurge, _) if tags.is_empty() => write!(
                f,
                "a missing purge on {route}: the origin has changed, but an entry with no tags of its \
                 own was still fresh, {age:.1} s old.{facts} Give it a tag that the write purges."
            ),
            (MismatchCause::MissingPurge, _) => write!(
                f,
                "a missing purge on {route}: the origin has changed, but an entry tagged {} was still \
                 fresh, {age:.1} s old.{facts} Purge one of its tags after the write{}.",
                quoted(tags),
                if self.is_value {
                    ", and check that its key holds all that the loader depends on"
                } else {
                    ""
                }
            ),
            (MismatchCause::Leak, Some(header)) => write!(
                f,
                "a leak on {route}: the answer depends on the `{header}` header, which is not in the \
                 key.{facts} Key it with `.per_user(f)` if that says who asks, or else with \
                 `.key_header(name)` or `Vary`."
            ),
            (MismatchCause::Leak, None) => write!(
                f,
                "a leak on {route}: the answer differs between callers who share a key, by an \
                 extension, say, or an ignored query parameter.{facts} Key it with `.per_user(f)` or \
                 `.key_by(f)`."
            ),
            (MismatchCause::Noise, _) => write!(
                f,
                "noise on {route}: the origin differs from itself, as with a timestamp, which hides \
                 real mismatches.{facts} Leave that part out with `.compare_ignoring(field)` or \
                 `.compare_by(f)`."
            ),
        }
    }
}
