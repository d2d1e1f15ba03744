//! Finds the instructions around an address: from its file's function, or by a sweep of memory.

use std::collections::VecDeque;
use std::ops::Range;
use std::rc::Rc;

use bytes::Bytes;
use physaddr_common::arch::is_kernel;
use physaddr_common::recipe_store::CODE_BYTES;

use super::CodePage;
use crate::elf::{Elf, Function, UnwindRow};
use crate::isa::Isa;
use crate::isa::flow::{Listing, Part};
use crate::model::chunk::Location;

pub struct Piece {
    pub listing: Listing,
    pub unwind: Vec<UnwindRow>,
}

pub fn from_binary(elf: &Elf, function: &Function) -> Option<Piece> {
    Some(Piece { listing: elf.listing_with_related(function)?, unwind: elf.unwind_rows(function) })
}

/// `sampled` is an instruction's address in the middle page. Those on either side show the jumps that come from them.
pub fn from_memory(
    isa: &'static dyn Isa,
    [before, code, after]: [Option<&CodePage>; 3],
    sampled: u64,
) -> Piece {
    let pages: Vec<&[u8]> = [before, code, after].into_iter().flatten().map(CodePage::as_slice).collect();
    let page = sampled & !(CODE_BYTES as u64 - 1);
    let address = page.wrapping_sub(before.map_or(0, |before| before.len() as u64));
    let bytes: Bytes = pages.concat().into();
    let kept: Range<usize> = if is_kernel(sampled) {
        around_function(isa, &bytes, sampled.wrapping_sub(address) as usize)
    } else {
        0..bytes.len()
    };
    let part = Part { address: address.wrapping_add(kept.start as u64), bytes: bytes.slice(kept) };
    Piece { listing: Listing::sweep(isa, part, sampled), unwind: Vec::new() }
}

/// The part of the kernel's code from which jumps can come to `offset`. On x86 its functions lie between runs of one-byte
/// padding, and sweeping all of three pages would take longer than making the recipe.
fn around_function(isa: &dyn Isa, code: &[u8], offset: usize) -> Range<usize> {
    /// Code that the kernel has patched out leaves such a run too, with a short jump over it.
    const MARGIN: usize = 256;
    const WORD: usize = 8;
    const NOP: u8 = 0x90;
    const INT3: u8 = 0xcc;
    let is_padding =
        |at: &usize| code[*at..].starts_with(&[NOP; WORD]) || code[*at..].starts_with(&[INT3; WORD]);
    let start = (0..offset.saturating_sub(MARGIN)).step_by(WORD).rfind(is_padding);
    let end = ((offset + MARGIN).next_multiple_of(WORD)..code.len()).step_by(WORD).find(is_padding);
    // A sweep does not trust its first instructions.
    start.unwrap_or(0).saturating_sub(isa.resync_bytes() as usize)..end.unwrap_or(code.len())
}

/// A small function is listed again in microseconds. An interpreter's main loop takes milliseconds.
const MIN_CACHED_INSTRUCTIONS: usize = 256;
const MAX_CACHED_INSTRUCTIONS: usize = 1 << 15;

/// The listings of large functions, the most recently used last.
#[derive(Default)]
pub struct Listings(VecDeque<(Location, Rc<Piece>)>);

impl Listings {
    pub fn function_at(&mut self, elf: &Elf, location: Location) -> Option<Rc<Piece>> {
        let function = elf.function_at(location.address)?;
        let start = Location { address: function.start, ..location };
        let cached = self.0.iter().position(|(own, _)| *own == start).and_then(|at| self.0.remove(at));
        let piece = cached.map(|(_, piece)| piece).or_else(|| from_binary(elf, function).map(Rc::new))?;
        let length = |piece: &Piece| piece.listing.outlines.len();
        if length(&piece) >= MIN_CACHED_INSTRUCTIONS {
            while self.0.iter().map(|(_, piece)| length(piece)).sum::<usize>() > MAX_CACHED_INSTRUCTIONS {
                self.0.pop_front();
            }
            self.0.push_back((start, piece.clone()));
        }
        Some(piece)
    }
}
