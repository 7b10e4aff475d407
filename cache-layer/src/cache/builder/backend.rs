//! The settings of the backend.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use super::CacheBuilder;
#[cfg(feature = "disk")]
use crate::backend::disk::{self, Disk};
#[cfg(feature = "memcached")]
use crate::backend::memcached::Memcached;
#[cfg(feature = "redis")]
use crate::backend::redis::{Location, Redis};
#[cfg(feature = "zookeeper")]
use crate::backend::zookeeper::ZooKeeper;
use crate::backend::{Backend, BackendConfig, Copies, LockService};
use crate::cache::error::{BuildError, require};
use crate::core::millis;
use crate::engine::Settings;

const DEADLINE: Duration = Duration::from_millis(150);

#[derive(Clone)]
#[allow(dead_code, reason = "which parts are used depends on the features")]
pub(super) struct BackendSettings {
    #[cfg(feature = "redis")]
    pub(super) redis: Location,
    memcached: Option<Vec<String>>,
    memcached_deadline: Duration,
    disk: Option<(PathBuf, u64)>,
    pub(super) zookeeper: Option<String>,
    pub(super) zookeeper_deadline: Duration,
    namespace: String,
    version: Option<String>,
    deadline: Duration,
    lease: Duration,
    compress_over: Option<usize>,
    budget: Option<usize>,
}

impl Default for BackendSettings {
    fn default() -> Self {
        Self {
            #[cfg(feature = "redis")]
            redis: Location::default(),
            memcached: None,
            memcached_deadline: DEADLINE,
            disk: None,
            zookeeper: None,
            zookeeper_deadline: DEADLINE,
            namespace: "cache-layer".into(),
            version: None,
            deadline: DEADLINE,
            lease: Duration::from_secs(3),
            compress_over: None,
            budget: None,
        }
    }
}

/// A backend with its deadline or its whole configuration, if it has been asked for.
type Opened<With = Duration> = Result<Option<(Box<dyn Backend>, With)>, BuildError>;

#[allow(dead_code, unused_variables, reason = "which parts are used depends on the features")]
impl BackendSettings {
    /// What keeps entries apart from those of other builds.
    fn version(&self) -> &str {
        self.version.as_deref().unwrap_or_else(|| super::build_id::build_id())
    }

    pub(super) fn open(&self, settings: &Settings) -> Opened<BackendConfig> {
        let is_plain = |text: &str| {
            text.len() <= 128
                && text
                    .bytes()
                    .all(|byte| byte.is_ascii_alphanumeric() || b"-_.+/@".contains(&byte))
        };
        let plain = "may have up to 128 letters, digits and characters of -_.+/@";
        require(!self.namespace.is_empty(), "namespace", "must not be empty")?;
        require(is_plain(&self.namespace), "namespace", plain)?;
        require(self.version.as_deref().is_none_or(is_plain), "version", plain)?;
        require(!self.deadline.is_zero(), "redis_deadline", "must be above zero")?;
        require(self.lease >= Duration::from_millis(100), "lease", "must be at least 100 ms")?;
        require(self.budget != Some(0), "fleet_origin_limit", "must be above zero")?;

        let redis = self.open_redis()?;
        let is_twice = redis.is_some() && self.memcached.is_some();
        require(!is_twice, "memcached", "cannot be used together with Redis: choose one")?;
        require(redis.is_some() || self.budget.is_none(), "fleet_origin_limit", "needs Redis")?;
        let shared = redis.or(self.open_memcached()?);
        let locks = self.open_zookeeper(shared.is_some())?;
        // On a node of a fleet, the disk holds copies.
        let (backend, deadline, copies) = match (shared, self.open_disk()?) {
            (None, None) => return Ok(None),
            (Some((only, deadline)), None) | (None, Some((only, deadline))) => {
                (only, deadline, None)
            }
            (Some((shared, deadline)), Some((disk, _))) => {
                let of_one =
                    if self.memcached.is_some() { self.memcached_deadline } else { deadline };
                (shared, deadline, Some(Arc::new(Copies::new(disk, of_one))))
            }
        };
        let Self { lease, compress_over, budget, .. } = *self;
        let (lease, backoff) = (millis(lease), settings.backoff);
        let config =
            BackendConfig { deadline, lease, backoff, compress_over, copies, budget, locks };
        Ok(Some((backend, config)))
    }

