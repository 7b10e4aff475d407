//! Giving a load what one of its statements depends on, and noting that for the report.

use std::sync::Arc;

use super::analysis::Analysis;
use super::reads::Read;
use super::reason::Reason;
use super::tags::{ANY_WRITE, BOUNDED, Rows, lagging};
use super::tracker::Tracker;
use crate::core::{Dependencies, Tag, millis};
use crate::postgres::Purges;

pub(super) struct Charges<'a> {
    pub(super) tracker: &'a Tracker,
    pub(super) load: &'a mut Dependencies,
    /// The statement is known to be this load's, or its request's.
    pub(super) is_own: bool,
}

impl Charges<'_> {
    pub(super) fn decline(&mut self, reason: Reason) {
        if self.tracker.mapping.is_none() {
            self.load.declined = true;
            // For a client that writes, and then joins this load.
            self.load.tag([ANY_WRITE, Purges::EVERYTHING]);
            self.note(if self.is_own { reason } else { Reason::NoOwner }, "");
        }
    }

    /// For a result that may depend on `setting`, which the load's key does not cover.
    pub(super) fn keep_private(&mut self, setting: &str) {
        self.load.keep_private();
        if !self.is_own {
            self.note(Reason::NoOwner, "");
        } else if self.note(Reason::Session, setting) {
            tracing::warn!(
                route = self.load.route.as_deref(),
                "{}",
                Reason::Session.explain(setting)
            );
        }
    }

    /// Steps that the `written` tags would purge at once are left to the bound.
    pub(super) fn add(&mut self, analysis: &Analysis, reads: &[Read], written: &[Tag]) {
        let Tracker { ledger, mapping, schema, following, .. } = self.tracker;
        let route = self.load.route.clone();
        if self.is_own {
            self.name_tables(analysis);
        }
        if let Some(mapping) = mapping {
            if let Some(route) = route.as_ref().filter(|_| self.is_own) {
                self.load.audits.extend(mapping.audit(analysis, route, ledger));
            }
            return;
        }
        let (lags, mut is_bounded) = (self.load.lags, analysis.tags.contains(&BOUNDED));
        let tag = |&tag| if lags && tag == ANY_WRITE { lagging(tag) } else { tag };
        self.load.tag(analysis.tags.iter().map(tag));
        for (step, read) in analysis.steps.iter().zip(reads) {
            if Read::is_undone_by(step, written) {
                is_bounded = true;
                self.note(Reason::Rewritten, &step.table.label);
            } else {
                self.load.tag(read.tags(step, lags));
            }
        }
        if !schema.is_trusted() {
            is_bounded = true;
            self.note(Reason::SchemaUnknown, "");
        }
        if is_bounded {
            self.load.tag([BOUNDED]);
            // That tag is not purged while the slot changes hands.
            self.load.expire_at(following.engine.clock.now() + millis(following.max_staleness));
        }

        let Some(route) = &route else { return };
        if self.is_own {
            ledger.record(route, analysis, reads);
        } else {
            self.note(Reason::NoOwner, "");
        }
        let replaced = std::mem::take(&mut self.load.replaces).upgrade();
        if let Some(entry) = replaced.filter(|entry| entry.is_purged() || entry.is_due())
            && let Some(cause) = following.engine.purge_log.last_purged(&entry.tags)
        {
            ledger.count_reload(route, cause, &entry.tags);
        }
    }

    /// For a load that looks into a mismatch.
    fn name_tables(&mut self, analysis: &Analysis) {
        let Some(named) = &mut self.load.tables else { return };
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

    fn note(&self, reason: Reason, name: &str) -> bool {
        self.load.route.as_ref().is_some_and(|route| self.tracker.ledger.note(route, reason, name))
    }
}

/// A charge that is made later, to whichever load its request begins.
pub(super) fn deferred(
    tracker: &Arc<Tracker>,
    is_own: bool,
    charge: impl Fn(&mut Charges<'_>, &[Tag]) + Send + Sync + 'static,
) -> crate::guard::Read {
    let tracker = Arc::downgrade(tracker);
    Arc::new(move |load, written| {
        if let Some(tracker) = tracker.upgrade() {
            charge(&mut Charges { tracker: &tracker, load, is_own }, written);
        }
    })
}
