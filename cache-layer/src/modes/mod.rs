//! Switching the cache off, trying it in shadow mode, and verifying its hits.
//!
//! Shadow mode and verification are one [`Check`]: an entry is compared with the origin's answer to the
//! same request. Verification asks the origin for that answer (`compare`). Shadow mode has it at hand,
//! and keeps the entries that the cache would have had (`shadow`). A difference goes to `diagnose`.
//!
//! Each way in adds only what it alone knows, as a [`Replay`]: see `http/modes` and `values/modes.rs`.

mod check;
mod compare;
mod diagnose;
mod direct;
mod fingerprint;
mod mismatch;
mod passing;
mod readers;
mod shadow;
mod state;
mod switches;
mod verdict;
mod writes;

pub(crate) use self::check::{Asking, Check, Replay};
pub(crate) use self::direct::DirectLoad;
pub(crate) use self::fingerprint::{Field, Fingerprint, Trace, is_word, masked};
pub use self::mismatch::{Mismatch, MismatchCause};
pub(crate) use self::readers::Reader;
pub(crate) use self::shadow::{Shadow, Storable};
pub(crate) use self::state::{ModeSettings, Modes};
pub use self::verdict::Verification;
