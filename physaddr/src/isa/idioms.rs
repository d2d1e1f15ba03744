//! What the code around an access shows of its purpose: taking a lock, counting, following a chain, or striding.

use std::hash::BuildHasher;
use std::ops::RangeInclusive;

use physaddr_common::abi::Op;
use physaddr_common::recipe::Operation;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::flags::FlagSource::{Conjunction, Difference};
use super::flags::{Condition, FlagEffect};
use super::flow::Listing;
use super::{Flow, Formula, Instruction, Operand, REGISTERS, Register, Sum, Update};
use crate::model::names::Idiom;

/// Unoptimised code moves a value through the stack before it uses it.
const MAX_DISTANCE: usize = 6;
const MAX_LOOP_INSTRUCTIONS: usize = 256;

pub fn at(listing: &Listing, position: usize) -> Option<Idiom> {
    let instruction = &listing[position];
    if instruction.accesses.first()?.op != Op::Atomic {
        return in_loop(listing, position);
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

/// A made-up number, and how many loads in a row it took to get it.
#[derive(Clone, Copy)]
struct Value {
    number: u64,
    loads: u32,
}

/// Runs a loop's body on made-up values, straight through.
struct Trial<'a> {
    listing: &'a Listing,
    registers: [Value; REGISTERS],
    stores: FxHashMap<u64, Value>,
    unknowns: u64,
}

fn scramble(value: impl std::hash::Hash) -> u64 {
    let once = FxBuildHasher.hash_one(value);
    FxBuildHasher.hash_one(once ^ once >> 29) >> 40
}

impl Trial<'_> {
    fn unknown(&mut self) -> Value {
        self.unknowns += 1;
        Value { number: scramble(self.unknowns), loads: 0 }
    }

    fn register(&self, register: Register) -> Value {
        self.registers[usize::from(register) % REGISTERS]
    }

    fn sum(&self, sum: &Sum) -> Value {
        let base = sum.base.map_or(Value { number: 0, loads: 0 }, |base| self.register(base));
        let mut total = Value { number: base.number.wrapping_add_signed(sum.offset), ..base };
        if let Some(index) = sum.index {
            let value = self.register(index.register);
            let scaled = value.number.wrapping_shl(index.shift.into());
            total.number =
                total.number.wrapping_add(if index.negated { scaled.wrapping_neg() } else { scaled });
            total.loads = total.loads.max(value.loads);
        }
        total
    }

    fn load(&self, address: &Sum) -> Value {
        let Value { number, loads } = self.sum(address);
        self.stores.get(&number).copied().unwrap_or(Value { number: scramble(number), loads: loads + 1 })
    }

    fn evaluate(&mut self, instruction: &Instruction, formula: Formula) -> Value {
        let (source, other) = match formula {
            Formula::Sum(sum) => return self.sum(&sum),
            Formula::Load { address, .. } => return self.load(&address),
            Formula::Extend(source, extend) if extend.bits == 32 => return self.register(source),
            Formula::Combine(Operation::Multiply, source, Operand::Constant(factor)) => {
                let value = self.register(source);
                return Value { number: value.number.wrapping_mul(factor as u64), ..value };
            }
            Formula::Combine(_, source, Operand::Register(other))
            | Formula::Select(_, Operand::Register(source), Operand::Register(other)) => {
                (source, self.register(other))
            }
            Formula::Select(..) => return self.unknown(),
            Formula::Combine(_, source, Operand::Memory) if let [access] = instruction.accesses[..] => {
                (source, self.load(&access.address))
            }
            Formula::Extend(source, _) | Formula::Combine(_, source, _) => (source, self.register(source)),
        };
        let own = self.register(source);
        let number = match formula {
            Formula::Combine(Operation::Add, _, Operand::Register(_) | Operand::Memory) => {
                own.number.wrapping_add(other.number)
            }
            _ => scramble((own.number, other.number)),
        };
        Value { number, loads: own.loads.max(other.loads) }
    }

    fn run(&mut self, position: usize) {
        let instruction = &self.listing[position];
        let assignments = instruction.assignments.iter();
        let assigned: Vec<(Register, Value)> =
            assignments.map(|own| (own.register, self.evaluate(instruction, own.formula))).collect();
        for access in instruction.accesses.iter().filter(|access| access.op != Op::Read) {
            let stored = match access.stored {
                Some(Operand::Register(register)) => self.register(register),
                _ => self.unknown(),
            };
            self.stores.insert(self.sum(&access.address).number, stored);
        }
        let lost = self.listing.clobbered_by(position);
        for register in (0..REGISTERS).filter(|register| lost >> register & 1 == 1) {
            self.registers[register] = self.unknown();
        }
        for (register, value) in assigned {
            self.registers[usize::from(register) % REGISTERS] = value;
        }
    }
}

fn innermost_loop(listing: &Listing, position: usize) -> Option<RangeInclusive<usize>> {
    let closing = (position..listing.outlines.len()).take(MAX_LOOP_INSTRUCTIONS);
    let loops = closing.filter_map(|last| Some(listing.jump_from(last)?..=last));
    let length = |body: &RangeInclusive<usize>| body.end() - body.start();
    loops.filter(|body| body.contains(&position) && length(body) < MAX_LOOP_INSTRUCTIONS).min_by_key(length)
}

fn in_loop(listing: &Listing, position: usize) -> Option<Idiom> {
    let body = innermost_loop(listing, position)?;
    let registers = std::array::from_fn(|register| Value { number: scramble((register, 0)) << 8, loads: 0 });
    let mut trial = Trial { listing, registers, stores: FxHashMap::default(), unknowns: 0 };
    let mut addresses: Vec<Value> = Vec::new();
    for at in (0..4).flat_map(|_| body.clone()) {
        if at == position {
            addresses.push(trial.sum(&listing[at].accesses[0].address));
        }
        trial.run(at);
    }
    let [_, first, second, third] = addresses[..] else { return None };
    if first.loads < second.loads && second.loads < third.loads {
        return Some(Idiom::Chain);
    }
    // A branch within the body may skip a step.
    let is_inner_jump =
        |at: usize| at != *body.end() && listing.jump_from(at).is_some_and(|target| body.contains(&target));
    let step = second.number.wrapping_sub(first.number);
    let is_steady =
        step != 0 && third.number.wrapping_sub(second.number) == step && !body.clone().any(is_inner_jump);
    // A larger step is a variable's, which the trial has made up.
    i16::try_from(step as i64).ok().filter(|_| is_steady).map(|bytes| Idiom::Stride(bytes.into()))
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
    fn a_loop_is_a_chain_or_a_stride_or_neither() {
        // mov rax,[rax+120]; test rax,rax; jne
        assert_eq!(of(b"\x48\x8b\x40\x78\x48\x85\xc0\x75\xf7", 0), Some(Idiom::Chain));
        // mov rax,[rbp-8]; mov rax,[rax+120]; mov [rbp-8],rax; jmp
        assert_eq!(of(b"\x48\x8b\x45\xf8\x48\x8b\x40\x78\x48\x89\x45\xf8\xeb\xf2", 1), Some(Idiom::Chain));
        // add rdx,[rax]; sub rax,-128; cmp rax,rcx; jne
        assert_eq!(of(b"\x48\x03\x10\x48\x83\xe8\x80\x48\x39\xc8\x75\xf4", 0), Some(Idiom::Stride(128)));
        // mov rcx,[rax]; add rdx,[rcx]; add rax,8; jmp
        assert_eq!(of(b"\x48\x8b\x08\x48\x03\x11\x48\x83\xc0\x08\xeb\xf4", 1), None);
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
