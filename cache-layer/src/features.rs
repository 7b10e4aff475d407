//! Building a cache: the one place that knows every feature which wraps the engine from the start.

use crate::{BuildError, Cache, CacheBuilder};

impl CacheBuilder {
    /// Checks the settings and builds the cache. It does not wait for Redis, and succeeds while Redis
    /// is down.
    ///
    /// # Errors
    ///
    /// If a setting makes no sense. The error names it.
    pub fn build(self) -> Result<Cache, BuildError> {
        let cache = self.open()?;
        if let Some(attach) = self.attach_cdn {
            attach(&cache);
        }
        #[cfg(feature = "metrics")]
        crate::metrics::attach(&cache, self.metrics_name);
        Ok(cache)
    }
}