    fn open_redis(&self) -> Opened {
        #[cfg(feature = "redis")]
        check_login(&self.redis)?;
        #[cfg(feature = "redis")]
        if self.redis.url.is_some() || self.redis.pool.is_some() {
            let redis = Redis::new(self.redis.clone(), &self.namespace, self.version())
                .map_err(|fault| BuildError::new("redis", format!("cannot be used: {fault}")))?;
            return Ok(Some((Box::new(redis), self.deadline)));
        }
        Ok(None)
    }

    fn open_memcached(&self) -> Opened {
        #[cfg(feature = "memcached")]
        if let Some(servers) = &self.memcached {
            let deadline = self.memcached_deadline;
            require(!deadline.is_zero(), "memcached_deadline", "must be above zero")?;
            let memcached = Memcached::new(servers, deadline, &self.namespace, self.version())
                .map_err(|fault| BuildError::new("memcached", fault))?;
            // A call that one server has kept waiting has time to go to the next.
            let deadline = deadline.saturating_mul(if servers.len() > 1 { 2 } else { 1 });
            return Ok(Some((Box::new(memcached), deadline)));
        }
        Ok(None)
    }

    fn open_disk(&self) -> Opened {
        #[cfg(feature = "disk")]
        if let Some((path, max_bytes)) = &self.disk {
            require(path.file_name().is_some(), "disk", "needs the path of a file")?;
            let is_enough = *max_bytes >= disk::LEAST_BYTES;
            require(is_enough, "disk", "takes a size in bytes, of at least 1 MiB")?;
            let disk = Disk::new(path.clone(), *max_bytes, self.version());
            return Ok(Some((Box::new(disk), disk::DEADLINE)));
        }
        Ok(None)
    }

    fn open_zookeeper(&self, is_fleet: bool) -> Result<Option<Arc<dyn LockService>>, BuildError> {
        #[cfg(feature = "zookeeper")]
        if let Some(address) = &self.zookeeper {
            let Self { zookeeper_deadline: deadline, lease, .. } = *self;
            require(
                is_fleet,
                "zookeeper",
                "holds only locks, and needs Redis or Memcached beside it",
            )?;
            require(!deadline.is_zero(), "zookeeper_deadline", "must be above zero")?;
            let locks = ZooKeeper::new(address, deadline, lease, &self.namespace, self.version());
            return Ok(Some(Arc::new(locks.map_err(|fault| BuildError::new("zookeeper", fault))?)));
        }
        Ok(None)
    }
}

#[cfg(feature = "redis")]
fn check_login(location: &Location) -> Result<(), BuildError> {
    #[cfg(feature = "redis-tls")]
    require(
        location.certificates.client.is_none() || location.url.is_some(),
        "redis_client_certificate",
        "needs a rediss:// URL",
    )?;
    require(
        location.provider.is_none() || (location.url.is_some() && location.pool.is_none()),
        "redis_credentials_provider",
        "needs a Redis URL, and no pool, whose connections have a login of their own",
    )
}

/// # The backend
impl CacheBuilder {
    /// Shares loads, entries and purges with every cache on the same Redis (6.2 or later) or Valkey.
    ///
    /// | Deployment | URL |
    /// | --- | --- |
    /// | One server | `redis://[user:password@]host[:port][/database]` |
    /// | Unix socket | `unix:///path/to/socket[?user=…&pass=…&db=…]` |
    /// | Cluster | `redis+cluster://[user:password@]host:port,host:port` |
    /// | Sentinel | `redis+sentinel://[user:password@]host:port,host:port/primary[/database]` |
    ///
    /// With the `redis-tls` feature, `rediss` in place of `redis` uses TLS 1.2 or 1.3. Sentinels that have a
    /// login of their own take `?sentinel_username=…&sentinel_password=…`.
    ///
    /// `build` rejects a malformed URL. A new node's first misses wait for the connection for one
    /// [deadline](Self::redis_deadline) at most. Under Sentinel, a node asks every second who the master
    /// is, and follows the majority.
    ///
    /// A cache that outlives its tokio runtime, as one in a `static` can, reconnects at its next use.
    #[cfg(feature = "redis")]
    pub fn redis(mut self, url: impl Into<String>) -> Self {
        self.backend.redis.url = Some(url.into());
        self
    }

