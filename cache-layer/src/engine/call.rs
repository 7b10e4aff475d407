//! The one way to the origin: with a permit and a timeout, and with the result told to the guard.
//!
//! Dropping a future does not stop its query, so a call that nobody waits for any more runs on with its
//! permit. Otherwise the limit would count fewer queries than the database has.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::runtime::Handle;
use tokio::time::{Instant, sleep_until, timeout};
use tracing::Instrument;

use super::Engine;
use crate::core::{Failure, on_cancel};
use crate::guard::{Admission, Call, CallResult, InterestGuard, Priority};
use crate::route::Route;

/// How many load timeouts an abandoned call runs on for, or how long if there is no load timeout.
const OVERRUN: u32 = 5;
const LONGEST_UNTIMED: Duration = Duration::from_mins(1);

impl Engine {
    /// Runs the future that `start` makes from the deadline, which is `patience` load timeouts away.
    ///
    /// At the deadline a load fails. A bypassed read whose client still waits gives its permit back and
    /// goes on, so that long polls cannot starve the loads.
    pub(crate) async fn call_origin<T: Send + 'static>(
        &self,
        route: &Route,
        mut admission: Admission,
        patience: u8,
        start: impl FnOnce(Option<Instant>) -> BoxFuture<'static, T>,
        is_success: fn(&T) -> bool,
    ) -> Result<T, Failure> {
        let began = Instant::now();
        let timeout = self.settings.load_timeout.map(|it| it.saturating_mul(patience.into()));
        let deadline = timeout.and_then(|timeout| began.checked_add(timeout));
        let is_load = admission.priority != Priority::Bypass;
        let (mut work, call) = (None, admission.call.clone());
        let result = {
            let running = admission.scope(async { work.insert(start(deadline)).await });
            let running = AssertUnwindSafe(self.spawners.watch(&call, running));
            let running = running.catch_unwind();
            let mut running = std::pin::pin!(running.map(|caught| caught.or(Err(Failure::Panic))));
            let timed_out = async {
                match deadline {
                    Some(deadline) => sleep_until(deadline).await,
                    None => std::future::pending().await,
                }
            };
            let result = tokio::select! {
                biased;
                result = &mut running => Some(result),
                () = admission.ceded() => None,
                () = timed_out => (is_load || admission.call.is_unwanted()).then_some(Err(Failure::Timeout)),
            };
            let Some(result) = result else {
                admission.give_up();
                return running.await;
            };
            result
        };
        if admission.is_ceded() {
            return result;
        }

        let verdict = match &result {
            Ok(value) if is_success(value) => CallResult::Succeeded,
            Err(Failure::Timeout) => CallResult::TimedOut,
            _ => CallResult::Failed,
        };
        admission.report(verdict);
        if is_load {
            self.count_load(route, began.elapsed(), verdict == CallResult::Succeeded);
        }
        if verdict != CallResult::Succeeded {
            tracing::debug!(?verdict, "the call to the origin failed");
        }
        if let (CallResult::TimedOut, Some(work)) = (verdict, work) {
            self.run_on(async move {
                let _ = AssertUnwindSafe(admission.scope(work)).catch_unwind().await;
                drop(admission);
            });
        }
        result
    }

    pub(crate) fn count_load(&self, route: &Route, took: Duration, succeeded: bool) {
        route.loads.fetch_add(1, Relaxed);
        route.failed_loads.fetch_add((!succeeded).into(), Relaxed);
        route.load_micros.fetch_add(took.as_micros() as u64, Relaxed);
        self.observers.iter().for_each(|observer| observer.called(route, took));
    }

    /// A read that bypasses the cache. It runs on its caller's task for as long as there is one.
    pub(crate) async fn read<T: Send + 'static>(
        self: &Arc<Self>,
        route: &Arc<Route>,
        call: Call,
        work: BoxFuture<'static, T>,
        is_success: fn(&T) -> bool,
    ) -> Result<T, Failure> {
        self.start();
        let _interest = InterestGuard::new(call.wanted.clone(), call.parent.as_ref());
        let admission = route.guard.admit(call).await.map_err(Failure::Shed)?;
        self.observers.iter().for_each(|observer| observer.bypassed(route));
        let (engine, route, call) = (self.clone(), route.clone(), admission.call.clone());
        let future =
            async move { engine.call_origin(&route, admission, 1, |_| work, is_success).await };
        let run_on = |left: Option<_>| {
            if let Some(left) =
                left.filter(|_| call.holds_permit() && Handle::try_current().is_ok())
            {
                self.run_on(left);
            }
        };
        on_cancel(Box::pin(future), run_on).await
    }

    fn run_on(&self, work: impl Future<Output: Send> + Send + 'static) {
        let longest = (self.settings.load_timeout)
            .map_or(LONGEST_UNTIMED, |timeout| timeout.saturating_mul(OVERRUN));
        let work = timeout(longest, work).map(drop).in_current_span();
        self.spawn_background(self.settings.task_locals.capture().scope(work));
    }
}
