//! The benchmarks of cache-layer. `scripts/bench` runs them, and `docs/performance.md` has the results.
//!
//! This crate measures cache-layer alone. The one in `peers/` adds other caches to the same [`Suite`].

mod callgrind;
pub mod case;
pub mod command;
pub mod harness;
pub mod heap;
mod loopback;
pub mod origin;
mod report;
mod sections;
mod server;
pub mod subject;
mod suite;
mod timing;

pub use suite::Suite;
