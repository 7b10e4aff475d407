//! What to cache, for whom and for how long. Plain data: the modules above act on it.

mod bodies;
mod cdn;
mod comparison;
mod credentials;
mod file;
mod keying;
#[cfg_attr(not(feature = "macros"), allow(dead_code, unreachable_pub))]
pub mod settings;
mod template;

use std::fmt;
use std::hash::BuildHasher;
use std::num::{NonZeroI64, NonZeroUsize};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use http::HeaderName;
use http::request::Parts;

use self::bodies::Bodies;
pub(crate) use self::cdn::TagHeader;
pub(crate) use self::comparison::{Comparison, hash};
pub(crate) use self::credentials::{API_KEY, Credentials, ExtensionType};
#[cfg(feature = "toml")]
pub(crate) use self::file::read_file;
#[cfg(feature = "toml")]
pub use self::file::{Policies, PoliciesError};
pub(crate) use self::keying::{Audience, Keying};
use self::settings::Value;
pub(crate) use self::template::{Hole, Template, names_all};
use crate::core::{Ahead, FOREVER, Lifetimes, Millis, Mode, Rules, SECOND, millis};
use crate::purge::Filter;

const NEGATIVE_TTL: Millis = 5 * SECOND;

/// How a route or a value is cached. It is cheap to clone.
///
/// ```
/// # use {cache_layer::Policy, std::time::Duration};
/// let policy = Policy::ttl(Duration::from_secs(30))
///     .stale_while_revalidate(Duration::from_secs(300))
///     .tag_template("product:{id}")
///     .public();
/// ```
///
/// Whatever the policy, `Vary` is honoured, and a response with `Set-Cookie` or `Vary: *` goes only to
/// the client that asked for it. So does one with `Cache-Control: private` or `no-store`, unless
/// [`client_cache`](Self::client_cache), a [targeted field](Self::targeted_field) or `must-understand`
/// sets that aside.
#[derive(Clone)]
#[must_use]
pub struct Policy(Arc<Spec>);

pub(crate) type Predicate = Arc<dyn Fn(&Parts) -> bool + Send + Sync>;

#[derive(Clone, Default)]
pub(crate) struct Spec {
    /// `None` takes lifetimes from the response's headers.
    pub(crate) ttl: Option<Millis>,
    pub(crate) while_revalidating: Millis,
    pub(crate) if_error: Millis,
    negative_ttl: Option<Millis>,
    pub(crate) rules: Rules,
    pub(crate) name: Option<Box<str>>,
    pub(crate) tags: Vec<Box<str>>,
    pub(crate) templates: Vec<Template>,
    /// Those of `#[cached]` that name arguments, which its handler fills.
    pub(crate) argument_templates: Vec<Template>,
    pub(crate) known: Vec<(Arc<Filter>, Template)>,
    pub(crate) keying: Keying,
    pub(crate) bypass: Vec<Predicate>,
    pub(crate) bodies: Bodies,
    pub(crate) advertise: bool,
    pub(crate) request_directives: bool,
    pub(crate) checks_purges: bool,
    pub(crate) targeted_fields: Vec<HeaderName>,
    pub(crate) comparison: Comparison,
    fingerprint: OnceLock<[u8; 8]>,
    /// Equal for policies that give a value the same tags and lifetimes.
    pub(crate) terms: u64,
}

impl Spec {
    #[inline]
    pub(crate) fn fingerprint(&self) -> &[u8; 8] {
        self.fingerprint.get_or_init(|| self.keying.fingerprint(self.ttl.is_none()))
    }

    fn hash_of_terms(&self) -> u64 {
        let life = (self.ttl, self.while_revalidating, self.if_error, self.negative_ttl);
        let rest = (self.rules.soft_timeout, self.keying.is_by_url(), &self.tags, &self.templates);
        foldhash::quality::FixedState::default().hash_one((life, rest))
    }

