//! What a running load has learnt of its result from the values that it read and the code that it ran.

use std::collections::BTreeSet;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Weak};

use super::{Entry, Families, Lifetimes, MAX_INHERITED_TAGS, Millis, Moment, SECOND, Tag};

/// How long what was built without a value may be served stale while it is built again.
const DEGRADED_WINDOW: Millis = 5 * SECOND;

#[derive(Clone, Default)]
#[cfg_attr(not(all(feature = "sqlx", unix)), allow(dead_code))]
pub(crate) struct Dependencies {
    tags: BTreeSet<Tag>,
    /// Those of the load's cache.
    pub(crate) families: Option<Arc<Families>>,
    /// When the first of the values expires.
    expires_at: Option<Millis>,
    /// The shortest lifetime that the code asked for.
    pub(crate) ttl: Option<Millis>,
    /// The result is not to be stored.
    pub(crate) declined: bool,
    /// Nor is it to be shared with those who wait for it.
    pub(crate) is_private: bool,
    /// Its key names a user.
    pub(crate) is_per_user: bool,
    /// Known only while queries are tracked.
    pub(crate) began: Option<Moment>,
    /// Set if it holds what was read before it began. Purges count from here.
    pub(crate) since: Option<Moment>,
    /// It read an entry that a soft purge had outdated.
    pub(crate) is_outdated: bool,
    /// Its policy takes nothing from the values that it reads.
    pub(crate) is_opted_out: bool,
    /// It is a refresh, which gains nothing from values that expire before this moment.
    pub(crate) must_outlast: Option<Millis>,
    /// Its policy makes tracked purges soft.
    pub(crate) lags: bool,
    /// The name of the load's route.
    pub(crate) route: Option<Arc<str>>,
    /// What the store held under the load's key.
    pub(crate) replaces: Weak<Entry>,
    /// Kept only for a load that is compared with an entry: the tables that it read, each with when it
    /// last changed, if that is known.
    pub(crate) tables: Option<Vec<(Arc<str>, Option<Millis>)>>,
    /// Set if a value that it read is found wrong, which may be long after it has ended.
    pub(crate) is_wrong: Option<Arc<AtomicBool>>,
    /// Each is shown all the tags of the result.
    pub(crate) audits: Vec<Audit>,
}

pub(crate) type Audit = Arc<dyn Fn(&[Tag]) + Send + Sync>;

impl Dependencies {
    pub(crate) fn tag(&mut self, tags: impl IntoIterator<Item = Tag>) {
        for tag in tags {
            // One more than fits is enough to tell.
            if self.tags.len() <= MAX_INHERITED_TAGS {
                self.tags.insert(tag);
            }
        }
    }

    /// Adds tags that the application chose.
    pub(crate) fn tag_by_name(&mut self, names: impl IntoIterator<Item: AsRef<str>>) {
        self.tag(self.families.clone().unwrap_or_default().entry_tags(names));
    }

    /// Takes on what a part of the load has read.
    pub(crate) fn inherit(&mut self, part: &Self) {
        self.is_outdated |= part.is_outdated;
        if part.is_private {
            self.keep_private();
        }
        if !self.is_opted_out {
            self.tag(part.tags.iter().copied());
            part.expires_at.into_iter().for_each(|moment| self.expire_at(moment));
            self.declined |= part.declined;
        }
    }

    pub(crate) fn keep_private(&mut self) {
        (self.declined, self.is_private) = (true, true);
    }

    pub(crate) fn with_tags(&self, own: &[Tag]) -> Vec<Tag> {
        self.tags.iter().chain(own).copied().collect()
    }

    pub(crate) fn expire_at(&mut self, moment: Millis) {
        self.expires_at = Some(self.expires_at.map_or(moment, |known| known.min(moment)));
    }

    pub(crate) fn keep_for(&mut self, ttl: Millis) {
        self.ttl = Some(self.ttl.map_or(ttl, |known| known.min(ttl)));
    }

    /// Adds the tags to a result's own, and shortens its life. Its stale windows are its policy's
    /// choice, and keep their length.
    pub(crate) fn apply(mut self, tags: &mut Vec<Tag>, life: &mut Lifetimes, now: Millis) {
        let is_degraded = self.tags.contains(&Tag::DEGRADED);
        if !self.tags.is_empty() {
            self.tags.extend(tags.iter());
            if self.tags.len() <= MAX_INHERITED_TAGS {
                *tags = self.tags.into_iter().collect();
            } else {
                tracing::warn!(
                    "a load that depends on more than {MAX_INHERITED_TAGS} tags is not cached: read \
                     fewer values in it, or give its policy `.bubbling(false)`"
                );
                self.declined = true;
            }
        }
        self.audits.iter().for_each(|audit| audit(tags));
        if let Some(expiry) = self.expires_at.filter(|_| !life.is_pinned()) {
            // A value may stay stale for a whole outage, in which not every request should load.
            life.fresh = life.fresh.min(if expiry > now { expiry - now } else { SECOND });
        }
        life.fresh = life.fresh.min(self.ttl.unwrap_or(Millis::MAX));
        if self.declined {
            *life = Lifetimes::DECLINED;
        } else if self.is_outdated {
            // Other nodes see only this short life, and this one also a mark on the entry.
            life.refresh_within(SECOND);
        }
        if is_degraded {
            life.fresh = life.fresh.min(SECOND);
            life.while_revalidating = life.while_revalidating.min(DEGRADED_WINDOW);
        }
    }
}
