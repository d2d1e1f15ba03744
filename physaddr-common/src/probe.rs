//! Watches a sampled cache line for a moment.
//!
//! The handler's own CPU is stopped, so any byte of the line that changes meanwhile was written by another. A store
//! that changes nothing still takes the line away, and shows as reads that stay slow. Only masks and counts come out.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

pub const LINE_BYTES: u64 = 64;
pub const WORDS: usize = LINE_BYTES as usize / 8;
pub type Line = [u64; WORDS];

/// A rival that costs anything writes the line several times in this long.
pub const WATCH_NS: u64 = 600;
/// The first rounds read a line of our own. Some warm the code, and the rest time a round with no miss.
const WARMING_ROUNDS: u32 = 2;
const CONTROL_ROUNDS: u32 = 4;
/// The round that first reads the sampled line.
const FIRST_READ: u32 = WARMING_ROUNDS + CONTROL_ROUNDS;
const TIMES: usize = FIRST_READ as usize + 2;
pub const MAX_ROUNDS: u32 = 32;
/// A probe that takes this much longer than it should was interrupted, as when a virtual CPU is preempted.
const OVERRUN_NS: u64 = 3000;
/// A line comes from another core's cache in 20 ns at best, and from the own core's second level in 5.
const SLOW_FIRST_READ_NS: u64 = 30;
/// A busy rival takes the line in every other round at least. Between two cores of one Zen 3 complex, that adds a third.
const SLOW_ROUND_NS: u64 = 8;
const SLOW_ROUND_DIVISOR: u64 = 6;
/// Two of the clock's ticks on AMD, less their jitter. A core of the same Zen 3 complex answers in 20 to 30.
const NEAR_READ_NS: u64 = 15;
/// A line that takes this long to come is from another die. Its rival then gets it back about once in a watch.
const FAR_READ_NS: u64 = 80;
/// A round that takes longer has a slow clock, such as the HPET, whose jitter is more than a miss.
const MAX_TIMED_ROUND_NS: u64 = WATCH_NS / 3;
/// The usual time of a round is kept in sixteenths of a nanosecond, since some clocks tick only every 40.
const FRACTION_BITS: u32 = 4;

/// What probes saw, summed. Every number counts probes, but for `busy_rounds`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Probes {
    pub taken: u16,
    /// Some byte of the line changed.
    pub changed: u16,
    /// One of the access's own bytes did; some other byte did.
    pub own: u16,
    pub other: u16,
    /// The first read was slow.
    pub slow: u16,
    /// Nothing changed, and yet the line was taken away again.
    pub silent: u16,
    /// The other half of the aligned 128 bytes changed.
    pub adjacent: u16,
    /// The rounds in which the line had been written since the last.
    pub busy_rounds: u16,
    /// For each word, changes outside the access's own bytes.
    pub words: [u16; WORDS],
    /// One bit for each byte that changed in any probe.
    pub changed_bytes: u64,
    /// The bytes that the sampled code certainly uses along with its own.
    pub used_bytes: u64,
    /// The bytes in which a silent probe found other values than the one before it, on any CPU.
    pub differing_bytes: u64,
}

impl Probes {
    /// Past this many, a sum could overflow. Later probes are left out, which keeps the proportions.
    const MAX_TAKEN: u16 = u16::MAX / MAX_ROUNDS as u16 - 1;

    #[inline(always)]
    pub fn add(&mut self, other: &Self) {
        const COUNTER_WORDS: usize = 4;
        if other.taken != 0 && self.taken < Self::MAX_TAKEN {
            // No counter carries into the next, so four are added at a time.
            let (own, more): ([u64; 7], [u64; 7]) =
                (zerocopy::transmute!(*self), zerocopy::transmute!(*other));
            let sum = |at: usize| {
                if at < COUNTER_WORDS { own[at].wrapping_add(more[at]) } else { own[at] | more[at] }
            };
            *self = zerocopy::transmute!([sum(0), sum(1), sum(2), sum(3), sum(4), sum(5), sum(6)]);
        }
    }
}

