//! Runs a path of instructions on symbolic values: the path that led to an interrupt, or the one that follows it.

use physaddr_common::abi::Op;
use physaddr_common::flags::ALL;
use physaddr_common::recipe::{CODE_PAGE, FLAGS, Operation, THREAD_POINTER};
use smallvec::SmallVec;

use super::Place;
use super::terms::{Term, Terms};
use crate::isa::flags::{Condition, FlagEffect, FlagSource, is_decided_by};
use crate::isa::{
    Anchor, Extend, Flow, Formula, Instruction, MemoryAccess, Operand, REGISTERS, Register, Sum,
};

/// An access of unknown width is taken to reach this far.
const WIDEST_ACCESS: u64 = 64;

/// A data access on the path.
#[derive(Clone, Copy)]
pub struct Touch {
    /// Of its instruction, in the listing.
    pub position: usize,
    /// The number of instructions before it on the path.
    pub index: usize,
    pub access: MemoryAccess,
    pub address: Term,
}

/// What must be zero for control to have gone the path's way at a branch or an indirect jump.
#[derive(Clone, Copy)]
pub struct Turn {
    /// The number of instructions before it on the path.
    pub index: usize,
    /// From the saved flags, if the branch saw those.
    pub by_saved_flags: Option<Term>,
    /// From the values that were compared.
    pub by_operands: Option<Term>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Region {
    /// The thread's own frame, which only the thread itself is taken to change.
    Stack,
    Global,
    Anywhere,
}

/// Bytes that the path read or wrote.
#[derive(Clone, Copy)]
pub struct Cell {
    pub address: Term,
    pub bytes: u8,
    pub region: Region,
    pub is_store: bool,
    /// Its low `bytes` are what the cell held.
    pub value: Option<Term>,
    /// No store that may reach it lies between it and the interrupt.
    pub is_intact: bool,
    /// Or none but a store through a pointer, which seldom leads back into the function's own frame.
    pub is_likely_intact: bool,
}

impl Cell {
    fn new(address: Term, bytes: u8, region: Region) -> Self {
        Self { address, bytes, region, is_store: false, value: None, is_intact: true, is_likely_intact: true }
    }
}

pub struct Replay<'a> {
    pub place: Place<'a>,
    is_ahead: bool,
    /// Those whose value at the start of the path is not the saved one.
    changed: u32,
    registers: [Option<Term>; REGISTERS],
    /// The flags as computed from operands, with the ones that this gets right.
    pub flags: Option<(Term, u64)>,
    pub touches: Vec<Touch>,
    pub turns: Vec<Turn>,
    pub cells: Vec<Cell>,
}

impl<'a> Replay<'a> {
    /// `path` ended at the interrupt. `varying` are more registers whose first values are to count as unknown.
    pub fn behind(place: &Place<'a>, path: &[usize], follows_return: bool, varying: u32) -> Self {
        let Place { listing, terms, .. } = *place;
        let written = path.iter().fold(varying, |written, position| written | listing[*position].written);
        let mut replay = Self::new(*place, false, written);
        if follows_return {
            let pointer = replay.register(listing.isa.convention().stack_pointer);
            let address = terms.plus(pointer, 8u64.wrapping_neg());
            let value = Some(place.code(listing[*path.first().unwrap_or(&place.position)].address));
            replay.cells.push(Cell { value, ..Cell::new(address, 8, Region::Stack) });
        }
        let sets_flags = |position: &usize| !matches!(listing[*position].flags, FlagEffect::Unchanged);
        let last_setter = path.iter().rposition(sets_flags);
        for (index, position) in path.iter().enumerate() {
            let next = *path.get(index + 1).unwrap_or(&place.position);
            replay.turn(index, *position, next, last_setter.is_none_or(|last| last < index));
            replay.step(index, *position);
        }
        replay
    }

    /// `path` starts at the interrupt.
    pub fn ahead(place: &Place<'a>, path: &[usize]) -> Self {
        let mut replay = Self::new(*place, true, 0);
        replay.flags = Some((place.terms.saved(FLAGS), ALL));
        for (index, position) in path.iter().enumerate() {
            if let Some(next) = path.get(index + 1) {
                replay.turn(index, *position, *next, false);
            }
            replay.step(index, *position);
        }
        replay
    }

    fn new(place: Place<'a>, is_ahead: bool, changed: u32) -> Self {
        let (touches, turns, cells) = (Vec::new(), Vec::new(), Vec::new());
        Self { place, is_ahead, changed, registers: [None; REGISTERS], flags: None, touches, turns, cells }
    }

    /// The last value of each register that is not simply the saved one.
    pub fn changed_registers(&self) -> impl Iterator<Item = (Register, Term)> {
        let values = (0..).zip(self.registers).filter_map(|(register, value)| Some((register, value?)));
        values.filter(|(register, _)| self.changed >> register & 1 == 1)
    }

    pub fn register(&mut self, register: Register) -> Term {
        let (terms, is_changed) = (self.place.terms, self.changed >> register & 1 == 1);
        let first_value = || if is_changed { terms.unknown() } else { terms.saved(register) };
        *self.registers[usize::from(register) % REGISTERS].get_or_insert_with(first_value)
    }

