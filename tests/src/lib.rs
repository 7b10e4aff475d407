//! Real servers for tests. Each one listens on a free loopback port, keeps its files in a
//! temporary folder, and is stopped when its value is dropped.
//!
//! Starting and steering a server blocks the calling thread. A test that keeps a cache busy
//! meanwhile needs `#[tokio::test(flavor = "multi_thread")]`.
//!
//! ```
//! let redis = cache_layer_tests::Redis::start();
//! assert_eq!(redis.query::<String>(&["ECHO", "hello"]), "hello");
//! ```

mod certificates;
mod cluster;
mod logs;
mod port;
mod postgres;
mod process;
mod redis;
mod sentinel;
mod wait;

pub use self::cluster::{Cluster, SlotMove};
pub use self::logs::Logs;
pub use self::port::Port;
pub use self::postgres::Postgres;
pub use self::redis::{Redis, RedisOptions};
pub use self::sentinel::Sentinel;
pub use self::wait::{eventually, eventually_blocking};

#[cfg(doctest)]
#[doc = include_str!("../../docs/fleet.md")]
mod fleet_page {}

#[cfg(doctest)]
#[doc = include_str!("../../docs/disk.md")]
mod disk_page {}

#[cfg(doctest)]
#[doc = include_str!("../../docs/operating.md")]
mod operating_page {}

#[cfg(doctest)]
#[doc = include_str!("../../docs/configuration.md")]
mod configuration_page {}

#[cfg(doctest)]
#[doc = include_str!("../../README.md")]
mod readme {}

#[cfg(doctest)]
#[doc = include_str!("../../docs/layer.md")]
mod layer_page {}

#[cfg(doctest)]
#[doc = include_str!("../../docs/http.md")]
mod http_page {}

#[cfg(doctest)]
#[doc = include_str!("../../docs/never-cold.md")]
mod never_cold_page {}

#[cfg(doctest)]
#[doc = include_str!("../../docs/strategies.md")]
mod strategies_page {}
