//! Works out what each pointer of a function points at, by following values from the variables and
//! arguments that they came from. Where two paths disagree, the answer is "unknown".

mod conflicts;
mod types;
mod value;

use std::collections::BTreeSet;

use physaddr_common::abi::Op;
use physaddr_common::recipe::Operation;
use rustc_hash::{FxHashMap, FxHashSet};

pub use self::conflicts::Fit;
use self::conflicts::Settled;
pub use self::types::Types;
pub use self::value::{Origin, Value};
use super::dwarf::{EntryId, Home, Local};
use crate::elf::{Elf, Function, UnwindRow};
use crate::isa::flow::{Entry, Listing};
use crate::isa::{
    Anchor, Assignment, Convention, Flow, Formula, Instruction, Operand, REGISTERS, Register, Sum,
};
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
        for copy in copies {
            if copy.origin == Origin::Argument(index) && types.is_better(stated, &Value::UNKNOWN) {
                *copy = stated.moved(copy.offset, copy.stride);
            }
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
    /// The first argument that is declared to point at one of the user's structs, by its number.
    pub typed_parameter: Option<(usize, Value)>,
    pub cast_types: FxHashSet<EntryId>,
    /// See [`Types::vanished_rivals`].
    pub vanished_rivals: FxHashSet<(EntryId, EntryId)>,
    /// It keeps a variable in a register.
    pub is_optimised: bool,
}

/// What one place of a variable says of a register, and of an argument.
struct Stated {
    register: Option<(Register, Value)>,
    argument: Option<(usize, Value)>,
}

struct Analysis<'a> {
    convention: &'a Convention,
    listing: &'a Listing,
    rows: Vec<UnwindRow>,
    types: Option<&'a Types<'a>>,
    /// The variables that have a place at each instruction.
    live: Vec<Vec<&'a Local>>,
    /// All of them, and what each says. A place holds for many instructions, and each is visited many times.
    locals: &'a [Local],
    stated: Vec<Stated>,
    /// At each instruction, one bit for each register to which the variables give two types.
    contested: Vec<u32>,
}

