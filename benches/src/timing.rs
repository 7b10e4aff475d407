//! Timing on a machine whose speed drifts: short turns, each compared with its neighbours.

use std::fmt;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use crate::server::output;

/// Measurements of one thing. It prints as `median (lower quartile to upper quartile)`.
#[derive(Clone, Default)]
pub(crate) struct Samples(Vec<f64>);

impl Samples {
    pub(crate) fn push(&mut self, sample: f64) {
        self.0.insert(self.0.partition_point(|&other| other < sample), sample);
    }

    pub(crate) fn median(&self) -> f64 {
        self.quantile(0.5)
    }

    pub(crate) fn quantile(&self, share: f64) -> f64 {
        self.0[((self.0.len() - 1) as f64 * share).round() as usize]
    }
}

impl fmt::Display for Samples {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [low, median, high] = [0.25, 0.5, 0.75].map(|share| self.quantile(share));
        write!(f, "{median:.0$} ({low:.0$} to {high:.0$})", f.precision().unwrap_or(2))
    }
}

/// The results of one contender.
#[derive(Clone, Default)]
pub(crate) struct Paired {
    pub(crate) values: Samples,
    /// Each value over the mean of the first contender's just before and just after it.
    pub(crate) ratios: Samples,
}

/// Measures the contenders in turn, with the first between every two of the others.
pub(crate) fn paired<T>(
    rounds: u32,
    contenders: &mut [T],
    mut measure: impl FnMut(&mut T) -> Result<f64>,
) -> Result<Vec<Paired>> {
    // The first turn of each only warms it up.
    for contender in contenders.iter_mut() {
        measure(contender)?;
    }
    let mut results = vec![Paired::default(); contenders.len()];
    results[0].ratios.push(1.0);
    let mut before = measure(&mut contenders[0])?;
    for index in (0..rounds).flat_map(|_| 1..contenders.len()).collect::<Vec<_>>() {
        let value = measure(&mut contenders[index])?;
        let after = measure(&mut contenders[0])?;
        results[index].values.push(value);
        results[index].ratios.push(value * 2.0 / (before + after));
        results[0].values.push(after);
        before = after;
    }
    results[0].values.push(before);
    Ok(results)
}

/// Operations a second, when `repeat` is called for `turn` with the number of operations to do.
pub(crate) fn rate(turn: Duration, mut repeat: impl FnMut(u64)) -> f64 {
    const BATCH: u64 = 1000;
    let (began, mut done) = (Instant::now(), 0);
    while began.elapsed() < turn {
        repeat(BATCH);
        done += BATCH;
    }
    done as f64 / began.elapsed().as_secs_f64()
}

/// A command that runs `program` on one core.
pub(crate) fn on_core(core: usize, program: impl AsRef<std::ffi::OsStr>) -> Command {
    let mut command = Command::new("taskset");
    command.args(["--cpu-list", &core.to_string()]).arg(program);
    command
}

/// Keeps the calling thread on one core.
pub(crate) fn pin(core: usize) -> Result<()> {
    let thread = std::fs::read_link("/proc/thread-self")?;
    let id = thread.file_name().context("a thread has an id")?;
    output(Command::new("taskset").args(["--cpu-list", "--pid", &core.to_string()]).arg(id))?;
    Ok(())
}
