//! The ways that a request takes through the layer: a hit, a miss, a bypass or a write.

pub(crate) mod bypass;
mod detour;
pub(crate) mod future;
mod hit;
pub(crate) mod inspect;
pub(crate) mod layer;
pub(crate) mod miss;
pub(crate) mod read_your_writes;
#[cfg(feature = "toml")]
pub(crate) mod reload;
pub(crate) mod serve;
#[cfg(feature = "toml")]
pub(crate) mod table;
pub(crate) mod with_body;
pub(crate) mod write;
