//! Who uses which bytes of one probed 64-byte line, as far as samples and witnesses show.

use std::collections::{BTreeMap, BTreeSet};

use physaddr_common::abi::Op;
use physaddr_common::probe::{LINE_BYTES, byte_mask};

use crate::analysis::sharing::thresholds::probes::{
    LOCK_BYTES, LOCK_CODE_BYTES, MIN_LOYALTY, MIN_POLLS_PER_USE, MIN_SHARE_OF_WRITES,
    MIN_SIGHTINGS_PER_THREAD, MUTEX_KIND_OFFSET,
};
use crate::analysis::sharing::verdict::bytes_of;
use crate::model::chunk::{Location, SiteId};
use crate::profile::Profile;
use crate::profile::contention::Changes;
use crate::profile::line::{Bytes, Tally, Use};

/// Every way to use 64 bytes that compilers emit fits. A hostile recording could list thousands.
const MAX_RANGES: usize = 256;

/// Sightings, by thread id.
pub type Threads = BTreeMap<u32, f64>;

/// Bytes that some access covers exactly.
#[derive(Default)]
pub struct Range {
    /// In the profile's line, which may be longer than the probed one.
    pub offset: u8,
    pub size: u8,
    pub mask: u64,
    pub users: Threads,
    pub writers: Threads,
    pub is_atomic: bool,
    /// Ranges that one instruction reaches, such as the elements of an array, are one family.
    pub family: usize,
    /// The bytes that the same run of code uses along with these.
    pub companions: u64,
    code: BTreeSet<Location>,
}

impl Range {
    pub fn writes(&self) -> f64 {
        self.writers.values().sum()
    }

    pub fn bytes(&self) -> Bytes {
        Bytes { offset: self.offset, size: self.size, written: !self.writers.is_empty() }
    }
}

/// One use, with what its probes saw.
pub struct ProbedAccess {
    pub range: usize,
    pub tid: u32,
    pub is_write: bool,
    pub probes: f64,
    /// How much it suffers. A plain store seldom stalls where it stands, so for a write this counts sightings.
    pub samples: f64,
    pub changes: Changes,
}

pub struct Layout {
    pub ranges: Vec<Range>,
    pub accesses: Vec<ProbedAccess>,
    /// The least writes by which a range counts as written.
    min_writes: f64,
}

