//! One value at a time.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::LoadError;
use super::codec::{self, Format};
use super::loader::Source;
use crate::core::KeyBuf;
use crate::{Cache, Policy, Reach};

/// # Values
impl Cache {
    /// The value under `key`, or else the result of `loader`, which runs once for the whole fleet.
    ///
    /// The policy's lifetimes, tags and protection apply, and [`Policy::http`] keeps nothing. `None` is
    /// kept for the negative TTL. A hit in memory clones the value, so wrap a large one in an `Arc`.
    ///
    /// A stored value is held to the policy of whoever reads it. It is a miss if it is older than that
    /// allows, lacks one of its tags, or is of another type.
    ///
    /// A value goes to the backend only if it is equal to what its MessagePack reads back as, which is
    /// why it must be `PartialEq`. One that is not, as with a field that serde skips, stays on the node
    /// that loaded it, and that is logged. For a type without those traits, use
    /// [`local_values`](Self::local_values).
    ///
    /// The loader can choose tags, a lifetime or not to store with [`Caching::apply`](crate::Caching::apply).
    /// Inside a cached handler or another loader, the value's tags and remaining lifetime
    /// [pass up](Policy::bubbling) to what is being built.
    ///
    /// There is no request here, so `key` says who shares the value: put the user or tenant in it. The
    /// policy's [scope](Policy::scope) and [task-locals](crate::CacheBuilder::propagate_task_local) are
    /// added to it. Under a policy that keys or tags by something of a request, such as
    /// [`per_user`](Policy::per_user), nothing is stored or shared, and that is logged once.
    ///
    /// The loader runs as a task of its own, and may run again to refresh, so it owns what it needs.
    /// It may ask for other keys, as may a handler under the layer: such loads borrow their caller's
    /// permit, so a full guard cannot deadlock.
    ///
    /// ```
    /// # use {cache_layer::{Cache, Policy}, std::{io, time::Duration}};
    /// # async fn read_price(id: u64) -> io::Result<Option<u32>> { Ok(Some(499)) }
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let (cache, id) = (Cache::builder().build()?, 7);
    /// let policy = Policy::ttl(Duration::from_secs(30)).tag(format!("product:{id}"));
    /// let price = cache.get_or_load(format!("price:{id}"), &policy, move || read_price(id)).await?;
    /// # assert_eq!(price, Some(499)); Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// If the load fails and no stale value may stand in.
    ///
    /// # Limits
    ///
    /// - Loaders that wait for each other get [`LoadError::Cycle`] on one node, and time out across
    ///   nodes.
    /// - Keys that begin with `cache-layer:` are reserved.
    pub async fn get_or_load<T, E, F, Fut>(
        &self,
        key: impl AsRef<str>,
        policy: &Policy,
        loader: F,
    ) -> Result<T, LoadError<E>>
    where
        T: Clone + PartialEq + Serialize + DeserializeOwned + Send + Sync + 'static,
        E: Send + Sync + 'static,
        F: FnOnce() -> Fut + Clone + Send + 'static,
        Fut: Future<Output = Result<T, E>> + Send + 'static,
    {
        let write_key = |buffer: &mut KeyBuf| codec::write_key(key.as_ref(), buffer);
        let source = || Source::of_one(Format::serialized(self, policy, T::eq), loader);
        self.value(write_key, policy, Vec::new, source).await
    }

    /// The value under `key`, from memory or the backend, or `None`. It never loads, and does not
    /// wait for a load that is running.
    ///
    /// A value within its [stale window](Policy::stale_while_revalidate) is returned, and not refreshed.
    ///
    /// ```
    /// # use {cache_layer::{Cache, Policy}, std::time::Duration};
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), cache_layer::BuildError> {
    /// # let (cache, policy) = (Cache::builder().build()?, Policy::ttl(Duration::from_secs(30)));
    /// assert_eq!(cache.get::<u32>("stock:7", &policy).await, None);
    /// cache.set("stock:7", &policy, 5_u32).await;
    /// assert_eq!(cache.get::<u32>("stock:7", &policy).await, Some(5));
    /// # Ok(()) }
    /// ```
    pub async fn get<T>(&self, key: impl AsRef<str>, policy: &Policy) -> Option<T>
    where
        T: Clone + PartialEq + Serialize + DeserializeOwned + Send + Sync + 'static,
    {
        self.stored(key.as_ref(), policy, || Format::serialized(self, policy, T::eq)).await
    }

    /// Replaces the value under `key` on every node, and beats any load in flight.
    ///
    /// There is no gap: a reader gets the old value or the new one, and none starts a load. Of calls
    /// that overlap on one key, one stays: on one node, the latest.
    ///
    /// If it is dropped once polled, the old value still goes, and the new one never outlives a later
    /// purge. To that end, a cache with a backend may leave the key to the next load.
    ///
    /// It waits for a `set` on another node for two Redis deadlines at most, and one lease in all.
    pub async fn set<T>(&self, key: impl AsRef<str>, policy: &Policy, value: T) -> Reach
    where
        T: Clone + PartialEq + Serialize + DeserializeOwned + Send + Sync + 'static,
    {
        self.write(key.as_ref(), &Format::serialized(self, policy, T::eq), value).await
    }
}
