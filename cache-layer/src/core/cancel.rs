//! Catching a future as it is dropped, so that it can go on elsewhere.

use std::task::Poll;

use futures_util::future::BoxFuture;
use scopeguard::ScopeGuard;

/// Runs `future`. If that does not get to its end, `cancelled` is given what is left of it, which is
/// nothing after a panic.
pub(crate) fn on_cancel<T>(
    future: BoxFuture<'static, T>,
    cancelled: impl FnOnce(Option<BoxFuture<'static, T>>),
) -> impl Future<Output = T> {
    let mut guard = Some(scopeguard::guard(Some(future), cancelled));
    std::future::poll_fn(move |cx| {
        let Some(slot) = guard.as_deref_mut() else { return Poll::Pending };
        let Some(mut future) = slot.take() else { return Poll::Pending };
        let poll = future.as_mut().poll(cx);
        match poll {
            Poll::Ready(_) => drop(guard.take().map(ScopeGuard::into_inner)),
            Poll::Pending => *slot = Some(future),
        }
        poll
    })
}
