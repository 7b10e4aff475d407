//! A source of purges other than the tags that the application has mapped.

use std::any::Any;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;

use super::error::Result;
use super::purges::Purges;
use super::wire::Address;
use super::wire::pgoutput::{Cell, Column, Oid};
use crate::core::Tag;
use crate::engine::Engine;
use crate::purge::FollowerState;

/// It is shown every change in the stream, whichever table it is of.
pub(crate) trait Source: Any + Send + Sync {
    fn change(&self, relation: Oid, change: &Change<'_>, purges: &mut Purges);

    fn truncate(&self, relation: Oid, purges: &mut Purges);

    /// Has the last word on changes that have become visible, just before they are purged.
    fn confirm<'a>(&'a self, purges: &'a mut Purges) -> BoxFuture<'a, Result<()>>;

    /// Purges for the changes that the stream does not carry, such as those to the schema.
    fn refresh(&self) -> BoxFuture<'_, Result<()>>;

    /// Looks for such changes for as long as the follower runs.
    fn watch(&self) -> BoxFuture<'_, Infallible>;

    /// Differs once such a change has been made.
    fn version(&self) -> u64;
}

pub(crate) type StartSource = fn(Following) -> BoxFuture<'static, Result<Arc<dyn Source>>>;

/// What a source is told of its follower.
#[derive(Clone)]
pub(crate) struct Following {
    pub(crate) engine: Arc<Engine>,
    pub(crate) state: Arc<FollowerState>,
    pub(crate) primary: Address,
    pub(crate) has_replicas: bool,
    pub(crate) publication: String,
    pub(crate) max_staleness: Duration,
    pub(crate) tick: Duration,
    /// Whether the follower has a source at all.
    pub(crate) tracks: bool,
    /// The functions that are said to read no table.
    pub(crate) pure: Vec<String>,
    /// Each mapped table as it was written, with the tag of a family that it purges.
    pub(crate) families: Vec<(String, Tag)>,
}

/// One row. An insert has no `old`, and a delete no `new`.
pub(crate) struct Change<'a> {
    pub(crate) columns: &'a [Column],
    pub(crate) old: Option<&'a [Cell<'a>]>,
    pub(crate) new: Option<&'a [Cell<'a>]>,
}
