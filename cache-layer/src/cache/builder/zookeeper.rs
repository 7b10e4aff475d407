//! The settings of ZooKeeper.

use std::time::Duration;

use super::CacheBuilder;

/// # ZooKeeper
impl CacheBuilder {
    /// Takes each load's lock from a ZooKeeper ensemble, given as `host:port[,host:port…][/path]`. Entries
    /// and purges stay in Redis or Memcached, one of which must be set too.
    ///
    /// ```
    /// let cache = cache_layer::Cache::builder().zookeeper("zk1:2181,zk2:2181,zk3:2181/shop");
    /// ```
    ///
    /// A lock is an ephemeral node under the path, which is made if it is missing. It outlives the
    /// ensemble's leader, and a store that evicts or forgets its lease. The session's timeout is the
    /// `lease`, as far as the servers allow. While ZooKeeper is away, the store's own
    /// lease keeps the fleet to one load.
    ///
    /// `build` rejects a malformed address, but not a server that is down. There is no TLS and no login.
    pub fn zookeeper(mut self, address: impl Into<String>) -> Self {
        self.backend.zookeeper = Some(address.into());
        self
    }

    /// How long a load waits for ZooKeeper's answer before it does without the lock. After a failure
    /// ZooKeeper is skipped, and probed every second. The default is 150 ms.
    pub fn zookeeper_deadline(mut self, deadline: Duration) -> Self {
        self.backend.zookeeper_deadline = deadline;
        self
    }
}
