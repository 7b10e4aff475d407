//! The settings for modes and verification.

use super::CacheBuilder;
use crate::core::Mode;

/// # Modes and verification
impl CacheBuilder {
    /// The cache's mode until it is [switched](crate::Cache::set_mode). The default is [`Mode::On`].
    pub fn mode(mut self, mode: Mode) -> Self {
        self.modes.mode = mode;
        self
    }

    /// Loads this share of the fresh hits in memory again, and [compares](crate::Verification). The
    /// default is zero. A [policy](crate::Policy::verify) can choose its own.
    ///
    /// The load repeats the client's request, with its credentials even under a `public` policy, and
    /// its answer goes to nobody. So leave out a route whose reads have effects, such as renewing a
    /// token. The load runs in the background at the guard's lowest priority, within the
    /// [limit](Self::verify_rate), and not at all while calls queue or the breaker is open. It counts
    /// among the route's loads.
    ///
    /// The cached values that such a load reads are verified with it, unless their policy says zero.
    ///
    /// A wrong entry is purged on every node. To tell a leak from a missing purge, the cache keeps the
    /// heads of the last 1,024 requests that loaded, without their credentials.
    pub fn verify(mut self, share: f64) -> Self {
        self.modes.share = share;
        self
    }

    /// The most loads in a second that verification and shadow mode begin on this node, eight at a time.
    /// The default is 50. A search for a cause that has begun may go over it.
    pub fn verify_rate(mut self, per_second: u32) -> Self {
        self.modes.rate = per_second;
        self
    }

    /// For tests: verifies every hit before it is returned, outside every limit. End the test with
    /// [`Cache::assert_no_mismatch`](crate::Cache::assert_no_mismatch).
    ///
    /// The handler so runs for a hit too. A hit that differs takes a second or two.
    pub fn verify_every_hit(mut self) -> Self {
        self.modes.every_hit = true;
        self
    }

    /// Gives every response a [`CacheOutcome`](crate::CacheOutcome) extension. It is off by default,
    /// because an extension costs a hit three allocations.
    pub fn outcome_extension(mut self, on: bool) -> Self {
        self.settings.outcome_extension = on;
        self
    }
}
