//! Lending a permit, so that a load which waits for another cannot deadlock a full guard.
//!
//! A caller that holds a permit is idle while it waits, so the load it waits for may use that permit.
//! One borrower at a time: the origin sees no more loads than there are permits.

use std::sync::{Arc, Weak};

use futures_util::future::select_all;
use parking_lot::Mutex;
use tokio::sync::{Notify, SetOnce};

use super::{Guard, Limit};
use crate::model::Key;

/// A permit, own or borrowed. It is given back when its holder and its borrower have both ended.
pub(super) type Held = tokio::sync::Mutex<Box<dyn Send>>;

tokio::task_local! {
    static CURRENT: Arc<Holder>;
}

/// The guarded work that the current task is doing.
pub(crate) struct Holder {
    pub(super) guard: Arc<Guard>,
    pub(super) limit: Arc<Limit>,
    pub(super) permit: Weak<Held>,
    pub(super) keys: Vec<Key>,
    /// The work that is waiting for this one.
    pub(super) parent: Option<Arc<Holder>>,
    pub(super) ceded: SetOnce<()>,
}

impl Holder {
    pub(crate) fn current() -> Option<Arc<Self>> {
        let holder = CURRENT.try_with(Arc::clone).ok()?;
        if holder.ceded.initialized() { holder.parent.clone() } else { Some(holder) }
    }

    /// Says that the current work has reached another guard, which answers for it from here on.
    pub(crate) fn cede() {
        let Ok(holder) = CURRENT.try_with(Arc::clone) else { return };
        // At once, since that guard may need this very permit.
        if let Some(permit) = holder.permit.upgrade()
            && let Ok(mut permit) = permit.try_lock()
        {
            *permit = Box::new(());
        }
        let _ = holder.ceded.set(());
    }

    pub(super) fn scope<F: Future>(self: Arc<Self>, work: F) -> impl Future<Output = F::Output> {
        CURRENT.scope(self, work)
    }

    pub(super) fn lineage(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |holder| holder.parent.as_deref())
    }

    /// Whether waiting for `key`, in the cache that has this limit, would mean waiting for itself.
    pub(crate) fn is_loading(&self, key: &Key, limit: &Arc<Limit>) -> bool {
        let in_cache = |holder: &&Self| Arc::ptr_eq(&holder.guard.shared_limit, limit);
        self.lineage().filter(in_cache).any(|holder| holder.keys.contains(key))
    }
}

/// Who is waiting for one load: whether anyone is, and those of them who hold permits.
#[derive(Default)]
pub(crate) struct Lenders {
    holders: Mutex<Vec<Arc<Holder>>>,
    joined: Notify,
    pub(crate) awaited: SetOnce<()>,
}

impl Lenders {
    pub(crate) fn add(&self, holder: Arc<Holder>) {
        let mut holders = self.holders.lock();
        if !holders.iter().any(|known| Arc::ptr_eq(known, &holder)) {
            holders.push(holder);
            self.joined.notify_one();
        }
    }

    /// Waits until a permit of `limit` can be borrowed, which may be never.
    pub(super) async fn borrow(&self, limit: &Arc<Limit>) -> Box<dyn Send> {
        loop {
            let offers: Vec<_> = (self.holders.lock().iter())
                .filter(|holder| Arc::ptr_eq(&holder.limit, limit))
                .filter_map(|holder| Some(Box::pin(holder.permit.upgrade()?.lock_owned())))
                .collect();
            if offers.is_empty() {
                self.joined.notified().await;
                continue;
            }
            tokio::select! {
                biased;
                (loan, ..) = select_all(offers) => return Box::new(loan),
                () = self.joined.notified() => {}
            }
        }
    }
}
