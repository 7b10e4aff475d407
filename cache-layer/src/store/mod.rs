//! Where entries are kept on this node.

#[cfg(feature = "disk")]
pub(crate) mod disk;
mod front;
mod memory;

pub(crate) use front::Seated;
pub(crate) use memory::Memory;
