//! Answers the kernel's requests for recipes, and manages the array that holds them.

use std::collections::VecDeque;
use std::sync::atomic::Ordering;

use physaddr_common::abi::{Control, Miss};
use physaddr_common::arch::is_kernel;
use physaddr_common::recipe_store::{self as layout, CODE_BYTES, DIRECTORY_WAYS, DIRECTORY_WORDS};
use rustc_hash::FxHashMap;

use super::decode::{self, CodePage, Piece};
use super::programs::Programs;
use crate::names::attribute::Attributor;
use crate::sys::memory::SharedWords;
use crate::sys::{monotonic_ns, thread_time_ns};

/// Decoding may take a quarter of the time, and save up this much.
const MOST_CREDIT_NS: i64 = 500_000_000;
const MOST_BOUNDARIES: usize = 256;

struct Page {
    position: u32,
    answered_ns: u64,
    checksum: u32,
    /// The offsets that missed: known starts of instructions.
    sampled: Vec<u16>,
}

pub struct Recipes {
    store: SharedWords,
    pages: FxHashMap<u64, Page>,
    /// Positions and frames, oldest first. The array is used as a ring.
    order: VecDeque<(u32, u64)>,
    next: u32,
    credit_ns: i64,
    credited_ns: u64,
    pub evictions: u64,
}

impl Recipes {
    pub fn new(store: SharedWords) -> Self {
        let (pages, order) = (FxHashMap::default(), VecDeque::new());
        Self {
            store,
            pages,
            order,
            next: DIRECTORY_WORDS,
            credit_ns: MOST_CREDIT_NS,
            credited_ns: monotonic_ns(),
            evictions: 0,
        }
    }

    pub fn answer(&mut self, miss: &Miss, programs: &Programs, attributor: &mut Attributor) {
        let now = monotonic_ns();
        self.credit_ns = (self.credit_ns + (now - self.credited_ns) as i64 / 4).min(MOST_CREDIT_NS);
        self.credited_ns = now;
        let is_stale = self.pages.get(&(miss.phys >> 12)).is_some_and(|page| page.answered_ns > miss.time_ns);
        if self.credit_ns > 0 && !is_stale {
            // By CPU time: on a crowded machine, most of the wall time is spent waiting to run.
            let used_ns = thread_time_ns();
            self.decode(miss, programs, attributor);
            self.credit_ns -= (thread_time_ns() - used_ns) as i64;
        }
    }

    fn decode(&mut self, miss: &Miss, programs: &Programs, attributor: &mut Attributor) -> Option<()> {
        let direct_map = programs.control.read::<Control>(0).user.direct_map;
        let (frame, offset) = (miss.phys >> 12, (miss.ip & 0xfff) as u16);
        // This reads through the kernel's own mappings, so it faults nothing in and needs no access to the task.
        let read = |virt: u64, phys: u64| {
            programs
                .peek::<CodePage>(if is_kernel(virt) { virt } else { direct_map.wrapping_add(phys) } & !0xfff)
        };
        let code = read(miss.ip, miss.phys)?;
        let checksum = crc32fast::hash(&code);
        let mut sampled = self
            .pages
            .get(&frame)
            .filter(|page| page.checksum == checksum)
            .map(|page| page.sampled.clone())
            .unwrap_or_default();
        if let Err(at) = sampled.binary_search(&offset) {
            sampled.insert(at, offset);
        }
        if sampled.len() > MOST_BOUNDARIES {
            return None;
        }

        let space = attributor.spaces.at(miss.pid as u32, miss.time_ns);
        let location = attributor.catalog.locate(space, miss.ip, miss.time_ns);
        let elf = location.and_then(|location| attributor.catalog.binaries.get(location.binary)?.elf.clone());
        let in_file =
            elf.zip(location).filter(|(_, location)| location.address.0 & 0xfff == u64::from(offset));
        let page = in_file.as_ref().map_or(miss.ip, |(_, location)| location.address.0) & !0xfff;
        let mut pieces: Vec<Piece> =
            in_file.map(|(elf, _)| decode::from_binary(&elf, &code, page)).unwrap_or_default();
        let isa = crate::isa::of(crate::isa::host_arch());
        let is_covered = |offset: &u16| {
            pieces.iter().any(|piece| piece.listing.position(page + u64::from(*offset)).is_some())
        };
        if !sampled.iter().all(is_covered) {
            let neighbours =
                [miss.ip.wrapping_sub(CODE_BYTES as u64), miss.ip.wrapping_add(CODE_BYTES as u64)];
            // Only memory, not a device's registers, is in the direct map.
            let [before, after] =
                neighbours.map(|virt| read(0, programs.walk_from(miss.root, virt).ok()?.phys));
            pieces.push(decode::from_memory(
                isa,
                [before.as_ref(), Some(&code), after.as_ref()],
                page,
                &sampled,
            ));
        }
        let position = self.store(frame, &decode::page_record(isa, &code, page, &pieces))?;
        self.pages.insert(frame, Page { position, answered_ns: monotonic_ns(), checksum, sampled });
        Some(())
    }

    fn store(&mut self, frame: u64, record: &[u64]) -> Option<u32> {
        let (capacity, length) = (self.store.words().len() as u32, record.len() as u32);
        if length > capacity - DIRECTORY_WORDS {
            return None;
        }
        if self.next + length > capacity {
            self.evict(self.next..capacity);
            self.next = DIRECTORY_WORDS;
        }
        // Evict well ahead, so that no program is still reading what is overwritten.
        let position = self.next;
        let lead = position + length + capacity / 8;
        self.evict(position..lead);
        if lead > capacity {
            self.evict(DIRECTORY_WORDS..DIRECTORY_WORDS + capacity / 8);
        }
        self.store.write(position as usize * 8, record);
        self.next += length;
        self.order.push_back((position, frame));
        let ways = self.ways(frame);
        let held =
            |way: &&std::sync::atomic::AtomicU64| layout::split_directory_entry(way.load(Ordering::Relaxed));
        let way =
            ways.iter().find(|way| held(way).0 == frame).or_else(|| ways.iter().find(|way| held(way).1 == 0));
        way.unwrap_or(&ways[self.order.len() % ways.len()])
            .store(layout::directory_entry(frame, position), Ordering::Release);
        Some(position)
    }

    fn ways(&self, frame: u64) -> &[std::sync::atomic::AtomicU64] {
        &self.store.words()[layout::directory_set(frame) as usize..][..DIRECTORY_WAYS as usize]
    }

    fn evict(&mut self, positions: std::ops::Range<u32>) {
        while let Some((position, frame)) =
            self.order.pop_front_if(|(position, _)| positions.contains(position))
        {
            for way in self.ways(frame) {
                let _ = way.compare_exchange(
                    layout::directory_entry(frame, position),
                    0,
                    Ordering::Release,
                    Ordering::Relaxed,
                );
            }
            if self.pages.get(&frame).is_some_and(|page| page.position == position) {
                self.pages.remove(&frame);
                self.evictions += 1;
            }
        }
    }
}
