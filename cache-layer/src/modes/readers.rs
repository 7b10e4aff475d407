//! Which routes have read each value, so that a wrong one counts against them all.

use std::collections::BTreeSet;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, LazyLock};

use parking_lot::Mutex;
use quick_cache::sync::Cache;

use crate::core::{Key, Millis, Mode, SECOND, Tag};
use crate::engine::Engine;
use crate::guard::ActiveCall;
use crate::route::Route;

/// The values whose readers are remembered.
const REMEMBERED: usize = 16_384;

/// How often a route in shadow mode has one of its values verified.
const BETWEEN_CHECKS: Millis = 10 * SECOND;

tokio::task_local! {
    /// With the address of its engine. It is set where the guard's own call does not say it all.
    static READER: (usize, Reader);
}

/// The call to the origin in which a value is read.
#[derive(Clone)]
pub(crate) struct Reader {
    pub(super) route: u16,
    /// The value that it loads, unless it answers a request.
    value: Option<Tag>,
    pub(crate) mode: Mode,
    pub(crate) is_check: bool,
    /// It counts as one wrong answer, however many of its values are.
    pub(super) is_wrong: Arc<AtomicBool>,
}

impl Reader {
    pub(super) fn new(route: &Route, value: Option<Tag>, mode: Mode, is_check: bool) -> Self {
        Self { route: route.id, value, mode, is_check, is_wrong: Arc::default() }
    }

    pub(crate) fn current(engine: &Engine) -> Option<Self> {
        if let Ok((of, reader)) = READER.try_get()
            && of == std::ptr::from_ref(engine).addr()
        {
            return Some(reader);
        }
        let call = ActiveCall::current().filter(|call| call.is_in(&engine.limit))?;
        let (route, key) = call.subject()?;
        let value = key.map(Key::bytes).filter(|key| Key::value_name(key).is_some());
        let is_wrong = call.dependencies().is_wrong.get_or_insert_default().clone();
        let value = value.map(Tag::of_value);
        Some(Self { route, value, mode: Mode::On, is_check: false, is_wrong })
    }

    pub(super) fn scope<F: Future>(
        self,
        engine: &Engine,
        work: F,
    ) -> impl Future<Output = F::Output> + use<F> {
        READER.scope((std::ptr::from_ref(engine).addr(), self), work)
    }
}

#[derive(Default)]
struct Record {
    /// The latest of each route.
    readers: Vec<Reader>,
    next_check: Millis,
}

pub(super) struct Readers(LazyLock<Cache<Tag, Arc<Mutex<Record>>>>);

impl Default for Readers {
    fn default() -> Self {
        Self(LazyLock::new(|| Cache::new(REMEMBERED)))
    }
}

impl Readers {
    /// Returns whether the reader's verdict needs the value verified: an answer that was made again
    /// from the same wrong value would match.
    pub(super) fn note(&self, value: Tag, reader: Reader, now: Millis) -> bool {
        let Ok(record) = self.0.get_or_insert_with(&value, || Ok::<_, ()>(Arc::default())) else {
            return false;
        };
        let mut record = record.lock();
        record.readers.retain(|known| known.route != reader.route);
        record.readers.push(reader.clone());
        let is_due = reader.mode == Mode::Shadow && now >= record.next_check;
        if is_due {
            record.next_check = now + BETWEEN_CHECKS;
        }
        is_due || reader.is_check
    }

    /// The calls that have used the value, also by way of other values.
    pub(super) fn of(&self, value: Tag, first: Option<Reader>) -> Vec<Reader> {
        let direct =
            |value| self.0.get(&value).map(|it| it.lock().readers.clone()).unwrap_or_default();
        let (mut all, mut values, mut next) = (direct(value), BTreeSet::from([value]), 0);
        all.extend(first);
        while let Some(reader) = all.get(next) {
            if let Some(outer) = reader.value.filter(|&outer| values.insert(outer)) {
                all.extend(direct(outer));
            }
            next += 1;
        }
        all
    }
}
