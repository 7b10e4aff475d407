//! The sections of the report. Each can run alone.

pub(crate) mod chart;
mod cold_start;
mod counts;
mod fleet;
pub(crate) mod goodput;
mod hit_ratio;
pub(crate) mod memory;
mod origin_time;
#[cfg(feature = "postgres")]
pub(crate) mod postgres;
mod purge;
mod sockets;
mod speed;
mod tags;
#[cfg(feature = "postgres")]
pub(crate) mod tracking;
mod waiters;

use anyhow::{Context, Result};
use clap::ValueEnum;

use crate::Suite;
use crate::heap::{Meter, metered};

pub(crate) use counts::compare;

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum Section {
    /// Instructions and allocations of a hit
    Hit,
    /// The same with Redis on, 20 tags or a 1 MiB body
    Variations,
    /// The same among a million entries
    Million,
    /// The same through the `cached` attribute
    Attribute,
    /// The same for a typed hit
    Typed,
    /// The same for a miss in memory
    Miss,
    /// Calls to Redis for a miss, and for a hit in Redis
    RedisCalls,
    /// Memory for an entry
    Entry,
    /// The size of the process after a million distinct URLs
    Budget,
    /// Hit ratios on Zipf and scan-polluted traces
    HitRatio,
    /// What the origin is spared when load times differ
    OriginTime,
    /// Requests refused while the limit first rises, with slow handlers
    ColdStart,
    /// Loads and memory for 1,000 and 10,000 waiters
    Waiters,
    /// Timed: the same waiters
    WaitersTime,
    /// Timed: a hit, with no socket
    HitTime,
    /// Timed: two threads against one
    Threads,
    /// Timed: a purge of ten entries and of a million
    Purge,
    /// Timed: a hit on an entry with 200 tags, while other tags are purged
    Tags,
    /// Timed: refreshes and purges among 10 and 100 caches on one Redis
    Fleet,
    /// Timed: hits over loopback
    Loopback,
    /// Timed: a compressed 100 KiB hit
    Compression,
    /// Timed: the proxy example, nginx and Varnish
    Proxy,
}

impl Section {
    pub(crate) fn run(self, suite: Suite, rounds: u32, meter: Option<Meter>) -> Result<()> {
        match (self, meter) {
            (Self::Hit, _) => counts::hit(suite),
            (Self::Variations, _) => counts::variations(),
            (Self::Million, _) => counts::million(),
            (Self::Attribute, _) => counts::attribute(),
            (Self::Typed, _) => counts::typed(suite),
            (Self::Miss, _) => counts::miss(suite),
            (Self::RedisCalls, _) => fleet::calls(),
            (Self::Entry, _) => memory::entry(),
            (Self::Budget, _) => memory::budget(),
            (Self::ColdStart, _) => cold_start::run(),
            (Self::HitRatio, Some(meter)) => hit_ratio::run(suite, meter),
            (Self::OriginTime, Some(meter)) => origin_time::run(suite, meter),
            (Self::Waiters, Some(meter)) => waiters::memory(meter),
            (Self::HitRatio | Self::OriginTime | Self::Waiters, None) => {
                let name = self.to_possible_value().context("a section has a name")?;
                metered(&[name.get_name()]).map(|report| print!("{report}"))
            }
            (Self::WaitersTime, _) => waiters::time(rounds),
            (Self::HitTime, _) => speed::hit(suite, rounds),
            (Self::Threads, _) => speed::threads(suite, rounds),
            (Self::Purge, _) => purge::run(),
            (Self::Tags, _) => tags::run(rounds),
            (Self::Fleet, _) => fleet::run(rounds),
            (Self::Loopback, _) => sockets::loopback(suite, rounds),
            (Self::Compression, _) => sockets::compression(rounds),
            (Self::Proxy, _) => sockets::proxy(suite, rounds),
        }
    }
}
