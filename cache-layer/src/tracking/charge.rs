//! Giving a load what one of its statements depends on, and noting that for the report.

use std::sync::Arc;

use super::analysis::Analysis;
use super::reads::Read;
use super::reason::Reason;
use super::tags::{ANY_WRITE, BOUNDED, Rows, lagging};
use super::tracker::Tracker;
use crate::core::millis;
use crate::guard::RunningLoad;
use crate::postgres::Purges;

pub(super) struct Charges<'a> {
    tracker: &'a Tracker,
    load: &'a RunningLoad,
    route: Option<Arc<str>>,
    /// The statement is known to be this load's.
    is_own: bool,
}

impl<'a> Charges<'a> {
    pub(super) fn new(tracker: &'a Tracker, load: &'a RunningLoad, is_own: bool) -> Self {
        Self { tracker, load, route: load.dependencies().route.clone(), is_own }
    }

    pub(super) fn decline(&self, reason: Reason) {
        if self.tracker.mapping.is_none() {
            let mut dependencies = self.load.dependencies();
            dependencies.declined = true;
            // For a client that writes, and then joins this load.
            dependencies.tag([ANY_WRITE, Purges::EVERYTHING]);
            drop(dependencies);
            self.note(if self.is_own { reason } else { Reason::NoOwner });
        }
    }

    pub(super) fn add(&self, analysis: &Analysis, reads: &[Read]) {
        let Tracker { ledger, mapping, schema, following, .. } = self.tracker;
        if self.is_own {
            self.name_tables(analysis);
        }
        if let Some(mapping) = mapping {
            if let Some(route) = self.route.as_ref().filter(|_| self.is_own) {
                self.load.dependencies().audits.extend(mapping.audit(analysis, route, ledger));
            }
            return;
        }
        let mut dependencies = self.load.dependencies();
        let (lags, is_trusted) = (dependencies.lags, schema.is_trusted());
        let tag = |&tag| if lags && tag == ANY_WRITE { lagging(tag) } else { tag };
        dependencies.tag(analysis.tags.iter().map(tag).chain((!is_trusted).then_some(BOUNDED)));
        if !is_trusted || analysis.tags.contains(&BOUNDED) {
            // That tag is not purged while the slot changes hands.
            dependencies.expire_at(following.engine.clock.now() + millis(following.max_staleness));
        }
        for (step, read) in analysis.steps.iter().zip(reads) {
            dependencies.tag(read.tags(step, lags));
        }
        let replaced = std::mem::take(&mut dependencies.replaces).upgrade();
        drop(dependencies);

        if !is_trusted {
            self.note(Reason::SchemaUnknown);
        }
        let Some(route) = &self.route else { return };
        if self.is_own {
            ledger.record(route, analysis, reads);
        } else {
            self.note(Reason::NoOwner);
        }
        if let Some(entry) = replaced.filter(|entry| entry.is_purged() || entry.is_due())
            && let Some(cause) = following.engine.purge_log.last_purged(&entry.tags)
        {
            ledger.count_reload(route, cause, &entry.tags);
        }
    }

    /// For a load that looks into a mismatch.
    fn name_tables(&self, analysis: &Analysis) {
        let mut dependencies = self.load.dependencies();
        let Some(named) = &mut dependencies.tables else { return };
        for table in analysis.tables.iter().filter(|table| !table.is_view) {
            if named.iter().all(|(name, _)| **name != table.label) {
                let (rows, log) = (Rows::of(table.oid), &self.tracker.following.engine.purge_log);
                // Where tags are mapped by hand, only the node that reads the slot knows.
                let read = self.tracker.following.state.changed.lock().get(&table.oid).copied();
                let changed = log.purged_at(&[rows.any_change(), rows.whole()]).max(read);
                named.push((table.label.as_str().into(), changed));
            }
        }
    }

    fn note(&self, reason: Reason) {
        self.route.as_ref().inspect(|route| self.tracker.ledger.note(route, reason));
    }
}
