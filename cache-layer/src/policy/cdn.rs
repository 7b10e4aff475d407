//! The settings for a CDN in front.

use http::HeaderName;

use super::Policy;

/// A header in which a CDN learns a response's tags.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum TagHeader {
    SurrogateKey,
    CacheTag,
}

impl TagHeader {
    pub(crate) const ALL: [Self; 2] = [Self::SurrogateKey, Self::CacheTag];

    pub(crate) const fn name(self) -> HeaderName {
        match self {
            Self::SurrogateKey => const { HeaderName::from_static("surrogate-key") },
            Self::CacheTag => const { HeaderName::from_static("cache-tag") },
        }
    }

    pub(crate) fn separator(self) -> &'static str {
        match self {
            Self::SurrogateKey => " ",
            Self::CacheTag => ",",
        }
    }
}

/// # A CDN in front
impl Policy {
    /// Sends each entry's tags in `Surrogate-Key`, for Fastly or Varnish, so that
    /// [`on_cdn_purge`](crate::CacheBuilder::on_cdn_purge) can purge their copies.
    ///
    /// The header has a [key](crate::CdnPurge::keys) for everything that would purge the entry, such as
    /// its URL and the values that it was built from. It also has the response's own tags as text, where
    /// they are printable ASCII without the separator. It does not tell the CDN to keep the response:
    /// send `Cache-Control` for that, or [`advertise`](Self::advertise).
    ///
    /// A CDN must keep nothing that a purge would miss. So only a fresh entry goes out as it is, and
    /// these answers are marked `private`:
    ///
    /// - one that is stale, or that a purge overtook;
    /// - one that does not come from an entry, as after a bypass or with a slow or large body;
    /// - one whose header would pass 8,000 bytes, which is some 600 keys. That is logged.
    ///
    /// An entry that is private anyway gets no header.
    pub fn send_surrogate_key(self) -> Self {
        self.send(TagHeader::SurrogateKey)
    }

    /// Like [`send_surrogate_key`](Self::send_surrogate_key), in `Cache-Tag`, for Cloudflare.
    pub fn send_cache_tag(self) -> Self {
        self.send(TagHeader::CacheTag)
    }

    fn send(self, header: TagHeader) -> Self {
        self.edit(|spec| {
            let is_sent = |it: &TagHeader| *it == header || spec.keying.tag_headers.contains(it);
            spec.keying.tag_headers = TagHeader::ALL.into_iter().filter(is_sent).collect();
        })
    }
}
