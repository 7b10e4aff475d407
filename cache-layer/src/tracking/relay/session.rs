//! What happens before a statement is sent on: it is understood, probed for, and charged to its loads.

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Buf;
use xxhash_rust::xxh3::xxh3_64;

use super::downstream::WriteCheck;
use super::server::{Server, values};
use crate::guard::RunningLoad;
use crate::tracking::analysis::{Analysis, TRIAL, passes_trial};
use crate::tracking::catalog::Catalog;
use crate::tracking::charge::Charges;
use crate::tracking::owner::Owner;
use crate::tracking::reads::{Parameter, Read};
use crate::tracking::reason::Reason;
use crate::tracking::statement::{Query, Statement};
use crate::tracking::tracker::Tracker;

pub(super) struct Session<'a> {
    pub(super) server: Server<'a>,
    pub(super) owner: Owner,
    /// Where the list of running loads stood before the open transaction, if there is one.
    pub(super) transaction_began: u64,
    /// It is to follow the statement that has just gone by.
    pub(super) check: Option<WriteCheck>,
    pub(super) tracker: &'a Arc<Tracker>,
    statements: &'a AtomicU64,
    /// `None` after any statement that may have changed it.
    state: Option<State>,
}

/// The answer to `session.sql`.
#[derive(Clone, Copy)]
struct State {
    /// Sessions that have the same understand a statement alike.
    meaning: u64,
    has_written: bool,
    keeps_snapshot: bool,
    /// How far a standby had replayed the log.
    replayed: Option<u64>,
    /// It was asked in a transaction, and may end with that.
    is_local: bool,
}

type Examined = Result<(Arc<Analysis>, Vec<Read>), Reason>;

impl<'a> Session<'a> {
    pub(super) fn new(
        server: Server<'a>,
        tracker: &'a Arc<Tracker>,
        statements: &'a AtomicU64,
    ) -> Self {
        Self {
            server,
            owner: Owner::Unknown,
            transaction_began: 0,
            check: None,
            tracker,
            statements,
            state: None,
        }
    }

    /// `bind` is the rest of a `Bind` message after its names, which a simple query lacks. The relay
    /// can ask the server something only while the connection `is_idle`.
    pub(super) async fn observe(
        &mut self,
        statement: &Statement,
        bind: Option<&[u8]>,
        is_idle: bool,
    ) -> io::Result<()> {
        self.statements.fetch_add(1, Relaxed);
        if matches!(statement, Statement::Transaction | Statement::Setting) {
            self.state.take_if(|state| state.is_local || matches!(statement, Statement::Setting));
            return Ok(());
        }
        let loads = self.owner.loads(self.tracker.running());
        let (has_owner, loads) = loads.map_or_else(|all| (false, all), |it| (true, it));
        let examined = match statement {
            Statement::Query(query) if loads.is_empty() => {
                let known = self.known(query, &self.tracker.schema.catalog());
                self.state.take_if(|_| !known.is_some_and(|it| it.keeps_session));
                return Ok(());
            }
            Statement::Query(query) if is_idle => {
                self.examine(query, &bind.and_then(parameters).unwrap_or_default(), &loads).await?
            }
            Statement::Query(_) | Statement::TooLong => Err(Reason::NotAnalysed),
            _ => Err(Reason::Writes),
        };
        let keeps_snapshot = self.state.is_some_and(|state| state.is_local && state.keeps_snapshot);
        let is_opaque = examined.as_ref().is_ok_and(|(analysis, _)| analysis.is_opaque);
        for load in &loads {
            let charges = Charges::new(self.tracker, load, has_owner);
            match &examined {
                Ok(_) if keeps_snapshot && self.predates(load) => {
                    charges.decline(Reason::OldSnapshot)
                }
                Ok(_) if is_opaque && bind.is_none() => charges.decline(Reason::MayWrite),
                Ok((analysis, reads)) => charges.add(analysis, reads),
                Err(reason) => charges.decline(*reason),
            }
        }
        if is_opaque && bind.is_some() {
            let tracker = self.tracker.clone();
            self.check = Some(WriteCheck::new(move || {
                for load in &loads {
                    Charges::new(&tracker, load, has_owner).decline(Reason::Writes);
                }
            }));
        }
        self.state.take_if(|_| !examined.is_ok_and(|(analysis, _)| analysis.keeps_session));
        Ok(())
    }

