//! How the shop is cached, as the command line sets it.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use cache_layer::{Mode, Policy};
use clap::ValueEnum;
use serde::Serialize;

#[derive(clap::Args)]
#[group(id = "shop")]
pub struct Options {
    /// Share entries, loads and purges with other shops through this Redis
    #[arg(long, value_name = "URL")]
    pub redis: Option<String>,
    /// How long to wait for Redis, Memcached or ZooKeeper before going on without it
    #[arg(long, visible_aliases = ["memcached-deadline", "zookeeper-deadline"])]
    #[arg(value_name = "DURATION", default_value = "150ms", value_parser = parse_duration)]
    pub redis_deadline: Duration,
    /// Share them through these Memcached servers instead
    #[arg(long, value_name = "HOST:PORT", value_delimiter = ',', conflicts_with = "redis")]
    pub memcached: Vec<String>,
    /// Take the locks for loads from this ZooKeeper, beside Redis or Memcached
    #[arg(long, value_name = "HOST:PORT[,…][/PATH]")]
    pub zookeeper: Option<String>,
    /// Keep entries in this file, so that a restart is warm
    #[arg(long, value_name = "PATH")]
    pub disk: Option<PathBuf>,
    /// Take the policies of /products/top and /products/{id} from this TOML file, and follow its changes
    #[arg(long, value_name = "FILE", conflicts_with_all = ["strategy", "ttl"])]
    pub policies: Option<PathBuf>,
    /// Purge by tracking queries and following PostgreSQL's log, and not in the handlers
    #[arg(long)]
    pub follow: bool,
    /// How long an old entry may be served while the follower is behind
    #[arg(long, requires = "follow")]
    #[arg(value_name = "DURATION", default_value = "10s", value_parser = parse_duration)]
    pub max_staleness: Duration,
    /// How the top list is cached
    #[arg(long, value_enum, default_value_t = Strategy::Recommended)]
    pub strategy: Strategy,
    /// How long the top list stays fresh
    #[arg(long, default_value = "30s", value_parser = parse_duration)]
    pub ttl: Duration,
    /// off, shadow or on, unless the dashboard has switched it
    #[arg(long, default_value = "on", value_parser = parse_mode)]
    pub mode: Mode,
    /// The share of hits to load again and compare, from 0 to 1
    #[arg(long, value_name = "SHARE", default_value_t = 0.0)]
    pub verify: f64,
    /// The most such loads in a second
    #[arg(long, value_name = "N", default_value_t = 50)]
    pub verify_rate: u32,
    /// Shops of different releases share purges, but not entries
    #[arg(long, value_name = "NAME", default_value = env!("CARGO_PKG_VERSION"))]
    pub release: String,
}

impl Options {
    /// The kind of server that the shop shares its cache through, if any.
    pub fn backend(&self) -> Option<&'static str> {
        let memcached = (!self.memcached.is_empty()).then_some("Memcached");
        self.redis.as_ref().map(|_| "Redis").or(memcached)
    }
}

pub fn parse_duration(text: &str) -> anyhow::Result<Duration> {
    let duration = humantime::parse_duration(text)?;
    anyhow::ensure!(!duration.is_zero(), "it must be longer than zero");
    Ok(duration)
}

fn parse_mode(text: &str) -> serde_json::Result<Mode> {
    serde_json::from_value(text.into())
}

/// The ways to cache the top list. A real service wants `Recommended`; the others switch parts of
/// it off, to show what each one buys.
#[derive(Clone, Copy, PartialEq, Eq, ValueEnum, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Strategy {
    /// Not cached
    None,
    /// A plain cache with no protection
    Ttl,
    /// Simultaneous misses share one load
    SingleFlight,
    /// Single-flight, and a refresh shortly before expiry
    Xfetch,
    /// Single-flight, and the old entry is served during a refresh
    Swr,
    /// All of them, with jitter, and the old entry is served while the database is down
    Recommended,
}

impl Strategy {
    pub fn policy(self, ttl: Duration) -> Option<Policy> {
        const STALE: Duration = Duration::from_mins(5);
        let policy = Policy::ttl(ttl).public().tag("top").soft_tracking(true).ignore_query("utm_*");
        Some(match self {
            Self::Recommended => {
                policy.stale_while_revalidate(STALE).stale_if_error(Duration::from_hours(1))
            }
            Self::Swr => policy.jitter(false).early_refresh(false).stale_while_revalidate(STALE),
            Self::Xfetch => policy.jitter(false),
            Self::SingleFlight => policy.jitter(false).early_refresh(false),
            Self::Ttl => policy.jitter(false).early_refresh(false).single_flight(false),
            Self::None => return None,
        })
    }

    /// Whether the origin limit and the breaker stand in front of the database.
    pub fn is_guarded(self) -> bool {
        !matches!(self, Self::None | Self::Ttl)
    }
}

impl fmt::Display for Strategy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.to_possible_value().ok_or(fmt::Error)?.get_name())
    }
}
