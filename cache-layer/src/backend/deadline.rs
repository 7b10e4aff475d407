//! The deadline on a call to the backend, which must tell a dead link from a busy one.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, timeout_at};

use super::{BackendError, Reply};

/// A deadline passes in so many steps, so the runtime has at least as many turns to carry the answer.
const STEPS: u32 = 8;

/// Timers are this coarse.
const ON_TIME: Duration = Duration::from_millis(2);

/// However busy the process or the link is, a call gets no more than this on top of its deadline.
const MOST_GRACE: Duration = Duration::from_secs(2);

/// When the latest call to be answered on a link was made, and when its answer came.
#[derive(Default)]
pub(super) struct Answers(Mutex<Option<(Instant, Instant)>>);

impl Answers {
    /// Waits for `reply`. Two kinds of time do not count against the deadline: that in which this process
    /// was too busy to look, and that in which the calls ahead of this one were being answered.
    pub(super) async fn within<T>(
        &self,
        deadline: Duration,
        mut reply: Reply<'_, T>,
    ) -> Result<T, BackendError> {
        let began = Instant::now();
        let (mut from, mut step) = (began, 0);
        while step < STEPS && began.elapsed() < deadline.saturating_add(MOST_GRACE) {
            step += 1;
            let due = from + (deadline / STEPS * step).min(Duration::from_secs(1 << 30));
            if let Ok(answer) = timeout_at(due, &mut reply).await {
                if answer.is_ok() {
                    *self.0.lock() = Some((began, Instant::now()));
                }
                return answer;
            }
            match *self.0.lock() {
                Some((made, answered)) if made <= began && answered > from => {
                    (from, step) = (answered, 0);
                }
                _ if due.elapsed() > ON_TIME => from += due.elapsed(),
                _ => {}
            }
        }
        Err(BackendError::Away(format!("no answer within {deadline:?}")))
    }
}

/// The same for a call that waits behind no others.
pub(super) async fn within<T>(deadline: Duration, reply: Reply<'_, T>) -> Result<T, BackendError> {
    Answers::default().within(deadline, reply).await
}
