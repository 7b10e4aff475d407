//! What comparisons have found on one route.

use std::fmt;
use std::time::Duration;

use serde::Serialize;

use super::mismatch::MismatchCause;

/// What [verification](crate::CacheBuilder::verify) and [shadow mode](crate::Mode::Shadow) have found
/// on one route of this node. It displays a verdict, such as `12,408 compared, 0 wrong, would save 91%
/// of database time`.
///
/// A comparison covers the status, `Content-Type`, `Location` and the body, or the whole of a value
/// except the order of its sequences. Only fresh entries are compared, since a stale window allows a
/// difference. [Local values](crate::LocalValues) never are.
///
/// A difference counts only if no purge of the entry comes within a second, nor before the writes that
/// were passing through this node's cache have ended and its followers of a database have caught up.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Verification {
    pub(crate) matches: u64,
    missing_purges: u64,
    leaks: u64,
    noise: u64,
    pub(crate) wrong_values: u64,
    pub(super) skipped: u64,
    pub(crate) shadow_reads: u64,
    pub(crate) shadow_hits: u64,
    #[serde(rename = "shadow_seconds", serialize_with = "seconds")]
    shadow_time: Duration,
    #[serde(rename = "saved_seconds", serialize_with = "seconds")]
    saved_time: Duration,
}

impl Verification {
    pub(super) fn count(&mut self, cause: MismatchCause) {
        *match cause {
            MismatchCause::MissingPurge => &mut self.missing_purges,
            MismatchCause::Leak => &mut self.leaks,
            MismatchCause::Noise => &mut self.noise,
        } += 1;
    }

    /// Counts a read in shadow mode: whether it would have had an entry, and been spared its call.
    pub(crate) fn count_shadow(&mut self, took: Duration, is_hit: bool, is_saved: bool) {
        self.shadow_reads += 1;
        self.shadow_hits += u64::from(is_hit);
        self.shadow_time += took;
        self.saved_time += if is_saved { took } else { Duration::ZERO };
    }

    /// The comparisons that came to a result.
    pub fn compared(&self) -> u64 {
        (self.matches + self.missing_purges + self.leaks + self.noise).max(self.wrong_values)
    }

    /// Those in which the entry was wrong: the missing purges and the leaks. If the route has more often
    /// used a value that was found wrong, it is that number.
    pub fn wrong(&self) -> u64 {
        (self.missing_purges + self.leaks).max(self.wrong_values)
    }

    /// Those that differed, for this likely cause.
    pub fn mismatches(&self, cause: MismatchCause) -> u64 {
        match cause {
            MismatchCause::MissingPurge => self.missing_purges,
            MismatchCause::Leak => self.leaks,
            MismatchCause::Noise => self.noise,
        }
    }

    /// The comparisons that came to none: they raced a purge, met a limit, or the origin failed.
    pub fn skipped(&self) -> u64 {
        self.skipped
    }

    /// The share of the reads in shadow mode that would have been a hit, stale or coalesced.
    pub fn predicted_hit_ratio(&self) -> Option<f64> {
        (self.shadow_reads > 0).then(|| self.shadow_hits as f64 / self.shadow_reads as f64)
    }

    /// The share of their time in the origin that the cache would have saved, net of its refreshes.
    pub fn predicted_saving(&self) -> Option<f64> {
        let by_time = (!self.shadow_time.is_zero())
            .then(|| self.saved_time.div_duration_f64(self.shadow_time));
        by_time.or(self.predicted_hit_ratio())
    }
}

impl fmt::Display for Verification {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} compared, {} wrong", grouped(self.compared()), grouped(self.wrong()))?;
        if self.wrong_values > 0 {
            write!(f, " ({} built from a wrong value)", grouped(self.wrong_values))?;
        }
        if self.noise > 0 {
            write!(f, ", {} noisy", grouped(self.noise))?;
        }
        match self.predicted_saving() {
            Some(share) => write!(f, ", would save {}% of database time", (share * 100.0).floor()),
            None => Ok(()),
        }
    }
}

fn seconds<S: serde::Serializer>(time: &Duration, to: S) -> Result<S::Ok, S::Error> {
    to.serialize_f64(time.as_secs_f64())
}

fn grouped(number: u64) -> String {
    match number {
        ..1000 => number.to_string(),
        _ => format!("{},{:03}", grouped(number / 1000), number % 1000),
    }
}
