//! Instructions and allocations, which a busy machine does not change.

use std::env;
use std::process::Command;

use anyhow::Result;

use crate::report::{row, table};
use crate::server::output;
use crate::{Suite, callgrind};

pub(crate) fn hit(suite: Suite) -> Result<()> {
    for (title, workload) in [("A 2 KiB hit", "hit"), ("With a browser's headers", "browser")] {
        let subjects = suite.with_peers(&["bare", "ttl", "http"]);
        compare(title, subjects.iter().map(|subject| format!("{subject}/{workload}")))?;
    }
    Ok(())
}

/// A table of cases, each against the first.
pub(crate) fn compare(title: &str, cases: impl IntoIterator<Item: AsRef<str>>) -> Result<()> {
    table(title, &["Case", "Instructions", "Against the first", "Allocations"]);
    let mut first = None;
    for name in cases {
        let name = name.as_ref();
        let instructions = callgrind::instructions(name)?;
        let ratio = instructions / *first.get_or_insert(instructions);
        let allocations: f64 = counting(&["count", name])?.trim().parse()?;
        row!("{name}", "{instructions:.0}", "{ratio:.3}", "{allocations:.1}");
    }
    Ok(())
}

/// Runs the sister program, whose allocator counts.
pub(crate) fn counting(arguments: &[&str]) -> Result<String> {
    let mut program = env::current_exe()?.into_os_string();
    program.push("-allocations");
    output(Command::new(program).args(arguments))
}
