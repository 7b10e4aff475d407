//! Following PostgreSQL's log, and purging the tags of the rows that change.
//!
//! One node is the `reader`. Its `stream` turns each transaction into purges with the `decoder`, waits
//! for their `visibility`, delivers them, and only then acknowledges the `slot`. Every node watches
//! the slot's `progress`, and doubts all that is followed when that stops.

mod builder;
mod catalog;
mod config;
mod context;
mod decoder;
mod error;
mod feed;
mod follower;
mod gap;
mod progress;
mod purges;
mod reader;
mod setup;
mod slot;
#[cfg_attr(not(all(feature = "sqlx", unix)), allow(dead_code))]
mod source;
mod stream;
mod table;
mod visibility;
mod wire;

pub use self::builder::FollowerBuilder;
pub use self::error::FollowError;
pub use self::follower::Follower;
#[cfg(all(feature = "sqlx", unix))]
pub(crate) use self::{
    purges::Purges,
    source::{Change, Following, Source},
    wire::{Address, Client, dial, pgoutput::Cell},
};
