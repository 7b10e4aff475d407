//! The statements that have been understood, in bounded memory and at a bounded rate.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use quick_cache::Weighter;
use quick_cache::sync::Cache;
use tokio::time::Instant;

use super::analysis::{Analysis, Step, Values};
use super::catalog::Catalog;
use super::statement::Query;

const MOST_BYTES: u64 = 16 << 20;

/// Each analysis takes the server a few milliseconds and writes a tree to its log. So after a burst,
/// there is a pause between them.
const BURST: u32 = 2000;
const PAUSE: Duration = Duration::from_millis(50);

/// A statement's hash, and what its session makes of names.
type Key = ([u8; 32], u64);

pub(super) struct Analyses {
    known: Cache<Key, (Arc<Analysis>, u64), ByBytes>,
    /// When the analyses so far would have ended, had each taken its pause.
    paid_until: Mutex<Instant>,
    pub(super) is_format_known: OnceLock<bool>,
}

#[derive(Clone)]
struct ByBytes;

impl Weighter<Key, (Arc<Analysis>, u64)> for ByBytes {
    fn weight(&self, _: &Key, (_, bytes): &(Arc<Analysis>, u64)) -> u64 {
        *bytes
    }
}

impl Analyses {
    pub(super) fn new() -> Self {
        Self {
            known: Cache::with_weighter(1024, MOST_BYTES, ByBytes),
            paid_until: Mutex::new(Instant::now()),
            is_format_known: OnceLock::new(),
        }
    }

    pub(super) fn get(
        &self,
        query: &Query,
        meaning: u64,
        catalog: &Catalog,
    ) -> Option<Arc<Analysis>> {
        let (analysis, _) = self.known.get(&(query.hash, meaning))?;
        analysis.holds_in(catalog).then_some(analysis)
    }

    pub(super) fn may_analyse(&self) -> bool {
        let (now, mut paid_until) = (Instant::now(), self.paid_until.lock());
        let may = *paid_until < now + PAUSE * BURST;
        if may {
            *paid_until = now.max(*paid_until) + PAUSE;
        }
        may
    }

    pub(super) fn insert(&self, query: &Query, meaning: u64, analysis: Analysis) -> Arc<Analysis> {
        let strings = |step: &Step| {
            let operands = match step.key.as_ref().map(|key| &key.values) {
                Ok(Values::Operands(operands)) => operands.len(),
                _ => 0,
            };
            8 + operands + step.probed.len() + step.columns.as_ref().map_or(0, Vec::len)
        };
        let strings = 8 + analysis.steps.iter().map(strings).sum::<usize>();
        let (bytes, analysis) = (64 * strings + query.definition.len(), Arc::new(analysis));
        self.known.insert((query.hash, meaning), (analysis.clone(), bytes as u64));
        analysis
    }
}
