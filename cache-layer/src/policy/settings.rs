//! The one table of the settings that a file or an attribute can give a policy, and their checks.
//!
//! The checks are `const`, so that a bad attribute does not compile. The macros know no setting's name
//! or range: they hand over what was written.

use std::convert::identity;
use std::num::NonZeroUsize;
use std::time::Duration;

use http::HeaderName;

use super::{Policy, Template};
use crate::core::Mode;

/// A setting's value as it was written. A list is given member by member.
#[derive(Clone, Copy, Debug)]
pub enum Value<S> {
    /// `name`, or `name = false`.
    Flag(bool),
    /// `name = 4`.
    Number(f64),
    /// `name = "30s"`, with the duration that the text reads as.
    Text(S, Option<Duration>),
    /// One member of `name("a", "b")`.
    Member(S),
}

/// A setting's name and its value.
pub type Given<'a> = (&'a str, Value<&'a str>);

/// What the settings are for.
#[derive(Clone, Copy, Debug)]
pub enum Subject {
    /// A route.
    Route,
    /// A handler with a `#[key]` argument.
    KeyedRoute,
    /// A memoized function, which has no request.
    Function,
}

/// The form of a setting's value, and the method that takes it.
#[derive(Clone, Copy)]
pub(super) enum Kind {
    Ttl,
    Start(fn() -> Policy),
    Flag(fn(Policy) -> Policy),
    Switch(fn(Policy, bool) -> Policy),
    Span(fn(Policy, Duration) -> Policy),
    Wait(fn(Policy, Duration) -> Policy),
    Lead,
    /// With the least and the most.
    Count(fn(Policy, usize) -> Policy, f64, f64),
    Share,
    Mode,
    Text(fn(Policy, &str) -> Policy),
    Texts(fn(Policy, &str) -> Policy),
    Headers(fn(Policy, HeaderName) -> Policy),
    Tags,
}

pub(super) struct Setting {
    pub(super) name: &'static str,
    pub(super) kind: Kind,
    /// What to say of a value that it does not take.
    pub(super) advice: &'static str,
    /// What to say if it is given to a function and needs a request.
    not_for_functions: Option<&'static str>,
}

macro_rules! table {
    (any { $($any:ident: $any_kind:expr, $any_advice:expr;)+ }
     routes { $($route:ident: $route_kind:expr, $route_advice:expr;)+ }) => {
        const TABLE: &[Setting] = &[
            $(table!($any, $any_kind, $any_advice, None),)+
            $(table!($route, $route_kind, $route_advice, Some(concat!(
                "a function has no setting `", stringify!($route), "`, which is about HTTP"
            ))),)+
        ];
        pub(super) const UNKNOWN: &str = concat!(
            "unknown setting, expected one of" $(, " `", stringify!($any), "`")+ $(, " `", stringify!($route), "`")+
        );
    };
    ($name:ident, $kind:expr, $advice:expr, $not_for_functions:expr) => {
        Setting {
            name: stringify!($name),
            kind: $kind,
            advice: concat!("`", stringify!($name), "` ", $advice),
            not_for_functions: $not_for_functions,
        }
    };
}

macro_rules! must_be {
    (flag) => {
        "must be true or false"
    };
    (duration) => {
        "must be a duration with its unit, in quotes, such as \"30s\" or \"5m\""
    };
    (text) => {
        "must be a text in quotes"
    };
    (list) => {
        "must be a list of texts"
    };
    (headers) => {
        "must be a list of names of headers"
    };
}

