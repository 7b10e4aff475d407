//! The subjects that one build of the benchmarks knows.

use anyhow::{Context, Result};

use crate::case::{self, Case};
use crate::subject::{self, Subject};

/// A named case that reads a typed value, with no HTTP.
pub type Typed = (&'static str, fn() -> Case);

/// The peers to compare with. The default has none.
#[derive(Clone, Copy, Default)]
pub struct Suite {
    /// Other caches of responses.
    pub peers: &'static [Subject],
    /// Other caches of typed values.
    pub typed_peers: &'static [Typed],
}

impl Suite {
    /// Prepares `SUBJECT/WORKLOAD`, such as `ttl/browser`, or a typed case, such as `get_or_load`.
    pub fn case(&self, name: &str) -> Result<Case> {
        if let Some((_, prepare)) = self.typed().find(|(typed, _)| *typed == name) {
            return Ok(prepare());
        }
        #[cfg(feature = "postgres")]
        if let Some(purging) = name.strip_prefix("followed/") {
            return crate::sections::tracking::hit::case(purging);
        }
        let (subject, workload) = name.split_once('/').unwrap_or((name, "hit"));
        case::prepare(self.subject(subject)?, workload)
    }

    pub(crate) fn subject(&self, name: &str) -> Result<Subject> {
        let all = || subject::OURS.iter().chain(self.peers);
        all().find(|subject| subject.name == name).copied().with_context(|| {
            let names: Vec<_> = all().map(|subject| subject.name).collect();
            format!("no subject `{name}`: choose one of {}", names.join(", "))
        })
    }

    /// `ours`, then the names of the peers.
    pub(crate) fn with_peers(&self, ours: &[&'static str]) -> Vec<&'static str> {
        ours.iter().copied().chain(self.peers.iter().map(|peer| peer.name)).collect()
    }

    pub(crate) fn typed(&self) -> impl Iterator<Item = Typed> {
        let ours: Typed = ("get_or_load", case::get_or_load);
        [ours].into_iter().chain(self.typed_peers.iter().copied())
    }
}
