//! The load that the calling code runs in.

use crate::core::Millis;
use crate::guard::ActiveCall;

/// Keeps `future` a part of the load that is running now, for when it moves to another task.
///
/// The cache finds out by itself which load has spawned a task that reads a value. This is for the
/// rest: a future that is handed to a worker which was already running, and a call of
/// [`Caching::apply`](crate::Caching::apply) on another task.
///
/// ```
/// # async fn read_price() -> u32 { 499 }
/// # #[tokio::main(flavor = "current_thread")] async fn main() {
/// let price = tokio::spawn(cache_layer::in_current_load(read_price())).await;
/// # assert_eq!(price.unwrap(), 499); }
/// ```
///
/// Outside a load it changes nothing.
pub fn in_current_load<F: Future>(future: F) -> impl Future<Output = F::Output> {
    let call = ActiveCall::current();
    async move {
        match call {
            Some(call) => call.scope(future).await,
            None => future.await,
        }
    }
}

#[cfg(feature = "macros")]
pub(super) fn tag(names: Vec<String>) {
    if let Some(load) = ActiveCall::current_load() {
        load.dependencies().tag_by_name(names);
    }
}

/// The lifetime that the loader has asked for.
pub(super) fn chosen_ttl() -> Option<Millis> {
    ActiveCall::current_load()?.dependencies().ttl
}

/// Keeps the result from being stored.
#[cfg(feature = "macros")]
pub(super) fn decline() {
    ActiveCall::current_load().inspect(|load| load.dependencies().declined = true);
}
