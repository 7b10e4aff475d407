//! The one lookup: from a request's key to its answer, with no await and no box.

use http::Method;
use http::request::Parts;

use crate::core::freshness::{Decision, Demand};
use crate::core::{Entry, Outcome};
use crate::http::load::cdn;
use crate::http::request::context::RouteContext;
use crate::http::request::lookup::Lookup;
use crate::http::request::{key, redirect};
use crate::http::response::cached::CachedResponse;
use crate::http::response::outcome;
use crate::http::response::respond::{self, Answer, OwnCopy, Status};
use crate::store::Seated;

/// An entry with this many hits is worth the memory that makes the next ones quicker.
const HITS_TO_PREPARE: u32 = 8;

pub(super) enum Found {
    Answer(Answer),
    /// An answer from an entry that this request should have refreshed.
    Stale(Answer),
    /// The URL's responses do not vary by one of the request's unknown headers, so none is for it.
    NotForIt,
    Nothing,
}

/// Leaves the key of the request's variant in `lookup`, and what the store holds under it.
#[inline(always)]
pub(super) fn find(context: &RouteContext<'_>, request: &Parts, lookup: &mut Lookup) -> Found {
    let (engine, spec) = (context.cache.engine(), context.policy.spec());
    if engine.behind.has_caller() {
        lookup.demand.behind = engine.behind.ticket();
    }
    let wants_whole = !lookup.flags.selective && request.method != Method::HEAD;
    let is_ordinary =
        wants_whole && lookup.demand == Demand::default() && lookup.unknown.is_empty();

    // This thread's copy, or else the store's entry.
    let varied = key::varied(request, &spec.keying, context.cache.credentials());
    let from_copy = |entry: &Entry, copy: &mut OwnCopy| {
        let now = is_ordinary.then(|| engine.clock.now())?;
        engine.count_if_fresh(entry, &spec.rules, now).then(|| copy.hit(entry.age(now)))
    };
    let is_sample = match engine.store.front.serve(&mut lookup.key, &varied, from_copy) {
        Seated::Served(answer) => return Found::Answer(answer),
        seated => matches!(seated, Seated::Sample),
    };
    lookup.seen = engine.store.find(&mut lookup.key, &varied);
    if !is_ordinary && !may_share(context, request, lookup) {
        return Found::NotForIt;
    }

    let Some(entry) = &lookup.seen else { return Found::Nothing };
    let stored = entry.value::<CachedResponse>().filter(|stored| !redirect::loops(request, stored));
    let Some(stored) = stored else { return Found::Nothing };
    // Read after the lookup, or an entry that is never fresh could seem so, if it was stored between.
    let now = engine.clock.now();
    let decision = engine.decide(entry, &spec.rules, &lookup.demand, now);
    if decision == Decision::Load {
        return Found::Nothing;
    }
    let outcome = engine.count_hit(entry, decision, now);
    if !stored.is_prepared()
        && entry.popularity() >= HITS_TO_PREPARE
        && request.method != Method::HEAD
    {
        stored.prepare();
        engine.store.weigh_again(entry);
    }
    if wants_whole && outcome == Outcome::Hit && decision == Decision::Serve {
        // Whether a redirect loops depends on the request.
        if is_sample && !stored.status.is_redirection() {
            engine.store.seat(entry, OwnCopy::of(stored));
        }
        return Found::Answer(respond::hit(stored, entry.age(now)));
    }
    let answer = respond::from_entry(entry, stored, now, Status::of(outcome, None));
    let answer = cdn::tailor(engine, spec, entry, answer, (!wants_whole).then_some(request));
    let answer = outcome::note(engine, outcome, answer);
    if decision == Decision::Refresh { Found::Stale(answer) } else { Found::Answer(answer) }
}

/// Finds the entry of a `HEAD`, and says whether the request's unknown headers let it share any.
#[cold]
fn may_share(context: &RouteContext<'_>, request: &Parts, lookup: &mut Lookup) -> bool {
    let is_varied = |lookup: &Lookup| lookup.unknown.is_empty() || !lookup.is_unvaried(context);
    if request.method == Method::HEAD && is_varied(lookup) {
        lookup.look_as_head(context, request);
    }
    is_varied(lookup)
}
