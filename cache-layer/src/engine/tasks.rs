//! Starting background work, starting it again, and shutting down.
//!
//! A cache may be built outside a runtime, or outlive the one that it began on. So lasting work is a
//! [`Job`], which whoever needs it starts unless it is running.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, join_all};
use scopeguard::ScopeGuard;
use tokio::runtime::Handle;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::Engine;
use crate::core::Chain;

/// How long `shutdown` waits for loads that have no timeout of their own.
const SHUTDOWN_DEADLINE: Duration = Duration::from_secs(10);

/// Work of which one copy runs at a time. Its task holds the lock.
#[derive(Default)]
pub(super) struct Job(Arc<tokio::sync::Mutex<()>>);

impl Job {
    async fn ended(&self) {
        drop(self.0.lock().await);
    }
}

type Service = Box<dyn Fn(Arc<Engine>) -> BoxFuture<'static, ()> + Send + Sync>;

/// The three signals are given in their order here.
#[derive(Default)]
pub(crate) struct Tasks {
    /// Ends background work.
    pub(super) stopping: CancellationToken,
    /// Ends the loads that are running, and asks services to finish.
    pub(crate) aborting: CancellationToken,
    /// Ends the services.
    closed: CancellationToken,
    /// Loads and writes, which a shutdown waits for.
    pub(crate) work: TaskTracker,
    pub(super) refresher: Job,
    sweeper: Job,
    fleet: Job,
    services: Chain<(Job, Service)>,
}

impl Tasks {
    /// Ends when a shutdown cuts loads short. A load that begins after that has nothing to wait for.
    pub(super) fn abort_signal(&self) -> impl Future<Output = ()> {
        let is_late = self.aborting.is_cancelled();
        async move {
            if is_late {
                std::future::pending::<()>().await;
            }
            self.aborting.cancelled().await;
        }
    }
}

impl Engine {
    /// Starts the fleet's task and the features' services, unless they are running.
    pub(crate) fn start(self: &Arc<Self>) {
        if let Some(fleet) = &self.fleet {
            self.run_job(&self.tasks.fleet, || self.clone().supervise(fleet.clone()));
        }
        for (job, service) in self.tasks.services.iter() {
            let closed = || self.tasks.closed.clone().cancelled_owned();
            self.run_job(job, || {
                futures_util::future::select(service(self.clone()), Box::pin(closed())).map(drop)
            });
        }
    }

    /// Keeps a feature's task running. Once [`Tasks::aborting`] is cancelled, it should finish what it
    /// has begun and return. A shutdown waits for that, with the backend still open.
    pub(crate) fn run_service<F>(
        self: &Arc<Self>,
        work: impl Fn(Arc<Self>) -> F + Send + Sync + 'static,
    ) where
        F: Future<Output = ()> + Send + 'static,
    {
        self.tasks.services.push((Job::default(), Box::new(move |engine| work(engine).boxed())));
        self.start();
    }

    /// Runs `work` until it ends or the cache stops, unless the job is running already.
    pub(super) fn keep_running<F>(self: &Arc<Self>, job: &Job, work: fn(Arc<Self>) -> F)
    where
        F: Future<Output = ()> + Send + 'static,
    {
        self.run_job(job, || self.until_stopping(work(self.clone())));
    }

    pub(super) fn keep_sweeping(self: &Arc<Self>) {
        self.keep_running(&self.tasks.sweeper, super::sweep::run);
    }

    fn run_job<F>(self: &Arc<Self>, job: &Job, work: impl FnOnce() -> F)
    where
        F: Future<Output = ()> + Send + 'static,
    {
        // The first look writes nothing, since every miss takes it.
        if job.0.try_lock().is_err() || self.tasks.closed.is_cancelled() {
            return;
        }
        let Ok(runtime) = Handle::try_current() else { return };
        let Ok(lock) = job.0.clone().try_lock_owned() else { return };
        // If the task goes with its runtime, the next hit leaves its fast path and starts it again.
        let running = scopeguard::guard((lock, self.purge_log.clone()), |(lock, purge_log)| {
            drop(lock);
            purge_log.interrupt();
        });
        let work = work();
        runtime.spawn(async move {
            work.await;
            drop(ScopeGuard::into_inner(running));
        });
    }

    async fn supervise(self: Arc<Self>, fleet: Arc<crate::backend::Fleet>) {
        fleet.run(&self.limit, self.settings.limit.most, &self.store).await;
        // A backend that has been given up is not tried again.
        self.tasks.closed.cancelled().await;
    }

    /// Runs `work` until it ends or the cache stops.
    pub(crate) fn spawn_background(&self, work: impl Future<Output = ()> + Send + 'static) {
        tokio::spawn(self.until_stopping(work));
    }

    fn until_stopping<F: Future<Output = ()>>(&self, work: F) -> impl Future<Output = ()> + use<F> {
        let stopping = self.tasks.stopping.clone();
        self.tasks.work.track_future(async move {
            tokio::select! {
                biased;
                () = stopping.cancelled() => {}
                () = work => {}
            }
        })
    }

    /// Runs what `work` makes of the signal to stop. A shutdown waits for it as for a load.
    #[cfg(feature = "axum")]
    pub(crate) fn spawn_graceful<F>(&self, work: impl FnOnce(CancellationToken) -> F)
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let work = work(self.tasks.stopping.clone());
        self.tasks.work.spawn(self.tasks.aborting.clone().run_until_cancelled_owned(work));
    }

    pub(crate) async fn shutdown(self: &Arc<Self>) {
        let tasks = &self.tasks;
        let deadline = self.settings.load_timeout.unwrap_or(SHUTDOWN_DEADLINE);
        tasks.stopping.cancel();
        tasks.work.close();
        let _ = timeout(deadline, tasks.work.wait()).await;
        tasks.aborting.cancel();
        // Loads that were cut short only have their leases left to release.
        let _ = timeout(deadline, tasks.work.wait()).await;
        // A service that has already returned may have been given more to do since.
        self.start();
        let services = || join_all(tasks.services.iter().map(|(job, _)| job.ended()));
        let _ = timeout(deadline, services()).await;
        self.stop();
        services().await;
        tasks.fleet.ended().await;
    }

    /// Tells every task to end, without waiting for it.
    pub(crate) fn stop(&self) {
        let was_running = !self.tasks.closed.is_cancelled();
        self.tasks.stopping.cancel();
        self.tasks.aborting.cancel();
        self.tasks.closed.cancel();
        self.refresh_queue.clear();
        self.observers.iter().filter(|_| was_running).for_each(|observer| observer.stopped());
        if let Some(fleet) = &self.fleet {
            fleet.close();
        }
    }
}
