//! Holds a history against what the origin could have done: all of the traffic if it is healthy, and
//! its best rate if it is not.

use std::ops::RangeBounds;

use super::run::{History, Read, STEP};
use super::scenario::{Kind, OUTAGE, Scenario};
use crate::core::{Millis, SECOND};
use crate::simulation::check::{Verdict, require};

const WORSE: &str = "a healthy service is no worse";
const BOUNDED: &str = "the origin's load is bounded";

/// The defaults, as the documentation states them.
const INITIAL_LIMIT: usize = 32;
const BREAKER_WINDOW: usize = 20;
const COOLDOWN: Millis = 5 * SECOND;
const LOAD_TIMEOUT: Millis = 10 * SECOND;

pub(super) fn check(scenario: &Scenario, history: &History) -> Verdict {
    require!(history.leftovers == 0, "memory is bounded: {} calls never ended", history.leftovers);
    let Scenario { onset, end, work, .. } = *scenario;
    match scenario.kind {
        Kind::Roomy | Kind::Slows => {
            all_are_served(history, ..)?;
            few_wait(history, end - 10 * work..)
        }
        Kind::BadKeys { .. } => all_are_served(history, ..),
        Kind::HungRoute => {
            all_are_served(history, ..)?;
            let fits = scenario.demand() < INITIAL_LIMIT as f64;
            few_wait(history, if fits { 0 } else { end - 10 * work }..)?;
            let hung = history.reads.iter().filter(|it| it.is_hostile && it.handled.is_some());
            let hung = hung.count();
            // A bypassed read gives its permit back at the load timeout. A load keeps it.
            let turns = if scenario.signed_in { 1 + (end / LOAD_TIMEOUT) as usize } else { 1 };
            let limit = INITIAL_LIMIT.max(2 * scenario.demand() as usize);
            require!(hung <= (turns + 1) * limit, "{BOUNDED}: {hung} calls hung");
            // A trial may treble a limit of which three quarters were in use.
            let (limit, most) = (history.limit, 4 * (history.peak + INITIAL_LIMIT));
            require!(limit <= most, "{BOUNDED}: a hung route raised the limit to {limit}");
            Ok(())
        }
        Kind::Saturated => it_does_its_best(scenario, history, 0.85),
        Kind::Thrashing => it_does_its_best(scenario, history, 0.7),
        Kind::Dies { hangs } => {
            let is_in_outage = |at: &Millis| (onset..onset + OUTAGE).contains(at);
            let calls =
                history.reads.iter().filter_map(|it| it.handled).filter(is_in_outage).count();
            // The calls that open the breaker, those that began meanwhile, and two probes a second.
            let most = 3 * BREAKER_WINDOW + (2 * OUTAGE / SECOND) as usize;
            require!(calls <= most, "{BOUNDED}: {calls} calls reached a dead origin");
            all_are_served(
                history,
                onset + OUTAGE + COOLDOWN + if hangs { LOAD_TIMEOUT } else { 0 }..,
            )
        }
    }
}

/// The share of the deserving reads that began in `span` for which `holds`.
fn share(history: &History, span: impl RangeBounds<Millis>, holds: fn(&Read) -> bool) -> f64 {
    let reads = history.reads.iter().filter(|read| !read.is_hostile && span.contains(&read.began));
    let reads: Vec<_> = reads.collect();
    reads.iter().filter(|read| holds(read)).count() as f64 / reads.len() as f64
}

fn all_are_served(history: &History, span: impl RangeBounds<Millis>) -> Verdict {
    let served = share(history, span, |read| read.served.is_some());
    require!(served >= 0.99, "{WORSE}: {served:.3} of its requests were served");
    Ok(())
}

fn few_wait(history: &History, span: impl RangeBounds<Millis>) -> Verdict {
    let waited = share(history, span, |read| read.handled.is_none_or(|at| at > read.began + 100));
    require!(waited <= 0.05, "{WORSE}: {waited:.3} of its requests waited for the limit");
    Ok(())
}

/// In the second half of the run, the origin answers at `least` this share of its best rate.
fn it_does_its_best(scenario: &Scenario, history: &History, least: f64) -> Verdict {
    let (peak, most) = (history.peak, (3 * INITIAL_LIMIT).max(8 * scenario.capacity));
    require!(peak <= most, "{BOUNDED}: {peak} queries at once");
    let half = scenario.end / 2..scenario.end;
    let served = history.reads.iter().filter(|it| it.served.is_some_and(|at| half.contains(&at)));
    // A query is seen to end only at the next step, and its permit is idle until then.
    let busy = scenario.work as f64 / (scenario.work + STEP / 2) as f64;
    let best = busy * scenario.best_rate() * (half.end - half.start) as f64 / SECOND as f64;
    let share = served.count() as f64 / best;
    require!(share >= least, "{BOUNDED}: it answered at {share:.2} of its best rate");
    Ok(())
}
