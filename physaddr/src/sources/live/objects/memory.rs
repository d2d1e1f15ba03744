//! A task's or the kernel's memory, read through the direct map.

use std::cell::RefCell;

use physaddr_common::abi::root_of;
use rustc_hash::FxHashMap;

use crate::capture::programs::{Page, Programs};
use crate::runtime::live::Memory;

const PAGE: u64 = size_of::<Page>() as u64;
const MAX_PAGES: usize = 256;

/// It keeps the pages that it has read, so each is of one moment.
pub struct Snapshot<'a> {
    programs: &'a Programs,
    /// The kernel's pointer to the task's top table, or 0 for the kernel's own memory.
    root: u64,
    pages: RefCell<FxHashMap<u64, Option<Box<Page>>>>,
}

impl<'a> Snapshot<'a> {
    pub fn of_kernel(programs: &'a Programs) -> Self {
        Self { programs, root: 0, pages: RefCell::default() }
    }

    /// `tables` is as in a count's key.
    pub fn of_task(programs: &'a Programs, tables: u64) -> Self {
        let direct_map = programs.direct_map();
        Self { root: root_of(tables, direct_map), ..Self::of_kernel(programs) }
    }
}

impl Memory for Snapshot<'_> {
    fn fill(&self, mut address: u64, mut into: &mut [u8]) -> Option<()> {
        let mut pages = self.pages.borrow_mut();
        if pages.len() > MAX_PAGES {
            pages.clear();
        }
        while !into.is_empty() {
            let page = pages
                .entry(address / PAGE)
                .or_insert_with(|| self.programs.peek_page(self.root, address / PAGE * PAGE).map(Box::new))
                .as_ref()?;
            let rest = &page[(address % PAGE) as usize..];
            let part = into.split_off_mut(..rest.len().min(into.len()))?;
            part.copy_from_slice(&rest[..part.len()]);
            address = address.wrapping_add(part.len() as u64);
        }
        Some(())
    }
}
