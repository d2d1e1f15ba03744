//! Turns a page of code into recipes, one for each instruction at which an interrupt can land.

mod arrival;
mod derive;
mod listings;
mod path;
mod recipe;

use physaddr_common::recipe_store::{CODE_BYTES, CODE_WORDS, INDEX_WORDS};
use rustc_hash::FxHashMap;

pub use self::listings::{Piece, from_binary, from_memory};
pub use self::recipe::recipe_at;
use crate::isa::Isa;

pub type CodePage = [u8; CODE_BYTES];

/// The record that `recipe_store` describes. `page` is the code's address in the pieces' numbering.
pub fn page_record(isa: &dyn Isa, code: &CodePage, page: u64, pieces: &[Piece]) -> Vec<u64> {
    let mut record: Vec<u64> = code.as_chunks().0.iter().map(|word| u64::from_le_bytes(*word)).collect();
    record.resize((CODE_WORDS + INDEX_WORDS) as usize, 0);
    let mut positions = FxHashMap::<Vec<u64>, u16>::default();
    let mut is_done = [false; CODE_BYTES];
    for piece in pieces {
        for (position, instruction) in piece.listing.instructions.iter().enumerate() {
            let offset = instruction.address.wrapping_sub(page) as usize;
            if is_done.get_mut(offset).is_none_or(|is_done| std::mem::replace(is_done, true)) {
                continue;
            }
            let words = recipe_at(isa, piece, position, page);
            let entry = *positions.entry(words).or_insert_with_key(|words| {
                // Past the index's reach, an instruction stays undecoded.
                let start = u16::try_from(record.len()).unwrap_or(0);
                record.extend(words.iter().filter(|_| start != 0));
                start
            });
            record[CODE_WORDS as usize + offset / 4] |= u64::from(entry) << (offset % 4 * 16);
        }
    }
    record
}
