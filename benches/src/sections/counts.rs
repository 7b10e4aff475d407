//! Instructions and allocations, which a busy machine does not change.

use anyhow::Result;

use crate::heap::metered;
use crate::report::{row, table};
use crate::{Suite, callgrind};

pub(super) fn hit(suite: Suite) -> Result<()> {
    let subjects = suite.with_peers(&["bare", "ttl", "http"]);
    compare("A 2 KiB hit", &subjects)?;
    compare("With a browser's headers", subjects.iter().map(|name| format!("{name}/browser")))
}

pub(super) fn variations() -> Result<()> {
    compare("Variations on a hit", ["ttl", "ttl-redis", "ttl-20-tags", "ttl/1mib"])
}

pub(super) fn million() -> Result<()> {
    compare("A hit among a million entries", ["ttl", "ttl/million"])
}

pub(super) fn attribute() -> Result<()> {
    compare("A hit through the attribute", ["extension", "attribute"])
}

pub(super) fn typed(suite: Suite) -> Result<()> {
    compare("A typed hit", suite.typed().map(|(name, _)| name))
}

pub(super) fn miss(suite: Suite) -> Result<()> {
    let subjects = suite.with_peers(&["bare", "ttl", "http"]);
    compare("A miss in memory", subjects.iter().map(|name| format!("{name}/miss")))
}

/// A table of cases, each against the first.
pub(crate) fn compare(title: &str, cases: impl IntoIterator<Item: AsRef<str>>) -> Result<()> {
    table(title, &["Case", "Instructions", "Against the first", "Allocations"]);
    let mut first = None;
    for name in cases {
        let name = name.as_ref();
        let instructions = callgrind::instructions(name)?;
        let ratio = instructions / *first.get_or_insert(instructions);
        let allocations: f64 = metered(&["allocations", name])?.trim().parse()?;
        row!("{name}", "{instructions:.0}", "{ratio:.3}", "{allocations:.0}");
    }
    Ok(())
}
