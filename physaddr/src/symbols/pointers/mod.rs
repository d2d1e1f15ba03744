//! Works out what each pointer of a function points at, by following values from the variables and
//! arguments that they came from. Where two paths disagree, the answer is "unknown".

mod types;
mod value;

use std::collections::BTreeSet;

use physaddr_common::abi::Op;
use physaddr_common::recipe::Operation;
use rustc_hash::FxHashMap;

pub use self::types::Types;
pub use self::value::{Origin, Value};
use super::dwarf::Local;
use crate::elf::{Elf, Function, UnwindRow};
use crate::isa::flow::{Entry, Listing};
use crate::isa::{Anchor, Convention, Flow, Formula, Instruction, Operand, REGISTERS, Register, Sum};
use crate::model::address::VirtAddr;

const MAX_INSTRUCTIONS: usize = 20_000;
const MAX_VISITS_PER_INSTRUCTION: usize = 30;
const MAX_SPILLS: usize = 64;

#[derive(Clone, PartialEq)]
struct State {
    registers: [Value; REGISTERS],
    /// Pointers that were stored at a frame register plus an offset.
    spills: Vec<((Register, i64), Value)>,
}

impl State {
    const UNKNOWN: Self = Self { registers: [Value::UNKNOWN; REGISTERS], spills: Vec::new() };

    fn join(&self, other: &Self) -> Self {
        let both =
            |(slot, value): &((Register, i64), Value)| Some((*slot, value.join(other.spilled(*slot)?)));
        Self {
            registers: std::array::from_fn(|index| self.registers[index].join(&other.registers[index])),
            spills: self.spills.iter().filter_map(both).collect(),
        }
    }

    /// Every copy of an argument has its type, even one made before the debug information says so.
    fn learn_argument(&mut self, types: &Types<'_>, index: usize, stated: &Value) {
        let copies = self.registers.iter_mut().chain(self.spills.iter_mut().map(|(_, value)| value));
        for copy in copies
            .filter(|copy| copy.origin == Origin::Argument(index) && types.is_better(stated, &Value::UNKNOWN))
        {
            *copy = stated.plus(&Value { origin: Origin::Zero, ..*copy });
        }
    }

    fn spilled(&self, slot: (Register, i64)) -> Option<&Value> {
        self.spills.iter().find(|(other, _)| *other == slot).map(|(_, value)| value)
    }

    fn register(&self, register: Register) -> &Value {
        &self.registers[usize::from(register) % REGISTERS]
    }
}

/// The result for one function, by the position of the instruction in `listing`.
pub struct Pointers {
    pub listing: Listing,
    /// The address of each access of an instruction; for a call, its arguments.
    pub values: FxHashMap<usize, Vec<Value>>,
}

struct Analysis<'a> {
    convention: &'a Convention,
    listing: &'a Listing,
    rows: Vec<UnwindRow>,
    types: Option<&'a Types<'a>>,
    /// The variables that have a place at each instruction.
    live: Vec<Vec<&'a Local>>,
}

impl Pointers {
    /// Without `types`, the answers are in terms of the function's arguments.
    pub fn of(elf: &Elf, function: &Function, types: Option<&Types<'_>>) -> Option<Self> {
        let listing = elf.listing(function)?;
        let instructions = &listing.outlines;
        if instructions.len() > MAX_INSTRUCTIONS {
            return Some(Self { listing, values: FxHashMap::default() });
        }
        let locals = types.map(|types| types.debug.locals_of(function.start)).unwrap_or_default();
        let mut live: Vec<Vec<&Local>> = vec![Vec::new(); instructions.len()];
        for local in &locals {
            let position =
                |address: u64| instructions.partition_point(|instruction| instruction.address < address);
            let covered =
                live.get_mut(position(local.code.start)..position(local.code.end)).unwrap_or_default();
            covered.iter_mut().filter(|others| others.len() < 256).for_each(|others| others.push(local));
        }
        let analysis = Analysis {
            convention: elf.isa.convention(),
            listing: &listing,
            rows: elf.unwind_rows(function),
            types,
            live,
        };
        let values = analysis.run().unwrap_or_default();
        Some(Self { listing, values })
    }
}

