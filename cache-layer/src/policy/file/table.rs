//! A TOML table from route pattern to policy.

use std::fmt;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use matchit::InsertError;
use percent_encoding::percent_decode_str;
use serde::de::{Deserializer, MapAccess, Visitor};
use toml::Spanned;

use super::Settings;
use super::postgres::Section;
use crate::Policy;
use crate::policy::settings::Value;

/// The matcher panics beyond this.
const MAX_PARAMETERS: usize = 25;

/// Reading takes some fifty times a file's size in memory, on a node that is serving.
const MAX_BYTES: usize = 1 << 20;
const TOO_LARGE: &str = "a table of policies may have at most 1 MiB of text";

/// The file's text, or why it cannot be had. No more of it is read than a table may have.
pub(crate) fn read_file(path: &Path) -> Result<String, String> {
    let mut bytes = Vec::new();
    let read = |file: std::fs::File| file.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes);
    match std::fs::File::open(path).and_then(read).map_err(|error| error.to_string())? {
        ..=MAX_BYTES => String::from_utf8(bytes).map_err(|_| "it must be saved as UTF-8".into()),
        _ => Err(TOO_LARGE.into()),
    }
}

/// A policy for each route pattern, read from TOML, for [`Cache::layer_from`](crate::Cache::layer_from)
/// or [`Cache::reloadable_layer`](crate::Cache::reloadable_layer).
///
/// Patterns are written as for axum, and match the whole path that the client sent. The settings are
/// those of the `#[cached]` attribute. A route is named by its pattern unless it has a `name`.
///
/// Inside an axum `Router`, `{id}` does not cover a segment that has a route of its own, such as
/// `/users/me`. Around a router, or over `nest_service`, the layer cannot see the routes, so exclude
/// such a path yourself. `{*rest}` covers every route below it, except one that an `{id}` pattern has
/// left uncached in that way.
///
/// ```
/// let policies: cache_layer::Policies = r#"
///     ["/users/{id}"]
///     ttl = "30s"
///     public = true
///     tags = ["user:{id}"]
///
///     ["/users/0"]
///     exclude = true
/// "#.parse()?;
/// # Ok::<(), cache_layer::PoliciesError>(())
/// ```
#[derive(Clone, Debug)]
pub struct Policies {
    /// Each pattern's place in `cached`, or `None` if it is excluded.
    routes: matchit::Router<Option<usize>>,
    cached: Vec<(Box<str>, Policy)>,
    /// The patterns that the tables before a reload cached, with policies that serve only for writes.
    retired: matchit::Router<Policy>,
    text: blake3::Hash,
    postgres: Box<Section>,
}

impl Policies {
    /// Reads the table from a file.
    ///
    /// # Errors
    ///
    /// If the file cannot be read, is over 1 MiB or has no route, a setting is unknown or malformed, a
    /// tag misspells a parameter, or two patterns conflict.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self, PoliciesError> {
        let path = path.as_ref();
        Self::from_text_of(path, read_file(path))
    }

    /// `text` is the file's, or why it could not be read.
    pub(crate) fn from_text_of(
        path: &Path,
        text: Result<String, String>,
    ) -> Result<Self, PoliciesError> {
        text.map_err(|cause| PoliciesError { file: None, line: None, cause })
            .and_then(|text| text.parse())
            .map_err(|error| PoliciesError { file: Some(path.into()), ..error })
    }

    pub(crate) fn is_same_text(&self, other: &Self) -> bool {
        self.text == other.text
    }

    pub(crate) fn has_same_sections(&self, other: &Self) -> bool {
        self.postgres == other.postgres
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &Policy> {
        self.cached.iter().map(|(_, policy)| policy)
    }

    /// This table as the one that follows `old`.
    pub(crate) fn after(mut self, old: &Self, revision: u32) -> Self {
        for (_, policy) in &mut self.cached {
            *policy = policy.clone().edit(|spec| spec.rules.revision = revision);
        }
        self.retired = old.retired.clone();
        for (pattern, policy) in &old.cached {
            let for_writes = Policy::ttl(Duration::ZERO).edit(|spec| {
                spec.name.clone_from(&policy.spec().name);
                spec.keying.ignore_host = policy.spec().keying.ignore_host;
                spec.keying.ignored_query.clone_from(&policy.spec().keying.ignored_query);
            });
            // A conflict is with a pattern that covers the same paths.
            let _ = self.retired.insert(&**pattern, for_writes);
        }
        self
    }

    /// A policy for a write to `path`, if an earlier table may have left entries that it must purge.
    pub(crate) fn retired(&self, path: &str) -> Option<&Policy> {
        Some(self.retired.at(path).ok()?.value)
    }

    /// The policy for `path`, which the application serves by `route`. A parameter does not stand for a
    /// segment that the route spells out: `/users/me` is another handler than `/users/{id}`.
    #[inline]
    pub(crate) fn policy(&self, path: &str, route: &str) -> Option<&Policy> {
        let (pattern, policy) = &self.cached[(*self.routes.at(path).ok()?.value)?];
        let is_another =
            |(wanted, served): (&str, &str)| wanted.contains('{') && !served.contains('{');
        let segments = pattern.split('/').zip(route.split('/'));
        let mut segments = segments
            .take_while(|(wanted, served)| !wanted.contains("{*") && !served.contains("{*"));
        (**pattern == *route || !segments.any(is_another)).then_some(policy)
    }

    /// The decoded parameters of the pattern that `path` matches.
    pub(crate) fn parameters(&self, path: &str) -> Vec<(String, String)> {
        let Ok(matched) = self.routes.at(path) else { return Vec::new() };
        let decode = |value| percent_decode_str(value).decode_utf8_lossy().into_owned();
        matched.params.iter().map(|(name, value)| (name.into(), decode(value))).collect()
    }

    #[cfg(feature = "postgres")]
    pub(crate) fn postgres(&self) -> &Section {
        &self.postgres
    }

    fn insert(&mut self, pattern: &str, mut settings: Settings) -> Result<(), String> {
        if let Some(fault) = pattern_fault(pattern) {
            return Err(fault.into());
        }
        settings.given.insert(0, ("name", Value::Text(pattern.into(), None)));
        let place = (!settings.exclude).then_some(self.cached.len());
        if place.is_some() {
            let policy = settings.into_policy()?;
            let names = pattern.split(['{', '}']).skip(1).step_by(2);
            let path = Vec::from_iter(names.map(|name| name.trim_start_matches('*')));
            let required = || policy.spec().templates.iter().flat_map(|it| it.required());
            if let Some(name) = required().find(|name| !path.contains(name))
                && !policy.spec().names_all(&path)
            {
                return Err(format!(
                    "a tag names `{name}`, which the pattern does not have: check the spelling, or \
                     write `{{{name}?}}` for a query parameter"
                ));
            }
            self.cached.push((pattern.into(), policy));
        }
        self.routes.insert(pattern, place).map_err(|error| match error {
            InsertError::Conflict { with } => format!("the pattern conflicts with {with:?}"),
            InsertError::InvalidParam => "a parameter is written `{name}`".into(),
            error => error.to_string().to_lowercase(),
        })
    }
}

