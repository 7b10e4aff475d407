//! Time as whole milliseconds on one node's monotonic clock.

use std::time::Duration;

use tokio::time::Instant;

/// A span, or a moment counted from the start of the cache. Signed, since an entry from Redis can
/// be older than this process.
pub(crate) type Millis = i64;

pub(crate) const SECOND: Millis = 1000;

/// Over a century. Every span saturates here, so sums of spans cannot overflow.
pub(crate) const FOREVER: Millis = 1 << 42;

/// Rounds up, so that a span that is not zero stays so.
pub(crate) fn millis(span: Duration) -> Millis {
    span.as_nanos().div_ceil(1_000_000).min(FOREVER as u128) as Millis
}

pub(crate) fn duration(span: Millis) -> Duration {
    Duration::from_millis(span.clamp(0, FOREVER) as u64)
}

/// The wall clock, for what must outlast the process.
pub(crate) fn unix_time() -> Millis {
    std::time::SystemTime::UNIX_EPOCH.elapsed().map_or(0, millis)
}

/// Reads tokio's clock, which tests can pause.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Clock(Instant);

impl Clock {
    pub(crate) fn start() -> Self {
        Self(Instant::now())
    }

    pub(crate) fn seconds(self) -> f64 {
        self.0.elapsed().as_secs_f64()
    }

    #[inline]
    pub(crate) fn now(self) -> Millis {
        let elapsed = self.0.elapsed();
        elapsed.as_secs() as Millis * SECOND + Millis::from(elapsed.subsec_millis())
    }
}