    /// Takes the connection for commands from an existing pool, and keeps it.
    ///
    /// A pool cannot subscribe, so give the [URL](Self::redis) too. Without it the cache polls, which
    /// is slower.
    #[cfg(feature = "redis")]
    pub fn redis_pool(mut self, pool: deadpool_redis::Pool) -> Self {
        self.backend.redis.pool = Some(pool);
        self
    }

    /// Trusts the certificates in this PEM file for TLS, in place of the system's roots.
    #[cfg(feature = "redis-tls")]
    pub fn redis_root_certificate(mut self, pem: impl Into<Vec<u8>>) -> Self {
        self.backend.redis.certificates.root = Some(pem.into());
        self
    }

    /// How long one Redis call may take. After a failure Redis is skipped, and probed every second.
    /// The default is 150 ms.
    ///
    /// A purge of many tags gets this long for each 500. A process that was itself stalled gets up to one
    /// more deadline before it gives up on Redis.
    #[cfg(feature = "redis")]
    pub fn redis_deadline(mut self, deadline: Duration) -> Self {
        self.backend.deadline = deadline;
        self
    }

    /// Shares loads, entries and purges with every cache on the same Memcached servers (1.6.10 or
    /// later), in place of Redis. Each is `host:port`. Spell them alike on every node, in any order.
    ///
    /// ```
    /// let cache = cache_layer::Cache::builder().memcached(["10.0.0.1:11211", "10.0.0.2:11211"]);
    /// ```
    ///
    /// Keys are spread by consistent hashing, and those of a server that fails go to the others. Up to
    /// three servers hold a copy of the purge log. If every copy is evicted or lost, or they disagree,
    /// each node drops all that it holds. Nodes poll: every 100 ms for purges, and every 4 to 50 ms for
    /// each key that another node is loading.
    ///
    /// `build` rejects a malformed address, but not a server that is down. There is no TLS and no login.
    #[cfg(feature = "memcached")]
    pub fn memcached(mut self, servers: impl IntoIterator<Item: Into<String>>) -> Self {
        self.backend.memcached = Some(servers.into_iter().map(Into::into).collect());
        self
    }

    /// How long a Memcached server may take to answer. After a failure it is skipped, and probed every
    /// second. The default is 150 ms.
    ///
    /// With several servers, a call that is late at one goes to the next, and gives up after twice this.
    #[cfg(feature = "memcached")]
    pub fn memcached_deadline(mut self, deadline: Duration) -> Self {
        self.backend.memcached_deadline = deadline;
        self
    }

    /// How long other nodes wait for a node that died while loading. A live one renews its lease three
    /// times in this span. The default is 3 s.
    ///
    /// It must be at least 100 ms. A node that loses its lease answers its own waiters and stores
    /// nothing. If the lease was evicted and nobody has loaded since, the node takes it again and logs
    /// a warning.
    #[cfg(any(feature = "redis", feature = "memcached"))]
    pub fn lease(mut self, term: Duration) -> Self {
        self.backend.lease = term;
        self
    }

    /// Separates this service's entries and purges from those of others on the same server. The default
    /// is `cache-layer`.
    ///
    /// It has up to 128 letters, digits and characters of `-_.+/@`, as does a [version](Self::version).
    #[cfg(any(feature = "redis", feature = "memcached"))]
    pub fn namespace(mut self, namespace: impl Into<String>) -> Self {
        self.backend.namespace = namespace.into();
        self
    }

