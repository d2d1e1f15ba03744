//! Where the return address is in code with no unwind table, such as V8's builtins, while it has built no frame.
//!
//! Frame pointers would lead past the caller of such code, to the caller's caller.

use super::{Elf, ReturnAddress, UnwindRow};
use crate::isa::flow::{Listing, Part};
use crate::isa::{Convention, Flow, Formula, Instruction, Register};
use crate::model::address::VirtAddr;

const MAX_BYTES: u64 = 64 << 10;

#[derive(Clone, Copy)]
enum Stack {
    /// The stack pointer is this far below where it was before the call.
    Frameless(i64),
    Framed,
}

/// What the instruction adds to the stack pointer to give `register` its value, if that is how it does so.
fn from_stack_pointer(instruction: &Instruction, register: Register, convention: &Convention) -> Option<i64> {
    match instruction.assignments.iter().find(|own| own.register == register)?.formula {
        Formula::Sum(sum) if sum.lone_base() == Some(convention.stack_pointer) => Some(sum.offset),
        _ => None,
    }
}

impl Stack {
    fn at_entry(convention: &Convention) -> Self {
        Self::Frameless(if convention.link.is_some() { 0 } else { 8 })
    }

    /// `None` if it is no longer known.
    fn after(self, instruction: &Instruction, convention: &Convention) -> Option<Self> {
        let Convention { stack_pointer, frame_pointer, .. } = *convention;
        match self {
            _ if from_stack_pointer(instruction, frame_pointer, convention).is_some() => Some(Self::Framed),
            Self::Framed if matches!(instruction.flow, Flow::Call(_)) => Some(self),
            Self::Framed if instruction.writes(frame_pointer) => Some(Self::at_entry(convention)),
            Self::Framed => Some(self),
            _ if matches!(instruction.flow, Flow::Call(_)) || instruction.writes(frame_pointer) => None,
            Self::Frameless(depth) if instruction.writes(stack_pointer) => Some(Self::Frameless(
                depth.wrapping_sub(from_stack_pointer(instruction, stack_pointer, convention)?),
            )),
            Self::Frameless(_) => Some(self),
        }
    }
}

/// Follows the code from its start, by the first way that reaches the position.
fn stack_at(listing: &Listing, wanted: usize) -> Option<Stack> {
    let convention: &Convention = listing.isa.convention();
    let mut is_seen: Vec<bool> = vec![false; listing.outlines.len()];
    let mut waiting: Vec<(usize, Stack)> = vec![(0, Stack::at_entry(convention))];
    while let Some((position, stack)) = waiting.pop() {
        if position == wanted {
            return Some(stack);
        }
        if !std::mem::replace(&mut is_seen[position], true)
            && let Some(after) = stack.after(&listing[position], convention)
        {
            let below: Option<usize> =
                listing.below(position).filter(|_| listing[position].flow.falls_through());
            waiting.extend(below.into_iter().chain(listing.jump_from(position)).map(|next| (next, after)));
        }
    }
    None
}

impl Elf {
    /// `None` where the code has a frame, or where that cannot be told.
    pub(super) fn frameless_row_at(&self, address: VirtAddr) -> Option<UnwindRow> {
        let addresses = self.symbols().at(address)?.addresses;
        let code: &[u8] = self
            .bytes_at(addresses.start)?
            .get(..(addresses.end - addresses.start).min(MAX_BYTES) as usize)?;
        let part = Part { address: addresses.start.0, bytes: self.bytes.slice_ref(code) };
        let listing = Listing::of_functions(self.isa, vec![part]);
        let Stack::Frameless(depth) = stack_at(&listing, listing.position(address.0)?)? else { return None };
        let Convention { stack_pointer, link, .. } = *self.isa.convention();
        let on_stack = ReturnAddress::Saved(stack_pointer, depth.wrapping_sub(8));
        Some(UnwindRow {
            start: address.0,
            end: address.0.saturating_add(1),
            frame_register: stack_pointer,
            frame_offset: depth,
            return_address: Some(link.map_or(on_stack, ReturnAddress::InRegister)),
            saved_frame_pointer: None,
        })
    }
}
