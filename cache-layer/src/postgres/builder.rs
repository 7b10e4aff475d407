//! Saying which rows feed which tags, and starting the follower.

use std::collections::BTreeSet;
use std::fmt;
use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::Instant;

use super::config::Config;
use super::context::Context;
use super::error::FollowError;
use super::feed::{Feed, Target};
use super::follower::Follower;
use super::progress::{Watcher, keep_bound};
use super::reader::Reader;
use super::setup;
use super::source::{Source, StartSource};
use super::wire::{Address, PasswordProvider};
use crate::core::{FOREVER, PurgeKind, Tag, duration};
use crate::{Cache, KnownIds};

const DEFAULT_NAME: &str = "cache_layer";

/// PostgreSQL's 63, less the suffix of a temporary slot.
const LONGEST_SLOT: usize = 46;

/// How long `start` waits for the stream: long enough for a dead node's lease to end.
const START: Duration = Duration::from_secs(5);

/// By this much the bound is in force before `start` gives up.
const MARGIN: Duration = Duration::from_millis(100);

/// The tables to follow, and their tags. Made by [`Cache::follow_postgres`].
#[derive(Clone)]
#[must_use = "nothing is followed until `start` is awaited"]
pub struct FollowerBuilder {
    cache: Cache,
    url: String,
    replicas: Vec<String>,
    password: Option<PasswordProvider>,
    publication: String,
    slot: String,
    max_staleness: Duration,
    feeds: Vec<(String, String, Target)>,
    pub(crate) source: Option<StartSource>,
    pub(crate) pure: Vec<String>,
}

/// # Following PostgreSQL
impl Cache {
    /// Purges tags as their rows change in PostgreSQL (13 or later), whoever changes them.
    ///
    /// ```
    /// # async fn example(cache: cache_layer::Cache) -> Result<(), cache_layer::FollowError> {
    /// let follower = cache
    ///     .follow_postgres("postgres://shop:secret@db/shop?sslmode=verify-full")
    ///     .table("products", ["product:{id}", "category:{category}"])
    ///     .table_soft("order_lines", ["best-sellers"])
    ///     .start()
    ///     .await?;
    ///
    /// let own_writes = follower.layer(); // goes around the whole router
    /// # Ok(()) }
    /// ```
    ///
    /// It reads the database's log by logical replication. In a fleet one node reads for all. Its slot
    /// outlives it only if the server has `max_slot_wal_keep_size`, so that no slot can fill the disk.
    ///
    /// The URL must lead to the primary, and not through a pooler. Of several hosts, the one that is the
    /// primary is used. Each of libpq's options is honoured or refused, and what the URL leaves out comes
    /// from `PGPASSWORD` and the like.
    pub fn follow_postgres(&self, url: impl Into<String>) -> FollowerBuilder {
        FollowerBuilder {
            cache: self.clone(),
            url: url.into(),
            replicas: Vec::new(),
            password: None,
            publication: DEFAULT_NAME.into(),
            slot: DEFAULT_NAME.into(),
            max_staleness: Duration::from_secs(10),
            feeds: Vec::new(),
            source: None,
            pure: Vec::new(),
        }
    }
}

impl FollowerBuilder {
    /// Purges these tags when a row of `table` is inserted, updated or deleted. `{column}` stands for
    /// that column's value, in both the old row and the new.
    ///
    /// `table` is written as in SQL, with its schema or quotes if it needs them, and covers its
    /// partitions. A value reads as PostgreSQL prints it, except that a boolean is `true` or `false`,
    /// `char(n)` loses its padding, and `NULL` is empty.
    ///
    /// Every tag that fits a template is purged after a `TRUNCATE`, a change to the table's
    /// definition, or changes that name over 20,000 of them at once. The same goes for each update or
    /// delete if a tag's column is outside the replica identity, which is the primary key by default.
    /// It goes for every change if the column is generated, or its equal values can be spelt differently.
    /// Only integers, `uuid`, `date`, booleans, enums, `numeric` with no fraction, text under a
    /// deterministic collation, and domains over these have one spelling. `start` logs each such tag.
    pub fn table(self, table: &str, tags: impl IntoIterator<Item: Into<String>>) -> Self {
        self.feed(table, tags, Target::Tags(PurgeKind::Hard))
    }