impl Pointers {
    /// Without `types`, the answers are in terms of the function's arguments.
    pub fn of(elf: &Elf, function: &Function, types: Option<&Types<'_>>) -> Option<Self> {
        let listing = elf.listing(function)?;
        let instructions = &listing.outlines;
        if instructions.len() > MAX_INSTRUCTIONS {
            let (values, typed_parameter, cast_types, vanished_rivals) = Default::default();
            return Some(Self {
                listing,
                values,
                typed_parameter,
                cast_types,
                vanished_rivals,
                is_optimised: false,
            });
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
        let (convention, rows) = (elf.isa.convention(), elf.unwind_rows(function));
        let Settled { contested, cast_types } =
            types.map(|types| types.settle(&mut live, instructions)).unwrap_or_default();
        let typed_parameter = types.zip(live.first()).and_then(|(types, live)| types.typed_parameter(live));
        let state = |local: &Local| {
            types
                .map(|types| Stated { register: types.stated(local), argument: types.stated_argument(local) })
        };
        let stated: Vec<Stated> = locals.iter().filter_map(state).collect();
        let analysis =
            Analysis { convention, listing: &listing, rows, types, live, locals: &locals, stated, contested };
        let values = analysis.run().unwrap_or_default();
        let vanished_rivals = types.map(|types| types.vanished_rivals(&locals)).unwrap_or_default();
        let is_optimised: bool = locals.iter().any(|local| matches!(local.home, Home::Value(..)));
        Some(Self { listing, values, typed_parameter, cast_types, vanished_rivals, is_optimised })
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
        let has_no_frame =
            |row: &UnwindRow| row.frame_register == self.convention.stack_pointer && row.frame_offset <= 8;
        if self.rows.first().is_none_or(has_no_frame)
            && let Some(first) = states.get_mut(&0)
        {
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
                let targets = instruction
                    .flow
                    .jump_target()
                    .into_iter()
                    .chain(next)
                    .chain(reached_cases.iter().copied());
                for successor in targets.filter_map(|target| self.listing.position(target)) {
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

    fn stated_at(&self, position: usize) -> impl Iterator<Item = &Stated> {
        self.live[position].iter().filter_map(|local| self.stated.get(self.locals.element_offset(local)?))
    }

    fn step(&self, state: &mut State, position: usize) -> Vec<Value> {
        let instruction = &self.listing[position];
        if let Some(types) = self.types {
            for register in (0..REGISTERS).filter(|register| self.contested[position] >> register & 1 == 1) {
                state.registers[register] = Value::UNKNOWN;
            }
            for (register, stated) in self.stated_at(position).filter_map(|own| own.register.as_ref()) {
                let known = state.register(*register);
                if let Value { origin: Origin::Argument(index), offset, stride: 0 } = *known {
                    state.learn_argument(types, index, &stated.moved(offset.wrapping_neg(), 0));
                } else if types.is_better(stated, known) {
                    state.registers[usize::from(*register)] = stated.clone();
                }
            }
            for (index, stated) in self.stated_at(position).filter_map(|own| own.argument.as_ref()) {
                state.learn_argument(types, *index, stated);
            }
        }
        let is_call = matches!(instruction.flow, Flow::Call(_));
        let seen = if is_call {
            self.convention.arguments.iter().map(|register| state.register(*register).clone()).collect()
        } else {
            instruction.accesses.iter().map(|access| self.sum(state, position, &access.address)).collect()
        };
        let evaluate =
            |own: &Assignment| (own.register, self.evaluate(state, position, own.formula, own.narrow));
        let mut assigned: Vec<(Register, Value)> = instruction.assignments.iter().map(evaluate).collect();
        let lost = if is_call { !self.preserved_by(instruction) } else { instruction.written };
        assigned.extend(self.result(state, instruction, lost).map(|value| (self.convention.result, value)));
        self.note_spills(state, position, instruction);
        for register in (0..REGISTERS).filter(|register| lost >> register & 1 == 1) {
            state.registers[register] = Value::UNKNOWN;
        }
        state.spills.retain(|((base, _), _)| lost >> base & 1 == 0);
        for (register, value) in assigned {
            state.registers[usize::from(register)] = value;
        }
        seen
    }

    /// One bit for each register. Only Go's functions have no unwind table, and its convention is its own.
    fn preserved_by(&self, call: &Instruction) -> u32 {
        /// By DWARF's numbers, on x86-64 and on arm64.
        const LOST_IN_WRITE_BARRIER: [usize; 4] = [11, 25, 27, 30];
        let convention = self.convention;
        if !self.rows.is_empty() {
            convention.preserved
        } else if let (Flow::Call(Some(callee)), Some(types)) = (call.flow, self.types)
            && let Some(symbol) = types.elf.symbols().at(VirtAddr(callee))
            && symbol.raw_name.starts_with(b"runtime.gcWriteBarrier")
        {
            let lost =
                LOST_IN_WRITE_BARRIER.iter().filter_map(|number| convention.dwarf_registers.get(*number));
            lost.fold(u32::MAX, |preserved, register| preserved & !(1 << register))
        } else {
            1 << convention.stack_pointer | 1 << convention.frame_pointer
        }
    }

    /// What a call gives, if it loses the registers in `lost`. A library finds a thread-local by a call with its slot:
    /// `__tls_get_addr` gives the address, and a descriptor's function the offset from the thread pointer.
    fn result(&self, state: &State, call: &Instruction, lost: u32) -> Option<Value> {
        let (Flow::Call(callee), Some(types)) = (call.flow, self.types) else { return None };
        let Convention { result, arguments, .. } = *self.convention;
        match (callee, types.thread_offset(state.register(result))) {
            (None, Some(offset)) => Some(Value::at(Origin::Zero, offset)),
            _ if let Some(offset) = types.thread_offset(state.register(arguments[0])) => {
                Some(Value::at(Origin::ThreadPointer, offset))
            }
            (Some(callee), _) if lost >> result & 1 == 1 => types.returned(VirtAddr(callee)),
            _ => None,
        }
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
            if let (Some(Operand::Register(register)), 8) = (access.stored, access.size)
                && state.register(register).origin != Origin::Zero
                && state.spills.len() < MAX_SPILLS
            {
                state.spills.push(((base, start), state.register(register).clone()));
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
        if let Some(index) = sum.index.filter(|index| Some(index.register) == sum.base && index.is_plain()) {
            let factor = 1i64.wrapping_shl(index.shift.into()).wrapping_add(1);
            return start.plus(&state.register(index.register).times(factor));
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
        let Some(index) = sum.index else { return based };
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
    }

    fn load(&self, state: &State, position: usize, sum: &Sum) -> Value {
        let spilled = self.frame_slot(position, sum).and_then(|slot| state.spilled(slot));
        if let Some(types) = self.types {
            let address = self.sum(state, position, sum);
            if let Some(offset) = types.thread_offset(&address) {
                return Value::at(Origin::Zero, offset);
            }
            if let Some(typed) = types.loaded(&address, VirtAddr(self.listing[position].address))
                && spilled.is_none_or(|spilled| types.is_better(&typed, spilled))
            {
                return typed;
            }
        }
        spilled.cloned().unwrap_or(Value::UNKNOWN)
    }

    fn evaluate(&self, state: &State, position: usize, formula: Formula, narrow: bool) -> Value {
        let value = match formula {
            Formula::Sum(sum) => self.sum(state, position, &sum),
            Formula::Load { address, bytes: 8, .. } => self.load(state, position, &address),
            Formula::Combine(Operation::Add, register, Operand::Memory)
                if !narrow && let [access] = self.listing[position].accesses[..] =>
            {
                state.register(register).plus(&self.load(state, position, &access.address))
            }
            Formula::Extend(source, _) => state.register(source).narrowed(),
            Formula::Combine(Operation::Multiply, source, Operand::Constant(factor)) => {
                state.register(source).times(factor)
            }
            Formula::Combine(Operation::And, _, Operand::Constant(mask)) => {
                Value::UNKNOWN.times(mask & mask.wrapping_neg())
            }
            Formula::Load { .. } | Formula::Combine(..) | Formula::Select(..) => Value::UNKNOWN,
        };
        if narrow { value.narrowed() } else { value }
    }
}
