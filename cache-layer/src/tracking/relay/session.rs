//! What happens before a statement is sent on: it is understood, probed for, and charged to its loads.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Buf;

use super::Shared;
use super::downstream::WriteCheck;
use super::leases::Lease;
use super::server::{Server, values};
use super::state::{Set, State};
use crate::core::{Moment, Purge, PurgeSource};
use crate::guard::{RunningLoad, Work, WorkKind};
use crate::tracking::analysis::{Analysis, TRIAL, passes_trial};
use crate::tracking::catalog::Catalog;
use crate::tracking::charge::{Charges, deferred};
use crate::tracking::owner::{Loads, Owner};
use crate::tracking::reads::{Parameter, Read};
use crate::tracking::reason::Reason;
use crate::tracking::statement::{Change, Name, Query, Statement};
use crate::tracking::tracker::Tracker;

pub(super) struct Session<'a> {
    pub(super) server: Server<'a>,
    pub(super) lease: Arc<Lease>,
    /// It is to follow the statement that has just gone by.
    pub(super) check: Option<WriteCheck>,
    shared: &'a Shared,
    tracker: &'a Arc<Tracker>,
    /// Where the list of running loads and the purge logs stood before the present transaction.
    began: (u64, Moment),
    /// `None` after any statement that may have changed it.
    state: Option<State>,
    sets: Vec<Set>,
}

/// Those whose results a statement may reach.
struct Readers {
    loads: Loads,
    /// Otherwise they are all the running loads, and any running request may have sent it.
    has_owner: bool,
    /// The request that sent it, which may yet begin a load.
    request: Option<Arc<Work>>,
    /// It is to be kept for the loads that requests have yet to begin.
    is_kept: bool,
}

impl Readers {
    fn is_of(&self, kind: WorkKind) -> bool {
        self.request.as_ref().is_some_and(|request| request.kind == kind)
    }
}

type Examined = Result<(Arc<Analysis>, Vec<Read>), Reason>;

impl<'a> Session<'a> {
    pub(super) fn new(server: Server<'a>, shared: &'a Shared) -> Self {
        let (lease, check, began, state, sets) = Default::default();
        Self { server, lease, check, shared, tracker: &shared.tracker, began, state, sets }
    }

    pub(super) fn lend(&mut self, lease: Arc<Lease>) {
        self.lease = lease;
        self.sets.clear();
    }

    /// The next statement begins a transaction, if only one of its own.
    pub(super) fn begin(&mut self) {
        self.began = (self.tracker.running().now(), self.tracker.following.engine.moment());
        self.sets.retain(|set| !set.is_local);
        self.state.take_if(|state| state.is_local);
    }

    /// `bind` is the rest of a `Bind` message after its names, which a simple query lacks. The relay
    /// can ask the server something only while the connection `is_idle`.
    pub(super) async fn observe(
        &mut self,
        statement: &Statement,
        changes: &[Change],
        bind: Option<&[u8]>,
        is_idle: bool,
    ) -> io::Result<()> {
        let (readers, parameters) = (self.readers(), bind.and_then(parameters).unwrap_or_default());
        let examined = match statement {
            Statement::Transaction | Statement::Setting => None,
            Statement::Query(_) if readers.loads.is_empty() && !readers.is_kept => None,
            Statement::Query(query) if is_idle => {
                Some(self.examine(query, &parameters, &readers).await?)
            }
            Statement::Write { query, .. }
                if is_idle && readers.is_kept && readers.is_of(WorkKind::SafeRequest) =>
            {
                Some(self.examine(query, &parameters, &readers).await?)
            }
            Statement::Query(_) | Statement::TooLong => Some(Err(Reason::NotAnalysed)),
            Statement::Write { .. } | Statement::Other { .. } => Some(Err(Reason::Writes)),
        };
        let keeps_session = match (statement, &examined) {
            (Statement::Transaction, _) => self.state.as_ref().is_some_and(|it| !it.is_local),
            (_, Some(Ok((analysis, _)))) => analysis.keeps_session,
            (Statement::Query(query), None) => {
                self.known(query, &self.tracker.schema.catalog()).is_some_and(|it| it.keeps_session)
            }
            _ => false,
        };
        if let Some(examined) = examined {
            let calls = examined
                .as_ref()
                .map_or(matches!(statement, Statement::Other { .. }), |it| it.0.session.any);
            if calls && self.precedes_cache(&readers) {
                let catalog = self.tracker.schema.catalog();
                let set = catalog.settings.iter().filter(|(_, is_set)| *is_set);
                set.filter_map(|(name, _)| self.shared.settings.watch(name))
                    .for_each(|it| self.vary(it));
            }
            self.charge(&examined, &readers, bind.is_some());
            self.keep(statement, examined, &readers);
        }
        changes.iter().for_each(|change| self.note(change, &parameters, &readers));
        self.state.take_if(|_| !keeps_session);
        Ok(())
    }

