//! Requests whose route is off, in shadow mode or verified.

mod fingerprint;
pub(super) mod replay;
pub(super) mod serve;
mod shadow;
mod tap;
