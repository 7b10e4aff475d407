//! Holding a response that another policy stored to this request's.

use http::StatusCode;

use super::origin_request::OriginRequest;
use crate::core::{Content, Entry, Lifetimes, Millis, Tag};
use crate::http::request::address::Address;
use crate::http::response::cached::CachedResponse;
use crate::http::rules::groups;
use crate::policy::Template;

/// Carried by a response that outlives its policy's TTL because its handler said so. Nothing purges it.
fn own_ttl() -> Tag {
    Tag::derive("own-ttl", &[])
}

/// Carried by a response for which this template gave no tag, as with an empty list. Nothing purges it.
fn unfilled(template: &Template) -> Tag {
    Tag::derive("unfilled", &[template.text().as_bytes()])
}

fn is_filled(template: &Template, names: &[&str]) -> bool {
    names.iter().any(|name| template.fits(name))
}

impl OriginRequest {
    /// Shortens the entry's life to what the policy allows. Returns false if it may be another
    /// router's, or lacks one of the policy's tags and so would escape that tag's purges.
    pub(crate) fn conform(&self, entry: &mut Entry) -> bool {
        let Some(stored) = entry.value::<CachedResponse>() else { return true };
        let spec = self.policy.spec();
        if !stored.router.map_or(self.trusts_unmarked, |mark| mark == self.router) {
            return false;
        }
        let stored_router = stored.router;
        let groups =
            stored_router.map_or_else(|| groups::of_response(&stored.original()), |_| Vec::new());
        // Only the handler can fill these, so any tag of the right form will do.
        let was_applied =
            |it: &Template| is_filled(it, &stored.tags()) || entry.tags.contains(&unfilled(it));
        if !spec.argument_templates.iter().all(was_applied) {
            return false;
        }
        let chosen = entry.tags.contains(&own_ttl()).then_some(entry.life.fresh);
        if let Some(allowed) = self.allowed_life(chosen, stored.status) {
            let stored_for = entry.life;
            entry.life.keep_within(allowed);
            if let Content::Value(value) = &mut entry.content
                && entry.life != stored_for
            {
                value.shorten(&entry.life);
            }
        }
        if stored_router.is_none() {
            self.add_address_tags(entry, &groups);
        }
        let named = self.tags.names.as_ref().unwrap_or(&spec.tags).iter();
        let ids = self.tags.ids.iter().map(|(_, id)| *id);
        named.map(|name| Tag::named(name)).chain(ids).all(|tag| entry.tags.contains(&tag))
    }

    /// A response of the first release has its URL's tags only as that was spelt, and a purge names the
    /// normal form.
    fn add_address_tags(&self, entry: &mut Entry, groups: &[String]) {
        let address = Address::of(&self.head);
        let of_groups = groups.iter().map(|group| address.group_tag(group));
        let missing = address.entry_tags().into_iter().chain(of_groups);
        let missing = missing.filter(|tag| !entry.tags.contains(tag));
        let mut tags = Vec::from_iter(entry.tags.iter().copied().chain(missing));
        tags.sort_unstable();
        entry.tags = tags.into();
    }

    /// What a new response must carry for [`conform`](Self::conform) to leave its life as it is.
    pub(super) fn mark_of_life(&self, status: StatusCode, life: &Lifetimes) -> Option<Tag> {
        let allowed = self.allowed_life(None, status)?;
        (life.fresh > allowed.fresh || life.total() > allowed.total()).then(own_ttl)
    }

    /// What one with the tags `names` must carry for [`conform`](Self::conform) to find none missing.
    pub(super) fn marks_of_templates(&self, names: &[&str]) -> Vec<Tag> {
        let templates = self.policy.spec().argument_templates.iter();
        templates.filter(|it| !is_filled(it, names)).map(unfilled).collect()
    }

    /// `None` if the response's headers decide.
    fn allowed_life(&self, chosen: Option<Millis>, status: StatusCode) -> Option<Lifetimes> {
        let (spec, is_not_found) =
            (self.policy.spec(), matches!(status, StatusCode::NOT_FOUND | StatusCode::GONE));
        spec.ttl.map(|_| spec.allowed_life(chosen, is_not_found))
    }
}
