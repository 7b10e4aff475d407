//! What to do with an entry that has not been hard-purged: a pure function of the entry, the time
//! and one random number.

use std::num::NonZeroU64;

use super::{Entry, Millis, SECOND};

/// However often a soft purge is repeated, an entry is reloaded no more often than this.
const SOFT_PURGE_PACE: Millis = SECOND;

/// `-ln(U)` exceeds this once in ten billion draws, so further from expiry none is drawn.
const LONGEST_DRAW: f64 = 23.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Decision {
    Serve,
    /// Serve it, and start a refresh.
    Refresh,
    /// Serve it although it is stale, because a load has just failed.
    FallBack,
    Load,
}

/// What a caller asks of an entry beyond the policy.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Demand {
    pub(crate) younger_than: Option<Millis>,
    pub(crate) fresh_for: Option<Millis>,
    pub(crate) stale_up_to: Option<Millis>,
    /// The caller may have missed a purge, so no entry will do, even as a fallback. It needs a flight
    /// that began with this ticket or a later one.
    pub(crate) behind: Option<NonZeroU64>,
}

/// `beta` is XFetch's β, with zero for off. `draw` is uniform in (0, 1].
#[inline(always)]
pub(crate) fn decide(
    entry: &Entry,
    demand: &Demand,
    now: Millis,
    beta: f64,
    draw: impl FnOnce() -> f64,
) -> Decision {
    let (life, left) = (&entry.life, entry.left(now));
    if demand.behind.is_some()
        || demand.younger_than.is_some_and(|limit| entry.age(now) >= limit)
        || demand.fresh_for.is_some_and(|needed| left <= needed)
    {
        return Decision::Load;
    }
    let wants_refresh = if left > 0 {
        let held = now - entry.loaded_at;
        // Never in the first half of a lifetime, or a slow load would be repeated without pause.
        let early = held >= left && is_early(entry, left, beta, draw);
        early || entry.is_due()
    } else {
        let tolerated = demand.stale_up_to.filter(|_| !life.never_stale).unwrap_or(0);
        if -left >= life.while_revalidating.max(tolerated) {
            let spared = entry.is_backing_off(now) && may_fall_back(entry, now);
            return if spared { Decision::FallBack } else { Decision::Load };
        }
        true
    };
    if wants_refresh && !entry.is_refreshing() && !entry.is_backing_off(now) {
        Decision::Refresh
    } else {
        Decision::Serve
    }
}

/// How long the refresh of an entry must wait, if a soft purge has outdated it just after its load.
pub(crate) fn pause_before_refresh(entry: &Entry, now: Millis) -> Option<Millis> {
    let pause = (entry.loaded_at + SOFT_PURGE_PACE - now).min(entry.left(now));
    (entry.is_due() && pause > 0).then_some(pause)
}

/// XFetch (Vattani, Chierichetti and Lowenstein, VLDB 2015): `now − δ·β·ln(U) ≥ expiry`.
fn is_early(entry: &Entry, left: Millis, beta: f64, draw: impl FnOnce() -> f64) -> bool {
    let scale = f64::from(entry.cost) * beta;
    let reaches = |factor: f64| scale * factor >= left as f64;
    left <= entry.lead().into() || (reaches(LONGEST_DRAW) && reaches(-draw().ln()))
}

/// Whether the entry may stand in for a load that failed.
pub(crate) fn may_fall_back(entry: &Entry, now: Millis) -> bool {
    now - entry.loaded_at < entry.life.total() && (entry.life.if_error > 0 || !entry.is_doubted())
}

/// How long before expiry to refresh a key whose last entry was `previous`, so that the load ends in
/// time. A busier key gets more margin, since more requests would wait, and one slow load is
/// remembered for a few rounds.
pub(crate) fn adaptive_lead(cost: u32, previous: Option<&Entry>, now: Millis) -> u32 {
    const SLACK: f64 = 100.0;
    let cost = f64::from(cost);
    let rate =
        previous.map_or(0.0, |old| f64::from(old.hits()) / (now - old.loaded_at).max(1) as f64);
    let needed = cost * (2.0 + (rate * cost).ln_1p()) + SLACK;
    (needed as u32).max(previous.map_or(0, |old| old.lead() / 4 * 3))
}

#[cfg(test)]
mod tests {
    use super::Decision::*;
    use super::*;
    use crate::core::{Content, Lifetimes, Outcome};

    /// Loaded at 1,000, expires at 11,000; stale windows end at 13,000 and 16,000.
    fn entry() -> Entry {
        let life =
            Lifetimes { while_revalidating: 2000, if_error: 5000, ..Lifetimes::fresh_for(10_000) };
        Entry::new(1, Content::HitForMiss(Outcome::Status), life, 1000, 0)
    }

