//! The settings of a session that can change a result, and what a pool's connections begin with.
//!
//! The server lists no setting that an application has made up, so those are learnt from the SQL that
//! sets or reads them. Only hashes of the values are kept.

use std::sync::Arc;

use parking_lot::{RwLock, RwLockReadGuard};
use xxhash_rust::xxh3::xxh3_64;

use crate::core::Tag;

/// A statement that reads a table may depend on any of these.
const BUILT_IN: &str = "search_path role session_authorization row_security timezone datestyle \
    intervalstyle extra_float_digits bytea_output lc_monetary lc_numeric lc_time \
    default_text_search_config standard_conforming_strings transform_null_equals";

pub(super) const SEARCH_PATH: &str = "search_path";

/// Of the server's other settings, this is the one that applications keep a user in.
const BY_NAME: &str = "application_name";

const MOST_WATCHED: usize = 256;

pub(super) struct Setting {
    pub(super) name: Arc<str>,
    pub(super) is_built_in: bool,
    /// On the shared entries that were made with its usual value.
    pub(super) tag: Tag,
    /// Its value after `after_connect`.
    pub(super) usual: u64,
    /// Requests have been seen to differ in it, so that even the usual value is not for everyone.
    pub(super) varies: bool,
}

/// It only grows, so a place in it names a setting.
pub(super) struct Settings(RwLock<Vec<Setting>>);

impl Settings {
    pub(super) fn new() -> Self {
        let built_in = BUILT_IN.split(' ').map(|name| Setting::new(name, true));
        Self(RwLock::new(built_in.chain([Setting::new(BY_NAME, false)]).collect()))
    }

    pub(super) fn all(&self) -> RwLockReadGuard<'_, Vec<Setting>> {
        self.0.read()
    }

    pub(super) fn names(&self) -> Vec<String> {
        self.all().iter().map(|setting| setting.name.to_string()).collect()
    }

    /// Its place, unless it cannot change a result, or there is no room.
    pub(super) fn watch(&self, name: &str) -> Option<usize> {
        let find = |all: &[Setting]| all.iter().position(|setting| *setting.name == *name);
        let known = find(&self.all());
        known.or_else(|| {
            let mut all = name.contains('.').then(|| self.0.write())?;
            if find(&all).is_none() && all.len() < MOST_WATCHED {
                all.push(Setting::new(name, false));
            }
            find(&all)
        })
    }

    pub(super) fn is_full(&self) -> bool {
        self.all().len() == MOST_WATCHED
    }

    /// `values` are in the order of [`names`](Self::names).
    pub(super) fn set_usual(&self, values: &[Option<String>]) {
        for (setting, value) in self.0.write().iter_mut().zip(values) {
            setting.usual = hash(value.as_deref());
        }
    }

    /// Returns its tag if that is news.
    pub(super) fn vary(&self, place: usize) -> Option<Tag> {
        let is_known = self.all()[place].varies;
        (!is_known).then(|| {
            let setting = &mut self.0.write()[place];
            setting.varies = true;
            setting.tag
        })
    }
}

impl Setting {
    fn new(name: &str, is_built_in: bool) -> Self {
        // Those that a statement uses all together share one.
        let group = if is_built_in && name != SEARCH_PATH { "" } else { name };
        let tag = Tag::derive("setting", &[group.as_bytes()]);
        Self { name: name.into(), is_built_in, tag, usual: hash(None), varies: false }
    }
}

/// A setting that was once set stays behind as empty.
pub(super) fn hash(value: Option<&str>) -> u64 {
    xxh3_64(value.unwrap_or_default().as_bytes())
}
