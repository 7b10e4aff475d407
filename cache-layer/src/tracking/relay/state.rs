//! What a connection's session is like, and whether a load's key covers that.
//!
//! A load may depend on a setting that it set itself, since that follows from its key as a parameter
//! does. It may also depend on one that is as usual, unless some requests change it. One that its
//! request set is covered only by a key that names the user, and one that was left behind by none.

use std::io;
use std::sync::Arc;

use xxhash_rust::xxh3::xxh3_64;

use super::server::Server;
use crate::core::Dependencies;
use crate::tracking::analysis::Analysis;
use crate::tracking::key::Kind;
use crate::tracking::reads::{Probe, array};
use crate::tracking::settings::{self, SEARCH_PATH, Settings};

/// The answer to `session.sql`.
pub(super) struct State {
    /// Sessions that have the same understand a statement alike.
    pub(super) meaning: u64,
    has_temporary_tables: bool,
    pub(super) has_written: bool,
    pub(super) keeps_snapshot: bool,
    /// How far a standby had replayed the log.
    pub(super) replayed: Option<u64>,
    /// It was asked in a transaction, and may end with that.
    pub(super) is_local: bool,
    /// By their places among the pool's settings.
    pub(super) values: Vec<u64>,
}

/// A setting that was set during the present lease.
pub(super) struct Set {
    pub(super) place: usize,
    /// Loads with a lower number were running then, and count as having set it.
    pub(super) by_loads_before: u64,
    pub(super) is_local: bool,
}

/// What a result may depend on that its key does not cover.
pub(super) struct Uncovered {
    pub(super) name: Arc<str>,
    /// Its place, if it is a setting that is not as usual.
    pub(super) unusual: Option<usize>,
}

impl State {
    pub(super) async fn ask(
        server: &mut Server<'_>,
        settings: &Settings,
    ) -> io::Result<Option<Self>> {
        let (sql, array) = (include_str!("../sql/session.sql").into(), array(&settings.names()));
        let probe = Probe { sql, array_type: Kind::Text.array_type(), array };
        let rows = server.probe(&probe).await?.unwrap_or_default();
        let Some([Some(meaning), temporary, Some(has_written), Some(keeps_snapshot), replayed, _]) =
            rows.first().map(Vec::as_slice)
        else {
            return Ok(None);
        };
        Ok(Some(Self {
            meaning: xxh3_64(meaning.as_bytes()),
            has_temporary_tables: temporary.as_deref() == Some("t"),
            has_written: has_written == "t",
            keeps_snapshot: keeps_snapshot == "t",
            replayed: replayed.as_ref().map(|position| position.parse().unwrap_or(0)),
            is_local: server.is_in_transaction(),
            values: rows
                .iter()
                .map(|row| settings::hash(row.last().and_then(Option::as_deref)))
                .collect(),
        }))
    }

    /// For the load of this number, which is tagged for the usual values that it relies on.
    pub(super) fn uncovered(
        &self,
        analysis: &Analysis,
        (settings, sets): (&Settings, &[Set]),
        (number, load): (u64, &mut Dependencies),
    ) -> Option<Uncovered> {
        let uses = &analysis.session;
        if self.has_temporary_tables && analysis.may_read_temporary() {
            return Some(Uncovered { name: "temporary tables".into(), unusual: None });
        }
        if (uses.any || !uses.named.is_empty()) && settings.is_full() {
            return Some(Uncovered { name: "many settings".into(), unusual: None });
        }
        let all = settings.all();
        all.iter().zip(&self.values).enumerate().find_map(|(place, (setting, &value))| {
            let shapes_result = match setting.is_built_in {
                true => {
                    uses.built_in || &*setting.name == SEARCH_PATH && analysis.names_a_relation()
                }
                false => uses.any || uses.named.contains(&*setting.name),
            };
            // A role that is not the usual one may have rights that others lack.
            let matters = shapes_result || setting.is_built_in && analysis.names_a_relation();
            let is_covered = match sets.iter().find(|set| set.place == place) {
                _ if !matters => true,
                Some(set) if load.is_per_user || number < set.by_loads_before => true,
                _ if load.is_per_user || !shapes_result => value == setting.usual,
                _ => {
                    load.tag([setting.tag]);
                    value == setting.usual && !setting.varies
                }
            };
            let unusual = (value != setting.usual).then_some(place);
            (!is_covered).then(|| Uncovered { name: setting.name.clone(), unusual })
        })
    }
}