    /// Whether a CDN in front is told the tags, and so counts on hearing of every purge.
    #[inline]
    pub(crate) fn sends_tags(&self) -> bool {
        !self.keying.tag_headers.is_empty()
    }

    /// The lifetimes of a value that is fresh for `ttl`.
    pub(crate) fn lifetimes(&self, ttl: Millis) -> Lifetimes {
        let needs_window = self.rules.soft_timeout.is_some() && self.if_error == 0 && ttl > 0;
        let implied = needs_window.then(|| (self.while_revalidating + ttl).min(FOREVER));
        Lifetimes {
            while_revalidating: self.while_revalidating,
            if_error: implied.unwrap_or(self.if_error),
            ..Lifetimes::fresh_for(ttl)
        }
    }

    /// How long this policy lets an entry live, whichever policy stored it: as its loader chose, if it
    /// did, and else by whether anything was found.
    pub(crate) fn allowed_life(&self, chosen: Option<Millis>, is_not_found: bool) -> Lifetimes {
        match chosen {
            None if is_not_found => self.negative_lifetimes(),
            _ => self.lifetimes(chosen.or(self.ttl).unwrap_or(0)),
        }
    }

    /// The lifetimes of "no such thing", which is never served stale.
    pub(crate) fn negative_lifetimes(&self) -> Lifetimes {
        Lifetimes::fresh_for(self.negative_ttl.unwrap_or(NEGATIVE_TTL.min(self.ttl.unwrap_or(0))))
    }

    /// Those that give an entry its tags.
    pub(crate) fn tag_templates(&self) -> impl Iterator<Item = &Template> {
        self.templates.iter().chain(&self.argument_templates)
    }

    /// Whether its templates name every one of a path's parameters. If not, a name that the path lacks
    /// may be a misspelling of one that it has.
    pub(crate) fn names_all(&self, path: &[&str]) -> bool {
        names_all(self.tag_templates().chain(self.known.iter().map(|it| &it.1)), path)
    }
}

/// A lifetime that a user gave. Only a pinned entry lives for ever.
pub(crate) fn lifetime(span: Duration) -> Millis {
    millis(span).min(FOREVER - 1)
}

/// # Lifetimes
impl Policy {
    /// Keeps a response for `ttl`, whatever its headers say about lifetimes.
    ///
    /// It stores statuses 200, 203, 204, 301 and 308, and 404 and 410 for the
    /// [negative TTL](Self::negative_ttl). A request with credentials bypasses the cache until you
    /// choose [`public`](Self::public) or [`per_user`](Self::per_user).
    pub fn ttl(ttl: Duration) -> Self {
        Self::new(Some(lifetime(ttl)))
    }

    /// Follows the response's headers, as RFC 9111 and RFC 5861 tell a shared cache.
    ///
    /// Stale windows set on the policy apply to responses that have a lifetime, name no window, and do
    /// not forbid one.
    pub fn http() -> Self {
        Self::new(None)
    }

    /// Like [`ttl`](Self::ttl), but entries never expire and are not evicted.
    ///
    /// Replace one with a [soft purge](crate::Invalidate::soft) or [`Cache::set`](crate::Cache::set).
    /// Pinned entries take at most a quarter of the memory; further ones can be evicted.
    ///
    /// A warning says when that happens. A 404 or `None` is not pinned.
    pub fn pinned() -> Self {
        Self::new(Some(FOREVER))
    }

    fn new(ttl: Option<Millis>) -> Self {
        let rules = Rules {
            single_flight: true,
            early_refresh: true,
            jitter: ttl.is_some(),
            bubbling: true,
            patience: 1,
            ..Rules::default()
        };
        let spec = Spec { ttl, rules, ..Spec::default() };
        Self(Arc::new(Spec { terms: spec.hash_of_terms(), ..spec }))
    }

    #[inline]
    pub(crate) fn spec(&self) -> &Spec {
        &self.0
    }