/// The clock and the memory.
pub trait Bus {
    fn now_ns(&mut self) -> u64;
    fn read(&mut self, address: u64, into: &mut Line);
}

/// One CPU's probe. It keeps its calibration from one use to the next.
#[derive(Default)]
#[repr(C)]
pub struct Probe {
    address: u64,
    own_line: u64,
    latest: Line,
    previous: Line,
    differences: Line,
    adjacent: Line,
    /// When each round up to the first read ended, and then the latest.
    times_ns: [u64; TIMES],
    began_ns: u64,
    watched_ns: u64,
    longest_round_ns: u64,
    rounds: u64,
    busy_rounds: u64,
    usual_round: u64,
    /// The rounds reach it through its map while their caller holds a reference.
    is_aliased: core::marker::PhantomPinned,
}

/// A line as the latest silent probe left it. All CPUs share a few of these.
#[derive(Default)]
#[repr(C)]
pub struct SilentLine {
    address: u64,
    words: Line,
}

/// The bits of `size` bytes at `offset`, as far as they lie in its line.
#[inline(always)]
pub const fn byte_mask(offset: u64, size: u8) -> u64 {
    let run = if size as u64 >= LINE_BYTES { u64::MAX } else { (1 << size) - 1 };
    run << (offset % LINE_BYTES)
}

/// One bit for each byte that is not zero.
#[inline(always)]
const fn nonzero_bytes(word: u64) -> u64 {
    const LOW_SEVEN: u64 = 0x7f7f_7f7f_7f7f_7f7f;
    let tops = (((word & LOW_SEVEN) + LOW_SEVEN) | word) & !LOW_SEVEN;
    (tops >> 7).wrapping_mul(0x0102_0408_1020_4080) >> 56
}

/// 1 unless it is zero. Without a branch, each of which would double the paths that the verifier follows.
#[inline(always)]
fn is_set(word: u64) -> u64 {
    core::hint::black_box(word | word.wrapping_neg()) >> 63
}

impl Probe {
    /// No other CPU uses `own_line`. Follow this with [`Self::round`] for each index from 0, until that gives false
    /// or [`MAX_ROUNDS`] have run.
    #[inline(always)]
    pub fn begin(&mut self, address: u64, own_line: u64) {
        // Between samples the probe leaves the cache. A store that missed during the watch would pass for a rival's.
        *self = Self { address, own_line, usual_round: self.usual_round, ..Self::default() };
    }

    /// Masks stand in for branches, since a mispredicted one takes as long as the miss that is being timed.
    #[inline(always)]
    pub fn round(&mut self, index: u32, bus: &mut impl Bus) -> bool {
        let from = |first: u32| core::hint::black_box((i64::from(first) - 1 - i64::from(index)) >> 63) as u64;
        let (is_on_line, is_watching) = (from(FIRST_READ), from(FIRST_READ + 1));
        bus.read(self.address & is_on_line | self.own_line & !is_on_line, &mut self.latest);
        let mut any = 0;
        for word in 0..WORDS {
            let difference = (self.latest[word] ^ self.previous[word]) & is_watching;
            (self.previous[word], any) = (self.latest[word], any | difference);
            self.differences[word] |= difference;
        }
        let now_ns = bus.now_ns();
        self.times_ns[(u64::from(index) | is_watching) as usize % TIMES] = now_ns;
        let watched_ns = now_ns.wrapping_sub(self.began_ns) & is_watching;
        let excess = watched_ns.wrapping_sub(self.watched_ns).wrapping_sub(self.longest_round_ns);
        self.longest_round_ns += excess & !core::hint::black_box((excess as i64 >> 63) as u64);
        self.watched_ns = watched_ns;
        self.rounds += is_watching & 1;
        self.busy_rounds += is_set(any);
        if index == FIRST_READ {
            bus.read(self.address ^ LINE_BYTES, &mut self.adjacent);
            self.began_ns = bus.now_ns();
        }
        self.watched_ns < WATCH_NS
    }

