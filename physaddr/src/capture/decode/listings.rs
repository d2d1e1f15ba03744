//! Finds the instructions of a page: from its file's functions, or by a sweep of memory.

use physaddr_common::recipe_store::CODE_BYTES;

use super::CodePage;
use crate::isa::Isa;
use crate::isa::flow::Listing;
use crate::names::binary::{Elf, UnwindRow};

pub struct Piece {
    pub listing: Listing,
    pub unwind: Vec<UnwindRow>,
}

/// The functions that lie on the page at the file's address `page`, if the file has the same code there.
pub fn from_binary(elf: &Elf, code: &CodePage, page: u64) -> Vec<Piece> {
    let end = page.saturating_add(CODE_BYTES as u64);
    let is_unchanged = |start: u64, stop: u64| {
        let in_memory = &code[(start - page) as usize..(stop - page) as usize];
        elf.bytes_at(start).is_some_and(|in_file| in_file.starts_with(in_memory))
    };
    (elf.functions_within(page..end).iter())
        .filter(|function| is_unchanged(function.start.max(page), function.end.min(end)))
        .filter_map(|function| {
            Some(Piece { listing: elf.listing(function)?, unwind: elf.unwind_rows(function) })
        })
        .collect()
}

/// The pages on either side show the jumps that come from them. `sampled` is in order.
pub fn from_memory(
    isa: &dyn Isa,
    [before, code, after]: [Option<&CodePage>; 3],
    page: u64,
    sampled: &[u16],
) -> Piece {
    let bytes: Vec<u8> = [before, code, after].into_iter().flatten().flatten().copied().collect();
    let start = page.wrapping_sub(before.map_or(0, |before| before.len() as u64));
    let boundaries: Vec<u64> = sampled.iter().map(|offset| page.wrapping_add(u64::from(*offset))).collect();
    Piece { listing: Listing::sweep(isa, &bytes, start, &boundaries), unwind: Vec::new() }
}
