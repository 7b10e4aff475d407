//! What is reported when the cache's answer is not the origin's.

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use serde::Serialize;

/// The most cases that are listed.
const RECENT: usize = 64;

/// A cause, and the header that a leak depends on.
pub(super) type Finding = (MismatchCause, Option<Box<str>>);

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
    #[cfg(feature = "metrics")]
    pub(crate) const ALL: [Self; 3] = [Self::MissingPurge, Self::Leak, Self::Noise];

    /// `missing-purge`, `leak` or `noise`, as in metrics.
    pub fn name(self) -> &'static str {
        match self {
            Self::MissingPurge => "missing-purge",
            Self::Leak => "leak",
            Self::Noise => "noise",
        }
    }
}

/// An entry that differed from the origin's answer. It displays the explanation and the remedy.
///
/// It holds no URL, no body and no header's value.
#[derive(Clone, Debug)]
pub struct Mismatch {
    pub(crate) route: Arc<str>,
    pub(crate) cause: MismatchCause,
    pub(crate) header: Option<Box<str>>,
    pub(crate) tags: Vec<Box<str>>,
    pub(crate) age: Duration,
    pub(crate) times: u64,
    pub(crate) was_served: bool,
    pub(crate) is_value: bool,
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

    /// The tags that the policy and the handler gave the entry. Where the entry is not for everyone
    /// they could name a user, so these are the policy's own, with their templates unfilled.
    pub fn tags(&self) -> impl Iterator<Item = &str> {
        self.tags.iter().map(|tag| &**tag)
    }

    /// How old the entry was, the last time.
    pub fn age(&self) -> Duration {
        self.age
    }

    /// When it was last found.
    pub fn found_at(&self) -> SystemTime {
        self.at
    }

    /// How often this route has had this cause with these tags.
    pub fn times(&self) -> u64 {
        self.times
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

impl fmt::Display for Mismatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { route, tags, age, .. } = self;
        match (self.cause, self.header()) {
            (MismatchCause::MissingPurge, _) => {
                write!(f, "a missing purge on {route}: the origin has changed, but an entry ")?;
                match tags.is_empty() {
                    true => f.write_str("with no tags")?,
                    false => write!(f, "tagged `{}`", tags.join("`, `"))?,
                }
                write!(f, " was still fresh, {:.1} s old. ", age.as_secs_f64())?;
                f.write_str(match tags.is_empty() {
                    true => "Tag it, and purge that tag after the write",
                    false => "Purge one of its tags after the write",
                })?;
                f.write_str(match self.is_value {
                    true => ", and check that its key holds all that the loader depends on.",
                    false => ".",
                })
            }
            (MismatchCause::Leak, Some(header)) => write!(
                f,
                "a leak on {route}: the answer depends on the `{header}` header, which is not in the \
                 key. Key it with `.per_user(f)` if that says who asks, or else with \
                 `.key_header(name)` or `Vary`."
            ),
            (MismatchCause::Leak, None) => write!(
                f,
                "a leak on {route}: the answer differs between callers who share a key, by \
                 something other than one header, such as an extension or an ignored query \
                 parameter. Key it with `.per_user(f)` or `.key_by(f)`."
            ),
            (MismatchCause::Noise, _) => write!(
                f,
                "noise on {route}: the origin differs from itself, as with a timestamp, which hides \
                 real mismatches. Leave that part out with `.compare_ignoring(field)` or \
                 `.compare_by(f)`."
            ),
        }
    }
}