impl Layout {
    /// `uses` all lie in one aligned 64 bytes.
    pub fn of<'a>(profile: &Profile, uses: impl Iterator<Item = &'a (&'a Use, &'a Tally)>) -> Self {
        let mut layout = Self { ranges: Vec::new(), accesses: Vec::new(), min_writes: 0.0 };
        let mut first_of_site = BTreeMap::<SiteId, usize>::new();
        for (key, tally) in uses.filter(|(key, _)| key.size != 0 && key.op != Op::Unknown) {
            let bytes = bytes_of(key, profile.line_size);
            let Some(index) = layout.range_for(bytes) else { continue };
            let (tid, sightings) = (profile.tables.threads[key.thread].tid, tally.sightings as f64);
            let changes = profile.changes.get(key).copied().unwrap_or_default();
            let range = &mut layout.ranges[index];
            *range.users.entry(tid).or_default() += sightings;
            if bytes.written {
                *range.writers.entry(tid).or_default() += sightings;
                range.companions |= changes.used_bytes;
            }
            range.is_atomic |= key.op == Op::Atomic;
            range.code.insert(profile.tables.sites[key.site].code);
            layout.accesses.push(ProbedAccess {
                range: index,
                tid,
                is_write: bytes.written,
                probes: tally.probes.into(),
                samples: if bytes.written { sightings } else { tally.placed().samples as f64 },
                changes,
            });
            if key.site != SiteId(0) {
                layout.join(*first_of_site.entry(key.site).or_insert(index), index);
            }
        }
        layout.min_writes = layout.ranges.iter().map(Range::writes).sum::<f64>() * MIN_SHARE_OF_WRITES;
        layout
    }

    fn range_for(&mut self, Bytes { offset, size, .. }: Bytes) -> Option<usize> {
        self.ranges.iter().position(|range| (range.offset, range.size) == (offset, size)).or_else(|| {
            let family = Some(self.ranges.len()).filter(|count| *count < MAX_RANGES)?;
            self.ranges.push(Range {
                offset,
                size,
                mask: byte_mask(offset.into(), size),
                family,
                ..Range::default()
            });
            Some(family)
        })
    }

    fn join(&mut self, a: usize, b: usize) {
        let [kept, dropped] = [a, b].map(|range| self.ranges[range].family);
        for range in self.ranges.iter_mut().filter(|range| kept != dropped && range.family == dropped) {
            range.family = kept;
        }
    }

    pub fn families(&self) -> BTreeSet<usize> {
        self.ranges.iter().map(|range| range.family).collect()
    }

    pub fn members(&self, family: usize) -> impl Iterator<Item = &Range> {
        self.ranges.iter().filter(move |range| range.family == family)
    }

    pub fn written(&self) -> impl Iterator<Item = &Range> {
        self.ranges.iter().filter(|range| range.writes() > self.min_writes)
    }

    /// A counter changes only its low bytes, so a change counts for every byte of the writes that can have made it.
    pub fn widened(&self, mask: u64) -> u64 {
        self.written().filter(|range| range.mask & mask != 0).fold(mask, |wide, range| wide | range.mask)
    }

    /// The range's bytes, and all that are written along with them in one run of code or one loop.
    pub fn used_together(&self, range: &Range) -> u64 {
        let mut together = range.mask;
        loop {
            let linked = self.ranges.iter().filter(|other| (other.mask | other.companions) & together != 0);
            let more = linked.fold(together, |all, other| all | other.mask | other.companions);
            if std::mem::replace(&mut together, more) == more {
                return together;
            }
        }
    }

    /// The bytes whose writers are other threads than those that use the range.
    pub fn of_other_threads(&self, range: &Range) -> u64 {
        let is_foreign = |other: &&Range| {
            let foreign = other.writers.iter().filter(|(tid, _)| !range.users.contains_key(tid));
            is_well_seen(&other.writers)
                && foreign.map(|(_, writes)| writes).sum::<f64>() >= MIN_LOYALTY * other.writes()
        };
        self.written()
            .filter(|_| is_well_seen(&range.users))
            .filter(is_foreign)
            .fold(0, |mask, other| mask | other.mask)
    }

    /// The bytes that one other thread writes, and that this one reads about as often as it uses the range. It would wait
    /// for them just as long on a line of their own.
    pub fn polled_beside(&self, range: &Range, tid: u32) -> u64 {
        let of_thread = |threads: &Threads| threads.get(&tid).copied().unwrap_or_default();
        let writes = of_thread(&range.writers);
        let min_polls = MIN_POLLS_PER_USE * writes.max(of_thread(&range.users) - writes);
        self.written()
            .filter(|other| other.writers.len() == 1 && !other.writers.contains_key(&tid))
            .filter(|other| is_well_seen(&other.writers))
            .filter(|other| of_thread(&other.users) >= min_polls.max(MIN_SIGHTINGS_PER_THREAD))
            .fold(0, |mask, other| mask | other.mask)
    }

    /// Whether each thread keeps to one member of the family.
    pub fn are_threads_loyal(&self, family: usize) -> bool {
        let (mut all, mut favourite) = (Threads::new(), Threads::new());
        for (tid, sightings) in self.members(family).flat_map(|range| &range.users) {
            *all.entry(*tid).or_default() += sightings;
            let most = favourite.entry(*tid).or_default();
            *most = sightings.max(*most);
        }
        is_well_seen(&all) && favourite.values().sum::<f64>() >= MIN_LOYALTY * all.values().sum::<f64>()
    }

    /// Whether the range lies in the library's lock that starts at `lock`, whose words cannot be moved apart.
    pub fn is_part_of_lock(&self, profile: &Profile, range: &Range, lock: &Range) -> bool {
        let Some(distance) = range.offset.checked_sub(lock.offset) else { return false };
        let is_runtimes =
            |range: &Range| range.code.iter().all(|code| profile.tables.binaries[code.binary].is_runtime());
        let is_near_lock_code = |code: &Location| {
            lock.code.iter().any(|other| {
                other.binary == code.binary && other.address.0.abs_diff(code.address.0) < LOCK_CODE_BYTES
            })
        };
        // In a static binary, only its shape tells.
        let is_mutex_kind = distance == MUTEX_KIND_OFFSET
            && [range.size, lock.size] == [4; 2]
            && range.code.iter().all(is_near_lock_code);
        // Go's mutex has a semaphore after its state, which its waiters write.
        let is_semaphore =
            (distance, range.size, lock.size) == (4, 4, 4) && range.is_atomic && range.writers.len() > 1;
        is_mutex_kind || is_semaphore || (distance < LOCK_BYTES && is_runtimes(range) && is_runtimes(lock))
    }
}

fn is_well_seen(threads: &Threads) -> bool {
    !threads.is_empty() && threads.values().sum::<f64>() >= MIN_SIGHTINGS_PER_THREAD * threads.len() as f64
}

/// Which aligned 64 bytes of its line a use starts in.
pub fn part_of(key: &Use) -> u64 {
    key.virt.0 % 256 / LINE_BYTES
}
