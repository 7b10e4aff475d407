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
    pub(super) key: Option<Box<str>>,
    pub(super) tags: Vec<Box<str>>,
    pub(super) field: Option<Box<str>>,
    pub(super) changed_tables: BTreeSet<Arc<str>>,
    pub(super) other_tables: BTreeSet<Arc<str>>,
    pub(super) readers: BTreeSet<Arc<str>>,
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

impl fmt::Display for Mismatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { route, tags, age, changed_tables, .. } = self;
        let remedy = match (self.cause, self.header()) {
            (MismatchCause::MissingPurge, _) => {
                write!(f, "a missing purge on {route}: the origin has changed, but an entry ")?;
                match tags.is_empty() {
                    true => f.write_str("with no tags of its own")?,
                    false => write!(f, "tagged {}", quoted(tags))?,
                }
                write!(f, " was still fresh, {:.1} s old.", age.as_secs_f64())?;
                match (tags.is_empty(), self.is_value) {
                    (true, _) => "Give it a tag that the write purges.",
                    (false, false) => "Purge one of its tags after the write.",
                    (false, true) => {
                        "Purge one of its tags after the write, and check that its key holds all \
                         that the loader depends on."
                    }
                }
            }
            (MismatchCause::Leak, Some(header)) => {
                write!(f, "a leak on {route}: the answer depends on the `{header}` header, ")?;
                f.write_str("which is not in the key.")?;
                "Key it with `.per_user(f)` if that says who asks, or else with \
                 `.key_header(name)` or `Vary`."
            }
            (MismatchCause::Leak, None) => {
                write!(
                    f,
                    "a leak on {route}: the answer differs between callers who share a key, "
                )?;
                f.write_str("by an extension, say, or an ignored query parameter.")?;
                "Key it with `.per_user(f)` or `.key_by(f)`."
            }
            (MismatchCause::Noise, _) => {
                write!(
                    f,
                    "noise on {route}: the origin differs from itself, as with a timestamp, "
                )?;
                f.write_str("which hides real mismatches.")?;
                "Leave that part out with `.compare_ignoring(field)` or `.compare_by(f)`."
            }
        };
        let tables = match changed_tables.is_empty() {
            true => ("It was read from", quoted(&self.other_tables)),
            false => ("Since it was loaded, there was a write to", quoted(changed_tables)),
        };
        let facts = [
            ("Its key is", quoted(&self.key)),
            ("The first field that differs is", quoted(&self.field)),
            tables,
            ("It was used by", quoted(&self.readers)),
        ];
        let mut known = facts.iter().filter(|(_, names)| !names.is_empty());
        known.try_for_each(|(words, names)| write!(f, " {words} {names}."))?;
        write!(f, " {remedy}")
    }
}
