//! The switches that change modes while the cache runs. A fleet shares them as a register.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::RwLock;
use serde::{Deserialize, Serialize};

use crate::backend::Register;
use crate::core::{Mode, unix_time};

/// Past this many routes, the oldest switch is forgotten, and one that was reset before any other.
const MAX_ROUTES: usize = 1024;

/// Of two, the one with the later stamp counts. `None` goes back to the configured mode.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Switch {
    stamp: u64,
    mode: Option<Mode>,
}

/// The latest switch of the cache and of each route. Nodes merge their tables, in any order.
#[derive(Default, PartialEq, Eq, Serialize, Deserialize)]
struct Table {
    cache: Switch,
    routes: BTreeMap<Box<str>, Switch>,
}

#[derive(Default)]
pub(crate) struct Switches {
    /// Zero while a hit need not look any further.
    summary: AtomicU8,
    table: RwLock<Table>,
}

impl Switches {
    const CACHE_IS_SWITCHED: u8 = 1;
    const ROUTES_ARE_SWITCHED: u8 = 2;
    const HAS_SETTINGS: u8 = 4;
    const VALUES_ARE_WATCHED: u8 = 8;

    pub(super) fn new(has_settings: bool) -> Self {
        Self { summary: (u8::from(has_settings) * Self::HAS_SETTINGS).into(), ..Self::default() }
    }

    /// Whether anything is switched, or the cache has a setting that a hit must heed.
    #[inline(always)]
    pub(super) fn are_engaged(&self) -> bool {
        self.summary.load(Relaxed) & !Self::VALUES_ARE_WATCHED != 0
    }

    #[inline(always)]
    pub(super) fn concern_values(&self) -> bool {
        self.summary.load(Relaxed) != 0
    }

    /// From now on, each value notes who reads it.
    pub(super) fn watch_values(&self) {
        if self.summary.load(Relaxed) & Self::VALUES_ARE_WATCHED == 0 {
            self.summary.fetch_or(Self::VALUES_ARE_WATCHED, Relaxed);
        }
    }

    /// The stamp of the latest switch that keeps this route from being on.
    pub(super) fn pausing(&self, route: &str) -> Option<u64> {
        let table = self.table.read();
        let both = table.routes.get(route).into_iter().chain([&table.cache]);
        both.filter(|it| it.mode.is_some_and(|mode| mode != Mode::On)).map(|it| it.stamp).max()
    }

    pub(crate) fn cache(&self) -> Option<Mode> {
        let summary = self.summary.load(Relaxed);
        (summary & Self::CACHE_IS_SWITCHED != 0).then(|| self.table.read().cache.mode)?
    }

    pub(crate) fn route<'a>(&self, name: impl FnOnce() -> &'a str) -> Option<Mode> {
        let summary = self.summary.load(Relaxed);
        (summary & Self::ROUTES_ARE_SWITCHED != 0)
            .then(|| self.table.read().routes.get(name())?.mode)?
    }

    #[cfg(feature = "admin")]
    pub(crate) fn switched_routes(&self) -> Vec<Box<str>> {
        let routes = &self.table.read().routes;
        routes.iter().filter(|(_, it)| it.mode.is_some()).map(|(name, _)| name.clone()).collect()
    }

    /// The stamp is later than any that this node has seen, so clocks only order switches that were
    /// made without knowledge of each other.
    pub(crate) fn set(&self, route: Option<&str>, mode: Option<Mode>) {
        let now = unix_time() as u64;
        self.change(|table| {
            let switch = match route {
                Some(name) => table.routes.entry(name.into()).or_default(),
                None => &mut table.cache,
            };
            *switch = Switch { stamp: now.max(switch.stamp.saturating_add(1)), mode };
        });
    }

    fn change(&self, change: impl FnOnce(&mut Table)) {
        let mut table = self.table.write();
        change(&mut table);
        let Table { cache, routes } = &mut *table;
        while routes.len() > MAX_ROUTES
            && let Some((name, _)) = routes.iter().min_by_key(|(_, it)| (it.mode.is_some(), *it))
        {
            routes.remove(&name.clone());
        }
        let bits = (u8::from(cache.mode.is_some()) * Self::CACHE_IS_SWITCHED)
            | (u8::from(routes.values().any(|it| it.mode.is_some())) * Self::ROUTES_ARE_SWITCHED);
        let kept = Self::HAS_SETTINGS | Self::VALUES_ARE_WATCHED;
        let _ = self.summary.fetch_update(Relaxed, Relaxed, |it| Some(it & kept | bits));
    }
}

impl Register for Switches {
    fn merge(&self, stored: &[u8]) {
        let Ok(Table { cache, routes }) = postcard::from_bytes(stored) else { return };
        self.change(|table| {
            table.cache = table.cache.max(cache);
            for (name, switch) in routes {
                let known = table.routes.entry(name).or_default();
                *known = switch.max(*known);
            }
        });
    }

    fn encode(&self) -> Option<Vec<u8>> {
        let table = self.table.read();
        (*table != Table::default()).then(|| postcard::to_allocvec(&*table).ok())?
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_switch_beats_those_that_its_node_had_seen_whatever_the_clocks() {
        let (ahead, behind) = (Switches::default(), Switches::default());
        ahead.change(|table| table.cache = Switch { stamp: u64::MAX / 2, mode: Some(Mode::On) });
        behind.merge(&ahead.encode().unwrap());
        behind.set(None, Some(Mode::Off));
        behind.merge(&ahead.encode().unwrap());
        ahead.merge(&behind.encode().unwrap());
        assert_eq!([ahead.cache(), behind.cache()], [Some(Mode::Off); 2]);
    }

    #[test]
    fn a_full_table_forgets_resets_first_and_rests_once_all_is_reset() {
        let switches = Switches::default();
        switches.set(Some("first"), Some(Mode::Off));
        (0..2 * MAX_ROUTES).for_each(|n| switches.set(Some(&n.to_string()), None));
        assert_eq!(switches.table.read().routes.len(), MAX_ROUTES);
        assert_eq!((switches.route(|| "first"), switches.are_engaged()), (Some(Mode::Off), true));
        switches.set(Some("first"), None);
        assert!(!switches.are_engaged());
    }
}
