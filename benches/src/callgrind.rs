//! Instructions for one operation, as the difference between a short and a long lap.
//!
//! Both laps run in one process, so they share hash seeds and heap layout, and what they have in
//! common, such as entering the runtime, cancels out.

use std::path::PathBuf;
use std::process::Command;
use std::{env, fs, process, thread};

use anyhow::{Context, Result, ensure};

use crate::case::Case;
use crate::server::output;

const LAP: &str = concat!(module_path!(), "::lap");
const SHORT: u64 = 1000;
const LONG: u64 = 3000;

/// Counts the case `name` in a process of its own, and leaves the profile at [`profile`].
pub(crate) fn instructions(name: &str) -> Result<f64> {
    let base = profile(name)?.with_extension("");
    fs::create_dir_all(base.parent().context("a profile has a folder")?)?;
    output(
        Command::new("valgrind")
            .args(["--tool=callgrind", "--quiet", "--instr-atstart=no"])
            .args([format!("--zero-before={LAP}"), format!("--dump-after={LAP}")])
            .arg(format!("--callgrind-out-file={}", base.display()))
            .arg(env::current_exe()?)
            .args(["laps", name]),
    )?;
    let total = |lap: u8| -> Result<f64> {
        let dump = fs::read_to_string(format!("{}.{lap}", base.display()))?;
        let total = dump.lines().find_map(|line| line.strip_prefix("totals: "));
        Ok(total.context("callgrind wrote no total")?.parse()?)
    };
    let each = (total(2)? - total(1)?) / (LONG - SHORT) as f64;
    ensure!(each > 0.0, "callgrind counted nothing for {name}");
    Ok(each)
}

/// The profile of the long lap, for `callgrind_annotate`.
pub(crate) fn profile(name: &str) -> Result<PathBuf> {
    Ok(env::current_exe()?.with_file_name("callgrind").join(name.replace('/', "-") + ".2"))
}

/// The part that runs under callgrind.
pub(crate) fn laps(mut case: Case) -> Result<()> {
    case(SHORT);
    // Counting starts only now, or filling a cache with a million entries would take an hour.
    instrument("on")?;
    lap(&mut case, SHORT);
    lap(&mut case, LONG);
    // Freeing a large cache would otherwise be counted too, and slowly.
    instrument("off")
}

fn instrument(state: &str) -> Result<()> {
    let mut switch = Command::new("vgdb")
        .arg(format!("--pid={}", process::id()))
        .args(["--max-invoke-ms=0", "instrumentation", state])
        .spawn()?;
    // Valgrind looks for the command only while this process is running code, so it must not block.
    while switch.try_wait()?.is_none() {
        thread::yield_now();
    }
    Ok(())
}

#[inline(never)]
fn lap(case: &mut Case, times: u64) {
    case(times);
    // Keeps the call above from becoming a jump, which callgrind would not see return.
    std::hint::black_box(times);
}