table! {
    any {
        ttl: Kind::Ttl, must_be!(duration);
        pinned: Kind::Start(Policy::pinned), must_be!(flag);
        stale: Kind::Span(Policy::stale_while_revalidate), must_be!(duration);
        stale_if_error: Kind::Span(Policy::stale_if_error), must_be!(duration);
        soft_timeout: Kind::Span(Policy::soft_timeout), must_be!(duration);
        negative_ttl: Kind::Span(Policy::negative_ttl), must_be!(duration);
        refresh_ahead: Kind::Lead, "must be \"auto\", or a duration such as \"5s\"";
        tags: Kind::Tags, must_be!(list);
        bubbling: Kind::Switch(Policy::bubbling), must_be!(flag);
        soft_tracking: Kind::Switch(Policy::soft_tracking), must_be!(flag);
        check_purges: Kind::Flag(Policy::check_purges), must_be!(flag);
        name: Kind::Text(Policy::name), must_be!(text);
        origin_limit: Kind::Count(origin_limit, 1.0, f64::MAX), "must be a whole number, at least 1";
        breaker: Kind::Switch(Policy::breaker), must_be!(flag);
        breaker_window: Kind::Count(Policy::breaker_window, 2.0, 10_000.0), "must be from 2 to 10,000";
        breaker_cooldown: Kind::Wait(Policy::breaker_cooldown), "must be above zero, with its unit, as in \"5s\"";
        single_flight: Kind::Switch(Policy::single_flight), must_be!(flag);
        early_refresh: Kind::Switch(Policy::early_refresh), must_be!(flag);
        jitter: Kind::Switch(Policy::jitter), must_be!(flag);
        mode: Kind::Mode, "must be \"off\", \"shadow\" or \"on\"";
        verify: Kind::Share, "must be from 0 to 1, as a share of the hits";
        compare_ignoring: Kind::Texts(Policy::compare_ignoring), must_be!(list);
    }
    routes {
        http: Kind::Start(Policy::http), must_be!(flag);
        public: Kind::Flag(Policy::public), must_be!(flag);
        client_cache: Kind::Flag(Policy::client_cache), must_be!(flag);
        key_headers: Kind::Headers(Policy::key_header), must_be!(headers);
        key_cookies: Kind::Texts(Policy::key_cookie), must_be!(list);
        sort_query: Kind::Flag(Policy::sort_query), must_be!(flag);
        ignore_query: Kind::Texts(Policy::ignore_query), must_be!(list);
        ignore_host: Kind::Flag(Policy::ignore_host), must_be!(flag);
        scope: Kind::Text(Policy::scope), must_be!(text);
        cache_post: Kind::Flag(Policy::cache_post), must_be!(flag);
        sort_json: Kind::Flag(Policy::sort_json), must_be!(flag);
        max_request_body: Kind::Count(Policy::max_request_body, 0.0, f64::MAX), "must be a number of bytes";
        advertise: Kind::Flag(Policy::advertise), must_be!(flag);
        send_surrogate_key: Kind::Flag(Policy::send_surrogate_key), must_be!(flag);
        send_cache_tag: Kind::Flag(Policy::send_cache_tag), must_be!(flag);
        request_directives: Kind::Flag(Policy::request_directives), must_be!(flag);
        targeted_fields: Kind::Headers(Policy::targeted_field), must_be!(headers);
    }
}

/// Not of a policy: it says in a table of routes that a pattern has none.
pub(super) const EXCLUDE: &Setting = &table!(exclude, Kind::Flag(identity), must_be!(flag), None);

pub(super) const REPLAYS_CREDENTIALS: &str = "a policy keyed by user cannot refresh ahead, since \
    that would keep and replay the user's credentials";

const ONE_START: &str = "a policy needs exactly one of `ttl`, `http` and `pinned`";

fn origin_limit(policy: Policy, loads: usize) -> Policy {
    NonZeroUsize::new(loads).into_iter().fold(policy, Policy::origin_limit)
}

