//! Checking tags that were written by hand against the tables that their loads read.

use std::sync::Arc;

use super::analysis::Analysis;
use super::key::Oid;
use super::ledger::Ledger;
use crate::core::{Audit, Tag};
use crate::postgres::{Client, FollowError, Following};

/// Each followed table, with a tag that an entry carries if that table's changes can purge it.
pub(super) struct Mapping(Vec<(Oid, Tag)>);

impl Mapping {
    pub(super) async fn read(following: &Following) -> Result<Self, FollowError> {
        let (mut client, mut families) = (Client::new(&following.primary), Vec::new());
        for (table, family) in &following.families {
            let row = client.row("SELECT to_regclass($1)::oid AS oid", &[table]).await?;
            families.push((row.parse("oid")?, *family));
        }
        Ok(Self(families))
    }

    /// A check for each table that a statement reads, to be made once the entry's tags are known.
    pub(super) fn audit(
        &self,
        analysis: &Analysis,
        route: &Arc<str>,
        ledger: &Arc<Ledger>,
    ) -> Vec<Audit> {
        let audits = analysis.tables.iter().filter(|table| !table.is_view).map(|table| {
            let own = self.0.iter().filter(|(oid, _)| table.read_through.contains(oid));
            let families = Vec::from_iter(own.map(|&(_, family)| family));
            let (table, route, ledger) = (table.clone(), route.clone(), ledger.clone());
            Arc::new(move |tags: &[Tag]| {
                let is_tagged = families.iter().any(|family| tags.contains(family));
                if ledger.record_audit(&route, &table, is_tagged) {
                    tracing::warn!(
                        "a load of {route} read `{}`, and no tag of that table is on its entry: \
                         map one with `table`, or use `track_queries`",
                        table.label
                    );
                }
            }) as Audit
        });
        audits.collect()
    }
}
