//! What the layer reads from a request.

pub(crate) mod address;
pub(crate) mod body;
pub(crate) mod context;
pub(crate) mod flags;
mod harmless;
pub(crate) mod key;
pub(crate) mod lookup;
pub(crate) mod nest;
pub(crate) mod position;
pub(crate) mod redirect;
pub(crate) mod router;
pub(crate) mod session;
pub(crate) mod tags;
pub(crate) mod target;
pub(crate) mod unknown;