    fn turn(&mut self, index: usize, position: usize, next: usize, sees_saved_flags: bool) {
        let Place { listing, terms, .. } = self.place;
        let (instruction, next) = (&listing[position], listing.outlines[next].address);
        let mut turn = Turn { index, by_saved_flags: None, by_operands: None };
        match (instruction.flow, instruction.condition) {
            (Flow::Branch(target), _) if target == instruction.end() => return,
            (Flow::Branch(target), Some(Condition::Flags(table))) => {
                let contrary = u64::from(if next == target { !table } else { table });
                let saved = sees_saved_flags.then(|| terms.saved(FLAGS));
                let computed =
                    self.flags.filter(|(_, known)| is_decided_by(table, *known)).map(|(flags, _)| flags);
                [turn.by_saved_flags, turn.by_operands] = [saved, computed]
                    .map(|flags| Some(terms.with_constant(Operation::Lookup, flags?, contrary)));
            }
            (Flow::Branch(target), Some(Condition::Bits { register, mask, holds_on_zero })) => {
                let bits = terms.with_constant(Operation::And, self.register(register), mask);
                turn.by_operands =
                    Some(if holds_on_zero == (next == target) { bits } else { terms.is_zero(bits) });
            }
            (Flow::Branch(_), None) => {}
            (Flow::IndirectJump, _) => {
                let target = match (instruction.target, instruction.accesses.first()) {
                    (Some(Operand::Register(register)), _) => Some(self.register(register)),
                    (Some(Operand::Memory), Some(access)) => {
                        Some(terms.apply(Operation::Fetch, self.sum(&access.address), Term::ZERO, 64))
                    }
                    _ => None,
                };
                let next = self.place.code(next);
                turn.by_operands = target.map(|target| terms.binary(Operation::Subtract, target, next));
            }
            _ => return,
        }
        self.turns.push(turn);
    }

    fn step(&mut self, index: usize, position: usize) {
        let (instruction, terms) = (&self.place.listing[position], self.place.terms);
        for access in instruction.data_accesses() {
            let address = self.sum(&access.address);
            self.touches.push(Touch { position, index, access: *access, address });
        }
        let before: Option<Term> = self.flags_before(instruction);
        let assigned: SmallVec<[(Register, Term); 2]> = (instruction.assignments.iter())
            .filter_map(|assignment| {
                let value = self.evaluate(instruction, assignment.formula, assignment.narrow)?;
                Some((assignment.register, if assignment.narrow { terms.low_bits(value, 32) } else { value }))
            })
            .collect();
        let stored = self.store(instruction);
        self.changed |= instruction.written;
        for (register, value) in (0..).zip(&mut self.registers) {
            value.take_if(|_| instruction.writes(register));
        }
        for (register, value) in assigned {
            self.registers[usize::from(register) % REGISTERS] = Some(value);
        }
        self.flags = match instruction.flags {
            FlagEffect::Unchanged => self.flags,
            FlagEffect::Unknown => None,
            FlagEffect::Set { source: FlagSource::Result(operand), bytes, known } => {
                let result = if let Operand::Register(register) = operand {
                    Some(self.register(register))
                } else {
                    stored
                };
                result.map(|result| (terms.apply(Operation::Compare, result, Term::ZERO, bytes * 8), known))
            }
            FlagEffect::Set { known, .. } => before.map(|flags| (flags, known)),
        };
    }

    /// The flags that the instruction sets, if its operands alone decide them.
    fn flags_before(&mut self, of: &Instruction) -> Option<Term> {
        let FlagEffect::Set { source, bytes, .. } = of.flags else { return None };
        let (FlagSource::Difference(left, right) | FlagSource::Conjunction(left, right)) = source else {
            return None;
        };
        let (mut left, mut right) = (self.operand(of, left)?, self.operand(of, right)?);
        if matches!(source, FlagSource::Conjunction(..)) {
            (left, right) = (self.place.terms.binary(Operation::And, left, right), Term::ZERO);
        }
        Some(self.place.terms.apply(Operation::Compare, left, right, bytes * 8))
    }

    fn operand(&mut self, of: &Instruction, operand: Operand) -> Option<Term> {
        match operand {
            Operand::Register(register) => Some(self.register(register)),
            Operand::Constant(value) => Some(self.place.terms.constant(value as u64)),
            Operand::Memory => of.accesses.first().and_then(|access| self.load(&access.address, access.size)),
        }
    }

    pub fn sum(&mut self, sum: &Sum) -> Term {
        let terms = self.place.terms;
        let (mut total, offset) = match sum.anchor {
            Anchor::None => (Term::ZERO, sum.offset as u64),
            Anchor::Code => (terms.saved(CODE_PAGE), (sum.offset as u64).wrapping_sub(self.place.page())),
            Anchor::Thread => (terms.saved(THREAD_POINTER), sum.offset as u64),
        };
        if let Some(base) = sum.base {
            total = terms.binary(Operation::Add, total, self.register(base));
        }
        if let Some(index) = sum.index {
            let value = self.register(index.register);
            let value = index.extend.map_or(value, |extend| terms.extend(value, extend));
            let scaled = terms.with_constant(Operation::ShiftLeft, value, index.shift.into());
            total =
                terms.binary(if index.negated { Operation::Subtract } else { Operation::Add }, total, scaled);
        }
        terms.plus(total, offset)
    }

