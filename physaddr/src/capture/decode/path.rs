//! The instructions that ran just before an interrupt, and those that run next.

use physaddr_common::recipe_store::{CHECKED_WORDS, first_checked_word};
use physaddr_common::skip::Skip;

use super::arrival::{Arrival, Surroundings};
use crate::isa::flow::Listing;
use crate::isa::{Flow, Instruction};

pub struct Path<'a> {
    pub instructions: Vec<&'a Instruction>,
    /// The first that has not run.
    pub now: usize,
    pub arrival: Arrival<'a>,
    /// Why there is no earlier one.
    start_reason: Skip,
}

impl<'a> Path<'a> {
    pub fn around(listing: &'a Listing, position: usize, page: u64) -> Self {
        let all = &listing.instructions;
        let first_checked = page
            .wrapping_add(u64::from(first_checked_word(all[position].address.wrapping_sub(page) as u32)) * 8);
        let is_checked = |instruction: &Instruction| {
            let offset = instruction.address.wrapping_sub(first_checked);
            offset.saturating_add(instruction.length.into()) <= CHECKED_WORDS as u64 * 8
        };
        let arrival = Surroundings { listing, is_checked }.arrival(position);
        let mut first = position;
        let start_reason = loop {
            let is_certain =
                if first == position { arrival.is_some() } else { !listing.is_join(all[first].address) };
            let previous = first.checked_sub(1).map(|previous| &all[previous]);
            match previous.filter(|previous| previous.end() == all[first].address && is_certain) {
                Some(previous) if previous.opaque && previous.flow == Flow::Stop => {
                    break Skip::UnsupportedInstruction;
                }
                Some(previous) if !matches!(previous.flow, Flow::Next | Flow::Branch(_)) => {
                    break Skip::BranchTarget;
                }
                Some(previous) if !is_checked(previous) => break Skip::PageEdge,
                Some(_) => first -= 1,
                None => break Skip::BranchTarget,
            }
        };
        let mut instructions: Vec<&Instruction> = all[first..position].iter().collect();
        let mut next = Some(position);
        while let Some(instruction) =
            next.and_then(|next| all.get(next)).filter(|instruction| is_checked(instruction))
        {
            if instructions.iter().any(|earlier| earlier.address == instruction.address) {
                break;
            }
            instructions.push(instruction);
            next = match instruction.flow {
                Flow::Next => next
                    .map(|next| next + 1)
                    .filter(|next| all.get(*next).is_some_and(|next| next.address == instruction.end())),
                Flow::Jump(target) => listing.position(target),
                _ => None,
            };
        }
        Self { instructions, now: position - first, arrival: arrival.unwrap_or_default(), start_reason }
    }

    /// The instruction that the interrupt waited for.
    pub fn stalled(&self) -> Result<usize, Skip> {
        if self.instructions.get(self.now).is_some_and(|next| next.repeat.is_some() && !next.opaque) {
            return Ok(self.now);
        }
        let mut at = self.now.checked_sub(1).ok_or(self.start_reason)?;
        if matches!(self.instructions[at].flow, Flow::Branch(_)) && at > 0 && self.instructions[at - 1].fuses
        {
            at -= 1;
        }
        match self.instructions[at] {
            instruction if !instruction.accesses.is_empty() => Ok(at),
            _ if self.arrival.is_join => Err(Skip::BranchTarget),
            instruction if instruction.opaque => Err(Skip::UnsupportedInstruction),
            _ => Err(Skip::NoMemoryAccess),
        }
    }
}
