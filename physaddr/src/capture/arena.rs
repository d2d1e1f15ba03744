//! The array through which the kernel gets recipes. It is used as a ring, so the oldest page makes room.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};

use physaddr_common::recipe_store::{self as layout, DIRECTORY_WAYS, DIRECTORY_WORDS};

use crate::sys::memory::SharedWords;

/// Where a code frame's record starts.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Stored {
    pub frame: u64,
    position: u32,
}

pub struct Arena {
    memory: SharedWords,
    /// Oldest first.
    order: VecDeque<Stored>,
    next: u32,
}

impl Arena {
    pub fn new(memory: SharedWords) -> Self {
        Self { memory, order: VecDeque::new(), next: DIRECTORY_WORDS }
    }

    /// Also gives the records that made room for it.
    pub fn store(&mut self, frame: u64, record: &[u64]) -> Option<(Stored, Vec<Stored>)> {
        let (capacity, length) = (self.memory.words().len() as u32, record.len() as u32);
        if length > capacity - DIRECTORY_WORDS {
            return None;
        }
        let mut evicted = Vec::new();
        if self.next + length > capacity {
            self.evict(self.next..capacity, &mut evicted);
            self.next = DIRECTORY_WORDS;
        }
        // Evict well ahead, so that no program is still reading what is overwritten.
        let position = self.next;
        let lead = position + length + capacity / 8;
        self.evict(position..lead, &mut evicted);
        if lead > capacity {
            self.evict(DIRECTORY_WORDS..DIRECTORY_WORDS + capacity / 8, &mut evicted);
        }
        self.memory.write(position as usize * 8, record);
        self.next += length;
        self.order.push_back(Stored { frame, position });
        let ways = self.ways(frame);
        let held = |way: &&AtomicU64| layout::split_directory_entry(way.load(Ordering::Relaxed));
        let way =
            ways.iter().find(|way| held(way).0 == frame).or_else(|| ways.iter().find(|way| held(way).1 == 0));
        way.unwrap_or(&ways[self.order.len() % ways.len()])
            .store(layout::directory_entry(frame, position), Ordering::Release);
        Some((Stored { frame, position }, evicted))
    }

    fn ways(&self, frame: u64) -> &[AtomicU64] {
        &self.memory.words()[layout::directory_set(frame) as usize..][..DIRECTORY_WAYS as usize]
    }

    fn evict(&mut self, positions: Range<u32>, evicted: &mut Vec<Stored>) {
        while let Some(old) = self.order.pop_front_if(|old| positions.contains(&old.position)) {
            let entry = layout::directory_entry(old.frame, old.position);
            for way in self.ways(old.frame) {
                let _ = way.compare_exchange(entry, 0, Ordering::Release, Ordering::Relaxed);
            }
            evicted.push(old);
        }
    }
}