    #[track_caller]
    pub(crate) fn edit(mut self, change: impl FnOnce(&mut Spec)) -> Self {
        let spec = Arc::make_mut(&mut self.0);
        spec.fingerprint.take();
        change(spec);
        spec.terms = spec.hash_of_terms();
        spec.rules.engages_modes = spec.rules.mode != Mode::On || spec.rules.verify.is_some();
        let replays = spec.keying.audience.is_by_user() && spec.rules.ahead.is_some();
        assert!(!replays, "{}", settings::REPLAYS_CREDENTIALS);
        self
    }

    /// For this long after expiry, serves the old entry at once while one refresh runs.
    pub fn stale_while_revalidate(self, window: Duration) -> Self {
        self.edit(|spec| spec.while_revalidating = lifetime(window))
    }

    /// For this long after expiry, serves the old entry when a load fails, times out or is shed.
    pub fn stale_if_error(self, window: Duration) -> Self {
        self.edit(|spec| spec.if_error = lifetime(window))
    }

    /// Past expiry, waits this long for the fresh answer, and then serves the old one while the load
    /// goes on. It is for data where fresh matters, but not at any price.
    ///
    /// The old entry may be as old as [`stale_if_error`](Self::stale_if_error) allows. Without that
    /// setting its window is one more TTL, in which it also stands in for a load that fails.
    /// [`Policy::http`] has no such default. Within a
    /// [`stale_while_revalidate`](Self::stale_while_revalidate) window nobody waits at all, and after a
    /// hard purge there is no old entry.
    pub fn soft_timeout(self, wait: Duration) -> Self {
        self.edit(|spec| {
            spec.rules.soft_timeout = Some(millis(wait).try_into().unwrap_or(u32::MAX))
        })
    }

    /// How long a 404, a 410 or a `None` is kept. The default is 5 s, or the TTL if that is shorter.
    /// Zero turns negative caching off. [`Policy::http`] goes by the response's headers instead.
    pub fn negative_ttl(self, ttl: Duration) -> Self {
        self.edit(|spec| spec.negative_ttl = Some(lifetime(ttl)))
    }

    /// Refreshes an entry `lead` before it expires, with no request needed to trigger that, if it has
    /// been asked for since it was loaded. An entry that nobody asks for expires.
    ///
    /// `lead` is at most half of the lifetime. The entry keeps a copy of the request's head, without
    /// credentials, which counts against the memory budget.
    ///
    /// One node of a fleet does each refresh. A request whose credentials reach the handler is never
    /// kept.
    ///
    /// # Panics
    ///
    /// If the policy is keyed by user.
    #[track_caller]
    pub fn refresh_ahead(self, lead: Duration) -> Self {
        self.edit(|spec| spec.rules.ahead = Some(Ahead::By(millis(lead))))
    }

    /// Like [`refresh_ahead`](Self::refresh_ahead), with `lead` chosen for each key from how long its
    /// loads have taken and how often it is asked for.
    ///
    /// It is at least twice the time of the last load, plus 100 ms.
    ///
    /// # Panics
    ///
    /// If the policy is keyed by user.
    #[track_caller]
    pub fn refresh_ahead_auto(self) -> Self {
        self.edit(|spec| spec.rules.ahead = Some(Ahead::Adaptive))
    }
}

/// # Tags
impl Policy {
    /// Tags every entry, for [`Cache::invalidate_tag`](crate::Cache::invalidate_tag). The text is
    /// taken as it is.
    ///
    /// Braces in it are not filled, which is what [`tag_template`](Self::tag_template) is for. If they
    /// name a parameter of the request, the response is not stored, and the log says why.
    pub fn tag(self, tag: impl Into<String>) -> Self {
        self.edit(|spec| spec.tags.push(tag.into().into()))
    }

