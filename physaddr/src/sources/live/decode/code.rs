//! The code around a miss: its page as it is in memory, and its neighbours.

use physaddr_common::abi::Miss;
use physaddr_common::arch::is_kernel;
use physaddr_common::recipe_store::{CODE_BYTES, CodeLine, LineCheck};
use rustc_hash::FxHashMap;
use zerocopy::FromBytes;

use crate::capture::programs::Programs;
use crate::model::address::VirtAddr;
use crate::model::chunk::Location;
use crate::recipes::{self, Block, CodePage, Reach};
use crate::sources::attribute::Attributor;

const PAGE: u64 = CODE_BYTES as u64;

pub struct Code<'a> {
    programs: &'a Programs,
    miss: &'a Miss,
    /// As they are needed, by their offset from the interrupted page.
    pages: FxHashMap<i64, Option<Box<CodePage>>>,
}

impl<'a> Code<'a> {
    pub fn read(miss: &'a Miss, programs: &'a Programs) -> Option<Self> {
        let page = if is_kernel(miss.ip) {
            programs.peek_page(0, miss.ip & !(PAGE - 1))
        } else {
            programs.peek_frame(miss.phys / PAGE)
        };
        Some(Self { programs, miss, pages: FxHashMap::from_iter([(0, Some(Box::new(page?)))]) })
    }

    /// The interrupted instruction's place in the binary that it is mapped from.
    pub fn identify(&mut self, attributor: &mut Attributor) -> Option<Location> {
        let (miss, time_ns) = (self.miss, self.miss.count.first_ns);
        let space = attributor.spaces.at(miss.count.key.pid, time_ns);
        let location = attributor.catalog.locate(space, VirtAddr(miss.ip), time_ns)?;
        attributor.catalog.binaries.note_code(location, space, miss.phys / PAGE, self.page(0)?);
        (location.address.0 % PAGE == miss.ip % PAGE).then_some(location)
    }

    fn page(&mut self, offset: i64) -> Option<&CodePage> {
        let (programs, miss) = (self.programs, self.miss);
        let read = || {
            let virt = (miss.ip & !(PAGE - 1)).wrapping_add_signed(offset);
            let page = programs.peek_page(if is_kernel(miss.ip) { 0 } else { miss.root }, virt)?;
            // The tables are freed when their process ends, and may hold anything since.
            let is_same_process =
                programs.walk_from(miss.root, miss.ip).is_ok_and(|leaf| leaf.phys == miss.phys);
            is_same_process.then(|| Box::new(page))
        };
        self.pages.entry(offset).or_insert_with(read).as_deref()
    }

    /// `offset` is from the interrupted page.
    fn line_in_memory(&mut self, offset: i64) -> Option<CodeLine> {
        let within = offset.rem_euclid(PAGE as i64);
        CodeLine::read_from_prefix(&self.page(offset - within)?[within as usize..]).ok().map(|(line, _)| line)
    }

    /// Whether the code in memory passes a recipe's checks. A line that cannot be read passes.
    pub fn passes(&mut self, checks: &[LineCheck]) -> bool {
        checks.iter().all(|check| self.line_in_memory(check.offset()).is_none_or(|line| check.matches(&line)))
    }

    /// The recipes from memory alone, for code that has no file or differs from it.
    pub fn sweep(&mut self, reach: Reach) -> Option<Block> {
        let [before, own, after] = [-1, 0, 1].map(|pages| self.page(pages * PAGE as i64).copied());
        let isa = crate::isa::of(crate::isa::host_arch());
        let piece = recipes::from_memory(isa, [before.as_ref(), own.as_ref(), after.as_ref()], self.miss.ip);
        Block::at(&piece, self.miss.ip, reach == Reach::Block, |offset| {
            LineCheck::new(offset, &self.line_in_memory(offset)?)
        })
    }
}
