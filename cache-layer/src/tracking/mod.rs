//! Learning from a load's SQL what it depends on, so that nobody has to write tags.
//!
//! A `pool` leads through a `relay`, which sees each statement and knows its `owner`. The server's own
//! tree of the statement gives its `analysis`, and with the parameters that gives the `tags` of what it
//! `reads`. The follower shows the `tracker` each changed row, and `writes` derives the same tags from
//! it. Both sides go by the `catalog` alone, so nodes share no list of statements.

mod analyses;
mod analysis;
mod audit;
mod catalog;
mod charge;
mod hooks;
mod key;
mod ledger;
mod owner;
mod pool;
mod reads;
mod reason;
mod relay;
mod report;
mod schema;
mod settings;
mod statement;
mod tags;
mod tracker;
mod writes;

pub use self::owner::outside_loads;
pub use self::pool::PoolBuilder;
pub use self::report::{TrackedRoute, TrackedTable};
