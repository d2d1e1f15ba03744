//! Stall probes: timed loads that show whether data like a sample's is in the caches.
//!
//! The sampled address has just been loaded, so timing it would say nothing. A probe times two others. The *neighbour*
//! lies a few lines away, and is timed at once. The *revisit* is the sampled address itself, some time later. The sample
//! waited if both are slow: hot data passes the revisit, and data that is used in order or in tiles passes the neighbour.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

/// Flipped in the sampled address, it gives the neighbour. That is past the lines that a record's own use or the
/// adjacent-line prefetcher brings in, and within a tile's row.
pub const NEIGHBOUR_BIT: u64 = 256;
/// The same for a line of the page that is read only to fill the TLB. No prefetcher pairs it with the others.
pub const TLB_FILLER_BIT: u64 = 2048;
/// By then a loop that waits for memory has replaced all of its last cache.
const MIN_REVISIT_AGE_NS: u64 = 120_000_000;
/// Between one CPU's probes. The least is every second sample at the default rate, and a higher rate adds none.
const MIN_SPACING_NS: u64 = 4_000_000;
const MAX_SPACING_NS: u64 = 25_000_000;
/// This keeps probes under 1.5 µs for each sample at the default rate.
const SPACING_PER_COST: u64 = 1700;
const QUEUE_LENGTH: usize = 32;
/// Threads whose ids are equal modulo this share a queue, and each drops what the other left there.
pub const QUEUES: u32 = 512;

/// A probe's rounds each time one load. The first warm the code, and the controls load a line that is in L1.
const WARMING_ROUNDS: usize = 2;
const CONTROL_ROUNDS: usize = 2;
pub const NEIGHBOUR_ROUND: usize = WARMING_ROUNDS + CONTROL_ROUNDS;
pub const REVISIT_ROUND: usize = NEIGHBOUR_ROUND + 1;
/// A power of two that is no less than the number of rounds.
pub const ROUND_SLOTS: usize = 8;
/// Controls that differ by this much could make a hit pass for DRAM.
const MAX_JITTER_NS: u64 = 60;
/// A load that takes longer was interrupted, as when a virtual CPU is preempted.
const MAX_LOAD_NS: i64 = 2000;

/// The values of [`Load::kind`].
pub mod kind {
    /// The page's TLB entry was filled first, so the time is that of the data alone.
    pub const DATA: u16 = 1;
    /// Through the task's own address and with nothing prepared, so the time includes any TLB miss.
    pub const WITH_TLB: u16 = 2;
    /// The clock was too coarse or too unsteady to time it.
    pub const SPOILED: u16 = 3;
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Load {
    /// Its time, less that of a control.
    pub extra_ns: i16,
    pub kind: u16,
}

/// It crosses the ring, and lies in a recording, in the place of a count's `data_src`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct StallProbe {
    pub neighbour: Load,
    pub revisit: Load,
}

impl Load {
    /// `ends_ns` has the time at which each round ended.
    #[inline(always)]
    pub fn of_round(round: usize, ends_ns: &[u64; ROUND_SLOTS], kind: u16) -> Self {
        let length_ns = |round: usize| ends_ns[round].wrapping_sub(ends_ns[round - 1]);
        let (first_ns, second_ns) = (length_ns(WARMING_ROUNDS), length_ns(WARMING_ROUNDS + 1));
        let controls_ns: u64 = first_ns.wrapping_add(second_ns);
        let extra_ns = length_ns(round).wrapping_sub(controls_ns / 2) as i64;
        if controls_ns == 0 || first_ns.abs_diff(second_ns) >= MAX_JITTER_NS || extra_ns > MAX_LOAD_NS {
            return Self { extra_ns: 0, kind: kind::SPOILED };
        }
        Self { extra_ns: extra_ns.max(-MAX_LOAD_NS) as i16, kind }
    }
}

/// The time from a probe that took `cost_ns` to the next. Those that miss cost the most, and are the clearest.
#[inline(always)]
pub fn spacing_ns(cost_ns: u64) -> u64 {
    cost_ns.wrapping_mul(SPACING_PER_COST).clamp(MIN_SPACING_NS, MAX_SPACING_NS)
}

/// A sampled access that waits for its revisit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct Pending {
    pub virt: u64,
    pub ip: u64,
    pub caller: u64,
    pub time_ns: u64,
    /// Together they tell the thread, and that it has not called `exec` since.
    pub tid: u32,
    pub root_frame: u32,
    pub neighbour: Load,
    pub size: u16,
    pub op: u16,
}

/// One thread's pending accesses. It goes from CPU to CPU with the thread, as the use of its data does.
#[derive(Default)]
#[repr(C)]
pub struct Queue {
    pushed: u64,
    popped: u64,
    entries: [Pending; QUEUE_LENGTH],
}

impl Queue {
    /// Takes the oldest entry out, if it is old enough for its revisit.
    #[inline(always)]
    pub fn pop_due(&mut self, now_ns: u64) -> Option<&Pending> {
        let oldest: &Pending = &self.entries[self.popped as usize % QUEUE_LENGTH];
        if self.popped >= self.pushed || now_ns.wrapping_sub(oldest.time_ns) < MIN_REVISIT_AGE_NS {
            return None;
        }
        self.popped += 1;
        Some(oldest)
    }

    /// One thread alone cannot fill it. If several have, the entry is dropped.
    #[inline(always)]
    pub fn push(&mut self, entry: &Pending) {
        if self.pushed.saturating_sub(self.popped) >= QUEUE_LENGTH as u64 {
            return;
        }
        self.entries[self.pushed as usize % QUEUE_LENGTH] = *entry;
        self.pushed += 1;
    }
}

const _: () = assert!(MIN_REVISIT_AGE_NS / MIN_SPACING_NS < QUEUE_LENGTH as u64);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn at_any_rate_addresses_are_revisited_in_order_once_they_are_old() {
        for (period_ns, revisits) in [(1_000_000, 256), (MIN_SPACING_NS, 220), (200_000_000, 4)] {
            let (mut queue, mut last_ns, mut popped) = (Queue::default(), 0, 0);
            for time_ns in (1_000_000_000..2_000_000_000).step_by(period_ns as usize) {
                if let Some(old) = queue.pop_due(time_ns) {
                    assert!(
                        old.time_ns > last_ns
                            && (120_000_000..=200_000_000).contains(&(time_ns - old.time_ns))
                    );
                    (last_ns, popped) = (old.time_ns, popped + 1);
                }
                queue.push(&Pending { time_ns, ..Pending::default() });
            }
            assert_eq!(popped, revisits, "{period_ns}");
        }
    }

    #[test]
    fn a_load_is_timed_only_beside_steady_controls() {
        let spoiled = Load { extra_ns: 0, kind: kind::SPOILED };
        for (ends_ns, expected) in [
            ([900, 1000, 1040, 1090, 1270, 0, 0, 0], Load { extra_ns: 135, kind: kind::DATA }),
            ([900, 1000, 1040, 1080, 1110, 0, 0, 0], Load { extra_ns: -10, kind: kind::DATA }),
            ([900, 1000, 1040, 1200, 1240, 0, 0, 0], spoiled),
            ([900, 1000, 1040, 1080, 9000, 0, 0, 0], spoiled),
            ([1000; 8], spoiled),
        ] {
            assert_eq!(Load::of_round(NEIGHBOUR_ROUND, &ends_ns, kind::DATA), expected, "{ends_ns:?}");
        }
    }
}
