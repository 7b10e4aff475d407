//! The layer, and all that the library knows of HTTP.

#[cfg(feature = "macros")]
pub mod attribute;
#[cfg(any(test, fuzzing))]
#[cfg_attr(test, allow(unreachable_pub))]
pub mod fuzzing;
mod load;
mod modes;
pub(crate) mod request;
pub(crate) mod response;
mod rules;
pub(crate) mod service;

pub use self::response::body::ResponseBody;
pub use self::response::caching::Caching;
pub use self::response::outcome::{CacheOutcome, OutcomeKind};
pub use self::response::purging::Purging;
pub use self::service::future::ResponseFuture;
pub use self::service::layer::{CacheLayer, CacheService};
pub use self::service::read_your_writes::{
    ReadYourWritesFuture, ReadYourWritesLayer, ReadYourWritesService,
};
#[cfg(feature = "toml")]
pub use self::service::reload::PoliciesHandle;
#[cfg(feature = "admin")]
pub(crate) use self::{
    request::address::{path_tag, uri_tag},
    service::inspect::ResponseSummary,
};
