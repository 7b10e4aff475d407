//! A node that can be frozen, as `SIGSTOP` freezes a process.

use std::sync::mpsc;

use tokio::runtime::{Builder, Runtime};
use tokio::sync::oneshot;

/// A runtime of one thread. A cache built and used inside [`OwnThread::enter`] runs on it alone.
pub struct OwnThread(Option<Runtime>);

impl OwnThread {
    pub fn new() -> Self {
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build();
        Self(Some(runtime.unwrap()))
    }

    pub fn enter<T>(&self, action: impl FnOnce() -> T) -> T {
        let _context = self.0.as_ref().unwrap().enter();
        action()
    }

    /// Stops every task and timer until the result is dropped.
    pub async fn freeze(&self) -> mpsc::Sender<()> {
        let (thaw, thawed) = mpsc::channel();
        let (report, frozen) = oneshot::channel();
        self.0.as_ref().unwrap().spawn(async move {
            report.send(()).unwrap();
            let _ = thawed.recv();
        });
        frozen.await.unwrap();
        thaw
    }
}

impl Drop for OwnThread {
    fn drop(&mut self) {
        self.0.take().unwrap().shutdown_background();
    }
}
