//! Numbers for arguments that serialize alike, and that only `==` can tell apart.

use std::any::{Any, type_name};
use std::collections::VecDeque;

use parking_lot::RwLock;

use crate::Cache;
use crate::core::digest;

/// A lookup compares them one by one.
const MOST_ALIKE: usize = 256;

/// Their share of the memory, on top of what the entries take.
const MEMORY_DIVISOR: usize = 16;

/// The copy of such an argument.
pub trait Twin: Any + Send + Sync {
    /// Whether `other` is of the same type, and equal.
    fn is(&self, other: &dyn Any) -> bool;

    /// For the log.
    fn type_name(&self) -> &'static str;
}

impl<T: PartialEq + Send + Sync + 'static> Twin for T {
    fn is(&self, other: &dyn Any) -> bool {
        other.downcast_ref() == Some(self)
    }

    fn type_name(&self) -> &'static str {
        type_name::<T>()
    }
}

type Arguments = Vec<Box<dyn Twin>>;

#[derive(Default)]
pub(super) struct Twins(RwLock<Known>);

#[derive(Default)]
struct Known {
    by_encoding: foldhash::HashMap<[u8; 32], VecDeque<(Arguments, u64)>>,
    weight: usize,
}

impl Known {
    fn find(&self, encoding: &[u8; 32], arguments: &Arguments) -> Option<u64> {
        let are_same = |known: &Arguments| {
            known.len() == arguments.len() && known.iter().zip(arguments).all(|(a, b)| a.is(&**b))
        };
        self.by_encoding.get(encoding)?.iter().find(|(known, _)| are_same(known)).map(|it| it.1)
    }
}

impl Cache {
    /// The same for equal arguments, and never one that other arguments have had on any node. Those
    /// that were forgotten get a new one, which costs a load.
    pub(crate) fn number_of(&self, encoded: &[u8], arguments: Arguments) -> u64 {
        let (engine, twins, encoding) = (self.engine(), &self.0.twins.0, digest(encoded));
        if let Some(number) = twins.read().find(&encoding, &arguments) {
            return number;
        }
        let argument = arguments.first().map(|it| it.type_name());
        if engine.fleet.is_some() && self.seen().insert(("twin", argument)) {
            tracing::warn!(
                argument,
                "only this node can tell the values of an argument apart, so each node loads for \
                 itself: derive `Hash` for it, or `Deserialize` with no field skipped"
            );
        }
        let mut known = twins.write();
        if let Some(number) = known.find(&encoding, &arguments) {
            return number;
        }
        if known.weight > engine.settings.memory / MEMORY_DIVISOR {
            *known = Known::default();
        }
        known.weight += 2 * encoded.len() + 256;
        let (alike, number) = (known.by_encoding.entry(encoding).or_default(), engine.next_id());
        alike.truncate(MOST_ALIKE - 1);
        alike.push_front((arguments, number));
        number
    }
}
