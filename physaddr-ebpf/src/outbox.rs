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
        if self.length >= CAPACITY && send(&self.counts) {
            self.length = 0;
        }
        // Read once, so that the verifier sees the bound on the value that is used.
        let length = core::hint::black_box(self.length);
        let Some(free) = self.counts.get_mut(length) else { return false };
        (*free, self.length) = (*count, length + 1);
        true
    }

    #[inline(always)]
    pub fn flush(&mut self) -> bool {
        let is_sent = self.counts.get(..self.length).is_none_or(|held| held.is_empty() || send(held));
        self.length = if is_sent { 0 } else { self.length };
        is_sent
    }
}