    /// Whether the open transaction began before the load did.
    fn predates(&self, load: &RunningLoad) -> bool {
        self.server.is_in_transaction() && load.number >= self.transaction_began
    }

    fn known(&self, query: &Query, catalog: &Catalog) -> Option<Arc<Analysis>> {
        self.tracker.analyses.get(query, self.state?.meaning, catalog)
    }

    async fn examine(
        &mut self,
        query: &Query,
        parameters: &[Parameter<'_>],
        loads: &[Arc<RunningLoad>],
    ) -> io::Result<Examined> {
        // Taken first, so that a tree is never older than the catalog that it is filed under.
        let catalog = self.tracker.schema.catalog();
        let is_behind = |state: &State| state.replayed.is_some_and(|it| it < catalog.position);
        let needs_isolation = loads.iter().any(|load| self.predates(load));
        if self.state.is_none_or(|it| is_behind(&it) || needs_isolation && !it.is_local) {
            self.state = self.ask_state().await?;
        }
        let analysis = match self.state {
            None => None,
            Some(state) if state.has_written => return Ok(Err(Reason::Writes)),
            Some(state) if is_behind(&state) => return Ok(Err(Reason::ReplicaBehind)),
            Some(state) => match self.known(query, &catalog) {
                None => self.analyse(query, state.meaning, &catalog).await?,
                known => known,
            },
        };
        let Some(analysis) = analysis else { return Ok(Err(Reason::NotAnalysed)) };
        if analysis.writes {
            return Ok(Err(Reason::Writes));
        }
        let mut reads = Vec::new();
        for step in analysis.steps.iter().filter(|_| self.tracker.mapping.is_none()) {
            let (mut read, probe) = Read::begin(step, parameters, &reads);
            if let Some(probe) = probe {
                read.answer(step, self.server.probe(&probe).await?);
            }
            reads.push(read);
        }
        Ok(Ok((analysis, reads)))
    }

    async fn ask_state(&mut self) -> io::Result<Option<State>> {
        let rows = self.server.query(include_str!("../sql/session.sql")).await?.unwrap_or_default();
        let Some([Some(meaning), Some(has_written), Some(keeps_snapshot), replayed]) =
            rows.first().map(Vec::as_slice)
        else {
            return Ok(None);
        };
        Ok(Some(State {
            meaning: xxh3_64(meaning.as_bytes()),
            has_written: has_written == "t",
            keeps_snapshot: keeps_snapshot == "t",
            replayed: replayed.as_ref().map(|position| position.parse().unwrap_or(0)),
            is_local: self.server.is_in_transaction(),
        }))
    }

    async fn analyse(
        &mut self,
        query: &Query,
        meaning: u64,
        catalog: &Catalog,
    ) -> io::Result<Option<Arc<Analysis>>> {
        let analyses = &self.tracker.analyses;
        if !analyses.may_analyse() {
            return Ok(None);
        }
        if analyses.is_format_known.get().is_none() {
            let Some(tree) = self.server.tree(&[TRIAL.as_bytes(), &[0; 3]].concat()).await? else {
                return Ok(None);
            };
            if analyses.is_format_known.set(passes_trial(&tree)).is_ok() && !passes_trial(&tree) {
                tracing::warn!(
                    "this server's query trees are not understood, so any write purges every \
                     tracked entry"
                );
            }
        }
        let is_format_known = analyses.is_format_known.get() == Some(&true);
        let tree = self.server.tree(&query.definition).await?;
        let analysis = tree.and_then(|tree| Analysis::new(&tree, catalog, is_format_known));
        Ok(analysis.map(|analysis| analyses.insert(query, meaning, analysis)))
    }
}

/// `None` unless all are in the binary format, as sqlx sends them.
fn parameters(mut bind: &[u8]) -> Option<Vec<Parameter<'_>>> {
    let count = usize::from(bind.try_get_u16().ok()?);
    let formats = bind.split_off(..2 * count)?;
    (count > 0 && formats.chunks(2).all(|format| format == [0, 1])).then_some(())?;
    values(&mut bind)
}
