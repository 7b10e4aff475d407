//! Where entries are kept on this node.

mod eviction;
mod front;
mod index;
mod memory;

pub(crate) use front::Seated;
pub(crate) use memory::Memory;
