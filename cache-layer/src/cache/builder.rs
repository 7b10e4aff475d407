//! The settings of a cache, and their checks.

mod backend;
mod build_id;
mod modes;
#[cfg(feature = "redis")]
mod redis_login;
pub(super) mod responses;
#[cfg(feature = "zookeeper")]
mod zookeeper;

use std::fmt;
use std::hash::{BuildHasher, Hash, RandomState};
use std::sync::Arc;
use std::time::Duration;

use http::HeaderName;

use self::backend::BackendSettings;
use self::responses::Responses;
use super::error::{BuildError, require};
use crate::Cache;
use crate::core::{duration, millis};
use crate::engine::{Engine, Settings};
use crate::guard::TaskLocals;
use crate::guard::{BreakerConfig, LimitConfig, Queue};
use crate::modes::ModeSettings;
use crate::policy::settings::{Value, value_fault};
use crate::policy::{Credentials, ExtensionType};

const MAX_BODY: usize = 4 << 20;
const CEILING: usize = 1024;
const LEAST_MEMORY: usize = 4 << 10;

/// Adds a feature to a cache that has just been built.
type Attach = Arc<dyn Fn(&Cache) + Send + Sync>;

/// The settings of a [`Cache`]. Each has a default that protects the origin.
#[derive(Clone)]
#[must_use]
pub struct CacheBuilder {
    settings: Settings,
    max_body: Option<usize>,
    origin_limit: Option<usize>,
    ceiling: Option<usize>,
    credentials: Credentials,
    pub(crate) responses: Responses,
    backend: BackendSettings,
    pub(crate) modes: ModeSettings,
    pub(crate) attach_cdn: Option<Attach>,
    #[cfg(feature = "metrics")]
    pub(crate) metrics_name: String,
}

impl Default for CacheBuilder {
    fn default() -> Self {
        let settings = Settings {
            memory: 128 << 20,
            max_body: MAX_BODY,
            beta: 1.0,
            jitter: 0.1,
            backoff: 1000,
            replica_lag: 0,
            load_timeout: Some(Duration::from_secs(10)),
            limit: LimitConfig { most: CEILING, adaptive: None },
            queue: Queue {
                length: 1024,
                wait: Duration::from_secs(5),
                grace: Duration::from_secs(5),
            },
            has_breaker: true,
            breaker: BreakerConfig { window: 20, cooldown: 5000, source: 0 },
            task_locals: TaskLocals::default(),
            outcome_extension: false,
            is_versioned: false,
            seed: 0,
        };
        Self {
            settings,
            max_body: None,
            origin_limit: None,
            ceiling: None,
            credentials: Credentials::default(),
            responses: Responses::default(),
            backend: BackendSettings::default(),
            modes: ModeSettings::default(),
            attach_cdn: None,
            #[cfg(feature = "metrics")]
            metrics_name: String::new(),
        }
    }
}

/// # Memory and lifetimes
impl CacheBuilder {
    /// The budget in bytes for entries, with their keys and bookkeeping. The default is 128 MiB.
    ///
    /// A body over 64 KiB also counts while it is loaded and until its last reader is done, even if it
    /// has been evicted. Such bodies may take a quarter more than this, or twice `max_body` more if
    /// that is greater. Past that, further ones flow through at their client's pace and are not stored.
    ///
    /// A body that the handler built whole, such as a `String`, counts but is never refused. The server's
    /// own buffers come on top, and only a write timeout in the server can end a slow reader.
    ///
    /// A value counts as twice its MessagePack encoding. When room is needed, the entries that go are
    /// those asked for least and quickest to load again. A new one must be asked for again, or be unusually
    /// slow to load, before it can displace a popular one, so a scan does not empty the cache. An entry that
    /// can no longer be served is freed within two minutes, or after an hour if a 304 could renew it.
    pub fn memory(mut self, bytes: usize) -> Self {
        self.settings.memory = bytes;
        self
    }

    /// The largest body that is stored; a larger one flows through to its client. The default is
    /// 4 MiB, or a quarter of the memory if that is less.
    pub fn max_body(mut self, bytes: usize) -> Self {
        self.max_body = Some(bytes);
        self
    }

    /// How eager early refresh is: XFetch's β. The default is 1, and more refreshes sooner.
    ///
    /// It never happens in the first half of a lifetime.
    pub fn early_refresh_beta(mut self, beta: f64) -> Self {
        self.settings.beta = beta;
        self
    }

    /// The largest share of a TTL that jitter takes off. The default is 0.1.
    pub fn jitter_share(mut self, share: f64) -> Self {
        self.settings.jitter = share;
        self
    }

    /// How long a stale entry is served after a failed load before the origin is tried again. The
    /// default is 1 s.
    pub fn backoff(mut self, wait: Duration) -> Self {
        self.settings.backoff = millis(wait);
        self
    }

