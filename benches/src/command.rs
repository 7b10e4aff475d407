//! The command line.

use anyhow::Result;
use clap::Parser;

use crate::sections::counts;
use crate::{Suite, callgrind};

#[derive(Parser)]
enum Command {
    /// Instructions and allocations of a hit
    Hit,
    /// Counts any cases, such as `bare ttl/browser ttl/miss get_or_load`, and keeps their profiles
    Count { cases: Vec<String> },
    #[command(hide = true)]
    Laps { case: String },
}

/// Does what the command line says.
pub fn main(suite: Suite) -> Result<()> {
    match Command::parse() {
        Command::Hit => counts::hit(suite),
        Command::Count { cases } => {
            counts::compare("Counts", &cases)?;
            println!("\nTo see where the instructions go:\n");
            for case in cases {
                println!("    callgrind_annotate {}", callgrind::profile(&case)?.display());
            }
            Ok(())
        }
        Command::Laps { case } => callgrind::laps(suite.case(&case)?),
    }
}