    /// The same with [soft](crate::Invalidate::soft) purges, for what is costly to load and changes
    /// often. Its entries are served while they are refreshed, so [the bound](Self::max_staleness)
    /// says only when that refresh begins.
    pub fn table_soft(self, table: &str, tags: impl IntoIterator<Item: Into<String>>) -> Self {
        self.feed(table, tags, Target::Tags(PurgeKind::Soft))
    }

    /// [Adds](KnownIds::add) the id of each new row of `table` to `known`. `id` is a template, usually
    /// `{id}`. Whenever all of the table's tags are purged, the filter is filled again.
    pub fn known_ids(self, table: &str, known: &KnownIds, id: &str) -> Self {
        self.feed(table, [id], Target::KnownIds(known.filter().clone()))
    }

    fn feed(
        mut self,
        table: &str,
        tags: impl IntoIterator<Item: Into<String>>,
        to: Target,
    ) -> Self {
        self.feeds.extend(tags.into_iter().map(|tag| (table.into(), tag.into(), to.clone())));
        self
    }

    /// Adds the tables and settings under `[postgres]` in a [file of policies](crate::Policies).
    ///
    /// ```toml
    /// [postgres]
    /// max_staleness = "5s" # and `slot` and `publication`, all optional
    ///
    /// [postgres.tables]
    /// products = { tags = ["product:{id}"], soft = ["best-sellers"] }
    /// ```
    #[cfg(feature = "toml")]
    pub fn tables_from(mut self, policies: &crate::Policies) -> Self {
        let section = policies.postgres();
        self.slot = section.slot.clone().unwrap_or(self.slot);
        self.publication = section.publication.clone().unwrap_or(self.publication);
        self.max_staleness = section.max_staleness().unwrap_or(self.max_staleness);
        section.tables().fold(self, |builder, (table, tag, kind)| {
            builder.feed(table, [tag], Target::Tags(kind))
        })
    }

    /// A standby that loads read from. Each purge waits until every one has replayed its commit, so
    /// one that is slow or down puts the follower behind. Name each server, not a balancer in front.
    pub fn replica(mut self, url: impl Into<String>) -> Self {
        self.replicas.push(url.into());
        self
    }

    /// Takes the password from `provider`, for one that is rotated or a token that expires. It is called
    /// with the host's name for each new connection, and its answer replaces any password in a URL.
    ///
    /// ```
    /// # async fn fetch_token(host: &str) -> std::io::Result<String> { Ok(host.into()) }
    /// # let cache = cache_layer::Cache::builder().build().unwrap();
    /// let builder = cache
    ///     .follow_postgres("postgres://cache@db/shop?sslmode=verify-full")
    ///     .password_provider(|host| async move { fetch_token(&host).await });
    /// ```
    pub fn password_provider<F, Fut, E>(mut self, provider: F) -> Self
    where
        F: Fn(String) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<String, E>> + Send + 'static,
        E: fmt::Display,
    {
        let failed = |error: E| FollowError::new(error).context("the password provider failed");
        self.password = Some(Arc::new(move |host| {
            let answer = provider(host);
            Box::pin(async move { answer.await.map_err(failed) })
        }));
        self
    }

    /// How long after a commit an old entry may still be served when the follower is behind or away.
    /// The default is 10 s, and the least is 1 s.
    ///
    /// On a node that cannot tell that it is up to date, followed entries are fresh for this long at most.
    /// Nothing is purged, so one that has `stale_if_error` is still served when its load fails, until it
    /// is as old as its TTL and that window allow.
    pub fn max_staleness(mut self, bound: Duration) -> Self {
        self.max_staleness = bound;
        self
    }

    /// The publication that has the tables. The default is `cache_layer`.
    pub fn publication(mut self, name: impl Into<String>) -> Self {
        self.publication = name.into();
        self
    }

    /// The replication slot, which the follower makes. The default is `cache_layer`. Each fleet on a
    /// server needs its own.
    ///
    /// It has up to 46 lower-case letters, digits and underscores. A temporary slot's name begins with it.
    pub fn slot(mut self, name: impl Into<String>) -> Self {
        self.slot = name.into();
        self
    }

