//! Tracked queries: what they cost a query and a hit, and what they spare a shop and a blog.

mod blog;
mod database;
pub(crate) mod hit;
mod pool;
mod shop;
mod traffic;

use anyhow::Result;
use clap::ValueEnum;

use self::database::Server;

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum Part {
    /// Timed: a query through a plain pool and a tracked one
    Pool,
    /// Timed: the shop's queries at 95% reads, under each way of purging
    Shop,
    /// Timed: the blog example over sockets, at two sizes
    Blog,
    /// Instructions of a hit
    Hit,
}

pub(crate) fn run(parts: &[Part]) -> Result<()> {
    for part in if parts.is_empty() { Part::value_variants() } else { parts } {
        match part {
            Part::Pool => pool::run(&Server::start()?),
            Part::Shop => shop::run(&Server::start()?),
            Part::Blog => blog::run(&Server::start()?),
            Part::Hit => hit::run(),
        }?;
    }
    Ok(())
}