    /// Tags every response with a template such as `product:{id}`, filled from the path parameter or
    /// else the query parameter of that name. Write `{lang?}` for one that may be absent, which is then
    /// empty. A [value](crate::Cache::get_or_load) has no parameters, so give it a plain tag.
    ///
    /// A response gets the tag both as the client spelt it and in its usual spelling: a number without
    /// leading zeros, a UUID with hyphens, and anything else in lower case. So `/products/007` is purged
    /// by `product:7`. `{name:lower}` gives the lower case alone.
    ///
    /// A response whose tag cannot be filled would escape its purge, so it is not stored, and an error
    /// is logged. A misspelt name must not be taken for a query parameter. So on a route with a path
    /// parameter that no template names, only a name that is marked `?` is read from the query.
    ///
    /// # Panics
    ///
    /// If the template is malformed, as axum does for a route.
    #[track_caller]
    pub fn tag_template(self, template: &str) -> Self {
        let template = expect_template(template);
        self.edit(|spec| spec.templates.push(template))
    }

    /// Reads the fleet's purge log before each answer, so that a hard purge which has returned
    /// [`Reach::Everywhere`](crate::Reach::Everywhere) on any node holds here at once.
    ///
    /// A hit then costs a round trip to Redis or Memcached, shared by all who wait at that moment. For
    /// clients that can carry a header or a cookie, [`read_your_writes`](crate::Cache::read_your_writes)
    /// costs less.
    ///
    /// While the log cannot be read, nothing stored is served: each caller waits for a load that began
    /// after it came, and shares that with others. So do the values that a handler reads, while those
    /// inside a value's loader follow their own policies.
    pub fn check_purges(self) -> Self {
        self.edit(|spec| spec.checks_purges = true)
    }

    /// Whether tags and lifetimes bubble up. On by default.
    ///
    /// A [value](crate::Cache::get_or_load) that is read inside a cached handler or another loader, on
    /// a hit too, passes its tags and its remaining lifetime up to what is being built. So a purge of
    /// the value's key or tag also purges the page, and the page expires no later than the value.
    ///
    /// Off, entries under this policy take nothing from the values that they read, and pass nothing up.
    ///
    /// - The page keeps its own stale windows. One that is [pinned](Self::pinned) takes only the tags.
    /// - A page that is built from a stale value is fresh for a second.
    /// - So is one that goes on after a value has failed to load, even if it is pinned. It has the
    ///   value's tags, and is served stale for at most 5 s.
    /// - A page's refresh loads the values that expire with it, so that the new page lasts longer.
    /// - A value that its loader [declined](crate::Caching::never) to store keeps the page from being
    ///   stored. One that its policy does not keep passes only its tags.
    /// - A page that depends on more than 65,536 tags is not stored, and that is logged.
    /// - A value that is read on a task which the load has spawned passes up too.
    /// - Nothing passes from one [`Cache`](crate::Cache) to another, from a response, or from a worker
    ///   that was running before the load, unless that uses [`in_current_load`](crate::in_current_load).
    pub fn bubbling(self, on: bool) -> Self {
        self.edit(|spec| spec.rules.bubbling = on)
    }

    /// Makes the purges that come from tracked queries [soft](crate::Invalidate::soft), for a busy
    /// list that may lag: it is served while it is refreshed, even to the client who wrote. The
    /// default is hard. A `TRUNCATE`, a change to the schema and your own tags still purge as they do.
    pub fn soft_tracking(self, on: bool) -> Self {
        self.edit(|spec| spec.rules.soft_tracking = on)
    }
}

#[track_caller]
pub(crate) fn expect_template(text: &str) -> Template {
    match Template::parse(text) {
        Ok(template) => template,
        Err(fault) => panic!("{fault}"),
    }
}

/// # Protection
impl Policy {
    /// Names the route in stats and logs. Routes with the same name share a breaker.
    ///
    /// The default is axum's route pattern, `*` where there is none, and `values` for values. A cache
    /// keeps 512 names apart, and counts the rest as `other`. Values without a name have a breaker for
    /// each loader and each prefix of a key, such as `price:`.
    pub fn name(self, name: &str) -> Self {
        self.edit(|spec| spec.name = Some(name.into()))
    }