impl Setting {
    pub(super) const fn named(name: &str) -> Option<&'static Self> {
        let mut rest = TABLE;
        while let [setting, later @ ..] = rest {
            if is(setting.name, name) {
                return Some(setting);
            }
            rest = later;
        }
        None
    }

    pub(super) fn is_list(&self) -> bool {
        matches!(self.kind, Kind::Texts(_) | Kind::Headers(_) | Kind::Tags)
    }

    /// What is wrong with this value for it, if anything.
    pub(super) const fn fault(&self, value: Value<&str>) -> Option<&'static str> {
        let is_good = match (self.kind, value) {
            // The parser takes it for months, which is seldom what was meant.
            (
                Kind::Ttl | Kind::Span(_) | Kind::Wait(_) | Kind::Lead,
                Value::Text(text, Some(_)),
            ) if has_any(text, b"M") => {
                return Some("`M` is ambiguous: write `m` for minutes, or `months`");
            }
            (Kind::Tags, Value::Member(text)) => return Template::fault(text),
            (Kind::Start(_) | Kind::Flag(_) | Kind::Switch(_), Value::Flag(_))
            | (Kind::Ttl | Kind::Span(_) | Kind::Lead, Value::Text(_, Some(_)))
            | (Kind::Text(_), Value::Text(..))
            | (Kind::Texts(_), Value::Member(_)) => true,
            (Kind::Wait(_), Value::Text(_, Some(wait))) => !wait.is_zero(),
            (Kind::Lead, Value::Text(text, None)) => is(text, "auto"),
            (Kind::Count(_, least, most), Value::Number(it)) => {
                least <= it && it <= most && it % 1.0 == 0.0
            }
            (Kind::Share, Value::Number(share)) => 0.0 <= share && share <= 1.0,
            (Kind::Mode, Value::Text(text, _)) => mode(text).is_some(),
            (Kind::Headers(_), Value::Member(text)) => is_token(text),
            _ => false,
        };
        if is_good { None } else { Some(self.advice) }
    }

    /// Gives the policy a value that has no [fault](Self::fault).
    fn apply(&self, policy: Policy, value: Value<&str>) -> Policy {
        match (self.kind, value) {
            (Kind::Flag(set), Value::Flag(true)) => set(policy),
            (Kind::Switch(set), Value::Flag(on)) => set(policy, on),
            (Kind::Span(set) | Kind::Wait(set), Value::Text(_, Some(span))) => set(policy, span),
            (Kind::Lead, Value::Text(_, Some(lead))) => policy.refresh_ahead(lead),
            (Kind::Lead, _) => policy.refresh_ahead_auto(),
            (Kind::Count(set, ..), Value::Number(count)) => set(policy, count as usize),
            (Kind::Share, Value::Number(share)) => policy.verify(share),
            (Kind::Mode, Value::Text(text, _)) => mode(text).into_iter().fold(policy, Policy::mode),
            (Kind::Text(set), Value::Text(text, _)) | (Kind::Texts(set), Value::Member(text)) => {
                set(policy, text)
            }
            (Kind::Headers(set), Value::Member(name)) => name.parse().into_iter().fold(policy, set),
            (Kind::Tags, Value::Member(tag)) if tag.contains('{') => policy.tag_template(tag),
            (Kind::Tags, Value::Member(tag)) => policy.tag(tag),
            _ => policy,
        }
    }
}

