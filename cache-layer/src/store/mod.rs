//! Where entries are kept on this node.

mod memory;

pub(crate) use memory::Memory;