    /// Checks the database, and follows it from now on. Call it on every node with the same tables,
    /// before serving or warming up: entries that were stored without these tables are not used.
    ///
    /// It returns once the follower is up to date, or after 5 s with [the bound](Self::max_staleness) in force.
    ///
    /// # Errors
    ///
    /// If a setting is malformed, the database cannot be reached, or it is not set up for this. The
    /// error names the SQL to run. This alters no table and no publication itself.
    pub async fn start(self) -> Result<Follower, FollowError> {
        let (engine, slot) = (self.cache.engine().clone(), self.slot.clone());
        let config = self.config()?;
        let server = setup::check(&config, engine.shared_fleet().is_some()).await?;
        engine.start();
        engine.catch_up().await;

        let mut feeds = BTreeSet::from_iter(config.feeds.iter().map(Feed::describe));
        feeds.extend(
            config.tracks.then(|| format!("queries {:?}", BTreeSet::from_iter(&config.pure))),
        );
        let parts = [&config.publication, &slot].into_iter().chain(&feeds).map(String::as_bytes);
        let stamp = Tag::derive("followed", &Vec::from_iter(parts));
        let families = config.feeds.iter().filter_map(|feed| {
            let family = feed.family()?;
            self.cache.tag_use().expect(&feed.table, &feed.template, family.tag);
            Some(family)
        });
        let families = families.collect();
        let patience = START.min(config.max_staleness);
        let context = Arc::new(Context {
            bound_from: Instant::now() + patience - MARGIN,
            state: engine.purge_log.follow(slot, &server, stamp, families, engine.clock.now()),
            config,
            engine,
            modes: self.cache.modes().clone(),
            server,
            source: Default::default(),
            slot: watch::Sender::default(),
            announcement: Default::default(),
        });
        if let Some(start) = self.source {
            let _ = context.source.set(start(context.following()).await?);
        }
        self.cache.run_service(context.clone(), |context| async move {
            let source = context.source().map_or_else(|| Box::pin(pending()) as _, Source::watch);
            tokio::select! {
                biased;
                never = keep_bound(&context) => never,
                never = source => never,
                never = Watcher::run(&context) => never,
                never = Reader::run(&context) => never,
            }
        });
        context.state.wait(patience, |it| it.purged_until.is_some()).await;
        Ok(Follower(context))
    }

    fn config(&self) -> Result<Config, FollowError> {
        let require =
            |holds: bool, fault| if holds { Ok(()) } else { Err(FollowError::new(fault)) };
        let is_plain = |byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_');
        require(
            !self.feeds.is_empty() || self.source.is_some(),
            "no table has a tag: name one with `table`, or call `track_queries`",
        )?;
        require(
            (1..=LONGEST_SLOT).contains(&self.slot.len()) && self.slot.bytes().all(is_plain),
            "`slot` must have 1 to 46 lower-case letters, digits and underscores",
        )?;
        require(
            (1..=63).contains(&self.publication.len()) && !self.publication.contains('\0'),
            "`publication` must be a name of 1 to 63 bytes",
        )?;
        require(self.max_staleness.as_secs() >= 1, "`max_staleness` must be at least 1 s")?;
        let feed = |(table, tag, target): (_, String, _)| Feed::new(table, &tag, target);
        let address = |url: &String| Ok(Address::parse(url)?.with_password(self.password.as_ref()));
        let replicas: Vec<_> = self.replicas.iter().map(address).collect::<Result<_, _>>()?;
        require(
            replicas.iter().all(Address::is_one_server),
            "give each `replica` a URL of its own",
        )?;
        Ok(Config {
            primary: address(&self.url)?,
            replicas,
            publication: self.publication.clone(),
            slot: match self.cache.engine().shared_fleet() {
                Some(_) => self.slot.clone(),
                None => format!("{}_{:016x}", self.slot, self.cache.engine().next_id()),
            },
            max_staleness: self.max_staleness.min(duration(FOREVER)),
            tracks: self.source.is_some(),
            pure: self.pure.clone(),
            feeds: self.feeds.iter().cloned().map(feed).collect::<Result<_, _>>()?,
        })
    }
}

/// Without the URLs, which may hold passwords.
impl fmt::Debug for FollowerBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FollowerBuilder").field("slot", &self.slot).finish_non_exhaustive()
    }
}