    /// A narrow result is right in its low half.
    fn evaluate(&mut self, instruction: &Instruction, formula: Formula, narrow: bool) -> Option<Term> {
        let terms = self.place.terms;
        Some(match formula {
            Formula::Sum(sum) => self.sum(&sum),
            Formula::Load { address, bytes, signed } => {
                terms.extend(self.load(&address, bytes)?, Extend { bits: bytes * 8, signed })
            }
            Formula::Extend(register, extend) => terms.extend(self.register(register), extend),
            Formula::Combine(operation, register, operand) => {
                let (mut left, right) = (self.register(register), self.operand(instruction, operand)?);
                let signed = operation == Operation::ShiftRightSigned;
                if narrow && (signed || operation == Operation::ShiftRight) {
                    left = terms.extend(left, Extend { bits: 32, signed });
                }
                terms.binary(operation, left, right)
            }
            Formula::Select(table, chosen, otherwise) => {
                let (flags, _) = self.flags.filter(|(_, known)| is_decided_by(table, *known))?;
                let (chosen, otherwise) =
                    (self.operand(instruction, chosen)?, self.operand(instruction, otherwise)?);
                let holds: Term = terms.with_constant(Operation::Lookup, flags, table.into());
                let difference: Term = terms.binary(Operation::Subtract, chosen, otherwise);
                terms.binary(Operation::Add, otherwise, terms.binary(Operation::Multiply, difference, holds))
            }
        })
    }

    /// Its low `bytes` are right.
    fn load(&mut self, sum: &Sum, bytes: u8) -> Option<Term> {
        if !matches!(bytes, 1 | 2 | 4 | 8) {
            return None;
        }
        let (address, region, terms) = (self.sum(sum), self.place.region_of(sum), self.place.terms);
        let mut cell = Cell::new(address, bytes, region);
        for earlier in self.cells.iter().rev() {
            if region == Region::Stack
                && earlier.address == address
                && earlier.bytes >= bytes
                && earlier.value.is_some()
            {
                return earlier.value;
            }
            if earlier.is_store && may_overlap(terms, earlier, &cell) {
                cell.is_intact = !self.is_ahead;
                break;
            }
        }
        cell.value = Some(if self.is_ahead && region == Region::Stack && cell.is_intact {
            terms.apply(Operation::LoadStack, address, Term::ZERO, bytes * 8)
        } else {
            terms.unknown()
        });
        self.cells.push(cell);
        cell.value
    }

    /// Gives what the instruction left in memory.
    fn store(&mut self, instruction: &Instruction) -> Option<Term> {
        let (place, terms, mut stored) = (self.place, self.place.terms, None);
        let is_unbounded = instruction.opaque || instruction.repeat.is_some();
        let mut cells: SmallVec<[Cell; 1]> = SmallVec::new();
        if is_unbounded {
            cells.push(Cell { is_store: true, ..Cell::new(terms.unknown(), 0, Region::Anywhere) });
        }
        for access in instruction.accesses.iter().filter(|access| access.op != Op::Read && !is_unbounded) {
            // Whatever is updated atomically is shared, even on a stack.
            if access.op == Op::Write && matches!(access.size, 1 | 2 | 4 | 8) {
                let value = access.stored.and_then(|value| self.operand(instruction, value));
                stored = Some(value.unwrap_or_else(|| terms.unknown()));
            }
            let cell = Cell::new(self.sum(&access.address), access.size, place.region_of(&access.address));
            cells.push(Cell { is_store: true, value: stored, ..cell });
        }
        let is_in_frame = |access: &MemoryAccess| {
            place.frame_registers().any(|register| access.address.base == Some(register))
        };
        let is_through_pointer = !is_unbounded && !instruction.accesses.iter().any(is_in_frame);
        for cell in cells {
            for earlier in self.cells.iter_mut().filter(|_| !self.is_ahead) {
                let is_reached = may_overlap(terms, earlier, &cell);
                earlier.is_intact &= !is_reached;
                earlier.is_likely_intact &= !is_reached
                    || (is_through_pointer && terms.split(cell.address).0 != terms.split(earlier.address).0);
            }
            self.cells.push(cell);
        }
        stored
    }
}

fn may_overlap(terms: &Terms, a: &Cell, b: &Cell) -> bool {
    let ((a_base, a_offset), (b_base, b_offset)) = (terms.split(a.address), terms.split(b.address));
    let reach = |cell: &Cell| if cell.bytes == 0 { WIDEST_ACCESS } else { cell.bytes.into() };
    if a_base == b_base {
        return b_offset.wrapping_sub(a_offset) < reach(a) || a_offset.wrapping_sub(b_offset) < reach(b);
    }
    !matches!((a.region, b.region), (Region::Stack, Region::Global) | (Region::Global, Region::Stack))
}
