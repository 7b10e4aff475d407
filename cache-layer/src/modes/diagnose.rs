//! Finding the cause of a mismatch, by asking the origin again: as the caller, as another caller, and
//! with one header changed at a time.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::check::{Asking, Check};
use super::fingerprint::Fingerprint;
use super::mismatch::{Finding, MismatchCause};
use crate::core::{Millis, SECOND};

/// Long enough for a timestamp in whole seconds to move.
const TICK: Duration = Duration::from_millis(1100);

/// The most headers that are tried for one leak.
const MAX_HEADERS: usize = 12;

const BETWEEN_CREDENTIAL_CHECKS: Millis = 10 * SECOND;

impl Check {
    /// `own` is from over a second ago. `None` if the origin failed or was too busy to say.
    pub(super) async fn diagnose(
        &mut self,
        stored: &Fingerprint,
        own: &Fingerprint,
    ) -> Option<Finding> {
        let noise = Some(MismatchCause::Noise.by(None));
        let now = self.probe(self.replay.again(), own).await?;
        if now != *own {
            // One more change could be one more write. Noise goes on changing.
            if now == *stored || self.probe(self.replay.again(), own).await? != now {
                return noise;
            }
            tokio::time::sleep(TICK).await;
            if self.probe(self.replay.again(), own).await? != now {
                return noise;
            }
        }

        let another = self.replay.as_another();
        if let Some(asking) = another
            && self.probe(asking, own).await? != now
        {
            let (differences, mut header) = (self.replay.differences(), None);
            for (name, asking) in differences.into_iter().take(MAX_HEADERS) {
                if self.probe(asking, own).await? != now {
                    header = Some(name);
                    break;
                }
            }
            // Those answers differed by their callers only if the origin has stood still meanwhile.
            let has_stood_still = self.probe(self.replay.again(), own).await? == now;
            return if has_stood_still { Some(MismatchCause::Leak.by(header)) } else { noise };
        }

        Some(match self.replay.other_credential(self.route().heeds_credentials.load(Relaxed)) {
            Some(credential) => MismatchCause::Leak.by(Some(credential)),
            None => MismatchCause::MissingPurge.by(None),
        })
    }

    /// An answer that can be compared with `own`.
    async fn probe(&mut self, asking: Asking, own: &Fingerprint) -> Option<Fingerprint> {
        self.modes.charge(self.engine.clock.now());
        self.ask(asking).await.filter(|answer| answer.encoding == own.encoding)
    }

    /// Callers who are all signed in may all agree, and still not get what a load would.
    pub(super) async fn check_credentials(mut self, own: Fingerprint) -> Option<()> {
        let ((credential, asking), now) =
            (self.replay.without_credentials()?, self.engine.clock.now());
        let take_turn = |next| (now >= next).then_some(now + BETWEEN_CREDENTIAL_CHECKS);
        self.route().next_credential_check.fetch_update(Relaxed, Relaxed, take_turn).ok()?;
        let _permit = self.modes.admit(now)?;
        let bare = self.ask(asking).await.filter(|it| it.encoding == own.encoding)?;
        // Noise, or a write in between, would show in the caller's own answer too.
        let differs = bare != own && self.ask_again().await? == own;
        self.route().heeds_credentials.store(differs, Relaxed);
        differs.then(|| self.report(MismatchCause::Leak.by(Some(credential)), None))
    }
}