    /// Gives the route a limit of its own on loads at once, in place of the cache's and the fleet's.
    ///
    /// Use it for a second database. Routes with the same [`name`](Self::name) and the same limit
    /// share it.
    pub fn origin_limit(self, loads: NonZeroUsize) -> Self {
        self.edit(|spec| spec.rules.limit = Some(loads))
    }

    /// Whether the route has a circuit breaker, whatever the [cache's](crate::CacheBuilder::breaker)
    /// setting.
    pub fn breaker(self, on: bool) -> Self {
        self.edit(|spec| spec.rules.breaker = Some(on))
    }

    /// The route's own [`breaker_window`](crate::CacheBuilder::breaker_window).
    ///
    /// # Panics
    ///
    /// Unless it is from 2 to 10,000.
    #[track_caller]
    pub fn breaker_window(self, failures: usize) -> Self {
        settings::expect("breaker_window", Value::Number(failures as f64));
        self.edit(|spec| spec.rules.breaker_window = Some(failures as u16))
    }

    /// The route's own [`breaker_cooldown`](crate::CacheBuilder::breaker_cooldown).
    ///
    /// # Panics
    ///
    /// If it is zero.
    #[track_caller]
    pub fn breaker_cooldown(self, wait: Duration) -> Self {
        settings::expect("breaker_cooldown", Value::Text("", Some(wait)));
        self.edit(|spec| spec.rules.breaker_cooldown = NonZeroI64::new(millis(wait)))
    }

    /// Whether requests for one key share a load. On by default. Off, every miss calls the origin and
    /// Redis holds no entries, which is useful only for comparison.
    pub fn single_flight(self, on: bool) -> Self {
        self.edit(|spec| spec.rules.single_flight = on)
    }

    /// Whether a request may start a refresh shortly before expiry (XFetch). On by default.
    pub fn early_refresh(self, on: bool) -> Self {
        self.edit(|spec| spec.rules.early_refresh = on)
    }

    /// Whether TTLs are shortened a little at random, so that entries loaded together do not expire
    /// together. On by default, except for [`Policy::http`].
    pub fn jitter(self, on: bool) -> Self {
        self.edit(|spec| spec.rules.jitter = on)
    }
}

/// # Other caches and clients
impl Policy {
    /// Tells clients and CDNs this policy's lifetimes in `Cache-Control`, unless the handler set that
    /// header. A purge cannot reach a client's copy. Where the key holds more than the URL, which a CDN
    /// would not know, they go out with `private`.
    ///
    /// To let a CDN share such a route, have its handler send `Vary` and its own `Cache-Control`. A
    /// pinned policy says `no-cache`.
    pub fn advertise(self) -> Self {
        self.edit(|spec| spec.advertise = true)
    }

    /// Obeys a request's `no-cache`, `no-store`, `max-age`, `min-fresh`, `max-stale`,
    /// `stale-if-error` and `only-if-cached`.
    ///
    /// Off by default, because they let any client force a load. Such requests still share a load.
    ///
    /// [`Policy::http`] obeys the last three without this.
    pub fn request_directives(self) -> Self {
        self.edit(|spec| spec.request_directives = true)
    }

    /// Under [`Policy::http`], obeys a targeted field (RFC 9213) such as `CDN-Cache-Control` in place
    /// of `Cache-Control` and `Expires`. Of several, the first named that a response has applies.
    pub fn targeted_field(self, name: HeaderName) -> Self {
        self.edit(|spec| spec.targeted_fields.push(name))
    }
}

impl fmt::Debug for Policy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let spec = self.spec();
        f.debug_struct("Policy")
            .field("name", &spec.name)
            .field("ttl", &spec.ttl.map(crate::core::duration))
            .field("tags", &spec.tags)
            .finish_non_exhaustive()
    }
}