    /// Rivals that each store a constant of their own change nothing while one of them is stopped. But which constant
    /// stays in the line depends on which is stopped. Gives the bytes that differ from `earlier`, and replaces that.
    #[inline(always)]
    pub fn differences_from(&self, earlier: &mut SilentLine) -> u64 {
        let was_ours = earlier.address == self.address;
        let mut differing = 0;
        for word in 0..WORDS {
            differing |= nonzero_bytes(earlier.words[word] ^ self.previous[word]) << (8 * word);
        }
        // Another CPU may be putting another line there.
        let is_ours = was_ours && core::hint::black_box(&*earlier).address == self.address;
        earlier.address = 0;
        core::hint::black_box(&mut *earlier).words = self.previous;
        core::hint::black_box(earlier).address = self.address;
        if is_ours { differing } else { 0 }
    }

    /// `own` has the bytes of the sampled access. False, with `seen` untouched, if the probe overran.
    #[inline(always)]
    pub fn finish(&mut self, own: u64, bus: &mut impl Bus, seen: &mut Probes) -> bool {
        let end_of = |round: u32| self.times_ns[round as usize];
        let control_ns = end_of(FIRST_READ - 1).wrapping_sub(end_of(WARMING_ROUNDS - 1));
        let first_ns = end_of(FIRST_READ).wrapping_sub(end_of(FIRST_READ - 1));
        let control = (control_ns << FRACTION_BITS) / u64::from(CONTROL_ROUNDS);
        // One interrupted control must not spoil the average.
        let typical = if self.usual_round == 0 { control } else { self.usual_round };
        self.usual_round = (typical * 7 + control.min(typical * 2)) / 8;
        // The other thread of a core changes the pace from one probe to the next, so the average only makes up
        // for a control that the clock's ticks cut short.
        let round = self.usual_round.min(control + control / 8).max(control);
        let allowed_ns = WATCH_NS + OVERRUN_NS + (self.usual_round >> FRACTION_BITS) * 4;
        if self.watched_ns.max(first_ns) > allowed_ns {
            return false;
        }
        bus.read(self.address ^ LINE_BYTES, &mut self.latest);
        let (mut changed, mut adjacent) = (0, 0);
        for word in 0..WORDS {
            let bytes = nonzero_bytes(self.differences[word]);
            changed |= bytes << (8 * word);
            seen.words[word] = is_set(bytes & !(own >> (8 * word))) as u16;
            adjacent |= self.latest[word] ^ self.adjacent[word];
        }
        let margin = (round / SLOW_ROUND_DIVISOR).max(SLOW_ROUND_NS << FRACTION_BITS);
        // One miss of any kind makes one round slow. A rival makes many so.
        let others = self.watched_ns.wrapping_sub(self.longest_round_ns) << FRACTION_BITS;
        let are_others_slow = |margin: u64| others > (round + margin) * self.rounds.saturating_sub(1);
        // Less will do if a later read missed as the first did, though that had brought the line.
        let [first_miss_ns, later_miss_ns] =
            [first_ns, self.longest_round_ns].map(|ns| ns.saturating_sub(round >> FRACTION_BITS));
        let is_taken_back =
            first_miss_ns >= NEAR_READ_NS && later_miss_ns >= first_miss_ns - first_miss_ns / 4;
        let is_often_taken = are_others_slow(if is_taken_back { margin / 2 } else { margin });
        (seen.taken, seen.changed_bytes) = (1, changed);
        (seen.changed, seen.adjacent) = (is_set(changed) as u16, is_set(adjacent) as u16);
        (seen.own, seen.other) = (is_set(changed & own) as u16, is_set(changed & !own) as u16);
        seen.slow = u16::from(first_miss_ns > SLOW_FIRST_READ_NS);
        (seen.silent, seen.busy_rounds) = match changed {
            0 if self.usual_round > MAX_TIMED_ROUND_NS << FRACTION_BITS => (0, 0),
            0 if is_often_taken => (1, self.rounds as u16),
            0 if is_taken_back && first_miss_ns >= FAR_READ_NS => (1, 1),
            _ => (0, self.busy_rounds as u16),
        };
        true
    }
}