    /// How far a read replica may be behind. An entry whose load began within this time of a purge of
    /// its tags may hold the old row, so it lives only until this time has passed. The default is zero.
    ///
    /// After a hard purge, its stale windows end then too. After a soft one, it becomes stale then.
    pub fn replica_lag(mut self, lag: Duration) -> Self {
        self.settings.replica_lag = millis(lag);
        self
    }
}

/// # Guarding the origin
impl CacheBuilder {
    /// How long a load may take before its callers get 504. The default is 10 s; `None` waits for ever.
    ///
    /// Dropping a future does not stop its query. So a load that times out runs on, and counts against
    /// the origin limit, until it ends or has taken five times as long again; its result is discarded.
    /// So does a bypassed read whose client has left. Give the database a statement timeout of about
    /// this length, so that such work really ends.
    ///
    /// A bypassed read whose client still waits is never cut off, but gives its permit back.
    pub fn load_timeout(mut self, timeout: impl Into<Option<Duration>>) -> Self {
        self.settings.load_timeout = timeout.into();
        self
    }

    /// Fixes the most loads and bypassed reads at once. `None` lifts the limit.
    ///
    /// By default the limit adapts. It starts at 32, and while calls have to wait it rises if that
    /// brings more throughput and falls if it brings only latency. Fix it where the origin's capacity
    /// is known, below the size of the connection pool, since writes do not pass through it.
    ///
    /// The next permit goes to the route that holds the fewest, and up to a quarter are kept free for
    /// such routes. Within a route, keys that have been served before go first, and misses before
    /// bypassed reads. Background refreshes come last, and take at most half.
    ///
    /// An upgrade or a `GET` with a body counts until its response head. An adaptive limit falls back to
    /// twice the peak demand, and at least 32, after 30 to 60 s of low demand.
    pub fn origin_limit(mut self, loads: impl Into<Option<usize>>) -> Self {
        self.origin_limit = Some(loads.into().unwrap_or(usize::MAX));
        self
    }

    /// The most that the origin limit may be. The default is 1,024 for a limit that adapts.
    ///
    /// While a route's calls hang, an adaptive limit lets others run beside them: as many again, or 32.
    /// The ceiling is never passed.
    pub fn origin_limit_ceiling(mut self, loads: usize) -> Self {
        self.ceiling = Some(loads);
        self
    }

    /// How many loads may wait for the origin limit, and for how long, before they get 503 with
    /// `Retry-After`. The default is 1,024 for 5 s. A length of zero sheds at once.
    ///
    /// Unless this is set, calls that take seconds wait up to 5 s more while the limit is still rising,
    /// since it rises only as calls end.
    ///
    /// A load whose callers have all left leaves the queue. While the queue is losing calls, it serves
    /// the newest first, since the oldest is the likeliest to be given up.
    pub fn origin_queue(mut self, length: usize, wait: Duration) -> Self {
        self.settings.queue = Queue { length, wait, grace: Duration::ZERO };
        self
    }

    /// Whether each route has a circuit breaker, unless its [policy](crate::Policy::breaker) says
    /// otherwise. On by default.
    ///
    /// It counts loads and bypassed reads, but not calls that the guard refused. On a route with few
    /// misses it may refresh a popular entry as a probe, and that hit is reported as stale.
    pub fn breaker(mut self, on: bool) -> Self {
        self.settings.has_breaker = on;
        self
    }

    /// How many calls of a route must fail in a row before its breaker opens. The default is 20.
    ///
    /// The route must also have had no success for as long as this many usually take, up to 30 s, so
    /// bad URLs or a broken shard do not open it while other keys work. An open breaker refuses only the
    /// kinds of call that have been failing: keys and clients that failed last time, then keys never seen, and keys
    /// that have worked only once this many of those have failed too. Any success closes it.
    /// Clients are told apart by their credential headers, or else by `X-Forwarded-For`.
    pub fn breaker_window(mut self, loads: usize) -> Self {
        self.settings.breaker.window = loads;
        self
    }

    /// How long an open breaker waits before it lets one load through as a probe. The default is 5 s.
    ///
    /// Each kind of key has its own probe. While keys that have worked are not refused, keys never seen
    /// are probed five times as often, and six at a time.
    pub fn breaker_cooldown(mut self, wait: Duration) -> Self {
        self.settings.breaker.cooldown = millis(wait);
        self
    }
}

/// # Context
impl CacheBuilder {
    /// Gives loads the value that this task-local has in the request that starts them, and adds it to
    /// the key of every response and value. So one tenant never gets what was loaded for another.
    ///
    /// A load runs as a task of its own, so it sees the request's extensions and tracing span, but no
    /// other task-local. A refresh keeps the value, and so does a bypassed read or a write that goes on
    /// after its client has left. A purge, and so a [`set`](Cache::set), reaches the entries of every
    /// value of the task-local.
    ///
    /// ```
    /// # use cache_layer::Cache;
    /// tokio::task_local! {
    ///     static LOCALE: &'static str;
    /// }
    /// let cache = Cache::builder().propagate_task_local(&LOCALE).build()?;
    /// # Ok::<(), cache_layer::BuildError>(())
    /// ```
    pub fn propagate_task_local<T: Clone + Hash + Send + Sync + 'static>(
        mut self,
        key: &'static tokio::task::LocalKey<T>,
    ) -> Self {
        self.settings.task_locals.add_keyed(key);
        self
    }

    /// The same for a task-local that makes no difference to any result, such as a request id. It stays
    /// out of the keys, so everyone gets what was loaded with the first caller's value.
    pub fn propagate_task_local_unkeyed<T: Clone + Send + Sync + 'static>(
        mut self,
        key: &'static tokio::task::LocalKey<T>,
    ) -> Self {
        self.settings.task_locals.add(key);
        self
    }
}

