//! An entry keeps only the hashes of its tags. To name them in a report, its load is run again.

use std::cell::RefCell;

const MOST: usize = 64;

tokio::task_local! {
    static NAMES: RefCell<Vec<Box<str>>>;
}

/// Also returns the first tags that `work` gave to anything.
pub(crate) async fn with_tag_names<T>(work: impl Future<Output = T>) -> (T, Vec<Box<str>>) {
    NAMES.scope(RefCell::default(), async { (work.await, NAMES.with(RefCell::take)) }).await
}

pub(super) fn note(name: &str) {
    let _ = NAMES.try_with(|names| {
        let mut names = names.borrow_mut();
        if names.len() < MOST {
            names.push(name.into());
        }
    });
}