/// What the matcher would accept, and then never match.
fn pattern_fault(pattern: &str) -> Option<&'static str> {
    if !pattern.starts_with('/') {
        Some("a pattern begins with `/`")
    } else if pattern.contains(['?', '#']) || pattern.contains(char::is_whitespace) {
        Some("a pattern is a path alone, without a query or spaces")
    } else if pattern.split('/').any(|segment| segment.starts_with([':', '*'])) {
        Some("write `{name}` for one segment, and `{*name}` for the rest of the path")
    } else if pattern.matches('{').count() > MAX_PARAMETERS {
        Some("the pattern has too many parameters")
    } else {
        None
    }
}

/// What a paste has left in a line that is not TOML, and that the parser's words would not reveal.
fn paste_fault(line: &str) -> Option<String> {
    if line.trim_start().starts_with("```") {
        return Some("; remove this Markdown code fence".into());
    }
    let is_lookalike = |c: &char| {
        !c.is_ascii() && (c.is_whitespace() || matches!(c, '‘' | '’' | '“' | '”' | '\u{200b}'))
    };
    let code = u32::from(line.chars().find(is_lookalike)?);
    Some(format!("; the line has U+{code:04X}, which TOML does not take for a space or a quote"))
}

/// A file's routes, and its one section that is not a route.
#[derive(Default)]
struct File {
    routes: Vec<(Spanned<String>, Settings)>,
    postgres: Option<Box<Section>>,
}

impl<'de> Visitor<'de> for File {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a table of routes")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(key) = map.next_key::<Spanned<String>>()? {
            if cfg!(feature = "postgres") && key.get_ref() == "postgres" {
                self.postgres = Some(map.next_value()?);
            } else {
                self.routes.push((key, map.next_value()?));
            }
        }
        Ok(self)
    }
}

impl FromStr for Policies {
    type Err = PoliciesError;

    fn from_str(text: &str) -> Result<Self, PoliciesError> {
        let fault = |offset: Option<usize>, cause: String| PoliciesError {
            file: None,
            line: offset
                .map(|end| text.bytes().take(end).filter(|&byte| byte == b'\n').count() + 1),
            cause,
        };
        if text.len() > MAX_BYTES {
            return Err(fault(None, TOO_LARGE.into()));
        }
        let start = |error: &toml::de::Error| error.span().map(|span| span.start);
        let file = toml::Deserializer::parse(text).map_err(|error| {
            let mut fault = fault(start(&error), error.message().into());
            let line = fault.line.and_then(|line| text.lines().nth(line - 1));
            fault.cause.extend(line.and_then(paste_fault));
            fault
        })?;
        let File { mut routes, postgres } = (file.deserialize_map(File::default()))
            .map_err(|error| fault(start(&error), error.message().into()))?;
        if routes.is_empty() && postgres.is_none() {
            // More likely a file cut short than a wish to leave the origin unprotected.
            return Err(fault(None, "there is no route, such as `[\"/products/{id}\"]`".into()));
        }
        // In the file's order, so that a conflict is laid at the later pattern.
        routes.sort_by_key(|(pattern, _)| pattern.span().start);

        let mut policies = Self {
            routes: matchit::Router::new(),
            cached: Vec::new(),
            retired: matchit::Router::new(),
            text: blake3::hash(text.as_bytes()),
            postgres: postgres.unwrap_or_default(),
        };
        for (pattern, settings) in routes {
            let (offset, pattern) = (pattern.span().start, pattern.get_ref());
            policies
                .insert(pattern, settings)
                .map_err(|cause| fault(Some(offset), format!("in {pattern:?}, {cause}")))?;
        }
        Ok(policies)
    }
}

/// Why a table of [`Policies`] was refused. It displays the file, the line and the cause.
pub struct PoliciesError {
    file: Option<PathBuf>,
    line: Option<usize>,
    cause: String,
}

impl fmt::Display for PoliciesError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.file, self.line) {
            (Some(file), Some(line)) => write!(f, "{}, line {line}: ", file.display())?,
            (Some(file), None) => write!(f, "{}: ", file.display())?,
            (None, Some(line)) => write!(f, "line {line}: ")?,
            (None, None) => {}
        }
        f.write_str(&self.cause)
    }
}

/// As `Display`, since this is what an operator reads when `main` returns the error.
impl fmt::Debug for PoliciesError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for PoliciesError {}
