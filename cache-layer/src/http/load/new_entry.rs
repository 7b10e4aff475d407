//! Making an entry of a response: the headers that the cache adds, and the variant that it is.

use bytes::Bytes;
use http::{HeaderMap, Method, StatusCode, header};

use super::cdn;
use super::origin_request::{Labels, OriginRequest};
use crate::core::{Lifetimes, Tag};
use crate::engine::NewEntry;
use crate::http::response::cached::{CachedResponse, OwnFields};
use crate::http::response::text;
use crate::http::rules::{directives, privacy, vary};

impl OriginRequest {
    pub(crate) fn not_found_tag(&self, status: StatusCode) -> Option<Tag> {
        let is_absent = matches!(status, StatusCode::NOT_FOUND | StatusCode::GONE);
        (is_absent && self.policy.spec().ttl.is_some()).then_some(Tag::NOT_FOUND)
    }

    /// The entry for a whole response that may be stored, and its headers if they are final.
    pub(crate) fn new_entry(
        &self,
        mut head: http::response::Parts,
        body: Bytes,
        life: Lifetimes,
        mut labels: Labels,
        revalidated: bool,
    ) -> (NewEntry, Option<HeaderMap>) {
        let (spec, headers) = (self.policy.spec(), &head.headers);
        let names = Vec::from_iter(labels.1.iter().map(|name| &**name));
        labels.0.extend(self.mark_of_life(head.status, &life));
        labels.0.extend(self.marks_of_templates(&names));
        let mut added = OwnFields::new();
        let is_head = self.head.method == Method::HEAD;
        if is_head && body.is_empty() {
            // A handler just for HEAD describes a body that it does not send.
            let length = headers.get(header::CONTENT_LENGTH).cloned();
            added.extend(length.map(|length| (header::CONTENT_LENGTH, length)));
        } else if head.status == StatusCode::OK && !headers.contains_key(header::ETAG) {
            added.extend(text::entity_tag(&body).map(|tag| (header::ETAG, tag)));
        }
        // RFC 9110 §6.6.1. Under a `ttl` policy the server dates each answer, and `Age` says the rest.
        if spec.ttl.is_none() && !headers.contains_key(header::DATE) {
            added.extend(text::date_now().map(|date| (header::DATE, date)));
        }
        let advertises =
            spec.advertise && spec.ttl.is_some() && !headers.contains_key(header::CACHE_CONTROL);
        let advertised = advertises
            .then(|| directives::advertisement(&life))
            .flatten()
            .map(|value| (header::CACHE_CONTROL, value));
        let mut tags = labels.0;
        tags.extend(self.not_found_tag(head.status));
        // A CDN would not know what else is in the key.
        let is_private = self.restricted || (self.keyed && advertised.is_some());
        let for_cdn = || cdn::tag_fields(spec, &self.seen, headers, &tags, &names);
        match (self.anonymous || !is_private).then(for_cdn).flatten() {
            Some(tag_fields) => added.extend(advertised.into_iter().chain(tag_fields)),
            None => {
                let mut headers = headers.clone();
                headers.extend(advertised);
                added.extend(privacy::fields(&headers, &spec.targeted_fields));
            }
        }

        if self.anonymous {
            let names = vary::including(headers, self.credentials.all_headers());
            added.extend(names.map(|names| (header::VARY, names)));
        }

        let variant = self.variant_of(headers);
        let personal = self.keyed
            || self.restricted
            || !self.unknown.is_empty()
            || (self.is_open_to_credentials() && self.flags.has_credentials());
        // What is advertised may yet be shortened, and an earlier `Cache-Status` is merged with this one's.
        let is_final = !advertises && !headers.contains_key(header::CACHE_STATUS);
        let mut stored = CachedResponse::new(head.status, &mut head.headers, added, &names, body);
        stored.replayable =
            (self.anonymous || !personal) && !is_head && head.status == StatusCode::OK;
        (stored.revalidated, stored.router) = (revalidated, Some(self.router));
        (
            NewEntry { value: Box::new(stored), life, tags, variant },
            is_final.then_some(head.headers),
        )
    }
}
