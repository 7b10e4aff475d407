//! What the lower modules know of a policy.

use std::num::{NonZeroI64, NonZeroUsize};

use super::{Millis, Mode};

/// The part of a policy that the engine, the guard and the modes act on.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Rules {
    pub(crate) single_flight: bool,
    pub(crate) early_refresh: bool,
    pub(crate) jitter: bool,
    pub(crate) bubbling: bool,
    pub(crate) soft_tracking: bool,
    /// Its values cannot leave the process, so it takes no lease.
    pub(crate) is_local: bool,
    pub(crate) soft_timeout: Option<u32>,
    /// How many load timeouts a load may take.
    pub(crate) patience: u8,
    /// Which of its route's breakers it has.
    pub(crate) source: u64,
    /// Zero until its table is reloaded, and greater after each reload.
    pub(crate) revision: u32,
    pub(crate) mode: Mode,
    /// The share of hits to verify, in place of the cache's.
    pub(crate) verify: Option<f32>,
    /// One of those two is not as by default.
    pub(crate) engages_modes: bool,
    pub(crate) ahead: Option<Ahead>,
    pub(crate) limit: Option<NonZeroUsize>,
    /// These three are `None` where the cache's own settings apply.
    pub(crate) breaker: Option<bool>,
    pub(crate) breaker_window: Option<u16>,
    pub(crate) breaker_cooldown: Option<NonZeroI64>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Ahead {
    By(Millis),
    Adaptive,
}
