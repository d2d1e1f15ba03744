//! What the code around an access shows of its purpose: taking a lock, counting, following a chain, or spinning.

use std::ops::RangeInclusive;

use physaddr_common::abi::Op;
use physaddr_common::recipe::Operation;

use super::flags::FlagSource::{Conjunction, Difference};
use super::flags::{Condition, FlagEffect};
use super::flow::Listing;
use super::trial::Trial;
use super::{Flow, Formula, Operand, Register, Update};
use crate::model::names::Idiom;

/// Unoptimised code moves a value through the stack before it uses it.
const MAX_DISTANCE: usize = 6;
const MAX_LOOP_INSTRUCTIONS: usize = 256;

pub fn at(listing: &Listing, position: usize) -> Option<Idiom> {
    let instruction = &listing[position];
    match instruction.accesses.first().map(|access| access.op) {
        Some(Op::Atomic) => {}
        _ if position > 0 && listing[position - 1].is_pause => return Some(Idiom::Spin),
        Some(_) => return is_chain(listing, position).then_some(Idiom::Chain),
        None => return None,
    }
    match instruction.update? {
        Update::Arithmetic => Some(Idiom::Count),
        // Otherwise it is a store with a fence.
        Update::Exchange => is_tested(listing, position).then_some(Idiom::Lock),
        Update::CompareExchange(expected) if is_constant(listing, position, expected) => Some(Idiom::Lock),
        Update::CompareExchange(_) => Some(Idiom::Count),
    }
}

/// Whether a branch depends on what the instruction found.
fn is_tested(listing: &Listing, position: usize) -> bool {
    let mut results: u32 = listing[position].written;
    let mut is_in_flags = !matches!(listing[position].flags, FlagEffect::Unchanged);
    for next in (position + 1..listing.outlines.len()).take(MAX_DISTANCE).map(|next| &listing[next]) {
        let has_result = |register: Register| results >> register & 1 == 1;
        let is_result =
            |operand: Operand| matches!(operand, Operand::Register(register) if has_result(register));
        match (next.condition, next.flags) {
            (Some(Condition::Bits { register, .. }), _) => return has_result(register),
            (Some(Condition::Flags(_)), _) => return is_in_flags,
            _ if next.flow != Flow::Next => return false,
            (None, FlagEffect::Set { source: Difference(a, b) | Conjunction(a, b), .. }) => {
                is_in_flags = is_result(a) || is_result(b)
            }
            (None, FlagEffect::Unchanged) => {}
            (None, _) => is_in_flags = false,
        }
        let copies = next.assignments.iter().filter(|assignment| match assignment.formula {
            Formula::Extend(source, _) | Formula::Combine(Operation::And, source, Operand::Constant(_)) => {
                has_result(source)
            }
            Formula::Sum(sum) => sum.lone_base().is_some_and(has_result),
            _ => false,
        });
        results = copies.fold(results & !next.written, |mask, copy| mask | 1 << copy.register);
    }
    false
}

/// Whether the register has just been given a constant. A retry loop has the word's last value there instead.
fn is_constant(listing: &Listing, position: usize, mut register: Register) -> bool {
    for before in (0..position).rev().take(MAX_DISTANCE).map(|before| &listing[before]) {
        let assigned = before.assignments.iter().find(|assignment| assignment.register == register);
        match assigned.map(|assignment| assignment.formula) {
            Some(Formula::Sum(sum)) if sum.index.is_none() && (sum.base.is_none() || sum.offset == 0) => {
                let Some(source) = sum.base else { return true };
                register = source;
            }
            _ if before.writes(register) || !before.flow.falls_through() => return false,
            _ => {}
        }
    }
    false
}

fn innermost_loop(listing: &Listing, position: usize) -> Option<RangeInclusive<usize>> {
    let closing = (position..listing.outlines.len()).take(MAX_LOOP_INSTRUCTIONS);
    let loops = closing.filter_map(|last| Some(listing.jump_from(last)?..=last));
    let length = |body: &RangeInclusive<usize>| body.end() - body.start();
    loops.filter(|body| body.contains(&position) && length(body) < MAX_LOOP_INSTRUCTIONS).min_by_key(length)
}

/// Runs the loop's body straight through, a few times.
fn is_chain(listing: &Listing, position: usize) -> bool {
    let Some(body) = innermost_loop(listing, position) else { return false };
    let (mut trial, mut hops) = (Trial::blank(listing.isa.convention()), Vec::<u32>::new());
    for at in (0..4).flat_map(|_| body.clone()) {
        if at == position {
            hops.push(trial.sum(&listing[at].accesses[0].address).hops);
        }
        match listing[at].flow {
            Flow::Call(_) => trial.skip_call(),
            _ => trial.run(&listing[at]),
        }
    }
    hops[1..].is_sorted_by(|a, b| a < b)
}

#[cfg(test)]
mod tests {
    use physaddr_common::arch::Arch;

    use super::super::flow::Part;
    use super::*;

    fn of(code: &'static [u8], position: usize) -> Option<Idiom> {
        let part = Part { address: 0x1000, bytes: code.into() };
        at(&Listing::of_functions(super::super::of(Arch::X86_64), vec![part]), position)
    }

    #[test]
    fn a_loop_is_a_chain_only_if_each_address_was_loaded_the_round_before() {
        // mov rax,[rax+120]; test rax,rax; jne
        assert_eq!(of(b"\x48\x8b\x40\x78\x48\x85\xc0\x75\xf7", 0), Some(Idiom::Chain));
        // mov rax,[rbp-8]; mov rax,[rax+120]; mov [rbp-8],rax; jmp
        assert_eq!(of(b"\x48\x8b\x45\xf8\x48\x8b\x40\x78\x48\x89\x45\xf8\xeb\xf2", 1), Some(Idiom::Chain));
        // add rdx,[rax]; sub rax,-128; cmp rax,rcx; jne
        assert_eq!(of(b"\x48\x03\x10\x48\x83\xe8\x80\x48\x39\xc8\x75\xf4", 0), None);
        // mov rcx,[rax]; add rdx,[rcx]; add rax,8; jmp
        assert_eq!(of(b"\x48\x8b\x08\x48\x03\x11\x48\x83\xc0\x08\xeb\xf4", 1), None);
    }

    #[test]
    fn a_sample_after_a_pause_is_of_spinning() {
        // pause or nop; mov eax,[rdi]; test eax,eax; je
        assert_eq!(of(b"\xf3\x90\x8b\x07\x85\xc0\x74\xf8", 1), Some(Idiom::Spin));
        assert_eq!(of(b"\x66\x90\x8b\x07\x85\xc0\x74\xf8", 1), None);
    }

    #[test]
    fn an_atomic_is_a_lock_only_if_it_looks_for_a_free_word() {
        // xchg [rdi],rax; test rax,rax; jne
        assert_eq!(of(b"\x48\x87\x07\x48\x85\xc0\x75\xf8", 0), Some(Idiom::Lock));
        // xchg [rdi],rax; mov eax,[rsi]; test eax,eax; je
        assert_eq!(of(b"\x48\x87\x07\x8b\x06\x85\xc0\x74\xf7", 0), None);
        // xor eax,eax or mov eax,[rdi]; lock cmpxchg [rdi],ecx
        assert_eq!(of(b"\x31\xc0\xf0\x0f\xb1\x0f", 1), Some(Idiom::Lock));
        assert_eq!(of(b"\x8b\x07\xf0\x0f\xb1\x0f", 1), Some(Idiom::Count));
        // lock inc dword [rdi]
        assert_eq!(of(b"\xf0\xff\x07", 0), Some(Idiom::Count));
    }
}
