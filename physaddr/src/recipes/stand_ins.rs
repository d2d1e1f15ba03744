//! For a load that has overwritten its address, an address like it, which a stall probe can time in its place.
//!
//! The program may never use that address, so it gives no line and no name.

use physaddr_common::recipe::Operation;

use super::Place;
use super::candidates::Candidate;
use super::replay::Replay;
use super::terms::Term;
use crate::isa::{Assignment, Extend, Flow, Formula, Instruction, Operand, Register, Sum, idioms};
use crate::model::names::Idiom;

/// How far from the load its value's next use, or its index's last change, is looked for.
const MAX_DISTANCE: usize = 12;
/// Any entry of a table with an index this small is as well cached as the others.
const MAX_SMALL_INDEX: i64 = 255;

pub fn of(place: &Place<'_>, candidate: &Candidate) -> Option<Term> {
    let position: usize = candidate.answer.lost().filter(|_| candidate.stalled == Some(0))?;
    let [Assignment { register, formula: Formula::Load { address, bytes, .. }, .. }] =
        place.listing[position].assignments[..]
    else {
        return None;
    };
    let next: Option<Sum> = next_use(place, register);
    let stand_in: Sum = if address.base == Some(register) {
        // It has loaded a pointer to the next node.
        let is_repeated: bool =
            next.is_some_and(|next| next.base == address.base && next.offset == address.offset);
        let is_chain: bool = is_repeated || idioms::at(place.listing, position) == Some(Idiom::Chain);
        (bytes == 8 && is_chain).then_some(address)?
    } else if next.is_some_and(|next| (next.base, next.index) == (address.base, address.index)) {
        // It has loaded the next node's index, as with HotSpot's compressed pointers.
        address
    } else {
        is_small_before(place, &candidate.way.path, register).then_some(Sum { index: None, ..address })?
    };
    Some(Replay::ahead(place, &[]).sum(&stand_in))
}

/// The first address below the interrupt that has the register's value in it.
fn next_use(place: &Place<'_>, register: Register) -> Option<Sum> {
    let listing = place.listing;
    let below = std::iter::successors(Some(place.position), |position| listing.below(*position));
    for instruction in below.take(MAX_DISTANCE).map(|position| &listing[position]) {
        if !matches!(instruction.flow, Flow::Next | Flow::Branch(_)) {
            return None;
        }
        let has_register = |sum: &Sum| {
            sum.base == Some(register) || sum.index.is_some_and(|index| index.register == register)
        };
        if let Some(address) = instruction.data_accesses().map(|access| access.address).find(has_register) {
            return Some(address);
        }
        if instruction.writes(register) {
            return None;
        }
    }
    None
}

/// Whether the register was masked, or loaded from a byte, before the last instruction of the path.
fn is_small_before(place: &Place<'_>, path: &[usize], register: Register) -> bool {
    let mut before = path.iter().rev().skip(1).take(MAX_DISTANCE).map(|position| &place.listing[*position]);
    let writer: Option<&Instruction> = before.find(|instruction| instruction.writes(register));
    let assigned = writer.and_then(|writer| writer.assignments.iter().find(|own| own.register == register));
    matches!(
        assigned.map(|own| own.formula),
        Some(
            Formula::Combine(Operation::And, _, Operand::Constant(0..=MAX_SMALL_INDEX))
                | Formula::Extend(_, Extend { bits: 8, signed: false })
                | Formula::Load { bytes: 1, signed: false, .. }
        )
    )
}
