//! Each thread's own handles on its hottest entries.
//!
//! Reading the store writes a lock and several reference counts, and threads that hit one key pass
//! those cache lines back and forth: two threads then serve little more than one. A hit from here
//! writes only what its thread owns. The entry itself is still asked whether it may be served, and
//! leaves here when it leaves the store.

use std::any::Any;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::core::{Entry, Key, KeyBuf, WriteVaried, thread_number};

const SHARDS: usize = 32;
const LINES: usize = 32;

/// Of this many lookups, one puts its entry here, so an entry's chance follows its traffic. The entry
/// is told of its hits here as often.
const SAMPLE: u32 = 256;

#[derive(Default)]
pub(crate) struct Front(Box<[Aligned<Mutex<Shard>>; SHARDS]>);

#[derive(Default)]
#[repr(align(128))]
struct Aligned<T>(T);

#[derive(Default)]
struct Shard {
    lookups: u32,
    lines: [Option<Box<Line>>; LINES],
}

struct Line {
    key: Key,
    entry: Arc<Entry>,
    /// The caller's own copy of whatever a hit would share.
    copy: Box<dyn Any + Send>,
    /// Hits that the entry has yet to be told of.
    hits: u32,
}

impl Line {
    fn report_hits(&mut self) {
        self.entry.touch(std::mem::take(&mut self.hits));
    }
}

impl Drop for Line {
    fn drop(&mut self) {
        self.report_hits();
    }
}

pub(crate) enum Seated<T> {
    Served(T),
    /// Ask the store.
    No,
    /// Ask the store, and put its entry here.
    Sample,
}

impl Front {
    /// Lets `serve` answer from this thread's copy of the entry for a request, if there is one. `key` is
    /// a base, and may become a variant.
    #[inline(always)]
    pub(crate) fn serve<C: Any, T>(
        &self,
        key: &mut KeyBuf,
        write: &impl WriteVaried,
        serve: impl FnOnce(&Entry, &mut C) -> Option<T>,
    ) -> Seated<T> {
        let mut shard = self.0[thread_number() % SHARDS].0.lock();
        if let Some(line) = &mut shard.lines[place(key.bytes())]
            && line.key.base_bytes() == key.bytes()
            && (!line.key.is_variant()
                || key.vary(line.key.vary_names(), write) == line.key.bytes())
            && let Some(answer) = line.copy.downcast_mut().and_then(|copy| serve(&line.entry, copy))
        {
            line.hits += 1;
            if line.hits == SAMPLE {
                line.report_hits();
            }
            return Seated::Served(answer);
        }
        shard.lookups = (shard.lookups + 1) % SAMPLE;
        if shard.lookups == 0 { Seated::Sample } else { Seated::No }
    }

    pub(super) fn insert(&self, entry: Arc<Entry>, copy: Box<dyn Any + Send>) {
        entry.mark_seated();
        let place = place(entry.key.base_bytes());
        let line = Box::new(Line { key: entry.key.clone(), entry, copy, hits: 0 });
        let _displaced = self.0[thread_number() % SHARDS].0.lock().lines[place].replace(line);
    }

    /// Brings the counts of hits on the entries here up to date.
    pub(super) fn report_hits(&self) {
        for shard in self.0.iter() {
            shard.0.lock().lines.iter_mut().flatten().for_each(|line| line.report_hits());
        }
    }

    /// Drops every thread's copy of the entry.
    pub(super) fn remove(&self, entry: &Arc<Entry>) {
        for shard in self.0.iter().filter(|_| entry.is_seated()) {
            let is_its = |line: &mut Box<Line>| Arc::ptr_eq(&line.entry, entry);
            let _removed = shard.0.lock().lines[place(entry.key.base_bytes())].take_if(is_its);
        }
    }
}

/// A cheap hash of the key's end, where keys differ. A clash only displaces a copy.
#[inline(always)]
fn place(key: &[u8]) -> usize {
    let end = key.last_chunk().map_or(0, |end| u64::from_le_bytes(*end));
    ((end ^ key.len() as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 59) as usize % LINES
}
