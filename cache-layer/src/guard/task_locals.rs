//! The caller's task-locals, carried into the tasks that work on its behalf.

use std::fmt;
use std::hash::Hash;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use tokio::task::LocalKey;

use super::limit::Limit;
use super::outside::Outside;
use crate::core::KeyBuf;

type Task = BoxFuture<'static, ()>;

/// Gives a task one task-local's value.
type Scope = Arc<dyn Fn(Task) -> Task + Send + Sync>;

/// Writes one task-local's value into a key, and says whether it has one.
type Keyer = Arc<dyn Fn(&mut KeyBuf) -> bool + Send + Sync>;

/// The task-locals that loads are given.
#[derive(Clone, Default)]
pub(crate) struct TaskLocals(Vec<Arc<dyn Fn() -> Option<Scope> + Send + Sync>>, Vec<Keyer>);

impl TaskLocals {
    /// For one that makes no difference to a result.
    pub(crate) fn add<T: Clone + Send + Sync + 'static>(&mut self, key: &'static LocalKey<T>) {
        self.0.push(Arc::new(move || {
            let value = key.try_with(T::clone).ok()?;
            Some(Arc::new(move |task| Box::pin(key.scope(value.clone(), task))))
        }));
    }

    /// For the request or the job that begins a load of the cache with this limit.
    pub(crate) fn add_outside(&mut self, cache: Arc<Limit>) {
        self.0.push(Arc::new(move || {
            let work = cache.running.carry()?;
            Some(Arc::new(move |task| Box::pin(Outside::carried(work.clone(), task))))
        }));
    }

    pub(crate) fn add_keyed<T: Clone + Hash + Send + Sync + 'static>(
        &mut self,
        local: &'static LocalKey<T>,
    ) {
        self.add(local);
        self.1.push(Arc::new(|key| {
            local.try_with(|value| key.hash_input(value)).map_err(|_| key.optional(None)).is_ok()
        }));
    }

    #[inline]
    pub(crate) fn are_keyed(&self) -> bool {
        !self.1.is_empty()
    }

    /// Returns whether any of them is set.
    pub(crate) fn write_key(&self, key: &mut KeyBuf) -> bool {
        self.1.iter().fold(false, |has_any, write| write(key) | has_any)
    }

    pub(crate) fn capture(&self) -> Context {
        Context(self.0.iter().filter_map(|capture| capture()).collect())
    }
}

impl fmt::Debug for TaskLocals {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} task-locals", self.0.len())
    }
}

/// Their values in one task.
pub(crate) struct Context(Vec<Scope>);

impl Context {
    pub(crate) fn scope(&self, task: impl Future<Output = ()> + Send + 'static) -> Task {
        self.0.iter().fold(Box::pin(task), |task, scope| scope(task))
    }
}
