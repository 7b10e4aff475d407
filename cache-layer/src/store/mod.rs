//! Where entries are kept on this node.

#[cfg(feature = "disk")]
pub(crate) mod disk;
mod memory;

pub(crate) use memory::Memory;
