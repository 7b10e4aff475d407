//! The application's loader for one key, as the engine calls it.

use futures_util::future::BoxFuture;

use super::codec::{self, Format, Shareable};
use super::current_load;
use crate::backend::Decode;
use crate::core::{Entry, Tag};
use crate::engine::{Caller, Load, LoadContext, LoadResult, Loader};
use crate::policy::Policy;

#[derive(Clone)]
pub(super) struct ValueLoader<T, F> {
    pub(super) tag: Tag,
    pub(super) policy: Policy,
    pub(super) format: Format<T>,
    is_lasting: bool,
    loader: F,
}

impl<T, F> ValueLoader<T, F> {
    pub(super) fn new(load: &Load, policy: &Policy, format: Format<T>, loader: F) -> Self {
        let (tag, is_lasting) = (Tag::of_value(load.key.bytes()), load.key.is_lasting());
        Self { tag, policy: policy.clone(), format, is_lasting, loader }
    }
}

impl<T, E, F, Fut> Loader for ValueLoader<T, F>
where
    T: Shareable,
    E: Send + Sync + 'static,
    F: FnOnce() -> Fut + Clone + Send + 'static,
    Fut: Future<Output = Result<T, E>> + Send + 'static,
{
    fn load(&mut self, _: LoadContext) -> BoxFuture<'static, LoadResult> {
        let Self { tag, policy, format, loader, .. } = self.clone();
        let load = loader();
        Box::pin(async move {
            match load.await {
                Ok(value) => {
                    let ttl = current_load::chosen_ttl();
                    LoadResult::Entry(format.new_entry(value, tag, policy.spec(), ttl))
                }
                Err(error) => LoadResult::Failed(codec::failure(error)),
            }
        })
    }

    fn decoder(&self) -> Decode {
        self.format.decode
    }

    fn conform(&self, entry: &mut Entry) -> bool {
        self.format.conform(entry, self.policy.spec(), self.is_lasting)
    }

    fn retain(&mut self) -> Option<usize> {
        Some(size_of::<Self>())
    }
}

impl<T: Shareable, F: Clone + Send> Caller for ValueLoader<T, F>
where
    Self: Loader,
{
    fn loader(&mut self, _: &Load) -> Box<dyn Loader> {
        Box::new(self.clone())
    }

    /// Another caller may use the key for another type, or under another policy.
    fn accepts(&self, entry: &Entry) -> bool {
        codec::accepts::<T>(entry, self.policy.spec())
    }
}
