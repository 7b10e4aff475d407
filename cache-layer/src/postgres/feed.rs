//! Which rows feed which tags.

use std::sync::Arc;

use super::error::{FollowError, Result};
use crate::core::{Family, Purge, PurgeKind, Tag};
use crate::policy::Template;
use crate::purge::Filter;

#[derive(Clone)]
pub(super) enum Target {
    Tags(PurgeKind),
    KnownIds(Arc<Filter>),
}

/// One template of one table.
pub(super) struct Feed {
    pub(super) table: String,
    pub(super) template: Template,
    pub(super) target: Target,
    /// What stands for every tag that it could name.
    pub(super) whole: Purge,
}

impl Feed {
    pub(super) fn new(table: String, template: &str, target: Target) -> Result<Self> {
        let template = Template::parse(template).map_err(FollowError::new)?;
        if table.contains('\0') {
            return Err(FollowError::new(format!("{table:?} is not the name of a table")));
        }
        let whole = match &target {
            Target::Tags(kind) => Purge { tag: Family::new(template.literals()).tag, kind: *kind },
            Target::KnownIds(filter) => filter.refill(),
        };
        Ok(Self { table, template, target, whole })
    }

    pub(super) fn family(&self) -> Option<Family> {
        matches!(self.target, Target::Tags(_)).then(|| Family::new(self.template.literals()))
    }

    /// Whether this is the purge that has its filter of known ids filled again.
    pub(super) fn is_refill(&self, purge: Purge) -> bool {
        matches!(self.target, Target::KnownIds(_)) && purge == self.whole
    }

    pub(super) fn purge(&self, text: &str) -> Purge {
        match &self.target {
            Target::Tags(kind) => Purge { tag: Tag::named(text), kind: *kind },
            Target::KnownIds(filter) => Purge { tag: filter.tag(text), kind: PurgeKind::Added },
        }
    }

    /// Differs between any two feeds that would purge differently.
    pub(super) fn describe(&self) -> String {
        let Self { table, template, whole, .. } = self;
        format!("{table:?} {:?} {} {}", template.text(), whole.tag.0, whole.kind as u8)
    }
}
