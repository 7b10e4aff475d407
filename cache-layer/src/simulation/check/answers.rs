//! What clients got: their own page, in time, or a failure that the origin accounts for.

use super::{Checker, OUTAGES, Verdict, end, meets, require};
use crate::core::{Millis, SECOND};
use crate::simulation::history::{Answer, Load, Read};
use crate::simulation::scenario::{
    BREAKER_WINDOW, DEADLINE, LEASE, LOAD_TIMEOUT, QUEUE_WAIT, Route,
};

/// A request may wait out a dead node's lease and then a load, and do so again after a purge or for
/// its own variant.
const LONGEST_WAIT: Millis = 3 * (LEASE + QUEUE_WAIT + LOAD_TIMEOUT);

impl Checker<'_> {
    pub(super) fn nobody_gets_anothers_response(&self) -> Verdict {
        for (id, read) in self.history.reads.iter().enumerate() {
            let Some(answer) = &read.answer else { continue };
            let Some(load) = answer.load.map(|load| &self.history.loads[load]) else {
                require!(answer.status != 200, "a page from nowhere: {read:?}");
                continue;
            };
            let (route, asked, got) = (read.page.0, read.visitor, load.visitor);
            let suits = match route {
                _ if load.read == Some(id) => true,
                _ if load.personal => false,
                Route::PerUser => got.user.is_some() && got.user == asked.user,
                Route::Plain => got.user.is_none() && asked.user.is_none(),
                Route::Translated => got.user.is_none() && got.language == asked.language,
                _ => got.user.is_none(),
            };
            let is_whole = answer.status != 200 || (load.succeeded && answer.body == load.body);
            require!(load.page == read.page && suits && is_whole, "\n{read:?}\n{load:?}");
        }
        Ok(())
    }

    pub(super) fn the_cache_fails_no_request(&self) -> Verdict {
        for read in &self.history.reads {
            let Some(ended) = read.ended else {
                require!(self.history.nodes[read.node].crashed.is_some(), "it hung: {read:?}");
                continue;
            };
            let in_time = self.before_pauses(read.node, ended.0 - LONGEST_WAIT..ended.0);
            require!(in_time <= read.began.0, "it took too long: {read:?}");
            let is_explained = match &read.answer {
                None | Some(Answer { status: 200, .. }) => true,
                // The history lacks the calls that build a response, which take permits and time out.
                Some(_) if self.scenario.composed => true,
                Some(Answer { shed: true, .. }) => self.guard_had_cause(read, ended.0),
                Some(_) => self.origin_failed(read, ended.0),
            };
            require!(is_explained, "the origin is not to blame: {read:?}");
        }
        Ok(())
    }

    /// A failure reaches those who waited for it, and through Redis a refresh in the next second.
    fn origin_failed(&self, read: &Read, ended: Millis) -> bool {
        self.history.loads.iter().any(|load| {
            let since = self.before_pauses(read.node, read.began.0 - SECOND - DEADLINE..ended);
            let nodes = [load.node, read.node];
            let is_late = meets(self.spells(&OUTAGES, &nodes, 0), end(load)..end(load) + DEADLINE);
            let own_pause = self.before_pauses(load.node, since..ended);
            load.page == read.page
                && self.had_failed(load, ended)
                && (since.min(own_pause) <= end(load) || is_late)
        })
    }

    /// A load that times out runs on, and may yet succeed.
    fn had_failed(&self, load: &Load, by: Millis) -> bool {
        let crashed = self.history.nodes[load.node].crashed == Some(end(load));
        load.began.0 + LOAD_TIMEOUT <= end(load).min(by)
            || (!load.succeeded && !crashed && end(load) <= by)
    }

    /// Every permit was taken, or enough loads had failed to open the breaker.
    fn guard_had_cause(&self, read: &Read, ended: Millis) -> bool {
        let here = || self.history.loads.iter().filter(|load| load.node == read.node);
        let since = self.before_pauses(read.node, read.began.0 - QUEUE_WAIT - DEADLINE..ended);
        let limit = self.scenario.origin_limit;
        let reserved = (limit / 4).max(1).min(limit - 1);
        let fills = |load: &Load| {
            load.began.0 <= ended
                && since <= end(load)
                && self.running_with(load).count() >= limit - reserved
        };
        let failed = |load: &&Load| load.page.0 == read.page.0 && self.had_failed(load, ended);
        // While a route's calls hang, those that time out in the queue count towards its breaker.
        let timed_out = |other: &&Read| {
            (other.node, other.page.0) == (read.node, read.page.0)
                && other.ended.is_some_and(|at| at.0 <= read.began.0)
                && other
                    .answer
                    .as_ref()
                    .is_some_and(|it| it.cache_status.ends_with("queue-timeout"))
        };
        let queued = self.history.reads.iter().filter(timed_out).count();
        let failures = here().filter(failed).count();
        here().any(fills) || (failures > 0 && failures + queued >= BREAKER_WINDOW)
    }
}
