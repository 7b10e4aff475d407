//! Polling, for what happens in real time.

use std::time::{Duration, Instant};

/// Long enough for a machine whose cores are all busy. Only a failing test waits this long.
const PATIENCE: Duration = Duration::from_secs(60);
const PAUSE: Duration = Duration::from_millis(20);

/// Polls until `check` holds, and panics naming `what` if it has not within a minute.
///
/// ```
/// # async fn example(redis: cache_layer_tests::Redis) {
/// cache_layer_tests::eventually("Redis is empty", async || redis.keys("*").is_empty()).await;
/// # }
/// ```
pub async fn eventually(what: &str, mut check: impl AsyncFnMut() -> bool) {
    let start = Instant::now();
    while !check().await {
        assert!(start.elapsed() < PATIENCE, "gave up waiting until {what}");
        tokio::time::sleep(PAUSE).await;
    }
}

/// [`eventually`] for code that is not async.
#[track_caller]
pub fn eventually_blocking(what: &str, mut check: impl FnMut() -> bool) {
    let start = Instant::now();
    while !check() {
        assert!(start.elapsed() < PATIENCE, "gave up waiting until {what}");
        std::thread::sleep(PAUSE);
    }
}