    fn readers(&self) -> Readers {
        let (owner, is_open) = (&self.lease.owner, self.shared.is_open.load(Relaxed));
        let (has_owner, loads) = match owner.loads(self.tracker.running()) {
            _ if !is_open => (true, Vec::new()),
            Ok(loads) => (true, loads),
            Err(all) => (false, all),
        };
        let request = owner.work().filter(|work| is_open && work.kind != WorkKind::Job);
        let has_room = request.as_ref().map_or(!has_owner, |it| !it.earlier.lock().is_full());
        Readers { loads, has_owner, request, is_kept: has_room && self.tracker.following.tracks }
    }

    fn charge(&mut self, examined: &Examined, readers: &Readers, is_prepared: bool) {
        let (tracker, is_own, state) = (self.tracker, readers.has_owner, self.state.as_ref());
        let keeps_snapshot = state.is_some_and(|state| state.is_local && state.keeps_snapshot);
        let has_written = state.is_some_and(|state| state.has_written);
        let is_opaque = examined.as_ref().is_ok_and(|(analysis, _)| analysis.is_opaque);
        let mut varied = Vec::new();
        for load in &readers.loads {
            let mut charges = Charges { tracker, load: &mut load.dependencies(), is_own };
            if let (Ok((analysis, _)), Some(state), true) =
                (examined, state, tracker.following.tracks)
                && let session = (&self.shared.settings, &self.sets[..])
                && let Some(it) = state.uncovered(analysis, session, (load.number, charges.load))
                && !self.lease.owner.came_after(load)
            {
                charges.keep_private(&it.name);
                varied.extend(it.unusual.filter(|_| readers.request.is_some()));
            }
            let reason = match examined {
                Ok((analysis, _)) if analysis.writes || has_written => Reason::Writes,
                Ok(_) if keeps_snapshot && self.predates(load) => Reason::OldSnapshot,
                Ok(_) if is_opaque && !is_prepared => Reason::MayWrite,
                Ok((analysis, reads)) => {
                    charges.add(analysis, reads, &[]);
                    continue;
                }
                Err(reason) => *reason,
            };
            // Middleware may write on its way out, while the refresh that its request began runs on.
            if reason != Reason::Writes || !self.lease.owner.came_after(load) {
                charges.decline(reason);
            }
        }
        varied.into_iter().for_each(|place| self.vary(place));
        if is_opaque && is_prepared && !readers.loads.is_empty() {
            let (tracker, loads) = (tracker.clone(), readers.loads.clone());
            self.check = Some(WriteCheck::new(move || {
                for load in &loads {
                    let load = &mut load.dependencies();
                    Charges { tracker: &tracker, load, is_own }.decline(Reason::Writes);
                }
            }));
        }
    }

    /// Keeps a read for the loads that have yet to begin. A write counts only for what it returns.
    fn keep(&self, statement: &Statement, examined: Examined, readers: &Readers) {
        if !readers.is_kept {
            return;
        }
        if let (Ok((analysis, _)), Some(request)) = (&examined, &readers.request) {
            let written = &mut request.earlier.lock().written;
            let new = Vec::from_iter(analysis.written.iter().filter(|tag| !written.contains(tag)));
            written.extend(new);
        }
        if let Statement::Write { returns: false, .. } | Statement::Other { returns: false } =
            statement
        {
            return;
        }
        let read =
            deferred(self.tracker, readers.has_owner, move |load, written| match &examined {
                Ok((analysis, reads)) => load.add(analysis, reads, written),
                Err(_) => load.decline(Reason::EarlierUnseen),
            });
        match &readers.request {
            Some(request) => request.earlier.lock().add(self.began.1, [read]),
            None => self.tracker.running().add_stray(self.began.1, read),
        }
    }

