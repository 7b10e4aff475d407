//! What tracking has learnt, for people to read.

use std::cmp::Reverse;

use serde::Serialize;

use super::catalog::Identity;
use super::ledger::{Ledger, Usage};
use crate::Cache;

/// What the loads of one route have depended on. From [`Cache::tracked`].
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct TrackedRoute {
    /// Its name, as in [`Stats`](crate::Stats).
    pub route: String,
    /// The tables that it read. The one whose writes purge it most comes first.
    pub tables: Vec<TrackedTable>,
    /// Sentences that say why a load depended on more than these tables, or was not stored.
    pub notes: Vec<String>,
}

/// How a route depends on one table.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct TrackedTable {
    /// Its name, with its schema if it needs one.
    pub table: String,
    /// The columns whose values named the rows that were read.
    pub keys: Vec<String>,
    /// The columns that were read. Only a full replica identity lets writes to the others pass.
    pub columns: Vec<String>,
    /// Sentences that say why a statement depended on all of its rows.
    pub widened: Vec<String>,
    /// How many loads replaced an entry that a write to this table had purged.
    pub reloads: u64,
    /// How many extra queries looked up its rows.
    pub probes: u64,
    /// How many of its reads were stored with no tag of this table. That is counted only for a
    /// follower that does not [track queries](crate::FollowerBuilder::track_queries).
    pub untagged: u64,
    /// What `REPLICA IDENTITY FULL` would gain, if it would gain anything and is safe.
    pub advice: Option<String>,
}

impl Cache {
    /// What each route has read through a [tracked pool](crate::Follower::pool) on this node, and why
    /// any dependency was widened. It names tables and columns, and never a value.
    pub fn tracked(&self) -> Vec<TrackedRoute> {
        let mut report = Vec::new();
        for follower in self.engine().purge_log.followers() {
            report.extend(Ledger::of(&follower).0.lock().iter().map(|(name, route)| {
                let mut tables = Vec::from_iter(route.tables.values().map(TrackedTable::new));
                tables.sort_by_key(|table| Reverse(table.reloads));
                let notes = route.notes.iter().map(|(reason, name)| reason.explain(name));
                TrackedRoute { route: name.to_string(), tables, notes: notes.collect() }
            }));
        }
        report
    }
}

impl TrackedTable {
    fn new(usage: &Usage) -> Self {
        let Usage { table, reloads, identity_probes, .. } = usage;
        let names = table.columns.iter().map(|column| column.name.clone());
        let is_read = |name: &String| usage.columns.as_ref().is_none_or(|it| it.contains(name));
        let columns = Vec::from_iter(names.filter(is_read));
        let (all, unread) = (table.columns.len(), table.columns.len() - columns.len());
        let would_pay = *identity_probes > 0 || *reloads > 0 && unread > 0;
        let may_advise = table.may_be_full && !matches!(table.identity, Identity::Full);
        Self {
            table: table.label.clone(),
            keys: usage.keys.iter().cloned().collect(),
            columns,
            widened: usage.widened.iter().map(|reason| reason.explain(&table.label)).collect(),
            reloads: *reloads,
            probes: usage.probes,
            untagged: usage.untagged,
            advice: (would_pay && may_advise).then(|| {
                format!(
                    "REPLICA IDENTITY FULL would have spared {identity_probes} probes, and those of \
                     its {reloads} reloads that came from the {unread} of {all} columns that this \
                     route does not read. It logs the old row with each update."
                )
            }),
        }
    }
}
