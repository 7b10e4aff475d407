//! What every other module is built from: key, entry, tag, lifetimes, outcome, freshness.

mod budget;
mod cancel;
mod chain;
mod dependencies;
mod entry;
mod failure;
mod family;
pub(crate) mod freshness;
mod key;
mod lifetimes;
mod mode;
mod moment;
mod outcome;
mod rules;
mod spelling;
mod tag;
mod tag_names;
mod thread;
mod time;

pub(crate) use budget::{Budget, Reservation};
pub(crate) use cancel::on_cancel;
pub(crate) use chain::Chain;
#[cfg(all(feature = "sqlx", unix))]
pub(crate) use dependencies::Audit;
pub(crate) use dependencies::Dependencies;
pub(crate) use entry::{Content, Entry, RefreshAhead, Value, VaryNames};
pub(crate) use failure::{Failure, Shed};
pub(crate) use family::{Families, Family, fits};
#[cfg(feature = "macros")]
pub(crate) use key::hash_input;
pub(crate) use key::{Key, KeyBuf, KeyRef, LASTING, LONGEST_FIELD, WriteVaried, digest};
pub(crate) use lifetimes::Lifetimes;
pub use mode::Mode;
pub(crate) use moment::{Moment, Position};
pub(crate) use outcome::Outcome;
pub(crate) use rules::{Ahead, Rules};
pub(crate) use spelling::{usual_spelling, usual_tag};
pub(crate) use tag::{MAX_INHERITED_TAGS, MAX_TAGS, Purge, PurgeKind, PurgeSource, Tag, Tags};
pub(crate) use tag_names::with_tag_names;
pub(crate) use thread::thread_number;
pub(crate) use time::{Clock, FOREVER, Millis, SECOND, duration, millis, unix_time};