    /// Notes who has set a setting.
    fn note(&mut self, change: &Change, parameters: &[Parameter<'_>], readers: &Readers) {
        let &Change::Set { ref name, is_local } = change else { return self.sets.clear() };
        let name = match name {
            Name::Text(name) => name.as_bytes(),
            Name::Parameter(at) => parameters.get(*at).copied().flatten().unwrap_or_default(),
        };
        let name = String::from_utf8_lossy(name).to_ascii_lowercase();
        let Some(place) = self.shared.settings.watch(&name) else { return };
        self.sets.retain(|set| set.place != place);
        let by_loads_before = match &*self.lease {
            Lease { owner: Owner::Unknown, .. } => return,
            lease if lease.is_in_hook() && lease.is_keyed => u64::MAX,
            lease if lease.is_in_hook() => 0,
            _ => self.tracker.running().now(),
        };
        self.sets.push(Set { place, by_loads_before, is_local });
        if self.precedes_cache(readers) {
            self.vary(place);
        }
    }

    /// Whether what the next statement sets may be handed to a load whose key does not cover it.
    fn precedes_cache(&self, readers: &Readers) -> bool {
        match &*self.lease {
            lease if lease.is_in_hook() => !lease.is_keyed && self.shared.is_open.load(Relaxed),
            lease => {
                !lease.is_past_cache
                    && readers.loads.is_empty()
                    && readers.is_of(WorkKind::SafeRequest)
            }
        }
    }

    /// This request may be about to hit an entry that was made with the usual value.
    fn vary(&self, place: usize) {
        if self.tracker.following.tracks
            && let Some(tag) = self.shared.settings.vary(place)
        {
            self.tracker.running().sessions_vary.store(true, Relaxed);
            self.tracker.following.engine.purge(Purge::hard(tag), PurgeSource::Database);
        }
    }

    /// Whether the open transaction began before the load did.
    fn predates(&self, load: &RunningLoad) -> bool {
        self.server.is_in_transaction() && load.number >= self.began.0
    }

    fn known(&self, query: &Query, catalog: &Catalog) -> Option<Arc<Analysis>> {
        self.tracker.analyses.get(query, self.state.as_ref()?.meaning, catalog)
    }

    async fn examine(
        &mut self,
        query: &Query,
        parameters: &[Parameter<'_>],
        readers: &Readers,
    ) -> io::Result<Examined> {
        // Taken first, so that a tree is never older than the catalog that it is filed under.
        let (catalog, settings) = (self.tracker.schema.catalog(), &self.shared.settings);
        let is_behind = |state: &State| state.replayed.is_some_and(|it| it < catalog.position);
        let needs_isolation = readers.loads.iter().any(|load| self.predates(load));
        if self.state.as_ref().is_none_or(|it| is_behind(it) || needs_isolation && !it.is_local) {
            self.state = State::ask(&mut self.server, settings).await?;
        }
        let analysis = match &self.state {
            None => None,
            Some(state) if is_behind(state) => return Ok(Err(Reason::ReplicaBehind)),
            &Some(State { meaning, .. }) => match self.known(query, &catalog) {
                None => self.analyse(query, meaning, &catalog).await?,
                known => known,
            },
        };
        let Some(analysis) = analysis else { return Ok(Err(Reason::NotAnalysed)) };

        let of_functions = catalog.settings.iter().map(|it| &it.0).filter(|_| analysis.session.any);
        analysis.session.named.iter().chain(of_functions).for_each(|name| _ = settings.watch(name));
        let watched = settings.all().len();
        if self.state.as_ref().is_some_and(|state| state.values.len() < watched) {
            self.state = State::ask(&mut self.server, settings).await?;
        }
        if self.state.is_none() {
            return Ok(Err(Reason::NotAnalysed));
        }

        // Few such requests are cached, and none should wait for a probe.
        let probes = !readers.loads.is_empty() || !readers.is_of(WorkKind::UnsafeRequest);
        let mut reads = Vec::new();
        for step in analysis.steps.iter().filter(|_| self.tracker.mapping.is_none()) {
            let (mut read, probe) = Read::begin(step, parameters, &reads);
            if let Some(probe) = probe {
                read.answer(step, if probes { self.server.probe(&probe).await? } else { None });
            }
            reads.push(read);
        }
        Ok(Ok((analysis, reads)))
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
