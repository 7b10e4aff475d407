//! Values that cannot be serialized, and so stay in this process.

use std::fmt;
use std::sync::Arc;

use super::LoadError;
use super::codec::{self, Format};
use super::loader::Source;
use crate::core::KeyBuf;
use crate::{Cache, Policy, Reach};

/// Values of one type that are kept in memory only. [`Cache::local_values`] makes it.
///
/// Each node loads for itself, once for all its callers. Purges, tags, the guard and the memory budget
/// work as for [other values](Cache::get_or_load), with which these share their keys. `None` is a
/// value like any other, with no negative TTL.
#[derive(Clone)]
pub struct LocalValues<T> {
    cache: Cache,
    format: Format<T>,
}

impl Cache {
    /// A handle for values that are not `Serialize`. `weigher` says how many bytes one holds on the heap.
    ///
    /// ```
    /// # use {cache_layer::{Cache, Policy}, std::{io, sync::Arc, time::Duration}};
    /// struct Template(String);
    /// # async fn compile() -> io::Result<Arc<Template>> { Ok(Arc::new(Template("Hello".into()))) }
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let (cache, policy) = (Cache::builder().build()?, Policy::ttl(Duration::from_secs(30)));
    ///
    /// let templates = cache.local_values(policy, |template: &Arc<Template>| template.0.len());
    /// let template = templates.get_or_load("template:home", compile).await?;
    /// # assert_eq!(template.0, "Hello"); Ok(()) }
    /// ```
    pub fn local_values<T: Clone + Send + Sync + 'static>(
        &self,
        policy: Policy,
        weigher: impl Fn(&T) -> usize + Send + Sync + 'static,
    ) -> LocalValues<T> {
        let policy = policy.edit(|spec| spec.rules.is_local = true);
        let format = Format::local(self, &policy, Some(Arc::new(weigher)));
        LocalValues { cache: self.clone(), format }
    }
}

impl<T: Clone + Send + Sync + 'static> LocalValues<T> {
    /// The value under `key`, or else the result of `loader`, as with [`Cache::get_or_load`].
    ///
    /// # Errors
    ///
    /// If the load fails and no stale value may stand in.
    pub async fn get_or_load<E, F, Fut>(
        &self,
        key: impl AsRef<str>,
        loader: F,
    ) -> Result<T, LoadError<E>>
    where
        E: Send + Sync + 'static,
        F: FnOnce() -> Fut + Clone + Send + 'static,
        Fut: Future<Output = Result<T, E>> + Send + 'static,
    {
        let write_key = |buffer: &mut KeyBuf| codec::write_key(key.as_ref(), buffer);
        let source = || Source::of_one(self.format.clone(), loader);
        self.cache.value(write_key, &self.format.policy, Vec::new, source).await
    }

    /// The value under `key`, if this node has it. It never loads.
    pub async fn get(&self, key: impl AsRef<str>) -> Option<T> {
        self.cache.stored(key.as_ref(), &self.format.policy, || self.format.clone()).await
    }

    /// Replaces the value under `key` on this node, and purges it on the others.
    pub async fn set(&self, key: impl AsRef<str>, value: T) -> Reach {
        self.cache.write(key.as_ref(), &self.format, value).await
    }
}

impl<T> fmt::Debug for LocalValues<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LocalValues").field("policy", &self.format.policy).finish_non_exhaustive()
    }
}
