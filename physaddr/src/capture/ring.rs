//! Drains each CPU's table, and reads the ring buffer.

use anyhow::{Context, Result};
use aya::maps::{MapData, RingBuf};
use physaddr_common::abi::{Count, Miss, drained};
use tokio::io::unix::AsyncFd;
use zerocopy::FromBytes;

use super::programs::Programs;

/// More than this end a chunk early, which bounds the memory in a storm.
const MOST_COUNTS: usize = 16384;

pub struct Ring {
    buffer: AsyncFd<RingBuf<MapData>>,
    /// What the ring can hold.
    capacity: usize,
    pub counts: Vec<Count>,
    pub misses: Vec<Miss>,
    pub records: u64,
    pub bytes: u64,
    /// Samples read so far.
    pub delivered: u64,
}

impl Ring {
    pub fn new(programs: &mut Programs, bytes: u32) -> Result<Self> {
        let buffer =
            crate::sys::register_ring(programs.ebpf.take_map("RING").context("no RING map")?.try_into()?)?;
        Ok(Self {
            buffer,
            capacity: bytes as usize / size_of::<Count>(),
            counts: Vec::new(),
            misses: Vec::new(),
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
        self.counts.len() >= MOST_COUNTS
    }

    /// Reads at most one ring's worth, so that a storm cannot keep us here.
    pub fn read(&mut self) {
        for _ in 0..self.capacity * 3 {
            let Some(record) = self.buffer.get_mut().next() else { break };
            self.records += 1;
            self.bytes += record.len() as u64 + 8;
            if let Ok(count) = Count::read_from_bytes(&record) {
                self.delivered += u64::from(count.samples);
                self.counts.push(count);
            } else if self.misses.len() < MOST_COUNTS {
                self.misses.extend(Miss::read_from_bytes(&record));
            }
            if self.counts.len() > MOST_COUNTS + 2 * self.capacity {
                break;
            }
        }
    }

    pub fn drain(&mut self, programs: &Programs, cpus: &[u32]) {
        const MOST_TRIES: usize = 16;
        self.read();
        for &cpu in cpus.iter().filter(|cpu| programs.cpu_state(**cpu).pending != 0) {
            let run = |on: Option<u32>| programs.run("drain", [cpu.into(), 0], on);
            for _ in 0..MOST_TRIES {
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
