//! The `[postgres]` section of a file of policies.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::core::PurgeKind;
use crate::policy::Template;

#[derive(Clone, Copy, Debug, PartialEq, serde::Deserialize)]
#[serde(try_from = "String")]
struct Span(Duration);

impl TryFrom<String> for Span {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let span = humantime::parse_duration(&text).ok().filter(|_| !text.contains('M'));
        let fault =
            || format!("{text:?} is not a duration with its unit, such as \"30s\" or \"5m\"");
        span.map(Self).ok_or_else(fault)
    }
}

#[derive(Clone, Debug, Default, PartialEq, serde::Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Section {
    pub(crate) slot: Option<String>,
    pub(crate) publication: Option<String>,
    max_staleness: Option<Span>,
    tables: BTreeMap<String, Table>,
}

#[derive(Clone, Debug, Default, PartialEq, serde::Deserialize)]
#[serde(
    default,
    deny_unknown_fields,
    expecting = "a table such as `{ tags = [\"product:{id}\"] }`"
)]
struct Table {
    tags: Vec<Template>,
    soft: Vec<Template>,
}

#[cfg_attr(not(feature = "postgres"), allow(dead_code))]
impl Section {
    pub(crate) fn max_staleness(&self) -> Option<Duration> {
        self.max_staleness.map(|Span(bound)| bound)
    }

    /// Each tag, after the name of its table.
    pub(crate) fn tables(&self) -> impl Iterator<Item = (&str, &str, PurgeKind)> {
        self.tables.iter().flat_map(|(name, table)| {
            let hard = table.tags.iter().map(|tag| (tag, PurgeKind::Hard));
            let tags = hard.chain(table.soft.iter().map(|tag| (tag, PurgeKind::Soft)));
            tags.map(move |(tag, kind)| (&**name, tag.text(), kind))
        })
    }
}