impl Analysis<'_> {
    fn entry_states(&self) -> FxHashMap<usize, State> {
        let instructions = &self.listing.outlines;
        let mut states = FxHashMap::default();
        let mut is_reached = false;
        for (position, instruction) in instructions.iter().enumerate() {
            let entry = self.listing.entries.get(&instruction.address);
            is_reached |=
                self.listing.targets.contains_key(&instruction.address) || entry == Some(&Entry::Case);
            // Code that nothing jumps or falls to, such as a landing pad, is entered some other way.
            if entry.is_some_and(|entry| *entry != Entry::Case) || (!is_reached && !instruction.is_padding) {
                states.insert(position, State::UNKNOWN);
                is_reached = true;
            }
            is_reached &= instruction.flow.falls_through();
        }
        // A cold part starts with a frame already built, and no arguments.
        let is_called = self
            .rows
            .first()
            .is_none_or(|row| row.frame_register == self.convention.stack_pointer && row.frame_offset <= 8);
        if let Some(first) = states.get_mut(&0).filter(|_| is_called) {
            for (index, register) in self.convention.arguments.iter().enumerate() {
                first.registers[usize::from(*register)] = Value::at(Origin::Argument(index), 0);
            }
        }
        states
    }

    /// `None` if the values do not settle.
    fn run(&self) -> Option<FxHashMap<usize, Vec<Value>>> {
        let instructions = &self.listing.outlines;
        let mut states = self.entry_states();
        let mut waiting: BTreeSet<usize> = states.keys().copied().collect();
        let mut values = FxHashMap::default();
        let mut visits = instructions.len() * MAX_VISITS_PER_INSTRUCTION;
        let cases = self.listing.entries.iter().filter(|(_, entry)| **entry == Entry::Case);
        let cases: Vec<u64> = cases.map(|(address, _)| *address).collect();
        // What holds at every indirect jump, and so at each case.
        let mut dispatched: Option<State> = None;
        while let Some(head) = waiting.pop_first() {
            let mut state = states.get(&head)?.clone();
            for (position, instruction) in instructions.iter().enumerate().skip(head) {
                visits = visits.checked_sub(1)?;
                values.insert(position, self.step(&mut state, position));
                let ends_block = self.listing.is_join(instruction.end());
                let next = (instruction.flow.falls_through() && ends_block).then_some(instruction.end());
                let mut reached_cases: &[u64] = &[];
                if instruction.flow == Flow::IndirectJump {
                    state = dispatched.as_ref().map_or_else(|| state.clone(), |old| old.join(&state));
                    if dispatched.replace(state.clone()).as_ref() != Some(&state) {
                        (reached_cases, visits) = (&cases, visits.checked_sub(cases.len())?);
                    }
                }
                for successor in instruction
                    .flow
                    .jump_target()
                    .into_iter()
                    .chain(next)
                    .chain(reached_cases.iter().copied())
                    .filter_map(|target| self.listing.position(target))
                {
                    let joined = states.get(&successor).map_or_else(|| state.clone(), |old| old.join(&state));
                    if states.get(&successor) != Some(&joined) {
                        states.insert(successor, joined);
                        waiting.insert(successor);
                    }
                }
                if ends_block || !instruction.flow.falls_through() {
                    break;
                }
            }
        }
        Some(values)
    }

    fn row(&self, position: usize) -> Option<&UnwindRow> {
        UnwindRow::at(&self.rows, self.listing[position].address)
    }

    fn step(&self, state: &mut State, position: usize) -> Vec<Value> {
        let instruction = &self.listing[position];
        if let Some(types) = self.types {
            for (register, stated) in self.live[position].iter().filter_map(|local| types.stated(local)) {
                if let &Value { origin: Origin::Argument(index), offset, stride: 0 } =
                    state.register(register)
                {
                    state.learn_argument(
                        types,
                        index,
                        &stated.plus(&Value::at(Origin::Zero, offset.wrapping_neg())),
                    );
                } else if types.is_better(&stated, state.register(register)) {
                    state.registers[usize::from(register)] = stated;
                }
            }
            for (index, stated) in self.live[position].iter().filter_map(|local| types.stated_argument(local))
            {
                state.learn_argument(types, index, &stated);
            }
        }
        let is_call = matches!(instruction.flow, Flow::Call(_));
        let seen = if is_call {
            self.convention.arguments.iter().map(|register| state.register(*register).clone()).collect()
        } else {
            instruction.accesses.iter().map(|access| self.sum(state, position, &access.address)).collect()
        };
        let assigned: Vec<(Register, Value)> = (instruction.assignments.iter())
            .map(|assignment| {
                (assignment.register, self.evaluate(state, position, assignment.formula, assignment.narrow))
            })
            .collect();
        let thread_local = is_call.then(|| self.thread_local_result(state, instruction)).flatten();
        self.note_spills(state, position, instruction);
        let lost = if is_call { !self.preserved_by(instruction) } else { instruction.written };
        for (_, value) in
            state.registers.iter_mut().enumerate().filter(|(register, _)| lost >> register & 1 == 1)
        {
            *value = Value::UNKNOWN;
        }
        state.spills.retain(|((base, _), _)| lost >> base & 1 == 0);
        if let (Flow::Call(Some(callee)), Some(types)) = (instruction.flow, self.types)
            && lost >> self.convention.result & 1 == 1
        {
            state.registers[usize::from(self.convention.result)] =
                types.returned(VirtAddr(callee)).unwrap_or(Value::UNKNOWN);
        }
        for (register, value) in
            assigned.into_iter().chain(thread_local.map(|value| (self.convention.result, value)))
        {
            state.registers[usize::from(register)] = value;
        }
        seen
    }

    /// One bit for each register. Only Go's functions have no unwind table, and its convention is its own.
    fn preserved_by(&self, call: &Instruction) -> u32 {
        /// By DWARF's numbers, on x86-64 and on arm64.
        const LOST_IN_WRITE_BARRIER: [usize; 4] = [11, 25, 27, 30];
        let convention = self.convention;
        match (call.flow, self.types) {
            _ if !self.rows.is_empty() => convention.preserved,
            (Flow::Call(Some(callee)), Some(types))
                if types
                    .elf
                    .symbols()
                    .at(VirtAddr(callee))
                    .is_some_and(|symbol| symbol.raw_name.starts_with(b"runtime.gcWriteBarrier")) =>
            {
                let lost =
                    LOST_IN_WRITE_BARRIER.iter().filter_map(|number| convention.dwarf_registers.get(*number));
                lost.fold(u32::MAX, |preserved, register| preserved & !(1 << register))
            }
            _ => 1 << convention.stack_pointer | 1 << convention.frame_pointer,
        }
    }

    /// A library finds a thread-local by a call with its slot: `__tls_get_addr` gives the address, and a descriptor's
    /// function the offset from the thread pointer.
    fn thread_local_result(&self, state: &State, call: &Instruction) -> Option<Value> {
        let (types, convention) = (self.types?, self.convention);
        let by_descriptor =
            types.thread_offset(state.register(convention.result)).filter(|_| call.flow == Flow::Call(None));
        let by_address = || {
            Some(Value::at(
                Origin::ThreadPointer,
                types.thread_offset(state.register(convention.arguments[0]))?,
            ))
        };
        by_descriptor.map(|offset| Value::at(Origin::Zero, offset)).or_else(by_address)
    }

    fn is_frame_register(&self, position: usize, register: Register) -> bool {
        register == self.convention.stack_pointer
            || self.row(position).is_some_and(|row| row.frame_register == register)
    }

    fn frame_slot(&self, position: usize, address: &Sum) -> Option<(Register, i64)> {
        Some((address.lone_base().filter(|base| self.is_frame_register(position, *base))?, address.offset))
    }

    fn note_spills(&self, state: &mut State, position: usize, instruction: &Instruction) {
        for access in instruction.accesses.iter().filter(|access| access.op != Op::Read) {
            let Some((base, start)) = self.frame_slot(position, &access.address) else { continue };
            let reach = if access.size == 0 { 64 } else { i64::from(access.size) };
            state.spills.retain(|((other, offset), _)| {
                *other != base || !(-7..reach).contains(&offset.wrapping_sub(start))
            });
            let stored = match access.stored {
                Some(Operand::Register(register)) if access.size == 8 => {
                    Some(state.register(register).clone())
                }
                _ => None,
            };
            let is_worth_keeping =
                |value: &Value| value.origin != Origin::Zero && state.spills.len() < MAX_SPILLS;
            if let Some(value) = stored.filter(is_worth_keeping) {
                state.spills.push(((base, start), value));
            }
        }
    }

    fn sum(&self, state: &State, position: usize, sum: &Sum) -> Value {
        let followed = self.followed_sum(state, position, sum);
        let stated = self.types.and_then(|types| {
            types.by_expression(sum, &self.live[position]).filter(|stated| types.is_better(stated, &followed))
        });
        stated.unwrap_or(followed)
    }

    fn followed_sum(&self, state: &State, position: usize, sum: &Sum) -> Value {
        let origin = match sum.anchor {
            Anchor::None => Origin::Zero,
            Anchor::Code => Origin::Image,
            Anchor::Thread => Origin::ThreadPointer,
        };
        let start = Value::at(origin, sum.offset);
        // `lea rax, [rax + rax*2]` multiplies.
        if let Some(index) = sum
            .index
            .filter(|index| Some(index.register) == sum.base && !index.negated && index.extend.is_none())
        {
            return start.plus(
                &state.register(index.register).times(1i64.wrapping_shl(index.shift.into()).wrapping_add(1)),
            );
        }
        let in_frame =
            self.types.and_then(|types| types.in_frame(sum, &self.live[position], self.row(position)));
        let is_in_frame =
            self.types.is_some() && sum.base.is_some_and(|base| self.is_frame_register(position, base));
        let in_frame = in_frame.or(is_in_frame.then_some(Value { origin: Origin::Frame, ..Value::UNKNOWN }));
        let based = match sum.base.map(|base| state.register(base)) {
            Some(base) if matches!(base.origin, Origin::Zero | Origin::Frame) => {
                in_frame.unwrap_or_else(|| start.plus(base))
            }
            Some(base) => start.plus(base),
            None => start,
        };
        sum.index.map_or(based.clone(), |index| {
            let value = state.register(index.register);
            let value = if index.extend.is_some() { &value.narrowed() } else { value };
            let factor = 1i64.wrapping_shl(index.shift.into());
            match value.origin {
                // The difference of two pointers is a number.
                Origin::Zero | Origin::Argument(_) if index.negated => {
                    based.plus(&value.times(factor.wrapping_neg()))
                }
                _ if index.negated => Value::UNKNOWN,
                _ => based.plus(&value.times(factor)),
            }
        })
    }

    fn evaluate(&self, state: &State, position: usize, formula: Formula, narrow: bool) -> Value {
        let value = match formula {
            Formula::Sum(sum) => self.sum(state, position, &sum),
            Formula::Load { address, bytes: 8, .. }
                if let Some(offset) = self
                    .types
                    .and_then(|types| types.thread_offset(&self.sum(state, position, &address))) =>
            {
                Value::at(Origin::Zero, offset)
            }
            Formula::Load { address, bytes: 8, .. } => {
                let code = VirtAddr(self.listing[position].address);
                let typed = self.types.and_then(|types| {
                    Some((types, types.loaded(&self.sum(state, position, &address), code)?))
                });
                match (self.frame_slot(position, &address).and_then(|slot| state.spilled(slot)), typed) {
                    (Some(spilled), Some((types, typed))) if !types.is_better(&typed, spilled) => {
                        spilled.clone()
                    }
                    (_, Some((_, typed))) => typed,
                    (spilled, None) => spilled.cloned().unwrap_or(Value::UNKNOWN),
                }
            }
            Formula::Combine(Operation::Add, register, Operand::Memory)
                if !narrow && let [access] = self.listing[position].accesses[..] =>
            {
                let load = Formula::Load { address: access.address, bytes: 8, signed: false };
                state.register(register).plus(&self.evaluate(state, position, load, false))
            }
            Formula::Extend(source, _) => state.register(source).narrowed(),
            Formula::Combine(Operation::Multiply, source, Operand::Constant(factor)) => {
                state.register(source).times(factor)
            }
            Formula::Combine(Operation::And, _, Operand::Constant(mask)) => {
                Value::UNKNOWN.times(mask & mask.wrapping_neg())
            }
            Formula::Load { .. } | Formula::Combine(..) => Value::UNKNOWN,
        };
        if narrow { value.narrowed() } else { value }
    }
}
