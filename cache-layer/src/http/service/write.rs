//! Requests with an unsafe method, and what they purge.

use futures_util::FutureExt;
use futures_util::future::join;
use http::header::{CONTENT_LOCATION, LOCATION};
use http::request::Parts;
use http::{Request, StatusCode};

use crate::core::{Purge, PurgeSource, Tag};
use crate::http::load::origin::Origin;
use crate::http::request::address::Address;
use crate::http::request::nest::KeepsUrl;
use crate::http::request::target;
use crate::http::response::respond::Answer;
use crate::http::rules::groups;
use crate::{Cache, Invalidate, Policy, Purging};

/// Calls the origin and then purges, even if the client has hung up by then.
pub(crate) async fn send<S: Origin<B>, B: Send + 'static>(
    cache: &Cache,
    policy: &Policy,
    address: Address,
    request: Request<B>,
    origin: S,
) -> Result<Answer, S::Failure> {
    // Until the origin has taken it, a write can still be cancelled.
    let origin = origin.when_ready().await?;
    let (engine, tag) = (cache.engine().clone(), address.tag());
    let keeps_url = request.extensions().get::<KeepsUrl>().cloned().unwrap_or_default();
    let kept = keeps_url.clone();
    let purge = move || {
        if !kept.is_set() {
            engine.purge(Purge::hard(tag), PurgeSource::Write);
        }
    };
    // It may have committed before it failed. RFC 9111 §4.4 leaves that out, so `Policy::http` does.
    let distrusts_errors = policy.spec().ttl.is_some();
    let write = {
        let (cache, purge) = (cache.clone(), purge.clone());
        async move {
            // It may have committed before it failed.
            let mut answer = origin.ask(request).await.inspect_err(|_| purge())?;
            if distrusts_errors && answer.status().is_server_error() {
                purge();
                cache.engine().catch_up().await;
            }
            let returned = Purging::take(answer.extensions_mut());
            let hard = cache.invalidate_tags(returned.hard).and(purges(
                &address,
                &answer,
                keeps_url.is_set(),
            ));
            purge_both(hard, cache.invalidate_tags(returned.soft).soft(), PurgeSource::Write).await;
            Ok(answer)
        }
    };
    crate::cache::write(cache, write, purge).await
}

/// Applies and queues both at once. The future only waits for the fleet.
pub(crate) fn purge_both(
    hard: Invalidate,
    soft: Invalidate,
    source: PurgeSource,
) -> impl Future<Output = ()> {
    join(hard.by(source).into_future(), soft.by(source).into_future()).map(drop)
}

/// The tag of every stored 404, if a write with this status has made something. Which URLs now exist
/// is more than the write can know, and a 404 is cheap to load again.
pub(crate) fn created(status: StatusCode) -> Option<Tag> {
    matches!(status, StatusCode::CREATED | StatusCode::SEE_OTHER).then_some(Tag::NOT_FOUND)
}

/// The URL that a write changes, as the reads of it are keyed.
pub(crate) fn address(request: &Parts, policy: &Policy) -> Address {
    let keying = &policy.spec().keying;
    if !keying.tidies() {
        return Address::of(request);
    }
    let mut request = request.clone();
    target::tidy(&mut request, keying);
    Address::of(&request)
}

/// What the response to an unsafe request purges (RFC 9111 §4.4, RFC 9875 §3).
fn purges(address: &Address, answer: &Answer, keeps_url: bool) -> Vec<Tag> {
    let headers = answer.headers();
    let mut tags: Vec<Tag> = groups::names(headers, groups::INVALIDATION)
        .iter()
        .map(|group| address.group_tag(group))
        .collect();
    if answer.status().is_success() || answer.status().is_redirection() {
        let named = [LOCATION, CONTENT_LOCATION].map(|name| address.resolve(headers.get(name)?));
        let urls = [address].into_iter().chain(named.iter().flatten());
        let is_purged = |url: &&Address| !keeps_url || url.tag() != address.tag();
        tags.extend(urls.filter(is_purged).map(Address::tag));
    }
    tags.extend(created(answer.status()));
    tags
}
