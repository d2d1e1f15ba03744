//! Answers the kernel's requests for recipes, and counts the samples that came with them.

mod arena;
mod code;
mod late;

use std::cmp::Reverse;
use std::time::Duration;

use physaddr_common::abi::{Count, Miss};
use physaddr_common::recipe::Machine;
use rustc_hash::FxHashMap;

use self::arena::Arena;
use self::code::Code;
use crate::capture::programs::Programs;
use crate::model::chunk::Location;
use crate::recipes::{BLOCK_BYTES, Block, Reach, Record};
use crate::sources::attribute::Attributor;
use crate::sys::credit::Credit;
use crate::sys::memory::SharedWords;

const DECODING_CREDIT: Duration = Duration::from_millis(500);
/// On a crowded machine each request to the worker waits for a CPU twice, so it is asked for many at once.
const MAX_BATCH: usize = 128;

/// A block has some thirty instructions, and in a large program most that are sampled once or twice never are again.
const MIN_MISSES_OF_HOT_BLOCK: usize = 3;
const MAX_COUNTED_BLOCKS: usize = 1 << 15;

pub struct Decoder {
    arena: Arena,
    credit: Credit,
    machine: Box<Machine>,
    misses: u64,
    /// For each block of code, by its physical address.
    misses_in_block: FxHashMap<u64, usize>,
}

/// An instruction that lacks a recipe.
struct Wanted<'a> {
    /// In its batch.
    position: usize,
    phys: u64,
    code: Code<'a>,
    location: Option<Location>,
    reach: Reach,
}

impl Decoder {
    pub fn new(memory: SharedWords) -> Self {
        let (arena, credit) = (Arena::new(memory), Credit::new(DECODING_CREDIT));
        Self { arena, credit, machine: Box::default(), misses: 0, misses_in_block: FxHashMap::default() }
    }

    /// Whether recipes are being evicted that many of the `samples` so far have needed.
    pub fn is_thrashing(&self, samples: u64) -> bool {
        const MAX_SAMPLES_PER_MISS: u64 = 10;
        self.arena.has_evicted && self.misses * MAX_SAMPLES_PER_MISS > samples
    }

    /// Decodes the most requested instructions first, since the CPU time allowed may run out. Gives the counts for the misses' samples.
    pub fn answer(
        &mut self,
        mut misses: Vec<Miss>,
        programs: &Programs,
        attributor: &mut Attributor,
    ) -> Vec<Count> {
        self.misses += misses.len() as u64;
        misses.sort_by_key(|miss| (miss.phys, Reverse(miss.count.first_ns)));
        let mut by_instruction: Vec<&[Miss]> = misses.chunk_by(|a, b| a.phys == b.phys).collect();
        by_instruction.sort_by_key(|misses| Reverse(misses.len()));
        let mut counts = Vec::new();
        for batch in by_instruction.chunks(MAX_BATCH) {
            for (misses, record) in batch.iter().zip(self.records(batch, programs, attributor)) {
                for miss in misses.iter().filter(|miss| miss.count.samples > 0) {
                    let record = record.as_ref().filter(|record| late::was_current(record, miss, attributor));
                    counts.extend(late::count(miss, record, &mut self.machine));
                }
            }
        }
        counts
    }

    /// `misses` are of one instruction.
    fn reach_for(&mut self, misses: &[Miss]) -> Reach {
        if self.misses_in_block.len() >= MAX_COUNTED_BLOCKS {
            self.misses_in_block.clear();
        }
        let count: &mut usize = self.misses_in_block.entry(misses[0].phys / BLOCK_BYTES).or_default();
        *count += misses.len();
        if *count < MIN_MISSES_OF_HOT_BLOCK {
            return Reach::Instruction;
        }
        *count = 0;
        Reach::Block
    }

    /// One for each instruction's misses, as far as the credit lasts.
    fn records(
        &mut self,
        batch: &[&[Miss]],
        programs: &Programs,
        attributor: &mut Attributor,
    ) -> Vec<Option<Record>> {
        let mut records: Vec<Option<Record>> = vec![None; batch.len()];
        let mut wanted: Vec<Wanted<'_>> = Vec::new();
        for (position, misses) in batch.iter().enumerate() {
            let (miss, reach) = (&misses[0], self.reach_for(misses));
            self.credit.spend(|| {
                let Some(mut code) = Code::read(miss, programs) else { return };
                records[position] = stored(&self.arena, miss.phys, &mut code);
                if records[position].is_none() {
                    let location = code.identify(attributor);
                    wanted.push(Wanted { position, phys: miss.phys, code, location, reach });
                }
            });
        }
        let binary_of = |wanted: &Wanted<'_>| wanted.location.map(|location| location.binary);
        while let Some(binary) = wanted.first().map(binary_of) {
            let own: Vec<Wanted<'_>> = wanted.extract_if(.., |other| binary_of(other) == binary).collect();
            let addresses =
                own.iter().filter_map(|wanted| Some((wanted.location?.address, wanted.reach))).collect();
            let binaries = &mut attributor.catalog.binaries;
            // There are fewer than were wanted if the credit ran out.
            let from_file: Vec<Option<Block>> = binary
                .and_then(|binary| binaries.recipes(binary, addresses, &mut self.credit))
                .unwrap_or_else(|| own.iter().map(|_| None).collect());
            for (mut wanted, block) in own.into_iter().zip(from_file) {
                records[wanted.position] = self.settle(&mut wanted, block);
            }
        }
        records
    }

    /// Stores the file's recipes if memory holds the same code, and otherwise those of a sweep.
    fn settle(
        &mut self,
        Wanted { phys, code, reach, .. }: &mut Wanted<'_>,
        from_file: Option<Block>,
    ) -> Option<Record> {
        let block = match from_file.filter(|block| code.passes(&block.sampled.checks)) {
            Some(block) => block,
            // An earlier miss nearby may have brought it since.
            None if let Some(record) = stored(&self.arena, *phys, code) => return Some(record),
            None => self.credit.spend(|| code.sweep(*reach))??,
        };
        self.arena.store(*phys, &block.sampled);
        for (distance, record) in block.neighbours.iter().filter(|(_, record)| code.passes(&record.checks)) {
            self.arena.store(phys.wrapping_add_signed(*distance), record);
        }
        Some(block.sampled)
    }
}

fn stored(arena: &Arena, phys: u64, code: &mut Code<'_>) -> Option<Record> {
    arena.get(phys).filter(|record| code.passes(&record.checks))
}
