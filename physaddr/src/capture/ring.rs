//! Drains each CPU's table, and reads the ring buffer.

use std::time::Duration;

use anyhow::Result;
use aya::maps::{MapData, RingBuf};
use physaddr_common::abi::{Allocation, Count, HeapEvent, Miss, StackHead, drained, origin, tag};
use physaddr_common::arch::is_kernel;
use tokio::io::unix::AsyncFd;
use zerocopy::FromBytes;

use super::programs::Programs;

/// More than this end a chunk early, which bounds the memory in a storm.
const MAX_COUNTS: usize = 16384;
const RECORD_HEADER_BYTES: usize = 8;

const MIN_POLL_INTERVAL: Duration = Duration::from_millis(1);
const MAX_POLL_INTERVAL: Duration = Duration::from_millis(4);

/// Misses in user code come in runs, so after one the ring is polled, less and less often. `None` is to ask the
/// kernel for a wake-up instead: where the two share a CPU, each poll interrupts the target.
pub fn next_poll_interval(last: Option<Duration>, misses: &[Miss]) -> Option<Duration> {
    if misses.iter().any(|miss| !is_kernel(miss.ip)) {
        return Some(MIN_POLL_INTERVAL);
    }
    last.map(|last| last * 2).filter(|longer| *longer <= MAX_POLL_INTERVAL)
}

fn own_samples(count: &Count) -> u64 {
    if count.key.origin == origin::BESIDE { 0 } else { count.samples.into() }
}

pub struct HeapChange {
    pub event: HeapEvent,
    /// `None` if the block was freed.
    pub allocation: Option<Box<Allocation>>,
}

pub struct StackRecord {
    pub head: StackHead,
    pub words: Vec<u64>,
}

pub struct Ring {
    buffer: AsyncFd<RingBuf<MapData>>,
    /// In bytes.
    capacity: usize,
    pub(super) poll_interval: Option<Duration>,
    pub counts: Vec<Count>,
    pub misses: Vec<Miss>,
    pub heap_changes: Vec<HeapChange>,
    pub stacks: Vec<StackRecord>,
    /// Counts and misses, however they were bundled.
    pub records: u64,
    pub bytes: u64,
    /// Samples read so far.
    pub delivered: u64,
}

impl Ring {
    pub fn new(programs: &Programs, bytes: u32) -> Result<Self> {
        Ok(Self {
            buffer: crate::sys::register(programs.ring("RING")?)?,
            capacity: bytes as usize,
            poll_interval: Some(MIN_POLL_INTERVAL),
            counts: Vec::new(),
            misses: Vec::new(),
            heap_changes: Vec::new(),
            stacks: Vec::new(),
            records: 0,
            bytes: 0,
            delivered: 0,
        })
    }

    pub async fn woken(&mut self) {
        // The kernel wakes us only when it chooses, so readiness is never kept.
        if let Ok(mut guard) = self.buffer.readable_mut().await {
            guard.clear_ready();
        }
    }

    pub fn is_crowded(&self) -> bool {
        self.counts.len() >= MAX_COUNTS
    }

    /// Reads at most one ring's worth, so that a storm cannot keep us here.
    pub fn read(&mut self) {
        let last_byte = self.bytes + self.capacity as u64;
        while self.bytes < last_byte
            && self.counts.len() <= MAX_COUNTS + 2 * self.capacity / size_of::<Count>()
        {
            let Some(record) = self.buffer.get_mut().next() else { break };
            self.bytes += (RECORD_HEADER_BYTES + record.len()) as u64;
            match u64::read_from_prefix(&record) {
                Ok((tag::MISS, _)) if let Ok(miss) = Miss::ref_from_bytes(&record) => {
                    self.records += 1;
                    self.delivered += own_samples(&miss.count);
                    self.misses.push(*miss);
                }
                Ok((tag::COUNTS, rest)) if let Ok(counts) = <[Count]>::ref_from_bytes(rest) => {
                    self.records += counts.len() as u64;
                    self.delivered += counts.iter().map(own_samples).sum::<u64>();
                    self.counts.extend_from_slice(counts);
                }
                Ok((tag::FREE, _)) if let Ok(event) = HeapEvent::read_from_bytes(&record) => {
                    self.heap_changes.push(HeapChange { event, allocation: None })
                }
                Ok((tag::ALLOCATION, _)) if let Ok(allocation) = Allocation::read_from_bytes(&record) => self
                    .heap_changes
                    .push(HeapChange { event: allocation.event, allocation: Some(allocation.into()) }),
                Ok((tag::STACK, _))
                    if let Ok((head, rest)) = StackHead::read_from_prefix(&record)
                        && let Ok(words) = <[u64]>::ref_from_bytes(rest) =>
                {
                    self.stacks.push(StackRecord { head, words: words.to_vec() })
                }
                // Its samples were taken and are not delivered, so they count as lost.
                _ => log::info!("a record of {} bytes in the ring is of no known kind", record.len()),
            }
        }
    }

    pub fn drain(&mut self, programs: &Programs, cpus: &[u32]) {
        const MAX_TRIES: usize = 16;
        self.read();
        for &cpu in cpus.iter().filter(|cpu| programs.cpu_state(**cpu).pending != 0) {
            let run = |on: Option<u32>| programs.run("drain", [cpu.into(), 0], on);
            for _ in 0..MAX_TRIES {
                // An offline CPU runs no sampler, so its table can be drained from here.
                let outcome = run(Some(cpu)).or_else(|| run(None));
                self.read();
                if outcome != Some(drained::TRY_AGAIN) {
                    break;
                }
            }
        }
    }
}
