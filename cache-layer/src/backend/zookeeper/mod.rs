//! ZooKeeper as the lock service. A lock is an ephemeral node, and its fence is the zxid that made it.
//!
//! One future owns the session and runs every attempt, so all of them end with it.

mod address;
mod lock;

use std::convert::Infallible;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::{FutureExt, StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{sleep, timeout};
use zookeeper_client::{Client, Error, SessionState, StateWatcher};

use self::address::Address;
use self::lock::{Attempt, Locks};
use super::deadline::within;
use super::{Acquired, BackendError, LockService, Notifier, Slot};

/// Between probes.
const TICK: Duration = Duration::from_secs(1);

/// The client takes its time limits for connecting from the session's, so that must not be too short.
const SHORTEST_SESSION: Duration = Duration::from_secs(1);
const LONGEST_SESSION: Duration = Duration::from_secs(3600);

type Attempts = mpsc::UnboundedSender<Attempt>;

/// The way to a session that is up. Whoever finds it failing takes this, and sends the cause.
struct Connected {
    attempts: Attempts,
    failed: oneshot::Sender<String>,
}

#[derive(Default)]
struct State {
    connected: Option<Connected>,
    session: Option<StateWatcher>,
    is_logged_as_away: bool,
}

pub(crate) struct ZooKeeper {
    address: Address,
    deadline: Duration,
    session: Duration,
    state: Mutex<State>,
    /// How many attempts have been answered in time.
    answers: AtomicU64,
}

impl ZooKeeper {
    pub(crate) fn new(
        address: &str,
        deadline: Duration,
        session: Duration,
        namespace: &str,
        version: &str,
    ) -> Result<Self, String> {
        Ok(Self {
            address: Address::parse(address, namespace, version)?,
            deadline,
            session: session.clamp(SHORTEST_SESSION, LONGEST_SESSION),
            state: Mutex::default(),
            answers: AtomicU64::new(0),
        })
    }

    /// Returns when the session is over, or must be ended.
    async fn serve(&self, client: &Client, notifier: &Notifier) {
        let mut session = client.state_watcher();
        self.state.lock().session = Some(session.clone());
        let locks = Locks { client, address: &self.address, notifier, watch_for: 2 * self.session };
        let (attempts, mut queue) = mpsc::unbounded_channel();
        let attempting = stream::poll_fn(|context| queue.poll_recv(context))
            .map(Ok)
            .try_for_each_concurrent(None, |attempt| locks.attempt(attempt));
        let checking = async {
            while !session.state().is_terminated() {
                let cause = match self.probe(&attempts).await {
                    Ok(()) => self.stay_up(attempts.clone(), &mut session).await,
                    Err(error) => error.cause().into(),
                };
                self.note_absence(&cause, notifier);
                let _ = timeout(TICK, session.changed()).await;
            }
        };
        tokio::select! {
            biased;
            () = checking => {}
            Err(error) = attempting => self.note_absence(failure(error).cause(), notifier),
        }
    }

    /// Takes two locks that nobody wants, which shows that the server allows it. The first may have to
    /// wait for a connection or make the parent, so only the second has a deadline.
    async fn probe(&self, attempts: &Attempts) -> Result<(), BackendError> {
        let unused = || Slot { base: fastrand::u128(..), variant: None, lasting: false };
        ask(attempts, unused(), 0).await?;
        within(self.deadline, ask(attempts, unused(), 0).boxed()).await.map(drop)
    }

    /// Lets loads use the session, and returns why they no longer can.
    async fn stay_up(&self, attempts: Attempts, session: &mut StateWatcher) -> String {
        let (failed, failure) = oneshot::channel();
        let was_away = {
            let mut state = self.state.lock();
            state.connected = Some(Connected { attempts, failed });
            std::mem::take(&mut state.is_logged_as_away)
        };
        if was_away {
            tracing::info!("ZooKeeper is back");
        }
        let disconnected = async {
            while session.state() == SessionState::SyncConnected {
                session.changed().await;
            }
        };
        tokio::select! {
            biased;
            Ok(cause) = failure => cause,
            () = disconnected => "the connection was lost".into(),
        }
    }

    fn note_absence(&self, cause: &str, notifier: &Notifier) {
        let was_away = {
            let mut state = self.state.lock();
            state.connected = None;
            std::mem::replace(&mut state.is_logged_as_away, true)
        };
        if !was_away {
            tracing::warn!(%cause, "ZooKeeper is away, so loads do without its locks until it returns");
            notifier.notify_every_lease();
        }
    }
}

impl LockService for ZooKeeper {
    fn run<'a>(&'a self, notifier: &'a Notifier) -> BoxFuture<'a, Infallible> {
        Box::pin(async {
            let _ended = scopeguard::guard((), |()| self.state.lock().connected = None);
            loop {
                let connector = Client::connector().with_session_timeout(self.session);
                match connector.with_fail_eagerly().connect(&self.address.servers).await {
                    Ok(client) => self.serve(&client, notifier).await,
                    Err(error) => self.note_absence(failure(error).cause(), notifier),
                }
                sleep(TICK).await;
            }
        })
    }

    /// The client ends its session once it is dropped, and with it every lock.
    fn close(&self) -> BoxFuture<'_, ()> {
        let session = self.state.lock().session.take();
        Box::pin(async move {
            let Some(mut session) = session else { return };
            let closed = async {
                while !session.state().is_terminated() {
                    session.changed().await;
                }
            };
            let _ = timeout(self.deadline, closed).await;
        })
    }

    fn is_up(&self) -> bool {
        self.state.lock().connected.is_some()
    }

    fn acquire(&self, slot: Slot, token: u64) -> BoxFuture<'_, Option<Acquired>> {
        Box::pin(async move {
            let attempts = self.state.lock().connected.as_ref()?.attempts.clone();
            let before = self.answers.load(Relaxed);
            match within(self.deadline, ask(&attempts, slot, token).boxed()).await {
                Ok(acquired) => {
                    self.answers.fetch_add(1, Relaxed);
                    return Some(acquired);
                }
                // A server that is working through a burst is not away.
                Err(BackendError::Away(_)) if self.answers.load(Relaxed) != before => {}
                Err(error) => {
                    let Connected { failed, .. } = self.state.lock().connected.take()?;
                    let _ = failed.send(error.cause().into());
                }
            }
            None
        })
    }
}

async fn ask(attempts: &Attempts, slot: Slot, token: u64) -> Result<Acquired, BackendError> {
    let (answer, answered) = oneshot::channel();
    let _ = attempts.send(Attempt { slot, token, answer });
    answered.await.unwrap_or(Err(Error::SessionExpired)).map_err(failure)
}

fn failure(error: Error) -> BackendError {
    match error {
        Error::NoHosts | Error::Timeout => BackendError::Away("no server gives a session".into()),
        Error::NoAuth => {
            BackendError::Refused("its ACL forbids creating or deleting nodes at this path".into())
        }
        error => BackendError::Refused(error.to_string()),
    }
}
