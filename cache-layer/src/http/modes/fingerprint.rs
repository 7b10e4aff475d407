//! A response's fingerprint, made of its body as that arrives.

use bytes::Bytes;
use http::header::{CONTENT_ENCODING, CONTENT_TYPE, LOCATION};
use http::response::Parts;
use http::{HeaderValue, StatusCode};
use xxhash_rust::xxh3::Xxh3Default;

use crate::Policy;
use crate::http::rules::verdict;
use crate::modes::{Field, Fingerprint};
use crate::policy::hash;

pub(crate) struct Fingerprinter {
    policy: Policy,
    head: [u64; 3],
    encoding: u64,
    hasher: Box<Xxh3Default>,
    /// The response so far, if it has fields, or the policy's comparison or predicates need all of it.
    whole: Option<(Parts, Vec<Bytes>)>,
    pub(crate) length: usize,
}

impl Fingerprinter {
    /// `None` for a failure or a part of a response, which says nothing about an entry.
    pub(crate) fn new(head: &Parts, policy: &Policy) -> Option<Self> {
        let is_part = matches!(head.status, StatusCode::NOT_MODIFIED | StatusCode::PARTIAL_CONTENT);
        let field = |name| head.headers.get(name).map(HeaderValue::as_bytes);
        let needs_all = field(CONTENT_TYPE).is_some_and(|it| it.windows(4).any(|it| it == b"json"))
            || !(policy.spec().comparison.is_exact() && policy.spec().bodies.store.is_empty());
        (!is_part && !verdict::is_failure(head.status)).then(|| Self {
            policy: policy.clone(),
            head: [hash(head.status.as_u16()), hash(field(CONTENT_TYPE)), hash(field(LOCATION))],
            encoding: hash(field(CONTENT_ENCODING)),
            hasher: Box::default(),
            whole: needs_all.then(|| (head.clone(), Vec::new())),
            length: 0,
        })
    }

    pub(crate) fn add(&mut self, piece: &Bytes) {
        self.length += piece.len();
        match &mut self.whole {
            Some((_, pieces)) => pieces.push(piece.clone()),
            None => self.hasher.update(piece),
        }
    }

    /// `None` for a response that the policy would not store, such as an error with status 200.
    pub(crate) fn finish(self) -> Option<Fingerprint> {
        let spec = self.policy.spec();
        let (body, inner) = match self.whole.map(|(head, pieces)| (head, pieces.concat())) {
            Some((head, body)) if spec.bodies.store.iter().all(|accepts| accepts(&head, &body)) => {
                spec.comparison.hash_body(&body)
            }
            Some(_) => return None,
            None => (self.hasher.digest(), Vec::new()),
        };
        let head = [":status", "Content-Type", "Location"].into_iter().zip(self.head);
        let fields = head.map(|(name, hash)| Field::new(name, hash)).chain(inner).collect();
        Some(Fingerprint { content: hash((self.head, body)), encoding: self.encoding, fields })
    }
}
