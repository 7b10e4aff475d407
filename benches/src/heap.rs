//! Watching the heap. Only the programs named `*-allocations` can, since counting slows the allocator.

use std::env;
use std::process::Command;

use anyhow::Result;

use crate::server::output;

/// What some work did to the heap, on its own thread. Sizes are those asked of the allocator.
pub struct Heap {
    /// Calls that allocated or reallocated.
    pub allocations: u64,
    /// The bytes that it left allocated.
    pub held: i64,
    /// The most bytes that it had allocated at once.
    pub peak: u64,
}

/// Does some work and says what that did to the heap.
pub type Meter = fn(&mut dyn FnMut()) -> Heap;

/// Runs the sister program that has a [`Meter`], and returns what it printed.
pub(crate) fn metered(arguments: &[&str]) -> Result<String> {
    let mut program = env::current_exe()?.into_os_string();
    program.push("-allocations");
    output(Command::new(program).args(arguments))
}
