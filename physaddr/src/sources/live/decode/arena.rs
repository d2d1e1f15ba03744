//! The array through which the kernel gets recipes. It is used as a ring, so the oldest records make room.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};

use physaddr_common::recipe_store::{self as layout, DIRECTORY_WAYS, HEAD_WORDS, Header};

use crate::recipes::Record;
use crate::sys::memory::SharedWords;

/// The room for records is used in this many blocks, in turn.
const BLOCKS: usize = 8;

pub struct Arena {
    memory: SharedWords,
    sets: u32,
    /// The records in each block.
    blocks: [Range<u32>; BLOCKS],
    block_words: u32,
    current: usize,
    pub has_evicted: bool,
}

impl Arena {
    pub fn new(memory: SharedWords) -> Self {
        let sets = layout::directory_sets(memory.words().len() as u32);
        let block_words = (memory.words().len() as u32 - sets * DIRECTORY_WAYS) / BLOCKS as u32;
        let blocks = std::array::from_fn(|block| sets * DIRECTORY_WAYS + block as u32 * block_words)
            .map(|start| start..start);
        Self { memory, sets, blocks, block_words, current: 0, has_evicted: false }
    }

    fn word(&self, position: u32) -> Option<u64> {
        self.memory.words().get(position as usize).map(|word| word.load(Ordering::Relaxed))
    }

    pub fn get(&self, phys: u64) -> Option<Record> {
        let position = layout::find_record(phys, self.sets, |position| self.word(position))?;
        Some(Record::from_words((position + 1..).map_while(|position| self.word(position))))
    }

    /// `phys` is the address of the interrupted instruction.
    pub fn store(&mut self, phys: u64, record: &Record) {
        let words: Vec<u64> = [phys].into_iter().chain(record.words()).collect();
        if self.blocks[self.current].len() + words.len() > self.block_words as usize {
            self.current = (self.current + 1) % BLOCKS;
            // A block ahead, so that no program is still reading what is overwritten.
            self.evict((self.current + 1) % BLOCKS);
        }
        let position = self.blocks[self.current].end;
        self.blocks[self.current].end += words.len() as u32;
        self.memory.write(position as usize * 8, words.as_slice());
        let (ways, tag) = self.ways(phys);
        let entry = |way: &&AtomicU64| way.load(Ordering::Relaxed);
        let own = ways.iter().find(|way| entry(way) >> 32 == u64::from(tag));
        let way = own.or_else(|| ways.iter().find(|way| entry(way) == 0));
        way.unwrap_or(&ways[position as usize % ways.len()])
            .store(layout::directory_entry(tag, position), Ordering::Release);
    }

    fn ways(&self, phys: u64) -> (&[AtomicU64], u32) {
        let (first, tag) = layout::directory_slot(phys, self.sets);
        (&self.memory.words()[first as usize..][..DIRECTORY_WAYS as usize], tag)
    }

    fn evict(&mut self, block: usize) {
        let Range { start, end } = self.blocks[block];
        self.blocks[block] = start..start;
        let mut position = start;
        while position < end {
            let (ways, tag) = self.ways(self.memory.read(position as usize * 8));
            let entry = layout::directory_entry(tag, position);
            let remove = |way: &AtomicU64| {
                way.compare_exchange(entry, 0, Ordering::Release, Ordering::Relaxed).is_ok()
            };
            self.has_evicted |= ways.iter().any(remove);
            let header: Header = self.memory.read((position as usize + 1) * 8);
            position += HEAD_WORDS + u32::from(header.checks) + u32::from(header.steps);
        }
    }
}
