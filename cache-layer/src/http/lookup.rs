//! Where every request enters, and where a hit ends: no await, no box, and the key on the stack.

use std::sync::Arc;

use http::request::Parts;
use http::{Method, Request};
use http_body::Body;

use super::forward::{self, Origin};
use super::layer::{ResponseFuture, State};
use super::miss::Visit;
use super::nest::Nest;
use super::request::{self, Survey};
use super::respond::{self, Answer, Status};
use super::rules::directives::Directives;
use super::stored::Stored;
use super::{key, target};
use crate::decide::{Decision, Demand};
use crate::engine::Route;
use crate::model::{Content, Entry, KeyBuf, Outcome};
use crate::policy::Audience;
use crate::{Cache, Policy};

/// The cache and policy that a request meets, and what its way in adds to them.
#[derive(Clone, Copy)]
pub(super) struct Site<'a> {
    pub(super) cache: &'a Cache,
    pub(super) policy: &'a Policy,
    /// A further part of the key.
    pub(super) keyed: &'a [u8],
    /// The response is not for everyone, so other caches must not share it.
    pub(super) restricted: bool,
    /// The parameters for templates. It is called only when a load or refresh needs them.
    pub(super) parameters: &'a dyn Fn(&mut Parts) -> Vec<(String, String)>,
}

impl<'a> Site<'a> {
    #[inline]
    pub(super) fn new(cache: &'a Cache, policy: &'a Policy) -> Self {
        Self { cache, policy, keyed: &[], restricted: false, parameters: &request::parameters }
    }

    pub(super) fn route(&self, request: &Parts) -> Arc<Route> {
        self.cache.engine().route(
            self.policy.spec().name.as_deref().unwrap_or_else(|| request::route_name(request)),
        )
    }
}

/// What a lookup has found out about a request.
pub(super) struct Inquiry {
    pub(super) survey: Survey,
    pub(super) demand: Demand,
    pub(super) only_if_cached: bool,
    pub(super) key: KeyBuf,
    /// The length of the key without its variant.
    pub(super) base: usize,
    pub(super) seen: Option<Arc<Entry>>,
}

#[inline]
pub(super) fn serve<S, B>(
    site: Site<'_>,
    request: Request<B>,
    origin: impl FnOnce() -> S,
) -> ResponseFuture<S::Failure>
where
    S: Origin<B>,
    B: Body + Default + Send + 'static,
{
    let (mut request, body) = request.into_parts();
    let mut inquiry = Inquiry {
        survey: Survey::default(),
        demand: Demand::default(),
        only_if_cached: false,
        key: KeyBuf::default(),
        base: 0,
        seen: None,
    };
    let has_body = !body.is_end_stream() && body.size_hint().exact() != Some(0);
    if let Err(why) = inquiry.look(&site, &mut request, has_body) {
        return ResponseFuture(State::Waiting(forward::bypass(
            site,
            Request::from_parts(request, body),
            why,
            origin(),
        )));
    }
    ResponseFuture(match inquiry.hit(&site, &request) {
        Some((answer, Decision::Refresh)) => {
            Visit::new(site, request, inquiry).refresh(origin());
            State::Ready(Some(answer))
        }
        Some((answer, _)) => State::Ready(Some(answer)),
        None => State::Waiting(Box::pin(Visit::new(site, request, inquiry).miss(origin()))),
    })
}

impl Inquiry {
    /// Works out the key and reads the store, or says why the request is not for the cache.
    #[inline(always)]
    fn look(
        &mut self,
        site: &Site<'_>,
        request: &mut Parts,
        has_body: bool,
    ) -> Result<(), Outcome> {
        let (spec, credentials) = (site.policy.spec(), site.cache.credentials());
        let keying = &spec.keying;
        let depth = Nest::claim(request);
        if request.method != Method::GET && request.method != Method::HEAD {
            return Err(Outcome::Method);
        }
        if keying.sort_query || !keying.ignored_query.is_empty() {
            target::tidy_query(request, keying);
        }
        let (survey, host) = Survey::of(request, credentials);
        self.survey = survey;
        let is_wary = spec.ttl.is_some() && matches!(keying.audience, Audience::Anonymous);
        match () {
            () if survey.upgrade => return Err(Outcome::Upgrade),
            () if has_body => return Err(Outcome::RequestBody),
            () if spec.bypass.iter().any(|picks| picks(request)) => return Err(Outcome::Predicate),
            () if is_wary && survey.has_credentials() => return Err(Outcome::Credentials),
            () if survey.precondition => return Err(Outcome::Precondition),
            () => {}
        }
        if survey.directives && (spec.request_directives || spec.ttl.is_none()) {
            let directives = Directives::for_request(&request.headers, spec.request_directives);
            if directives.no_store {
                return Err(Outcome::RequestNoStore);
            }
            (self.demand, self.only_if_cached) = (directives.demand(), directives.only_if_cached);
        }

        key::write_url(&mut self.key, request, (survey, host), spec, depth);
        if !keying.is_by_url() && !key::write_extras(&mut self.key, request, keying, credentials) {
            return Err(Outcome::NoUser);
        }
        if !site.keyed.is_empty() {
            self.key.field(site.keyed);
        }
        self.base = self.key.bytes().len();

        let store = &site.cache.engine().store;
        self.seen = store.get(self.key.bytes());
        if let Some(Entry { content: Content::Varies(dimensions, _), .. }) = self.seen.as_deref() {
            key::write_variant(&mut self.key, &request.headers, dimensions, keying, credentials);
            self.seen = store.get(self.key.bytes());
        }
        Ok(())
    }

    /// The answer, if the entry that was seen gives one.
    #[inline(always)]
    fn hit(&self, site: &Site<'_>, request: &Parts) -> Option<(Answer, Decision)> {
        let (engine, entry) = (site.cache.engine(), self.seen.as_deref()?);
        let (stored, now) = (entry.value::<Stored>()?, engine.clock.now());
        let decision = engine.decide(entry, &site.policy.spec().rules, &self.demand, now);
        if decision == Decision::Load {
            return None;
        }
        let mut answer = match engine.count_hit(entry, decision, now) {
            Outcome::Hit => respond::hit(stored, entry.age(now)),
            outcome => respond::from_entry(entry, stored, now, Status::of(outcome, None)),
        };
        if self.survey.selective || request.method != Method::GET {
            answer = respond::tailor(answer, request);
        }
        Some((answer, decision))
    }
}