/// # Credentials
impl CacheBuilder {
    /// Treats a request header as a credential, as `Authorization`, `Cookie` and `X-Api-Key` are.
    pub fn credential_header(mut self, name: HeaderName) -> Self {
        self.credentials.headers.push(name);
        self
    }

    /// Declares that a request header names no user and changes no response, as with one that your own
    /// load balancer adds.
    ///
    /// Under a policy that is neither [`public`](crate::Policy::public) nor
    /// [`per_user`](crate::Policy::per_user), a request with a header that the cache does not know is
    /// not cached. It knows those that browsers, proxies, CDNs and tracers ordinarily add.
    pub fn harmless_header(mut self, name: HeaderName) -> Self {
        self.credentials.harmless.push(name);
        self
    }

    /// Treats a request extension as a credential, such as the user that an auth layer inserts.
    pub fn credential_extension<T: Clone + Send + Sync + 'static>(mut self) -> Self {
        self.credentials.extensions.push(ExtensionType::of::<T>());
        self
    }
}

impl CacheBuilder {
    /// The cache without the features that [`build`](Self::build) adds.
    pub(crate) fn open(&self) -> Result<Cache, BuildError> {
        let settings = self.checked_settings(RandomState::new().hash_one(std::process::id()))?;
        let backend = self.backend.open(&settings)?;
        let (credentials, responses) = (self.credentials.clone(), self.responses.clone());
        Ok(Cache::from_parts(Engine::new(settings, backend), self.modes, credentials, responses))
    }

    pub(crate) fn checked_settings(&self, seed: u64) -> Result<Settings, BuildError> {
        let settings = Settings {
            max_body: self.max_body.unwrap_or(MAX_BODY.min(self.settings.memory / 4)),
            limit: match self.origin_limit {
                Some(limit) => {
                    LimitConfig { most: limit.min(self.ceiling.unwrap_or(limit)), adaptive: None }
                }
                None => LimitConfig {
                    most: self.ceiling.unwrap_or(CEILING),
                    adaptive: Some(
                        self.settings.load_timeout.map_or(f64::INFINITY, |it| it.as_secs_f64()),
                    ),
                },
            },
            seed,
            ..self.settings.clone()
        };
        let Settings { memory, max_body, beta, jitter, queue, .. } = settings;
        require(memory >= LEAST_MEMORY, "memory", "is in bytes, and must be at least 4 KiB")?;
        require(max_body > 0, "max_body", "must be above zero")?;
        require(max_body <= memory, "max_body", "must not be above `memory`")?;
        require(
            beta > 0.0 && beta.is_finite(),
            "early_refresh_beta",
            "must be a finite number above zero",
        )?;
        require((0.0..1.0).contains(&jitter), "jitter_share", "must be at least 0 and below 1")?;
        require(
            settings.load_timeout != Some(Duration::ZERO),
            "load_timeout",
            "must be above zero, or `None`",
        )?;
        require(self.origin_limit != Some(0), "origin_limit", "must be above zero, or `None`")?;
        require(self.ceiling != Some(0), "origin_limit_ceiling", "must be above zero")?;
        require(
            queue.length == 0 || !queue.wait.is_zero(),
            "origin_queue",
            "needs a wait above zero",
        )?;
        let BreakerConfig { window, cooldown, .. } = settings.breaker;
        as_in_a_policy("breaker_window", Value::Number(window as f64))?;
        as_in_a_policy("breaker_cooldown", Value::Text("", Some(duration(cooldown))))?;
        as_in_a_policy("verify", Value::Number(self.modes.share))?;
        require(self.modes.rate > 0, "verify_rate", "must be above zero")?;
        Ok(settings)
    }
}

fn as_in_a_policy(name: &'static str, value: Value<&str>) -> Result<(), BuildError> {
    let after_the_name = |fault: &'static str| fault.split_once(' ').map_or(fault, |it| it.1);
    value_fault((name, value)).map_or(Ok(()), |it| Err(BuildError::new(name, after_the_name(it))))
}

impl fmt::Debug for CacheBuilder {
    // The backend is left out, since a URL may hold a password.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CacheBuilder")
            .field("memory", &self.settings.memory)
            .field("origin_limit", &self.origin_limit)
            .finish_non_exhaustive()
    }
}
