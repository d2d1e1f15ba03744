//! Answers the kernel's requests for recipes.

use std::time::Duration;

use physaddr_common::abi::Miss;
use physaddr_common::arch::is_kernel;
use physaddr_common::recipe_store::CODE_BYTES;
use rustc_hash::FxHashMap;

use super::arena::{Arena, Stored};
use super::decode::{self, Piece};
use super::programs::Programs;
use crate::credit::Credit;
use crate::names::attribute::Attributor;
use crate::sys::memory::SharedWords;
use crate::sys::monotonic_ns;

const DECODING_CREDIT: Duration = Duration::from_millis(500);
const MOST_BOUNDARIES: usize = 256;
/// The kernel's code is spread thin, and a page of it that has run for less than this is not worth decoding.
const LEAST_KERNEL_NS: u64 = 900_000;

pub struct Recipes {
    decoder: Decoder,
    credit: Credit,
    period_ns: u64,
    /// The time that the misses in each frame of kernel code stand for.
    kernel_ns: FxHashMap<u64, u64>,
}

struct Decoder {
    arena: Arena,
    pages: FxHashMap<u64, Page>,
    has_evicted: bool,
}

struct Page {
    stored: Stored,
    answered_ns: u64,
    checksum: u32,
    /// The offsets that missed: known starts of instructions.
    sampled: Vec<u16>,
}

impl Recipes {
    pub fn new(memory: SharedWords, period_ns: u64) -> Self {
        let decoder = Decoder { arena: Arena::new(memory), pages: FxHashMap::default(), has_evicted: false };
        Self { decoder, credit: Credit::new(DECODING_CREDIT), period_ns, kernel_ns: FxHashMap::default() }
    }

    pub fn has_evicted(&self) -> bool {
        self.decoder.has_evicted
    }

    pub fn answer(&mut self, miss: &Miss, programs: &Programs, attributor: &mut Attributor) {
        let frame = miss.phys >> 12;
        let is_answered = self.decoder.pages.get(&frame).is_some_and(|page| page.answered_ns > miss.time_ns);
        let is_rare = is_kernel(miss.ip) && {
            let missed_ns = self.kernel_ns.entry(frame).or_default();
            *missed_ns += self.period_ns;
            *missed_ns < LEAST_KERNEL_NS
        };
        if !is_answered && !is_rare {
            self.credit.spend(|_| self.decoder.decode(miss, programs, attributor));
        }
    }
}

impl Decoder {
    fn decode(&mut self, miss: &Miss, programs: &Programs, attributor: &mut Attributor) -> Option<()> {
        let (frame, offset) = (miss.phys >> 12, (miss.ip & 0xfff) as u16);
        // The direct map need not hold kernel code.
        let code =
            if is_kernel(miss.ip) { programs.peek(miss.ip & !0xfff) } else { programs.peek_frame(frame) }?;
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
        if let Some(location) = location {
            attributor.catalog.binaries.note_code(location, space, frame, &code);
        }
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

            let [before, after] = neighbours
                .map(|virt| programs.peek_frame(programs.walk_from(miss.root, virt).ok()?.phys >> 12));
            pieces.push(decode::from_memory(
                isa,
                [before.as_ref(), Some(&code), after.as_ref()],
                page,
                &sampled,
            ));
        }
        let (stored, evicted) = self.arena.store(frame, &decode::page_record(isa, &code, page, &pieces))?;
        for old in evicted {
            if self.pages.get(&old.frame).is_some_and(|page| page.stored == old) {
                self.pages.remove(&old.frame);
                self.has_evicted = true;
            }
        }
        self.pages.insert(frame, Page { stored, answered_ns: monotonic_ns(), checksum, sampled });
        Some(())
    }
}
