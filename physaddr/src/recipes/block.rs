//! The recipes for a sampled instruction and its neighbours, each with the checks that tie it to the code.

use physaddr_common::recipe::Step;
use physaddr_common::recipe_store::{CODE_BYTES, Header, LineCheck};
use serde::{Deserialize, Serialize};

use super::{Piece, recipe_at};

/// In hot code, a miss brings the recipes for its aligned block of this size.
pub const BLOCK_BYTES: u64 = 128;

/// What to decode for a miss.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Reach {
    Instruction,
    Block,
}

/// A recipe as the kernel has it.
#[derive(Clone, Serialize, Deserialize)]
#[serde(into = "Vec<u64>", from = "Vec<u64>")]
pub struct Record {
    pub header: Header,
    pub checks: Vec<LineCheck>,
    pub steps: Vec<Step>,
}

impl Record {
    /// `None` if the piece is not the code that `check_for` sees.
    fn at(
        piece: &Piece,
        position: usize,
        check_for: &mut impl FnMut(i64) -> Option<LineCheck>,
    ) -> Option<Self> {
        let recipe = recipe_at(piece, position);
        let page = piece.listing.outlines[position].address & !(CODE_BYTES as u64 - 1);
        let check = |line: &u64| check_for(line.wrapping_sub(page) as i64);
        let checks: Vec<LineCheck> = recipe.lines.iter().map(check).collect::<Option<_>>()?;
        let header = Header { checks: checks.len().try_into().ok()?, ..recipe.header };
        Some(Self { header, checks, steps: recipe.steps })
    }

    pub fn words(&self) -> impl Iterator<Item = u64> {
        let header: u64 = zerocopy::transmute!(self.header);
        let steps = self.steps.iter().map(|step| -> u64 { zerocopy::transmute!(*step) });
        [header].into_iter().chain(self.checks.iter().map(|check| check.0)).chain(steps)
    }

    /// Takes as many words as the header says.
    pub fn from_words(mut words: impl Iterator<Item = u64>) -> Self {
        let header: Header = zerocopy::transmute!(words.next().unwrap_or(0));
        let checks = words.by_ref().take(header.checks.into()).map(LineCheck).collect();
        let steps = words.take(header.steps.into()).map(|word| zerocopy::transmute!(word)).collect();
        Self { header, checks, steps }
    }
}

impl From<Record> for Vec<u64> {
    fn from(record: Record) -> Self {
        record.words().collect()
    }
}

impl From<Vec<u64>> for Record {
    fn from(words: Vec<u64>) -> Self {
        Self::from_words(words.into_iter())
    }
}

#[derive(Serialize, Deserialize)]
pub struct Block {
    pub sampled: Record,
    /// Each with its distance in bytes from the sampled instruction.
    pub neighbours: Vec<(i64, Record)>,
}

impl Block {
    /// For the instruction at the piece's `address`. `check_for` takes a line's offset from that instruction's page.
    pub fn at(
        piece: &Piece,
        address: u64,
        with_neighbours: bool,
        mut check_for: impl FnMut(i64) -> Option<LineCheck>,
    ) -> Option<Self> {
        let (sampled, outlines) = (piece.listing.position(address)?, &piece.listing.outlines);
        let mut block = Self { sampled: Record::at(piece, sampled, &mut check_for)?, neighbours: Vec::new() };
        let first = outlines.partition_point(|outline| outline.address < address & !(BLOCK_BYTES - 1));
        for (position, outline) in outlines.iter().enumerate().skip(first) {
            if !with_neighbours || outline.address / BLOCK_BYTES != address / BLOCK_BYTES {
                break;
            }
            if position != sampled
                && !outline.is_doubtful
                && let Some(record) = Record::at(piece, position, &mut check_for)
            {
                block.neighbours.push((outline.address.wrapping_sub(address) as i64, record));
            }
        }
        Some(block)
    }
}
