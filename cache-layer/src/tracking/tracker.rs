//! What a follower's pools share, and what the follower asks about each change.

use std::convert::Infallible;
use std::sync::Arc;

use futures_util::future::BoxFuture;

use super::analyses::Analyses;
use super::audit::Mapping;
use super::key::Oid;
use super::ledger::Ledger;
use super::schema::Schema;
use super::tags::{ANY_WRITE, Rows, lagging};
use super::writes;
use crate::core::Purge;
use crate::guard::Running;
use crate::postgres::{Change, FollowError, FollowerBuilder, Following, Purges, Source};

pub(super) struct Tracker {
    pub(super) following: Following,
    pub(super) schema: Schema,
    pub(super) analyses: Analyses,
    pub(super) ledger: Arc<Ledger>,
    /// Set if the application tags its entries itself, so that those tags are only checked.
    pub(super) mapping: Option<Mapping>,
}

/// # Tracking queries
impl FollowerBuilder {
    /// Learns from each load's SQL which rows and columns it depends on, so that no table needs a
    /// tag. The loads must read through [`Follower::pool`](crate::Follower::pool).
    ///
    /// ```
    /// # use {axum::Router, cache_layer::*, sqlx::PgPool, sqlx::postgres::PgPoolOptions};
    /// # async fn example(cache: Cache, url: &str, routes: Router<PgPool>, policy: Policy)
    /// # -> Result<(), Box<dyn std::error::Error>> {
    /// let follower = cache.follow_postgres(url).track_queries().start().await?;
    /// let pool = follower.pool(PgPoolOptions::new(), url.parse()?).await?;
    /// let app: Router =
    ///     routes.route_layer(cache.layer(policy)).layer(follower.layer()).with_state(pool);
    /// # Ok(()) }
    /// ```
    ///
    /// It covers the tables in the [publication](Self::publication), with any replica identity. Where
    /// it cannot be precise it purges more, and [`Cache::tracked`](crate::Cache::tracked) says why.
    /// Tags from [`table`](Self::table) and from policies work beside it.
    pub fn track_queries(mut self) -> Self {
        self.source =
            Some(|following| Box::pin(async { Ok(Tracker::start(following).await? as _) }));
        self
    }

    /// Vouches that the SQL functions of this name neither read nor write any table. The name is
    /// without quotes, and may have its schema in front.
    ///
    /// Otherwise a write to any table purges the loads that call one. `IMMUTABLE` is not enough,
    /// since PostgreSQL does not enforce it.
    pub fn pure_function(mut self, name: impl Into<String>) -> Self {
        self.pure.push(name.into());
        self
    }
}

impl Tracker {
    pub(super) async fn start(following: Following) -> Result<Arc<Self>, FollowError> {
        following.engine.limit.running.keep();
        let tracker = Arc::new(Self {
            schema: Schema::read(following.clone()).await?,
            analyses: Analyses::new(),
            ledger: Ledger::of(&following.state),
            mapping: if following.tracks { None } else { Some(Mapping::read(&following).await?) },
            following,
        });
        // Otherwise it is the follower's source, and the follower runs it.
        if tracker.mapping.is_some() {
            let running = tracker.clone();
            tracker
                .following
                .engine
                .spawn_background(async move { match running.watch().await {} });
        }
        Ok(tracker)
    }

    pub(super) fn running(&self) -> &Running {
        &self.following.engine.limit.running
    }

    /// `change` is `None` for one that is of every row.
    fn derive(&self, relation: Oid, change: Option<&Change<'_>>, derived: &mut Purges) {
        let any_write = [Purge::hard(ANY_WRITE), Purge::soft(lagging(ANY_WRITE))];
        derived.add(Purge::hard(Purges::EVERYTHING), any_write);
        let catalog = self.schema.catalog();
        let Some(table) = catalog.table(relation) else {
            derived.assumed.insert((relation, 0));
            return;
        };
        for table in table.read_through.iter().filter_map(|&oid| catalog.table(oid)) {
            derived.assumed.insert((table.oid, table.version));
            let whole = Purge::hard(Rows::of(table.oid).whole());
            if !derived.has_whole(whole) {
                match change.and_then(|change| writes::purges(table, change)) {
                    Some(purges) => derived.add(whole, purges),
                    None => derived.add_whole(whole),
                }
            }
        }
    }
}

impl Source for Tracker {
    fn change(&self, relation: Oid, change: &Change<'_>, derived: &mut Purges) {
        self.derive(relation, Some(change), derived);
    }

    fn truncate(&self, relation: Oid, derived: &mut Purges) {
        self.derive(relation, None, derived);
    }

    /// Tags that were derived by an outdated catalog may not be those that loads now take.
    fn confirm<'a>(&'a self, derived: &'a mut Purges) -> BoxFuture<'a, Result<(), FollowError>> {
        Box::pin(async move {
            if derived.may_be_altered {
                self.schema.refresh().await?;
            }
            let catalog = self.schema.catalog();
            for (oid, version) in std::mem::take(&mut derived.assumed) {
                let Some(table) = catalog.table(oid).filter(|it| it.version != version) else {
                    continue;
                };
                for &oid in &table.read_through {
                    derived.add_whole(Purge::hard(Rows::of(oid).whole()));
                }
            }
            Ok(())
        })
    }

    fn refresh(&self) -> BoxFuture<'_, Result<(), FollowError>> {
        Box::pin(self.schema.refresh())
    }

    fn watch(&self) -> BoxFuture<'_, Infallible> {
        Box::pin(async { tokio::join!(self.schema.keep_time(), self.schema.watch()).0 })
    }

    fn version(&self) -> u64 {
        self.schema.catalog().version
    }
}
