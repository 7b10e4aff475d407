//! The command line.

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::{Parser, Subcommand, ValueEnum};

use crate::heap::Meter;
use crate::sections::{self, Section, chart, memory};
use crate::{Suite, callgrind};

/// Measures cache-layer and prints tables in Markdown. Timed sections need two idle cores.
#[derive(Parser)]
#[command(args_conflicts_with_subcommands = true)]
struct Options {
    /// The sections to run [default: all]
    sections: Vec<Section>,
    /// How often a timed section measures each contender
    #[arg(long, default_value_t = 15, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    /// Counts any cases, such as `bare ttl/browser ttl/miss get_or_load`, and keeps their profiles
    Count {
        #[arg(required = true)]
        cases: Vec<String>,
    },
    /// Draws the instructions of a hit as an SVG file
    Chart { file: PathBuf },
    /// Measures goodput against offered load, and draws it if given an SVG file
    Goodput { file: Option<PathBuf> },
    /// Measures the follower of PostgreSQL
    #[cfg(feature = "postgres")]
    Postgres,
    /// Measures tracked queries
    #[cfg(feature = "postgres")]
    Tracking {
        /// The parts to run [default: all]
        parts: Vec<sections::tracking::Part>,
    },
    // The rest are measurements that need a process of their own.
    #[command(hide = true)]
    Laps { case: String },
    #[command(hide = true)]
    Allocations { case: String },
    #[command(hide = true)]
    Flood(memory::Flood),
}

/// Does what the command line says.
pub fn main(suite: Suite, meter: Option<Meter>) -> Result<()> {
    let Options { sections, rounds, command } = Options::parse();
    match command {
        None => {
            let chosen = if sections.is_empty() { Section::value_variants() } else { &sections };
            chosen.iter().try_for_each(|section| section.run(suite, rounds, meter))
        }
        Some(Command::Count { cases }) => {
            sections::compare("Counts", &cases)?;
            println!("\nTo see where the instructions go:\n");
            for case in cases {
                println!("    callgrind_annotate {}", callgrind::profile(&case)?.display());
            }
            Ok(())
        }
        Some(Command::Chart { file }) => chart::draw(suite, &file),
        Some(Command::Goodput { file }) => sections::goodput::run(file.as_deref()),
        #[cfg(feature = "postgres")]
        Some(Command::Postgres) => sections::postgres::run(),
        #[cfg(feature = "postgres")]
        Some(Command::Tracking { parts }) => sections::tracking::run(&parts),
        Some(Command::Laps { case }) => callgrind::laps(suite.case(&case)?),
        Some(Command::Allocations { case }) => {
            const TIMES: u64 = 1000;
            let (mut case, meter) =
                (suite.case(&case)?, meter.context("this program has no meter")?);
            case(TIMES);
            println!("{}", meter(&mut || case(TIMES)).allocations as f64 / TIMES as f64);
            Ok(())
        }
        Some(Command::Flood(flood)) => flood.run(),
    }
}