    fn plain(entry: &Entry, now: Millis) -> Decision {
        decide(entry, &Demand::default(), now, 0.0, || 1.0)
    }

    #[test]
    fn an_entry_is_fresh_then_stale_then_reloaded() {
        let cases =
            [(1000, Serve), (10_999, Serve), (11_000, Refresh), (12_999, Refresh), (13_000, Load)];
        for (now, expected) in cases {
            assert_eq!(plain(&entry(), now), expected, "at {now}");
        }
    }

    #[test]
    fn without_a_window_an_entry_is_not_served_at_the_instant_it_expires() {
        let mut entry = entry();
        entry.life.while_revalidating = 0;
        assert_eq!([plain(&entry, 10_999), plain(&entry, 11_000)], [Serve, Load]);
    }

    #[test]
    fn a_back_off_spares_the_origin_only_within_a_window() {
        let entry = entry();
        entry.back_off_until(20_000);
        for (now, expected) in
            [(12_000, Serve), (13_000, FallBack), (15_999, FallBack), (16_000, Load)]
        {
            assert_eq!(plain(&entry, now), expected, "at {now}");
        }
        entry.back_off_until(12_000);
        assert_eq!(plain(&entry, 12_000), Refresh);
    }

    #[test]
    fn a_running_refresh_is_not_started_again() {
        let entry = entry();
        entry.set_refreshing(true);
        assert_eq!(plain(&entry, 12_000), Serve);
    }

    #[test]
    fn a_due_entry_is_refreshed_at_most_once_a_second() {
        let entry = entry();
        entry.mark_due();
        assert_eq!([plain(&entry, 1000), plain(&entry, 2000)], [Refresh, Refresh]);
        let pauses = [1000, 1999, 2000].map(|now| pause_before_refresh(&entry, now));
        assert_eq!(pauses, [Some(1000), Some(1), None]);
    }

    #[test]
    fn xfetch_follows_its_formula() {
        let mut entry = entry();
        entry.cost = 400;
        let at = |now, beta, draw: f64| decide(&entry, &Demand::default(), now, beta, || draw);
        let u = (-2.001_f64).exp();
        assert_eq!([at(10_199, 1.0, u), at(10_200, 1.0, u)], [Serve, Refresh]);
        assert_eq!([at(9398, 2.0, u), at(9400, 2.0, u)], [Serve, Refresh]);
        assert_eq!(at(10_999, 1.0, 1.0), Serve);
        assert_eq!([at(5999, 9.0, 1e-9), at(6000, 9.0, 1e-9)], [Serve, Refresh]);
    }

    #[test]
    fn a_lead_refreshes_for_certain_but_not_in_the_first_half() {
        let mut entry = entry();
        entry.ahead.get_or_insert_default().lead = 3000;
        assert_eq!([plain(&entry, 7999), plain(&entry, 8000)], [Serve, Refresh]);
        entry.ahead.get_or_insert_default().lead = 60_000;
        assert_eq!([plain(&entry, 5999), plain(&entry, 6000)], [Serve, Refresh]);
    }

    #[test]
    fn a_demand_narrows_or_widens_what_is_served() {
        let at = |entry: &Entry, demand, now| decide(entry, &demand, now, 0.0, || 1.0);
        let mut entry = entry();
        let young = Demand { younger_than: Some(3000), ..Demand::default() };
        assert_eq!([at(&entry, young, 3999), at(&entry, young, 4000)], [Serve, Load]);
        let fresh = Demand { fresh_for: Some(3000), ..Demand::default() };
        assert_eq!([at(&entry, fresh, 7999), at(&entry, fresh, 8000)], [Serve, Load]);
        let stale = Demand { stale_up_to: Some(9000), ..Demand::default() };
        assert_eq!([at(&entry, stale, 19_999), at(&entry, stale, 20_000)], [Refresh, Load]);
        entry.life.never_stale = true;
        assert_eq!(at(&entry, stale, 19_999), Load);
    }

    #[test]
    fn the_adaptive_lead_grows_with_cost_and_traffic_and_fades() {
        assert_eq!(adaptive_lead(400, None, 0), 900);
        let mut old = entry();
        old.touch(1000);
        assert_eq!(adaptive_lead(400, Some(&old), 11_000), 2385);
        old.ahead.get_or_insert_default().lead = 8000;
        assert_eq!(adaptive_lead(400, Some(&old), 11_000), 6000);
    }
}
