//! The writes that are running. A comparison waits for them, since their purges are still to come.

use std::collections::BTreeSet;

use parking_lot::Mutex;

/// The number of the latest write, and those of the writes that are running.
#[derive(Default)]
pub(crate) struct Writes(Mutex<(u64, BTreeSet<u64>)>);

impl Writes {
    pub(crate) fn begin(&self) -> u64 {
        let (latest, running) = &mut *self.0.lock();
        *latest += 1;
        running.insert(*latest);
        *latest
    }

    pub(crate) fn end(&self, number: u64) {
        self.0.lock().1.remove(&number);
    }

    pub(super) fn latest(&self) -> u64 {
        self.0.lock().0
    }

    pub(super) fn are_running_up_to(&self, number: u64) -> bool {
        self.0.lock().1.first().is_some_and(|&oldest| oldest <= number)
    }
}