    /// Keeps entries and purges in a file of at most `max_bytes`, so that a restart begins warm. Each
    /// process needs its own. `max_bytes` must be at least 1 MiB. Entries of 1 KiB or more fill
    /// over half of it. One that outlasts the entries that were written beside it can take three times its
    /// size.
    ///
    /// A file that is damaged, locked or not ours, or a full disk, gives one warning and a cache in
    /// memory. A file that is not ours is never written to.
    ///
    /// - With Redis or Memcached, the file holds this node's copies of the fleet's entries, and the
    ///   fleet's purge log judges them. Without, two processes do not hear each other's purges.
    /// - At start the file's checksums are verified in the background. Misses wait for that for up to
    ///   3 s, or in a fleet for one deadline.
    /// - The same is done when the file takes its last step to `max_bytes`. Misses then skip it, and
    ///   purges wait for up to 3 s.
    /// - Up to 32 MiB of new entries wait to be written. A crash loses them, and past that size they stay
    ///   in memory only, as does an entry too large for the file.
    /// - A clock that is set back by less than the downtime makes entries look that much younger.
    /// - redb may panic on a file that is damaged while open. That is caught, unless `panic = "abort"`.
    #[cfg(feature = "disk")]
    pub fn disk(mut self, path: impl Into<PathBuf>, max_bytes: u64) -> Self {
        self.backend.disk = Some((path.into(), max_bytes));
        self
    }

    /// Compresses entries of more than `bytes` with LZ4, on their way to Redis, Memcached or the disk.
    /// Memory holds them as they are, so a hit costs the same.
    ///
    /// ```
    /// let builder = cache_layer::Cache::builder().compress_entries_over(4096);
    /// ```
    ///
    /// An entry that would shrink by less than an eighth is stored as it is. The limit of 16 MiB applies
    /// before compression.
    ///
    /// Every node that is built with the `lz4` feature reads such entries. Any other takes one as a miss,
    /// and replaces it. So in a running fleet, deploy the feature first and this setting afterwards.
    #[cfg(feature = "lz4")]
    pub fn compress_entries_over(mut self, bytes: usize) -> Self {
        self.backend.compress_over = Some(bytes);
        self
    }

    /// Lets every build with the same version share entries, so that a deploy begins warm. Change it
    /// whenever a response or a value changes its meaning.
    ///
    /// Without it a build shares entries only with itself, since another's code may give other results.
    /// A build is known by a hash of its executable, which the first cache reads once. So set a version
    /// where nodes run different executables, as on two architectures, or where the cache is in a library
    /// that an interpreter loads.
    ///
    /// Purges, mode switches and the list of popular URLs are always shared, so old and new nodes hear
    /// each other during a rollout. A [memoized](crate::memoize) function whose own source has changed
    /// is loaded again under any version. A layer or a `#[cached]` handler is sure to find another build's
    /// entries only if its policy has a [scope](crate::Policy::scope).
    pub fn version(mut self, version: impl Into<String>) -> Self {
        self.backend.version = Some(version.into());
        self.settings.is_versioned = true;
        self
    }

    /// The most loads at once in the whole fleet, shared out by demand and off the request's path.
    ///
    /// The node's own [limit](Self::origin_limit) still caps it. A node that loses Redis keeps its
    /// last share, and at least one permit.
    ///
    /// Give every node the same number. Each reports its demand every 200 ms; those that want little get
    /// it all, and the rest split what is left. A route with its own limit is not counted.
    ///
    /// | Event | The limit is exceeded by |
    /// | --- | --- |
    /// | A node joins or dies | Nothing. A dead node's share comes back after one [lease](Self::lease). |
    /// | Redis is away for all | One for each node that had no share |
    /// | Some nodes are cut off | Their last shares, which the others take over after one lease |
    /// | Redis loses its data | Up to the limit again, until every node has reported |
    #[cfg(feature = "redis")]
    pub fn fleet_origin_limit(mut self, loads: usize) -> Self {
        self.backend.budget = Some(loads);
        self
    }
}
