//! Sends counts through the ring, several in each record, since all CPUs take one lock to add a record.

use aya_ebpf::bindings::{BPF_RB_AVAIL_DATA, BPF_RB_FORCE_WAKEUP, BPF_RB_NO_WAKEUP};
use physaddr_common::abi::Count;

use crate::config::config;
use crate::maps::RING;

const CAPACITY: usize = 8;

#[repr(C)]
pub struct Outbox {
    length: usize,
    counts: [Count; CAPACITY],
}

/// False if the ring has no room.
#[inline(always)]
pub fn send(counts: &[Count]) -> bool {
    // A wake-up costs an interrupt, and the consumer comes once a window anyway.
    let is_filling = RING.query(u64::from(BPF_RB_AVAIL_DATA)) >= config!(wake_bytes);
    let wake = if is_filling { BPF_RB_FORCE_WAKEUP } else { BPF_RB_NO_WAKEUP };
    RING.output::<[Count]>(counts, u64::from(wake)).is_ok()
}

impl Outbox {
    /// False if neither it nor the ring has room.
    #[inline(always)]
    pub fn push(&mut self, count: &Count) -> bool {
        if self.length >= CAPACITY && !send(&self.counts) {
            return false;
        }
        // The compiler would drop a bound that it can prove, and the verifier cannot.
        let free = core::hint::black_box(self.length) % CAPACITY;
        (self.counts[free], self.length) = (*count, free + 1);
        true
    }

    #[inline(always)]
    pub fn flush(&mut self) -> bool {
        // Older verifiers learn no bound from the single comparison that the compiler would make of two.
        let length = core::hint::black_box(self.length).min(CAPACITY);
        let is_sent = self.length == 0 || send(&self.counts[..length]);
        self.length = if is_sent { 0 } else { self.length };
        is_sent
    }
}
