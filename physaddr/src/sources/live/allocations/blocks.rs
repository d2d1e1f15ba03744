//! The blocks that are allocated now, each with the stack of the call that asked for it.

use std::collections::BTreeMap;
use std::rc::Rc;

use rustc_hash::FxHashSet;

use crate::model::address::VirtAddr;
use crate::model::chunk::ProcessId;

/// With their stacks, these take some 16 MiB.
pub const MAX_BLOCKS: usize = 200_000;
const MAX_STACKS: usize = 30_000;

#[derive(Clone)]
pub struct Block {
    pub bytes: u64,
    pub since_ns: u64,
    /// Return addresses, innermost first.
    pub stack: Rc<[VirtAddr]>,
}

#[derive(Default)]
pub struct Blocks {
    live: BTreeMap<(ProcessId, VirtAddr), Block>,
    stacks: FxHashSet<Rc<[VirtAddr]>>,
    pub has_dropped_any: bool,
}

impl Blocks {
    /// Whatever it overlaps has been freed, in some way that no probe saw.
    pub fn allocate(
        &mut self,
        process: ProcessId,
        start: VirtAddr,
        bytes: u64,
        since_ns: u64,
        stack: &[VirtAddr],
    ) {
        while let Some((&(_, other), block)) = self.last_before(process, start.saturating_add(bytes.max(1)))
            && (other >= start || start - other < block.bytes)
        {
            self.free(process, other);
        }
        if self.live.len() >= MAX_BLOCKS || self.stacks.len() >= MAX_STACKS {
            self.make_room();
        }
        let stack = self.stacks.get(stack).cloned().unwrap_or_else(|| stack.into());
        self.stacks.insert(stack.clone());
        self.live.insert((process, start), Block { bytes, since_ns, stack });
    }

    pub fn free(&mut self, process: ProcessId, start: VirtAddr) {
        self.live.remove(&(process, start));
    }

    pub fn keep_processes(&mut self, is_kept: impl Fn(ProcessId) -> bool) {
        self.live.retain(|(process, _), _| is_kept(*process));
    }

    /// `None` too if the block is newer than `time_ns`.
    pub fn holding(&self, process: ProcessId, address: VirtAddr, time_ns: u64) -> Option<&Block> {
        let ((_, start), block) = self.last_before(process, address + 1)?;
        (address - *start < block.bytes && block.since_ns <= time_ns).then_some(block)
    }

    fn last_before(&self, process: ProcessId, end: VirtAddr) -> Option<(&(ProcessId, VirtAddr), &Block)> {
        self.live.range((process, VirtAddr(0))..(process, end)).next_back()
    }

    /// A large block is likelier to be sampled. Of equal ones the older stays, as what a program sets up does.
    fn make_room(&mut self) {
        self.stacks.retain(|stack| Rc::strong_count(stack) > 1);
        if self.live.len() >= MAX_BLOCKS || self.stacks.len() >= MAX_STACKS / 2 {
            let worth = |block: &Block| (block.bytes, std::cmp::Reverse(block.since_ns));
            let mut worths: Vec<_> = self.live.values().map(worth).collect();
            let median = *worths.select_nth_unstable(self.live.len() / 2).1;
            self.live.retain(|_, block| worth(block) > median);
            self.stacks.retain(|stack| Rc::strong_count(stack) > 1);
            self.has_dropped_any = true;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PROCESS: ProcessId = ProcessId(1);

    fn owner(blocks: &Blocks, address: u64, time_ns: u64) -> Option<u64> {
        blocks.holding(PROCESS, VirtAddr(address), time_ns).map(|block| block.stack[0].0)
    }

    #[test]
    fn a_block_takes_the_place_of_all_that_it_overlaps() {
        let mut blocks = Blocks::default();
        for start in [0x100, 0x120, 0x140, 0x160] {
            blocks.allocate(PROCESS, VirtAddr(start), 0x20, 1, &[VirtAddr(start)]);
        }
        blocks.allocate(PROCESS, VirtAddr(0x110), 0x40, 5, &[VirtAddr(7)]);
        let owners = [0x100, 0x110, 0x14f, 0x150, 0x160].map(|address| owner(&blocks, address, 9));
        assert_eq!(owners, [None, Some(7), Some(7), None, Some(0x160)]);
        assert_eq!(owner(&blocks, 0x110, 4), None);
        assert!(blocks.holding(ProcessId(2), VirtAddr(0x110), 9).is_none());
    }

    #[test]
    fn past_the_bound_small_blocks_go_first() {
        let mut blocks = Blocks::default();
        blocks.allocate(PROCESS, VirtAddr(0), 4096, 0, &[VirtAddr(1)]);
        for number in 1..3 * MAX_BLOCKS as u64 {
            blocks.allocate(PROCESS, VirtAddr(number << 12), 16, number, &[VirtAddr(number % 50_000)]);
            assert!(blocks.live.len() <= MAX_BLOCKS && blocks.stacks.len() <= MAX_STACKS);
        }
        assert!(blocks.has_dropped_any && owner(&blocks, 100, u64::MAX) == Some(1));
    }
}
