//! What each route's loads have depended on so far. It holds names from the schema, and no value.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use parking_lot::Mutex;

use super::analysis::Analysis;
use super::catalog::Table;
use super::key::Oid;
use super::reads::Read;
use super::reason::Reason;
use super::tags::{Rows, may_be_of};
use crate::core::Tag;
use crate::purge::FollowerState;

/// A route that reads more tables, or is widened in more ways, shows only the first of them.
const MOST_SHOWN: usize = 256;

#[derive(Default)]
pub(super) struct Ledger(pub(super) Mutex<BTreeMap<Arc<str>, Route>>);

#[derive(Default)]
pub(super) struct Route {
    pub(super) tables: BTreeMap<Oid, Usage>,
    pub(super) notes: BTreeSet<(Reason, String)>,
}

pub(super) struct Usage {
    pub(super) table: Arc<Table>,
    pub(super) keys: BTreeSet<String>,
    /// `None` for all of them.
    pub(super) columns: Option<BTreeSet<String>>,
    pub(super) widened: BTreeSet<Reason>,
    pub(super) reloads: u64,
    pub(super) probes: u64,
    /// Those that the full replica identity would have spared.
    pub(super) identity_probes: u64,
    pub(super) untagged: u64,
}

impl Ledger {
    /// One for all the pools of a follower.
    pub(super) fn of(follower: &FollowerState) -> Arc<Self> {
        let kept = follower.extension.get_or_init(|| Arc::new(Self::default()));
        kept.clone().downcast().unwrap_or_default()
    }

    /// Returns whether that is news.
    pub(super) fn note(&self, route: &Arc<str>, reason: Reason, name: &str) -> bool {
        self.0.lock().entry(route.clone()).or_default().notes.insert((reason, name.into()))
    }

    pub(super) fn record(&self, route: &Arc<str>, analysis: &Analysis, reads: &[Read]) {
        let mut routes = self.0.lock();
        let route = routes.entry(route.clone()).or_default();
        if route.notes.len() < MOST_SHOWN {
            add(&mut route.notes, &analysis.widened);
        }
        for (step, read) in analysis.steps.iter().zip(reads) {
            let Some(usage) = route.usage(&step.table) else { continue };
            match (&mut usage.columns, &step.columns) {
                (Some(known), Some(columns)) => add(known, columns),
                (known, _) => *known = None,
            }
            let key = step.key.as_ref().ok();
            match read.rows {
                Ok(_) => add(&mut usage.keys, key.map(|key| &key.column.name)),
                Err(reason) => add(&mut usage.widened, [&reason]),
            }
            if read.found.is_some() && !step.probed.is_empty() {
                usage.probes += 1;
                usage.identity_probes +=
                    u64::from(key.is_some_and(|key| key.identity > 0) && !step.feeds_others);
            }
        }
    }

    /// Counts a load that replaces an entry with these tags, which a purge of `cause` had ended.
    pub(super) fn count_reload(&self, route: &str, cause: Tag, tags: &[Tag]) {
        let mut routes = self.0.lock();
        let mut tables = routes.get_mut(route).into_iter().flat_map(|route| &mut route.tables);
        let is_cause = |oid| may_be_of(cause, oid) && tags.contains(&Rows::of(oid).whole());
        if let Some((_, usage)) = tables.find(|(oid, _)| is_cause(**oid)) {
            usage.reloads += 1;
        }
    }

    /// Returns whether this is the route's first entry that lacks a tag of the table.
    pub(super) fn record_audit(
        &self,
        route: &Arc<str>,
        table: &Arc<Table>,
        is_tagged: bool,
    ) -> bool {
        let mut routes = self.0.lock();
        routes.entry(route.clone()).or_default().usage(table).is_some_and(|usage| {
            usage.untagged += u64::from(!is_tagged);
            !is_tagged && usage.untagged == 1
        })
    }
}

impl Route {
    fn usage(&mut self, table: &Arc<Table>) -> Option<&mut Usage> {
        (self.tables.len() < MOST_SHOWN || self.tables.contains_key(&table.oid)).then_some(())?;
        let usage = self.tables.entry(table.oid).or_insert_with(|| Usage::new(table));
        if usage.table.version != table.version {
            *usage = Usage::new(table);
        }
        Some(usage)
    }
}

impl Usage {
    fn new(table: &Arc<Table>) -> Self {
        Self {
            table: table.clone(),
            keys: BTreeSet::new(),
            columns: Some(BTreeSet::new()),
            widened: BTreeSet::new(),
            reloads: 0,
            probes: 0,
            identity_probes: 0,
            untagged: 0,
        }
    }
}

/// Clones only what is new, since nearly nothing is.
fn add<'a, T: Ord + Clone + 'a>(set: &mut BTreeSet<T>, items: impl IntoIterator<Item = &'a T>) {
    for item in items {
        if !set.contains(item) {
            set.insert(item.clone());
        }
    }
}
