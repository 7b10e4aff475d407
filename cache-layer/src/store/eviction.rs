//! Which entries to evict: those that would save the origin least time for each byte.
//!
//! A hand goes round the entries, as in CLOCK. Each entry is in a class, by how often its key has been
//! asked for and how long ago. The hand sees how many hits each class got in the last lap, and expects
//! as many in the next. So it goes by frequency where popularity lasts, and by recency where it fades.
//! The idea of learning this is from LHD (Beckmann, Chen and Cidon, NSDI 2018).

/// The bar moves so that the hand passes this many entries for each that it evicts.
const PASSES: i32 = 12;
const STEP: f32 = 1.005;
const LOWEST_BAR: f32 = 1e-12;

/// How much of what a class has shown is kept at the end of a lap.
const KEPT: f32 = 0.95;

/// Counts are halved after this many laps, or in the end every key would look popular.
const HALF_LIFE: u32 = 750;

/// More hits than this in one lap would only let a few entries speak for their class.
const MAX_HITS: u8 = 16;

/// The worth of each use of a key when no class gets hits, as during a scan.
const TIE_BREAK: f32 = 1e-4;

/// How many evicted keys are remembered for each entry. A ghost is 12 bits of a key's hash and 4 of its
/// count.
const GHOSTS: usize = 6;
const COUNT: u16 = 0xf;

/// What the hand knows of one entry.
#[derive(Clone, Copy)]
pub(super) struct Usage {
    /// How often its key has been asked for.
    count: u8,
    /// The laps since its last hit.
    idle: u8,
    /// The hand has yet to pass it.
    is_new: bool,
}

/// The hits on a class's entries, and the laps that they spent in it.
#[derive(Clone, Copy, Default)]
struct Class {
    hits: f32,
    laps: f32,
}

#[derive(Default)]
pub(super) struct Evictor {
    classes: [[Class; 9]; 16],
    /// The hits of an entry in a lap, over all classes.
    mean: f32,
    /// An entry that is worth no more than this is evicted.
    bar: f32,
    laps: u32,
    ghosts: Vec<u16>,
}

impl Evictor {
    /// For an entry that replaces none.
    pub(super) fn arrive(&self, hash: u64) -> Usage {
        let (place, mark) = self.ghost(hash);
        let ghost = self.ghosts.get(place).filter(|&ghost| ghost & !COUNT == mark);
        Usage { count: ghost.map_or(0, |ghost| ghost & COUNT) as u8 + 1, idle: 0, is_new: true }
    }

    /// Remembers the count of an entry that has left.
    pub(super) fn leave(&mut self, hash: u64, usage: Usage) {
        let (place, mark) = self.ghost(hash);
        if let Some(ghost) = self.ghosts.get_mut(place) {
            *ghost = mark | COUNT.min(usage.count.into());
        }
    }

    fn ghost(&self, hash: u64) -> (usize, u16) {
        (hash as u32 as usize % self.ghosts.len().max(1), (hash >> 40) as u16 & !COUNT)
    }

    /// The hand passes an entry that has had `hits` since it last did, and whose load took `cost` for
    /// each byte. Returns whether it stays.
    pub(super) fn spares(&mut self, usage: &mut Usage, hits: u8, cost: f32) -> bool {
        let is_new = std::mem::take(&mut usage.is_new);
        if !is_new {
            let class = self.class(*usage);
            class.hits += f32::from(hits.min(MAX_HITS));
            class.laps += 1.0;
        }
        usage.idle = if hits > 0 || is_new { 0 } else { usage.idle.saturating_add(1) };
        usage.count = usage.count.saturating_add(hits) >> u8::from(self.is_halving());

        // A class of which little is known gets the benefit of the doubt, or it would never be tried.
        let (count, class) = (f32::from(usage.count.min(MAX_HITS)), *self.class(*usage));
        let expected = (class.hits + count * self.mean) / (class.laps + 1.0) + count * TIE_BREAK;
        let stays = expected * cost > self.bar;
        self.bar = LOWEST_BAR.max(self.bar * if stays { STEP } else { STEP.powi(-PASSES) });
        stays
    }

    fn class(&mut self, usage: Usage) -> &mut Class {
        // Two classes to each doubling of the count, and one to each of the laps.
        let frequency = u32::from(usage.count).pow(2).checked_ilog2().unwrap_or(0);
        &mut self.classes[frequency as usize][(u8::BITS - usage.idle.leading_zeros()) as usize]
    }

    /// The hand begins a lap of this many entries.
    pub(super) fn begin_lap(&mut self, entries: usize) {
        self.laps = self.laps.wrapping_add(1);
        let mut all = Class::default();
        for class in self.classes.as_flattened_mut() {
            *class = Class { hits: class.hits * KEPT, laps: class.laps * KEPT };
            all = Class { hits: all.hits + class.hits, laps: all.laps + class.laps };
        }
        self.mean = all.hits / (all.laps + 1.0);
        if !(entries * GHOSTS / 2..entries * GHOSTS * 2).contains(&self.ghosts.len()) {
            self.ghosts = vec![0; entries * GHOSTS];
        } else if self.is_halving() {
            self.ghosts.iter_mut().for_each(|ghost| *ghost -= (*ghost & COUNT).div_ceil(2));
        }
    }

    fn is_halving(&self) -> bool {
        self.laps.is_multiple_of(HALF_LIFE)
    }
}
