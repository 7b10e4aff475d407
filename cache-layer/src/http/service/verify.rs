//! A hit that is picked to be loaded again and compared.

use futures_util::future::BoxFuture;
use http::request::Parts;

use super::miss::MissHandler;
use crate::core::Entry;
use crate::http::compare::fingerprint::Fingerprinter;
use crate::http::compare::replay::{self, HttpReplay};
use crate::http::load::origin::Origin;
use crate::http::request::context::RouteContext;
use crate::http::request::lookup::Lookup;
use crate::http::request::{redirect, session};
use crate::http::response::cached::CachedResponse;
use crate::policy::Audience;

/// Verifies the entry that this request is about to get, if it has a fresh one. The response must wait
/// for the future, if there is one.
#[inline(never)]
pub(super) fn begin<S: Origin<B>, B: Default + Send + 'static>(
    context: RouteContext<'_>,
    mut keyed: Parts,
    has_body: bool,
    origin: S,
) -> Option<BoxFuture<'static, ()>> {
    let engine = context.cache.engine();
    let mut lookup = Lookup::default();
    lookup.look(&context, &mut keyed, has_body).ok()?;
    lookup.find(&context, &keyed);
    let stored = lookup.seen.as_deref()?.value::<CachedResponse>()?;
    if redirect::loops(&keyed, stored) || session::is_exposed(&context, &keyed) {
        return None;
    }
    // What the policy has tidied away stays away, but credentials are not withheld.
    let (tags, own) = (stored.tags.to_vec(), keyed.clone());
    let (MissHandler { request, .. }, load) =
        MissHandler::<S, B>::new(context, keyed, lookup, origin.clone());
    let mut replay = HttpReplay::new(engine, request, &load.key, own, origin);
    replay.tags = tags;
    let policy = context.policy.clone();
    let fingerprint = move |entry: &Entry| {
        let stored = entry.value::<CachedResponse>()?;
        let mut fingerprinter = Fingerprinter::new(&stored.head(), &policy)?;
        fingerprinter.add(&stored.body);
        fingerprinter.finish()
    };
    engine.verify(load, fingerprint, Box::new(replay))
}

/// Remembers a request that may load an entry, to compare later callers with.
#[inline]
pub(super) fn note_loader(context: &RouteContext<'_>, request: &Parts, lookup: &Lookup) {
    let (engine, spec) = (context.cache.engine(), context.policy.spec());
    let sees_credentials = !matches!(spec.keying.audience, Audience::Public);
    if engine.verifies(&spec.rules)
        && let key = lookup.key.finish(lookup.base)
        // Then it only waits for another's load.
        && !engine.is_loading(&key)
        && let Some(caller) = replay::keep(request, context.cache.credentials(), sees_credentials)
    {
        engine.verifier.keep_caller(key.base(), caller);
    }
}
