//! Turns code into recipes, one for each instruction at which an interrupt lands.
//!
//! `predecessors` lists the ways to the instruction. `replay` runs each on symbolic `terms`, and `solve` relates
//! those to the saved registers, which gives the `candidates` their addresses and their checks. `recipe` puts
//! them together, with the `witnesses`, and `emit` writes the steps.

mod block;
mod candidates;
mod emit;
mod listings;
mod loops;
mod predecessors;
mod recipe;
mod replay;
mod solve;
mod stand_ins;
mod terms;
mod witnesses;

use physaddr_common::recipe::CODE_PAGE;
use physaddr_common::recipe_store::CODE_BYTES;

pub use self::block::{BLOCK_BYTES, Block, Reach, Record};
pub use self::listings::{Listings, Piece, from_binary, from_memory};
pub use self::recipe::{Recipe, recipe_at};
use self::replay::Region;
use self::terms::{Term, Terms};
use crate::isa::flow::Listing;
use crate::isa::{Anchor, Register, Sum};

pub type CodePage = [u8; CODE_BYTES];

/// The instruction that an interrupt came just before, and the terms of its recipe.
#[derive(Clone, Copy)]
struct Place<'a> {
    listing: &'a Listing,
    position: usize,
    /// From the unwind table.
    frame_register: Option<Register>,
    terms: &'a Terms,
}

impl Place<'_> {
    fn page(&self) -> u64 {
        self.listing.outlines[self.position].address & !(CODE_BYTES as u64 - 1)
    }

    /// Where the code at the listing's `address` lies in the interrupted process.
    fn code(&self, address: u64) -> Term {
        self.terms.plus(self.terms.saved(CODE_PAGE), address.wrapping_sub(self.page()))
    }

    fn frame_registers(&self) -> impl Iterator<Item = Register> {
        [self.listing.isa.convention().stack_pointer].into_iter().chain(self.frame_register)
    }

    fn region_of(&self, address: &Sum) -> Region {
        match address.lone_base() {
            Some(base) if self.frame_registers().any(|register| register == base) => Region::Stack,
            _ if address.anchor == Anchor::Code => Region::Global,
            _ => Region::Anywhere,
        }
    }
}
