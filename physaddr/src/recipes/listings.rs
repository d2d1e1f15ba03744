//! Finds the instructions around an address: from its file's function, or by a sweep of memory.

use std::collections::VecDeque;
use std::rc::Rc;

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
    Piece {
        listing: Listing::sweep(isa, Part { address, bytes: pages.concat().into() }, sampled),
        unwind: Vec::new(),
    }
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
