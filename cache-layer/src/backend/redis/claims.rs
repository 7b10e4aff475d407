//! Claims that are made together, as for the ids of one batch, go in one call.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared, WeakShared};
use parking_lot::Mutex;
use tokio::task::yield_now;
use tokio::time::timeout;

use super::names::{self, hex};
use super::script::{CLAIM, Caller};
use crate::backend::{BackendError, Claim, Claimed, Fence, Urgency, codec};

/// Redis does nothing else while a script runs.
const MAX_CLAIMS: usize = 256;

/// How long claims gather while the call before theirs is under way.
const LINGER: Duration = Duration::from_millis(1);

/// In the order of the claims. `None` for one that must be sent by itself. Empty if the server
/// refused the combination, as a sharded one behind a single address does.
type Replies = Arc<Mutex<Vec<Option<Claimed>>>>;

/// Any of its claimants drives it, so none depends on another's staying.
type Call = BoxFuture<'static, Result<Replies, BackendError>>;

/// The claims of one call, until it is sent.
type Gathered = Arc<Mutex<Option<Vec<Claim>>>>;

pub(super) struct Claims {
    caller: Caller,
    latest: Mutex<Option<(Gathered, WeakShared<Call>)>>,
    /// Not where the keys of one script must share a slot.
    combines: AtomicBool,
}

impl Claims {
    pub(super) fn new(caller: Caller, combines: bool) -> Self {
        Self { caller, latest: Mutex::default(), combines: combines.into() }
    }

    pub(super) async fn claim(&self, claim: &Claim) -> Result<Claimed, BackendError> {
        if self.combines.load(Relaxed) {
            let (call, place) = self.join(claim);
            match call.await?.lock().get_mut(place).map(Option::take) {
                Some(Some(answer)) => return Ok(answer),
                Some(None) => {}
                None => self.combines.store(false, Relaxed),
            }
        }
        let answers = send(&self.caller, std::slice::from_ref(claim)).await?;
        let answer = answers.into_iter().next().flatten();
        answer.ok_or_else(|| BackendError::Refused("an unreadable reply to a claim".into()))
    }

    /// The call that will carry `claim`, and its place in it.
    fn join(&self, claim: &Claim) -> (Shared<Call>, usize) {
        let mut latest = self.latest.lock();
        let mut previous = None;
        if let Some((gathered, call)) = &*latest
            && let Some(call) = call.upgrade()
        {
            match &mut *gathered.lock() {
                Some(claims) if claims.len() < MAX_CLAIMS => {
                    claims.push(claim.clone());
                    return (call, claims.len() - 1);
                }
                Some(_) => {}
                None => previous = Some(call),
            }
        }
        let gathered = Arc::new(Mutex::new(Some(vec![claim.clone()])));
        let call =
            gather_and_send(self.caller.clone(), gathered.clone(), previous).boxed().shared();
        *latest = call.downgrade().map(|call| (gathered, call));
        (call, 0)
    }
}

async fn gather_and_send(
    caller: Caller,
    gathered: Gathered,
    previous: Option<Shared<Call>>,
) -> Result<Replies, BackendError> {
    if let Some(previous) = previous {
        let _ = timeout(LINGER, previous).await;
    }
    // Lets the tasks that are ready add theirs, for as long as any does.
    let count = || gathered.lock().as_ref().map_or(0, Vec::len);
    let mut before = 0;
    while before < count() && count() < MAX_CLAIMS {
        before = count();
        yield_now().await;
    }
    let claims = gathered.lock().take().unwrap_or_default();
    match send(&caller, &claims).await {
        Err(BackendError::Refused(_)) if claims.len() > 1 => Ok(Replies::default()),
        answers => Ok(Arc::new(Mutex::new(answers?))),
    }
}

async fn send(caller: &Caller, claims: &[Claim]) -> Result<Vec<Option<Claimed>>, BackendError> {
    let keys =
        |claim: &Claim| ["entry", "lease", "ended"].map(|role| caller.names.key(claim.slot, role));
    let arguments = |claim: &Claim| {
        let urgency = match claim.urgency {
            Urgency::Miss => "miss",
            Urgency::Refresh => "refresh",
            Urgency::Read => "read",
            Urgency::Write => "write",
            Urgency::Seize => "seize",
        };
        let fence = match claim.fence {
            Fence::None => String::new(),
            Fence::Pending => "pending".into(),
            Fence::Held(number) => format!("{number:020}"),
        };
        (hex(claim.token), claim.lease, urgency, hex(claim.known), hex(claim.awaited), fence)
    };
    let keys: Vec<_> = claims.iter().flat_map(keys).collect();
    let arguments: Vec<_> = claims.iter().map(arguments).collect();
    let slots = claims.iter().map(|claim| claim.slot);
    let answers: Vec<redis::Value> =
        caller.run_on_leases(&CLAIM, slots, keys, (codec::MAX_BYTES, arguments)).await?;
    Ok(answers.into_iter().map(read).collect())
}

fn read(answer: redis::Value) -> Option<Claimed> {
    let (kind, id, number, bytes, checked): (String, String, i64, Vec<u8>, Vec<u8>) =
        redis::from_redis_value(answer).ok()?;
    let id = u64::from_str_radix(&id, 16).ok()?;
    Some(match &*kind {
        "entry" => {
            let checked = names::position(&checked).unwrap_or_default();
            Claimed::Entry { id, age: number, bytes, checked }
        }
        "busy" => Claimed::Busy { holder: id, left: number },
        "ended" => Claimed::Ended(number as u16),
        "vacant" => Claimed::Vacant,
        "lease" => Claimed::Lease,
        _ => return None,
    })
}