/// What is wrong with a known setting's value, if anything.
pub const fn value_fault((name, value): Given<'_>) -> Option<&'static str> {
    if let Some(setting) = Setting::named(name) { setting.fault(value) } else { None }
}

/// Why the setting at `index` cannot be given, alone or beside the others. An index past the end asks
/// what is missing.
pub const fn fault(all: &[Given<'_>], index: usize, subject: Subject) -> Option<&'static str> {
    if index >= all.len() {
        return if starts(all) == 0 { Some(ONE_START) } else { None };
    }
    let (name, value) = all[index];
    let Some(setting) = Setting::named(name) else { return Some(UNKNOWN) };
    if let (Subject::Function, Some(fault)) = (subject, setting.not_for_functions) {
        return Some(fault);
    } else if matches!(value, Value::Flag(false)) {
        return None;
    }
    let (has_key, is_public) = (matches!(subject, Subject::KeyedRoute), is_on(all, "public"));
    match setting.kind {
        Kind::Ttl | Kind::Start(_) if starts(all.split_at(index).0) > 0 => Some(ONE_START),
        Kind::Lead if is_on(all, "client_cache") || (has_key && !is_public) => {
            Some(REPLAYS_CREDENTIALS)
        }
        _ if !is(name, "client_cache") => None,
        _ if is_public => Some("a policy cannot be both `public` and `client_cache`"),
        _ if has_key => Some("`client_cache` is for a client, and `#[key]` keeps users apart"),
        _ => None,
    }
}

/// What is wrong with a template, if anything.
pub const fn template_fault(text: &str) -> Option<&'static str> {
    Template::fault(text)
}

/// The policy of settings that have no [`fault`], with the `templates` that name a function's arguments.
pub fn policy(all: &[Given<'_>], templates: &[&str], subject: Subject) -> Policy {
    let settings = || all.iter().filter_map(|&(name, value)| Some((Setting::named(name)?, value)));
    let start = settings().find_map(|(setting, value)| match (setting.kind, value) {
        (Kind::Ttl, Value::Text(_, ttl)) => ttl.map(Policy::ttl),
        (Kind::Start(start), Value::Flag(true)) => Some(start()),
        _ => None,
    });
    let start = start.unwrap_or_else(|| Policy::ttl(Duration::ZERO));
    let start = start.edit(|spec| spec.argument_templates = Template::of_attribute(templates));
    let policy = settings().fold(start, |policy, (setting, value)| setting.apply(policy, value));
    match subject {
        // The marked arguments say who the user is, and reach the key by another way.
        Subject::KeyedRoute if !is_on(all, "public") => policy.per_user(|_| Some("")),
        _ => policy,
    }
}

/// The check of a policy's method.
#[track_caller]
pub(super) fn expect(name: &str, value: Value<&str>) {
    if let Some(fault) = value_fault((name, value)) {
        panic!("{fault}");
    }
}

/// How many of the settings say how long entries live.
const fn starts(mut all: &[Given<'_>]) -> usize {
    let mut count = 0;
    while let [(name, value), rest @ ..] = all {
        let is_start =
            matches!(Setting::named(name), Some(Setting { kind: Kind::Ttl | Kind::Start(_), .. }));
        (all, count) = (rest, count + (is_start && !matches!(value, Value::Flag(false))) as usize);
    }
    count
}

const fn is_on(mut all: &[Given<'_>], wanted: &str) -> bool {
    while let [(name, value), rest @ ..] = all {
        if is(name, wanted) {
            return matches!(value, Value::Flag(true));
        }
        all = rest;
    }
    false
}

const fn mode(text: &str) -> Option<Mode> {
    match text.as_bytes() {
        b"off" => Some(Mode::Off),
        b"shadow" => Some(Mode::Shadow),
        b"on" => Some(Mode::On),
        _ => None,
    }
}

/// RFC 9110 §5.6.2.
const fn is_token(text: &str) -> bool {
    let mut rest = text.as_bytes();
    while let [b'!'..=b'~', later @ ..] = rest {
        rest = later;
    }
    !text.is_empty() && rest.is_empty() && !has_any(text, b"\"(),/:;<=>?@[\\]{}")
}

const fn is(a: &str, b: &str) -> bool {
    let (mut a, mut b) = (a.as_bytes(), b.as_bytes());
    while let ([x, rest_of_a @ ..], [y, rest_of_b @ ..]) = (a, b)
        && *x == *y
    {
        (a, b) = (rest_of_a, rest_of_b);
    }
    a.is_empty() && b.is_empty()
}

const fn has_any(text: &str, bytes: &[u8]) -> bool {
    let mut pair = 0;
    while pair < text.len() * bytes.len() {
        if text.as_bytes()[pair / bytes.len()] == bytes[pair % bytes.len()] {
            return true;
        }
        pair += 1;
    }
    false
}
