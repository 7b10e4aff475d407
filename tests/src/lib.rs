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

mod browser;
mod certificates;
mod cluster;
mod logs;
mod memcached;
mod pgbouncer;
mod port;
mod postgres;
mod process;
mod redis;
mod sentinel;
mod twemproxy;
mod varnish;
mod wait;
mod zookeeper;

pub use self::browser::Browser;
pub use self::cluster::{Cluster, SlotMove};
pub use self::logs::Logs;
pub use self::memcached::Memcached;
pub use self::pgbouncer::PgBouncer;
pub use self::port::Port;
pub use self::postgres::Postgres;
pub use self::redis::{Redis, RedisOptions};
pub use self::sentinel::Sentinel;
pub use self::twemproxy::Twemproxy;
pub use self::varnish::Varnish;
pub use self::wait::{eventually, eventually_blocking};
pub use self::zookeeper::ZooKeeper;

/// The pages of the manual that have Rust examples.
#[cfg(doctest)]
mod manual {
    #[doc = include_str!("../../README.md")]
    mod readme {}
    #[doc = include_str!("../../docs/recipes/cdn.md")]
    mod cdn {}
    #[doc = include_str!("../../docs/recipes/protecting-the-database.md")]
    mod protecting_the_database {}
    #[doc = include_str!("../../docs/recipes/several-nodes.md")]
    mod several_nodes {}
    #[doc = include_str!("../../docs/recipes/signed-in-users.md")]
    mod signed_in_users {}
    #[doc = include_str!("../../docs/recipes/switching-on.md")]
    mod switching_on {}
    #[doc = include_str!("../../docs/recipes/tracking-queries.md")]
    mod tracking_queries {}
    #[doc = include_str!("../../docs/recipes/values.md")]
    mod values {}
    #[doc = include_str!("../../docs/reference/monitoring.md")]
    mod monitoring {}
    #[doc = include_str!("../../docs/reference/postgres.md")]
    mod postgres {}
    #[doc = include_str!("../../docs/tutorial.md")]
    mod tutorial {}
}
